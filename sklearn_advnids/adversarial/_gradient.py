"""Gradients of fitted models by their input."""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from sklearn_advnids._estimator._wrappers import split_steps
from sklearn_advnids._table._cells import Matrix, dense


def _linear_gradient(model: Any, X: Any, class_index: int) -> Matrix:
    coef = dense(model.coef_)
    if len(model.classes_) == 2:
        return np.tile(coef[0] if class_index else -coef[0], (X.shape[0], 1))
    others = np.delete(model.decision_function(X), class_index, axis=1)
    return coef[class_index] - softmax(others, axis=1) @ np.delete(coef, class_index, 0)


def gradient_of(model: Any) -> Any:
    """Return the ``input_gradient`` of a model's last step.

    It is None unless that step has the method or is linear.
    """
    _, last = split_steps(model)
    if hasattr(last, "input_gradient"):
        return last.input_gradient
    # SVC's coefficients are for pairs of classes, which only matters beyond two.
    is_linear = all(
        hasattr(last, a) for a in ("coef_", "classes_", "decision_function")
    )
    if is_linear and (len(last.classes_) == 2 or not hasattr(last, "dual_coef_")):
        return partial(_linear_gradient, last)
    return None
