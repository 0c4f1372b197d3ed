"""Gradients of fitted models, and the steps that stand in front of them."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sklearn_advnids._tables import Matrix


def unwrap(model: Any) -> Any:
    """Return the model that a wrapper hands its rows to, unchanged."""
    if isinstance(model, FrozenEstimator):
        return unwrap(model.estimator)
    inner = getattr(model, "best_estimator_", getattr(model, "_wrapped", None))
    return model if inner is None else unwrap(inner)


def _linear_gradient(model: Any, X: Any, class_index: int) -> Matrix:
    coef = dense(model.coef_)
    if len(model.classes_) == 2:
        return np.tile(coef[0] if class_index else -coef[0], (X.shape[0], 1))
    others = np.delete(model.decision_function(X), class_index, axis=1)
    return coef[class_index] - softmax(others, axis=1) @ np.delete(coef, class_index, 0)


def split_model(model: Any) -> tuple[list[Any], Any]:
    """Return a model's transformers, and the ``input_gradient`` of its last step.

    The latter is None unless that step has the method or is linear.
    """
    front, model = [], unwrap(model)
    while isinstance(model, Pipeline):
        *steps, last = (step for _, step in model.steps)
        front += [step for step in steps if hasattr(step, "transform")]
        model = unwrap(last)
    if hasattr(model, "input_gradient"):
        return front, model.input_gradient
    # SVC's coefficients are for pairs of classes, which only matters beyond two.
    is_linear = hasattr(model, "coef_") and hasattr(model, "decision_function")
    if is_linear and (len(model.classes_) == 2 or not hasattr(model, "dual_coef_")):
        return front, partial(_linear_gradient, model)
    return front, None


def dense(X: Any) -> Matrix:
    """Return a sparse matrix, a frame or an array as an array of float64."""
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)
