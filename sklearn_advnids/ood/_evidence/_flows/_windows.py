"""Windows of ``HostContext`` that never filled, since training was shorter."""

from collections import defaultdict
from typing import Any

import numpy as np

from sklearn_advnids.ood._evidence._base import Array
from sklearn_advnids.stream._context_names import context_phrase, context_window

_LEAST_ROWS = 50
_LEAST_COUNT = 10  # lower counts can look like a tally by chance
# At a steady pace, the counts of a window that is filling rise from each fifth of the
# rows to the next by factors of 3, 1.67, 1.4 and 1.29. These leave room for noise.
_LEAST_RISES = np.array([[1.4], [1.15], [1.1], [1.1]])


def unfilled_columns(names: list[Any], values: Array) -> list[int]:
    """Return the positions of the context columns that later traffic will outgrow."""
    if len(values) < _LEAST_ROWS:
        return []
    windows: dict[float, list[int]] = defaultdict(list)
    for at, name in enumerate(names):
        if context_phrase(name):
            windows[context_window(name) or np.inf].append(at)
    regularity = windows.pop(np.inf, [])  # it looks back an hour
    longest_first = [windows[seconds] for seconds in sorted(windows, reverse=True)]
    counts = [
        np.fmax(values[:, [at for at in columns if "_flows_" in names[at]]], 1)
        for columns in longest_first
    ]

    unfilled: list[int] = []
    for rank, flows in enumerate(counts):
        shorter = counts[min(rank + 1, len(counts) - 1)]
        if not (flows.size and (_is_tally(flows) or _keeps_rising(flows, shorter))):
            break
        unfilled += longest_first[rank]
    return sorted(unfilled + regularity) if unfilled else []


def _is_tally(flows: Array) -> bool:
    """Tell whether each host's flows count 1, 2, 3 and so on, with none forgotten.

    Then no count is more common than the one below it, in any order of the rows.
    """
    if not _LEAST_COUNT <= flows.max() <= len(flows):
        return False
    tallies = (np.bincount(end.astype(np.intp))[1:] for end in flows.T)
    return all((np.diff(tally) <= 0).all() for tally in tallies)


def _keeps_rising(flows: Array, shorter: Array) -> bool:
    """Tell whether the counts rise throughout, which shows in a sample of rows too."""
    levels = _levels(flows)
    is_rising = (levels[1:] > _LEAST_RISES * levels[:-1]).all(axis=0)
    # Traffic that grows lifts the counts of a shorter window just as much.
    if shorter.shape == flows.shape and (shorter < flows).any():
        ratios = levels / _levels(shorter)
        is_rising &= ratios[-1] > 2 * ratios[0]
    return bool(is_rising.any())


def _levels(flows: Array) -> Array:
    """Return the counts of the busier hosts, in each fifth of the rows."""
    fifths = np.array_split(flows, 5)
    return np.array([np.quantile(fifth, 0.75, axis=0) for fifth in fifths])
