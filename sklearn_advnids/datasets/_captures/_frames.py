"""Finding the frames of pcap and pcapng files, a block of bytes at a time."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids.datasets._captures import _records
from sklearn_advnids.datasets._tables._files import PCAPNG_MAGIC, FileError

_BLOCK_SIZE = 1 << 21
_MAX_INTERFACES = 1 << 12
_FAULTS = {
    _records.LONG_PACKET: f"a packet over the limit of {_records.MAX_PACKET:,} bytes",
    _records.LONG_BLOCK: f"a block over the limit of {_records.MAX_BLOCK:,} bytes",
    _records.BAD_BLOCK: "a block whose lengths disagree",
    _records.NO_INTERFACE: "a packet from an interface that it doesn't describe",
}
_PCAPNG_ORDERS = {b"\x1a\x2b\x3c\x4d": ">", b"\x4d\x3c\x2b\x1a": "<"}
_RESOLUTION_OPTION, _OFFSET_OPTION = 9, 14


class Frames(NamedTuple):
    """A block of a file, its frames' rows, and the number of frames before it."""

    data: NDArray[np.uint8]
    rows: NDArray[np.int64]
    n_before: int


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
        self.interfaces = np.empty((_MAX_INTERFACES, 4), dtype=np.int64)
        self.n_interfaces = 0
        self.cut_off = False

    def _describe(self, block: memoryview, at: int) -> tuple[int, int]:
        """Read any section or interface block at ``at``; return its end and a fault."""
        if len(block) < at + 12:
            return at, _records.FINE
        if block[at : at + 4] == PCAPNG_MAGIC:
            order = _PCAPNG_ORDERS.get(bytes(block[at + 8 : at + 12]))
            if order is None:
                return at, _records.BAD_BLOCK
            self.order, self.n_interfaces = order, 0
        kind, size = struct.unpack_from(self.order + "II", block, at)
        if size > _records.MAX_BLOCK:
            return at, _records.LONG_BLOCK
        if kind not in (_records.SECTION, _records.INTERFACE) or at + size > len(block):
            return at, _records.FINE
        if size < 20 or block[at + size - 4 : at + size] != block[at + 4 : at + 8]:
            return at, _records.BAD_BLOCK
        if kind == _records.INTERFACE:
            if self.n_interfaces == _MAX_INTERFACES:
                raise FileError(
                    f"has over the limit of {_MAX_INTERFACES:,} interfaces."
                )
            body = block[at + 8 : at + size - 4]
            self.interfaces[self.n_interfaces] = _interface(body, self.order)
            self.n_interfaces += 1
        return at + size, _records.FINE

    def _walk(self, block: memoryview, out: NDArray[np.int64]) -> tuple[int, int, int]:
        """Return as the compiled walks do."""
        data, at = np.frombuffer(block, np.uint8), 0
        if not self.order and block[:4] != PCAPNG_MAGIC:
            if len(block) < 24:
                return 0, 0, _records.FINE
            self.order, at = ">" if block[0] == 0xA1 else "<", 24
            magic, link = struct.unpack_from(self.order + "I16xI", block)
            self.pcap = link & 0xFFFF, 1 if magic == 0xA1B23C4D else 1000
        if self.pcap:
            return _records.walk_pcap(data, at, self.order == ">", *self.pcap, out)
        count = 0
        while True:
            after, fault = self._describe(block, at)
            if not fault:
                interfaces = self.interfaces[: self.n_interfaces]
                found, after, fault = _records.walk_pcapng(
                    data, after, self.order == ">", interfaces, out[count:]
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
            while not self.cut_off and size < len(block):
                if not (n_read := stream.readinto1(block[size:])):
                    break
                size += n_read
        except EOFError:
            self.cut_off = True
        return block[:size]

    def frames(self, stream: Any) -> Iterator[Frames]:
        """Yield the blocks of a file, each with the frames that end in it."""
        rest, position, n_frames = memoryview(b""), 0, 0
        # Whatever ``rest`` holds is one record.
        out = np.empty((_BLOCK_SIZE // _records.MIN_RECORD + 1, 5), dtype=np.int64)
        while len(block := self._read(stream, rest)) > len(rest):
            count, at, fault = self._walk(block, out)
            if fault:
                raise FileError(
                    f"is damaged: at byte {position + at:,}, after "
                    f"{n_frames + count:,} packets, it has {_FAULTS[fault]}."
                )
            yield Frames(np.asarray(block), out[:count].copy(), n_frames)
            rest, position, n_frames = block[at:], position + at, n_frames + count
        self.cut_off |= len(rest) > 0
