"""RobustFlowClassifier's members: LightGBM, or any classifier with its ties broken."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, softmax
from sklearn.base import BaseEstimator

from sklearn_advnids._estimator._fitting import configured_clone
from sklearn_advnids._estimator._sklearn import _openmp_effective_n_threads
from sklearn_advnids._saving import Part
from sklearn_advnids._table._cells import Indices, Mask, Matrix, dense
from sklearn_advnids._table._rows import duplicate_groups
from sklearn_advnids._threads import import_lightgbm

_PARAMETERS = {
    "learning_rate": 0.2,
    "lambda_l2": 1.0,
    # A merged row stands for many, so only its weight may limit a leaf or a bin.
    "min_data_in_leaf": 0,
    "min_data_in_bin": 1,
    "min_sum_hessian_in_leaf": 1.0,
    "bin_construct_sample_cnt": 20_000,
    "enable_bundle": False,
    "force_col_wise": True,
    "deterministic": True,
    "verbosity": -1,
}
_ROWS_FOR_THREADS = 256
_FEW_COLUMNS = 12
_SAMPLE_ROWS = 1000


@lru_cache(maxsize=32)
def _load(model: str) -> Any:
    return import_lightgbm().Booster(model_str=model)


@dataclass(eq=False, repr=False)
class Booster(Part, BaseEstimator, saved_as="booster"):
    """LightGBM on a finite matrix and the labels 0, 1, ..., which are not checked.

    Duplicate rows are merged into weights. The fitted state is LightGBM's own text
    format, so a saved model names none of its classes.
    """

    n_rounds: int = 50
    monotonic_cst: NDArray[Any] | None = None
    random_state: int | None = None

    def fit(self, X: Matrix, y: Indices) -> Self:
        """Fit the trees."""
        lightgbm = import_lightgbm()
        n_classes = int(y.max()) + 1
        groups = duplicate_groups(X) * n_classes + y
        _, rows, counts = np.unique(groups, return_index=True, return_counts=True)
        parameters = _PARAMETERS | {"objective": "binary", "seed": self.random_state}
        parameters["num_threads"] = _openmp_effective_n_threads()
        if X.shape[1] <= _FEW_COLUMNS:
            parameters["max_bin"] = 1023  # enough to tell many ports apart
        if n_classes > 2:
            parameters |= {"objective": "multiclass", "num_class": n_classes}
        if self.monotonic_cst is not None:
            parameters["monotone_constraints"] = self.monotonic_cst.tolist()
        data = lightgbm.Dataset(X[rows], y[rows], weight=counts)
        self.model_ = lightgbm.train(parameters, data, self.n_rounds).model_to_string()
        return self

    def decision_function(self, X: Matrix) -> Matrix:
        """Return the log-odds of class 1, or a score for each of several classes."""
        return self._predict(X, raw_score=True)

    def predict_proba(self, X: Matrix) -> Matrix:
        """Return class probabilities."""
        scores = self.decision_function(X)
        if scores.ndim == 2:
            return softmax(scores, axis=1)
        return expit(np.column_stack([-scores, scores]))

    def contributions(self, X: Matrix) -> Matrix:
        """Return each cell's Shapley value for the log-odds of class 1."""
        return self._predict(X, pred_contrib=True)[:, :-1]

    def _predict(self, X: Matrix, **kind: bool) -> Matrix:
        import_lightgbm()  # torch may have been loaded since the last call
        n_threads = 1 if len(X) < _ROWS_FOR_THREADS else _openmp_effective_n_threads()
        return _load(self.model_).predict(X, num_threads=n_threads, **kind)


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
        signs = monotone.astype(int) if monotone.any() else None
        member.set_params(monotonic_cst=signs)
    member.fit(values, malicious.astype(np.intp))
    if isinstance(member, Booster):
        return member, None
    sample = values[rng.permutation(len(values))[:_SAMPLE_ROWS]]
    if len(np.unique(log_odds(member, sample))) > duplicate_groups(sample).max():
        return member, None
    return member, fit_member(Booster(), values, malicious, rng, monotone)[0]


def log_odds(member: Any, values: Matrix) -> Matrix:
    """Return a member's score of each row, higher for malicious ones."""
    if hasattr(member, "decision_function"):
        return dense(member.decision_function(values))
    return logit(dense(member.predict_proba(values))[:, 1].clip(1e-15, 1 - 1e-15))
