"""Find the columns of an array or a DataFrame of edges, and read them."""

import re
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_advnids._table._columns import column_index, find_columns
from sklearn_advnids._table._validation import check_table
from sklearn_advnids._vocabulary import ROLE_NAMES, is_address, plain_name
from sklearn_advnids.stream._times import Times, time_order

Columns = dict[str, NDArray[Any]]


EDGE_ROLES = ("source", "destination", "time")

_NAMES = ROLE_NAMES | {
    "port": ROLE_NAMES["destination_port"],
    "reply": ROLE_NAMES["destination_packets"] + ROLE_NAMES["destination_bytes"],
}
_PLACES = {"source": 0, "destination": 1, "time": -1}
_MEASUREMENT = re.compile(
    "port|origp|respp|proto|service|state|bytes|pkts|packets|^dur|duration"
)
_WIDEST_EDGE_LIST = 16  # columns


class Edges(NamedTuple):
    """A batch in time order."""

    times: Times
    columns: Columns  # the keys of "source" and "destination", and whatever else counts
    order: NDArray[np.intp] | None  # each edge's row in the input, if they differ

    @classmethod
    def in_time_order(cls, times: Times, columns: Columns) -> "Edges":
        """Sort rows by time. Those of one time keep their order."""
        order = time_order(times)
        rows = slice(None) if order is None else order
        return cls(times[rows], {name: columns[name][rows] for name in columns}, order)


def as_table(X: Any) -> Any:
    """Return a frame or a 2-D array, in which no address has been rounded."""
    return check_table(np.array(X, dtype=object) if isinstance(X, list | tuple) else X)


def find_roles(estimator: Any, roles: tuple[str, ...], table: Any) -> dict[str, int]:
    """Return the position of each role's column in the table being fitted.

    The estimator's parameter of the same name chooses it. With None it is found by
    its name. Failing that the ends and the time go by position, and others are left
    out. A position is refused if the names, or an array's IP addresses, belie it.
    """
    names = list(getattr(estimator, "feature_names_in_", ()))
    plain, found = set(map(plain_name, names)), {}
    for role in roles:
        if (chosen := getattr(estimator, role, None)) is not None:
            found[role] = column_index(estimator, chosen, role)
        elif named := [name for name in _NAMES[role] if name in plain]:
            found[role] = find_columns(names, named[0])[0]
    unnamed = [role for role in EDGE_ROLES if role not in found]
    guessed = {role: column_index(estimator, _PLACES[role], role) for role in unnamed}
    first_row = table[:1].ravel() if isinstance(table, np.ndarray) else ()
    addresses = [at for at, cell in enumerate(first_row) if is_address(cell)]
    for role, at in guessed.items():
        if (
            estimator.n_features_in_ > _WIDEST_EDGE_LIST
            or at in found.values()
            or (names and _MEASUREMENT.search(plain_name(names[at])))
            or (role != "time" and len(addresses) > 1 and at not in addresses)
        ):
            raise ValueError(
                f"X is not a table of edges: it has no column named {role!r}. Pass "
                "flows.edges or flows.data.join(flows.edges), name the columns source, "
                "destination and time, or choose them with the transformer's source=, "
                "destination= and time=."
            )
    return found | guessed


def read_column(table: Any, position: int) -> Any:
    """Return a column in its own type, as a numpy or a pandas extension array."""
    if isinstance(table, np.ndarray):
        return table[:, position]
    if isinstance(table, pd.DataFrame):
        series = table.iloc[:, position]
        return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array
    column = nw.from_native(table, eager_only=True)[:, position]
    if column.dtype in (nw.Categorical, nw.Enum, nw.Int128, nw.UInt128):
        column = column.cast(nw.String)
    if column.dtype == nw.String or (column.dtype.is_integer() and column.null_count()):
        return pd.arrays.ArrowExtensionArray(column.to_arrow())
    return column.to_numpy()
