"""Exact counts over sliding windows, at a cost per row that no window's length changes.

Each row is linked to the previous row with the same host, the same pair of hosts, or
the same host and port. A row brings a new peer or port into a window if its link points
outside, and takes it out again if no row inside links back to it.
"""

import secrets
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sklearn_advnids._estimator._jit import kernel
from sklearn_advnids.stream._edges import Columns, Edges

Array = NDArray[Any]
Window = tuple[float, int]  # its length, and the most rows that it may hold

_N_GAPS = 4  # regularity compares so many gaps
# No result depends on it. It is secret so that nobody can pick addresses that collide.
_SALT = secrets.randbits(63)


def measure_context(
    past: Columns,
    batch: Columns,
    order: Array | None,
    lengths: list[float],
    max_rows: int,
    forgotten: float,
) -> tuple[Array, int]:
    """Return the context of a sorted batch, and how many rows ``max_rows`` cut short.

    The context has a line for each end, window and measure, and a last one for
    regularity, whose window has the last of the ``lengths``. ``order`` gives the column
    that each row of the batch is written to. ``past`` lacks flows up to the time
    ``forgotten``.
    """
    times, flows, _ = _merge(past, batch, order, max(lengths))
    *lengths, hour = lengths
    context = np.empty((2 * len(lengths) * 4 + 1, len(batch["time"])))
    ends = _number(flows["source"]), _number(flows["destination"])
    same_pair, places = _link(*ends), flows["place"]
    context[-1] = _regularity(times, same_pair, places, (hour, max_rows))

    # The time of the last flow that is too many rows back to count for each row.
    lost = np.full(len(times), forgotten, np.float64)
    lost[max_rows:] = times[:-max_rows]
    is_cut = (lost > times - hour) & (context[-1, places] == 0)
    is_cut |= lost > times - max(lengths)

    first = int(np.searchsorted(times, batch["time"][0] - max(lengths)))
    rows = times[first:], flows["unanswered"][first:], places[first:]
    lines = iter(context[:-1].reshape(-1, 4, context.shape[1]))
    for hosts in (end[first:] for end in ends):
        links = same_pair[first:] - first, _link(hosts, flows["port"][first:])
        for length in lengths:
            _count_in_windows(rows, hosts, links, (length, max_rows), next(lines))
    return context, int(np.count_nonzero(is_cut & (places >= 0)))


def _merge(past: Columns, batch: Columns, order: Array | None, reach: float) -> Edges:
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
    return Edges.in_time_order(flows.pop("time"), flows)


def _number(keys: Array) -> Array:
    """Return a number from 0 for each distinct key."""
    return pa.array(keys).dictionary_encode().indices.to_numpy()


def _link(hosts: Array, keys: Array) -> Array:
    """Return, for each row, the previous one with its host's number and key, or -1."""
    slots = np.full(2 << len(keys).bit_length(), -1, np.int32)
    return _previous((keys * np.int64(2**31 - 1) + hosts) ^ _SALT, slots)


@kernel
def _previous(keys: Array, slots: Array) -> Array:
    """Return each key's previous row, by a hash table whose slots hold the latest."""
    previous, mask = np.empty(len(keys), np.int32), len(slots) - 1
    for row, key in enumerate(keys):
        word = key * 0x2545F4914F6CDD1D
        slot = (word ^ word >> 32) * 0x2545F4914F6CDD1D >> 32 & mask
        while slots[slot] >= 0 and keys[slots[slot]] != key:
            slot = (slot + 1) & mask
        previous[row], slots[slot] = slots[slot], row
    return previous


@kernel
def _count_in_windows(
    rows: tuple[Array, ...], hosts: Array, links: Any, window: Window, out: Array
) -> None:
    """Write each host's flows, peers, ports and share unanswered in the row's window.

    ``links`` holds each row's previous one with the same peer, and with the same port.
    The counts go to the column of ``out`` that is the row's place, unless that is -1.
    """
    (times, unanswered, places), (length, max_rows) = rows, window
    same_peer, same_port = links
    counts = np.zeros((hosts.max() + 1, 4), np.int32)
    is_last = np.ones((len(hosts), 2), np.bool_)  # with its peer, and with its port
    # No earlier row is in a window that is written.
    first = np.argmax(places >= 0)
    start = np.searchsorted(times[:first], times[first] - length, "right")
    for row in range(start, len(hosts)):
        cutoff = times[row] - length
        while start < row and (times[start] <= cutoff or row - start >= max_rows):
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
def _regularity(times: Array, same_pair: Array, places: Array, window: Window) -> Array:
    """Return the shortest of each pair's last gaps as a share of the longest."""
    shares, (length, max_rows) = np.empty(places.max() + 1), window
    for row in np.flatnonzero(places >= 0):
        shortest, longest, later = np.inf, 0.0, row
        oldest = max(row + 1 - max_rows, 0)
        for _ in range(_N_GAPS):
            earlier = same_pair[later]
            if earlier < oldest or times[earlier] <= times[row] - length:
                longest = 0.0
                break
            gap = float(times[later] - times[earlier])
            shortest, longest, later = min(shortest, gap), max(longest, gap), earlier
        shares[places[row]] = shortest / longest if longest > 0 else 0.0
    return shares
