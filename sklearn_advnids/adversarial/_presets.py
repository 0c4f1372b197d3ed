"""The preset threat models, as a table of rules for each sensor."""

from itertools import product
from typing import Any, Literal, NamedTuple


class Values(NamedTuple):
    """The values that a changed cell may take."""

    low: float
    high: float | None
    whole: bool


COUNT = Values(0, None, whole=True)
AMOUNT = Values(0, None, whole=False)
PORT = Values(0, 65535, whole=True)
BYTE = Values(0, 255, whole=True)
TTL = Values(1, 255, whole=True)
WINDOW = Values(-1, 65535, whole=True)
SEQUENCE = Values(0, 2**32 - 1, whole=True)

_IP_HEADERS = 40 + 60  # at most: IPv6, and TCP full of options
_FRAME_HEADERS = _IP_HEADERS + 22  # with Ethernet and two VLAN tags


class Entry(NamedTuple):
    """One rule for some columns, whose names are separated by spaces.

    The rule ``"sent"`` is for amounts that the attacker sends. They are free, or
    increase-only if the user asks for that.
    """

    rule: Literal["fixed", "at_least", "derived", "sent", "free"]
    columns: str
    reason: str
    values: Values | None = None
    formula: str = ""


TARGET = "Another protocol or port would reach another service."
STEERED_TARGET = f"{TARGET} This assumes that the sensor names the client as source."
SIZES = "The client pads, splits and repeats what it sends."
PACE = "The client sets the pace of both sides."
HEADER = "The client writes this header field."
ENDING = "The client chooses how the connection ends, for instance by a reset."
WINDOWS = "The client's options change the windows of both sides."
RESENT = "The client can send data again, and have it sent again."
SEGMENTS = "The client's segment size decides how both sides cut their data."
DRAWN = "It follows the packets that the client sends and draws."
REQUESTS = "The client can send further requests."
GUESSED = "The sensor infers it from bytes that the client can disguise."
RATIO = "It is computed from columns that the client moves."


def _joined(prefixes: str, suffixes: str) -> str:
    """Return the names that have one of the prefixes and one of the suffixes."""
    return " ".join(map("_".join, product(prefixes.split(), suffixes.split())))


def reply_packets(column: str) -> Entry:
    """Return the floor under the number of packets in a reply."""
    reason = (
        "The client's segment size, window and resets change the count, but a reply "
        "takes at least one packet."
    )
    return Entry("at_least", column, reason, COUNT, f"min({column}, 1)")


def reply_bytes(
    column: str,
    packets: str,
    most_header: int = _IP_HEADERS,
    least_header: int = 20,  # IPv4 alone
    resent: str | None = None,
) -> Entry:
    """Return the floor under the bytes of a reply: its data, sent once.

    The headers are the most and the least of a recorded packet that is other than data.
    ``resent`` is a formula for the bytes that were sent again, if the sensor tells.
    """
    data = f"{column} - {most_header} * {packets}" if most_header else column
    formula = f"max({data} - {resent}, 0)" if resent else f"max({data}, 0) // 2"
    if least_header:
        formula += f" + {least_header} * min({packets}, 1)"
    reason = (
        "The client changes the headers and can have data sent again, but the data "
        "must arrive once."
    )
    if not resent:
        reason += " The sensor doesn't say what was resent, so half is taken to be."
    return Entry("at_least", column, reason, COUNT, formula)


# The common features, which read_flows gives for any sensor.
_COMMON = (
    Entry("fixed", "protocol destination_port", TARGET),
    reply_packets("destination_packets"),
    reply_bytes("destination_bytes", "destination_packets"),
    Entry("sent", "source_packets", SIZES, COUNT),
    Entry("sent", "source_bytes", SIZES, AMOUNT),
    Entry("sent", "duration", PACE, AMOUNT),
)


# The flows that read_flows meters from a capture.
_SIDES, _STATISTICS = "source destination", "min max mean std"
_REPEATS = "destination_resent_bytes"
_CAPTURE = (
    *_COMMON,
    reply_bytes("destination_bytes", "destination_packets", resent=_REPEATS),
    reply_bytes("destination_payload_bytes", "destination_packets", 0, 0, _REPEATS),
    Entry("sent", "source_payload_bytes", SIZES, COUNT),
    Entry("free", "source_first_ttl", HEADER, TTL),
    Entry("free", "destination_first_ttl", "A firewall may answer first.", TTL),
    Entry("free", _joined(_SIDES, "first_window"), WINDOWS, COUNT),
    Entry("free", _joined(_SIDES, "resent_bytes"), RESENT, COUNT),
    Entry(
        "free", _joined(_SIDES, _joined("packet_size", _STATISTICS)), SEGMENTS, AMOUNT
    ),
    Entry("free", _joined(_SIDES, _joined("gap", _STATISTICS)), PACE, AMOUNT),
    Entry("free", _joined(_SIDES, "fin_packets rst_packets"), ENDING, COUNT),
    Entry("free", _joined(_SIDES, _joined("syn psh ack urg", "packets")), DRAWN, COUNT),
)

_ZEEK = (
    Entry("fixed", "proto ip_proto resp_p id.resp_p", TARGET),
    Entry("fixed", "local_resp", "It follows from the victim's address."),
    reply_packets("resp_pkts"),
    reply_bytes("resp_ip_bytes", "resp_pkts"),
    Entry("sent", "orig_pkts orig_ip_bytes orig_bytes", SIZES, COUNT),
    Entry("sent", "duration", PACE, AMOUNT),
    Entry("free", "orig_p id.orig_p", HEADER, PORT),
    Entry("free", "conn_state history", ENDING),
    Entry(
        "free",
        "resp_bytes missed_bytes",
        "Zeek takes it from sequence numbers, the client's acknowledgements included.",
        COUNT,
    ),
    Entry("free", "service", GUESSED),
    Entry("free", "local_orig", "The attacker may have a host on either side."),
)


_SURICATA = (
    Entry("fixed", "proto dest_port", STEERED_TARGET),
    reply_packets("pkts_toclient"),
    reply_bytes("bytes_toclient", "pkts_toclient", most_header=_FRAME_HEADERS),
    Entry("sent", "pkts_toserver bytes_toserver", SIZES, COUNT),
    Entry("sent", "age", PACE, AMOUNT),
    Entry("free", "src_port", HEADER, PORT),
    Entry("free", "state reason tcp_state", ENDING),
    Entry("free", "tcp_flags tcp_flags_ts tcp_flags_tc", ENDING, BYTE),
    Entry("free", "app_proto", GUESSED),
)


# The NetFlow data sets, versions 1 to 3, which nProbe measured.
_TIMING = "second_bytes avg_throughput iat_min iat_max iat_avg iat_stddev"

_NETFLOW = (
    Entry("fixed", "protocol l4_dst_port", STEERED_TARGET),
    reply_packets("out_pkts"),
    reply_bytes("out_bytes", "out_pkts"),
    Entry("sent", "in_pkts in_bytes", SIZES, COUNT),
    Entry("sent", "flow_duration_milliseconds", PACE, AMOUNT),
    Entry("free", "duration_in duration_out", PACE, AMOUNT),
    Entry("free", _joined("src_to_dst dst_to_src", _TIMING), PACE, AMOUNT),
    Entry("free", "icmp_type icmp_ipv4_type", HEADER, COUNT),
    Entry("free", "l4_src_port dns_query_id", HEADER, PORT),
    Entry("free", "min_ttl max_ttl", "It includes the client's own TTL.", BYTE),
    Entry("free", "tcp_flags client_tcp_flags server_tcp_flags", ENDING, COUNT),
    Entry("free", "tcp_win_max_in tcp_win_max_out", WINDOWS, COUNT),
    Entry(
        "free",
        "longest_flow_pkt shortest_flow_pkt min_ip_pkt_len max_ip_pkt_len "
        "num_pkts_up_to_128_bytes num_pkts_128_to_256_bytes num_pkts_256_to_512_bytes "
        "num_pkts_512_to_1024_bytes num_pkts_1024_to_1514_bytes",
        SEGMENTS,
        COUNT,
    ),
    Entry(
        "free",
        "retransmitted_in_bytes retransmitted_in_pkts retransmitted_out_bytes "
        "retransmitted_out_pkts",
        RESENT,
        COUNT,
    ),
    Entry("free", "l7_proto", GUESSED),
    Entry(
        "free", "dns_query_type dns_ttl_answer ftp_command_ret_code", REQUESTS, COUNT
    ),
)


# CICFlowMeter, under the names that read_flows gives to every dialect.
_SENT, _SENT_BYTES = "total_fwd_packets", "total_length_of_fwd_packets"
_REPLY, _REPLY_BYTES = "total_backward_packets", "total_length_of_bwd_packets"
_PACKETS = f"({_SENT} + {_REPLY})"
# No formula names a unit of time, which is a second or a microsecond.
_FORMULAS = {
    "flow_bytes_s": f"flow_packets_s * ({_SENT_BYTES} + {_REPLY_BYTES}) / {_PACKETS}",
    "fwd_packets_s": f"flow_packets_s * {_SENT} / {_PACKETS}",
    "bwd_packets_s": f"flow_packets_s * {_REPLY} / {_PACKETS}",
    "flow_iat_mean": f"flow_duration / ({_PACKETS} - 1)",
    "fwd_packet_length_mean": f"{_SENT_BYTES} / {_SENT}",
    "avg_fwd_segment_size": f"{_SENT_BYTES} / {_SENT}",
    "packet_length_variance": "packet_length_std ** 2",
}

_CICFLOWMETER = (
    Entry("fixed", "protocol destination_port", STEERED_TARGET),
    reply_packets(_REPLY),
    # The Java meter counts only payload, but the Python one counts whole frames.
    reply_bytes(_REPLY_BYTES, _REPLY, most_header=_FRAME_HEADERS, least_header=0),
    Entry("sent", _SENT, SIZES, Values(1, None, whole=True)),
    Entry("sent", _SENT_BYTES, SIZES, COUNT),
    Entry("sent", "flow_duration", PACE, Values(0, 120e6, whole=False)),  # its timeout
    *(Entry("derived", name, RATIO, AMOUNT, f) for name, f in _FORMULAS.items()),
    Entry("free", "source_port", HEADER, PORT),
    Entry("free", "init_win_bytes_forward", HEADER, WINDOW),
    Entry("free", "min_seg_size_forward", HEADER, Values(0, 60, whole=True)),
    Entry(
        "free",
        "init_win_bytes_backward",
        "The original meter keeps the last window, and the client's options change "
        "even the first.",
        WINDOW,
    ),
    Entry(
        "free",
        f"{_joined('fwd_packet_length bwd_packet_length', 'std max min')} "
        "bwd_packet_length_mean avg_bwd_segment_size min_packet_length "
        "max_packet_length packet_length_mean packet_length_std average_packet_size",
        SEGMENTS,
        Values(0, 65535, whole=False),
    ),
    Entry("free", _joined("fwd_iat bwd_iat active idle", _STATISTICS), PACE, AMOUNT),
    Entry(
        "free", "flow_iat_std flow_iat_max flow_iat_min flow_packets_s", PACE, AMOUNT
    ),
    Entry("free", "fwd_iat_total bwd_iat_total total_tcp_flow_time", PACE, AMOUNT),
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


# UNSW-NB15, raw or partitioned, which Argus and Bro measured.
_UNSW_NB15 = (
    Entry("fixed", "proto dsport", STEERED_TARGET),
    Entry(
        "fixed",
        "service",
        "It stands in for the port, which the partition lacks. This assumes that the "
        "attack cannot speak its protocol in a way that Bro fails to recognize.",
    ),
    Entry(
        "fixed",
        "dttl",
        "The victim writes it, and it is 0 without a reply. In this data set it also "
        "tells the test bed's hosts apart, which it won't on another network.",
    ),
    Entry(
        "fixed",
        "response_body_len",
        "It is the content of the reply, however that is cut or compressed. A client "
        "that adds other requests draws another reply, and is not bound.",
    ),
    reply_packets("dpkts"),
    reply_bytes(
        "dbytes",
        "dpkts",
        most_header=20 + 60,  # IPv4, and TCP full of options
        # The test bed recorded each packet twice, and dloss counts the second copies.
        resent="1460 * max(2 * dloss - dpkts, 0)",
    ),
    Entry("sent", "sbytes", SIZES, Values(24, None, whole=True)),
    Entry("sent", "spkts", SIZES, Values(1, None, whole=True)),
    Entry("sent", "sloss", SIZES, COUNT),
    Entry("sent", "dur", PACE, Values(1e-6, None, whole=False)),
    Entry("derived", "smean smeansz", RATIO, COUNT, "sbytes / spkts"),
    Entry("derived", "rate", RATIO, AMOUNT, "(spkts + dpkts - 1) / dur"),
    Entry("derived", "sload", RATIO, AMOUNT, "8 * sbytes * (spkts - 1) / spkts / dur"),
    Entry(
        "derived",
        "dload",
        RATIO,
        AMOUNT,
        "8 * dbytes * (dpkts - 1) / max(dpkts, 1) / dur",
    ),
    Entry("derived", "tcprtt", RATIO, AMOUNT, "synack + ackdat"),
    Entry("free", "sttl", HEADER, TTL),
    Entry("free", "sport", HEADER, PORT),
    Entry("free", "swin", HEADER, BYTE),
    Entry("free", "stcpb", HEADER, SEQUENCE),
    Entry("free", "is_sm_ips_ports", HEADER, Values(0, 1, whole=True)),
    Entry("free", "state", ENDING),
    Entry(
        "free", "sjit djit sinpkt sintpkt dinpkt dintpkt synack ackdat", PACE, AMOUNT
    ),
    Entry("free", "dmean dmeansz", RATIO, AMOUNT),
    Entry("free", "dloss", "The client can have data sent again.", COUNT),
    Entry(
        "free", "dwin", "Argus keeps a late window, which the client can fill.", BYTE
    ),
    Entry("free", "dtcpb", "The victim draws it anew for each attempt.", SEQUENCE),
    Entry(
        "free", "trans_depth ct_flw_http_mthd ct_ftp_cmd is_ftp_login", REQUESTS, COUNT
    ),
    Entry(
        "free",
        "ct_state_ttl",
        "It is computed from the client's TTL.",
        Values(0, 6, whole=True),
    ),
    Entry(
        "free",
        "ct_srv_src ct_srv_dst ct_dst_ltm ct_src_ltm ct_src_dport_ltm ct_dst_sport_ltm "
        "ct_dst_src_ltm",
        "It counts among the last 100 connections, so slowing down changes it.",
        Values(1, 100, whole=True),
    ),
)


PRESETS = {
    "unsw_nb15": _UNSW_NB15,
    "cicids2017": _CICFLOWMETER,
    "zeek": _ZEEK,
    "suricata": _SURICATA,
    "netflow": _NETFLOW,
    "capture": _CAPTURE,
    "common": _COMMON,
}


def arguments(preset: str, increase_only: bool) -> dict[str, Any]:
    """Return the arguments of a preset's threat model. A later entry has priority."""
    by_column = {name: one for one in PRESETS[preset] for name in one.columns.split()}
    values = {name: entry.values for name, entry in by_column.items() if entry.values}

    def formulas(*rules: str) -> dict[str, str]:
        return {name: e.formula for name, e in by_column.items() if e.rule in rules}

    return {
        "fixed": list(formulas("fixed")),
        "at_least": formulas("at_least"),
        "derived": formulas("derived"),
        "free": list(formulas("free") if increase_only else formulas("free", "sent")),
        "increase_only": list(formulas("sent")) if increase_only else [],
        "integer": [name for name, limits in values.items() if limits.whole],
        "bounds": {name: (limits.low, limits.high) for name, limits in values.items()},
        "reasons": {name: entry.reason for name, entry in by_column.items()},
        "ignore_absent": True,
    }
