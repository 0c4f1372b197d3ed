"""The compiled table of open flows, which counts packets in bounded memory.

Flows stand in a ring, in the order of their first packets, and leave it at its head.
A flow's *place* counts up without end, and its slot is the place modulo the ring's
size. A bucket holds the place of the newest flow with its hash, and each flow that of
the one before. So nothing is ever deleted: a chain ends where its places have been
overwritten. Until then a flow that has left still tells who opened its connection.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._estimator._jit import kernel
from sklearn_advnids.datasets._captures._compiled import helper, prefetch
from sklearn_advnids.datasets._captures._connection import is_reply, reopens
from sklearn_advnids.datasets._captures._details import add_detail, clear_detail
from sklearn_advnids.datasets._captures._packet import ENDS, FIN, RST, SYN, TCP

NEVER = np.iinfo(np.int64).max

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
STATE = np.dtype(
    [
        ("head", "i8"),  # the place of the oldest flow in the ring
        ("tail", "i8"),  # the place for the next
        ("n_out", "i8"),  # the rows of the output that are in use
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
_HALF, _LOW_HALF = np.uint64(32), np.uint64(0xFFFFFFFF)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Ring(NamedTuple):
    """The arrays that the kernels work on."""

    state: NDArray[Any]  # one STATE
    buckets: NDArray[np.int64]
    flows: NDArray[Any]  # a FLOW in each slot
    details: NDArray[Any]  # two DETAILs in each slot, or no rows if none are wanted
    out_flows: NDArray[Any]  # the same, for flows that have just left
    out_details: NDArray[Any]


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
def _write_out(ring: Ring, state: Any) -> None:
    """Move the flow at the head to the output."""
    slot, n_out = state.head % len(ring.flows), state.n_out
    ring.out_flows[n_out] = ring.flows[slot]
    if len(ring.details):
        ring.out_details[n_out, 0] = ring.details[slot, 0]
        ring.out_details[n_out, 1] = ring.details[slot, 1]
    state.head, state.n_out = state.head + 1, n_out + 1


@helper
def _make_room(ring: Ring, state: Any) -> None:
    """Turn a full ring until the flow at its head is over, or long silent."""
    size = len(ring.flows)
    while True:
        flow = ring.flows[state.head % size]
        if _is_over(flow, state.now, state):
            return
        if state.tail - flow.touched >= size // 2:
            one, other = flow.flags[0], flow.flags[1]
            flow.ended_early = not ((one | other) & RST or one & other & FIN)
            return
        # In a full ring the head's slot is also the tail's, so nothing has to move.
        bucket = _bucket(flow, state.secret, len(ring.buckets))
        flow.previous, ring.buckets[bucket] = ring.buckets[bucket], state.tail
        state.head, state.tail = state.head + 1, state.tail + 1


@helper
def _fetch_ahead(ring: Ring, homes: Any, row: int) -> None:
    """Fetch what coming packets will look up, since waiting is the main cost."""
    if row + 16 < len(homes):
        prefetch(ring.buckets, homes[row + 16])
        slot = ring.buckets[homes[row + 8]] % len(ring.flows)
        prefetch(ring.flows, slot)
        prefetch(ring.flows, slot + 1)


@kernel
def find_buckets(ring: Ring, packets: Any, homes: Any) -> None:
    """Put each packet's bucket in ``homes``."""
    for row in range(len(packets)):
        homes[row] = _bucket(packets[row], ring.state[0].secret, len(ring.buckets))


@kernel
def count_packets(ring: Ring, packets: Any, homes: Any, ids: Any, first: int) -> int:
    """Count packets from the row ``first`` on, until the output is full.

    ``homes`` has each packet's bucket, and ``ids`` gets its flow, or -1.
    Returns the row that it stopped at.
    """
    flows, buckets, state = ring.flows, ring.buckets, ring.state[0]
    size = len(flows)
    for row in range(first, len(packets)):
        _fetch_ahead(ring, homes, row)
        packet = packets[row]
        if not packet.has_flow:
            ids[row] = -1
            continue
        while (
            state.n_packets % _TICK == 0
            and state.n_out < len(ring.out_flows)
            and state.head < state.tail
            and _is_over(flows[state.head % size], state.now, state)
        ):
            _write_out(ring, state)
        if state.n_out == len(ring.out_flows):
            return row
        if packet.time >= 0:
            state.time = packet.time
        state.n_packets += 1
        state.next_now = min(state.next_now, state.time)
        if state.n_packets % _TICK == 0:
            state.now, state.next_now = state.next_now, NEVER

        bucket = homes[row]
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
            # A new row. Unless the connection is new too, it inherits ends and flags.
            flags = (0, 0) if is_new else (int(flow.flags[0]), int(flow.flags[1]))
            sequences = flow.first_sequence[0], flow.first_sequence[1]
            if side >= 0:
                flow.is_replaced = True
                if buckets[bucket] == place:  # keeps reused ports from piling up
                    buckets[bucket] = flow.previous
            if state.tail - state.head == size:
                _make_room(ring, state)
                _write_out(ring, state)
            if is_new:
                side = 1 if is_reply(packet) else 0
            slot = state.tail % size
            flow = flows[slot]
            _begin(flow, packet, side, state)
            flow.flags[0], flow.flags[1] = flags
            flow.first_sequence[0], flow.first_sequence[1] = sequences
            flow.previous, buckets[bucket] = buckets[bucket], state.tail
            state.tail += 1
            if len(ring.details):
                clear_detail(ring.details[slot, 0])
                clear_detail(ring.details[slot, 1])

        flow.end, flow.touched = max(flow.end, state.time), state.tail
        if len(ring.details):
            add_detail(ring.details[slot, side], flow, side, packet)
        if packet.flags & SYN:
            flow.first_sequence[side] = packet.sequence
        flow.flags[side] |= packet.flags
        flow.packets[side] += 1
        flow.bytes[side] += packet.size
        ids[row] = flow.id
    return len(packets)
