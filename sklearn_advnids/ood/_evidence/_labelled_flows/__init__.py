"""Evidence on flows that needs their classes. ``_profile`` joins it to ``_flows``."""
