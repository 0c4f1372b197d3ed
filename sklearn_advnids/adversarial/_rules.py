"""A threat model's rules on the columns of one table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._table._cells import Indices, Matrix, Table
from sklearn_advnids._table._columns import column_names
from sklearn_advnids.adversarial._formula import Formula
from sklearn_advnids.preprocessing._flow_relevance import sample_rows

Mask = NDArray[np.bool_]

# Sensors round what they derive, and files are often stored in single precision.
_DERIVED_TOLERANCE = 1e-4


def same(a: Matrix, b: Matrix) -> Mask:
    """Compare cell by cell, with NaN equal to NaN."""
    return (a == b) | ((a != a) & (b != b))


def has_level(table: Table, column: int, codes: Matrix) -> Mask:
    """Mark the codes that occur in a nominal column, and so can be written to it."""
    seen = table.values[:, column]
    return np.isin(codes, seen) | (np.isnan(codes) & np.isnan(seen).any())


@dataclass(frozen=True)
class Rules:
    """What an attacker may do to each column, by position.

    The masks and the bounds have one entry for each column of the table.
    """

    settable: Indices  # the columns that the attacker sets
    derived: dict[int, Formula]  # those that follow, each after its inputs
    floors: dict[int, Formula]  # evaluated on the original row
    increase_only: Mask
    may_be_missing: Mask  # the attacker can make the sensor leave it unset
    integer: Mask
    low: Matrix
    high: Matrix
    named: dict[int, Any]  # what the threat model calls each column that it names

    @property
    def movable(self) -> list[int]:
        """Return the position of every column that can change."""
        return [*self.settable.tolist(), *self.derived]

    @property
    def floored(self) -> list[int]:
        """Return the position of every column that can fall only so far."""
        return sorted({*self.floors, *np.flatnonzero(self.increase_only).tolist()})

    def floor(self, original: Matrix, column: int) -> Matrix:
        """Return the lowest new value of each cell; minus infinity if it is unknown."""
        floor = np.full(len(original), np.inf)
        if column in self.floors:
            floor = self.floors[column](original)
            floor = np.where(np.isfinite(floor), floor, -np.inf)
        if self.increase_only[column]:
            floor = np.minimum(floor, original[:, column])
        floor = np.fmax(floor, self.low[column])
        return np.ceil(floor) if self.integer[column] else floor

    def lowest(self, original: Matrix) -> Matrix:
        """Return the rows with every floored cell as low as it can be.

        A missing cell stays missing.
        """
        rows = original.copy(order="K")
        for column in self.floored:
            rows[:, column] = np.minimum(rows[:, column], self.floor(original, column))
        return rows

    def repair(self, original: Matrix, proposal: Matrix) -> Matrix:
        """Return the valid rows nearest to a proposal for the settable columns."""
        rows, floored = original.copy(order="F"), self.floored
        for column, wanted in zip(self.settable, proposal.T, strict=True):
            old, new = original[:, column], self._nearest(wanted, column)
            allowed = np.isfinite(wanted) & (wanted != old)
            if self.may_be_missing[column]:
                allowed |= np.isnan(wanted)
            if column in floored:
                floor = self.floor(original, column)
                doubtful, new = (new < floor) | (wanted < old), np.maximum(new, floor)
                with np.errstate(invalid="ignore"):
                    old_is_nearer = np.abs(old - wanted) <= np.abs(new - wanted)
                allowed &= ~(doubtful & old_is_nearer)
                allowed &= np.isfinite(new) & (new <= self.high[column])
            np.copyto(rows[:, column], new, where=allowed)
        self.derive(original, rows)
        return rows

    def derive(self, original: Matrix, rows: Matrix, smooth: bool = False) -> None:
        """Recompute in ``rows`` each derived cell whose inputs have changed.

        ``smooth`` recomputes every cell and neither rounds nor clips, which gives a
        function that can be differentiated.
        """
        for column, formula in self.derived.items():
            new = formula(rows)
            update = np.isfinite(new)
            if not smooth:
                inputs = formula.inputs.values()
                kept = [same(original[:, j], rows[:, j]) for j in inputs]
                update &= ~np.logical_and.reduce(kept)
                new = self._nearest(new, column)
            rows[:, column] = np.where(update, new, original[:, column])

    def is_valid(self, original: Matrix, rows: Matrix) -> Mask:
        """Return whether each of ``rows`` is a permitted change of its original."""
        expected = self.repair(original, rows[:, self.settable])
        valid = same(expected, rows)
        for column in self.derived:
            valid[:, column] |= np.isclose(
                rows[:, column], expected[:, column], _DERIVED_TOLERANCE, atol=0
            )
        return np.asarray(valid.all(axis=1))

    def check_unscaled(self, table: Table) -> None:
        """Raise if the settable columns are plainly not in the units of the rules."""
        values, rows = table.values, sample_rows(len(table.values))
        names = column_names(table.native) or range(values.shape[1])
        columns = {j: values[rows, j] for j in self.settable.tolist()}
        columns = {j: x[np.isfinite(x)] for j, x in columns.items()}
        columns = {j: x for j, x in columns.items() if len(x) and np.ptp(x) > 0}
        fractional = [
            names[j]
            for j, x in columns.items()
            if self.integer[j] and np.mean(x != np.rint(x)) > 0.5
        ]
        tolerance = 1e-2 if len(values) > len(rows) else 1e-6
        graded = {j: x for j, x in columns.items() if len(np.unique(x)) > 2}
        if fractional:
            sign = f"the integer columns {fractional} hold mostly fractions"
        elif columns and all(
            abs(x.mean()) < tolerance and abs(x.std() - 1) < 10 * tolerance
            for x in columns.values()
        ):
            sign = "every column that it moves has mean 0 and variance 1"
        elif any(self.high[j] > 1 or self.integer[j] for j in graded) and all(
            x.min() == 0 and np.isclose(x.max(), 1) for x in graded.values()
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
