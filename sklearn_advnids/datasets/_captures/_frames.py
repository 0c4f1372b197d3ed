"""Finding the frames of pcap and pcapng files, a block of bytes at a time."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._estimator._jit import kernel
from sklearn_advnids.datasets._captures._packet import helper
from sklearn_advnids.datasets._tables._files import PCAPNG_MAGIC, FileError

_BLOCK_SIZE = 1 << 21
_MAX_PACKET = 1 << 18  # libpcap's largest snap length
_MAX_BLOCK, _MAX_INTERFACES, _MIN_RECORD = 1 << 24, 1 << 12, 16

# The columns that describe a frame. END is where it would stop if captured whole.
START, STOP, END, LINK, TIME = range(5)
# The columns that describe an interface of a pcapng section.
_LINK, _SNAP, _TICKS_PER_SECOND, _OFFSET = range(4)

_FINE, _LONG_PACKET, _LONG_BLOCK, _BAD_BLOCK, _NO_INTERFACE, _MANY_INTERFACES = range(6)
_FAULTS = {
    _LONG_PACKET: f"a packet over the limit of {_MAX_PACKET:,} bytes",
    _LONG_BLOCK: f"a block over the limit of {_MAX_BLOCK:,} bytes",
    _BAD_BLOCK: "a block whose lengths disagree",
    _NO_INTERFACE: "a packet from an interface that it doesn't describe",
    _MANY_INTERFACES: f"over the limit of {_MAX_INTERFACES:,} interfaces",
}
_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_PCAPNG_ORDERS = {b"\x1a\x2b\x3c\x4d": ">", b"\x4d\x3c\x2b\x1a": "<"}
_RESOLUTION_OPTION, _OFFSET_OPTION = 9, 14
_NO_TIME, _LAST_SECOND = np.iinfo(np.int64).min, 9_000_000_000  # NaT; the year 2255


@helper
def _unsigned(data: Any, at: int, size: int, big: bool) -> Any:
    value = np.int64(0)
    for step in range(size):
        place = at + (step if big else size - 1 - step)
        value = value << 8 | np.int64(data[np.uint64(place)])
    return value


@kernel
def _walk_pcap(
    data: Any, at: int, big: bool, link: int, tick: int, out: Any
) -> tuple[int, int, int]:
    """Fill a row of ``out`` for each record that is wholly in ``data``.

    Returns the number of rows, where it stopped, and a fault. The fractions of a second
    are counted in ticks of ``tick`` nanoseconds.
    """
    count = 0
    while at + 16 <= len(data):
        stop = at + 16 + _unsigned(data, at + 8, 4, big)
        if stop - at - 16 > _MAX_PACKET:
            return count, at, _LONG_PACKET
        if stop > len(data):
            break
        seconds, ticks = _unsigned(data, at, 4, big), _unsigned(data, at + 4, 4, big)
        out[count, START], out[count, STOP], out[count, LINK] = at + 16, stop, link
        out[count, END] = max(stop, at + 16 + _unsigned(data, at + 12, 4, big))
        out[count, TIME] = seconds * 10**9 + ticks * tick
        count, at = count + 1, stop
    return count, at, _FINE


@helper
def _nanoseconds(ticks: int, per_second: int, offset: int) -> Any:
    seconds, rest = divmod(ticks, per_second)
    if ticks < 0 or abs(float(seconds) + offset) > _LAST_SECOND:
        return _NO_TIME
    if per_second <= _LAST_SECOND:
        return (seconds + offset) * 10**9 + rest * 10**9 // per_second
    return (seconds + offset) * 10**9 + np.int64(rest / (per_second / 1e9))


@kernel
def _walk_pcapng(
    data: Any, at: int, big: bool, interfaces: Any, out: Any
) -> tuple[int, int, int]:
    """Do as ``_walk_pcap`` does, up to the next section or interface block."""
    count = 0
    while at + 12 <= len(data):
        kind, size = _unsigned(data, at, 4, big), _unsigned(data, at + 4, 4, big)
        if kind in (_SECTION, _INTERFACE):
            break
        if size > _MAX_BLOCK:
            return count, at, _LONG_BLOCK
        if at + size > len(data):
            break
        if size < 12 or _unsigned(data, at + size - 4, 4, big) != size:
            return count, at, _BAD_BLOCK
        if kind in (_PACKET, _OLD_PACKET, _SIMPLE_PACKET):
            simple = kind == _SIMPLE_PACKET
            start = at + (12 if simple else 28)
            if start > at + size - 4:
                return count, at, _BAD_BLOCK
            id_size = 0 if simple else 4 if kind == _PACKET else 2
            number = _unsigned(data, at + 8, id_size, big)
            if number >= len(interfaces):
                return count, at, _NO_INTERFACE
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
            if length > _MAX_PACKET:
                return count, at, _LONG_PACKET
            if start + length > at + size - 4:
                return count, at, _BAD_BLOCK
            out[count, START], out[count, STOP] = start, start + length
            out[count, END] = start + max(length, whole)
            out[count, LINK], out[count, TIME] = interfaces[number, _LINK], time
            count += 1
        at += size
    return count, at, _FINE


def _interface(body: memoryview, order: str) -> tuple[int, int, int, int]:
    """Return an interface's link type, snap length, ticks a second and time offset."""
    link, _, snap = struct.unpack_from(order + "HHI", body)
    per_second, offset, at = 10**6, 0, 8
    while at + 4 <= len(body):
        code, size = struct.unpack_from(order + "HH", body, at)
        value = body[at + 4 : at + 4 + size]
        if code == 0:
            break
        if code == _RESOLUTION_OPTION and len(value) == 1:
            per_second = (2 if value[0] & 0x80 else 10) ** (value[0] & 0x7F)
        elif code == _OFFSET_OPTION and len(value) == 8:
            (offset,) = struct.unpack(order + "q", value)
        at += 4 + size + -size % 4
    return link, snap, min(per_second, 2**63 - 1), offset


class Walker:
    """Finds the frames in a capture's bytes, and keeps what its headers have said."""

    def __init__(self) -> None:
        self.order = ""
        self.pcap: tuple[int, int] | None = None  # link type, nanoseconds a tick
        self.interfaces = np.empty((0, 4), dtype=np.int64)
        self.cut_off = False

    def _describe(self, block: memoryview, at: int) -> tuple[int, int]:
        """Read any section or interface block at ``at``; return its end and a fault."""
        if len(block) < at + 12:
            return at, _FINE
        if block[at : at + 4] == PCAPNG_MAGIC:
            order = _PCAPNG_ORDERS.get(bytes(block[at + 8 : at + 12]))
            if order is None:
                return at, _BAD_BLOCK
            self.order, self.interfaces = order, self.interfaces[:0]
        kind, size = struct.unpack_from(self.order + "II", block, at)
        if size > _MAX_BLOCK:
            return at, _LONG_BLOCK
        if kind not in (_SECTION, _INTERFACE) or at + size > len(block):
            return at, _FINE
        if size < 20 or block[at + size - 4 : at + size] != block[at + 4 : at + 8]:
            return at, _BAD_BLOCK
        if kind == _INTERFACE:
            if len(self.interfaces) == _MAX_INTERFACES:
                return at, _MANY_INTERFACES
            interface = _interface(block[at + 8 : at + size - 4], self.order)
            self.interfaces = np.vstack([self.interfaces, interface])
        return at + size, _FINE

    def _walk(self, block: memoryview, out: NDArray[np.int64]) -> tuple[int, int, int]:
        """Do as ``_walk_pcap`` does, in either format."""
        data, at = np.frombuffer(block, np.uint8), 0
        if not self.order and block[:4] != PCAPNG_MAGIC:
            if len(block) < 24:
                return 0, 0, _FINE
            self.order, at = ">" if block[0] == 0xA1 else "<", 24
            magic, link = struct.unpack_from(self.order + "I16xI", block)
            self.pcap = link & 0xFFFF, 1 if magic == 0xA1B23C4D else 1000
        if self.pcap:
            return _walk_pcap(data, at, self.order == ">", *self.pcap, out)
        count = 0
        while True:
            after, fault = self._describe(block, at)
            if not fault:
                found, after, fault = _walk_pcapng(
                    data, after, self.order == ">", self.interfaces, out[count:]
                )
                count += found
            if fault or after == at:
                return count, after, fault
            at = after

    def _read(self, stream: Any, rest: memoryview) -> memoryview:
        """Return ``rest`` and a block more, or what a cut archive still holds."""
        block, size = np.empty(len(rest) + _BLOCK_SIZE, np.uint8).data, len(rest)
        block[:size] = rest
        try:
            # What is buffered comes alone, or an EOFError behind it would lose it.
            size += stream.readinto1(block[size : size + len(stream.peek(1))])
            while size < len(block):
                if not (n_read := stream.readinto1(block[size:])):
                    break
                size += n_read
        except EOFError:
            self.cut_off = True
        return block[:size]

    def frames(self, stream: Any) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Yield blocks of a file's bytes, with a row for each frame that ends there."""
        rest, position, n_frames = memoryview(b""), 0, 0
        # The extra row is for the record that ``rest`` begins.
        out = np.empty((_BLOCK_SIZE // _MIN_RECORD + 1, 5), dtype=np.int64)
        while len(block := self._read(stream, rest)) > len(rest):
            count, at, fault = self._walk(block, out)
            if fault:
                raise FileError(
                    f"is damaged: at byte {position + at:,}, after "
                    f"{n_frames + count:,} packets, it has {_FAULTS[fault]}."
                )
            yield np.asarray(block), out[:count].copy()
            rest, position, n_frames = block[at:], position + at, n_frames + count
        self.cut_off |= len(rest) > 0
