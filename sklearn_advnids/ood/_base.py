"""What every detector shares: from a score to p-values and decisions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from sklearn_advnids._calibration import calibration_rows, rows_needed, threshold
from sklearn_advnids._estimator._fitting import fit_method
from sklearn_advnids._estimator._sklearn import Interval
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._saving import SavedState
from sklearn_advnids._table._validation import check_predict_input
from sklearn_advnids.ood._evidence import Array

FRACTION = Interval(Real, 0, 1, closed="neither")


def conformal_p_values(calibration: Array, scores: Array) -> Array:
    """Return the share of the sorted ``calibration`` scores that are as low as each.

    The row itself counts as one of them, and so does every tie.
    """
    return (calibration.searchsorted(scores, "right") + 1) / (len(calibration) + 1)


class BaseDetector(SavedState, BaseEstimator, ABC):
    """Flags the rows that score lower than all but a stated share of known rows.

    A detector supplies ``_score_batch``, and its ``fit`` ends by handing the scores of
    held-out rows to ``_set_calibration``.
    """

    _rate_parameter: ClassVar[str]  # the name of its false-alarm rate
    _lowest_score: ClassVar[float] = -math.inf
    _batch_rows: ClassVar[int] = 4096

    @abstractmethod
    def _score_batch(self, X: Any) -> Array:
        """Score validated rows, higher for known ones."""

    def _batches(self, X: Any) -> Iterator[Any]:
        for start in range(0, X.shape[0], self._batch_rows):
            yield X[start : start + self._batch_rows]

    def _scores(self, X: Any) -> Array:
        return np.concatenate([np.empty(0), *map(self._score_batch, self._batches(X))])

    @property
    def _rate(self) -> float:
        return getattr(self, self._rate_parameter)

    def _shortage(self, n_rows: int) -> str | None:
        """Say so if the false-alarm rate needs more calibration rows than these."""
        if n_rows >= (needed := rows_needed(self._rate)):
            return None
        return (
            f"{self._rate_parameter}={self._rate} needs at least {needed} calibration "
            f"rows, but there are {n_rows}."
        )

    def _warn_of_shortage(self) -> None:
        if shortage := self._shortage(len(self.calibration_scores_)):
            warn(
                f"{shortage} No row will be flagged. Fit on more distinct rows, raise "
                f"{self._rate_parameter}, or call calibrate with more."
            )

    def _set_calibration(self, scores: Array) -> None:
        self.calibration_scores_ = np.sort(scores)
        self._calibrated_rate = self._rate
        self._warn_of_shortage()

    @property
    def offset_(self) -> float:
        """The score below which a row is flagged, at the current false-alarm rate."""
        offset = -threshold(-self.calibration_scores_, self._rate)
        return max(offset, self._lowest_score)

    def _checked_offset(self) -> float:
        """Return ``offset_``, once a rate set after calibration has been checked."""
        if self._rate != self._calibrated_rate:
            self._validate_params()
            self._warn_of_shortage()
        return self.offset_

    @fit_method
    def calibrate(self, X: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Set the threshold anew on fresh known traffic, without refitting.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Known traffic, collected apart from the training rows. Every row counts,
            repeats included, so the false-alarm rate holds for traffic that repeats as
            this does. At least ``1 / rate - 1`` rows are needed.
        groups : array-like of shape (n_samples,), default=None
            The flow, session or host of each row. A group then gives at most ten rows,
            or as many as the median group.

        Returns
        -------
        self : object
            The calibrated detector.
        """
        rows = calibration_rows(check_predict_input(self, X), groups, self.random_state)
        if shortage := self._shortage(rows.shape[0]):
            raise ValueError(shortage)
        self._set_calibration(self._scores(rows))
        return self

    def score_samples(self, X: ArrayLike) -> Array:
        """Return how much each row resembles known traffic.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to score. A row's score does not depend on the others.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Higher for known rows.
        """
        return self._scores(check_predict_input(self, X, may_be_empty=True))

    def decision_function(self, X: ArrayLike) -> Array:
        """Return :meth:`score_samples` less ``offset_``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to score.

        Returns
        -------
        decision : ndarray of shape (n_samples,)
            Negative for the rows that are flagged.
        """
        return self.score_samples(X) - self._checked_offset()

    def p_values(self, X: ArrayLike) -> Array:
        """Return the chance that a known row scores as low as each of these.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to test.

        Returns
        -------
        p_values : ndarray of shape (n_samples,)
            Conformal p-values, from ``1 / (n_calibration_rows + 1)`` to 1. A row is
            flagged where this is at most the false-alarm rate.
        """
        scores = self.score_samples(X)
        return conformal_p_values(self.calibration_scores_, scores)

    def predict(self, X: ArrayLike) -> NDArray[np.int_]:
        """Tell known rows from those that are flagged.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to test.

        Returns
        -------
        is_known : ndarray of shape (n_samples,)
            +1 for known and -1 for flagged.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)
