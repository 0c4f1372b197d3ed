"""Compiled walks over the packet records of pcap and pcapng files.

Each fills the rows of ``out`` and returns how many it filled, where it stopped, and a
fault. It stops at the first record that isn't wholly in ``data``.
"""

from typing import Any

import numpy as np

from sklearn_advnids._estimator._jit import kernel
from sklearn_advnids.datasets._captures._compiled import helper

MAX_PACKET = 1 << 18  # libpcap's largest snap length
MAX_BLOCK = 1 << 24
MIN_RECORD = 16

# The columns of out. END is where the frame would stop if it had been captured whole.
START, STOP, END, LINK, TIME = range(5)
# The columns of a pcapng section's interfaces.
_LINK, _SNAP, _TICKS_PER_SECOND, _OFFSET = range(4)

FINE, LONG_PACKET, LONG_BLOCK, BAD_BLOCK, NO_INTERFACE = range(5)
SECTION, INTERFACE = 0x0A0D0D0A, 1
_OLD_PACKET, _SIMPLE_PACKET, _PACKET = 2, 3, 6
_NO_TIME = np.iinfo(np.int64).min  # NaT
_LAST_SECOND = 9_000_000_000


@helper
def _unsigned(data: Any, at: int, size: int, big: bool) -> Any:
    value = np.int64(0)
    for step in range(size):
        place = at + (step if big else size - 1 - step)
        value = value << 8 | np.int64(data[np.uint64(place)])
    return value


@kernel
def walk_pcap(
    data: Any, at: int, big: bool, link: int, tick: int, out: Any
) -> tuple[int, int, int]:
    """Walk pcap records whose fractions of a second count ``tick`` nanoseconds."""
    count = 0
    while at + 16 <= len(data):
        stop = at + 16 + _unsigned(data, at + 8, 4, big)
        if stop - at - 16 > MAX_PACKET:
            return count, at, LONG_PACKET
        if stop > len(data):
            break
        seconds, ticks = _unsigned(data, at, 4, big), _unsigned(data, at + 4, 4, big)
        out[count, START], out[count, STOP], out[count, LINK] = at + 16, stop, link
        out[count, END] = max(stop, at + 16 + _unsigned(data, at + 12, 4, big))
        out[count, TIME] = seconds * 10**9 + ticks * tick
        count, at = count + 1, stop
    return count, at, FINE


@helper
def _nanoseconds(ticks: int, per_second: int, offset: int) -> Any:
    seconds, rest = divmod(ticks, per_second)
    if ticks < 0 or abs(float(seconds) + offset) > _LAST_SECOND:
        return _NO_TIME
    if per_second <= _LAST_SECOND:
        return (seconds + offset) * 10**9 + rest * 10**9 // per_second
    return (seconds + offset) * 10**9 + np.int64(rest / (per_second / 1e9))


@kernel
def walk_pcapng(
    data: Any, at: int, big: bool, interfaces: Any, out: Any
) -> tuple[int, int, int]:
    """Walk pcapng blocks up to the next that describes a section or interface."""
    count = 0
    while at + 12 <= len(data):
        kind, size = _unsigned(data, at, 4, big), _unsigned(data, at + 4, 4, big)
        if kind in (SECTION, INTERFACE):
            break
        if size > MAX_BLOCK:
            return count, at, LONG_BLOCK
        if at + size > len(data):
            break
        if size < 12 or _unsigned(data, at + size - 4, 4, big) != size:
            return count, at, BAD_BLOCK
        if kind in (_PACKET, _OLD_PACKET, _SIMPLE_PACKET):
            simple = kind == _SIMPLE_PACKET
            start = at + (12 if simple else 28)
            if start > at + size - 4:
                return count, at, BAD_BLOCK
            id_size = 0 if simple else 4 if kind == _PACKET else 2
            number = _unsigned(data, at + 8, id_size, big)
            if number >= len(interfaces):
                return count, at, NO_INTERFACE
            if simple:
                whole, time = _unsigned(data, at + 8, 4, big), _NO_TIME
                length = min(whole, interfaces[number, _SNAP] or whole)
            else:
                length = _unsigned(data, at + 20, 4, big)
                whole = _unsigned(data, at + 24, 4, big)
                high = _unsigned(data, at + 12, 4, big)
                time = _nanoseconds(
                    high << 32 | _unsigned(data, at + 16, 4, big),
                    interfaces[number, _TICKS_PER_SECOND],
                    interfaces[number, _OFFSET],
                )
            if length > MAX_PACKET:
                return count, at, LONG_PACKET
            if start + length > at + size - 4:
                return count, at, BAD_BLOCK
            out[count, START], out[count, STOP] = start, start + length
            out[count, END] = start + max(length, whole)
            out[count, LINK], out[count, TIME] = interfaces[number, _LINK], time
            count += 1
        at += size
    return count, at, FINE
