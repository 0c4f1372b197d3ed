"""A compiled meter that counts packets into two-way flows, in bounded memory.

Flows stand in a ring, in the order of their first packets, and leave it at its head.
A flow's *place* counts up without end, and its slot is the place modulo the ring's
size. A bucket holds the place of the newest flow with its hash, and each flow that of
the one before. So nothing is ever deleted: a chain ends where its places have been
overwritten. Until then a flow that has left still tells who opened its connection.
"""

from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._estimator._jit import kernel
from sklearn_advnids.datasets._captures._connection import is_reply, reopens
from sklearn_advnids.datasets._captures._details import DETAIL, add_detail, clear_detail
from sklearn_advnids.datasets._captures._duration import to_duration
from sklearn_advnids.datasets._captures._packet import (
    ENDS,
    FIN,
    RST,
    SYN,
    TCP,
    helper,
)

_NEVER = np.iinfo(np.int64).max

# A pair holds the source's value, and then the destination's.
FLOW = np.dtype(
    [
        *ENDS,
        ("flags", "u1", 2),  # every TCP flag of the connection so far
        ("is_replaced", "?"),  # by a later flow between the same ends
        ("ended_early", "?"),
        ("previous", "i8"),  # the place of the flow before it in its bucket
        ("touched", "i8"),  # the ring's tail at its latest packet
        ("id", "i8"),
        ("start", "i8"),
        ("end", "i8"),
        ("first_sequence", "u4", 2),  # the sequence number of the SYN
        ("packets", "i8", 2),
        ("bytes", "i8", 2),
    ],
    align=True,
)
_STATE = np.dtype(
    [
        ("head", "i8"),  # the place of the oldest flow in the ring
        ("tail", "i8"),  # the place for the next
        ("n_flows", "i8"),
        ("n_packets", "i8"),
        ("time", "i8"),  # of the last packet that had one
        ("now", "i8"),  # the earliest time among the last tick's packets
        ("next_now", "i8"),
        ("tcp_timeout", "i8"),
        ("other_timeout", "i8"),
        ("active_timeout", "i8"),
        ("secret", "u8", 6),  # keys the hash, so that nobody can craft collisions
    ]
)
# The clock moves once in so many packets, so that a stray time stamp ends no flow.
_TICK = 32
_BATCH_SIZE = 1 << 14
_HALF, _LOW_HALF = np.uint64(32), np.uint64(0xFFFFFFFF)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@helper
def _hash_end(secret: Any, high: Any, low: Any, port: Any, protocol: Any) -> Any:
    """Hash by pair-multiply-shift, a universal family, and then mix."""
    total = (secret[0] + (high >> _HALF)) * (secret[1] + (high & _LOW_HALF))
    total += (secret[2] + (low >> _HALF)) * (secret[3] + (low & _LOW_HALF))
    total += (secret[4] + np.uint64(port + 1)) * (secret[5] + np.uint64(protocol))
    return (total ^ total >> _HALF) * _MULTIPLIER


@helper
def _bucket(ends: Any, secret: Any, n_buckets: int) -> Any:
    """Return the bucket of a packet or a flow, which is the same both ways."""
    total = _hash_end(
        secret, ends.source_high, ends.source_low, ends.source_port, ends.protocol
    ) + _hash_end(
        secret,
        ends.destination_high,
        ends.destination_low,
        ends.destination_port,
        ends.protocol,
    )
    return (total >> _HALF) * np.uint64(n_buckets) >> _HALF


@helper
def _side(flow: Any, packet: Any) -> int:
    """Return 0 for a packet from a flow's source, 1 for one to it, and else -1."""
    if (flow.protocol != packet.protocol) | (flow.version != packet.version):
        return -1
    if (
        (flow.source_port == packet.source_port)
        & (flow.destination_port == packet.destination_port)
        & (flow.source_low == packet.source_low)
        & (flow.destination_low == packet.destination_low)
        & (flow.source_high == packet.source_high)
        & (flow.destination_high == packet.destination_high)
    ):
        return 0
    is_back = (
        (flow.source_port == packet.destination_port)
        & (flow.destination_port == packet.source_port)
        & (flow.source_low == packet.destination_low)
        & (flow.destination_low == packet.source_low)
        & (flow.source_high == packet.destination_high)
        & (flow.destination_high == packet.source_high)
    )
    return 1 if is_back and not packet.one_way else -1


@helper
def _is_over(flow: Any, time: int, state: Any) -> Any:
    timeout = state.tcp_timeout if flow.protocol == TCP else state.other_timeout
    return flow.is_replaced or time - flow.end > timeout


@helper
def _begin(flow: Any, packet: Any, side: int, state: Any) -> None:
    """Make ``flow`` an empty one, of which ``packet`` comes from ``side``."""
    source = packet.source_high, packet.source_low, packet.source_port
    other = packet.destination_high, packet.destination_low, packet.destination_port
    if side:
        source, other = other, source
    flow.source_high, flow.source_low, flow.source_port = source
    flow.destination_high, flow.destination_low, flow.destination_port = other
    flow.protocol, flow.version = packet.protocol, packet.version
    flow.is_replaced = flow.ended_early = False
    flow.id, flow.start, flow.end = state.n_flows, state.time, state.time
    flow.packets[0] = flow.packets[1] = flow.bytes[0] = flow.bytes[1] = 0
    state.n_flows += 1


@helper
def _write_out(table: Any, state: Any, n_out: int) -> int:
    """Move the flow at the head to the output, and return the output's length."""
    slot = state.head % len(table.flows)
    table.out_flows[n_out] = table.flows[slot]
    if len(table.details):
        table.out_details[n_out, 0] = table.details[slot, 0]
        table.out_details[n_out, 1] = table.details[slot, 1]
    state.head += 1
    return n_out + 1


@helper
def _make_room(table: Any, state: Any) -> None:
    """Turn a full ring until the flow at its head is over, or long silent."""
    size = len(table.flows)
    while True:
        flow = table.flows[state.head % size]
        if _is_over(flow, state.now, state):
            return
        if state.tail - flow.touched >= size // 2:
            one, other = flow.flags[0], flow.flags[1]
            flow.ended_early = not ((one | other) & RST or one & other & FIN)
            return
        # In a full ring the head's slot is also the tail's, so nothing has to move.
        bucket = _bucket(flow, state.secret, len(table.buckets))
        flow.previous, table.buckets[bucket] = table.buckets[bucket], state.tail
        state.head, state.tail = state.head + 1, state.tail + 1


@kernel
def _count(table: Any, packets: Any, ids: Any, first: int) -> tuple[int, int]:
    """Count packets from the row ``first`` on, until the output is full.

    Returns the row that it stopped at, and the number of flows written out.
    """
    flows, buckets, state = table.flows, table.buckets, table.state[0]
    size, n_out = len(flows), 0
    for row in range(first, len(packets)):
        packet = packets[row]
        if not packet.has_flow:
            ids[row] = -1
            continue
        while (
            state.n_packets % _TICK == 0
            and n_out < len(table.out_flows)
            and state.head < state.tail
            and _is_over(flows[state.head % size], state.now, state)
        ):
            n_out = _write_out(table, state, n_out)
        if n_out == len(table.out_flows):
            return row, n_out
        if packet.time >= 0:
            state.time = packet.time
        state.n_packets += 1
        state.next_now = min(state.next_now, state.time)
        if state.n_packets % _TICK == 0:
            state.now, state.next_now = state.next_now, _NEVER

        bucket = _bucket(packet, state.secret, len(buckets))
        place, side, slot = buckets[bucket], -1, 0
        while place >= state.tail - size:
            slot = place % size
            side = _side(flows[slot], packet)
            if side >= 0:
                break
            place = flows[slot].previous

        flow = flows[slot]
        is_new = side < 0 or reopens(flow, side, packet)
        is_cut = not is_new and (
            place < state.head or _is_over(flow, state.time, state)
        )
        # After a silence only TCP is known to go on with the same conversation.
        is_new |= is_cut and (packet.protocol != TCP or packet.flags & SYN != 0)
        if is_new or is_cut or state.time - flow.start > state.active_timeout:
            flags = (0, 0) if is_new else (int(flow.flags[0]), int(flow.flags[1]))
            sequences = flow.first_sequence[0], flow.first_sequence[1]
            if side >= 0:
                flow.is_replaced = True
                if buckets[bucket] == place:  # keeps reused ports from piling up
                    buckets[bucket] = flow.previous
            if state.tail - state.head == size:
                _make_room(table, state)
                n_out = _write_out(table, state, n_out)
            if is_new:
                side = 1 if is_reply(packet) else 0
            slot = state.tail % size
            flow = flows[slot]
            _begin(flow, packet, side, state)
            flow.flags[0], flow.flags[1] = flags
            flow.first_sequence[0], flow.first_sequence[1] = sequences
            flow.previous, buckets[bucket] = buckets[bucket], state.tail
            state.tail += 1
            if len(table.details):
                clear_detail(table.details[slot, 0])
                clear_detail(table.details[slot, 1])

        flow.end, flow.touched = max(flow.end, state.time), state.tail
        if len(table.details):
            add_detail(table.details[slot, side], flow, side, packet)
        if packet.flags & SYN:
            flow.first_sequence[side] = packet.sequence
        flow.flags[side] |= packet.flags
        flow.packets[side] += 1
        flow.bytes[side] += packet.size
        ids[row] = flow.id
    return len(packets), n_out


class _Table(NamedTuple):
    """The arrays that the kernel works on. Without details, theirs have no rows."""

    state: NDArray[Any]
    buckets: NDArray[np.int64]
    flows: NDArray[Any]
    details: NDArray[Any]
    out_flows: NDArray[Any]
    out_details: NDArray[Any]


class Batch(NamedTuple):
    """Flows that have ended, and any details of their two directions."""

    flows: NDArray[Any]
    details: NDArray[Any]


def _copy(flows: Any, details: Any, start: int, stop: int) -> Batch:
    """Copy rows as bytes, which numpy does many times as fast as field by field."""
    pieces = flows[start:stop], details[start:stop]
    return Batch(*(rows.view(np.uint8).copy().view(rows.dtype) for rows in pieces))


def _nanoseconds(timeout: Any, name: str) -> int:
    if timeout is None or (isinstance(timeout, Real) and timeout >= _NEVER / 1e9):
        return _NEVER
    duration = to_duration(timeout)
    if not duration > np.timedelta64(0, "s"):
        raise ValueError(f"{name} must be a positive duration, got {timeout!r}.")
    return int(duration / np.timedelta64(1, "ns"))


class Meter:
    """Keeps the open flows from one block of packets to the next."""

    def __init__(
        self,
        idle_timeout: Any = None,
        active_timeout: Any = 1800,
        size: int = 500_000,
        detailed: bool = False,
    ) -> None:
        state = np.zeros(1, _STATE)
        # Places start so high that the 0 of an empty bucket counts as overwritten.
        state["head"] = state["tail"] = 2 * size
        state["time"], state["now"], state["next_now"] = -1, -1, _NEVER
        for name, zeeks in (("tcp_timeout", 300), ("other_timeout", 60)):
            timeout = zeeks if idle_timeout is None else idle_timeout
            state[name] = _nanoseconds(timeout, "idle_timeout")
        state["active_timeout"] = _nanoseconds(active_timeout, "active_timeout")
        # The result doesn't depend on the secret.
        state["secret"] = np.random.default_rng().integers(1 << 64, size=6, dtype="u8")
        self._table = _Table(
            state,
            np.zeros(2 * size, np.int64),
            np.zeros(size, FLOW),
            np.zeros((size * detailed, 2), DETAIL),
            np.empty(_BATCH_SIZE, FLOW),
            np.empty((_BATCH_SIZE * detailed, 2), DETAIL),
        )

    def count(self, packets: NDArray[Any], ids: NDArray[np.int64]) -> Iterator[Batch]:
        """Yield the flows that end meanwhile, and put each packet's flow in ``ids``."""
        table, row = self._table, 0
        while row < len(packets):
            row, n_out = _count(table, packets, ids, row)
            if n_out:
                yield _copy(table.out_flows, table.out_details, 0, n_out)

    def finish(self) -> Iterator[Batch]:
        """Yield the flows that are still open, in one batch or more."""
        table = self._table
        place, tail = table.state[["head", "tail"]].item()
        while True:
            slot = place % len(table.flows)
            count = min(tail - place, len(table.flows) - slot, _BATCH_SIZE)
            yield _copy(table.flows, table.details, slot, slot + count)
            place += count
            if place == tail:
                return
