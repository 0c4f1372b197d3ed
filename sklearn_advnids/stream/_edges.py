"""Read a batch of edges out of an array or a DataFrame."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_advnids.stream._times import Times, time_order

Columns = dict[str, NDArray[Any]]


class Edges(NamedTuple):
    """A batch in time order."""

    times: Times
    columns: Columns  # the keys of "source" and "destination", and whatever else counts
    order: NDArray[np.intp] | None  # each edge's row in the input, if they differ

    @classmethod
    def in_time_order(cls, times: Times, columns: Columns) -> "Edges":
        """Sort rows by time. Those of one time keep their order."""
        order = time_order(times)
        if order is None:
            return cls(times, columns, None)
        columns = {name: values[order] for name, values in columns.items()}
        return cls(times[order], columns, order)


def read_column(table: Any, position: int) -> Any:
    """Return a column in its own type, as a numpy or a pandas extension array."""
    if isinstance(table, np.ndarray):
        return table[:, position]
    if isinstance(table, pd.DataFrame):
        series = table.iloc[:, position]
        return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array
    frame = nw.from_native(table, eager_only=True)
    column = frame.get_column(frame.columns[position])
    if column.dtype in (nw.Categorical, nw.Enum, nw.Int128, nw.UInt128):
        column = column.cast(nw.String)
    if column.dtype == nw.String or (column.dtype.is_integer() and column.null_count()):
        return pd.arrays.ArrowExtensionArray(column.to_arrow())
    return column.to_numpy()
