"""Tables of any kind, as one matrix of numbers and back."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import check_array

from sklearn_advnids._table._columns import column_names, is_frame
from sklearn_advnids._table._levels import level_codes, spell_level, spelled_numbers
from sklearn_advnids._table._rows import take_rows
from sklearn_advnids._table._validation import check_table

Matrix = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
# For each nominal column's position, the number that stands for each of its levels.
Levels = dict[int, dict[str, Any]]

_FEW_ROWS = 16  # up to here, reading a frame by rows beats reading it by columns
_CATEGORIES = pd.CategoricalDtype, nw.Categorical, nw.Enum


def dense(X: Any) -> Matrix:
    """Return a sparse matrix, a frame or an array as an array of float64."""
    return np.asarray(X.toarray() if issparse(X) else X, dtype=np.float64)


def check_numbers(estimator: Any, X: Any, order: Any = None) -> NDArray[Any]:
    """Return a checked table as an array of finite numbers; bytes stay bytes."""
    # Given a frame, check_array visits every column, and makes floats of polars' bytes.
    values = np.asarray(X)
    if values.dtype.kind in "iu" and values.dtype.isnative:
        return np.asarray(values, order=order)
    return check_array(
        values if values.dtype.kind in "iuf" else X,
        dtype=[np.float64, np.float32],  # "numeric" would let pandas' text through
        order=order,
        estimator=estimator,
        input_name="X",
    )


def _columns(X: Any) -> list[Any]:
    if isinstance(X, pd.DataFrame):
        return [column for _, column in X.items()]
    return list(nw.from_native(X).iter_columns() if is_frame(X) else X.T)


def _as_numbers(column: Any) -> NDArray[Any] | None:
    """Return a column as numbers, or None if it is nominal."""
    if isinstance(column, nw.Series):
        if column.dtype.is_numeric() or column.dtype == nw.Boolean:
            return column.cast(nw.Float64).to_numpy()
    elif column.dtype.kind in "biuf":
        if isinstance(column.dtype, np.dtype):
            return np.asarray(column)
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    elif column.dtype == object:
        with suppress(TypeError, ValueError):  # most text fails at its first cell
            return np.asarray(column).astype(np.float64)
    return None


def _factorize(column: Any) -> tuple[NDArray[Any], list[Any]]:
    """Return each row's position among the distinct cells, or -1, and those cells."""
    if isinstance(column, nw.Series) and column.dtype.is_numeric():
        column = column.to_numpy()
    elif isinstance(column, nw.Series):
        column = pd.arrays.ArrowExtensionArray(column.cast(nw.String).to_arrow())
    try:
        codes, uniques = pd.factorize(column)
    except TypeError:  # cells such as lists cannot be hashed
        codes, uniques = pd.factorize(column.astype(str))
    return codes, uniques.tolist()


def distinct_text(X: Any, position: int) -> list[Any]:
    """Return the distinct cells of a column, or none if it holds numbers."""
    column = _columns(X)[position]
    return _factorize(column)[1] if _as_numbers(column) is None else []


def as_objects(X: Any) -> NDArray[Any]:
    """Return a copy of a small table's cells, each in its own type."""
    if isinstance(X, pd.DataFrame):
        return X.to_numpy(dtype=object, copy=True)
    return np.array(nw.from_native(X).rows() if is_frame(X) else X, dtype=object)


def _read_few_rows(X: Any, levels: Levels, positions: Sequence[int]) -> Matrix:
    cells = as_objects(X)
    for position, codes in levels.items():
        cells[:, position] = [
            np.nan if pd.isna(cell) is True else level_codes([cell], codes, position)[0]
            for cell in cells[:, position]
        ]
    return cells[:, positions].astype(np.float64)


@dataclass(frozen=True)
class Table:
    """A user's table beside its values as float64, with levels as their codes."""

    native: Any
    values: Matrix
    levels: Levels

    @classmethod
    def read(
        cls, X: Any, levels: Levels | None = None, positions: Any = None
    ) -> "Table":
        """Read a checked table, or only the columns at ``positions``.

        Without ``levels``, a column of categories, or of text other than numbers, is
        nominal and its levels are numbered in sorted order. With them, other levels
        read as ``UNSEEN``. Missing cells read as NaN. ``values`` may share memory with
        an array.
        """
        if isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and not levels:
            values = X if positions is None else X[:, positions]
            return cls(X, values.astype(np.float64, copy=False), {})
        positions = range(X.shape[1]) if positions is None else positions
        if levels is not None and len(X) <= _FEW_ROWS:
            # Otherwise reading by columns copes with the cell, or names its column.
            with suppress(TypeError, ValueError):
                return cls(X, _read_few_rows(X, levels, positions), levels)

        found = {} if levels is None else levels
        names = column_names(X) or range(X.shape[1])
        values = np.empty((len(X), len(positions)), order="F")
        every = _columns(X)
        for position, out in zip(positions, values.T, strict=True):
            column = every[position]
            numbers = None if position in found else _as_numbers(column)
            if numbers is not None:
                out[:] = numbers
                continue
            codes, cells = _factorize(column)
            if position not in found and not isinstance(column.dtype, _CATEGORIES):
                spelled = spelled_numbers(cells, was_numeric=levels is not None)
                if spelled is not None:
                    out[:] = np.array([*spelled, np.nan])[codes]
                    continue
            if levels is None:
                texts = sorted(set(map(spell_level, cells)))
                found[position] = {text: code for code, text in enumerate(texts)}
            elif position not in levels and cells:
                raise ValueError(
                    f"Column {names[position]!r} was numeric, but now holds text or "
                    f"categories such as {cells[:3]}."
                )
            numbering = level_codes(cells, found.get(position, {}), names[position])
            out[:] = np.array([*numbering, np.nan])[codes]
        return cls(X, values, found)

    def read_alike(self, X: Any, parameter: str) -> "Table":
        """Read a second table with the same columns, using this one's codes."""
        X = check_table(X)
        ours, theirs = column_names(self.native), column_names(X)
        if X.shape[1] != self.values.shape[1] or (ours and theirs and ours != theirs):
            raise ValueError(f"{parameter} must have the columns of X, in that order.")
        return Table.read(X, self.levels)

    def rows(self, rows: Indices) -> Matrix:
        """Return a copy of the values of some rows."""
        if self.values.flags.f_contiguous:  # several times as fast as indexing
            return self.values.T.take(rows, axis=1).T
        return self.values[rows]

    def write(self, values: Matrix, positions: Iterable[int], rows: Any = None) -> Any:
        """Return the table, or its ``rows``, with some columns taken from ``values``.

        Other columns must be unchanged in ``values``. A column keeps its dtype if
        that holds the new values exactly, and otherwise becomes float64.
        """
        X = self.native
        if isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and not self.levels:
            return values
        every = _columns(X)
        columns = {j: self._column(every[j], j, values[:, j]) for j in positions}
        if isinstance(X, pd.DataFrame):
            taken = np.arange(len(X)) if rows is None else rows
            cells = {
                j: columns[j] if j in columns else column.array.take(taken)
                for j, column in enumerate(every)
            }
            index = X.index if rows is None else X.index.take(rows)
            frame = pd.DataFrame(cells, index=index, copy=False)
            frame.columns = X.columns
            return frame
        out = X if rows is None else take_rows(X, rows)
        if is_frame(out):
            return nw.from_native(out).with_columns(*columns.values()).to_native()
        out = out.astype(object)
        for position, column in columns.items():
            out[:, position] = column
        return out

    def _column(self, old: Any, position: int, new: Matrix) -> Any:
        if position in self.levels:
            codes = np.nan_to_num(self.values[:, position], nan=-2)
            known, first_rows = np.unique(codes, return_index=True)
            rows = first_rows[np.searchsorted(known, np.nan_to_num(new, nan=-2))]
            return old.array.take(rows) if isinstance(old, pd.Series) else old[rows]
        is_narwhals = isinstance(old, nw.Series)
        dtype = old[:0].to_numpy().dtype if is_narwhals else old.dtype
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            with np.errstate(invalid="ignore", over="ignore"):
                narrow = new.astype(dtype, copy=False)
            if narrow is new or np.array_equal(narrow, new, equal_nan=True):
                new = narrow
        if is_narwhals:
            series = nw.new_series(old.name, new, backend=old.implementation)
            return series.fill_nan(None) if old.null_count() else series
        return new
