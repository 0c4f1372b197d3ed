"""Random draws that the generators of synthetic traffic share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklearn_advnids._estimator._fitting import draw_seed

START = np.datetime64("2024-01-01T09:00:00", "ns")
CAVEAT = """They are drawn from a few made-up profiles, not captured from a network.
They serve examples and tests; scores on them say nothing about real traffic."""


def make_generator(random_state: Any) -> np.random.Generator:
    """Return a generator of its own; ``None`` leaves numpy's global one alone."""
    return np.random.default_rng(draw_seed(random_state))


def draw_in_shares(
    rng: np.random.Generator, weights: ArrayLike, size: int
) -> NDArray[np.intp]:
    """Return shuffled positions in ``weights``, each as often as its weight says."""
    bounds = np.cumsum(weights) / np.sum(weights)
    return rng.permutation(np.searchsorted(bounds, (np.arange(size) + 0.5) / size))


def after_start(seconds: NDArray[np.float64]) -> NDArray[np.datetime64]:
    """Return the times that lie ``seconds`` after the start, to the microsecond."""
    return START + np.rint(seconds * 1e6).astype("timedelta64[us]")
