"""Threat models for public data sets; docs/threat-models.md gives the reasons."""

from typing import Any

# Each table gives a column's lowest and highest value, and whether it is whole.
_Ranges = dict[str, tuple[float, float | None, bool]]

_COUNT = (0, None, True)
_AMOUNT = (0, None, False)
_PORT = (1, 65535, True)
_FLAG = (0, 1, True)


def _each(names: str, limits: tuple[float, float | None, bool]) -> _Ranges:
    return dict.fromkeys(names.split(), limits)


def _arguments(
    ranges: _Ranges, additive: list[str], derived: dict[str, str]
) -> dict[str, Any]:
    return {
        "free": [name for name in ranges if name not in (*additive, *derived)],
        "increase_only": additive,
        "integer": [name for name, (*_, whole) in ranges.items() if whole],
        "bounds": {name: (low, high) for name, (low, high, _) in ranges.items()},
        "derived": derived,
    }


def unsw_nb15(increase_only: bool) -> dict[str, Any]:
    """Return the arguments of the UNSW-NB15 threat model."""
    ranges: _Ranges = {
        "sttl": (1, 255, True),
        "sport": _PORT,
        "stcpb": (0, 2**32 - 1, True),
        "swin": (0, 255, True),
        "sbytes": (24, None, True),
        "spkts": (1, None, True),
        "sloss": _COUNT,
        "dur": (1e-6, None, False),
        **_each("sjit djit sinpkt sintpkt dinpkt dintpkt ackdat", _AMOUNT),
        **_each("rate sload dload tcprtt", _AMOUNT),
        **_each("smean smeansz", _COUNT),
        "ct_state_ttl": (0, 6, True),
        **_each(
            "ct_srv_src ct_srv_dst ct_dst_ltm ct_src_ltm ct_src_dport_ltm "
            "ct_dst_sport_ltm ct_dst_src_ltm",
            (1, 100, True),
        ),
    }
    derived = {
        "smean": "sbytes / spkts",
        "smeansz": "sbytes / spkts",
        "rate": "(spkts + dpkts - 1) / dur",
        "sload": "8 * sbytes * (spkts - 1) / spkts / dur",
        "dload": "8 * dbytes * (dpkts - 1) / max(dpkts, 1) / dur",
        "tcprtt": "synack + ackdat",
    }
    additive = ["sbytes", "spkts", "sloss", "dur"] if increase_only else []
    return _arguments(ranges, additive, derived)


def cicids2017(increase_only: bool) -> dict[str, Any]:
    """Return the arguments of the CICIDS2017 threat model."""
    packets, size = "total_fwd_packets", "total_length_of_fwd_packets"
    ranges: _Ranges = {
        "source_port": _PORT,
        "flow_duration": (1, 120_000_000, True),
        packets: (1, None, True),
        size: _COUNT,
        "init_win_bytes_forward": (-1, 65535, True),
        "min_seg_size_forward": (0, 60, True),
        **_each(
            "fwd_packet_length_max fwd_packet_length_min min_packet_length "
            "max_packet_length",
            (0, 65535, True),
        ),
        **_each(
            "fwd_header_length fwd_header_length_1 act_data_pkt_fwd down_up_ratio "
            "subflow_fwd_packets subflow_fwd_bytes",
            _COUNT,
        ),
        **_each(
            "fwd_psh_flags fwd_urg_flags fin_flag_count syn_flag_count rst_flag_count "
            "psh_flag_count ack_flag_count urg_flag_count cwe_flag_count "
            "ece_flag_count",
            _FLAG,
        ),
        **{
            f"{interval}_{statistic}": (0, 120_000_000, False)
            for interval in ("flow_iat", "fwd_iat", "bwd_iat", "active", "idle")
            for statistic in ("mean", "std", "max", "min")
        },
        **_each("fwd_iat_total bwd_iat_total", (0, 120_000_000, False)),
        **_each(
            "fwd_packet_length_mean fwd_packet_length_std packet_length_mean "
            "packet_length_std packet_length_variance average_packet_size "
            "avg_fwd_segment_size fwd_avg_bytes_bulk fwd_avg_packets_bulk "
            "fwd_avg_bulk_rate bwd_avg_bytes_bulk bwd_avg_packets_bulk "
            "bwd_avg_bulk_rate flow_bytes_s flow_packets_s fwd_packets_s bwd_packets_s",
            _AMOUNT,
        ),
    }
    both = f"({packets} + total_backward_packets)"
    derived = {
        "flow_bytes_s": f"1e6 * ({size} + total_length_of_bwd_packets) / flow_duration",
        "flow_packets_s": f"1e6 * {both} / flow_duration",
        "fwd_packets_s": f"1e6 * {packets} / flow_duration",
        "bwd_packets_s": "1e6 * total_backward_packets / flow_duration",
        "flow_iat_mean": f"flow_duration / ({both} - 1)",
        "fwd_packet_length_mean": f"{size} / {packets}",
        "avg_fwd_segment_size": f"{size} / {packets}",
        "packet_length_variance": "packet_length_std ** 2",
        "down_up_ratio": f"total_backward_packets // {packets}",
        "subflow_fwd_packets": packets,
        "subflow_fwd_bytes": size,
        "fwd_header_length_1": "fwd_header_length",
    }
    additive = [packets, size, "flow_duration"] if increase_only else []
    return _arguments(ranges, additive, derived)
