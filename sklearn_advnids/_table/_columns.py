"""The columns of a table, which users give by name or by number."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from sklearn_advnids._vocabulary import plain_name


def is_frame(X: Any) -> bool:
    """Return whether ``X`` is a DataFrame of any library."""
    return isinstance(X, pd.DataFrame) or (
        not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X)
    )


def column_names(X: Any) -> list[Any] | None:
    """Return the column names of a frame, or None for an array."""
    if isinstance(X, pd.DataFrame):
        return X.columns.tolist()
    return nw.from_native(X).columns if is_frame(X) else None


def find_columns(names: Sequence[Any], column: Any) -> list[int]:
    """Return the positions among ``names`` that a number or a name stands for.

    Negative numbers count from the end. A name that isn't there as it is written
    matches whatever differs from it only in letter case and punctuation.
    """
    if isinstance(column, Integral):
        is_there = -len(names) <= int(column) < len(names)
        return [int(column) % len(names)] if is_there else []
    if names.count(column) == 1:
        return [names.index(column)]
    wanted = plain_name(column)
    return [at for at, name in enumerate(names) if plain_name(name) == wanted]


def column_index(estimator: Any, column: Any, parameter: str) -> int:
    """Return the position of ``column`` in the input that ``estimator`` is fitted on.

    ``parameter`` is named in errors.
    """
    is_number, n_features = isinstance(column, Integral), estimator.n_features_in_
    if not is_number and not hasattr(estimator, "feature_names_in_"):
        raise ValueError(
            f"{parameter} asks for column {column!r}, but X has no column names. Pass "
            "a DataFrame (in a Pipeline, call set_output(transform='pandas')), or "
            "give the column's number."
        )
    names = range(n_features) if is_number else estimator.feature_names_in_.tolist()
    found = find_columns(names, column)
    if len(found) == 1:
        return found[0]
    if is_number:
        fault = f"but X has n_features={n_features}."
    elif found:
        fault = f"which could be any of {[names[at] for at in found]}."
    else:
        fault = f"which X lacks. Its columns are {names}."
    raise ValueError(f"{parameter} asks for column {column!r}, {fault}")
