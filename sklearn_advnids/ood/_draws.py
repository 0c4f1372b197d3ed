"""A classifier's posterior draws, and how numbers taken from them are rounded."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._estimator._wrappers import last_step
from sklearn_advnids.metrics import certainty_score


def probability_draws(classifier: Any, X: Any) -> NDArray[np.float64]:
    """Return (draws, rows, classes). A classifier with no posterior has one draw."""
    if hasattr(classifier, "predict_proba_samples"):
        return np.asarray(classifier.predict_proba_samples(X), dtype=np.float64)
    return np.asarray(classifier.predict_proba(X), dtype=np.float64)[None]


def steady(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Round off the last digits, which vary with the batch and would break ties."""
    return values.astype(np.float32).astype(np.float64)


def coarse(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Round down to seven bits, since an exact value would confirm a guess at a row."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.floor(fractions * 128) / 128, exponents)


def certainty_draws(
    estimator: Any, X: Any
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return each draw's certainty and predicted class, both of shape (rows, draws)."""
    proba = probability_draws(*last_step(estimator, X))
    # Rounding the doubt keeps certainties apart as they approach 1.
    return 1 - steady(1 - certainty_score(proba).T), proba.argmax(axis=2).T
