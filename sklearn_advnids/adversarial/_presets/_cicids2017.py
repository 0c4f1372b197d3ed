"""CICFlowMeter, under the names that ``read_flows`` gives to every dialect."""

from sklearn_advnids.adversarial._presets._entry import (
    AMOUNT,
    COUNT,
    DRAWN,
    HEADER,
    PACE,
    PORT,
    RATIO,
    SEGMENTS,
    SIZES,
    TARGET,
    Entry,
    Values,
    reply_bytes,
    reply_packets,
)

_SENT, _SENT_BYTES = "total_fwd_packets", "total_length_of_fwd_packets"
_REPLY, _REPLY_BYTES = "total_backward_packets", "total_length_of_bwd_packets"
_TIMEOUT = 120_000_000  # microseconds, after which the meter ends a flow
_FORMULAS = {
    "flow_bytes_s": f"1e6 * ({_SENT_BYTES} + {_REPLY_BYTES}) / flow_duration",
    "flow_packets_s": f"1e6 * ({_SENT} + {_REPLY}) / flow_duration",
    "fwd_packets_s": f"1e6 * {_SENT} / flow_duration",
    "bwd_packets_s": f"1e6 * {_REPLY} / flow_duration",
    "flow_iat_mean": f"flow_duration / ({_SENT} + {_REPLY} - 1)",
    "fwd_packet_length_mean": f"{_SENT_BYTES} / {_SENT}",
    "avg_fwd_segment_size": f"{_SENT_BYTES} / {_SENT}",
    "packet_length_variance": "packet_length_std ** 2",
}

ENTRIES = (
    Entry("fixed", "protocol destination_port", TARGET),
    reply_packets(_REPLY),
    # The meter counts payload, and with it up to 6 bytes of Ethernet's padding.
    reply_bytes(_REPLY_BYTES, _REPLY, most_header=6, least_header=0),
    Entry("sent", _SENT, SIZES, Values(1, None, whole=True)),
    Entry("sent", _SENT_BYTES, SIZES, COUNT),
    Entry("sent", "flow_duration", PACE, Values(0, _TIMEOUT, whole=True)),
    *(Entry("derived", name, RATIO, AMOUNT, f) for name, f in _FORMULAS.items()),
    Entry("free", "source_port", HEADER, PORT),
    Entry("free", "init_win_bytes_forward", HEADER, Values(-1, 65535, whole=True)),
    Entry("free", "min_seg_size_forward", HEADER, Values(0, 60, whole=True)),
    Entry(
        "free",
        "init_win_bytes_backward",
        "The original meter keeps the last window, and the client's options change "
        "even the first.",
        Values(-1, 65535, whole=True),
    ),
    Entry(
        "free",
        " ".join(
            f"{side}_packet_length_{statistic}"
            for side in ("fwd", "bwd")
            for statistic in ("std", "max", "min")
        )
        + " bwd_packet_length_mean avg_bwd_segment_size min_packet_length "
        "max_packet_length packet_length_mean packet_length_std average_packet_size",
        SEGMENTS,
        Values(0, 65535, whole=False),
    ),
    Entry(
        "free",
        " ".join(
            f"{interval}_{statistic}"
            for interval in ("fwd_iat", "bwd_iat", "active", "idle")
            for statistic in ("mean", "std", "max", "min")
        )
        + " flow_iat_std flow_iat_max flow_iat_min fwd_iat_total bwd_iat_total "
        "total_tcp_flow_time",
        PACE,
        AMOUNT,
    ),
    Entry(
        "free",
        "fwd_header_length bwd_header_length act_data_pkt_fwd fwd_psh_flags "
        "bwd_psh_flags fwd_urg_flags fin_flag_count syn_flag_count rst_flag_count "
        "psh_flag_count ack_flag_count urg_flag_count cwe_flag_count ece_flag_count "
        "bwd_urg_flags fwd_rst_flags bwd_rst_flags bwd_act_data_pkts",
        DRAWN,
        COUNT,
    ),
    Entry(
        "free",
        "down_up_ratio subflow_fwd_packets subflow_fwd_bytes subflow_bwd_packets "
        "subflow_bwd_bytes fwd_avg_bytes_bulk fwd_avg_packets_bulk fwd_avg_bulk_rate "
        "bwd_avg_bytes_bulk bwd_avg_packets_bulk bwd_avg_bulk_rate",
        RATIO,
        AMOUNT,
    ),
)
