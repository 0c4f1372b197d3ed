"""Evidence on payloads, which keeps nothing that only a few flows hold.

``_profile`` joins the parts. ``_redaction`` blanks whatever is rare, ``_clusters``
groups what is left, and each remaining file is a kind of evidence.
"""
