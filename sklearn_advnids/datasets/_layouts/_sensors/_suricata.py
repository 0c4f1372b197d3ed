"""The flow events in Suricata's eve log.

They count whole frames, but only IP bytes on a raw interface or inside a tunnel.
"""

from typing import Any

import numpy as np

from sklearn_advnids.datasets._layout import ETHERNET, IP, TCP, UDP, Sensor, words

_ENDS = ("src_port", "dest_port", "proto", "app_proto")
_COUNTS = words("pkts_toserver pkts_toclient bytes_toserver bytes_toclient")
_IN_FLOW = (*_COUNTS, "age", "state", "reason")
_IN_TCP = words("tcp_flags tcp_flags_ts tcp_flags_tc")


def _duration(time: Any, end: Any, age: Any = np.nan) -> Any:
    """Take the times where there are any, since the age is in whole seconds."""
    seconds = (end - time) / np.timedelta64(1, "s")
    return np.where(np.isnan(seconds), age, seconds)


def _is_outer(proto: Any, dest_port: Any, link_header: Any = 0) -> Any:
    """Tell the flows of VXLAN and Geneve, where Suricata has looked inside them."""
    return (proto == "udp") & np.isin(dest_port, [4789, 6081]) & (link_header == 0)


def _link_header(
    proto: Any,
    dest_port: Any,
    pkts_toserver: Any,
    bytes_toserver: Any,
    pkts_toclient: Any = 0,
    bytes_toclient: Any = 0,
) -> float:
    """Return 0 if a packet is too small for a frame, or if all came through tunnels."""
    least = ETHERNET + IP + np.where(proto == "tcp", TCP, UDP * (proto == "udp"))
    small = bytes_toserver < least * pkts_toserver
    small |= bytes_toclient < least * pkts_toclient
    packets, is_outer = pkts_toserver + pkts_toclient, _is_outer(proto, dest_port)
    outer, inner = np.nansum(packets[is_outer]), np.nansum(packets[~is_outer])
    return 0 if small.any() or abs(outer - inner) < 0.05 * inner else ETHERNET


LAYOUT = Sensor(
    name="Suricata eve",
    features=(*_ENDS, *_IN_FLOW, *_IN_TCP, "tcp_state"),
    columns={
        "id": "flow_id",
        "event": "event_type",
        "source": "src_ip",
        "destination": "dest_ip",
        "time": "flow/start",
        "end": "flow/end",
        "tcp_state": "tcp/state",
        **{name: f"flow/{name}" for name in _IN_FLOW},
        **{name: f"tcp/{name}" for name in _IN_TCP},
    },
    kinds={
        "id": "numeric id",
        **dict.fromkeys(words("app_proto state reason tcp_state"), "lower"),
        **dict.fromkeys(_IN_TCP, "hex"),
    },
    common={
        "duration": (_duration, "age"),
        "source_packets": "pkts_toserver",
        "destination_packets": "pkts_toclient",
        "source_bytes": "bytes_toserver",
        "destination_bytes": "bytes_toclient",
    },
    constants={"link_header": _link_header},
    leave_out={"a tunnel whose inner flows are listed": _is_outer},
    signs=("event_type", "timestamp"),
    omits_unset=True,
    other_events={"event": "(?!flow$).+"},
    row_keys=("end", "age"),
)
