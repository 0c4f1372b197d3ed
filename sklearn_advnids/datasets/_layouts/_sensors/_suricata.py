"""The flow events in Suricata's eve log, which count whole frames."""

from typing import Any

import numpy as np

from sklearn_advnids.datasets._layouts._common import ETHERNET
from sklearn_advnids.datasets._layouts._layout import Sensor, words
from sklearn_advnids.datasets._tables._parser import Quirks

_IN_FLOW = words(
    "pkts_toserver pkts_toclient bytes_toserver bytes_toclient age state reason"
)
_IN_TCP = words("tcp_flags tcp_flags_ts tcp_flags_tc")


def _duration(time: Any, end: Any, age: Any = np.nan) -> Any:
    """Take the times where there are any, since the age is in whole seconds."""
    seconds = (end - time) / np.timedelta64(1, "s")
    return np.where(np.isnan(seconds), age, seconds)


LAYOUT = Sensor(
    name="Suricata eve",
    features=(
        "src_port",
        "dest_port",
        "proto",
        "app_proto",
        *_IN_FLOW,
        *_IN_TCP,
        "tcp_state",
    ),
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
        "src_port": "port",
        "dest_port": "port",
        **dict.fromkeys(words("proto app_proto state reason tcp_state"), "lower"),
        **dict.fromkeys(_IN_TCP, "hex"),
    },
    common={
        "protocol": "proto",
        "source_port": "src_port",
        "destination_port": "dest_port",
        "duration": (_duration, "age"),
        "source_packets": "pkts_toserver",
        "destination_packets": "pkts_toclient",
        "source_bytes": lambda bytes_toserver, source_packets: (
            bytes_toserver - ETHERNET * source_packets
        ),
        "destination_bytes": lambda bytes_toclient, destination_packets: (
            bytes_toclient - ETHERNET * destination_packets
        ),
    },
    signs=("event_type", "timestamp"),
    quirks=Quirks(omits_unset=True, event="flow"),
)
