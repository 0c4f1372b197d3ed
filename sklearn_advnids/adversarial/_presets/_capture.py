"""The flows that ``read_flows`` meters from a capture."""

from sklearn_advnids.adversarial._presets import _common
from sklearn_advnids.adversarial._presets._entry import (
    AMOUNT,
    COUNT,
    DRAWN,
    ENDING,
    HEADER,
    PACE,
    RESENT,
    SEGMENTS,
    SIZES,
    TTL,
    WINDOWS,
    Entry,
    reply_bytes,
)

_PACKETS, _REPEATS = "destination_packets", "destination_resent_bytes"


def _both_ways(names: str) -> str:
    sides = ("source", "destination")
    return " ".join(f"{side}_{name}" for side in sides for name in names.split())


ENTRIES = (
    *_common.ENTRIES,
    Entry("fixed", "destination_first_ttl", "The victim writes it."),
    reply_bytes("destination_bytes", _PACKETS, resent=_REPEATS),
    reply_bytes(
        "destination_payload_bytes",
        _PACKETS,
        most_header=0,
        least_header=0,
        resent=_REPEATS,
    ),
    Entry("sent", "source_payload_bytes", SIZES, COUNT),
    Entry("free", "source_first_ttl", HEADER, TTL),
    Entry(
        "free",
        _both_ways("first_window"),
        WINDOWS,
        COUNT,
    ),
    Entry(
        "free",
        _both_ways("resent_bytes"),
        RESENT,
        COUNT,
    ),
    Entry(
        "free",
        _both_ways("packet_size_min packet_size_max packet_size_mean packet_size_std"),
        SEGMENTS,
        AMOUNT,
    ),
    Entry("free", _both_ways("gap_min gap_max gap_mean gap_std"), PACE, AMOUNT),
    Entry("free", _both_ways("fin_packets rst_packets"), ENDING, COUNT),
    Entry(
        "free",
        _both_ways("syn_packets psh_packets ack_packets urg_packets"),
        DRAWN,
        COUNT,
    ),
)
