"""The flow meter, which counts packets in bounded memory.

Flows stand in a ring, in the order of their first packets, and leave it at its head.
A flow's *place* counts up without end, and its slot is the place modulo the ring's
size. A bucket holds the place of the newest flow with its hash, and each flow that of
the one before. So nothing is ever deleted: a chain ends where its places have been
overwritten. Until then a flow that has left still tells who opened its connection.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._estimator._jit import kernel
from sklearn_advnids._vocabulary import to_seconds
from sklearn_advnids.datasets._captures import _packet
from sklearn_advnids.datasets._captures._details import BLANK, DETAIL, add_detail
from sklearn_advnids.datasets._captures._packet import ACK, FIN, RST, SYN, TCP, helper

# A pair has a value for each end. Flows leave the meter with the source's first.
_FLOW = np.dtype(
    [
        *_packet.ENDS,
        ("flags", "u1", 2),  # every TCP flag of the connection so far
        ("source", "u1"),  # which end opened it, 0 or 1
        ("has_syn", "?"),  # whether a SYN has shown that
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
_PAIRS = ("high", "low", "port", "packets", "bytes")  # those that results show
_STATE = np.dtype(
    [
        ("head", "i8"),  # the place of the oldest flow in the ring
        ("tail", "i8"),  # the place for the next
        ("n_out", "i8"),  # the rows of the output that are in use
        ("n_flows", "i8"),
        ("n_packets", "i8"),
        ("time", "i8"),  # of the last packet that had one
        ("now", "i8"),  # the earliest time among the last tick's packets
        ("next_now", "i8"),  # and among this tick's so far
        ("tcp_timeout", "i8"),
        ("other_timeout", "i8"),
        ("active_timeout", "i8"),
        ("fetched", "i8"),  # never read, but it keeps _fetch from being optimized away
        ("secret", "u8", 6),  # keys the hash, so that nobody can craft collisions
    ]
)
_NEVER, _BATCH_SIZE, _N_FETCHED = np.iinfo(np.int64).max, 1 << 13, 64
# The clock moves once in so many packets, so that a stray time stamp ends no flow.
_TICK = 32
_HALF, _LOW_HALF = np.uint64(32), np.uint64(0xFFFFFFFF)

# Ports that servers listen on. Below 1024, active FTP (20) and DHCP clients (68) don't.
_IS_SERVICE = np.zeros(1 << 16, dtype=bool)
_IS_SERVICE[np.r_[1:20, 21:68, 69:1024]] = True
_IS_SERVICE[[1080, 1194, 1433, 1521, 1812, 1813, 1883, 2049, 3128, 3268, 3306]] = True
_IS_SERVICE[[3389, 5060, 5222, 5432, 5900, 5985, 6379, 6667, 8000, 8080, 8443]] = True
_ICMP_REPLIES, _ICMPV6_ECHO_REPLY = (0, 14, 16, 18), 129


class Batch(NamedTuple):
    """Flows, and the details of their two directions, which may have no rows."""

    flows: NDArray[Any]
    details: NDArray[Any]


@helper
def _bucket(ends: Any, secret: Any, n_buckets: int) -> Any:
    """Return the bucket of a packet or a flow, which is the same both ways."""
    both, network = np.uint64(0), np.uint64(ends.vlan << 8 | ends.protocol)
    for end in range(2):  # hash by pair-multiply-shift, a universal family, and mix
        high, low = ends.high[end], ends.low[end]
        total = (secret[0] + (high >> _HALF)) * (secret[1] + (high & _LOW_HALF))
        total += (secret[2] + (low >> _HALF)) * (secret[3] + (low & _LOW_HALF))
        total += (secret[4] + np.uint64(ends.port[end])) * (secret[5] + network)
        both += (total ^ total >> _HALF) * _packet.MULTIPLIER
    return (both >> _HALF) * np.uint64(n_buckets) >> _HALF


@helper
def _sender(flow: Any, packet: Any) -> int:
    """Return the end of a flow that sent a packet, or -1 if it is another flow's."""
    is_alike = flow.protocol == packet.protocol and flow.version == packet.version
    for sender in range(1 if packet.one_way else 2):
        is_same = is_alike & (flow.vlan == packet.vlan)
        for end in range(2):
            is_same &= flow.port[end ^ sender] == packet.port[end]
            is_same &= flow.low[end ^ sender] == packet.low[end]
            is_same &= flow.high[end ^ sender] == packet.high[end]
        if is_same:
            return sender
    return -1


@helper
def _is_reply(packet: Any) -> Any:
    """Tell whether the first packet seen of a flow goes to the end that opened it.

    Ports count only in TCP without a SYN, since a client picks its own port.
    """
    port = packet.port[0]
    if packet.flags & SYN:
        return packet.flags & ACK != 0
    if packet.protocol == TCP:
        return _IS_SERVICE[port] and not _IS_SERVICE[packet.port[1]]
    if packet.protocol == _packet.ICMP:
        return port in _ICMP_REPLIES
    return packet.protocol == _packet.ICMPV6 and port == _ICMPV6_ECHO_REPLY


@helper
def _reopens(flow: Any, sender: int, packet: Any) -> Any:
    """Tell whether a packet begins a new TCP connection between a flow's ends."""
    if packet.flags & (SYN | FIN | RST) != SYN:
        return False
    own, other = flow.flags[sender], flow.flags[1 - sender]
    is_closed = (own | other) & (FIN | RST) != 0
    is_repeat = own & SYN != 0 and flow.first_sequence[sender] == packet.sequence
    if packet.flags & ACK:  # the SYN that it answers may have been missed
        return is_closed and own & SYN != 0 and not is_repeat
    # A first SYN may come after its answer, or cross the other end's SYN.
    return is_closed or (not is_repeat if own & SYN else other & SYN == 0)


@helper
def _is_over(flow: Any, time: int, state: Any) -> Any:
    timeout = state.tcp_timeout if flow.protocol == TCP else state.other_timeout
    return flow.is_replaced or time - flow.end > timeout


@helper
def _write_out(ring: Batch, out: Batch, state: Any) -> None:
    """Move the flow at the head to the output."""
    slot, n_out = state.head % len(ring.flows), state.n_out
    out.flows[n_out] = ring.flows[slot]
    for end in range(2 if len(ring.details) else 0):
        out.details[n_out, end] = ring.details[slot, end]
    state.head, state.n_out = state.head + 1, n_out + 1


@helper
def _make_room(flows: Any, buckets: Any, state: Any) -> None:
    """Turn a full ring until the flow at its head is over, or long silent."""
    while True:
        flow = flows[state.head % len(flows)]
        if _is_over(flow, state.now, state):
            return
        if state.tail - flow.touched >= len(flows) // 2:
            one, other = flow.flags[0], flow.flags[1]
            flow.ended_early = not ((one | other) & RST or one & other & FIN)
            return
        # In a full ring the head's slot is also the tail's, so nothing has to move.
        bucket = _bucket(flow, state.secret, len(buckets))
        flow.previous, buckets[bucket] = buckets[bucket], state.tail
        state.head, state.tail = state.head + 1, state.tail + 1


@helper
def _begin_row(flow: Any, packet: Any, sender: int, is_new: bool, state: Any) -> None:
    """Empty a flow. Unless its connection is new too, it keeps its source and flags."""
    for end in range(2):
        flow.high[end ^ sender] = packet.high[end]
        flow.low[end ^ sender] = packet.low[end]
        flow.port[end ^ sender] = packet.port[end]
        flow.packets[end] = flow.bytes[end] = 0
        flow.flags[end] *= not is_new
    # Once a SYN has named the source, only another SYN does. A SYN-ACK is easy to fake.
    if is_new and (not flow.has_syn or packet.flags & (SYN | ACK) == SYN):
        flow.source, flow.has_syn = sender ^ _is_reply(packet), False
    flow.protocol, flow.version = packet.protocol, packet.version
    flow.vlan = packet.vlan
    flow.is_replaced = flow.ended_early = False
    flow.id, flow.start, flow.end = state.n_flows, state.time, state.time
    state.n_flows += 1


@helper
def _fetch(flows: Any, buckets: Any, state: Any, packets: Any) -> None:
    """Load into the cache what some packets will look up, so that the waits overlap."""
    for row in range(len(packets)):
        place = buckets[_bucket(packets[row], state.secret, len(buckets))]
        flow = flows[place % len(flows)]
        state.fetched += flow.port[0] + flow.bytes[0]


@kernel
def _count_packets(
    ring: Batch, out: Batch, buckets: Any, states: Any, packets: Any, ids: Any
) -> int:
    """Count packets until the output is full, and return how many were counted."""
    flows, details, state, size = ring.flows, ring.details, states[0], len(ring.flows)
    for row in range(len(packets)):
        if row % _N_FETCHED == 0:
            _fetch(flows, buckets, state, packets[row : row + _N_FETCHED])
        packet, ids[row] = packets[row], -1
        if not packet.has_flow:
            continue
        while (
            state.n_packets % _TICK == 0
            and state.n_out < len(out.flows)
            and state.head < state.tail
            and _is_over(flows[state.head % size], state.now, state)
        ):
            _write_out(ring, out, state)
        if state.n_out == len(out.flows):
            return row
        if packet.time >= 0:
            state.time = packet.time
        state.n_packets += 1
        state.next_now = min(state.next_now, state.time)
        if state.n_packets % _TICK == 0:
            state.now, state.next_now = state.next_now, _NEVER

        bucket = _bucket(packet, state.secret, len(buckets))
        place, sender, slot = buckets[bucket], -1, 0
        while place >= state.tail - size:
            slot = place % size
            sender = _sender(flows[slot], packet)
            if sender >= 0:
                break
            place = flows[slot].previous

        flow, is_syn = flows[slot], packet.flags & (SYN | ACK) == SYN
        is_open = sender >= 0 and place >= state.head
        is_open = is_open and not _is_over(flow, state.time, state)
        if is_open and is_syn and not flow.has_syn:  # whatever came before it
            flow.source = sender
        # After a silence only TCP is known to go on with the same conversation.
        is_new = not is_open and (packet.protocol != TCP or packet.flags & SYN != 0)
        is_new = is_new or sender < 0 or _reopens(flow, sender, packet)
        if is_new or not is_open or state.time - flow.start > state.active_timeout:
            if sender >= 0:
                flow.is_replaced = True
                if buckets[bucket] == place:  # keeps reused ports from piling up
                    buckets[bucket] = flow.previous
            if state.tail - state.head == size:
                _make_room(flows, buckets, state)
                _write_out(ring, out, state)
            slot = state.tail % size
            if sender >= 0:
                flows[slot] = flow
            else:
                sender, flows[slot].has_syn = 0, False
            flow = flows[slot]
            _begin_row(flow, packet, sender, is_new, state)
            flow.previous, buckets[bucket] = buckets[bucket], state.tail
            state.tail += 1
            for end in range(2 if len(details) else 0):
                details[slot, end] = BLANK[0]

        flow.end, flow.touched = max(flow.end, state.time), state.tail
        if len(details):
            add_detail(details[slot, sender], flow, sender, packet)
        if packet.flags & SYN:
            flow.first_sequence[sender] = packet.sequence
        flow.has_syn |= is_syn
        flow.flags[sender] |= packet.flags
        flow.packets[sender] += 1
        flow.bytes[sender] += packet.size
        ids[row] = flow.id
    return len(packets)


def _nanoseconds(timeout: Any, name: str) -> int:
    is_never = timeout is None or timeout == np.inf
    return _NEVER if is_never else min(round(to_seconds(timeout, name) * 1e9), _NEVER)


def _source_first(batch: Batch, rows: slice) -> Batch:
    """Return some finished rows, turned round in place where end 1 is the source."""
    flows, details = batch.flows[rows], batch.details[rows]
    turned = np.flatnonzero(flows["source"])
    for pairs in filter(len, (*(flows[name] for name in _PAIRS), details)):
        pairs[turned] = pairs[turned, ::-1]
    return Batch(flows, details)


class Meter:
    """Keeps the open flows from one block of packets to the next.

    It overwrites each batch that it yields when it goes on.
    """

    def __init__(
        self,
        idle_timeout: Any = None,
        active_timeout: Any = 1800,
        size: int = 500_000,
        detailed: bool = False,
    ) -> None:
        state = self._state = np.zeros(1, _STATE)
        # Places start so high that the 0 of an empty bucket counts as overwritten.
        state["head"] = state["tail"] = 2 * size
        state["time"], state["now"], state["next_now"] = -1, -1, _NEVER
        for name, default in (("tcp_timeout", 300), ("other_timeout", 60)):
            timeout = default if idle_timeout is None else idle_timeout
            state[name] = _nanoseconds(timeout, "idle_timeout")
        state["active_timeout"] = _nanoseconds(active_timeout, "active_timeout")
        # The secret changes where flows are kept, but never the result.
        state["secret"] = np.random.default_rng().integers(1 << 64, size=6, dtype="u8")
        try:
            self._buckets = np.zeros(2 * size, np.int64)
            self._ring, self._out = (
                Batch(np.zeros(n_rows, _FLOW), np.zeros((n_rows * detailed, 2), DETAIL))
                for n_rows in (size, _BATCH_SIZE)
            )
        except MemoryError as error:
            raise ValueError(
                f"max_open_flows={size:,} needs more memory than there is."
            ) from error

    def _take_output(self) -> Batch:
        n_out, self._state["n_out"] = self._state["n_out"].item(), 0
        return _source_first(self._out, slice(n_out))

    def count(self, packets: NDArray[Any], ids: NDArray[np.int64]) -> Iterator[Batch]:
        """Yield each batch that fills up. ``ids`` gets each packet's flow, or -1."""
        tables = self._ring, self._out, self._buckets, self._state
        while (n_counted := _count_packets(*tables, packets, ids)) < len(packets):
            yield self._take_output()
            packets, ids = packets[n_counted:], ids[n_counted:]

    def finish(self) -> Iterator[Batch]:
        """Yield the remaining flows, in one batch or more."""
        yield self._take_output()
        place, tail = self._state[["head", "tail"]].item()
        while place < tail:
            start = place % len(self._ring.flows)
            stop = min(start + tail - place, start + _BATCH_SIZE, len(self._ring.flows))
            yield _source_first(self._ring, slice(start, stop))
            place += stop - start
