"""Fit and score any classifier as a member of RobustFlowClassifier."""

from typing import Any

import numpy as np
from scipy.special import logit

from sklearn_advnids._estimator._fitting import configured_clone
from sklearn_advnids._table._cells import Matrix
from sklearn_advnids._table._rows import duplicate_groups
from sklearn_advnids.adversarial._rules import Mask
from sklearn_advnids.ensemble._booster import Booster

_TIE_BREAKER_WEIGHT = 1e-3
_SAMPLE_ROWS = 1000


def fit_member(
    template: Any,
    values: Matrix,
    malicious: Mask,
    rng: np.random.Generator,
    monotone: Mask | None = None,
) -> tuple[Any, Booster | None]:
    """Return a fitted member, and a tie breaker if it scores unlike rows alike.

    A tree or a few neighbours give the top score to more benign rows than any budget
    allows, so that no threshold on their own scores would raise an alert.
    """
    member = configured_clone(template, rng, None)
    if monotone is not None and "monotonic_cst" in member.get_params():
        member.set_params(
            monotonic_cst=monotone.astype(int) if monotone.any() else None
        )
    member.fit(values, malicious.astype(np.intp))
    if isinstance(member, Booster):
        return member, None
    sample = values[rng.permutation(len(values))[:_SAMPLE_ROWS]]
    if len(np.unique(log_odds(member, None, sample))) > duplicate_groups(sample).max():
        return member, None
    return member, fit_member(Booster(), values, malicious, rng, monotone)[0]


def log_odds(member: Any, tie_breaker: Booster | None, values: Matrix) -> Matrix:
    """Return a member's score of each row, higher for malicious ones."""
    if hasattr(member, "decision_function"):
        scores = np.asarray(member.decision_function(values), dtype=np.float64)
    else:
        proba = np.asarray(member.predict_proba(values), dtype=np.float64)
        scores = logit(proba[:, 1].clip(1e-15, 1 - 1e-15))
    if tie_breaker is None:
        return scores
    return scores + _TIE_BREAKER_WEIGHT * tie_breaker.decision_function(values)
