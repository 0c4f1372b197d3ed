"""A flow detector whose alerts come with a guarantee."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from sklearn_advnids._calibration import hold_out, rows_needed, threshold
from sklearn_advnids._estimator._fitting import configured_clone, draw_seed, fit_method
from sklearn_advnids._estimator._labels import (
    BENIGN_LABEL_CONSTRAINT,
    benign_index,
    encode_labels,
)
from sklearn_advnids._estimator._sklearn import HasMethods, Interval
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._table._cells import Indices, Matrix, Table
from sklearn_advnids._table._validation import (
    accept_flow_tables,
    check_fit_input,
    check_predict_input,
)
from sklearn_advnids.adversarial._threat_model import ThreatModel
from sklearn_advnids.ensemble._booster import Booster
from sklearn_advnids.ensemble._encoding import encode, learn_encoding

# A threshold lies this far above a tied score, so rounding cannot split the tie.
_CLEARANCE = 1e-6
_CATEGORY_ROUNDS = 25


def _log_odds(member: Any, values: Matrix) -> Matrix:
    if hasattr(member, "decision_function"):
        return np.asarray(member.decision_function(values), dtype=np.float64)
    proba = np.asarray(member.predict_proba(values), dtype=np.float64)
    return logit(proba[:, 1].clip(1e-15, 1 - 1e-15))


def _threshold(benign_scores: Matrix, rate: float) -> float:
    """Return a score that a new benign row exceeds with probability at most ``rate``.

    This is the conformal quantile. Rows that tie with it raise no alert.
    """
    rate = max(rate, 1 / (len(benign_scores) + 1))
    return threshold(benign_scores, rate, _CLEARANCE)


class RobustFlowClassifier(ClassifierMixin, BaseEstimator):
    """Detect malicious flows, with alerts that an attacker provably cannot remove.

    A flow raises an alert if either of two members does. The certified member sees
    only the columns that the attacker cannot affect, and the increase-only ones, in
    which its score can only rise. The full member sees everything, and catches more of
    the attackers who don't adapt. Their thresholds are set together on held-out benign
    rows, under one false-alarm budget.

    Parameters
    ----------
    estimator : classifier, default=None
        The model for every member; it needs ``predict_proba``, and gets finite numbers.
        None is LightGBM. The certified member sees increase-only columns only if the
        model has a ``monotonic_cst`` parameter, as scikit-learn's trees do.
    threat_model : ThreatModel, default=None
        What the attacker may change. With None there is only the full member, and
        **nothing is certified**.
    false_alarm_rate : float, default=0.05
        The share of benign flows that may raise an alert. Fewer do where scores tie.
    random_state : int, RandomState instance or None, default=None
        Fixes the held-out rows and the members.
    certified_share : float, default=0.8
        The part of the budget that the certified member may use. The full member gets
        all that is left.
    calibration_size : float, default=0.25
        The share of benign rows held out to set the thresholds.
    benign_label : int, str or bool, default=None
        The benign class; all others are malicious. None means 0, False, or the one
        text label that reads normal or benign.

    Attributes
    ----------
    certified_estimator_ : classifier or None
        The certified member.
    certified_features_ : ndarray of shape (n_certified,)
        Positions of the columns that it sees.
    certified_threshold_ : float
        The log-odds above which it alerts; infinite without the member.
    full_estimator_ : classifier
        The full member.
    full_threshold_ : float
        The log-odds above which it alerts.
    category_estimator_ : classifier or None
        Names the attack behind an alert, if there are several malicious classes.
    categories_ : ndarray of shape (n_classes - 1,)
        The position in ``classes_`` of each of its classes.
    false_alarm_rate_ : float
        The share of held-out benign rows that raise an alert.
    levels_ : dict
        For each nominal column's position, the number that stands for each level.
    limits_ : ndarray of shape (2, n_features)
        The range that each column is clipped to. A missing cell takes the lower limit.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    benign_index_ : int
        The position of the benign one.
    n_features_in_ : int
        Number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had any.

    Examples
    --------
    >>> from sklearn_advnids import RobustFlowClassifier, ThreatModel
    >>> from sklearn_advnids.datasets import make_flows
    >>> flows = make_flows(2000, random_state=0)
    >>> detector = RobustFlowClassifier(
    ...     threat_model=ThreatModel.unsw_nb15(), random_state=0
    ... ).fit(flows.data, flows.attack)
    >>> certified = flows.data[detector.certified(flows.data)]
    >>> bool((detector.predict(certified.assign(sttl=31)) != "Normal").all())
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimator": [HasMethods(["fit", "predict_proba"]), None],
        "threat_model": [ThreatModel, None],
        "false_alarm_rate": [Interval(Real, 0, 1, closed="neither")],
        "random_state": ["random_state"],
        "certified_share": [Interval(Real, 0, 1, closed="right")],
        "calibration_size": [Interval(Real, 0, 1, closed="neither")],
        "benign_label": BENIGN_LABEL_CONSTRAINT,
    }

    def __init__(
        self,
        estimator: Any = None,
        threat_model: ThreatModel | None = None,
        false_alarm_rate: float = 0.05,
        random_state: Any = None,
        *,
        certified_share: float = 0.8,
        calibration_size: float = 0.25,
        benign_label: Any = None,
    ) -> None:
        self.estimator = estimator
        self.threat_model = threat_model
        self.false_alarm_rate = false_alarm_rate
        self.random_state = random_state
        self.certified_share = certified_share
        self.calibration_size = calibration_size
        self.benign_label = benign_label

    @fit_method
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the members and set their thresholds.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows in their own units. Text, categories, NaN and infinity are fine.
        y : array-like of shape (n_samples,)
            Benign or malicious, or benign and the attack categories.

        Returns
        -------
        self : object
            The fitted detector.
        """
        X, labels = check_fit_input(self, X, y)
        self.classes_, codes = encode_labels(labels)
        self.benign_index_ = benign_index(self.classes_, self.benign_label)
        malicious = codes != self.benign_index_
        rng = np.random.default_rng(draw_seed(self.random_state))
        table = Table.read(X)
        member = Booster() if self.estimator is None else self.estimator
        self.certified_features_, monotone = self._safe_columns(table, member)

        held_out = self._hold_out(malicious, rng)
        self.levels_, self.limits_, values = learn_encoding(table, malicious, ~held_out)
        train, calibration = values[~held_out], values[held_out]
        targets = malicious[~held_out].astype(np.intp)

        self.certified_estimator_, self.certified_threshold_ = None, np.inf
        if len(self.certified_features_):
            certified = configured_clone(member, rng, None)
            if "monotonic_cst" in certified.get_params():
                certified.set_params(monotonic_cst=monotone if monotone.any() else None)
            certified.fit(train[:, self.certified_features_], targets)
            self.certified_estimator_ = certified
            self.certified_threshold_ = _threshold(
                _log_odds(certified, calibration[:, self.certified_features_]),
                self.certified_share * self.false_alarm_rate,
            )
        self.full_estimator_ = configured_clone(member, rng, None).fit(train, targets)
        scores = _log_odds(self.full_estimator_, calibration)
        scores[self._certified_margin(calibration) > 0] = np.inf
        self.full_threshold_ = _threshold(scores, self.false_alarm_rate)
        self.false_alarm_rate_ = float(np.mean(scores > self.full_threshold_))

        # Numbering by first appearance makes the fit independent of the labels' names.
        kinds, self.categories_ = pd.factorize(codes[malicious])
        self.category_estimator_ = None
        if len(self.categories_) > 1:
            namer = Booster(_CATEGORY_ROUNDS) if self.estimator is None else member
            namer = configured_clone(namer, rng, None)
            self.category_estimator_ = namer.fit(values[malicious], kinds)
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict the benign class, or for an alert the likeliest malicious one.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            Class labels.
        """
        values = self._values(X)
        alerts = self._certified_margin(values) > 0
        if len(rest := np.flatnonzero(~alerts)):
            alerts[rest] = self._full_margin(values[rest]) > 0
        codes = np.where(alerts, self.categories_[0], self.benign_index_)
        if self.category_estimator_ is not None and alerts.any():
            codes[alerts] = self._category_odds(values[alerts]).argmax(axis=1)
        return self.classes_[codes]

    def predict_proba(self, X: ArrayLike) -> Matrix:
        """Return scores that sum to one and whose largest is the predicted class.

        They are not calibrated probabilities.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            Scores in the order of ``classes_``.
        """
        values = self._values(X)
        margin = np.maximum(self._certified_margin(values), self._full_margin(values))
        margin += np.where(margin > 0, 1e-12, -1e-12)  # so that no row ties at a half
        proba = self._category_odds(values) * expit(margin)[:, None]
        proba[:, self.benign_index_] = expit(-margin)
        return proba / proba.sum(axis=1, keepdims=True)

    def certified(self, X: ArrayLike) -> NDArray[np.bool_]:
        """Mark the alerts that no change within the threat model can remove.

        The attacker can still change which category an alert is given.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.

        Returns
        -------
        certified : ndarray of shape (n_samples,)
            True for such an alert. Without a certified member it is all False, and a
            warning says so.
        """
        values = self._values(X)
        if self.certified_estimator_ is None:
            warn(
                "Nothing is certified: this detector was fitted with no threat_model, "
                "or with one that leaves no column out of the attacker's reach.",
            )
        return self._certified_margin(values) > 0

    def _safe_columns(self, table: Table, member: Any) -> tuple[Indices, Indices]:
        """Return the certified member's columns, and 1 for each that is monotone."""
        if self.threat_model is None:
            return np.array([], dtype=np.intp), np.array([], dtype=np.intp)
        rules = self.threat_model._rules(table)
        rules.check_unscaled(table)
        safe = ~np.isin(np.arange(self.n_features_in_), rules.movable)
        if "monotonic_cst" in member.get_params():
            safe |= rules.increase_only
        if not safe.any():
            warn(
                "Nothing is certified: the threat model lets the attacker affect "
                "every column of X.",
            )
        return np.flatnonzero(safe), rules.increase_only[safe].astype(np.intp)

    def _hold_out(
        self, malicious: NDArray[np.bool_], rng: np.random.Generator
    ) -> NDArray[np.bool_]:
        benign = np.flatnonzero(~malicious)
        if len(benign) < 2:
            raise ValueError("y has 1 sample that is benign; at least two are needed.")
        _, held = hold_out(len(benign), self.calibration_size, rng)
        size = len(held)
        needed = rows_needed(self.false_alarm_rate)
        if size < needed:
            warn(
                f"false_alarm_rate={self.false_alarm_rate} needs {needed} benign "
                f"calibration rows, but there are {size}, so expect a rate of up to "
                f"{1 / (size + 1):.2g}. Add benign rows or raise calibration_size.",
            )
        held_out = np.zeros(len(malicious), dtype=bool)
        held_out[benign[held]] = True
        return held_out

    def _values(self, X: Any) -> Matrix:
        return encode(check_predict_input(self, X), self.levels_, self.limits_)

    def _certified_margin(self, values: Matrix) -> Matrix:
        if self.certified_estimator_ is None:
            return np.full(len(values), -np.inf)
        safe = values.take(self.certified_features_, axis=1)
        return _log_odds(self.certified_estimator_, safe) - self.certified_threshold_

    def _full_margin(self, values: Matrix) -> Matrix:
        return _log_odds(self.full_estimator_, values) - self.full_threshold_

    def _category_odds(self, values: Matrix) -> Matrix:
        """Return each malicious class's odds against the likeliest; 0 for benign."""
        odds = np.zeros((len(values), len(self.classes_)))
        if self.category_estimator_ is None:
            odds[:, self.categories_] = 1
        else:
            odds[:, self.categories_] = self.category_estimator_.predict_proba(values)
        return odds / odds.max(axis=1, keepdims=True)

    def __sklearn_tags__(self) -> Tags:
        return accept_flow_tables(super().__sklearn_tags__())
