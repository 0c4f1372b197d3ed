"""What the detectors that wrap a classifier share: the split, and naming classes."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.pipeline import make_pipeline
from sklearn.utils import Tags, check_consistent_length, column_or_1d, get_tags

from sklearn_advnids._calibration import (
    automatic_share,
    even_out,
    first_copies,
    hold_out,
    number_groups,
)
from sklearn_advnids._estimator._fitting import configured_clone, draw_seed, fit_method
from sklearn_advnids._estimator._labels import encode_labels
from sklearn_advnids._estimator._sklearn import HasMethods, StrOptions
from sklearn_advnids._table._columns import is_frame
from sklearn_advnids._table._rows import duplicate_groups, take_rows
from sklearn_advnids._table._validation import (
    check_fit_input,
    check_numbers,
    check_predict_input,
)
from sklearn_advnids.neural import HMCBayesianClassifier
from sklearn_advnids.ood._base import FRACTION, BaseDetector
from sklearn_advnids.preprocessing._flow import FlowPreprocessor

_MIN_PAYLOAD_BYTES = 32


def holds_payloads(X: Any) -> bool:
    """Tell whether a table is wide, and of bytes that are more than small counts."""
    values = np.asarray(X)
    return bool(
        values.dtype.kind in "iuf"
        and values.shape[1] >= _MIN_PAYLOAD_BYTES
        and values.min() >= 0
        and 32 <= values.max() <= 255
        and (values.dtype.kind != "f" or (values == values.round()).all())
    )


def _default_classifier(detector: Any, X: Any) -> Any:
    """Return the Bayesian network, after what a frame of raw flows needs."""
    try:
        values = check_numbers(detector, X)
    except (TypeError, ValueError):  # text, missing values or infinity
        if not is_frame(X):
            raise
        return make_pipeline(FlowPreprocessor(), HMCBayesianClassifier())
    if not is_frame(X) or holds_payloads(values):
        return HMCBayesianClassifier()
    # It changes none of these rows, but later flows may have a missing value.
    fill = FlowPreprocessor(drop=None, keep=[*range(X.shape[1])], max_correlation=None)
    return make_pipeline(fill, HMCBayesianClassifier())


class LabelledDetector(BaseDetector):
    """Fits a classifier on some rows, and calibrates a score on the others.

    A detector supplies a score from 0 to 1, higher for known rows. It needs labels,
    which scikit-learn's outlier detectors do without, so it is not an ``OutlierMixin``.
    """

    _rate_parameter = "alpha"
    _lowest_score = 0.0
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "estimator": [HasMethods(["fit", "predict_proba"]), None],
        "alpha": [FRACTION],
        "calibration_size": [FRACTION, StrOptions({"auto"})],
        "random_state": ["random_state"],
    }

    @abstractmethod
    def _fit_reference(
        self, X: Any, y: NDArray[Any], rows: NDArray[np.intp], held: NDArray[np.intp]
    ) -> None:
        """Learn what known rows look like from the distinct, shuffled ``rows``."""

    @fit_method
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the classifier on most rows, and calibrate on the others.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Known traffic, in any form that the classifier takes. No calibration row is
            a copy of a training row.
        y : array-like of shape (n_samples,)
            Its classes, benign included.
        groups : array-like of shape (n_samples,), default=None
            The flow, session or host of each row. A group stays on one side, and one
            that is held out gives at most ten rows, or as many as the median group.

        Returns
        -------
        self : object
            The fitted detector.
        """
        table, labels = check_fit_input(self, X, y)
        given = self.estimator
        if given is None:
            given = _default_classifier(self, table)
        _, codes = encode_labels(labels)

        rng = np.random.default_rng(draw_seed(self.random_state))
        copies = duplicate_groups(table)
        share = self.calibration_size
        if share == "auto":
            share = automatic_share(copies.max() + 1, self.alpha)
        units = number_groups(groups, len(codes))
        train, held = hold_out(
            len(codes), share, rng, classes=codes, groups=units, copies=copies
        )
        if units is not None:
            held = even_out(held, units, rng)

        self.estimator_ = configured_clone(given, rng, None)
        self.estimator_.fit(take_rows(table, train), labels[train])
        self.classes_ = self.estimator_.classes_
        # In a shuffle with every copy, the rows that repeat most tend to come first.
        rows = first_copies(rng.permutation(train), copies)
        self._fit_reference(table, labels, rows, rng.permutation(held))
        self.calibration_indices_ = held
        self._calibrate_in_fit(take_rows(table, held))
        return self

    def _calibrate_in_fit(self, X: Any) -> None:
        self._set_calibration(self._scores(X))

    def _codes(self, y: ArrayLike) -> NDArray[np.intp]:
        """Return each label's position in ``classes_``, or -1 if it is not there."""
        return pd.Index(self.classes_).get_indexer(column_or_1d(y))

    def classify(self, X: ArrayLike, unknown_label: Any = None) -> NDArray[Any]:
        """Return each row's class, or say that it is unknown.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to classify.
        unknown_label : str or int, default=None
            The label of novel rows. None means ``"unknown"`` among text labels, and -1
            among numbers.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            One of ``classes_``, or ``unknown_label``.
        """
        rows = check_predict_input(self, X)
        classes = self.classes_.tolist()
        is_text = isinstance(classes[0], str)
        if unknown_label is None:
            unknown_label = "unknown" if is_text else -1
        if unknown_label in classes:
            raise ValueError(
                f"{unknown_label!r} is one of the classes, so it cannot also mark "
                "novel rows. Pass another unknown_label."
            )
        is_mixed = is_text != isinstance(unknown_label, str)
        labels = np.array([*classes, unknown_label], dtype=object if is_mixed else None)
        return labels[self._class_codes(rows)]

    def _class_codes(self, X: Any) -> NDArray[np.intp]:
        """Return each row's position in ``classes_``, or -1 if it is novel."""
        codes = self._codes(self.estimator_.predict(X))
        return np.where(self._scores(X) < self._checked_offset(), -1, codes)

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """Return the accuracy of :meth:`classify`, balanced over known and novel.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Test rows.
        y : array-like of shape (n_samples,)
            Their classes. A class that is not in ``classes_`` is novel. Ordinary folds
            have none; those of ``LeaveOneAttackOut`` do.

        Returns
        -------
        score : float
            The mean of two shares: of known rows given their class, and of novel rows
            called unknown. Where ``y`` has only one kind, its share.
        """
        rows = check_predict_input(self, X)
        check_consistent_length(rows, y)
        truth = self._codes(y)
        is_right = pd.Series(self._class_codes(rows) == truth)
        return float(is_right.groupby(truth < 0).mean().mean())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if vars(self).pop("offset_", None) is not None:  # format 1 stored it
            self._calibrated_rate = self.alpha

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if self.estimator is not None:
            tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags
