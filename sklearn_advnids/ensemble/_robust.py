"""A flow detector whose alerts come with a guarantee."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.utils import gen_batches

from sklearn_advnids import _calibration
from sklearn_advnids._calibration import calibration_rows, hold_out, threshold
from sklearn_advnids._estimator._defaults import TunableDefaults
from sklearn_advnids._estimator._fitting import configured_clone, draw_seed, fit_method
from sklearn_advnids._estimator._labels import LABEL, split_labels
from sklearn_advnids._estimator._sklearn import HasMethods, Interval
from sklearn_advnids._estimator._tags import FlowTableMixin
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._saving import SavedState
from sklearn_advnids._table._cells import Indices, Mask, Matrix, Table
from sklearn_advnids._table._columns import column_names
from sklearn_advnids._table._missing import fill_missing
from sklearn_advnids._table._rows import duplicate_groups
from sklearn_advnids._table._validation import check_fit_input, check_predict_input
from sklearn_advnids.adversarial._rules import Rules
from sklearn_advnids.adversarial._threat_model import ThreatModel
from sklearn_advnids.ensemble import _encoding
from sklearn_advnids.ensemble._booster import Booster, fit_member, log_odds
from sklearn_advnids.preprocessing._flow_leaks import leaking_columns

Scoring = Callable[[Matrix], Matrix]

_CATEGORY_ROUNDS = 25
# A threshold lies this far above a tied score, so rounding cannot split the tie.
_CLEARANCE = 1e-6
# The certified member leaves budget to the full one once a further share of false
# alarms would certify less than this multiple of that share of the attacks.
_LEAST_RETURN = 0.2
_TIE_WEIGHT = 1e-3  # of a tie breaker's log-odds, beside those of its member
_ROWS_WORTH_MERGING = 256
_BENIGN_ROWS = 4096
_BLOCK_ROWS = 1024

_N_PATHS = 16
_BLOCK_CELLS = 1 << 21
_N_TRIED_VALUES = 64


@dataclass(eq=False, repr=False)
class RobustFlowClassifier(
    SavedState, FlowTableMixin, ClassifierMixin, TunableDefaults
):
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
        None is LightGBM, which ``estimator__n_rounds`` tunes. The certified member sees
        columns with a floor only if the model has a ``monotonic_cst`` parameter, as
        scikit-learn's trees do. If the model gives unlike rows the same score, LightGBM
        breaks the ties.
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
        "benign_label": LABEL,
    }

    estimator: Any = None
    threat_model: ThreatModel | None = None
    false_alarm_rate: float = 0.05
    random_state: Any = None
    _: KW_ONLY
    certified_share: float = 0.9
    calibration_size: float = 0.25
    benign_label: Any = None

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
        self.classes_, codes, benign = split_labels(labels, self.benign_label)
        self.benign_index_, malicious = benign, codes != benign
        rng = np.random.default_rng(draw_seed(self.random_state))
        self.threat_model_, self._tie_weight = self.threat_model, _TIE_WEIGHT
        train = self._hold_out(malicious, groups, rng)
        values = self._fit_members(Table.read(X), malicious, train, rng)
        self._set_thresholds(values[~train])

        # Numbering by first appearance makes the fit independent of the labels' names.
        kinds, self.categories_ = pd.factorize(codes[malicious])
        self.category_estimator_ = None
        if len(self.categories_) > 1:
            namer = self._given_or_default("estimator", Booster(_CATEGORY_ROUNDS))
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
        alerts = self._certified_margin(values) > 0
        if len(rest := np.flatnonzero(~alerts)):
            alerts[rest] = self._full_scores(values[rest]) > self.full_threshold_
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
        shares = table = check_predict_input(self, X, may_be_empty=True)
        if len(table):
            values = self._clip(Table.read(table, self.levels_).values)
            shares = _once_for_copies(self._contributions, values)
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
        columns = self.certified_features_
        lost = _count_lost(self._certified_margin, certified, seen, columns)
        return self.threat_model_.audit(X).assign(recall_at_stake=lost / len(worst))

    def _hold_out(
        self, malicious: Mask, groups: ArrayLike | None, rng: Generator
    ) -> Mask:
        """Mark the rows to train on; the others are benign, and set the thresholds."""
        benign = np.flatnonzero(~malicious)
        if len(benign) < 2:
            raise ValueError("y has 1 sample that is benign; at least two are needed.")
        units = _calibration.number_groups(groups, len(malicious))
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
        return ~np.isin(np.arange(len(malicious)), benign[held])

    def _shortage(self, n_rows: int) -> str | None:
        if n_rows >= (needed := _calibration.rows_needed(self.false_alarm_rate)):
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
            filled = self._filled(values)
            odds[:, self.categories_] = self.category_estimator_.predict_proba(filled)
        return odds / odds.max(axis=1, keepdims=True)

    def _fit_members(
        self, table: Table, malicious: Mask, train: Mask, rng: Generator
    ) -> Matrix:
        """Learn the encoding and both members, and return the values of all rows."""
        if rules := self._rules(table):
            rules.check_unscaled(table)
        self.levels_, values = _encoding.learn_levels(table, malicious, train)
        self.limits_ = _encoding.learn_limits(values)
        self.learned_missing_ = _encoding.learn_missing(values, malicious)
        for column in _leaks(table, rules):  # from now on, every cell there reads as 0
            self.limits_[:, column], self.learned_missing_[column] = 0, True
            self.levels_.get(column, {}).clear()
        attacks, benign = values[malicious], train & ~malicious
        values = self._clip(values)
        self.typical_ = _encoding.learn_typical(values, benign, self.limits_, rng)

        member = self._given_or_default("estimator")
        self.certified_features_ = _safe_columns(rules, member)
        self.certified_estimator_: Any = None
        self.certified_tie_breaker_ = None
        if rules and len(columns := self.certified_features_):
            worst = self._filled(self._clip(rules.lowest(attacks)))[:, columns]
            ordinary = self._filled(values[benign])[:, columns]
            floored = np.isin(columns, rules.floored)
            rate = self.certified_share * self.false_alarm_rate
            rows, labels = _certified_training_set(worst, ordinary, floored, rate, rng)
            fitted = fit_member(member, rows, labels, rng, floored)
            self.certified_estimator_, self.certified_tie_breaker_ = fitted
        self.full_estimator_, self.full_tie_breaker_ = fit_member(
            member, self._filled(values[train]), malicious[train], rng
        )
        # Never above even odds, since not every member's scores are true log-odds.
        useful_odds = _LEAST_RETURN * malicious.sum() / benign.sum()
        self._least_threshold = float(np.log(min(useful_odds, 1)))
        return values

    def _set_thresholds(self, benign: Matrix) -> None:
        certified, full = self._certified_scores(benign), self._full_scores(benign)
        # A threshold lets its own row through, but a new row may fall on either side.
        # The conformal rank allows for one such row, and two thresholds have two.
        rate = self.false_alarm_rate
        rate_for_two = rate - 1 / (len(benign) + 1)
        limit = _threshold(certified, min(self.certified_share * rate, rate_for_two))
        if limit == -np.inf:  # it scored too few rows to be trusted with any
            limit = np.inf
        self.certified_threshold_ = float(max(limit, self._least_threshold))
        full[certified > self.certified_threshold_] = np.inf
        has_two = self._least_threshold < limit < np.inf
        self.full_threshold_ = _threshold(full, rate_for_two if has_two else rate)
        alerts = (full > self.full_threshold_) | (full == np.inf)
        self.false_alarm_rate_ = float(alerts.mean())

    def _rules(self, table: Table) -> Rules | None:
        names = getattr(self, "feature_names_in_", None)
        return Rules(self.threat_model_, table, names) if self.threat_model_ else None

    def _read(self, X: Any) -> Table:
        return Table.read(check_predict_input(self, X), self.levels_)

    def _values(self, X: Any) -> Matrix:
        return self._clip(self._read(X).values)

    def _worst_case(self, table: Table) -> Matrix:
        rules = self._rules(table)
        return self._clip(rules.lowest(table.values) if rules else table.values)

    def _clip(self, raw: Matrix) -> Matrix:
        return _encoding.clip(raw, self.limits_, self.learned_missing_)

    def _filled(self, values: Matrix) -> Matrix:
        if np.isnan(values).any():
            fill_missing(values := values.copy(), self.typical_)
        return values

    def _log_odds(self, member: Any, tie_breaker: Any, values: Matrix) -> Matrix:
        ties = 0 if tie_breaker is None else log_odds(tie_breaker, values)
        return log_odds(member, values) + self._tie_weight * ties

    def _certified_scores(self, values: Matrix) -> Matrix:
        scores = np.full(len(values), -np.inf)
        safe = values.take(self.certified_features_, axis=1)
        # To fill a cell would read the attacker's columns, so such rows get no alert.
        whole = ~np.isnan(safe).any(axis=1)
        if self.certified_estimator_ is not None and whole.any():
            member = self.certified_estimator_, self.certified_tie_breaker_
            score = partial(self._log_odds, *member)
            scores[whole] = _once_for_copies(score, safe[whole])
        return scores

    def _full_scores(self, values: Matrix) -> Matrix:
        filled = self._filled(values)
        return self._log_odds(self.full_estimator_, self.full_tie_breaker_, filled)

    def _certified_margin(self, values: Matrix) -> Matrix:
        return self._certified_scores(values) - self.certified_threshold_

    def _margin(self, values: Matrix) -> Matrix:
        """Return how far each row is past the threshold of the surer member."""
        full = self._full_scores(values) - self.full_threshold_
        margin = np.maximum(self._certified_margin(values), full)
        return margin + np.where(margin > 0, 1e-12, -1e-12)  # so that none is zero

    def _contributions(self, values: Matrix) -> Matrix:
        """Return Shapley values, stretched so that each row sums to its margin."""
        margin, full = self._margin(values), self.full_estimator_
        if isinstance(full, Booster):
            shares = np.zeros(values.shape)
            by_certified = self._certified_margin(values) >= margin - 1e-9
            if by_certified.any():
                cells = np.flatnonzero(by_certified)[:, None], self.certified_features_
                contributions = self.certified_estimator_.contributions
                shares[cells] = _once_for_copies(contributions, values[cells])
            if len(rest := values[~by_certified]):
                shares[~by_certified] = full.contributions(self._filled(rest))
        elif self.typical_ is None:
            raise ValueError("This detector is from version 0.1; refit to explain.")
        else:
            shares = _shapley_values(self._margin, values, self.typical_)
        shares[np.isnan(values)] = 0
        sizes = np.abs(shares)
        weights = sizes / sizes.sum(axis=1, keepdims=True).clip(1e-300)
        return shares + weights * (margin - shares.sum(axis=1))[:, None]

    def _defaults(self) -> dict[str, Any]:
        return {"estimator": Booster()}


def _leaks(table: Table, rules: Rules | None) -> list[int]:
    """Return the labels and identifiers that the threat model doesn't name."""
    named = rules.named if rules else {}
    found = leaking_columns(table.native).items()
    leaks = sorted(j for j, why in found if why != "engineered" and j not in named)
    names = column_names(table.native) or range(table.values.shape[1])
    if len(leaks) == len(names):
        raise ValueError("X has only labels, addresses, times or ids.")
    if leaks:
        warn(
            f"The columns {[names[j] for j in leaks]} are ignored, since they look "
            "like labels, addresses, times or ids. Drop them, or name them in the "
            "threat model to have them used."
        )
    return leaks


def _safe_columns(rules: Rules | None, member: Any) -> Indices:
    """Return the columns that the certified member may see."""
    if rules is None:
        return np.array([], dtype=np.intp)
    safe = ~np.isin(np.arange(len(rules.low)), rules.movable)
    safe[rules.floored] = "monotonic_cst" in member.get_params()
    if not safe.any():
        warn("Nothing is certified: the attacker can affect every column of X.")
    return np.flatnonzero(safe)


def _once_for_copies(score: Scoring, rows: Matrix) -> Matrix:
    """Score each distinct row once, since flows repeat heavily."""
    if len(rows) < _ROWS_WORTH_MERGING:
        return score(rows)
    copies = duplicate_groups(rows)
    return score(rows[~pd.Index(copies).duplicated()])[copies]


def _threshold(benign_scores: Matrix, rate: float) -> float:
    """Return the conformal threshold, or the highest score if there are too few."""
    return threshold(benign_scores, max(rate, 1 / (len(benign_scores) + 1)), _CLEARANCE)


def _certified_training_set(
    attacks: Matrix, benign: Matrix, floored: Mask, rate: float, rng: Generator
) -> tuple[Matrix, Mask]:
    """Return the benign rows and the attacks that can be certified, with their labels.

    ``attacks`` are at their worst case, so each can become any row that equals it in
    the fixed columns and is no lower in the ``floored`` ones. To certify it, a detector
    must alert on all of those rows. An attack that can imitate more than ``rate`` of
    the benign rows is left out, or it would outrank some that the budget can cover.
    """
    sample = benign[rng.permutation(len(benign))[:_BENIGN_ROWS]]
    copies = duplicate_groups(attacks)
    distinct = attacks[~pd.Index(copies).duplicated()]
    fixed = np.where(floored, 0, np.vstack([sample, distinct]))
    sample_kinds, kinds = np.split(duplicate_groups(fixed), [len(sample)])

    imitated = np.zeros(len(distinct))
    for kind in np.flatnonzero(np.bincount(sample_kinds) > rate * len(sample)):
        rows, alike = np.flatnonzero(kinds == kind), sample[sample_kinds == kind]
        for block in gen_batches(len(rows), _BLOCK_ROWS) if len(rows) else ():
            within_reach = np.ones((len(rows[block]), len(alike)), dtype=bool)
            for column in np.flatnonzero(floored):
                within_reach &= distinct[rows[block], column, None] <= alike[:, column]
            imitated[rows[block]] = np.count_nonzero(within_reach, axis=1)
    hopeful = (imitated <= rate * len(sample))[copies]
    values = np.vstack([benign, attacks[hopeful] if hopeful.any() else attacks])
    return values, np.arange(len(values)) >= len(benign)


def _shapley_values(score: Scoring, values: Matrix, typical: Matrix) -> Matrix:
    """Share out each row's score, less that of ``typical`` rows, among its cells.

    A path turns a typical row into the given one, a cell at a time in a random order,
    and credits each cell with the change of score. Every row takes the same paths.
    """
    rng, n_columns = np.random.default_rng(0), values.shape[1]
    shares = np.zeros(values.shape)
    block_rows = max(_BLOCK_CELLS // n_columns**2, 1)
    for start in np.resize(typical, (_N_PATHS // 2, n_columns)):
        order = rng.permutation(n_columns)
        for turn in (order, n_columns - 1 - order):  # the step at which a cell changes
            changed = turn < np.arange(n_columns + 1)[:, None]
            for block in gen_batches(len(values), block_rows):
                path = np.where(changed, values[block, None], start)
                scores = score(path.reshape(-1, n_columns)).reshape(len(path), -1)
                shares[block] += np.diff(scores)[:, turn]
    return shares / _N_PATHS


def _count_lost(
    margin: Scoring, rows: Matrix, seen: Matrix, columns: Indices
) -> Matrix:
    """Count, for each column, the rows whose alert some other value of it removes.

    The values tried are quantiles of ``seen`` and of its distinct values.
    """
    lost, levels = np.zeros(rows.shape[1]), np.linspace(0, 1, _N_TRIED_VALUES // 2)
    for column in columns:
        cells = seen[~np.isnan(seen[:, column]), column]
        samples = cells, np.unique(cells)
        tried = [np.quantile(sample, levels, method="nearest") for sample in samples]
        left = rows.copy()
        for value in np.unique(tried):
            if len(left):
                left[:, column] = value
                left = left[margin(left) > 0]
        lost[column] = len(rows) - len(left)
    return lost
