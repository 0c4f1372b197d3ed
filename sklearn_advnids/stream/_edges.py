"""Read a batch of edges out of an array or a DataFrame."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from sklearn_advnids._table._columns import column_index
from sklearn_advnids.stream._keys import address_keys, combined_keys
from sklearn_advnids.stream._times import read_times, time_order


class Edges(NamedTuple):
    """Edges in time order."""

    keys: tuple[Any, ...]  # sources, destinations, and extra keys or None
    times: NDArray[Any]
    dated: bool
    order: NDArray[np.intp] | None  # each one's row in the input, unless it was sorted


def read_edges(scorer: Any, X: Any, reset: bool) -> Edges:
    """Validate the columns that ``scorer`` names, and no others."""
    table = _as_table(X, scorer)
    named = X if hasattr(X, "columns") else table
    validate_data(scorer, named, reset=reset, skip_check_array=True)

    def column(which: int | str, parameter: str) -> Any:
        return _column(table, column_index(scorer, which, parameter))

    keys = (
        address_keys(column(scorer.source, "source"), "source"),
        address_keys(column(scorer.destination, "destination"), "destination"),
        combined_keys([column(key, "extra_keys") for key in scorer.extra_keys or ()]),
    )
    times, dated = read_times(column(scorer.time, "time"))
    if not reset and dated != scorer.dated_:
        kinds = ("numbers", "datetimes")
        raise ValueError(
            f"The time column holds {kinds[dated]}, but the stream began with "
            f"{kinds[scorer.dated_]}."
        )
    order = time_order(times)
    if order is None:
        return Edges(keys, times, dated, None)
    sorted_keys = tuple(key if key is None else key[order] for key in keys)
    return Edges(sorted_keys, times[order], dated, order)


def _as_table(X: Any, scorer: Any) -> Any:
    """Return a frame or a 2-D array, leaving every column's type as it is."""
    table = X
    if not isinstance(X, pd.DataFrame | np.ndarray):
        table = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(table, pd.DataFrame | nw.DataFrame) and 0 not in table.shape:
        return table
    dtype = object if isinstance(X, list | tuple) else None
    return check_array(X, dtype=dtype, ensure_all_finite=False, estimator=scorer)


def _column(table: Any, index: int) -> Any:
    """Return a numpy array or a pandas extension array."""
    if isinstance(table, np.ndarray):
        return table[:, index]
    if isinstance(table, pd.DataFrame):
        series = table.iloc[:, index]
        return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array
    column = table.get_column(table.columns[index])
    if column.dtype in (nw.Categorical, nw.Enum, nw.Int128, nw.UInt128):
        column = column.cast(nw.String)
    if column.dtype == nw.String or (column.dtype.is_integer() and column.null_count()):
        return pd.arrays.ArrowExtensionArray(column.to_arrow())
    return column.to_numpy()
