"""What both perturbers share: their role in a Pipeline, and which rows change."""

from abc import ABC, abstractmethod
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from sklearn_advnids._estimator._fitting import draw_seed, fit_method
from sklearn_advnids._estimator._labels import (
    BENIGN_LABEL_CONSTRAINT,
    benign_index,
    encode_labels,
    malicious_rows,
)
from sklearn_advnids._estimator._sklearn import Interval, StrOptions
from sklearn_advnids._table._cells import Indices, Matrix, Table
from sklearn_advnids._table._columns import is_frame
from sklearn_advnids._table._rows import hash_rows
from sklearn_advnids._table._validation import (
    accept_flow_tables,
    check_fit_input,
    check_predict_input,
)
from sklearn_advnids.adversarial._discriminant import fit_discriminant, log_odds
from sklearn_advnids.adversarial._rules import Mask, Rules
from sklearn_advnids.adversarial._threat_model import ThreatModel

_BLOCK_ROWS = 4096


class BasePerturber(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, ABC):
    """The perturbers' base; each supplies ``_fit_step``, ``_choose``, ``_move``."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "fraction": [Interval(Real, 0, 1, closed="both")],
        "threat_model": [ThreatModel, None],
        "apply_to": [StrOptions({"auto", "train", "all"})],
        "benign_label": BENIGN_LABEL_CONSTRAINT,
        "random_state": ["random_state"],
    }

    fraction: float
    threat_model: ThreatModel | None
    apply_to: str
    benign_label: Any
    random_state: Any

    @abstractmethod
    def _fit_step(self, table: Table, malicious: Mask, allowed: Indices) -> None:
        """Learn the change, and set ``features_`` to some of the allowed columns."""

    @abstractmethod
    def _choose(self, lots: Matrix, table: Table, malicious: Mask | None) -> Mask:
        """Mark the rows to change, given a uniform number for each."""

    @abstractmethod
    def _move(self, rows: Matrix, all_malicious: bool) -> Matrix:
        """Return a copy of some rows with their ``features_`` changed."""

    @fit_method
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit as a simulated adversary, whose ``transform`` perturbs rows.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows. Nominal columns and non-finite cells are never changed.
        y : array-like of shape (n_samples,)
            Class labels.

        Returns
        -------
        self : object
            The fitted perturber.
        """
        self._fit(X, y, "all")
        return self

    @fit_method
    def fit_transform(self, X: ArrayLike, y: ArrayLike) -> Any:
        """Fit as a training step, whose ``transform`` passes rows through.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows. Nominal columns and non-finite cells are never changed.
        y : array-like of shape (n_samples,)
            Class labels.

        Returns
        -------
        X_adv : ndarray or DataFrame of shape (n_samples, n_features)
            The adversarial training set.
        """
        return self._perturb_share(*self._fit(X, y, "train"))

    def transform(self, X: ArrayLike) -> Any:
        """Pass rows through, or perturb a share of them if ``apply_to_`` is "all".

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.

        Returns
        -------
        X_out : ndarray or DataFrame of shape (n_samples, n_features)
            The rows, perturbed or not.
        """
        table = check_predict_input(self, X)
        if self.apply_to_ == "train":
            return table
        return self._perturb_share(Table.read(table, self._levels(table)), None)

    def perturb(self, X: ArrayLike, y: ArrayLike) -> Any:
        """Move every malicious row, and no other, towards the benign ones.

        Use it to test a detector. It ignores ``fraction`` and ``apply_to``.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.
        y : array-like of shape (n_samples,)
            Their labels.

        Returns
        -------
        X_adv : ndarray or DataFrame of shape (n_samples, n_features)
            The rows, with the malicious ones changed.
        """
        table = check_predict_input(self, X)
        malicious = malicious_rows(table, y, self.benign_label_, self.classes_)
        read = Table.read(table, self._levels(table))
        return self._apply(read, malicious, all_malicious=True)

    def _levels(self, X: Any) -> dict[int, dict[str, int]]:
        """Return the levels of the nominal columns, which are only carried along."""
        nominal = self.nominal_features_.tolist()
        levels = Table.read(X, positions=nominal).levels if nominal else {}
        return {column: levels.get(column, {}) for column in nominal}

    def _fit(self, X: Any, y: Any, role: str) -> tuple[Table, Mask]:
        X, y = check_fit_input(self, X, y)
        self.classes_, codes = encode_labels(y)
        benign = benign_index(self.classes_, self.benign_label, y)
        self.benign_label_ = self.classes_.tolist()[benign]
        self.apply_to_ = role if self.apply_to == "auto" else self.apply_to
        self.seed_ = draw_seed(self.random_state)
        table, malicious = Table.read(X), codes != benign

        self.nominal_features_ = np.array(list(table.levels), dtype=np.intp)
        numeric = ~np.isin(np.arange(self.n_features_in_), self.nominal_features_)
        allowed = np.flatnonzero(numeric)
        if rules := self._rules(table):
            rules.check_unscaled(table)
            allowed = np.intersect1d(allowed, rules.settable)
        if not len(allowed):
            raise ValueError("X has no numeric column that may be changed.")
        self.class_counts_, self.means_, self.scale_, self.coef_, self.intercept_ = (
            fit_discriminant(table.values, malicious, numeric)
        )
        self._fit_step(table, malicious, allowed)
        return table, malicious

    def _rules(self, table: Table) -> Rules | None:
        if self.threat_model is None:
            return None
        return self.threat_model._rules(table, getattr(self, "feature_names_in_", None))

    def _looks_malicious(self, values: Matrix) -> Mask:
        mean = np.average(self.means_, axis=0, weights=self.class_counts_)
        return log_odds(values, self.coef_, self.intercept_, mean) > 0

    def _perturb_share(self, table: Table, malicious: Mask | None) -> Any:
        lots = (hash_rows(table.native, self.seed_) >> np.uint64(11)) / 2.0**53
        chosen = self._choose(lots, table, malicious)
        return self._apply(table, chosen, all_malicious=False)

    def _apply(self, table: Table, chosen: Mask, all_malicious: bool) -> Any:
        rules = self._rules(table)
        # The values of a frame are a copy already.
        values = table.values if is_frame(table.native) else table.values.copy("K")
        rows = np.flatnonzero(chosen)
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = rows[start : start + _BLOCK_ROWS]
            original = table.rows(block)
            moved = self._move(original, all_malicious)
            if rules:
                moved = rules.repair(original, moved[:, rules.settable])
            values[block] = moved
        derived = list(rules.derived) if rules else []
        return table.write(values, [*self.features_, *derived])

    def __sklearn_tags__(self) -> Tags:
        return accept_flow_tables(super().__sklearn_tags__())
