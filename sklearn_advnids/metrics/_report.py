"""All the metrics at once: as a report, and as scorers for model selection."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import get_scorer, make_scorer

from sklearn_advnids.metrics._certainty import competence_score
from sklearn_advnids.metrics._detection import (
    binary_accuracy,
    binary_f1,
    count_outcomes,
    detection_rate,
    false_alarm_rate,
    false_omission_rate,
    misclassified_positive_rate,
)

_GAINS = (binary_accuracy, binary_f1, detection_rate)
_LOSSES = (false_alarm_rate, false_omission_rate, misclassified_positive_rate)


def nids_report(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    proba: ArrayLike | None = None,
    *,
    labels: ArrayLike | None = None,
    benign_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> pd.Series:
    """Return every metric of this module, by name.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels.
    y_pred : array-like of shape (n_samples,)
        Predicted labels.
    proba : array-like of shape (n_samples, n_classes), default=None
        Class probabilities. With them the report includes competence.
    labels : array-like of shape (n_classes,), default=None
        The label of each column of ``proba``, as in :func:`competence_score`.
    benign_label : int, str or bool, default=None
        By default 0, False, or the label that reads normal or benign.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.

    Returns
    -------
    report : pandas.Series
        Several models' reports make a table with ``pandas.DataFrame({name: report})``.

    Examples
    --------
    >>> from sklearn_advnids.metrics import nids_report
    >>> nids_report([0, 0, 1, 1, 2], [0, 1, 0, 1, 1]).round(2)
    accuracy                       0.40
    binary_accuracy                0.60
    binary_f1                      0.67
    detection_rate                 0.67
    false_alarm_rate               0.50
    false_omission_rate            0.50
    misclassified_positive_rate    0.50
    dtype: float64
    """
    outcomes = count_outcomes(y_true, y_pred, benign_label, sample_weight)
    names = ["accuracy", *(metric.__name__ for metric in _GAINS + _LOSSES)]
    report = {name: outcomes.rate(name) for name in names}
    if proba is not None:
        report["competence"] = competence_score(
            y_true, proba, labels=labels, sample_weight=sample_weight
        )
    return pd.Series(report)


def _competence_scorer(
    estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> float:
    # A fold may lack a class, so the columns' labels must come from the estimator.
    proba, labels = estimator.predict_proba(X), estimator.classes_
    return competence_score(y, proba, labels=labels, sample_weight=sample_weight)


def nids_scorers(benign_label: Any = None) -> dict[str, Callable[..., float]]:
    """Return the metrics as scorers, for the ``scoring`` of ``GridSearchCV``.

    Parameters
    ----------
    benign_label : int, str or bool, default=None
        By default 0, False, or the label that reads normal or benign.

    Returns
    -------
    scorers : dict of str to callable
        Pass one, or all. The names are those of :func:`nids_report`; rates of errors
        are negated and begin with ``neg_``, so that higher is always better.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import cross_val_score
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_advnids.metrics import nids_scorers
    >>> X, y = load_iris(return_X_y=True)
    >>> cross_val_score(GaussianNB(), X, y, scoring=nids_scorers()["binary_f1"])
    array([1., 1., 1., 1., 1.])
    """
    scorers = {"accuracy": get_scorer("accuracy"), "competence": _competence_scorer}
    for metric in _GAINS:
        scorers[metric.__name__] = make_scorer(metric, benign_label=benign_label)
    for metric in _LOSSES:
        scorers[f"neg_{metric.__name__}"] = make_scorer(
            metric, greater_is_better=False, benign_label=benign_label
        )
    return scorers
