"""The Java CICFlowMeter: CICIDS2017, its correction, CSE-CIC-IDS2018 and CIC-DDoS2019.

It counts microseconds, payload bytes and, apart from these, the bytes of TCP and UDP
headers. Its protocol 0 is any that it doesn't know, whose bytes it doesn't count.
"""

from typing import Any

import numpy as np

from sklearn_advnids.datasets._layout import IP, TCP, UDP, Sensor, words

# On each line, the name in CICIDS2017, and those in 2018, today and in Parquet copies.
_DIALECTS = """
    total_fwd_packets tot_fwd_pkts total_fwd_packet
    total_backward_packets tot_bwd_pkts total_bwd_packets
    flow_bytes_s flow_byts_s
    flow_packets_s flow_pkts_s
    min_packet_length pkt_len_min packet_length_min
    max_packet_length pkt_len_max packet_length_max
    packet_length_mean pkt_len_mean
    packet_length_std pkt_len_std
    packet_length_variance pkt_len_var
    cwe_flag_count cwr_flag_count cwr_flag_cnt
    average_packet_size pkt_size_avg avg_packet_size
    init_win_bytes_forward init_fwd_win_byts fwd_init_win_bytes init_fwd_win_bytes
    init_win_bytes_backward init_bwd_win_byts bwd_init_win_bytes init_bwd_win_bytes
    act_data_pkt_fwd fwd_act_data_pkts fwd_act_data_packets
    min_seg_size_forward fwd_seg_size_min
    total_tcp_flow_time total_connection_flow_time
"""
_OF_EACH_WAY = """
    total_length_of_fwd_packets totlen_fwd_pkts total_length_of_fwd_packet \
        fwd_packets_length_total
    fwd_packet_length_max fwd_pkt_len_max
    fwd_packet_length_min fwd_pkt_len_min
    fwd_packet_length_mean fwd_pkt_len_mean
    fwd_packet_length_std fwd_pkt_len_std
    fwd_iat_total fwd_iat_tot
    fwd_header_length fwd_header_len
    fwd_packets_s fwd_pkts_s
    avg_fwd_segment_size fwd_seg_size_avg fwd_segment_size_avg
    fwd_avg_bytes_bulk fwd_byts_b_avg fwd_bytes_bulk_avg fwd_bytes_b_avg
    fwd_avg_packets_bulk fwd_pkts_b_avg fwd_packet_bulk_avg
    fwd_avg_bulk_rate fwd_blk_rate_avg fwd_bulk_rate_avg
    subflow_fwd_packets subflow_fwd_pkts
    subflow_fwd_bytes subflow_fwd_byts
"""
_DIALECTS += _OF_EACH_WAY + _OF_EACH_WAY.replace("fwd", "bwd")
_FLAGS = words("fin syn rst psh ack urg ece")
# The meter's own way to write a time, and the dates in the public data sets.
_DAY_FIRST = (
    r"^\d\d/\d\d/\d{4} \d\d:\d\d:\d\d [AP]M$|/1970 "
    r"|^(0?[3-7]\D0?7|0?7\D0?[3-7])\D(20)?17\b|^0?[1-3]\D0?[1-3]\D(20)?18\b"
)
# The days of the two data sets whose clock has twelve hours and no AM or PM.
_TWELVE_HOUR_DAYS = np.r_[
    np.arange("2017-07-03", "2017-07-08", dtype="M8[D]"),
    np.arange("2018-02-14", "2018-03-03", dtype="M8[D]"),
]


def _mend_times(columns: dict[str, Any]) -> dict[str, Any]:
    """Put hours 1 to 7 in the afternoon, and undo a spreadsheet's swap of the date."""
    if (times := columns.get("time")) is None:
        return columns
    days = times.astype("M8[D]")
    clock, hour = times - days, np.timedelta64(1, "h")
    for year, month, day in (date.split("-") for date in _TWELVE_HOUR_DAYS.astype(str)):
        if int(day) <= 12:
            is_swapped = days == np.datetime64(f"{year}-{day}-{month}")
            days[is_swapped] = f"{year}-{month}-{day}"
    # The corrected data sets have a sound clock, and give microseconds.
    early = (clock >= hour) & (clock < 8 * hour) & (times == times.astype("M8[s]"))
    early &= np.isin(days, _TWELVE_HOUR_DAYS)
    return columns | {"time": days + clock + early * 12 * hour}


def _guess_protocol(
    init_win_bytes_forward: Any, min_seg_size_forward: Any, destination_port: Any
) -> Any:
    """Tell TCP by its window, for the tables that were published without a protocol."""
    window = init_win_bytes_forward
    is_tcp = (window > 0) | (window == 0) & (min_seg_size_forward >= TCP)
    return np.select([is_tcp, destination_port > 0], [6, 17], 0)


def _ticks(flow_duration: Any, total_fwd_packets: Any, fwd_packets_s: Any) -> float:
    """Return a second in the durations' unit, unless the rates show another meter."""
    lasting = flow_duration > 0
    in_seconds = np.isclose(flow_duration * fwd_packets_s, total_fwd_packets, rtol=0.01)
    if (flow_duration % 1 > 0).any() and in_seconds[lasting].sum() > lasting.sum() / 2:
        raise ValueError(
            "This table has CICFlowMeter's columns, but its durations are in seconds, "
            "so its bytes may be counted otherwise too. If the Python CICFlowMeter "
            "wrote it, keep the column src_ip, which tells so. Or else pass a Layout."
        )
    return 1e6


def _headers(packets: Any, headers: Any, protocol: Any) -> Any:
    """Return the headers' bytes. Their count overflows, and 2017's is wrong for UDP."""
    sound = (headers >= TCP * packets) & (headers <= 60 * packets)
    tcp_headers = np.where(sound, headers, TCP * packets)
    return IP * packets + np.where(protocol == 6, tcp_headers, UDP * packets)


def _source_bytes(
    source_packets: Any,
    total_length_of_fwd_packets: Any,
    fwd_header_length: Any,
    protocol: Any,
) -> Any:
    headers = _headers(source_packets, fwd_header_length, protocol)
    return total_length_of_fwd_packets + headers


def _destination_bytes(
    destination_packets: Any,
    total_length_of_bwd_packets: Any,
    bwd_header_length: Any,
    protocol: Any,
) -> Any:
    headers = _headers(destination_packets, bwd_header_length, protocol)
    return total_length_of_bwd_packets + headers


LAYOUT = Sensor(
    name="CICFlowMeter",
    features=words("""
        source_port destination_port protocol flow_duration total_fwd_packets
        total_backward_packets total_length_of_fwd_packets total_length_of_bwd_packets
        fwd_packet_length_max fwd_packet_length_min fwd_packet_length_mean
        fwd_packet_length_std bwd_packet_length_max bwd_packet_length_min
        bwd_packet_length_mean bwd_packet_length_std flow_bytes_s flow_packets_s
        flow_iat_mean flow_iat_std flow_iat_max flow_iat_min fwd_iat_total fwd_iat_mean
        fwd_iat_std fwd_iat_max fwd_iat_min bwd_iat_total bwd_iat_mean bwd_iat_std
        bwd_iat_max bwd_iat_min fwd_psh_flags bwd_psh_flags fwd_urg_flags bwd_urg_flags
        fwd_header_length bwd_header_length fwd_packets_s bwd_packets_s
        min_packet_length max_packet_length packet_length_mean packet_length_std
        packet_length_variance fin_flag_count syn_flag_count rst_flag_count
        psh_flag_count ack_flag_count urg_flag_count cwe_flag_count ece_flag_count
        down_up_ratio average_packet_size avg_fwd_segment_size avg_bwd_segment_size
        fwd_avg_bytes_bulk fwd_avg_packets_bulk fwd_avg_bulk_rate bwd_avg_bytes_bulk
        bwd_avg_packets_bulk bwd_avg_bulk_rate subflow_fwd_packets subflow_fwd_bytes
        subflow_bwd_packets subflow_bwd_bytes init_win_bytes_forward
        init_win_bytes_backward act_data_pkt_fwd min_seg_size_forward active_mean
        active_std active_max active_min idle_mean idle_std idle_max idle_min
        fwd_rst_flags bwd_rst_flags bwd_act_data_pkts bwd_seg_size_min icmp_code
        icmp_type fwd_tcp_retrans_count bwd_tcp_retrans_count total_tcp_retrans_count
        total_tcp_flow_time simillar_http inbound
    """),
    columns={
        "time": "Timestamp",
        "attack": "Label",
        **{names[0]: names for names in map(words, _DIALECTS.splitlines()) if names},
        **{f"{flag}_flag_count": f"{flag}_flag_cnt" for flag in _FLAGS},
    },
    kinds={"protocol": "number", "simillar_http": "text", "time": "date"},
    constants={"ticks": _ticks},
    common={
        "protocol": ("protocol", _guess_protocol),
        "duration": lambda flow_duration, ticks=1e6: flow_duration / ticks,
        "source_packets": "total_fwd_packets",
        "destination_packets": "total_backward_packets",
        "source_bytes": _source_bytes,
        "destination_bytes": _destination_bytes,
    },
    attacks=(
        *words("Bot Botnet DDoS Heartbleed Infiltration PortScan"),
        *(f"DoS {tool}" for tool in words("GoldenEye Hulk Slowhttptest slowloris")),
        *(f"Web Attack - {way}" for way in ("Brute Force", "Sql Injection", "XSS")),
        *words("FTP-Patator SSH-Patator FTP-BruteForce SSH-Bruteforce Infilteration"),
        *words("LDAP MSSQL NetBIOS Portmap Syn TFTP UDP UDP-lag WebDDoS"),
    ),
    mend=_mend_times,
    day_first=_DAY_FIRST,
)
