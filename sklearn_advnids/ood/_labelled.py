"""What the detectors that wrap a classifier share: the split, and naming classes."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import Tags, check_consistent_length, column_or_1d

from sklearn_advnids._calibration import Indices
from sklearn_advnids._estimator._defaults import TunableDefaults
from sklearn_advnids._estimator._fitting import configured_clone, draw_seed, fit_method
from sklearn_advnids._estimator._labels import encode_labels
from sklearn_advnids._estimator._sklearn import HasMethods, StrOptions, check_weights
from sklearn_advnids._estimator._tags import with_input_of
from sklearn_advnids._estimator._wrappers import fit_classifier
from sklearn_advnids._table._cells import Table
from sklearn_advnids._table._columns import column_names, is_frame
from sklearn_advnids._table._rows import take_rows
from sklearn_advnids._table._validation import check_fit_input, check_predict_input
from sklearn_advnids.neural import HMCBayesianClassifier
from sklearn_advnids.ood._base import FRACTION, Array, BaseDetector
from sklearn_advnids.ood._credentials import mask_credentials
from sklearn_advnids.ood._split import Split, may_encode_payloads, thin_by_length
from sklearn_advnids.preprocessing._flow import FlowPreprocessor
from sklearn_advnids.preprocessing._flow_leaks import leaking_columns

MIN_FLOWS = 5  # what fewer flows hold is kept out of a saved model
_MAX_LEVELS = 20  # of the text columns, for the default classifier


class LabelledDetector(BaseDetector, TunableDefaults):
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

    def _defaults(self) -> dict[str, Any]:
        return {"estimator": HMCBayesianClassifier()}

    def _masked(self, X: Any) -> Any:
        return mask_credentials(X) if self._masks_credentials else X

    def _batches(self, X: Any) -> Iterator[Any]:
        return map(self._masked, super()._batches(X))

    @abstractmethod
    def _fit_reference(
        self, X: Any, classes: Indices, split: Split, rng: np.random.Generator
    ) -> None:
        """Learn what known rows look like, given their positions in ``classes_``."""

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
            Without groups, so do long payloads of one class and length, as those of a
            download are, wherever that makes the threshold more cautious.

        Returns
        -------
        self : object
            The fitted detector.
        """
        table, labels = check_fit_input(self, X, y)
        rng = np.random.default_rng(draw_seed(self.random_state))
        classes = self._check_labels(labels)
        split = Split.draw(
            table, classes, groups, self.calibration_size, self.alpha, rng
        )
        given = self._given_or_default("estimator")
        is_payloads = may_encode_payloads(table)
        if self.estimator is None and not is_payloads:
            encode = FlowPreprocessor(n_levels=_MAX_LEVELS, max_correlation=None)
            given = make_pipeline(encode, given)
        told = getattr(self, "payloads", "auto")
        self._masks_credentials = is_payloads if told == "auto" else bool(told)
        masked, train = self._masked(table), np.sort(split.train)
        rows = take_rows(masked, train)
        if isinstance(given, Pipeline) and isinstance(given[0], FlowPreprocessor):
            rows = rename_rare_levels(rows, getattr(self, "min_flows", MIN_FLOWS))
        model = configured_clone(given, rng, None)
        self.estimator_ = fit_classifier(model, rows, labels[train])
        self.classes_ = self.estimator_.classes_
        self._fit_reference(masked, self._codes(labels), split, rng)
        self.calibration_indices_ = held = np.sort(split.held)
        scores = self._held_out_scores(take_rows(table, held))
        if groups is None and is_payloads and len(scores):
            # A few long flows may have filled the calibration, or each row may be a
            # flow of its own. The view that gives fewer alarms holds in both cases.
            few = scores[thin_by_length(take_rows(table, held), classes[held], rng)]
            is_lower = np.quantile(few, self.alpha) < np.quantile(scores, self.alpha)
            scores = few if is_lower and not self._shortage(len(few)) else scores
        self._set_calibration(scores)
        return self

    def _check_labels(self, y: NDArray[Any]) -> Indices:
        """Return a number for each row's class."""
        if not (y == y[0]).all():
            encode_labels(y)
        elif not isinstance(self.estimator, FrozenEstimator):
            raise ValueError(
                f"y holds only one class, {y[:1].tolist()[0]!r}, and a classifier "
                "needs two. For ordinary traffic with no labelled attacks, use "
                "FlowAnomalyDetector."
            )
        return pd.factorize(y)[0]

    def _set_calibration(self, scores: Array) -> None:
        super()._set_calibration(round_for_privacy(scores))  # errs to fewer alarms

    def _held_out_scores(self, X: Any) -> Array:
        return self._scores(X)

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
        learnt_masked = not isinstance(self.estimator_, FrozenEstimator)
        rows = self._masked(X) if learnt_masked else X
        codes = self._codes(self.estimator_.predict(rows))
        return np.where(self._scores(X) < self._checked_offset(), -1, codes)

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the accuracy of :meth:`classify`, balanced over known and novel.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Test rows.
        y : array-like of shape (n_samples,)
            Their classes. A class that is not in ``classes_`` is novel. Ordinary folds
            have none; those of ``LeaveOneAttackOut`` do.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of ``k`` counts as ``k`` copies of the row.

        Returns
        -------
        score : float
            The mean of two shares: of known rows given their class, and of novel rows
            called unknown. Where ``y`` has only one kind, its share.
        """
        rows = check_predict_input(self, X)
        check_consistent_length(rows, y)
        truth = self._codes(y)
        weights = check_weights(sample_weight, truth, ensure_non_negative=True)
        right = np.bincount(truth < 0, weights * (self._class_codes(rows) == truth))
        totals = np.bincount(truth < 0, weights)
        return float(np.mean(right[totals > 0] / totals[totals > 0]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return with_input_of(self.estimator, tags)


def round_for_privacy(values: Array) -> Array:
    """Round down to seven bits, since an exact value would confirm a guess at a row."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.floor(fractions * 128) / 128, exponents)


def rename_rare_levels(X: Any, min_flows: int, n_copies: Any = None) -> Any:
    """Return the table with a pseudonym for each level that fewer rows hold.

    A model learns from it how common rare levels are, and later takes the real ones
    for unseen. Addresses and ids stay, so that the model still knows to drop them.
    ``n_copies`` says how many training rows each row of ``X`` stands for.
    """
    table = Table.read(X)
    renamed = {}
    for at in set(table.levels) - set(leaking_columns(X)):
        codes = np.nan_to_num(table.values[:, at], nan=-1).astype(np.intp)
        levels = np.array([*table.levels[at], None], dtype=object)
        seen = pd.unique(codes[codes >= 0])  # in the rows' order, not the alphabet's
        rare = seen[np.bincount(codes + 1, n_copies)[seen + 1] < min_flows]
        if len(rare):
            levels[rare] = list(map(_pseudonym, levels[rare], range(len(rare))))
            renamed[at] = levels[codes]
    if not renamed:
        return X
    if is_frame(X):
        frame, names = nw.from_native(X), column_names(X) or []
        return frame.with_columns(
            nw.new_series(names[at], cells.tolist(), backend=frame.implementation)
            for at, cells in renamed.items()
        ).to_native()
    X = X.astype(object)
    for at, cells in renamed.items():
        X[:, at] = cells
    return X


def _pseudonym(level: str, number: int) -> str:
    # A column takes numbers later on only if most of its levels are digits and dots.
    return f"0.0.{number}" if level.isdigit() else f"rare value {number}"
