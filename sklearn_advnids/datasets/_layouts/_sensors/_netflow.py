"""nProbe's NetFlow, as in versions 1 to 3 of the University of Queensland's data sets.

It counts IP bytes, and "in" is from the source.
"""

from typing import Any

import numpy as np

from sklearn_advnids.datasets._layout import Sensor, words
from sklearn_advnids.datasets._tables._times import SECOND

_WRAP = 2**32 // 1000
_LONGEST = 130_000  # milliseconds; nProbe cut those flows after two minutes


def _duration(
    flow_duration_milliseconds: Any,
    duration_in: Any = 0,
    duration_out: Any = 0,
    end: Any = None,
) -> Any:
    """Mend version 2, which has no times, and negative durations in unsigned bits."""
    written = flow_duration_milliseconds
    wrapped = (written > _WRAP - _LONGEST) & (written <= _WRAP) & (end is None)
    wrapped &= ~(np.fmax(duration_in, duration_out) > written / 2)
    return np.where(wrapped, _WRAP - written, written) / 1000


LAYOUT = Sensor(
    name="NetFlow",
    features=words("""
        l4_src_port l4_dst_port protocol l7_proto in_bytes in_pkts out_bytes out_pkts
        tcp_flags client_tcp_flags server_tcp_flags flow_duration_milliseconds
        duration_in duration_out min_ttl max_ttl longest_flow_pkt shortest_flow_pkt
        min_ip_pkt_len max_ip_pkt_len src_to_dst_second_bytes dst_to_src_second_bytes
        retransmitted_in_bytes retransmitted_in_pkts retransmitted_out_bytes
        retransmitted_out_pkts src_to_dst_avg_throughput dst_to_src_avg_throughput
        num_pkts_up_to_128_bytes num_pkts_128_to_256_bytes num_pkts_256_to_512_bytes
        num_pkts_512_to_1024_bytes num_pkts_1024_to_1514_bytes tcp_win_max_in
        tcp_win_max_out icmp_type icmp_ipv4_type dns_query_id dns_query_type
        dns_ttl_answer ftp_command_ret_code src_to_dst_iat_min src_to_dst_iat_max
        src_to_dst_iat_avg src_to_dst_iat_stddev dst_to_src_iat_min dst_to_src_iat_max
        dst_to_src_iat_avg dst_to_src_iat_stddev
    """),
    helpers=words("other_source other_destination other_time other_end"),
    columns={
        "other_source": "IPV6_SRC_ADDR",
        "other_destination": "IPV6_DST_ADDR",
        "other_time": ("FIRST_SWITCHED", "FLOW_START_SEC", "FLOW_START_MICROSECONDS"),
        "other_end": ("LAST_SWITCHED", "FLOW_END_SEC", "FLOW_END_MICROSECONDS"),
        "source": "IPV4_SRC_ADDR",
        "destination": "IPV4_DST_ADDR",
        "time": "FLOW_START_MILLISECONDS",
        "end": "FLOW_END_MILLISECONDS",
    },
    kinds={
        "protocol": "number",
        "time": "milliseconds",
        "end": "milliseconds",
    },
    common={
        "duration": (_duration, lambda time, end: (end - time) / SECOND),
        "source_packets": "in_pkts",
        "destination_packets": "out_pkts",
        "source_bytes": "in_bytes",
        "destination_bytes": "out_bytes",
    },
    attacks=words("injection mitm password ransomware scanning xss"),  # of ToN-IoT
)
