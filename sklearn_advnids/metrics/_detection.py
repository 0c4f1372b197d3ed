"""Rates that tell benign rows from attacks, whatever the number of attack classes."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import unique_labels

from sklearn_advnids._estimator._labels import benign_index, check_labelled, find_benign
from sklearn_advnids._estimator._sklearn import check_weights
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids.metrics._certainty import competence_score


def _benign_position(
    labels: NDArray[Any], benign_label: Any, y_true: NDArray[Any]
) -> int | None:
    """Find the benign label. Unlike a training set, scored rows may all be attacks."""
    if find_benign(labels, benign_label) is not None:
        return benign_index(labels, benign_label, y_true)
    if benign_label is not None:
        warn(
            f"benign_label={benign_label!r} is not among the labels {labels.tolist()}, "
            "so every row counts as an attack.",
        )
    elif len(labels) > 1:
        raise ValueError(
            f"Cannot tell which of the labels {labels.tolist()} is benign. Set "
            "benign_label to choose."
        )
    return None


def _rates(
    names: list[str], y_true: Any, y_pred: Any, benign_label: Any, sample_weight: Any
) -> list[float]:
    """Return the named metrics, or 0 with a warning for one that no row defines."""
    columns = column_or_1d(y_true), column_or_1d(y_pred)
    check_consistent_length(*columns)
    weights = check_weights(sample_weight, columns[0], ensure_non_negative=True)
    factorized = [pd.factorize(column) for column in columns]
    if any(codes.min(initial=0) < 0 for codes, _ in factorized):
        check_labelled(columns[0], "y_true")
        check_labelled(columns[1], "y_pred")
    truths, answers = (set(seen.tolist()) for _, seen in factorized)
    if answers - {1} == {-1} and benign_label not in truths & {1, -1}:
        raise ValueError(
            "y_pred holds only +1 and -1, like a detector's answers, which are no "
            "labels. Compare y_true != benign with y_pred == -1, or use nids_scorers. "
            "If they are labels, set benign_label to one of them."
        )
    # Each label twice: scikit-learn warns of a target whose values are mostly unique.
    labels = unique_labels(*(seen.repeat(2) for _, seen in factorized))
    true, predicted = (labels.searchsorted(seen)[codes] for codes, seen in factorized)
    benign = _benign_position(labels, benign_label, columns[0])
    attack, alert = true != benign, predicted != benign
    outcome = 2 * attack + alert + (attack & (true == predicted))
    # A misnamed attack is called another attack, and a named one what it is.
    passed, false_alarms, missed, misnamed, named = np.bincount(outcome, weights, 5)
    detected, total = named + misnamed, weights.sum()
    attacks, alerts = detected + missed, detected + false_alarms
    fractions = {
        "accuracy": (passed + named, total, "row"),
        "binary_accuracy": (passed + detected, total, "row"),
        "binary_f1": (2 * detected, attacks + alerts, "attack or alert"),
        "detection_rate": (detected, attacks, "attack"),
        "false_alarm_rate": (false_alarms, false_alarms + passed, "benign row"),
        "false_omission_rate": (missed, missed + passed, "row predicted benign"),
        "misclassified_positive_rate": (misnamed, detected, "detected attack"),
    }
    return [_share(name, *fractions[name]) for name in names]


def _share(name: str, part: float, whole: float, needs: str) -> float:
    if not whole:
        message = f"{name} is undefined, and set to 0, because there is no {needs}."
        warn(message, UndefinedMetricWarning)
    return float(part / whole) if whole else 0.0


def _rate(name: str, *arguments: Any) -> float:
    return _rates([name], *arguments)[0]


def binary_accuracy(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    benign_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the share of rows rightly called benign or an attack of any kind.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels.
    y_pred : array-like of shape (n_samples,)
        Predicted labels.
    benign_label : int, str or bool, default=None
        By default 0, False, or the label that reads as benign; with none of them it is
        required. Every other label is an attack.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.

    Returns
    -------
    score : float
        From 0 to 1; higher is better.

    Examples
    --------
    >>> from sklearn_advnids.metrics import binary_accuracy
    >>> y_true = ["benign", "benign", "dos", "dos", "scan"]
    >>> binary_accuracy(y_true, ["benign", "dos", "benign", "dos", "dos"])
    0.6
    """
    return _rate("binary_accuracy", y_true, y_pred, benign_label, sample_weight)


def binary_f1(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    benign_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the F1 score of attacks, all kinds taken as one.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels.
    y_pred : array-like of shape (n_samples,)
        Predicted labels.
    benign_label : int, str or bool, default=None
        By default 0, False, or the label that reads as benign; with none of them it is
        required. Every other label is an attack.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.

    Returns
    -------
    score : float
        From 0 to 1; higher is better.

    Examples
    --------
    >>> from sklearn_advnids.metrics import binary_f1
    >>> y_true = ["benign", "benign", "dos", "dos", "scan"]
    >>> binary_f1(y_true, ["benign", "dos", "benign", "dos", "dos"])
    0.66...
    """
    return _rate("binary_f1", y_true, y_pred, benign_label, sample_weight)


def detection_rate(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    benign_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the share of attacks that are called an attack of any kind.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels.
    y_pred : array-like of shape (n_samples,)
        Predicted labels.
    benign_label : int, str or bool, default=None
        By default 0, False, or the label that reads as benign; with none of them it is
        required. Every other label is an attack.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.

    Returns
    -------
    score : float
        From 0 to 1; higher is better.

    Examples
    --------
    >>> from sklearn_advnids.metrics import detection_rate
    >>> y_true = ["benign", "benign", "dos", "dos", "scan"]
    >>> detection_rate(y_true, ["benign", "dos", "benign", "dos", "dos"])
    0.66...
    """
    return _rate("detection_rate", y_true, y_pred, benign_label, sample_weight)


def false_alarm_rate(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    benign_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the share of benign rows that are called an attack.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels.
    y_pred : array-like of shape (n_samples,)
        Predicted labels.
    benign_label : int, str or bool, default=None
        By default 0, False, or the label that reads as benign; with none of them it is
        required. Every other label is an attack.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.

    Returns
    -------
    score : float
        From 0 to 1; lower is better.

    Examples
    --------
    >>> from sklearn_advnids.metrics import false_alarm_rate
    >>> y_true = ["benign", "benign", "dos", "dos", "scan"]
    >>> false_alarm_rate(y_true, ["benign", "dos", "benign", "dos", "dos"])
    0.5
    """
    return _rate("false_alarm_rate", y_true, y_pred, benign_label, sample_weight)


def false_omission_rate(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    benign_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the share of attacks among the rows that are called benign.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels.
    y_pred : array-like of shape (n_samples,)
        Predicted labels.
    benign_label : int, str or bool, default=None
        By default 0, False, or the label that reads as benign; with none of them it is
        required. Every other label is an attack.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.

    Returns
    -------
    score : float
        From 0 to 1; lower is better.

    Examples
    --------
    >>> from sklearn_advnids.metrics import false_omission_rate
    >>> y_true = ["benign", "benign", "dos", "dos", "scan"]
    >>> false_omission_rate(y_true, ["benign", "dos", "benign", "dos", "dos"])
    0.5
    """
    return _rate("false_omission_rate", y_true, y_pred, benign_label, sample_weight)


def misclassified_positive_rate(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    benign_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the share of detected attacks that are given the wrong kind.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels.
    y_pred : array-like of shape (n_samples,)
        Predicted labels.
    benign_label : int, str or bool, default=None
        By default 0, False, or the label that reads as benign; with none of them it is
        required. Every other label is an attack.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.

    Returns
    -------
    score : float
        From 0 to 1; lower is better.

    Examples
    --------
    >>> from sklearn_advnids.metrics import misclassified_positive_rate
    >>> y_true = ["benign", "benign", "dos", "dos", "scan"]
    >>> misclassified_positive_rate(y_true, ["benign", "dos", "benign", "dos", "dos"])
    0.5
    """
    name = "misclassified_positive_rate"
    return _rate(name, y_true, y_pred, benign_label, sample_weight)


GAINS = (binary_accuracy, binary_f1, detection_rate)
LOSSES = (false_alarm_rate, false_omission_rate, misclassified_positive_rate)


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
        By default 0, False, or the label that reads as benign.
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
    names = ["accuracy", *(metric.__name__ for metric in GAINS + LOSSES)]
    values = _rates(names, y_true, y_pred, benign_label, sample_weight)
    report = pd.Series(values, names)
    if proba is not None:
        report["competence"] = competence_score(
            y_true, proba, labels=labels, sample_weight=sample_weight
        )
    return report
