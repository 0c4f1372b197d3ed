"""One way to question a fitted classifier, or a detector that predicts +1 and -1."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
)

from sklearn_advnids._estimator._labels import benign_index, malicious_rows
from sklearn_advnids._estimator._wrappers import split_steps, unwrap
from sklearn_advnids._table._cells import Matrix, dense

Mask = NDArray[np.bool_]


def answers_in_signs(model: Any) -> bool:
    """Tell a detector, which predicts +1 and -1, from a classifier.

    A novelty detector has ``classes_`` too, and is known by ``score_samples``.
    """
    if isinstance(split_steps(model)[1], ClassifierMixin):
        return False
    return hasattr(model, "score_samples") or not hasattr(model, "classes_")


class Detector:
    """A fitted model, and which of its answers means benign.

    ``benign`` is the position of that answer among a classifier's classes, and None for
    an outlier detector. ``label`` is what labels call a benign row, if that is known.
    """

    def __init__(self, model: Any, benign_label: Any = None, y: Any = None) -> None:
        if model is None:
            raise TypeError(
                "estimator must be a fitted classifier or outlier detector."
            )
        if hasattr(model, "__sklearn_tags__") and not hasattr(model, "classes_"):
            check_is_fitted(model)
        if benign_label is None:
            benign_label = _own_benign_label(model)
        self.model, self.label = model, benign_label
        self._steps, self._last = _stages(model)
        self.benign: int | None = None
        if not answers_in_signs(model):
            self.benign = benign_index(model.classes_, benign_label, y)
            self.label = np.asarray(model.classes_).tolist()[self.benign]

    def threat_model(self, given: Any) -> Any:
        """Return the given threat model, or else the model's own."""
        for owner in _owners(self.model):
            own = getattr(owner, "threat_model_", getattr(owner, "threat_model", None))
            if found := given or own:
                return found
        raise ValueError("Pass a threat_model, since the estimator has none.")

    def read_labels(self, X: Any, y: Any) -> tuple[Mask, Mask]:
        """Mark the malicious rows and the benign ones; an unlabelled row is neither."""
        y = column_or_1d(y)
        check_consistent_length(X, y)
        labelled = ~pd.isna(y)
        labels, benign = y[labelled], self.label
        classes = np.asarray([] if self.benign is None else self.model.classes_)
        if benign is None and set(pd.unique(labels)) - {1} == {-1}:
            benign = 1  # the labels are spelt as the detector's own answers
        malicious = labelled.copy()
        if labelled.any():
            malicious[labelled] = malicious_rows(labels, labels, benign, classes)
        return malicious, labelled & ~malicious

    def features(self, X: Any) -> Any:
        """Return the rows as the model's last stage gets them.

        Making these is most of the work, so a score and a verdict share them.
        """
        for step in self._steps:
            X = step(X)
        return X

    def alerts(self, features: Any) -> Mask:
        """Return whether each row raises an alert."""
        return self.read_answers(np.asarray(self._last.predict(features)))

    def read_answers(self, answers: NDArray[Any]) -> Mask:
        """Mark the alerts among the model's predictions."""
        if self.benign is not None:
            return answers != self.label
        if not np.isin(answers, (1, -1)).all():
            raise TypeError(
                "estimator must be a fitted classifier, or predict +1 for ordinary "
                f"rows and -1 for alerts; it predicts {np.unique(answers)[:3]}."
            )
        return answers == -1

    def scores(self, features: Any) -> Matrix:
        """Return a score for each row that falls as the row comes to look benign."""
        model = self._last
        if self.benign is None:
            for method in ("score_samples", "decision_function"):
                if hasattr(model, method):
                    return -dense(getattr(model, method)(features))
            return dense(self.alerts(features))
        if hasattr(model, "predict_proba"):
            scores = np.log(dense(model.predict_proba(features)).clip(1e-300))
        elif hasattr(model, "decision_function"):
            scores = dense(model.decision_function(features))
            if scores.ndim == 1:
                scores = np.column_stack([-scores, scores])
        else:
            return dense(self.alerts(features))
        others = np.delete(scores, self.benign, axis=1)
        return others.max(axis=1) - scores[:, self.benign]


def _own_benign_label(model: Any) -> Any:
    """Return the label that a model took for benign, or was told to, if any."""
    for owner in _owners(model):
        if hasattr(owner, "benign_index_"):
            return owner.classes_.tolist()[owner.benign_index_]
        if (label := getattr(owner, "benign_label", None)) is not None:
            return label
    return None


def _owners(model: Any) -> list[Any]:
    """Return the estimators whose settings speak for a model, the outermost first."""
    return [model, unwrap(model), split_steps(model)[1]]


def _stages(model: Any) -> tuple[list[Callable[[Any], Any]], Any]:
    """Return the functions that a model applies in turn, and the estimator after them.

    A subclass of Pipeline stays whole, since it may predict in a way of its own.
    """
    if type(model) is Pipeline:
        *front, last = (step for _, step in model.steps)
        steps, last = _stages(last)
        return [s.transform for s in front if hasattr(s, "transform")] + steps, last
    if "_votes" in vars(type(model)):  # SoftStackingClassifier, but no subclass
        return [model._votes], model.final_estimator_
    return [], model


def split_context(model: Any) -> tuple[Any, Any]:
    """Return a Pipeline's first step if it reads rows as a stream, and the rest.

    What such a step makes of a row depends on the other rows of its batch.
    """
    inner = unwrap(model)
    if isinstance(inner, Pipeline) and hasattr(inner[0], "transform_stream"):
        return inner[0], inner[1:]
    return None, model
