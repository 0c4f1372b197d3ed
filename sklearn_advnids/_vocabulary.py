"""The words of flow tables, which the readers and the estimators must agree on.

It says how people spell a missing cell, a benign label, a column's role, an address and
a length of time. It imports nothing from the rest of the package.
"""

import math
import re
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

# Cells that hold no value, in lower case and without the spaces around them.
MISSING = ["", "-", "(empty)", "?", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"]
# The two values of a flag, in lower case.
NO, YES = ("0", "false", "no", "f", "n"), ("1", "true", "yes", "t", "y")
# The types that a length of time may have, as a parameter's constraint.
DURATION = [Real, str, timedelta, np.timedelta64]

_BAD = "attack|malicious|anomaly|anomalous|abnormal|intrusion|malware"
_BENIGN = re.compile(
    "(normal|benign|legitimate|legit)(traffic|flows?|activity|final)?"
    f"|(no|non|not|notan?)({_BAD})s?(traffic)?"
)
_MALICIOUS = re.compile(f"({_BAD})s?(traffic)?")
# IPv4, perhaps padded with zeros or followed by a port, or a hardware address.
_IPV4_OR_MAC = re.compile(r"\d+(\.\d+){3}(:\d+)?|([\da-f]{2}[:-]){5}[\da-f]{2}", re.I)


@lru_cache(maxsize=4096)
def plain_name(name: Any) -> str:
    """Reduce a name to its letters and digits, so that its spelling doesn't count."""
    return re.sub(r"[\W_]+", "", str(name).lower())


def reads_benign(label: Any) -> bool:
    """Tell whether a label is a word such as normal, legitimate or no attack."""
    return _BENIGN.fullmatch(plain_name(label)) is not None


def reads_malicious(label: Any) -> bool:
    """Tell whether a label is a word such as attack, which names no kind of attack."""
    return _MALICIOUS.fullmatch(plain_name(label)) is not None


def _names(*parts: str) -> tuple[str, ...]:
    """Return each name made of one word of every part, where ``_`` is for none."""
    return tuple(plain_name(words) for words in product(*map(str.split, parts)))


_SOURCE = "source src orig origin client"
_DESTINATION = "destination dst dest resp response server"
_ADDRESS = "ip addr address ip_addr ip_address ip_zeek"
# The plain names that a column has in each role. Of several, the earlier is taken.
ROLE_NAMES = {
    "source": _names("source src id.orig_h orig_h saddr")
    + _names("_ ipv4 ipv6", _SOURCE, _ADDRESS),
    "destination": _names("destination dst dest id.resp_h resp_h daddr")
    + _names("_ ipv4 ipv6", _DESTINATION, _ADDRESS),
    "source_port": _names("_ l4", f"{_SOURCE} s", "port port_zeek")
    + _names("id.orig_p orig_p"),
    "destination_port": _names("_ l4", f"{_DESTINATION} d ds", "port port_zeek")
    + _names("id.resp_p resp_p port"),
    "protocol": _names("protocol proto ip_proto ip_protocol"),
    "time": _names("time timestamp ts stime start_time datetime"),
    "end": _names("end end_time ltime last_time"),
    "duration": _names("duration dur"),
    "destination_packets": _names("""
        destination_packets resp_pkts pkts_toclient dpkts out_pkts dst2src_packets
        total_backward_packets total_bwd_packets tot_bwd_pkts
    """),
    "destination_bytes": _names("""
        destination_bytes resp_ip_bytes bytes_toclient dbytes out_bytes dst_bytes
    """),
}
_ROLES = {name: role for role, names in ROLE_NAMES.items() for name in names}


def role_of(name: Any) -> str | None:
    """Return the role that a column's name stands for, if any.

    A prefix such as ``remainder__``, which a ColumnTransformer adds, doesn't count.
    """
    return _ROLES.get(plain_name(str(name).rpartition("__")[2]))


def parse_address(cell: Any) -> IPv4Address | IPv6Address | None:
    """Return the IP address that a cell spells, if any. Its ``str`` is canonical."""
    try:
        return ip_address(cell.strip()) if isinstance(cell, str) else None
    except ValueError:
        return None


def is_address(cell: Any) -> bool:
    """Tell whether a cell spells an IP or a hardware address, with or without port."""
    if not isinstance(cell, str):
        return False
    host = cell.strip().removeprefix("[").partition("]")[0].partition("/")[0]
    return bool(_IPV4_OR_MAC.fullmatch(host) or parse_address(host))


def is_number(length: Any) -> bool:
    """Tell a plain number from a duration, which numpy may hold as an integer."""
    return isinstance(length, Real) and not isinstance(length, np.timedelta64)


def to_seconds(length: Any, parameter: str, *, signed: bool = False) -> float:
    """Read a number of seconds, a timedelta, or text such as ``"60"`` or ``"2min"``.

    It must be finite and, unless ``signed``, positive. Errors name ``parameter``.
    """
    seconds = math.nan
    with suppress(ValueError, TypeError, OverflowError):
        if is_number(length) or isinstance(length, str):
            seconds = float(length)  # pandas would take it for nanoseconds
    if math.isnan(seconds):
        with suppress(ValueError, TypeError, OverflowError):
            seconds = pd.Timedelta(length) / pd.Timedelta(seconds=1)
    if not (-math.inf if signed else 0) < seconds < math.inf:
        raise ValueError(
            f"{parameter}={length!r} is not a {'' if signed else 'positive '}number "
            "of seconds, or a duration such as '500ms', '10s' or '1min'."
        )
    return seconds
