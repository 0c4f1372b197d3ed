"""The inside of RobustFlowClassifier: two members on one encoding and one budget."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sklearn_advnids._calibration import first_copies, threshold
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._table._cells import Indices, Matrix, Table
from sklearn_advnids._table._columns import column_names
from sklearn_advnids._table._missing import fill_missing
from sklearn_advnids._table._rows import duplicate_groups
from sklearn_advnids._table._validation import check_predict_input
from sklearn_advnids.adversarial._rules import Mask, Rules
from sklearn_advnids.adversarial._threat_model import ThreatModel
from sklearn_advnids.ensemble._attribution import shapley_values
from sklearn_advnids.ensemble._booster import Booster
from sklearn_advnids.ensemble._certifiable import certifiable
from sklearn_advnids.ensemble._encoding import (
    clip,
    learn_levels,
    learn_limits,
    learn_missing,
    learn_typical,
)
from sklearn_advnids.ensemble._member import fit_member, log_odds
from sklearn_advnids.preprocessing._flow_leaks import leaking_columns

# A threshold lies this far above a tied score, so rounding cannot split the tie.
_CLEARANCE = 1e-6
# The certified member leaves budget to the full one once a further share of false
# alarms would certify less than this multiple of that share of the attacks.
_LEAST_RETURN = 0.2
_ROWS_WORTH_MERGING = 256


class TwoMembers:
    """Fits and scores the members. They score rows that ``_clip`` has returned."""

    estimator: Any
    false_alarm_rate: float
    certified_share: float
    threat_model_: ThreatModel | None
    certified_estimator_: Any
    certified_tie_breaker_: Booster | None

    def _fit_members(
        self,
        table: Table,
        malicious: Mask,
        train: Mask,
        rules: Rules | None,
        rng: np.random.Generator,
    ) -> Matrix:
        """Learn the encoding and both members, and return the values of all rows."""
        self.levels_, values = learn_levels(table, malicious, train)
        self.limits_ = learn_limits(values)
        self.learned_missing_ = learn_missing(values, malicious)
        for column in _leaks(table, rules):  # from now on, every cell there reads as 0
            self.limits_[:, column], self.learned_missing_[column] = 0, True
            self.levels_.get(column, {}).clear()
        attacks, benign = values[malicious], train & ~malicious
        values = self._clip(values)
        self.typical_ = learn_typical(values, benign, self.limits_, rng)

        member = Booster() if self.estimator is None else self.estimator
        self.certified_features_ = _safe_columns(rules, member)
        self.certified_estimator_ = self.certified_tie_breaker_ = None
        if rules and len(self.certified_features_):
            attacks = self._clip(rules.lowest(attacks))
            self._fit_certified(member, rules, attacks, values[benign], rng)
        self.full_estimator_, self.full_tie_breaker_ = fit_member(
            member, self._filled(values[train]), malicious[train], rng
        )
        # Never above even odds, since not every member's scores are true log-odds.
        useful_odds = _LEAST_RETURN * malicious.sum() / benign.sum()
        self._least_threshold = float(np.log(min(useful_odds, 1)))
        return values

    def _fit_certified(
        self,
        member: Any,
        rules: Rules,
        worst: Matrix,
        benign: Matrix,
        rng: np.random.Generator,
    ) -> None:
        """Fit the certified member on attacks at their worst case, and benign rows."""
        columns = self.certified_features_
        worst, benign = (self._filled(rows)[:, columns] for rows in (worst, benign))
        floored = np.isin(columns, rules.floored)
        # Attacks that the budget cannot cover would outrank some that it can.
        rate = self.certified_share * self.false_alarm_rate
        if (hopeful := certifiable(worst, benign, floored, rate, rng)).any():
            worst = worst[hopeful]
        malicious = np.arange(len(benign) + len(worst)) >= len(benign)
        self.certified_estimator_, self.certified_tie_breaker_ = fit_member(
            member, np.vstack([benign, worst]), malicious, rng, floored
        )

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
        if self.threat_model_ is None:
            return None
        return self.threat_model_._rules(
            table, getattr(self, "feature_names_in_", None)
        )

    def _read(self, X: Any) -> Table:
        return Table.read(check_predict_input(self, X), self.levels_)

    def _values(self, X: Any) -> Matrix:
        return self._clip(self._read(X).values)

    def _search_scorer(self, table: Table) -> Callable[[Matrix], Matrix] | None:
        """Return a function that scores rows in the level codes of ``table``."""
        if table.levels.keys() != self.levels_.keys():
            return None
        ours, numbers = self._read(table.native).values, {}
        for column, levels in table.levels.items():
            codes = np.nan_to_num(table.values[:, column], nan=-1).astype(np.intp)
            numbers[column] = np.full(len(levels) + 1, np.nan)
            numbers[column][codes] = ours[:, column]

        def margin(rows: Matrix) -> Matrix:
            rows = rows.copy(order="K")
            for column, lookup in numbers.items():
                codes = np.nan_to_num(rows[:, column], nan=-1).astype(np.intp)
                rows[:, column] = lookup[codes]
            return self._quick_margin(self._clip(rows))

        return margin

    def _worst_case(self, table: Table) -> Matrix:
        # An increase-only column is at its lowest already.
        has_floors = self.threat_model_ is not None and self.threat_model_.at_least
        rules = self._rules(table) if has_floors else None
        return self._clip(rules.lowest(table.values) if rules else table.values)

    def _clip(self, raw: Matrix) -> Matrix:
        return clip(raw, self.limits_, self.learned_missing_)

    def _filled(self, values: Matrix) -> Matrix:
        if np.isnan(values).any():
            fill_missing(values := values.copy(), self.typical_)
        return values

    def _certified_scores(self, values: Matrix) -> Matrix:
        scores = np.full(len(values), -np.inf)
        safe = values.take(self.certified_features_, axis=1)
        # To fill a cell would read the attacker's columns, so such rows get no alert.
        whole = ~np.isnan(safe).any(axis=1)
        if self.certified_estimator_ is not None and whole.any():
            member = self.certified_estimator_, self.certified_tie_breaker_
            scores[whole] = once_for_copies(partial(log_odds, *member), safe[whole])
        return scores

    def _full_scores(self, values: Matrix) -> Matrix:
        filled = self._filled(values)
        return log_odds(self.full_estimator_, self.full_tie_breaker_, filled)

    def _certified_margin(self, values: Matrix) -> Matrix:
        return self._certified_scores(values) - self.certified_threshold_

    def _margin(self, values: Matrix) -> Matrix:
        """Return how far each row is past the threshold of the surer member."""
        full = self._full_scores(values) - self.full_threshold_
        margin = np.maximum(self._certified_margin(values), full)
        return margin + np.where(margin > 0, 1e-12, -1e-12)  # so that none is zero

    def _contributions(self, values: Matrix) -> Matrix:
        """Return Shapley values, stretched so that each row sums to its margin."""
        margin = self._margin(values)
        if isinstance(self.full_estimator_, Booster):
            shares = np.zeros(values.shape)
            by_certified = self._certified_margin(values) >= margin - 1e-9
            if by_certified.any():
                cells = np.flatnonzero(by_certified)[:, None], self.certified_features_
                contributions = self.certified_estimator_.contributions
                shares[cells] = once_for_copies(contributions, values[cells])
            if len(rest := values[~by_certified]):
                contributions = self.full_estimator_.contributions
                shares[~by_certified] = contributions(self._filled(rest))
        elif self.typical_ is None:
            raise ValueError(
                "This detector was saved by version 0.1; refit to explain."
            )
        else:
            shares = shapley_values(self._margin, values, self.typical_)
        shares[np.isnan(values)] = 0
        sizes = np.abs(shares)
        weights = sizes / sizes.sum(axis=1, keepdims=True).clip(1e-300)
        return shares + weights * (margin - shares.sum(axis=1))[:, None]

    def _quick_margin(self, values: Matrix) -> Matrix:
        """Return a score that is positive for an alert, from as few members as needed.

        The certified member's alerts rank highest, so a search first escapes those.
        """
        margin = self._certified_margin(values)
        margin[margin > 0] += 1000
        if len(rest := np.flatnonzero(margin <= 0)):
            margin[rest] = self._full_scores(values[rest]) - self.full_threshold_
        return margin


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
        warn(
            "Nothing is certified: the threat model lets the attacker affect every "
            "column of X.",
        )
    return np.flatnonzero(safe)


def once_for_copies(score: Callable[[Matrix], Matrix], rows: Matrix) -> Matrix:
    """Score each distinct row once, since flows repeat heavily."""
    if len(rows) < _ROWS_WORTH_MERGING:
        return score(rows)
    copies = duplicate_groups(rows)
    return score(rows[first_copies(np.arange(len(rows)), copies)])[copies]


def _threshold(benign_scores: Matrix, rate: float) -> float:
    """Return the conformal threshold, or the highest score if there are too few."""
    return threshold(benign_scores, max(rate, 1 / (len(benign_scores) + 1)), _CLEARANCE)
