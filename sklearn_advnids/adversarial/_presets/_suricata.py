"""The flow events of Suricata's EVE log."""

from sklearn_advnids.adversarial._presets._entry import (
    AMOUNT,
    BYTE,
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
    Entry("fixed", "proto dest_port", TARGET),
    reply_packets("pkts_toclient"),
    # Suricata counts whole frames: Ethernet and two VLAN tags add 22 bytes to IP's 100.
    reply_bytes("bytes_toclient", "pkts_toclient", most_header=122),
    Entry("sent", "pkts_toserver bytes_toserver", SIZES, COUNT),
    Entry("sent", "age", PACE, AMOUNT),
    Entry("free", "src_port", HEADER, PORT),
    Entry("free", "state reason tcp_state", ENDING),
    Entry("free", "tcp_flags tcp_flags_ts tcp_flags_tc", ENDING, BYTE),
    Entry(
        "free",
        "app_proto",
        "Suricata infers it from bytes that the client can disguise.",
    ),
)
