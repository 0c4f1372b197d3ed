"""The netflow events in Suricata's eve log, where it writes no flow events."""

from dataclasses import replace

from sklearn_advnids.datasets._layout import words
from sklearn_advnids.datasets._layouts._sensors._suricata import LAYOUT as FLOW

LAYOUT = replace(
    FLOW,
    name="Suricata netflow",
    one_way=True,
    features=words("""
        src_port dest_port proto app_proto pkts_toserver bytes_toserver tcp_flags
    """),
    columns={
        **{name: FLOW.columns[name] for name in words("id event source destination")},
        "proto": "proto",
        "time": "netflow/start",
        "end": "netflow/end",
        "pkts_toserver": "netflow/pkts",
        "bytes_toserver": "netflow/bytes",
        "tcp_flags": "tcp/tcp_flags",
    },
    kinds={name: FLOW.kinds[name] for name in words("id proto app_proto tcp_flags")},
    # Both directions get the flow's start, and the opener's record comes first.
    constants={**FLOW.constants, "clock_error": lambda: -1},
    signs=(*FLOW.signs, "netflow.pkts"),
    never=("flow/end",),
    other_events={"event": "(?!netflow$).+"},
)
