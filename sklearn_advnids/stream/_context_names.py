"""The names of HostContext's columns, and what they mean in words."""

import re
from typing import Any

REGULARITY = "pair_regularity"

_PHRASES = {
    "source_flows": "{} flows from the source",
    "source_peers": "{} distinct peers of the source",
    "source_ports": "{} distinct ports tried by the source",
    "source_unanswered": "a share of {} of the source's flows unanswered",
    "destination_flows": "{} flows to the destination",
    "destination_peers": "{} distinct peers of the destination",
    "destination_ports": "{} distinct ports tried on the destination",
    "destination_unanswered": "a share of {} of the destination's flows unanswered",
}
_NAME = re.compile(rf"(?:.*__)?({'|'.join(_PHRASES)})_([0-9.]+)s")


def context_name(end: str, measure: str, seconds: float) -> str:
    """Return a name such as ``source_peers_10s``."""
    return f"{end}_{measure}_{f'{seconds:.9f}'.rstrip('0').rstrip('.')}s"


def context_phrase(name: Any) -> str | None:
    """Return words for a context column, with ``{}`` for its value; else None.

    In all these columns, a value lower than usual means little: it is what the start
    of a file, an outage or rows that have yet to arrive produce.
    """
    if str(name).rpartition("__")[2] == REGULARITY:
        return "repeats between the two hosts with regularity {}"
    match = _NAME.fullmatch(str(name))
    return f"{_PHRASES[match[1]]} in {match[2]} s" if match else None


def context_window(name: Any) -> float | None:
    """Return the seconds that a context column counts over, if it has a window."""
    match = _NAME.fullmatch(str(name))
    return float(match[2]) if match else None
