"""The gradient boosting behind RobustFlowClassifier's members."""

from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator

from sklearn_advnids._estimator._sklearn import _openmp_effective_n_threads
from sklearn_advnids._estimator._threads import import_lightgbm
from sklearn_advnids._table._cells import Indices, Matrix
from sklearn_advnids._table._rows import duplicate_groups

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


@lru_cache(maxsize=32)
def _load(model: str) -> Any:
    return import_lightgbm().Booster(model_str=model)


class Booster(BaseEstimator):
    """LightGBM on a finite matrix and the labels 0, 1, ..., which are not checked.

    Duplicate rows are merged into weights. The fitted state is LightGBM's own text
    format, so a saved model names none of its classes.
    """

    def __init__(
        self,
        n_rounds: int = 50,
        monotonic_cst: NDArray[Any] | None = None,
        random_state: int | None = None,
    ) -> None:
        self.n_rounds = n_rounds
        self.monotonic_cst = monotonic_cst
        self.random_state = random_state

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
