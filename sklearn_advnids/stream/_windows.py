"""Exact counts over sliding windows, at a cost per row that no window's length changes.

Each row is linked to the previous row with the same host, the same pair of hosts, or
the same host and port. A row brings a new peer or port into a window if its link points
outside, and takes it out again if no row inside links back to it.
"""

import secrets
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._estimator._jit import kernel
from sklearn_advnids.stream._edges import Columns, Edges

Keys = NDArray[np.int64]
Rows = NDArray[np.integer[Any]]

_N_GAPS = 4  # regularity compares so many gaps

# No result depends on it. It is secret so that nobody can pick addresses that collide.
_SALT = np.uint64(secrets.randbits(64))


def measure_context(
    past: Columns,
    batch: Columns,
    order: Rows | None,
    lengths: list[float],
    regularity_length: float,
    max_rows: int,
) -> tuple[NDArray[np.float64], int]:
    """Return the context of a sorted batch, and how many rows ``max_rows`` cut short.

    The context has a line for each end, window length and measure, and a last one for
    regularity. ``order`` gives the column that each row of the batch is written to.
    """
    flows = _merge(past, batch, order, max(*lengths, regularity_length))
    context = np.empty((2 * len(lengths) * 4 + 1, len(batch["time"])))
    same_pair = _link(flows["source"], flows["destination"])
    starts = _window_starts(flows["time"], regularity_length, max_rows)
    _measure_regularity(flows["time"], same_pair, starts, flows["place"], context[-1])

    first = np.searchsorted(flows["time"], batch["time"][0] - max(lengths))
    flows = {name: values[first:] for name, values in flows.items()}
    same_pair = same_pair[first:] - int(first)
    windows = [_window_starts(flows["time"], length, max_rows) for length in lengths]
    lines = iter(context[:-1].reshape(-1, 4, context.shape[1]))
    for end in ("source", "destination"):
        hosts = _number_hosts(_link(flows[end], flows[end]))
        links = same_pair, _link(hosts, flows["port"])
        for starts in windows:
            _count_in_windows(
                hosts, *links, flows["unanswered"], starts, flows["place"], next(lines)
            )
    times = flows["time"]
    is_cut = times[:-max_rows] > times[max_rows:] - max(lengths)
    return context, int(np.count_nonzero(is_cut & (flows["place"][max_rows:] >= 0)))


def _merge(past: Columns, batch: Columns, order: Rows | None, reach: float) -> Columns:
    """Return a batch and the past flows within its reach, together in time order.

    Their ``"place"`` is the column of the output, or -1 for the past flows.
    """
    first, last = batch["time"][[0, -1]].tolist()
    past = past or {name: values[:0] for name, values in batch.items()}
    is_near = (past["time"] > first - reach) & (past["time"] <= last)
    rows = slice(None) if is_near.all() else is_near
    flows = {name: np.concatenate([past[name][rows], batch[name]]) for name in batch}
    places = np.arange(len(batch["time"])) if order is None else order
    flows["place"] = np.concatenate([np.full(np.count_nonzero(is_near), -1), places])
    merged = Edges.in_time_order(flows.pop("time"), flows)
    return {"time": merged.times, **merged.columns}


def _link(first: Keys, second: Keys) -> Rows:
    """Return, for each row, the previous one with both keys the same, or -1."""
    slots = np.full(2 << len(first).bit_length(), -1, np.int32)
    return _link_by_hash(first, second, _SALT, slots)


@kernel
def _link_by_hash(
    first: Keys, second: Keys, salt: np.uint64, slots: NDArray[np.int32]
) -> Rows:
    previous = np.empty(len(first), np.int32)
    half, mask = np.uint64(32), np.uint64(len(slots) - 1)
    for row in range(len(first)):
        word = (np.uint64(first[row]) ^ salt) * np.uint64(0x9E3779B97F4A7C15)
        word = (word ^ word >> half) + np.uint64(second[row])
        word = (word ^ word >> half) * np.uint64(0xD6E8FEB86659FD93)
        previous[row] = word >> half & mask
    for row in range(len(first)):
        slot = np.uint64(np.uint32(previous[row]))
        other = slots[slot]
        while other >= 0 and (
            first[other] != first[row] or second[other] != second[row]
        ):
            slot = (slot + np.uint64(1)) & mask
            other = slots[slot]
        previous[row], slots[slot] = other, row
    return previous


@kernel
def _number_hosts(same_host: Rows) -> Rows:
    """Return a number from 0 for the host of each row."""
    hosts, n_hosts = np.empty(len(same_host), np.int64), 0
    for row, previous in enumerate(same_host):
        hosts[row] = n_hosts if previous < 0 else hosts[previous]
        n_hosts += previous < 0
    return hosts


@kernel
def _window_starts(times: NDArray[Any], length: Any, max_rows: int) -> Rows:
    """Return the first row of each row's window, which holds at most ``max_rows``."""
    starts = np.empty(len(times), np.int32)
    start = 0
    for row, time in enumerate(times):
        while start < row and times[start] <= time - length:
            start += 1
        starts[row] = max(start, row + 1 - max_rows)
    return starts


@kernel
def _count_in_windows(
    hosts: Rows,
    same_peer: Rows,
    same_port: Rows,
    unanswered: NDArray[np.bool_],
    starts: Rows,
    places: Rows,
    out: NDArray[np.float64],
) -> None:
    """Write each host's flows, peers, ports and share unanswered in the row's window.

    They go to the column of ``out`` that ``places`` gives, unless that is negative.
    """
    counts = np.zeros((hosts.max() + 1, 4), np.int32)
    is_last = np.ones((len(hosts), 2), np.bool_)  # with its peer, and with its port
    start = 0
    while places[start] < 0:
        start += 1
    start = starts[start]  # no earlier row is in a window that is written
    for row in range(start, len(hosts)):
        while start < starts[row]:
            host = hosts[start]
            counts[host, 0] -= 1
            counts[host, 1] -= is_last[start, 0]
            counts[host, 2] -= is_last[start, 1]
            counts[host, 3] -= unanswered[start]
            start += 1
        host = hosts[row]
        counts[host, 0] += 1
        counts[host, 3] += unanswered[row]
        for kind in range(2):
            previous = same_port[row] if kind else same_peer[row]
            if previous < start:
                counts[host, 1 + kind] += 1
            else:
                is_last[previous, kind] = False
        place = places[row]
        if place >= 0:
            for kind in range(3):
                out[kind, place] = counts[host, kind]
            out[3, place] = counts[host, 3] / counts[host, 0]


@kernel
def _measure_regularity(
    times: NDArray[Any],
    same_pair: Rows,
    starts: Rows,
    places: Rows,
    out: NDArray[np.float64],
) -> None:
    """Write the shortest of each pair's last gaps as a share of the longest."""
    for row, place in enumerate(places):
        if place < 0:
            continue
        shortest, longest, later = np.inf, 0.0, row
        for _ in range(_N_GAPS):
            earlier = same_pair[later]
            if earlier < starts[row]:
                longest = 0.0
                break
            gap = float(times[later] - times[earlier])
            shortest, longest, later = min(shortest, gap), max(longest, gap), earlier
        out[place] = shortest / longest if longest > 0 else 0.0
