"""From text, JSON, Parquet or a frame to typed columns, as a schema describes them."""
