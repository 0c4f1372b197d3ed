"""Telling the copies that a mirror port makes of a packet."""

from typing import Any

import numpy as np

from sklearn_advnids._estimator._jit import kernel
from sklearn_advnids.datasets._captures._packet import COPY, MULTIPLIER, helper

_MAX_DELAY = 1_000_000  # nanoseconds; TCP waits far longer before it sends again
_N_RECENT = 256  # packets that a copy is compared with
_N_BYTES = 128  # of the body; a checksum among them stands for the rest


@helper
def _absorb(digest: Any, value: Any) -> Any:
    digest = (digest ^ np.uint64(value)) * MULTIPLIER
    return digest ^ digest >> np.uint64(32)


@kernel
def _mark(data: Any, packets: Any, digests: Any, times: Any, n_kept: int) -> int:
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
            digests[n_kept % _N_RECENT], times[n_kept % _N_RECENT] = digest, packet.time
            n_kept += 1
    return n_kept


class CopyFinder:
    """Remembers the latest packets, from one block to the next."""

    def __init__(self) -> None:
        self._digests = np.zeros(_N_RECENT, np.uint64)
        self._times = np.zeros(_N_RECENT, np.int64)
        self._n_kept = 0

    def mark(self, data: Any, packets: Any) -> None:
        """Take each packet that repeats a recent one out of its flow."""
        self._n_kept = _mark(data, packets, self._digests, self._times, self._n_kept)
