"""Telling the copies that a mirror port makes of a packet."""

from typing import Any

import numpy as np

from sklearn_advnids._estimator._jit import kernel
from sklearn_advnids.datasets._captures._packet import COPY, MULTIPLIER, helper

_MAX_DELAY = 1_000_000  # nanoseconds; TCP waits far longer before it sends again
_N_RECENT = 256  # packets that a copy is compared with
_N_BYTES = 128  # of the body; a checksum among them stands for the rest

# The latest packets, which are remembered from one block to the next.
RECENT = [("digests", "u8", _N_RECENT), ("times", "i8", _N_RECENT), ("next", "i8")]


@helper
def _absorb(digest: Any, value: Any) -> Any:
    digest = (digest ^ np.uint64(value)) * MULTIPLIER
    return digest ^ digest >> np.uint64(32)


@kernel
def mark_copies(data: Any, packets: Any, recent: Any) -> None:
    """Take each packet that repeats one in the ``RECENT`` record out of its flow."""
    digests, times = recent[0].digests, recent[0].times
    for row in range(len(packets)):
        packet = packets[row]
        if not packet.has_flow or packet.time < 0:
            continue
        # This leaves out what a switch or a router changes, such as the VLAN and TTL.
        digest = _absorb(_absorb(MULTIPLIER, packet.datagram), packet.offset)
        digest = _absorb(digest, packet.size)
        for end in range(2):
            digest = _absorb(_absorb(digest, packet.high[end]), packet.low[end])
        start = np.int64(packet.body_start)
        for at in range(start, min(packet.body_stop, start + _N_BYTES)):
            digest = _absorb(digest, data[at])
        is_copy = False
        for slot in range(_N_RECENT):
            is_near = abs(packet.time - times[slot]) <= _MAX_DELAY
            is_copy |= is_near & (digests[slot] == digest)
        if is_copy:
            packet.has_flow, packet.outcome = False, COPY
        else:  # only originals are kept, or a flood of like packets would vanish
            slot = recent[0].next % _N_RECENT
            digests[slot], times[slot], recent[0].next = digest, packet.time, slot + 1
