"""Reach and fit the estimator inside Pipelines, searches and other wrappers."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from sklearn_advnids._saving import SavedState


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


def fit_arguments(model: Any, name: str, value: Any) -> dict[str, Any]:
    """Return the arguments of ``fit`` that give ``value`` to each step with a ``name``.

    There are none unless the last step has one. A step that has declined it with
    ``set_fit_request`` gets None.
    """
    if isinstance(model, GridSearchCV | RandomizedSearchCV | EncodedLabelClassifier):
        return fit_arguments(model.estimator, name, value)
    if isinstance(model, Pipeline):
        found = {key: fit_arguments(step, name, value) for key, step in model.steps}
        flat = {f"{step}__{k}": v for step in found for k, v in found[step].items()}
        return flat if found[model.steps[-1][0]] else {}
    if not (has_fit_parameter(model, name) or name in getattr(model, "_fit_takes", ())):
        return {}
    stated = getattr(model, "_metadata_request", None)
    return {name: None if stated and stated.fit.requests.get(name) is False else value}


def fit_classifier(model: Any, X: Any, y: NDArray[Any], **params: Any) -> Any:
    """Return a fitted classifier that answers in the labels ``y``.

    No tag says that a classifier takes only the labels 0 to k - 1, so one that refuses
    ``y`` is tried on those. ``params`` come from :func:`fit_arguments`.
    """
    with config_context(enable_metadata_routing=False):
        try:
            return model.fit(X, y, **params)
        except ValueError:
            classes, encoded = np.unique(y).tolist(), _with_encoded_labels(model)
            if encoded is None or classes == list(range(len(classes))):
                raise
            return encoded.fit(X, y, **params)


def _with_encoded_labels(model: Any) -> Any:
    """Wrap the last step, or return None if a parameter of it refers to the labels."""
    if isinstance(model, Pipeline):
        last = _with_encoded_labels(model[-1])
        return last and clone(model).set_params(**{model.steps[-1][0]: last})
    for key, value in model.get_params().items():
        if key.endswith("benign_label") or ("class_weight" in key and value):
            return None
    return EncodedLabelClassifier(model)


class EncodedLabelClassifier(SavedState, ClassifierMixin, BaseEstimator):
    """Give any labels to a classifier that takes only 0 to k - 1, as XGBoost does.

    This package's estimators wrap such a classifier themselves. Every method and
    attribute not listed here, such as ``predict_proba``, is the classifier's own.

    Parameters
    ----------
    estimator : classifier
        It is cloned, and fitted on each label's position in ``classes_``.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone.
    classes_ : ndarray of shape (n_classes,)
        The class labels.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_advnids.ensemble import EncodedLabelClassifier
    >>> model = EncodedLabelClassifier(GaussianNB()).fit([[0], [5]], ["dos", "scan"])
    >>> model.predict([[4]]).tolist(), model.estimator_.predict([[4]]).tolist()
    (['scan'], [1])
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: ArrayLike, y: ArrayLike, **fit_params: Any) -> Self:
        """Fit a clone of the classifier on the numbered labels.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, as the classifier takes them.
        y : array-like of shape (n_samples,)
            Class labels.
        **fit_params : dict
            Passed to the classifier's ``fit``.

        Returns
        -------
        self : object
            The fitted wrapper.
        """
        classes, codes = np.unique(y, return_inverse=True)
        self.estimator_ = clone(self.estimator).fit(X, codes, **fit_params)
        self.classes_ = classes
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict the class of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, as the classifier takes them.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            Class labels.
        """
        return self.classes_[self.estimator_.predict(X)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(vars(self).get("estimator_", vars(self).get("estimator")), name)
