"""Evidence on flows, which needs no labels and can be traced to single cells.

``_profile`` joins the parts. ``_encoder`` and ``_columns`` put a table on one scale,
``_index`` finds similar known flows, and each remaining file is a kind of evidence.
"""
