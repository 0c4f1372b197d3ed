"""The Mann-Whitney U test of many small samples against one large one."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

Array = NDArray[np.float64]


def tie_term(pool: Array) -> float:
    """Return the sum of ``t**3 - t`` over the sizes ``t`` of the pool's ties."""
    sizes = np.unique(pool, return_counts=True)[1].astype(np.float64)
    return float((sizes**3 - sizes).sum())


def u_test(samples: Array, pool: Array, pool_ties: float) -> tuple[Array, Array]:
    """Return U and the two-sided p-value of each row of ``samples`` against ``pool``.

    NaN marks an absent value. ``pool`` is sorted and ``pool_ties`` is its
    :func:`tie_term`, so a test takes one short search for each value and no ranking.
    The p-value is the normal approximation, corrected for ties and continuity.
    """
    from sklearn_advnids.ood._kernels import rank_sums

    ordered = np.sort(np.ascontiguousarray(samples), axis=1)
    n_sample, u, ties = rank_sums(ordered, pool)
    ties += pool_ties
    n_pairs, n_all = n_sample * len(pool), n_sample + len(pool)
    variance = n_pairs / 12 * (n_all + 1 - ties / np.maximum(n_all * (n_all - 1), 1))
    excess = np.maximum(np.abs(u - n_pairs / 2) - 0.5, 0)
    z = excess / np.sqrt(np.where(excess > 0, variance, 1))
    return u, 2 * ndtr(-z)
