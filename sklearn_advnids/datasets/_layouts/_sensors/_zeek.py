"""Zeek's conn log, and the tables made of it: IoT-23, CTU's and UWF's ZeekData."""

from typing import Any

import numpy as np

from sklearn_advnids.datasets._layout import Sensor, words
from sklearn_advnids.datasets._layouts._common import rename
from sklearn_advnids.datasets._tables._parts import Columns, choose, turn

_ENDS = [("source", "destination"), ("local_orig", "local_resp"), ("orig_p", "resp_p")]
_COUNTS = [(f"orig_{one}", f"resp_{one}") for one in words("bytes pkts ip_bytes")]


def _protocol(proto: Any, ip_proto: Any = np.nan) -> Any:
    """Take the number where Zeek, since 7.1, logs a protocol that it doesn't follow."""
    numbered = (proto == "unknown_transport") & ~np.isnan(ip_proto)
    return np.where(numbered, ip_proto, proto) if numbered.any() else proto


def _opener_first(columns: Columns) -> Columns:
    """Turn a flow round if its responder sent the first datagram, or the first SYN.

    Zeek goes by the ports there, and a client is free to choose its own.
    """
    history, proto = columns["history"], columns["proto"]
    swapped = proto.holds("udp") & history.matches(r"^\^[a-z]")
    swapped |= proto.holds("tcp") & history.matches("^[^S]*s")
    # Zeek also turns a flow that opens with a DNS answer, after counting that packet.
    # Its counts are turned only if the other end sent something too.
    by_answer = proto.holds("udp") & history.matches(r"^D\^")
    swapped |= by_answer & (columns.get("orig_pkts", np.nan) > 1)
    if swapped.any():
        columns["history"] = choose(swapped, rename(history, str.swapcase), history)
    return turn(turn(columns, swapped | by_answer, *_ENDS), swapped, *_COUNTS)


LAYOUT = Sensor(
    name="Zeek conn",
    features=words("""
        orig_p resp_p proto service duration orig_bytes resp_bytes conn_state local_orig
        local_resp missed_bytes history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes
    """),
    helpers=("ip_proto",),
    columns={
        "id": "uid",
        "time": ("ts", "timestamp"),
        "source": "id.orig_h",
        "orig_p": ("id.orig_p", "orig_p"),
        "destination": "id.resp_h",
        "resp_p": ("id.resp_p", "resp_p"),
        "proto": ("proto", "protocol"),
        "label": ("label", "label_binary"),
        "attack": words("""
            detailedlabel detailed-label detailed_label label_tactic
            mitre_attack_tactics tunnel_parents_label_detailed_label
        """),
        "event": ("_path", "@stream"),
    },
    kinds={
        "service": "lower",
        "conn_state": "upper",
        "local_orig": "flag",
        "local_resp": "flag",
        "history": "text",  # its letter case tells the direction
    },
    common={
        "protocol": _protocol,
        "duration": lambda duration: np.nan_to_num(duration),  # unset if it is zero
        "source_packets": "orig_pkts",
        "destination_packets": "resp_pkts",
        "source_bytes": "orig_ip_bytes",
        "destination_bytes": "resp_ip_bytes",
        "is_interim": lambda event: event == "conn_long",
    },
    mend=_opener_first,
    mend_needs=("history",),
    signs=("_path", "ts"),
    omits_unset=True,
    # Corelight has conn_red too.
    other_events={"event": r"(?!conn([_.]\w+)?$).+"},
    row_keys=("orig_pkts", "orig_bytes"),
    title_event=r"(?m)^#path\W(conn_long)",
    missing_mark=r"(?m)^#(?:unset|empty)_field\W([^,;\t\n]+)",
    other_separator="   ",  # before the labels of IoT-23
    attacks=(  # UWF's labels are the tactics of MITRE ATT&CK
        *words("Collection Discovery Execution Exfiltration Impact Persistence"),
        *("Command and Control", "Credential Access", "Defense Evasion"),
        *("Initial Access", "Lateral Movement", "Privilege Escalation"),
        *("Reconnaissance", "Resource Development"),
        *words("C&C FileDownload Okiru PartOfAHorizontalPortScan"),  # of IoT-23
    ),
    relabel={
        "none": "Normal",
        "Duplicate": "",
        # pandas reads IoT-23's tunnels, label and attack as one cell.
        r"\S+ {3}(Benign) {3}.*": r"\1",
        r"\S+ {3}(Malicious) {3}-1?": r"\1",
        r"\S+ {3}Malicious {3}(.+)": r"\1",
    },
)
