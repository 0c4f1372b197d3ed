"""Exact counts over sliding windows, at a cost per row that no window's length changes.

Each row is linked to the previous row with the same host, the same pair of hosts, or
the same host and port. A row brings a new peer or port into a window if its link points
outside, and takes it out again if no row inside links back to it.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_advnids._estimator._jit import kernel
from sklearn_advnids.stream._edges import Columns, Edges

Keys = NDArray[np.int64]
Positions = NDArray[np.integer[Any]]

_N_GAPS = 4  # regularity compares so many gaps


def measure_context(
    past: Columns,
    batch: Columns,
    order: Positions | None,
    lengths: list[float],
    regularity_length: float,
    max_rows: int,
    forgotten: float,
) -> tuple[NDArray[np.float64], int]:
    """Return the context of a sorted batch, and how many rows ``max_rows`` cut short.

    The context has a line for each end, window length and measure, and a last one for
    regularity. ``order`` gives the column that each row of the batch is written to.
    ``past`` lacks flows up to the time ``forgotten``.
    """
    flows = _merge(past, batch, order, max(*lengths, regularity_length))
    context = np.empty((2 * len(lengths) * 4 + 1, len(batch["time"])))
    times, places = flows["time"], flows["place"]
    sources, destinations = _number(flows["source"]), _number(flows["destination"])
    same_pair = _link(sources, destinations)
    starts = _window_starts(times, regularity_length, max_rows)
    _measure_regularity(times, same_pair, starts, places, context[-1])

    # The time of the last flow that is too many rows back to count for each row.
    lost = np.full(len(times), forgotten, np.float64)
    lost[max_rows:] = times[:-max_rows]
    is_cut = (lost > times - regularity_length) & (context[-1, places] == 0)
    is_cut |= lost > times - max(lengths)

    first = int(np.searchsorted(times, batch["time"][0] - max(lengths)))
    windows = [_window_starts(times[first:], length, max_rows) for length in lengths]
    ports, unanswered = _number(flows["port"][first:]), flows["unanswered"][first:]
    lines = iter(context[:-1].reshape(-1, 4, context.shape[1]))
    for hosts in (sources[first:], destinations[first:]):
        links = same_pair[first:] - first, _link(hosts, ports)
        for starts in windows:
            out = next(lines)
            _count_in_windows(hosts, *links, unanswered, starts, places[first:], out)
    return context, int(np.count_nonzero(is_cut & (places >= 0)))


def _merge(
    past: Columns, batch: Columns, order: Positions | None, reach: float
) -> Columns:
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


def _number(keys: Keys) -> Positions:
    """Return a number from 0 for each distinct key."""
    return pd.factorize(keys)[0]


def _link(first: Positions, second: Positions) -> Positions:
    """Return, for each row, the previous one with both numbers the same, or -1."""
    return _previous(_number(first * (second.max() + 1) + second))


@kernel
def _previous(numbers: Positions) -> Positions:
    previous, last = np.empty(len(numbers), np.int32), np.full(numbers.max() + 1, -1)
    for row, number in enumerate(numbers):
        previous[row], last[number] = last[number], row
    return previous


@kernel
def _window_starts(times: NDArray[Any], length: Any, max_rows: int) -> Positions:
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
    hosts: Positions,
    same_peer: Positions,
    same_port: Positions,
    unanswered: NDArray[np.bool_],
    starts: Positions,
    places: Positions,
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
    same_pair: Positions,
    starts: Positions,
    places: Positions,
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
