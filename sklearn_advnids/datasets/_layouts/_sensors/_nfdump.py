"""What ``nfdump -o csv``, ``-o json`` and ``-o ndjson`` print, in versions 1.6 and 1.7.

Its collectors have already multiplied the counts of sampled records.
"""

from typing import Any

import numpy as np

from sklearn_advnids.datasets._layout import RECORD, Sensor


def _icmp_type(destination_port: Any, icmp_type: Any = np.nan) -> Any:
    """Read the type from 256 * type + code or, in later versions, from type.code."""
    in_port = destination_port // np.where(destination_port < 256, 1, 256)
    return np.where(np.isnan(icmp_type), in_port, icmp_type)


def _clock_error(sampled: Any = np.nan, destination_packets: Any = 0) -> Any:
    """Distrust the order of samples, and of the ends that -b joined in a CSV row.

    Only JSON has ``sampled``.
    """
    is_joined = np.isnan(sampled) & (destination_packets > 0)
    return np.where((sampled > 0) | is_joined, np.inf, 0)


LAYOUT = Sensor(
    name="nfdump",
    one_way=True,
    features=(*RECORD, "duration", "destination_packets", "destination_bytes"),
    helpers=("other_source", "other_destination", "observer", "icmp_type", "sampled"),
    columns={
        "time": ("ts", "firstSeen", "first", "t_first"),
        "end": ("te", "lastSeen", "last", "t_last"),
        "duration": "td",
        "source": ("sa", "srcAddr", "src4_addr", "src6_addr"),
        "destination": ("da", "dstAddr", "dst4_addr", "dst6_addr"),
        "other_source": ("src6_addr", "src4_addr"),
        "other_destination": ("dst6_addr", "dst4_addr"),
        "source_port": ("sp", "src_port"),
        "destination_port": ("dp", "dst_port"),
        "protocol": ("pr", "proto"),
        "source_packets": ("ipkt", "in_packets", "packets"),
        "source_bytes": ("ibyt", "in_bytes", "bytes"),
        "destination_packets": ("opkt", "out_packets"),
        "destination_bytes": ("obyt", "out_bytes"),
        "tcp_flags": ("flg", "tcp_flags", "flags"),
        "observer": ("ra", "routerIP", "ip4_router", "ip6_router"),
    },
    kinds={"destination_port": "number", "time": "date", "end": "date"},
    common={"icmp_type": _icmp_type, "clock_error": _clock_error},
    leave_out={"port out of range": lambda destination_port: destination_port > 65535},
    omits_unset=True,
    # A tunnel's records come with a blank one before each. The rest is the summary, in
    # a table that pandas has read.
    other_events={"destination": r"0\.0\.0\.0|avg_pps|\d+"},
    summary=r"Summary.*|No matching flows|flows\Wbytes\W.*|\d+(?:\W\d+){5}",
    relabel={"<none>": ""},
)
