"""How sure a classifier is, and whether it is sure of the right rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from sklearn_advnids._estimator._sklearn import check_weights
from sklearn_advnids._estimator._wrappers import last_step


def _check_proba(proba: ArrayLike, allow_nd: bool) -> NDArray[np.float64]:
    values = check_array(
        proba, dtype=np.float64, ensure_2d=False, allow_nd=allow_nd, input_name="proba"
    )
    if values.ndim == 1:
        values = np.column_stack([1 - values, values])
    if values.shape[-1] < 2:
        raise ValueError("proba needs a column for each of at least two classes.")
    if values.min() < -1e-6 or values.max() > 1 + 1e-6:
        raise ValueError("proba must hold probabilities, from 0 to 1, not logits.")
    return values


def _margin(proba: NDArray[np.float64]) -> NDArray[np.float64]:
    # Class by class: np.partition is slow along so short an axis.
    top, second = np.zeros((2, *proba.shape[:-1]))
    for column in np.moveaxis(proba, -1, 0):
        np.maximum(second, np.minimum(top, column), out=second)
        np.maximum(top, column, out=top)
    return top - second


def certainty_score(proba: ArrayLike) -> NDArray[np.float64]:
    """Return each row's top probability less its runner-up.

    Parameters
    ----------
    proba : array-like of shape (..., n_samples, n_classes) or (n_samples,)
        Class probabilities, perhaps for several posterior draws. One dimension is read
        as the probability of the second of two classes.

    Returns
    -------
    certainty : ndarray of shape (..., n_samples)
        From 0, a tie, to 1.

    Examples
    --------
    >>> from sklearn_advnids.metrics import certainty_score
    >>> certainty_score([[0.7, 0.2, 0.1], [0.4, 0.4, 0.2]])
    array([0.5, 0. ])
    """
    return _margin(_check_proba(proba, allow_nd=True))


def certainty(
    estimator: Any, X: ArrayLike, *, per_draw: bool = False
) -> NDArray[np.float64]:
    """Return how sure a fitted model is of each row, through any steps around it.

    Parameters
    ----------
    estimator : fitted classifier, novelty detector, Pipeline or search
        A classifier needs ``predict_proba``. A novelty detector answers for the
        classifier in it.
    X : array-like of shape (n_samples, n_features)
        Rows, as ``estimator`` takes them.
    per_draw : bool, default=False
        Whether to give a Bayesian classifier's certainty under each posterior draw.

    Returns
    -------
    certainty : ndarray of shape (n_samples,) or (n_draws, n_samples)
        The top probability less the runner-up, from 0, a tie, to 1.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_advnids.metrics import certainty
    >>> model = make_pipeline(GaussianNB()).fit([[0], [1], [4], [5]], [0, 0, 1, 1])
    >>> certainty(model, [[0], [2.5]]).round(2)
    array([1., 0.])
    """
    last, rows = last_step(estimator, X)
    if hasattr(last, "classify"):
        return certainty(last.estimator_, rows, per_draw=per_draw)
    predict = last.predict_proba_samples if per_draw else last.predict_proba
    return certainty_score(predict(rows))


def _column_labels(y_true: NDArray[Any], n_columns: int, labels: Any) -> NDArray[Any]:
    if labels is None:
        labels = np.unique(y_true)
        if len(labels) < n_columns and np.isin(labels, range(n_columns)).all():
            labels = range(n_columns)
    if len(labels) != n_columns:
        raise ValueError(
            f"proba has {n_columns} columns, but there are {len(labels)} labels. Pass "
            "labels=classifier.classes_."
        )
    return np.asarray(labels)


def competence_score(
    y_true: ArrayLike,
    proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the certainty of right predictions less that of wrong ones, per row.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels. Benign rows count like any others.
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        Class probabilities, as in :func:`certainty_score`.
    labels : array-like of shape (n_classes,), default=None
        The label of each column. By default, the sorted labels of ``y_true`` or, where
        those are too few and are column numbers, the column numbers.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.

    Returns
    -------
    competence : float
        From -1, sure and always wrong, to 1, sure and always right.

    Examples
    --------
    >>> from sklearn_advnids.metrics import competence_score
    >>> competence_score([0, 1], [[1.0, 0.0], [0.75, 0.25]])
    0.25
    """
    truth, values = column_or_1d(y_true), _check_proba(proba, allow_nd=False)
    check_consistent_length(truth, values)
    predicted = _column_labels(truth, values.shape[1], labels)[values.argmax(axis=1)]
    signed = np.where(predicted == truth, 1, -1) * _margin(values)
    return float(np.average(signed, weights=check_weights(sample_weight, truth)))
