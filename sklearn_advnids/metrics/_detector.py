"""One way to question a fitted classifier, or a detector that predicts +1 and -1."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted

from sklearn_advnids._estimator._labels import benign_index, malicious_rows
from sklearn_advnids._estimator._wrappers import split_steps, unwrap
from sklearn_advnids._table._cells import Mask, Matrix, dense


def answers_in_signs(model: Any) -> bool:
    """Tell a detector, which predicts +1 and -1, from a classifier.

    A novelty detector has ``classes_`` too, and is known by ``score_samples``.
    """
    if isinstance(split_steps(model)[1], ClassifierMixin):
        return False
    return hasattr(model, "score_samples") or not hasattr(model, "classes_")


def read_signs(answers: NDArray[Any]) -> Mask:
    """Mark the alerts among a detector's predictions."""
    if not np.isin(answers, (1, -1)).all():
        raise ValueError(
            "The model must be a fitted classifier, or predict +1 for known rows "
            f"and -1 for alerts; it predicts {np.unique(answers)[:5].tolist()}."
        )
    return answers == -1


class Detector:
    """A fitted model, and which of its answers means benign.

    ``benign`` is the position of that answer among a classifier's classes, and None for
    an outlier detector. ``label`` is what labels call a benign row, if that is known.
    """

    def __init__(self, model: Any, benign_label: Any = None, y: Any = None) -> None:
        if model is None:
            raise TypeError("estimator must be a fitted classifier or detector.")
        if hasattr(model, "__sklearn_tags__") and not hasattr(model, "classes_"):
            check_is_fitted(model)
        if benign_label is None:
            benign_label = _own_benign_label(model)
        self.model, self.label = model, benign_label
        self.benign: Any = None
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

    def alerts(self, X: Any) -> Mask:
        """Return whether each row raises an alert."""
        answers = np.asarray(self.model.predict(X))
        return read_signs(answers) if self.benign is None else answers != self.label

    def scores(self, X: Any) -> Matrix:
        """Return a score for each row that falls as the row comes to look benign."""
        model = self.model
        if self.benign is None and hasattr(model, "score_samples"):
            return -dense(model.score_samples(X))
        if self.benign is not None and hasattr(model, "predict_proba"):
            scores = np.log(dense(model.predict_proba(X)).clip(1e-300))
        elif hasattr(model, "decision_function"):
            scores = dense(model.decision_function(X))
        else:
            return dense(self.alerts(X))
        if scores.ndim == 1:  # it is higher for the second class, or for an inlier
            return scores if self.benign == 0 else -scores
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


def split_context(model: Any) -> tuple[Any, Any]:
    """Return a Pipeline's first step if it reads rows as a stream, and the rest.

    What such a step makes of a row depends on the other rows of its batch.
    """
    inner = unwrap(model)
    if isinstance(inner, Pipeline) and hasattr(inner[0], "transform_stream"):
        return inner[0], inner[1:]
    return None, model
