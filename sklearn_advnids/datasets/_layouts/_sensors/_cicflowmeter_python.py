"""The Python port of CICFlowMeter, which has the names of 2018 and other units.

It counts whole frames. Its releases count microseconds up to 0.2, and seconds since.
Release 0.5.0 counts each flow's first packet twice.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_advnids.datasets._layout import ETHERNET
from sklearn_advnids.datasets._layouts._sensors._cicflowmeter import LAYOUT as JAVA


def _duration(
    flow_duration: Any, total_fwd_packets: Any, fwd_packets_s: Any = 0
) -> Any:
    """Tell the unit from the rate, which is for a second in every release."""
    in_microseconds = flow_duration * fwd_packets_s > 1000 * total_fwd_packets
    return np.where(in_microseconds, flow_duration / 1e6, flow_duration)


def _copies(total_fwd_packets: Any, flow_iat_min: Any, flow_iat_max: Any) -> float:
    """Return 1 if every flow has two packets from its source with no time between."""
    has_copy = (total_fwd_packets >= 2) & (flow_iat_min <= 0)
    # Any release writes zeros for the gaps of a flow that has only one.
    return float(has_copy.all() and (flow_iat_max > 0).any())


def _source_bytes(
    total_length_of_fwd_packets: Any,
    total_fwd_packets: Any,
    protocol: Any,
    copies: Any = 0,
    fwd_packet_length_min: Any = 0,
    fwd_packet_length_max: Any = np.inf,
) -> Any:
    """Take the copy off. Its size is known up to three packets, and else estimated."""
    total, count = total_length_of_fwd_packets, total_fwd_packets
    least, most = fwd_packet_length_min, fwd_packet_length_max
    # A SYN is commonly 8 bytes longer than a bare acknowledgement.
    size = np.where(protocol == 6, least + 8, total / np.fmax(count, 1))
    size = np.where(count == 3, total - least - most, np.rint(size))
    return np.where(copies, total - np.clip(size, least, most), total)


LAYOUT = replace(
    JAVA,
    name="Python CICFlowMeter",
    signs=("src_ip", "flow_byts_s"),
    never=("flow_id",),
    constants={"link_header": lambda: ETHERNET, "copies": _copies},
    common={
        **JAVA.common,
        "duration": _duration,
        "source_packets": lambda total_fwd_packets, copies=0: (
            total_fwd_packets - copies
        ),
        "source_bytes": _source_bytes,
        "destination_bytes": "total_length_of_bwd_packets",
    },
    mend=dict,
)
