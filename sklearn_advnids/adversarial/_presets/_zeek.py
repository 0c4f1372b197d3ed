"""Zeek's conn log."""

from sklearn_advnids.adversarial._presets._entry import (
    AMOUNT,
    COUNT,
    ENDING,
    HEADER,
    PACE,
    PORT,
    SIZES,
    TARGET,
    Entry,
    reply_bytes,
    reply_packets,
)

ENTRIES = (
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
    Entry("free", "service", "Zeek infers it from bytes that the client can disguise."),
    Entry("free", "local_orig", "The attacker may have a host on either side."),
)
