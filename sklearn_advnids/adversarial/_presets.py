"""The preset threat models: for each sensor, a table from columns to their rule.

A key holds the names of one or more columns, separated by spaces.
"""

from functools import partial
from itertools import product
from typing import Any, Literal, NamedTuple


class Values(NamedTuple):
    """The values that a changed cell may take."""

    low: float
    high: float | None
    whole: bool = True


COUNT = Values(0, None)
POSITIVE_COUNT = Values(1, None)
AMOUNT = Values(0, None, whole=False)
PORT = Values(0, 65535)
BYTE = Values(0, 255)
TTL = Values(1, 255)
WINDOW = Values(-1, 65535)
SEQUENCE = Values(0, 2**32 - 1)

_IP_HEADERS = 40 + 60  # at most: IPv6, and TCP full of options
_FRAME_HEADERS = _IP_HEADERS + 22  # with Ethernet and two VLAN tags


class Rule(NamedTuple):
    """What the attacker may do to a column, and why.

    The kind ``"sent"`` is for amounts that the attacker sends. They are free, or
    increase-only if the user asks for that.
    """

    kind: Literal["fixed", "at_least", "derived", "sent", "free"]
    reason: str
    values: Values | None = None
    formula: str = ""


fixed, free = partial(Rule, "fixed"), partial(Rule, "free")

TARGET = fixed("Another protocol or port would reach another service.")
STEERED_TARGET = fixed(
    f"{TARGET.reason} This assumes that the sensor names the client as source."
)
PACE = free("The client sets the pace of both sides.", AMOUNT)
RATIO = free("It is computed from columns that the client moves.", AMOUNT)
RESENT = free("The client can send data again, and have it sent again.", COUNT)
DRAWN = free("It follows the packets that the client sends and draws.", COUNT)
REQUESTS = free("The client can send further requests.", COUNT)
WINDOWS = free("The client's options change the windows of both sides.", COUNT)
GUESSED = free("The sensor infers it from bytes that the client can disguise.")

# Each of these makes a rule, given the values that its columns may take.
sent = partial(Rule, "sent", "The client pads, splits and repeats what it sends.")
duration = partial(Rule, "sent", PACE.reason)
derived = partial(Rule, "derived", RATIO.reason)
header = partial(free, "The client writes this header field.")
ending = partial(free, "The client chooses how to end the flow, such as by a reset.")
segments = partial(free, "The client's segment size decides how both sides cut data.")


def _joined(prefixes: str, suffixes: str) -> str:
    """Return the names that have one of the prefixes and one of the suffixes."""
    return " ".join(map("_".join, product(prefixes.split(), suffixes.split())))


def reply(
    packets: str,
    n_bytes: str,
    most_header: int = _IP_HEADERS,
    least_header: int = 20,  # IPv4 alone
    resent: str | None = None,
) -> dict[str, Rule]:
    """Return the floors under a reply: one packet, and its data sent once.

    The headers are the most and the least of a recorded packet that is other than data.
    ``resent`` is a formula for the bytes that were sent again, if the sensor tells.
    """
    data = f"{n_bytes} - {most_header} * {packets}" if most_header else n_bytes
    formula = f"max({data} - {resent}, 0)" if resent else f"max({data}, 0) // 2"
    if least_header:
        formula += f" + {least_header} * min({packets}, 1)"
    why_packets = (
        "The client's segment size, window and resets change the count, but a reply "
        "takes at least one packet."
    )
    why_bytes = (
        "The client changes the headers and can have data sent again, but the data "
        "must arrive once."
    )
    if not resent:
        why_bytes += " The sensor doesn't say what was resent, so half is taken to be."
    return {
        packets: Rule("at_least", why_packets, COUNT, f"min({packets}, 1)"),
        n_bytes: Rule("at_least", why_bytes, COUNT, formula),
    }


PRESETS: dict[str, dict[str, Rule]] = {}

# The common features, which read_flows gives for any sensor.
PRESETS["common"] = {
    "protocol destination_port": TARGET,
    **reply("destination_packets", "destination_bytes"),
    "source_packets": sent(COUNT),
    "source_bytes": sent(AMOUNT),
    "duration": duration(AMOUNT),
}

# The flows that read_flows meters from a capture.
_SIDES, _STATISTICS = "source destination", "min max mean std"
_REPEATS = "destination_resent_bytes"
PRESETS["capture"] = PRESETS["common"] | {
    **reply("destination_packets", "destination_bytes", resent=_REPEATS),
    **reply("destination_packets", "destination_payload_bytes", 0, 0, _REPEATS),
    "source_payload_bytes": sent(COUNT),
    "source_first_ttl": header(TTL),
    "destination_first_ttl": free("A firewall may answer first.", TTL),
    _joined(_SIDES, "first_window"): WINDOWS,
    _joined(_SIDES, "resent_bytes"): RESENT,
    _joined(_SIDES, _joined("packet_size", _STATISTICS)): segments(AMOUNT),
    _joined(_SIDES, _joined("gap", _STATISTICS)): PACE,
    _joined(_SIDES, "fin_packets rst_packets"): ending(COUNT),
    _joined(_SIDES, _joined("syn psh ack urg", "packets")): DRAWN,
}

PRESETS["zeek"] = {
    "proto ip_proto resp_p id.resp_p": TARGET,
    "local_resp": fixed("It follows from the victim's address."),
    **reply("resp_pkts", "resp_ip_bytes"),
    "orig_pkts orig_ip_bytes orig_bytes": sent(COUNT),
    "duration": duration(AMOUNT),
    "orig_p id.orig_p": header(PORT),
    "conn_state history": ending(),
    "resp_bytes missed_bytes": free(
        "Zeek takes it from sequence numbers, the client's acknowledgements included.",
        COUNT,
    ),
    "service": GUESSED,
    "local_orig": free("The attacker may have a host on either side."),
}

PRESETS["suricata"] = {
    "proto dest_port": STEERED_TARGET,
    **reply("pkts_toclient", "bytes_toclient", most_header=_FRAME_HEADERS),
    "pkts_toserver bytes_toserver": sent(COUNT),
    "age": duration(AMOUNT),
    "src_port": header(PORT),
    "state reason tcp_state": ending(),
    "tcp_flags tcp_flags_ts tcp_flags_tc": ending(BYTE),
    "app_proto": GUESSED,
}

# The NetFlow data sets, versions 1 to 3, which nProbe measured.
_TIMING = "second_bytes avg_throughput iat_min iat_max iat_avg iat_stddev"
PRESETS["netflow"] = {
    "protocol l4_dst_port": STEERED_TARGET,
    **reply("out_pkts", "out_bytes"),
    "in_pkts in_bytes": sent(COUNT),
    "flow_duration_milliseconds": duration(AMOUNT),
    "duration_in duration_out": PACE,
    _joined("src_to_dst dst_to_src", _TIMING): PACE,
    "icmp_type icmp_ipv4_type": header(COUNT),
    "l4_src_port dns_query_id": header(PORT),
    "min_ttl max_ttl": free("It includes the client's own TTL.", BYTE),
    "tcp_flags client_tcp_flags server_tcp_flags": ending(COUNT),
    "tcp_win_max_in tcp_win_max_out": WINDOWS,
    "longest_flow_pkt shortest_flow_pkt min_ip_pkt_len max_ip_pkt_len "
    "num_pkts_up_to_128_bytes num_pkts_128_to_256_bytes num_pkts_256_to_512_bytes "
    "num_pkts_512_to_1024_bytes num_pkts_1024_to_1514_bytes": segments(COUNT),
    _joined("retransmitted_in retransmitted_out", "bytes pkts"): RESENT,
    "l7_proto": GUESSED,
    "dns_query_type dns_ttl_answer ftp_command_ret_code": REQUESTS,
}

# CICFlowMeter, under the names that read_flows gives to every dialect. No formula
# names a unit of time, which is a second or a microsecond.
_SENT, _SENT_BYTES = "total_fwd_packets", "total_length_of_fwd_packets"
_REPLY, _REPLY_BYTES = "total_backward_packets", "total_length_of_bwd_packets"
_PACKETS, _BYTES = f"({_SENT} + {_REPLY})", f"({_SENT_BYTES} + {_REPLY_BYTES})"
PRESETS["cicids2017"] = {
    "protocol destination_port": STEERED_TARGET,
    # The Java meter counts only payload, but the Python one counts whole frames.
    **reply(_REPLY, _REPLY_BYTES, most_header=_FRAME_HEADERS, least_header=0),
    _SENT: sent(POSITIVE_COUNT),
    _SENT_BYTES: sent(COUNT),
    "flow_duration": duration(Values(0, 120e6, whole=False)),  # the meter's timeout
    "flow_bytes_s": derived(AMOUNT, f"flow_packets_s * {_BYTES} / {_PACKETS}"),
    "fwd_packets_s": derived(AMOUNT, f"flow_packets_s * {_SENT} / {_PACKETS}"),
    "bwd_packets_s": derived(AMOUNT, f"flow_packets_s * {_REPLY} / {_PACKETS}"),
    "flow_iat_mean": derived(AMOUNT, f"flow_duration / ({_PACKETS} - 1)"),
    "fwd_packet_length_mean": derived(AMOUNT, f"{_SENT_BYTES} / {_SENT}"),
    "avg_fwd_segment_size": derived(AMOUNT, f"{_SENT_BYTES} / {_SENT}"),
    "packet_length_variance": derived(AMOUNT, "packet_length_std ** 2"),
    "source_port": header(PORT),
    "init_win_bytes_forward": header(WINDOW),
    "min_seg_size_forward": header(Values(0, 60)),
    "init_win_bytes_backward": free(
        "The original meter keeps the last window, and the client's options change "
        "even the first.",
        WINDOW,
    ),
    f"{_joined('fwd_packet_length bwd_packet_length', 'std max min')} "
    "bwd_packet_length_mean avg_bwd_segment_size min_packet_length "
    "max_packet_length packet_length_mean packet_length_std "
    "average_packet_size": segments(Values(0, 65535, whole=False)),
    _joined("fwd_iat bwd_iat active idle", _STATISTICS): PACE,
    "flow_iat_std flow_iat_max flow_iat_min flow_packets_s": PACE,
    "fwd_iat_total bwd_iat_total total_tcp_flow_time": PACE,
    "fwd_header_length bwd_header_length act_data_pkt_fwd": DRAWN,
    "fwd_psh_flags bwd_psh_flags fwd_urg_flags": DRAWN,
    _joined("fin syn rst psh ack urg cwe ece", "flag_count"): DRAWN,
    "bwd_urg_flags fwd_rst_flags bwd_rst_flags bwd_act_data_pkts": DRAWN,
    "down_up_ratio": RATIO,
    _joined("subflow_fwd subflow_bwd", "packets bytes"): RATIO,
    _joined("fwd_avg bwd_avg", "bytes_bulk packets_bulk bulk_rate"): RATIO,
}

# UNSW-NB15, raw or partitioned, which Argus and Bro measured.
_IPV4_HEADERS = 20 + 60  # at most, with TCP full of options
# The test bed recorded each packet twice, and dloss counts the second copies.
_UNSW_REPEATS = "1460 * max(2 * dloss - dpkts, 0)"
PRESETS["unsw_nb15"] = {
    "proto dsport": STEERED_TARGET,
    "service": fixed(
        "It stands in for the port, which the partition lacks. This assumes that the "
        "attack cannot speak its protocol in a way that Bro fails to recognize."
    ),
    "dttl": fixed(
        "The victim writes it, and it is 0 without a reply. In this data set it also "
        "tells the test bed's hosts apart, which it won't on another network."
    ),
    "response_body_len": fixed(
        "It is the content of the reply, however that is cut or compressed. A client "
        "that adds other requests draws another reply, and is not bound."
    ),
    **reply("dpkts", "dbytes", most_header=_IPV4_HEADERS, resent=_UNSW_REPEATS),
    "sbytes": sent(Values(24, None)),
    "spkts": sent(POSITIVE_COUNT),
    "sloss": sent(COUNT),
    "dur": duration(Values(1e-6, None, whole=False)),
    "smean smeansz": derived(COUNT, "sbytes / spkts"),
    "rate": derived(AMOUNT, "(spkts + dpkts - 1) / dur"),
    "sload": derived(AMOUNT, "8 * sbytes * (spkts - 1) / spkts / dur"),
    "dload": derived(AMOUNT, "8 * dbytes * (dpkts - 1) / max(dpkts, 1) / dur"),
    "tcprtt": derived(AMOUNT, "synack + ackdat"),
    "sttl": header(TTL),
    "sport": header(PORT),
    "swin": header(BYTE),
    "stcpb": header(SEQUENCE),
    "is_sm_ips_ports": header(Values(0, 1)),
    "state": ending(),
    "sjit djit sinpkt sintpkt dinpkt dintpkt synack ackdat": PACE,
    "dmean dmeansz": RATIO,
    "dloss": RESENT,
    "dwin": free("Argus keeps a late window, which the client can fill.", BYTE),
    "dtcpb": free("The victim draws it anew for each attempt.", SEQUENCE),
    "trans_depth ct_flw_http_mthd ct_ftp_cmd is_ftp_login": REQUESTS,
    "ct_state_ttl": free("It is computed from the client's TTL.", Values(0, 6)),
    "ct_srv_src ct_srv_dst ct_dst_ltm ct_src_ltm ct_src_dport_ltm ct_dst_sport_ltm "
    "ct_dst_src_ltm": free(
        "It counts among the last 100 connections, so slowing down changes it.",
        Values(1, 100),
    ),
}


def arguments(preset: str, increase_only: bool) -> dict[str, Any]:
    """Return the arguments of a preset's threat model."""
    table = PRESETS[preset]
    rules = {name: table[names] for names in table for name in names.split()}
    values = {name: rule.values for name, rule in rules.items() if rule.values}

    def formulas(*kinds: str) -> dict[str, str]:
        return {name: r.formula for name, r in rules.items() if r.kind in kinds}

    return {
        "fixed": list(formulas("fixed")),
        "at_least": formulas("at_least"),
        "derived": formulas("derived"),
        "free": list(formulas("free") if increase_only else formulas("free", "sent")),
        "increase_only": list(formulas("sent")) if increase_only else [],
        "integer": [name for name, limits in values.items() if limits.whole],
        "bounds": {name: (limits.low, limits.high) for name, limits in values.items()},
        "reasons": {name: rule.reason for name, rule in rules.items()},
        "ignore_absent": True,
    }
