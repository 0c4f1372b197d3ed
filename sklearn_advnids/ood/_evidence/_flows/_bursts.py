"""Runs of training rows in which strange flows crowd together, as in an attack."""

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids.ood._evidence._base import Indices

_STRANGE_SHARE = 0.07
_BURST_SHARE = 0.02  # no more of the rows are taken for bursts


def in_burst(strangeness: NDArray[np.floating], runs: Indices) -> NDArray[np.bool_]:
    """Mark the strangest rows of the runs that have far more strange rows than most."""
    is_strange = strangeness > np.quantile(strangeness, 1 - _STRANGE_SHARE)
    expected = np.bincount(runs) * _STRANGE_SHARE
    most = expected + np.maximum(expected, 3 * np.sqrt(expected))
    suspicion = strangeness * (np.bincount(runs, is_strange) > most)[runs]
    return suspicion > np.quantile(suspicion, 1 - _BURST_SHARE)
