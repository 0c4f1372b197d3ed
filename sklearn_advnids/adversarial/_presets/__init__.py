"""The preset threat models, as one file of data for each sensor."""
