"""What an attacker may change in a flow."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from sklearn_advnids._saving import SavedState
from sklearn_advnids._table._cells import Table
from sklearn_advnids._table._columns import column_names
from sklearn_advnids._table._validation import check_table
from sklearn_advnids.adversarial._presets import PRESETS, arguments
from sklearn_advnids.adversarial._rules import Rules, has_level, inputs_of, interval

Column = str | int
Bounds = tuple[float | None, float | None]


@dataclass(frozen=True, repr=False)
class ThreatModel(SavedState):
    """Say which columns of a flow an attacker may change, and how.

    The safe way is to list the few columns that are ``fixed``, which leaves every other
    one free. Without ``fixed``, it is the unlisted columns that are fixed.

    Columns are given by name or by number; names match whatever their letter case and
    punctuation. A level's 0/1 column, such as ``proto_tcp``, follows the rule of the
    column that it replaced. Leaving a cell as it was is always valid, even if it is
    missing or out of bounds.

    The presets describe a client that shapes its packets as it likes but needs the same
    reply, within one flow record. They ignore absent columns, and :meth:`audit` gives
    their reasons. With ``increase_only=True`` the client can add to the bytes, packets
    and time that it spends but not reduce them, which is a stronger assumption.

    Parameters
    ----------
    free : list of str or int, default=()
        Columns that the attacker may move either way. A nominal one may take any
        level. With ``fixed``, a free cell may also become missing.
    increase_only : list of str or int, default=()
        Columns that the attacker may only raise, as by padding or delay. A missing
        cell may take any value.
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
        column whose formula has an absent input is then free. By default an absent
        column is an error, because its name may be misspelt.
    fixed : list of str or int, default=None
        The only columns that the attacker cannot affect.
    at_least : dict, default={}
        For each column that the attacker may move but not below a floor, the formula of
        that floor. It is evaluated on the original row, and where it has no finite
        value there is no floor. If the column is also increase-only, the lower of the
        two limits holds.
    reasons : dict, default={}
        A sentence for any column, which :meth:`audit` shows beside its rule.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_advnids import ThreatModel
    >>> threat_model = ThreatModel(
    ...     fixed=["port"],
    ...     at_least={"reply": "reply / 2"},
    ...     integer=["ttl"],
    ...     bounds={"ttl": (1, 255)},
    ... )
    >>> X = pd.DataFrame({"port": [80], "reply": 900, "ttl": 64})
    >>> X_adv = X.assign(port=443, reply=0, ttl=300)
    >>> threat_model.is_valid(X, X_adv)
    array([False])
    >>> threat_model.repair(X, X_adv)
       port  reply  ttl
    0    80    450  255
    """

    free: Sequence[Column] = ()
    increase_only: Sequence[Column] = ()
    integer: Sequence[Column] = ()
    bounds: Mapping[Any, Bounds] = field(default_factory=dict)
    derived: Mapping[Any, str] = field(default_factory=dict)
    ignore_absent: bool = False
    _: KW_ONLY
    fixed: Sequence[Column] | None = None
    at_least: Mapping[Any, str] = field(default_factory=dict)
    reasons: Mapping[Any, str] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        state = vars(self)  # the class is frozen
        for name in ("free", "increase_only", "integer", "fixed"):
            if isinstance(state[name], str | Integral):
                state[name] = [state[name]]
            if state[name] is not None:
                state[name] = tuple(dict.fromkeys(state[name]))
        state["bounds"] = {column: tuple(pair) for column, pair in self.bounds.items()}
        state["at_least"] = {column: str(f) for column, f in self.at_least.items()}
        state["derived"], state["reasons"] = dict(self.derived), dict(self.reasons)

        floored = {*self.increase_only, *self.at_least}
        listed = [*self.free, *floored, *self.derived, *(self.fixed or ())]
        if twice := {column for column in listed if listed.count(column) > 1}:
            raise ValueError(
                f"{twice} may be in only one of fixed, free, increase_only, at_least "
                "and derived."
            )
        limited = {*self.integer, *self.bounds}
        fixed = limited - set(listed) if self.fixed is None else limited & {*self.fixed}
        if fixed:
            raise ValueError(f"integer or bounds names {fixed}, which cannot change.")
        for column, pair in self.bounds.items():
            if len(pair) != 2 or not np.less_equal(*interval(pair)):
                raise ValueError(
                    f"The bounds of {column!r} must be (lowest, highest); got {pair}."
                )
        for column, formula in self.derived.items():
            if not isinstance(formula, str) or not inputs_of(formula):
                raise ValueError(
                    f"derived[{column!r}] must be a formula that names a column, "
                    f"such as 'sbytes / spkts'; got {formula!r}."
                )
        for formula in self.at_least.values():
            inputs_of(formula)

    def __repr__(self) -> str:
        for name in PRESETS:
            for increase_only, given in ((False, ""), (True, "increase_only=True")):
                if self == getattr(self, name)(increase_only=increase_only):
                    return f"ThreatModel.{name}({given})"
        shown = [
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if name != "reasons" and (value or (name, value) == ("fixed", ()))
        ]
        return f"ThreatModel({', '.join(shown)})"

    @classmethod
    def unsw_nb15(cls, *, increase_only: bool = False) -> Self:
        """Return the preset for UNSW-NB15, raw or partitioned.

        Parameters
        ----------
        increase_only : bool, default=False
            Whether the attacker may only add to its own bytes, packets and time.

        Returns
        -------
        threat_model : ThreatModel
            The preset; :meth:`audit` gives its reasons.
        """
        return cls(**arguments("unsw_nb15", increase_only))

    @classmethod
    def cicids2017(cls, *, increase_only: bool = False) -> Self:
        """Return the preset for CICIDS2017 and other CICFlowMeter tables.

        Parameters
        ----------
        increase_only : bool, default=False
            Whether the attacker may only add to its own bytes, packets and time.

        Returns
        -------
        threat_model : ThreatModel
            The preset; :meth:`audit` gives its reasons.
        """
        return cls(**arguments("cicids2017", increase_only))

    @classmethod
    def zeek(cls, *, increase_only: bool = False) -> Self:
        """Return the preset for Zeek's conn log.

        Parameters
        ----------
        increase_only : bool, default=False
            Whether the attacker may only add to its own bytes, packets and time.

        Returns
        -------
        threat_model : ThreatModel
            The preset; :meth:`audit` gives its reasons.
        """
        return cls(**arguments("zeek", increase_only))

    @classmethod
    def suricata(cls, *, increase_only: bool = False) -> Self:
        """Return the preset for Suricata's flow events.

        Parameters
        ----------
        increase_only : bool, default=False
            Whether the attacker may only add to its own bytes, packets and time.

        Returns
        -------
        threat_model : ThreatModel
            The preset; :meth:`audit` gives its reasons.
        """
        return cls(**arguments("suricata", increase_only))

    @classmethod
    def netflow(cls, *, increase_only: bool = False) -> Self:
        """Return the preset for the NetFlow data sets, versions 1 to 3.

        Parameters
        ----------
        increase_only : bool, default=False
            Whether the attacker may only add to its own bytes, packets and time.

        Returns
        -------
        threat_model : ThreatModel
            The preset; :meth:`audit` gives its reasons.
        """
        return cls(**arguments("netflow", increase_only))

    @classmethod
    def capture(cls, *, increase_only: bool = False) -> Self:
        """Return the preset for the flows that ``read_flows`` meters.

        Parameters
        ----------
        increase_only : bool, default=False
            Whether the attacker may only add to its own bytes, packets and time.

        Returns
        -------
        threat_model : ThreatModel
            The preset; :meth:`audit` gives its reasons.
        """
        return cls(**arguments("capture", increase_only))

    @classmethod
    def common(cls, *, increase_only: bool = False) -> Self:
        """Return the preset for the columns of ``features="common"``.

        Parameters
        ----------
        increase_only : bool, default=False
            Whether the attacker may only add to its own bytes, packets and time.

        Returns
        -------
        threat_model : ThreatModel
            The preset; :meth:`audit` gives its reasons.
        """
        return cls(**arguments("common", increase_only))

    def audit(self, X: ArrayLike) -> pd.DataFrame:
        """Show the rule that each column of a table falls under, and why.

        A certificate rests on the columns that are fixed, at_least or increase_only.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.

        Returns
        -------
        audit : DataFrame
            A row for each column of ``X``, indexed by its name. ``rule`` is "fixed",
            "at_least", "increase_only", "derived" or "free", ``formula`` is the floor
            or the derivation, and ``reason`` is a sentence.
        """
        table = Table.read(check_table(X))
        rules = Rules(self, table)
        names = column_names(table.native) or range(table.values.shape[1])
        rows = [self._audit_column(rules, position) for position in range(len(names))]
        index = pd.Index(names, name="column")
        return pd.DataFrame(rows, index, columns=["rule", "formula", "reason"])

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
        return Rules(self, original).is_valid(original.values, changed.values)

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
        rules = Rules(self, original)
        wanted = changed.values[:, rules.settable]
        for column, cells in zip(rules.settable.tolist(), wanted.T, strict=True):
            if column in original.levels:
                lacking = ~has_level(original, column, cells)
                if not np.isnan(cells[lacking]).all():
                    raise ValueError(f"Column {column} has a level that X lacks.")
                cells[lacking] = original.values[lacking, column]
        return original.write(rules.repair(original.values, wanted), rules.movable)

    def _audit_column(self, rules: Rules, position: int) -> tuple[str, str, str]:
        column = rules.named.get(position)
        unlisted = "The threat model doesn't name it."
        reason = self.reasons.get(column, unlisted if column is None else "As listed.")
        if position in rules.derived:
            return "derived", rules.derived[position].text, reason
        if position in rules.floors:
            return "at_least", rules.floors[position].text, reason
        if rules.increase_only[position]:
            return "increase_only", "", reason
        if column in self.at_least or column in self.derived:
            return "free", "", "X lacks a column that its formula reads."
        return "free" if position in rules.settable else "fixed", "", reason


def _read_pair(X: Any, X_adv: Any) -> tuple[Table, Table]:
    X, X_adv = check_table(X), check_table(X_adv)
    if X.shape != X_adv.shape:
        raise ValueError(f"X has shape {X.shape}, but X_adv has {X_adv.shape}.")
    original = Table.read(X)
    return original, original.read_alike(X_adv, "X_adv")
