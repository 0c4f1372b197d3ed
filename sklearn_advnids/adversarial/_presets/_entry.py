"""What the presets are written in, and the entries that several of them share."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple


class Values(NamedTuple):
    """The values that a changed cell may take."""

    low: float
    high: float | None
    whole: bool


COUNT = Values(0, None, whole=True)
AMOUNT = Values(0, None, whole=False)
PORT = Values(0, 65535, whole=True)
BYTE = Values(0, 255, whole=True)
TTL = Values(1, 255, whole=True)


class Entry(NamedTuple):
    """One rule for some columns, whose names are separated by spaces.

    The rule ``"sent"`` is for amounts that the attacker sends. They are free, or
    increase-only if the user asks for that.
    """

    rule: Literal["fixed", "at_least", "derived", "sent", "free"]
    columns: str
    reason: str
    values: Values | None = None
    formula: str = ""


TARGET = "Another protocol or port would reach another service."
SIZES = "The client pads, splits and repeats what it sends."
PACE = "The client sets the pace of both sides."
HEADER = "The client writes this header field."
ENDING = "The client chooses how the connection ends, for instance by a reset."
WINDOWS = "The client's options change the windows of both sides."
RESENT = "The client can send data again, and have it sent again."
SEGMENTS = "The client's segment size decides how both sides cut their data."
DRAWN = "It follows the packets that the client sends and draws."
REQUESTS = "The client can send further requests."
RATIO = "It is computed from columns that the client moves."


def reply_packets(column: str) -> Entry:
    """Return the floor under the number of packets in a reply."""
    reason = (
        "The client's segment size, window and resets change the count, but a reply "
        "takes at least one packet."
    )
    return Entry("at_least", column, reason, COUNT, f"min({column}, 1)")


def reply_bytes(
    column: str,
    packets: str,
    *,
    most_header: int = 40 + 60,  # IPv6, and TCP full of options
    least_header: int = 20,  # IPv4 alone
    resent: str | None = None,
) -> Entry:
    """Return the floor under the bytes of a reply: its data, sent once.

    ``most_header`` is how much of each recorded packet may be other than data, and
    ``resent`` is a formula for the bytes that were sent again, if the sensor tells.
    """
    data = f"{column} - {most_header} * {packets}" if most_header else column
    formula = f"max({data} - {resent}, 0)" if resent else f"max({data}, 0) // 2"
    if least_header:
        formula += f" + {least_header} * min({packets}, 1)"
    reason = (
        "The client changes the headers and can have data sent again, but the data "
        "must arrive once."
    )
    if not resent:
        reason += " The sensor doesn't say what was resent, so half is taken to be."
    return Entry("at_least", column, reason, COUNT, formula)


def arguments(entries: Sequence[Entry], increase_only: bool) -> dict[str, Any]:
    """Return the arguments of the threat model that ``entries`` describe."""
    by_column = {name: entry for entry in entries for name in entry.columns.split()}
    values = {name: entry.values for name, entry in by_column.items() if entry.values}

    def formulas(*rules: str) -> dict[str, str]:
        return {name: e.formula for name, e in by_column.items() if e.rule in rules}

    return {
        "fixed": list(formulas("fixed")),
        "at_least": formulas("at_least"),
        "derived": formulas("derived"),
        "free": list(formulas("free") if increase_only else formulas("free", "sent")),
        "increase_only": list(formulas("sent")) if increase_only else [],
        "integer": [name for name, limits in values.items() if limits.whole],
        "bounds": {name: (limits.low, limits.high) for name, limits in values.items()},
        "reasons": {name: entry.reason for name, entry in by_column.items()},
        "ignore_absent": True,
    }
