"""Compiled loops over ranks and neighbours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._estimator._jit import kernel

Array = NDArray[Any]


@kernel
def rank_sums(samples: Array, pool: Array) -> Array:
    """Return each sample's size, its U against ``pool``, and what it adds to the ties.

    The pool and each sample are sorted, and NaN ends a sample.
    """
    sums = np.zeros((3, len(samples)))
    for row, sample in enumerate(samples):
        below = above = n_tied = 0
        for place, value in enumerate(sample):
            if np.isnan(value):
                break
            if not place or value != sample[place - 1]:
                reach = 1  # a row's draws lie close together, so look nearby first
                while above + reach < len(pool) and pool[above + reach] < value:
                    reach *= 4
                below = above = above + np.searchsorted(
                    pool[above : above + reach], value
                )
                if below < len(pool) and pool[below] == value:
                    above += np.searchsorted(pool[below:], value, "right")
                n_tied = above - below
            sums[0, row] += 1
            sums[1, row] += (below + above) / 2
            sums[2, row] += 3.0 * n_tied * (n_tied + 1)  # the growth of t**3 - t
            n_tied += 1
    return sums


@kernel
def _lane_minima(products: Array, halves: Array, lowest: Array) -> None:
    """Deal the columns of ``halves - products`` into lanes; keep each one's least."""
    n_lanes = lowest.shape[1]
    for row in range(len(products)):
        least = lowest[row]
        for start in range(0, len(halves), n_lanes):
            some, limits = products[row, start : start + n_lanes], halves[start:]
            for lane in range(len(some)):
                least[lane] = min(least[lane], limits[lane] - some[lane])


def nearest(products: Array, halves: Array, found: Array, gaps: Array) -> None:
    """Fill each row of ``gaps`` with its smallest ``halves - products``, in order.

    ``found`` gets their columns. Of equal ones, the first column wins.
    """
    n_rows, n_wanted = gaps.shape
    lowest = np.full((n_rows, max(4 * n_wanted, 64)), np.inf, dtype=gaps.dtype)
    _lane_minima(products, halves, lowest)
    # Enough columns lie below this bound, and few more, so little is left to sort.
    lowest.partition(n_wanted - 1)
    gaps[:] = np.nextafter(lowest[:, n_wanted - 1, None], np.inf)
    _insert_nearer(products, halves, found, gaps)


@kernel
def _insert_nearer(products: Array, halves: Array, found: Array, gaps: Array) -> None:
    last = gaps.shape[1] - 1
    for row in range(len(products)):
        for start in range(0, len(halves), 64):
            some, limits = products[row, start : start + 64], halves[start : start + 64]
            # Most blocks hold nothing nearer, which this vectorized pass finds out.
            worst, n_nearer = gaps[row, last], 0
            for column in range(len(some)):
                n_nearer += limits[column] - some[column] < worst
            for column in range(len(some) if n_nearer else 0):
                gap, place = limits[column] - some[column], last
                if gap >= gaps[row, last]:
                    continue
                while place and gaps[row, place - 1] > gap:
                    gaps[row, place] = gaps[row, place - 1]
                    found[row, place] = found[row, place - 1]
                    place -= 1
                gaps[row, place], found[row, place] = gap, start + column
