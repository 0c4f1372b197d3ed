"""What an attacker may change in a flow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklearn_advnids._table._cells import UNSEEN, Table
from sklearn_advnids._table._columns import column_names, plain_name
from sklearn_advnids._table._validation import check_table
from sklearn_advnids.adversarial import _presets
from sklearn_advnids.adversarial._formula import inputs_of
from sklearn_advnids.adversarial._rules import Derivation, Rules

Column = str | int


@dataclass(frozen=True, repr=False)
class ThreatModel:
    """Say which columns of a flow an attacker may change, and how.

    A column that is not free, increase-only or derived is fixed. Columns are given by
    name or by number; names match whatever their letter case and punctuation. Leaving
    a cell as it was is always valid, even if it is missing or out of bounds.

    Parameters
    ----------
    free : list of str or int, default=()
        Columns that the attacker may move either way. A nominal one may take any
        level. List here also the columns that move as a side effect with no formula.
    increase_only : list of str or int, default=()
        Columns that the attacker may only raise, as by padding or delay.
    integer : list of str or int, default=()
        Those of the changing columns that hold whole numbers.
    bounds : dict, default={}
        The lowest and highest new value of a changing column; None for no limit.
    derived : dict, default={}
        For each column that follows from others, its formula, such as
        ``"sbytes / spkts"``. Formulas have column names (``x0``, ``x1``, ... for
        unnamed columns), numbers, ``+ - * / // **``, ``min(a, b)`` and ``max(a, b)``.
        A cell is recomputed, rounded and clipped when one of its inputs changes, and
        stays as it was if the formula has no finite value.
    ignore_absent : bool, default=False
        Whether to skip columns that a table lacks, as after feature selection. A
        derived column with an absent input then counts as free. By default an absent
        column is an error, because a misspelt name would leave its column fixed.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_advnids import ThreatModel
    >>> threat_model = ThreatModel(
    ...     free=["ttl"],
    ...     increase_only=["size"],
    ...     integer=["ttl", "size"],
    ...     bounds={"ttl": (1, 255)},
    ...     derived={"mean_size": "size / packets"},
    ... )
    >>> X = pd.DataFrame({"ttl": [64], "size": 200, "packets": 4, "mean_size": 50.0})
    >>> X_adv = X.assign(ttl=300, size=400.2)
    >>> threat_model.is_valid(X, X_adv)
    array([False])
    >>> threat_model.repair(X, X_adv)
       ttl  size  packets  mean_size
    0  255   400        4      100.0
    """

    free: Sequence[Column] = ()
    increase_only: Sequence[Column] = ()
    integer: Sequence[Column] = ()
    bounds: Mapping[Any, tuple[float | None, float | None]] = field(
        default_factory=dict
    )
    derived: Mapping[Any, str] = field(default_factory=dict)
    ignore_absent: bool = False

    def __post_init__(self) -> None:
        for name in ("free", "increase_only", "integer"):
            columns = getattr(self, name)
            columns = [columns] if isinstance(columns, str | Integral) else columns
            object.__setattr__(self, name, tuple(dict.fromkeys(columns)))
        bounds = {column: tuple(pair) for column, pair in self.bounds.items()}
        object.__setattr__(self, "bounds", bounds)
        object.__setattr__(self, "derived", dict(self.derived))

        changing = [*self.free, *self.increase_only, *self.derived]
        if twice := {column for column in changing if changing.count(column) > 1}:
            raise ValueError(
                f"{twice} may be in only one of free, increase_only and derived."
            )
        if fixed := {*self.integer, *bounds} - set(changing):
            raise ValueError(
                f"integer or bounds names {fixed}, which cannot change. Add each "
                "to free, increase_only or derived."
            )
        for column, pair in bounds.items():
            if len(pair) != 2 or not np.less_equal(*_interval(pair)):
                raise ValueError(
                    f"The bounds of {column!r} must be (lowest, highest); got {pair}."
                )
        for column, formula in self.derived.items():
            if not isinstance(formula, str) or not inputs_of(formula):
                raise ValueError(
                    f"derived[{column!r}] must be a formula that names a column, "
                    f"such as 'sbytes / spkts'; got {formula!r}."
                )

    def __repr__(self) -> str:
        for preset in (self.unsw_nb15, self.cicids2017):
            for increase_only, arguments in ((False, ""), (True, "increase_only=True")):
                if self == preset(increase_only=increase_only):
                    return f"ThreatModel.{preset.__name__}({arguments})"
        given = (f"{name}={value!r}" for name, value in vars(self).items() if value)
        return f"ThreatModel({', '.join(given)})"

    @classmethod
    def unsw_nb15(cls, *, increase_only: bool = False) -> "ThreatModel":
        """Return the threat model for UNSW-NB15, raw or partitioned.

        The attacker sets its own TTL, port, sequence number, window, sizes and timing.
        The protocol, the service, the state and what the victim sends back are fixed.
        Absent columns are ignored.

        Parameters
        ----------
        increase_only : bool, default=False
            Whether the attacker may only add bytes, packets, losses and time.

        Returns
        -------
        threat_model : ThreatModel
            The preset.
        """
        return cls(**_presets.unsw_nb15(increase_only), ignore_absent=True)

    @classmethod
    def cicids2017(cls, *, increase_only: bool = False) -> "ThreatModel":
        """Return the threat model for CICIDS2017 and other CICFlowMeter tables.

        The attacker sets the forward packets and all timing, and so every statistic
        over both directions. The destination port, the protocol and the sizes and
        counts of the victim's packets are fixed. Absent columns are ignored.

        Parameters
        ----------
        increase_only : bool, default=False
            Whether the attacker may only add bytes, packets and time.

        Returns
        -------
        threat_model : ThreatModel
            The preset.
        """
        return cls(**_presets.cicids2017(increase_only), ignore_absent=True)

    def is_valid(self, X: ArrayLike, X_adv: ArrayLike) -> NDArray[np.bool_]:
        """Check that each changed row is one the attacker could make of its original.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The original rows.
        X_adv : array-like or DataFrame of shape (n_samples, n_features)
            The changed rows, in the same order.

        Returns
        -------
        valid : ndarray of shape (n_samples,)
            True where the change is permitted.
        """
        original, changed = _read_pair(X, X_adv)
        return self._rules(original).is_valid(original.values, changed.values)

    def repair(self, X: ArrayLike, X_adv: ArrayLike) -> Any:
        """Return the valid rows nearest to the changed ones.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The original rows.
        X_adv : array-like or DataFrame of shape (n_samples, n_features)
            The wanted rows. A nominal column may take any level that is in ``X``.

        Returns
        -------
        X_valid : ndarray or DataFrame of shape (n_samples, n_features)
            Rows with fixed columns restored, changes rounded and clipped, and derived
            columns recomputed.
        """
        original, changed = _read_pair(X, X_adv)
        rules = self._rules(original)
        wanted = changed.values[:, rules.settable]
        for out, column in enumerate(rules.settable):
            if column in original.levels and (wanted[:, out] == UNSEEN).any():
                raise ValueError(f"Column {column} of X_adv has a level that X lacks.")
        return original.write(rules.repair(original.values, wanted), rules.movable)

    def _rules(self, table: Table, names: Any = None) -> Rules:
        """Apply the threat model to a table, under its own column names or others."""
        n_columns = table.values.shape[1]
        names = column_names(table.native) if names is None else list(names)
        finder = _ColumnFinder(names, n_columns)

        def find(*columns: Column) -> list[int]:
            found = [finder.find(column, self.ignore_absent) for column in columns]
            return [position for positions in found for position in positions]

        settable = find(*self.free, *self.increase_only)
        derived = {}
        for column, formula in self.derived.items():
            for position in find(column):
                inputs = {name: j for name in inputs_of(formula) for j in find(name)}
                if len(inputs) == len(inputs_of(formula)):
                    derived[position] = Derivation(position, formula, inputs)
                else:
                    settable.append(position)
        if not settable and (self.free or self.increase_only):
            raise ValueError(
                f"X has none of the columns that {self!r} lets an attacker set. "
                f"{finder.describe()}"
            )
        graph = {j: rule.inputs.values() for j, rule in derived.items()}
        try:
            order = list(TopologicalSorter(graph).static_order())
        except CycleError:
            raise ValueError("The formulas in derived depend on each other.") from None

        low, high = np.full(n_columns, -np.inf), np.full(n_columns, np.inf)
        for column, pair in self.bounds.items():
            low[find(column)], high[find(column)] = _interval(pair)
        numeric = find(*self.increase_only, *self.integer, *self.bounds)
        if nominal := {*numeric, *order} & set(table.levels):
            raise ValueError(
                f"The threat model treats {[finder.names[j] for j in nominal]} as "
                "numbers, but X holds text or categories there."
            )
        positions = np.arange(n_columns)
        return Rules(
            settable=np.unique(np.array(settable, dtype=np.intp)),
            derived=[derived[j] for j in order if j in derived],
            increase_only=np.isin(positions, find(*self.increase_only)),
            integer=np.isin(positions, find(*self.integer)),
            low=low,
            high=high,
        )


class _ColumnFinder:
    """Find columns by number, by name, or by name spelt plainly."""

    def __init__(self, names: list[Any] | None, n_columns: int) -> None:
        self.has_names = names is not None and all(isinstance(n, str) for n in names)
        unnamed = [f"x{j}" for j in range(n_columns)]
        self.names = names if names and self.has_names else unnamed
        self.spellings: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            self.spellings.setdefault(plain_name(name), []).append(position)

    def find(self, column: Column, ignore_absent: bool) -> list[int]:
        if not isinstance(column, str):
            if -len(self.names) <= column < len(self.names):
                return [int(column) % len(self.names)]
        elif self.names.count(column) == 1:
            return [self.names.index(column)]
        elif plain_name(column) in self.spellings:
            return self.spellings[plain_name(column)]
        if ignore_absent:
            return []
        raise ValueError(
            f"The threat model names column {column!r}, which X lacks. If an earlier "
            f"step drops it, set ignore_absent=True. {self.describe()}"
        )

    def describe(self) -> str:
        if self.has_names:
            return f"Its columns are {self.names}."
        return (
            f"X has n_features={len(self.names)} and no column names: pass a "
            "DataFrame, and put this step before any scaler."
        )


def _interval(pair: Sequence[float | None]) -> tuple[float, float]:
    low, high = pair
    return -np.inf if low is None else low, np.inf if high is None else high


def _read_pair(X: Any, X_adv: Any) -> tuple[Table, Table]:
    X, X_adv = check_table(X), check_table(X_adv)
    if X.shape != X_adv.shape:
        raise ValueError(f"X has shape {X.shape}, but X_adv has {X_adv.shape}.")
    original = Table.read(X)
    return original, original.read_alike(X_adv, "X_adv")
