"""The distance between two flows: a weighted sum of the gaps between their cells.

The first small gap in a column costs most. Programs repeat themselves, so a flow that
differs a little in many columns is stranger than one that differs a lot in one.
"""

from typing import Any

import numpy as np

from sklearn_advnids.ood._evidence._base import Points

BLOCK = 128  # flows that are compared with another at once
NEAR = 0.15  # up to this gap, in standard deviations, the cost rises steeply
_STEEP, _GENTLE = 3.0, 0.7
_OTHER_LEVEL = 1.3  # the cost of any two levels that differ


def column_shares(points: Points, is_nominal: Any) -> Points:
    """Return a weight for each column, so that columns that say the same share one."""
    centered = points - points.mean(axis=0, dtype=np.float64)
    centered /= np.maximum(np.linalg.norm(centered, axis=0), 1e-12)
    centered[:, is_nominal] = 0
    n_alike = ((centered.T @ centered) ** 4).sum(axis=1)
    return (1 / np.maximum(n_alike, 1)).astype(np.float32)


def gap_weights(shares: Points, is_nominal: Any) -> Points:
    """Return each column's cost of a gap up to ``NEAR``, and of the whole gap."""
    slopes = np.where(is_nominal, [[_OTHER_LEVEL / NEAR], [0.0]], [[_STEEP], [_GENTLE]])
    return (slopes * np.sqrt(shares)).astype(np.float32)


def gap_costs(gaps: Points, weights: Points) -> Points:
    """Return what each gap adds to a distance."""
    return weights[0] * np.minimum(gaps, NEAR) + weights[1] * gaps
