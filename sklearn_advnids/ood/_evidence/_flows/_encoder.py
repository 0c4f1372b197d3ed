"""A table of flows, as points on one scale."""

import re
from typing import Any, Self

import numpy as np

from sklearn_advnids._table._cells import Levels, Table
from sklearn_advnids._table._columns import column_names, plain_name
from sklearn_advnids.ood._evidence._base import Array, Points
from sklearn_advnids.ood._evidence._flows._columns import (
    HostMeasure,
    Magnitude,
    Nominal,
)
from sklearn_advnids.ood._evidence._flows._windows import unfilled_columns
from sklearn_advnids.preprocessing._flow_leaks import leaking_columns
from sklearn_advnids.stream._context_names import context_phrase

# Each pattern is for a name without its punctuation, in lower case.
_PORT = re.compile(
    r"(l4|id)?(s|d|ds|src|dst|dest|source|destination|orig|resp|client|server)?"
    r"(port(zeek)?|(?<=orig|resp)p)"
)
_CODE = re.compile(r"(ip|l7)?proto(col)?|.*tcpflags|icmp.*(type|code)|dnsquerytype")
MAX_NAMES = 4096  # of a column's levels, so many are remembered by name
_ROWS_TO_TELL = 100  # fewer rows can look like a row number or an id by chance
_UNIX_TIMES = 9e8, 2.5e9  # seconds, from 1998 to 2049
_LONGEST_LOG = 4e7  # seconds


class FlowEncoder:
    """Chooses the columns to use, and puts each on its scale.

    Attributes
    ----------
    positions : list of int
        Where the columns in use are in the table. The first ``n_own`` describe the
        flow itself, and the rest are ``HostContext``'s.
    columns : list of Magnitude or Nominal
        Their scales.
    ignored : list
        The names or numbers of the addresses, times, ids and labels.
    unfilled : list
        The names of the context columns whose windows are longer than the training.
    """

    def fit(self, X: Any) -> Self:
        """Learn the columns of a checked table."""
        self.names = column_names(X) or list(range(X.shape[1]))
        table = Table.read(X)
        ignored = {at for at, why in leaking_columns(X).items() if why != "engineered"}
        ignored |= {
            at
            for at, name in enumerate(self.names)
            if not (_PORT.fullmatch(plain_name(name)) or context_phrase(name))
            and _identifies_rows(table.values[:, at], at in table.levels)
        }
        self.ignored = [self.names[at] for at in sorted(ignored)]
        used = [at for at in range(X.shape[1]) if at not in ignored]
        own = [at for at in used if context_phrase(self.names[at]) is None]
        if not used:
            raise ValueError(
                f"X has only addresses, times, ids or labels: {self.ignored}. Pass the "
                "flows' measurements, or put HostContext before the detector."
            )
        unfilled = unfilled_columns(self.names, table.values)
        if len(unfilled) == len(used):
            raise ValueError(
                "X has only HostContext's counts, and covers less time than their "
                "windows. Fit on a longer period, or shorten the windows."
            )
        self.unfilled = [self.names[at] for at in unfilled]
        self.positions = own + [at for at in used if at not in own + unfilled]
        self.n_own = len(own)

        self.levels: Levels = {}
        for at in self.positions:
            if at in table.levels or not np.isfinite(table.values[:, at]).any():
                self.levels[at] = _levels_to_name(table, at)
        self.columns = [
            self._new_column(at, values).fit(values)
            for at, values in zip(self.positions, self.read(X).T, strict=True)
        ]
        return self

    def _new_column(self, at: int, values: Array) -> Magnitude | Nominal:
        name = plain_name(self.names[at])
        # Ports that an earlier step has scaled are no longer whole numbers.
        is_port = bool(_PORT.fullmatch(name)) and not (np.modf(values)[0] > 0).any()
        if at in self.levels:
            return Nominal(list(self.levels[at]), is_port=False)
        if context_phrase(self.names[at]):
            return HostMeasure(name)
        if is_port or _CODE.fullmatch(name):
            return Nominal(None, is_port)
        return Magnitude()

    @property
    def is_nominal(self) -> Any:
        """Whether each of the flow's own columns holds names."""
        own = self.columns[: self.n_own]
        return np.array([isinstance(column, Nominal) for column in own], dtype=bool)

    def read(self, X: Any) -> Array:
        """Return the columns in use as numbers, and text as its levels' codes."""
        return Table.read(X, self.levels, self.positions).values

    def encode(self, values: Array) -> Points:
        """Return what :meth:`read` gave as points; NaN where a cell is no evidence."""
        points = np.empty(values.shape, dtype=np.float32, order="F")
        for column, cells, out in zip(self.columns, values.T, points.T, strict=True):
            out[:] = column.encode(np.ascontiguousarray(cells))
        return points


def _levels_to_name(table: Table, at: int) -> dict[str, int]:
    """Return codes for the levels worth remembering, the commonest first."""
    codes, levels = table.values[:, at], table.levels.get(at, {})
    counts = np.bincount(codes[np.isfinite(codes)].astype(np.intp))
    names = sorted(levels, key=lambda name: -counts[levels[name]])
    return {name: code for code, name in enumerate(names[:MAX_NAMES])}


def _identifies_rows(values: Array, is_text: bool) -> bool:
    """Tell whether a column of any name holds ids, row numbers or Unix times."""
    values = values[np.isfinite(values)]
    if len(values) < _ROWS_TO_TELL:
        return False
    n_distinct = len(np.unique(values))
    if is_text:
        return n_distinct > 0.9 * len(values)
    if n_distinct == len(values) and (values % 1 == 0).all():
        is_dense = values.max() - values.min() < 2 * len(values)
        if is_dense or (np.diff(values) > 0).all():
            return True
    return n_distinct > 1 and any(
        _UNIX_TIMES[0] < values.min() / ticks
        and values.max() / ticks < _UNIX_TIMES[1]
        and np.ptp(values) / ticks < _LONGEST_LOG
        for ticks in (1, 1e3, 1e6, 1e9)
    )
