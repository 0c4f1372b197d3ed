"""A flow detector whose alerts come with a guarantee."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from sklearn_advnids._calibration import (
    calibration_rows,
    hold_out,
    number_groups,
    rows_needed,
)
from sklearn_advnids._estimator._fitting import configured_clone, draw_seed, fit_method
from sklearn_advnids._estimator._labels import (
    BENIGN_LABEL_CONSTRAINT,
    benign_index,
    encode_labels,
)
from sklearn_advnids._estimator._sklearn import HasMethods, Interval
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._table._cells import Matrix, Table
from sklearn_advnids._table._columns import column_names
from sklearn_advnids._table._validation import (
    accept_flow_tables,
    check_fit_input,
    check_predict_input,
    is_empty,
)
from sklearn_advnids.adversarial._rules import Mask
from sklearn_advnids.adversarial._threat_model import ThreatModel
from sklearn_advnids.ensemble._attribution import count_lost
from sklearn_advnids.ensemble._booster import Booster
from sklearn_advnids.ensemble._two_members import TwoMembers, once_for_copies

_CATEGORY_ROUNDS = 25


class RobustFlowClassifier(TwoMembers, ClassifierMixin, BaseEstimator):
    """Detect malicious flows, with alerts that an attacker provably cannot remove.

    A flow raises an alert if either of two members does. The certified member sees only
    the columns that the attacker cannot affect, and those with a floor, in which its
    score can only rise. The full member sees everything, and catches more of the
    attackers who don't adapt. Their thresholds are set together on held-out benign
    rows, under one false-alarm budget.

    A missing cell is evidence only in a column where training had many, or had them
    mostly in one class. Otherwise the full member takes its value from similar benign
    flows, and the certified member raises no alert if the column is one that it sees.

    Parameters
    ----------
    estimator : classifier, default=None
        The model for every member; it needs ``predict_proba``, and gets finite numbers.
        None is LightGBM. The certified member sees columns with a floor only if the
        model has a ``monotonic_cst`` parameter, as scikit-learn's trees do. If the
        model gives unlike rows the same score, LightGBM breaks the ties.
    threat_model : ThreatModel, default=None
        What the attacker may change. With None there is only the full member, and
        **nothing is certified**.
    false_alarm_rate : float, default=0.05
        The share of benign flows that may raise an alert. Fewer do where rows repeat.
        A new value takes effect at the next ``fit`` or ``calibrate``.
    random_state : int, RandomState instance or None, default=None
        Fixes the held-out rows and the members.
    certified_share : float, default=0.9
        The part of the budget that the certified member may use. It stops sooner where
        more would certify few attacks, and the full member gets all that is left.
    calibration_size : float, default=0.25
        The share of benign rows held out to set the thresholds.
    benign_label : int, str or bool, default=None
        The benign class; all others are malicious. None means 0, False, or the one
        text label that reads normal or benign.

    Attributes
    ----------
    threat_model_ : ThreatModel or None
        The threat model of the last ``fit``, to which the certificates refer.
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
    certified_tie_breaker_, full_tie_breaker_ : classifier or None
        What orders the rows that a member scores alike.
    category_estimator_ : classifier or None
        Names the attack behind an alert, if there are several malicious classes.
    categories_ : ndarray of shape (n_classes - 1,)
        The position in ``classes_`` of each of its classes.
    false_alarm_rate_ : float
        The share of held-out benign rows that raise an alert.
    levels_ : dict
        For each nominal column's position, the number that stands for each level.
    limits_ : ndarray of shape (2, n_features)
        The range that each column is clipped to.
    learned_missing_ : ndarray of shape (n_features,)
        True where a missing cell is evidence. It then takes the lower limit.
    typical_ : ndarray of shape (n_typical, n_features)
        Medians of clusters of benign rows, which fill other missing cells.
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
        certified_share: float = 0.9,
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
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the members and set their thresholds.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows in their own units. Text, categories, NaN and infinity are fine.
            Labels, addresses, times and ids among the columns are ignored with a
            warning, unless the threat model names them.
        y : array-like of shape (n_samples,)
            Benign or malicious, or benign and the attack categories.
        groups : array-like of shape (n_samples,), default=None
            The host, session or period of each row. The benign rows of a group are then
            held out together, so that the false-alarm rate holds for new groups.

        Returns
        -------
        self : object
            The fitted detector.
        """
        X, labels = check_fit_input(self, X, y)
        self.classes_, codes = encode_labels(labels)
        self.benign_index_ = benign_index(self.classes_, self.benign_label, labels)
        malicious = codes != self.benign_index_
        rng = np.random.default_rng(draw_seed(self.random_state))
        table = Table.read(X)
        self.threat_model_ = self.threat_model
        if rules := self._rules(table):
            rules.check_unscaled(table)
        train = self._hold_out(malicious, groups, rng)
        values = self._fit_members(table, malicious, train, rules, rng)
        self._set_thresholds(values[~train])

        # Numbering by first appearance makes the fit independent of the labels' names.
        kinds, self.categories_ = pd.factorize(codes[malicious])
        self.category_estimator_ = None
        if len(self.categories_) > 1:
            given = self.estimator
            namer = Booster(_CATEGORY_ROUNDS) if given is None else given
            namer = configured_clone(namer, rng, None)
            self.category_estimator_ = namer.fit(self._filled(values[malicious]), kinds)
        return self

    @fit_method
    def calibrate(self, X: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Set both thresholds anew on benign flows, without refitting.

        Use it on another network, when traffic drifts, or after changing
        ``false_alarm_rate``. Certificates then refer to the new thresholds.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Benign flows that were not trained on.
        groups : array-like of shape (n_samples,), default=None
            The host or session of each row. A group then gives at most ten rows, or as
            many as the median group.

        Returns
        -------
        self : object
            The calibrated detector.
        """
        values = calibration_rows(self._values(X), groups, self.random_state)
        if shortage := self._shortage(len(values)):
            raise ValueError(f"{shortage}.")
        self._set_thresholds(values)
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
        alerts = self._quick_margin(values) > 0
        codes = np.where(alerts, self.categories_[0], self.benign_index_)
        if self.category_estimator_ is not None and alerts.any():
            codes[alerts] = self._category_odds(values[alerts]).argmax(axis=1)
        return self.classes_[codes]

    def decision_function(self, X: ArrayLike) -> Matrix:
        """Return how far each flow is past the threshold of the member that is surer.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            Log-odds. With two classes, positive means ``classes_[1]``. With more, the
            benign class scores 0 and the largest is the predicted class.
        """
        values = self._values(X)
        margin = self._margin(values)
        if len(self.classes_) == 2:
            return -margin if self.benign_index_ else margin
        scores = margin[:, None] + np.log(self._category_odds(values).clip(1e-300))
        scores[:, self.benign_index_] = 0
        return scores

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
        margin = self._margin(values)
        proba = self._category_odds(values) * expit(margin)[:, None]
        proba[:, self.benign_index_] = expit(-margin)
        return proba / proba.sum(axis=1, keepdims=True)

    def certified(self, X: ArrayLike) -> NDArray[np.bool_]:
        """Mark the alerts that no change within the threat model can remove.

        A flow is certified if it alerts even at its worst case, with every column at
        its floor. Under the presets, this binds a client that needs the same reply,
        within one flow record. It does not bind an attacker who runs both ends, as in
        command and control, or one who pauses until the sensor starts a new record.
        False alarms can be certified too, and an alert's category can still change.
        Where the sensor doesn't count resent data, the presets assume that the recorded
        reply was sent at most twice.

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
        table = self._read(X)
        if self.certified_estimator_ is None:
            warn(
                "Nothing is certified: this detector was fitted with no threat_model, "
                "or with one that leaves no column out of the attacker's reach.",
            )
        return self._certified_margin(self._worst_case(table)) > 0

    def explain(self, X: ArrayLike) -> pd.DataFrame:
        """Say how much each cell adds to its row's score.

        These are the Shapley values of the member that gives the row its score. What
        lies between that member's average and its threshold is shared among the cells
        in proportion. With a custom ``estimator`` they are sampled, which is slower.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.

        Returns
        -------
        contributions : DataFrame of shape (n_samples, n_features)
            Log-odds, positive towards an alert. A row sums to its distance past the
            threshold, which for labels 0 and 1 is :meth:`decision_function`.
        """
        if is_empty(X):
            shares = check_predict_input(self, X, may_be_empty=True)
        else:
            shares = once_for_copies(self._contributions, self._values(X))
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(shares, index=index, columns=column_names(X))

    def audit(self, X: ArrayLike) -> pd.DataFrame:
        """Show how much of the certified recall on some attacks rests on each column.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Malicious flows.

        Returns
        -------
        audit : DataFrame
            What :meth:`ThreatModel.audit` returns, and ``recall_at_stake``: the share
            of ``X`` that is certified now, but would not be if the attacker could set
            that column to a value from ``X`` or from typical benign flows.
        """
        table = self._read(X)
        if self.threat_model_ is None:
            raise ValueError("This detector was fitted with no threat_model to audit.")
        worst = self._worst_case(table)
        seen = worst if self.typical_ is None else np.vstack([worst, self.typical_])
        certified = worst[self._certified_margin(worst) > 0]
        lost = count_lost(
            self._certified_margin, certified, seen, self.certified_features_
        )
        return self.threat_model_.audit(X).assign(recall_at_stake=lost / len(worst))

    def _hold_out(
        self, malicious: Mask, groups: ArrayLike | None, rng: np.random.Generator
    ) -> Mask:
        """Mark the rows to train on; the others are benign, and set the thresholds."""
        benign = np.flatnonzero(~malicious)
        if len(benign) < 2:
            raise ValueError("y has 1 sample that is benign; at least two are needed.")
        units = number_groups(groups, len(malicious))
        units = None if units is None else units[benign]
        _, held = hold_out(len(benign), self.calibration_size, rng, groups=units)
        if not len(held):
            raise ValueError("The benign rows must come from at least two groups.")
        if shortage := self._shortage(len(held)):
            most = (1 if self.threat_model is None else 2) / (len(held) + 1)
            warn(
                f"{shortage}, so expect a rate of up to {min(most, 1):.2g}. Add benign "
                "rows or raise calibration_size.",
            )
        train = np.ones(len(malicious), dtype=bool)
        train[benign[held]] = False
        return train

    def _shortage(self, n_rows: int) -> str | None:
        if n_rows >= (needed := rows_needed(self.false_alarm_rate)):
            return None
        return (
            f"false_alarm_rate={self.false_alarm_rate} needs {needed} benign "
            f"calibration rows, but there are {n_rows}"
        )

    def _category_odds(self, values: Matrix) -> Matrix:
        """Return each malicious class's odds against the likeliest; 0 for benign."""
        odds = np.zeros((len(values), len(self.classes_)))
        if self.category_estimator_ is None:
            odds[:, self.categories_] = 1
        else:
            odds[:, self.categories_] = self.category_estimator_.predict_proba(
                self._filled(values)
            )
        return odds / odds.max(axis=1, keepdims=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "limits_" in state and "typical_" not in state:  # format 1
            state = state | {
                "threat_model_": state["threat_model"],
                "learned_missing_": np.ones(state["n_features_in_"], dtype=bool),
                "typical_": None,
                "_least_threshold": -np.inf,
                "certified_tie_breaker_": None,
                "full_tie_breaker_": None,
            }
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Tags:
        return accept_flow_tables(super().__sklearn_tags__())
