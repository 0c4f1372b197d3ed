"""Find the columns of one table that a threat model speaks of."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sklearn_advnids._table._cells import Table
from sklearn_advnids._table._columns import find_columns, plain_name


class ColumnFinder:
    """Finds columns by number or name; a level's 0/1 column answers to its source's.

    ``named`` lists all that the threat model names, and ``nominal`` those of them that
    an encoder may have replaced with columns such as ``proto_tcp``.
    """

    def __init__(
        self,
        table: Table,
        names: list[Any] | None,
        named: Iterable[Any],
        nominal: Iterable[Any],
        ignore_absent: bool,
    ) -> None:
        self.ignore_absent = ignore_absent
        self.has_names = names is not None and all(isinstance(n, str) for n in names)
        unnamed = [f"x{j}" for j in range(table.values.shape[1])]
        self.names = names if names and self.has_names else unnamed
        named, nominal = set(map(plain_name, named)), set(map(plain_name, nominal))
        self.level_columns = _level_columns(table, self.names, named, nominal)
        self._aliases = [self.level_columns.get(j, n) for j, n in enumerate(self.names)]
        self._found: dict[Any, list[int]] = {}

    def find(self, *columns: Any) -> list[int]:
        """Return the positions of some columns."""
        for column in columns:
            if column not in self._found:
                self._found[column] = find_columns(self._aliases, column)
            if not self._found[column] and not self.ignore_absent:
                raise ValueError(
                    f"The threat model names column {column!r}, which X lacks. If an "
                    f"earlier step drops it, set ignore_absent=True. {self.describe()}"
                )
        return [position for column in columns for position in self._found[column]]

    def describe(self) -> str:
        """Say which columns there are, for an error."""
        if self.has_names:
            return f"Its columns are {self.names}."
        return (
            f"X has n_features={len(self.names)} and no column names: pass a "
            "DataFrame, and put this step before any scaler."
        )


def _level_columns(
    table: Table, names: list[str], named: set[str], nominal: set[str]
) -> dict[int, str]:
    """Return the position of each level's column, and the name of its source."""
    found = {}
    for position, name in enumerate(names):
        prefixes = [name[:end] for end, letter in enumerate(name) if letter == "_"]
        sources = [prefix for prefix in prefixes if plain_name(prefix) in nominal]
        if not sources or position in table.levels:
            continue
        # The level "-" makes a name that differs from its source's only in punctuation.
        has_own_rule = plain_name(name) in named - {plain_name(sources[-1])}
        cells = table.values[:, position]
        if not has_own_rule and np.all((cells == 0) | (cells == 1) | np.isnan(cells)):
            found[position] = sources[-1]
    # An encoder removes the source, so a column that stands beside it is no level.
    kept = {plain_name(name) for j, name in enumerate(names) if j not in found}
    return {j: source for j, source in found.items() if plain_name(source) not in kept}
