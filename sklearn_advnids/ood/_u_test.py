"""The Mann-Whitney U test of many small samples against one large one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

Array = NDArray[np.float64]


def _counts(pool: Array, values: Array) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Count the members of the sorted ``pool`` below, and equal to, each value."""
    below = pool.searchsorted(values)
    equal = np.zeros_like(below)
    tied = pool.take(below, mode="clip") == values
    equal[tied] = pool.searchsorted(values[tied], "right") - below[tied]
    return below, equal


def _earlier_ties(ordered: Array) -> NDArray[Any]:
    """Count the equal values that precede each one along the sorted last axis."""
    position = np.arange(ordered.shape[-1], dtype=np.float64)
    starts = np.diff(ordered, prepend=np.nan) != 0
    return position - np.maximum.accumulate(starts * position, axis=-1)


def tie_term(pool: Array) -> float:
    """Return the sum of ``t**3 - t`` over the sizes ``t`` of the pool's ties."""
    sizes = np.unique(pool, return_counts=True)[1].astype(np.float64)
    return float((sizes**3 - sizes).sum())


def u_test(samples: Array, pool: Array, pool_ties: float) -> tuple[Array, Array]:
    """Return U and the two-sided p-value of each row of ``samples`` against ``pool``.

    NaN marks an absent value. ``pool`` is sorted and ``pool_ties`` is its
    :func:`tie_term`, so a test takes one binary search for each value and no ranking.
    The p-value is the normal approximation, corrected for ties and continuity.
    """
    ordered = np.sort(samples, axis=1)
    present = ~np.isnan(ordered)
    below, equal = _counts(pool, ordered)
    u = (below + equal / 2).sum(axis=1, where=present)
    # A value that joins a tie of size t adds 3t(t + 1) to the tie term.
    joined = equal + _earlier_ties(ordered)
    ties = pool_ties + 3 * (joined * (joined + 1)).sum(axis=1)
    n_sample = present.sum(axis=1, dtype=np.float64)
    n_pairs, n_all = n_sample * len(pool), n_sample + len(pool)
    variance = n_pairs / 12 * (n_all + 1 - ties / np.maximum(n_all * (n_all - 1), 1))
    excess = np.maximum(np.abs(u - n_pairs / 2) - 0.5, 0)
    z = excess / np.sqrt(np.where(excess > 0, variance, 1))
    return u, 2 * ndtr(-z)
