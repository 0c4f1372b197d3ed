"""The common features, which ``read_flows`` gives for any sensor."""

from sklearn_advnids.adversarial._presets._entry import (
    AMOUNT,
    COUNT,
    PACE,
    SIZES,
    TARGET,
    Entry,
    reply_bytes,
    reply_packets,
)

ENTRIES = (
    Entry("fixed", "protocol destination_port", TARGET),
    reply_packets("destination_packets"),
    reply_bytes("destination_bytes", "destination_packets"),
    Entry("sent", "source_packets", SIZES, COUNT),
    Entry("sent", "source_bytes", SIZES, AMOUNT),
    Entry("sent", "duration", PACE, AMOUNT),
)
