"""Rates that tell benign rows from attacks, whatever the number of attack classes."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import unique_labels

from sklearn_advnids._estimator._labels import benign_index, check_labelled, find_benign
from sklearn_advnids._estimator._sklearn import _check_sample_weight
from sklearn_advnids._estimator._warnings import warn


class Outcomes(NamedTuple):
    """The summed weight of the rows with each outcome."""

    passed: float  # benign, and called benign
    false_alarms: float
    missed: float
    misnamed: float  # an attack, called another attack
    named: float  # an attack, called what it is

    @property
    def detected(self) -> float:
        return self.named + self.misnamed

    def rate(self, name: str) -> float:
        """Return the named metric, or 0 with a warning where no row defines it."""
        attacks, total = self.detected + self.missed, sum(self)
        numerator, denominator, needs = {
            "accuracy": (self.passed + self.named, total, "row"),
            "binary_accuracy": (self.passed + self.detected, total, "row"),
            "detection_rate": (self.detected, attacks, "attack"),
            "false_alarm_rate": (
                self.false_alarms,
                self.false_alarms + self.passed,
                "benign row",
            ),
            "binary_f1": (
                2 * self.detected,
                attacks + self.detected + self.false_alarms,
                "attack or alert",
            ),
            "false_omission_rate": (
                self.missed,
                self.missed + self.passed,
                "row predicted benign",
            ),
            "misclassified_positive_rate": (
                self.misnamed,
                self.detected,
                "detected attack",
            ),
        }[name]
        if denominator:
            return numerator / denominator
        warn(
            f"{name} is undefined, and set to 0, because there is no {needs}.",
            UndefinedMetricWarning,
        )
        return 0.0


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


def count_outcomes(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    benign_label: Any,
    sample_weight: ArrayLike | None,
) -> Outcomes:
    """Check a metric's arguments, and count the outcomes."""
    columns = column_or_1d(y_true), column_or_1d(y_pred)
    check_consistent_length(*columns)
    weights = _check_sample_weight(sample_weight, columns[0], ensure_non_negative=True)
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
    return Outcomes(*np.bincount(outcome, weights, minlength=5).tolist())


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
        By default 0, False, or the label that reads normal or benign. Every other
        label is an attack.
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
    outcomes = count_outcomes(y_true, y_pred, benign_label, sample_weight)
    return outcomes.rate("binary_accuracy")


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
        By default 0, False, or the label that reads normal or benign. Every other
        label is an attack.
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
    outcomes = count_outcomes(y_true, y_pred, benign_label, sample_weight)
    return outcomes.rate("binary_f1")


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
        By default 0, False, or the label that reads normal or benign. Every other
        label is an attack.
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
    outcomes = count_outcomes(y_true, y_pred, benign_label, sample_weight)
    return outcomes.rate("detection_rate")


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
        By default 0, False, or the label that reads normal or benign. Every other
        label is an attack.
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
    outcomes = count_outcomes(y_true, y_pred, benign_label, sample_weight)
    return outcomes.rate("false_alarm_rate")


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
        By default 0, False, or the label that reads normal or benign. Every other
        label is an attack.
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
    outcomes = count_outcomes(y_true, y_pred, benign_label, sample_weight)
    return outcomes.rate("false_omission_rate")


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
        By default 0, False, or the label that reads normal or benign. Every other
        label is an attack.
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
    outcomes = count_outcomes(y_true, y_pred, benign_label, sample_weight)
    return outcomes.rate("misclassified_positive_rate")
