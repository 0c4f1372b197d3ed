"""The tables that can be read, described as data."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

TEXT_KINDS = ("text", "lower", "upper")
_MIN_FEATURES = 5
_BYTE = re.compile(r"payloadbyte(\d{1,6})")


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Reduce a name to its letters and digits, so that its spelling doesn't count."""
    return re.sub("[^a-z0-9]", "", name.lower())


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


@dataclass(frozen=True)
class Layout:
    """The columns of one data set or sensor, under the names that we give them.

    Beside its features, a table may have the columns of ``_ROLES``. A feature is a
    number unless ``kinds`` says that it is a whole ``"count"``, a ``"port"``, ``"hex"``
    digits, a true or false ``"flag"``, ``"text"``, or text to put in ``"lower"`` or
    ``"upper"`` case.
    """

    name: str
    features: tuple[str, ...]
    kinds: dict[str, str]
    # What files call a column, where that differs. A slash leads into a JSON object.
    spellings: dict[str, str]
    # The features that hold the source port, the destination port and the protocol.
    five_tuple: tuple[str, ...] = ()
    # The feature that holds the duration, and its unit in seconds.
    duration: tuple[str, float] = ("", 0)
    # Columns that tell the layout even where few of its features are to be seen.
    signs: tuple[str, ...] = ()
    # The value of the event column in the records that are flows.
    event: str | None = None
    # Sensors leave out what is unset, so a column that a log lacks is all missing.
    sensor: bool = False
    # What a blank attack name means. None if the name alone gives no verdict.
    blank_attack: str | None = None
    # Text that is a category here, though elsewhere it marks a missing value.
    categories: dict[str, str] = field(default_factory=dict)

    def kind(self, name: str) -> str:
        """Return the kind of value that a column holds."""
        return self.kinds.get(name) or _ROLES.get(name, "number")

    def match(self, header: Iterable[str]) -> dict[str, int]:
        """Return the position of each known column; of a repeated one, the first.

        The layout's own spelling goes before ours, since a log shipper may have added
        a ``source`` or a ``time`` that is something else.
        """
        theirs = {fold(key): name for key, name in self.spellings.items()}
        ours = {fold(name): name for name in (*self.features, *_ROLES)}
        spelled: dict[str, int] = {}
        others: dict[str, int] = {}
        for position, key in enumerate(map(fold, header)):
            if key in theirs:
                spelled.setdefault(theirs[key], position)
            elif key in ours:
                others.setdefault(ours[key], position)
            elif self is PAYLOAD_BYTE and (byte := _BYTE.fullmatch(key)):
                others.setdefault(byte_column(int(byte[1])), position)
        return dict(sorted((others | spelled).items(), key=lambda item: item[1]))


def byte_column(number: int) -> str:
    """Return the name of a payload's byte, counted from 1."""
    return f"payload_byte_{number}"


_ROLES = {
    "source": "lower",
    "destination": "lower",
    "time": "time",
    "end": "time",
    "label": "text",
    "attack": "text",
    "event": "lower",
}

UNSW_NB15 = Layout(
    "UNSW-NB15",
    _names("""
        sport dsport dur proto service state spkts dpkts sbytes dbytes rate sttl dttl
        sload dload sloss dloss sinpkt dinpkt sjit djit swin stcpb dtcpb dwin tcprtt
        synack ackdat smean dmean trans_depth response_body_len ct_srv_src ct_state_ttl
        ct_dst_ltm ct_src_dport_ltm ct_dst_sport_ltm ct_dst_src_ltm is_ftp_login
        ct_ftp_cmd ct_flw_http_mthd ct_src_ltm ct_srv_dst is_sm_ips_ports
    """),
    kinds={
        "sport": "port",
        "dsport": "port",
        "proto": "lower",
        "service": "lower",
        "state": "upper",
        "is_ftp_login": "flag",
        "is_sm_ips_ports": "flag",
    },
    spellings={
        "srcip": "source",
        "dstip": "destination",
        "stime": "time",
        "ltime": "end",
        "smeansz": "smean",
        "dmeansz": "dmean",
        "res_bdy_len": "response_body_len",
        "sintpkt": "sinpkt",
        "dintpkt": "dinpkt",
        "attack_cat": "attack",
    },
    five_tuple=("sport", "dsport", "proto"),
    duration=("dur", 1),
    blank_attack="Normal",
    categories={"service": "-", "state": "-"},
)

# The raw files are published without it.
UNSW_NB15_RAW_HEADER = _names("""
    srcip sport dstip dsport proto state dur sbytes dbytes sttl dttl sloss dloss service
    sload dload spkts dpkts swin dwin stcpb dtcpb smeansz dmeansz trans_depth
    res_bdy_len sjit djit stime ltime sintpkt dintpkt tcprtt synack ackdat
    is_sm_ips_ports ct_state_ttl ct_flw_http_mthd is_ftp_login ct_ftp_cmd ct_srv_src
    ct_srv_dst ct_dst_ltm ct_src_ltm ct_src_dport_ltm ct_dst_sport_ltm ct_dst_src_ltm
    attack_cat label
""")

CICIDS2017 = Layout(
    "CICIDS2017",
    _names("""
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
    """),
    kinds={"source_port": "port", "destination_port": "port", "time": "cicids time"},
    spellings={
        "Source IP": "source",
        "Destination IP": "destination",
        "Timestamp": "time",
        "Label": "attack",
        # The names in the Parquet copies that go around.
        "Fwd Packets Length Total": "total_length_of_fwd_packets",
        "Bwd Packets Length Total": "total_length_of_bwd_packets",
        "Packet Length Min": "min_packet_length",
        "Packet Length Max": "max_packet_length",
        "Avg Packet Size": "average_packet_size",
        "Init Fwd Win Bytes": "init_win_bytes_forward",
        "Init Bwd Win Bytes": "init_win_bytes_backward",
        "Fwd Act Data Packets": "act_data_pkt_fwd",
        "Fwd Seg Size Min": "min_seg_size_forward",
    },
    five_tuple=("source_port", "destination_port", "protocol"),
    duration=("flow_duration", 1e-6),
    blank_attack="Unknown",
)

ZEEK = Layout(
    "Zeek conn",
    _names("""
        orig_p resp_p proto service duration orig_bytes resp_bytes conn_state local_orig
        local_resp missed_bytes history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes
    """),
    kinds={
        "orig_p": "port",
        "resp_p": "port",
        "proto": "lower",
        "service": "lower",
        "conn_state": "upper",
        "local_orig": "flag",
        "local_resp": "flag",
        "history": "text",  # its letter case tells the direction
    },
    spellings={
        "ts": "time",
        "id.orig_h": "source",
        "id.orig_p": "orig_p",
        "id.resp_h": "destination",
        "id.resp_p": "resp_p",
        "detailedlabel": "attack",
        "_path": "event",
    },
    five_tuple=("orig_p", "resp_p", "proto"),
    duration=("duration", 1),
    event="conn",
    sensor=True,
)

SURICATA = Layout(
    "Suricata eve",
    _names("""
        src_port dest_port proto app_proto pkts_toserver pkts_toclient bytes_toserver
        bytes_toclient age state reason tcp_flags tcp_flags_ts tcp_flags_tc tcp_state
    """),
    kinds={
        "src_port": "port",
        "dest_port": "port",
        "proto": "lower",
        "app_proto": "lower",
        "state": "lower",
        "reason": "lower",
        "tcp_flags": "hex",
        "tcp_flags_ts": "hex",
        "tcp_flags_tc": "hex",
        "tcp_state": "lower",
    },
    spellings={
        "event_type": "event",
        "src_ip": "source",
        "dest_ip": "destination",
        "flow/start": "time",
        "flow/end": "end",
        "flow/pkts_toserver": "pkts_toserver",
        "flow/pkts_toclient": "pkts_toclient",
        "flow/bytes_toserver": "bytes_toserver",
        "flow/bytes_toclient": "bytes_toclient",
        "flow/age": "age",
        "flow/state": "state",
        "flow/reason": "reason",
        "tcp/tcp_flags": "tcp_flags",
        "tcp/tcp_flags_ts": "tcp_flags_ts",
        "tcp/tcp_flags_tc": "tcp_flags_tc",
        "tcp/state": "tcp_state",
    },
    five_tuple=("src_port", "dest_port", "proto"),
    duration=("age", 1),
    signs=("event_type", "timestamp"),
    event="flow",
    sensor=True,
)

PAYLOAD_BYTE = Layout(
    "Payload-Byte",
    _names("ttl total_len protocol t_delta"),
    kinds={"ttl": "count", "total_len": "count", "protocol": "lower"},
    spellings={"attack_cat": "attack"},
    signs=(byte_column(1),),
)


def recognise(header: list[str]) -> Layout | None:
    """Return the layout that has these column names, if one has."""
    keys = set(map(fold, header)) - {""}
    for layout in (PAYLOAD_BYTE, UNSW_NB15, CICIDS2017, ZEEK, SURICATA):
        if layout.signs and keys.issuperset(map(fold, layout.signs)):
            return layout
        known = layout.match(header)
        n_features = len(known.keys() & layout.features)
        mostly = 2 * n_features >= len(layout.features) or 2 * len(known) > len(keys)
        if n_features >= _MIN_FEATURES and mostly:
            return layout
    return None
