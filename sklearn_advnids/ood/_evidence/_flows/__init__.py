"""Evidence on flows, which needs no labels and can be traced to single cells.

``_profile`` joins the parts. ``_encoder`` and ``_columns`` put a table on one scale,
and ``_index`` finds similar known flows. The kinds of evidence are ``_remoteness``,
``_isolation``, ``_rarity`` and, for the columns of ``HostContext``, ``_activity``.
"""
