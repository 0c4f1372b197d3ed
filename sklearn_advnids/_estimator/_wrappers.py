"""Reach the estimator inside Pipelines, searches and other wrappers."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter


def unwrap(model: Any) -> Any:
    """Return the model that a fitted wrapper hands its rows to, unchanged."""
    if isinstance(model, FrozenEstimator):
        return unwrap(model.estimator)
    inner = getattr(model, "best_estimator_", getattr(model, "_wrapped", None))
    return model if inner is None else unwrap(inner)


def split_steps(model: Any) -> tuple[list[Any], Any]:
    """Return a fitted model's transformers, and the estimator that comes after them."""
    front, model = [], unwrap(model)
    while isinstance(model, Pipeline):
        *steps, last = (step for _, step in model.steps)
        front += [step for step in steps if hasattr(step, "transform")]
        model = unwrap(last)
    return front, model


def last_step(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the estimator at the end of a fitted model, and ``X`` as it gets there."""
    front, last = split_steps(model)
    for step in front:
        X = step.transform(X)
    return last, X


def fit_parameter(model: Any, name: str) -> str | None:
    """Return the argument of ``fit`` that reaches the last step as ``name``, if any.

    It is spelled as Pipelines take it while metadata routing is off.
    """
    if isinstance(model, Pipeline):
        step, last = model.steps[-1]
        inner = fit_parameter(last, name)
        return inner and f"{step}__{inner}"
    return name if has_fit_parameter(model, name) else None
