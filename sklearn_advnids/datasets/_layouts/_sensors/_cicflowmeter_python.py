"""The Python port of CICFlowMeter, which has the names of 2018 and other units.

It counts whole frames. Its releases count microseconds up to 0.2, and seconds since.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_advnids.datasets._layouts._common import ETHERNET
from sklearn_advnids.datasets._layouts._sensors._cicflowmeter import LAYOUT as JAVA


def _duration(
    flow_duration: Any, total_fwd_packets: Any, fwd_packets_s: Any = 0
) -> Any:
    """Tell the unit from the rate, which is for a second in every release."""
    in_microseconds = flow_duration * fwd_packets_s > 1000 * total_fwd_packets
    return np.where(in_microseconds, flow_duration / 1e6, flow_duration)


LAYOUT = replace(
    JAVA,
    name="Python CICFlowMeter",
    signs=("src_ip", "flow_byts_s"),
    never=("flow_id",),
    constants={},
    common={
        **JAVA.common,
        "duration": _duration,
        "source_bytes": lambda total_length_of_fwd_packets, source_packets: (
            total_length_of_fwd_packets - ETHERNET * source_packets
        ),
        "destination_bytes": lambda total_length_of_bwd_packets, destination_packets: (
            total_length_of_bwd_packets - ETHERNET * destination_packets
        ),
    },
    mend_times=None,
)
