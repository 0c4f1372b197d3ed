"""A threat model's rules on the columns of one table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._table._cells import Indices, Matrix, Table
from sklearn_advnids._table._columns import column_names
from sklearn_advnids.adversarial._formula import evaluate
from sklearn_advnids.preprocessing._flow_relevance import sample_rows

# Sensors round what they derive, and files are often stored in single precision.
_DERIVED_TOLERANCE = 1e-4


class Derivation(NamedTuple):
    """A derived column's position and formula, and the positions that it reads."""

    column: int
    formula: str
    inputs: dict[str, int]


def same(a: Matrix, b: Matrix) -> NDArray[np.bool_]:
    """Compare cell by cell, with NaN equal to NaN."""
    return (a == b) | ((a != a) & (b != b))


@dataclass(frozen=True)
class Rules:
    """What an attacker may do to each column, by position.

    ``settable`` lists the columns that the attacker sets, and ``derived`` those that
    follow, each after its inputs. The other arrays have one entry for each column.
    """

    settable: Indices
    derived: Sequence[Derivation]
    increase_only: NDArray[np.bool_]
    integer: NDArray[np.bool_]
    low: Matrix
    high: Matrix

    @property
    def movable(self) -> list[int]:
        """Return the position of every column that can change."""
        return [*self.settable.tolist(), *(rule.column for rule in self.derived)]

    def repair(self, original: Matrix, proposal: Matrix) -> Matrix:
        """Return the valid rows nearest to a proposal for the settable columns."""
        rows = original.copy(order="F")
        for column, wanted in zip(self.settable, proposal.T, strict=True):
            old, new = original[:, column], self._nearest(wanted, column)
            allowed = np.isfinite(wanted) & (wanted != old)
            if self.increase_only[column]:
                allowed &= (new > old) & (wanted > old)
            rows[:, column] = np.where(allowed, new, old)
        self.derive(original, rows)
        return rows

    def derive(self, original: Matrix, rows: Matrix, smooth: bool = False) -> None:
        """Recompute in ``rows`` each derived cell whose inputs have changed.

        ``smooth`` recomputes every cell and neither rounds nor clips, which gives a
        function that can be differentiated.
        """
        for column, formula, inputs in self.derived:
            new = evaluate(formula, {name: rows[:, j] for name, j in inputs.items()})
            update = np.isfinite(new)
            if not smooth:
                kept = [same(original[:, j], rows[:, j]) for j in inputs.values()]
                update &= ~np.logical_and.reduce(kept)
                new = self._nearest(new, column)
            rows[:, column] = np.where(update, new, original[:, column])

    def is_valid(self, original: Matrix, rows: Matrix) -> NDArray[np.bool_]:
        """Return whether each of ``rows`` is a permitted change of its original."""
        expected = self.repair(original, rows[:, self.settable])
        valid = same(expected, rows)
        for column, *_ in self.derived:
            valid[:, column] |= np.isclose(
                rows[:, column], expected[:, column], _DERIVED_TOLERANCE, atol=0
            )
        return np.asarray(valid.all(axis=1))

    def check_unscaled(self, table: Table) -> None:
        """Raise if the movable columns are plainly not in the units of the rules."""
        values, rows = table.values, sample_rows(len(table.values))
        names = column_names(table.native) or range(values.shape[1])
        columns = {j: values[rows, j] for j in self.movable}
        columns = {j: x[np.isfinite(x)] for j, x in columns.items()}
        columns = {j: x for j, x in columns.items() if len(x) and np.ptp(x) > 0}
        fractional = [
            names[j]
            for j, x in columns.items()
            if self.integer[j] and np.mean(x != np.rint(x)) > 0.5
        ]
        tolerance = 1e-2 if len(values) > len(rows) else 1e-6
        if fractional:
            sign = f"the integer columns {fractional} hold mostly fractions"
        elif columns and all(
            abs(x.mean()) < tolerance and abs(x.std() - 1) < 10 * tolerance
            for x in columns.values()
        ):
            sign = "every column that it moves has mean 0 and variance 1"
        elif any(self.high[j] > 1 or self.integer[j] for j in columns) and all(
            x.min() == 0 and np.isclose(x.max(), 1) and len(np.unique(x)) > 2
            for x in columns.values()
        ):
            sign = "every column that it moves runs from 0 to 1"
        else:
            return
        raise ValueError(
            f"X looks scaled: {sign}. A threat model speaks of columns in their own "
            "units, so put this step before any scaler."
        )

    def _nearest(self, values: Matrix, column: int) -> Matrix:
        low, high = self.low[column], self.high[column]
        if self.integer[column]:
            return np.rint(values).clip(np.ceil(low), np.floor(high))
        return values.clip(low, high)
