"""Keep the rare text of a flow table, such as a password, out of a saved model."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from sklearn_advnids._table._cells import Table
from sklearn_advnids._table._columns import column_names, is_frame
from sklearn_advnids.preprocessing._flow_leaks import leaking_columns

MIN_FLOWS = 5


def rename_rare_levels(X: Any, min_flows: int, n_copies: Any = None) -> Any:
    """Return the table with a pseudonym for each level that fewer rows hold.

    A model learns from it how common rare levels are, and later takes the real ones
    for unseen. Addresses and ids stay, so that the model still knows to drop them.
    ``n_copies`` says how many training rows each row of ``X`` stands for.
    """
    table = Table.read(X)
    renamed = {}
    for at in set(table.levels) - set(leaking_columns(X)):
        codes = np.nan_to_num(table.values[:, at], nan=-1).astype(np.intp)
        levels = np.array([*table.levels[at], None], dtype=object)
        seen = pd.unique(codes[codes >= 0])  # in the rows' order, not the alphabet's
        rare = seen[np.bincount(codes + 1, n_copies)[seen + 1] < min_flows]
        if len(rare):
            levels[rare] = list(map(_pseudonym, levels[rare], range(len(rare))))
            renamed[at] = levels[codes]
    if not renamed:
        return X
    if is_frame(X):
        frame, names = nw.from_native(X), column_names(X) or []
        return frame.with_columns(
            nw.new_series(names[at], cells.tolist(), backend=frame.implementation)
            for at, cells in renamed.items()
        ).to_native()
    X = X.astype(object)
    for at, cells in renamed.items():
        X[:, at] = cells
    return X


def _pseudonym(level: str, number: int) -> str:
    # A column takes numbers later on only if most of its levels are digits and dots.
    return f"0.0.{number}" if level.isdigit() else f"rare value {number}"
