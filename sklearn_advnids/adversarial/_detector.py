"""One way to question a fitted classifier, or a detector that predicts +1 and -1."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_outlier_detector
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
)

from sklearn_advnids._estimator._labels import benign_index, malicious_rows
from sklearn_advnids._estimator._wrappers import split_steps, unwrap
from sklearn_advnids._table._cells import Matrix, dense
from sklearn_advnids.adversarial._rules import Mask
from sklearn_advnids.adversarial._threat_model import ThreatModel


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
        has_tags = hasattr(model, "__sklearn_tags__")
        if has_tags and not hasattr(model, "classes_"):
            check_is_fitted(model)
        self.model, self.label = model, benign_label
        self._steps, self._last = _stages(model)
        self.benign: int | None = None
        if hasattr(model, "classes_") and not (has_tags and is_outlier_detector(model)):
            if benign_label is None:
                benign_label = getattr(split_steps(model)[1], "benign_label", None)
            self.benign = benign_index(model.classes_, benign_label, y)
            self.label = np.asarray(model.classes_).tolist()[self.benign]

    def threat_model(self, given: ThreatModel | None) -> ThreatModel:
        """Return the given threat model, or else the model's own."""
        for owner in (self.model, unwrap(self.model), split_steps(self.model)[1]):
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
        answers = np.asarray(self._last.predict(features))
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
            for method in ("decision_function", "score_samples"):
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
