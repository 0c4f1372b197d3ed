"""Scorers for model selection, which serve classifiers and detectors alike."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn import config_context
from sklearn.metrics import accuracy_score, roc_curve
from sklearn.utils import check_scalar, column_or_1d

from sklearn_advnids._estimator._labels import check_labelled
from sklearn_advnids._estimator._sklearn import _Scorer
from sklearn_advnids._estimator._wrappers import last_step, split_steps
from sklearn_advnids._table._cells import Mask
from sklearn_advnids.metrics._certainty import competence_score
from sklearn_advnids.metrics._detection import GAINS, LOSSES
from sklearn_advnids.metrics._detector import Detector, answers_in_signs, read_signs


def detection_at(
    should_alert: Mask, scores: Any, rate: float, sample_weight: Any = None
) -> float:
    """Return the best detection within a false-alarm rate; high scores alert first."""
    if should_alert.all() or not should_alert.any():
        raise ValueError("The test rows must hold both attacks and ordinary traffic.")
    ranks = rankdata(scores)  # which are finite
    false_alarms, detected, _ = roc_curve(
        should_alert, ranks, sample_weight=sample_weight, drop_intermediate=False
    )
    return float(detected[false_alarms <= rate].max())


class _DetectorScorer(_Scorer):
    """A scorer that asks the model what its answers mean, and which rows it knows."""

    def __init__(self, metric: Any, sign: int, benign_label: Any, **kwargs: Any):
        super().__init__(metric, sign, kwargs, "predict")
        self.benign_label = benign_label
        with config_context(enable_metadata_routing=True):
            self.set_score_request(sample_weight=True)

    def _score(self, call: Any, estimator: Any, X: Any, y: Any, **kwargs: Any) -> float:
        metric, y = self._score_func, column_or_1d(y)
        check_labelled(y)
        if metric is detection_at:
            wanted, scores = _ranking(Detector(estimator, self.benign_label, y), X, y)
            return metric(wanted, scores, **self._kwargs, **kwargs)
        if answers_in_signs(estimator):
            detector = Detector(estimator, self.benign_label)
            alerts = read_signs(call(estimator, "predict", X))
            return self._sign * metric(_should_alert(detector, X, y), alerts, **kwargs)
        if metric is competence_score:  # a fold may lack one of the classes
            proba, labels = estimator.predict_proba(X), estimator.classes_
            return metric(y, proba, labels=labels, **kwargs)
        if metric is not accuracy_score:
            kwargs["benign_label"] = Detector(estimator, self.benign_label, y).label
        return self._sign * metric(y, call(estimator, "predict", X), **kwargs)


def _should_alert(detector: Detector, X: Any, y: NDArray[Any]) -> Mask:
    """Mark the attacks or, for a novelty detector, the classes that it doesn't know."""
    if detector.benign is None and hasattr(detector.model, "classes_"):
        return ~pd.Index(y).isin(detector.model.classes_)
    return detector.read_labels(X, y)[0]


def _ranking(detector: Detector, X: Any, y: NDArray[Any]) -> tuple[Mask, NDArray[Any]]:
    """Return which rows should alert, and scores that put suspicious ones higher."""
    should_alert = _should_alert(detector, X, y)
    scores = detector.scores(X)
    if should_alert.any() or not hasattr(split_steps(detector.model)[1], "classify"):
        return should_alert, scores
    # No class is novel. The rows that the classifier calls attacks come first, the
    # most familiar at the top, and then the others from the strangest down.
    novelty_detector, rows = last_step(detector.model, X)
    classifier = Detector(novelty_detector.estimator_, detector.label, y)
    signs = np.where(classifier.alerts(rows), 1, -1)
    return classifier.read_labels(X, y)[0], signs * rankdata(-scores)


def detection_scorer(
    false_alarm_rate: float = 0.05, *, benign_label: Any = None
) -> Callable[..., float]:
    """Return a scorer of the detection rate at a fixed false-alarm rate.

    It ranks the test rows by the model's scores and sets the threshold on them, so
    candidates are compared at equal false alarms. A model's own ``alpha`` or
    ``false_alarm_rate`` therefore changes little; choose that by what you can afford.

    Classifiers and outlier detectors must tell attacks from benign rows. A novelty
    detector must tell the classes that it was not trained on from those that it was,
    on the folds of :class:`~sklearn_advnids.model_selection.LeaveOneAttackOut`.
    Ordinary folds have no such class, so there it must tell attacks from benign rows,
    by its classifier's verdict first and by novelty next.

    Parameters
    ----------
    false_alarm_rate : float, default=0.05
        The most false alarms allowed, as a share of the rows that should raise none.
    benign_label : int, str or bool, default=None
        By default the model's own, or else 0, False, or the label that reads benign.

    Returns
    -------
    scorer : callable
        For the ``scoring`` of ``GridSearchCV`` or ``cross_val_score``.

    Examples
    --------
    >>> from sklearn.ensemble import IsolationForest
    >>> from sklearn_advnids.metrics import detection_scorer
    >>> detector = IsolationForest(random_state=0).fit([[0], [1], [2], [3], [4]])
    >>> detection_scorer(0.01)(detector, [[1], [2], [2], [9]], [0, 0, 1, 1])
    0.5
    """
    check_scalar(false_alarm_rate, "false_alarm_rate", Real, min_val=0, max_val=1)
    return _DetectorScorer(detection_at, 1, benign_label, rate=false_alarm_rate)


def nids_scorers(benign_label: Any = None) -> dict[str, Callable[..., float]]:
    """Return the metrics as scorers, for the ``scoring`` of ``GridSearchCV``.

    They serve classifiers, and detectors that predict -1 for an alert. An outlier
    detector should alert on attacks, and a novelty detector on the classes that it was
    not trained on. A detector names no attack and gives no probability, so its accuracy
    is binary, and for competence it counts as sure of every answer.

    Parameters
    ----------
    benign_label : int, str or bool, default=None
        By default the model's own, or else 0, False, or the label that reads benign.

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
    gains = {"accuracy": accuracy_score, "competence": competence_score}
    gains |= {metric.__name__: metric for metric in GAINS}
    scorers: Any = {n: _DetectorScorer(m, 1, benign_label) for n, m in gains.items()}
    for metric in LOSSES:
        scorers[f"neg_{metric.__name__}"] = _DetectorScorer(metric, -1, benign_label)
    return scorers
