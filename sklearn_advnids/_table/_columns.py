"""The columns of a table, which users give by name or by number."""

import re
from functools import lru_cache
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd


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


@lru_cache(maxsize=1024)
def plain_name(name: Any) -> str:
    """Spell a column name plainly: ``" Flow Bytes/s"`` as ``flow_bytes_s``."""
    return re.sub(r"[\W_]+", "_", str(name).lower()).strip("_")


def column_index(estimator: Any, column: Any, parameter: str) -> int:
    """Return the position of ``column`` in the input that ``estimator`` is fitted on.

    Negative numbers count from the end. ``parameter`` is named in errors.
    """
    n_features = estimator.n_features_in_
    if isinstance(column, Integral):
        if not -n_features <= int(column) < n_features:
            raise ValueError(
                f"{parameter} asks for column {column}, but X has "
                f"n_features={n_features}."
            )
        return int(column) % n_features
    if not hasattr(estimator, "feature_names_in_"):
        raise ValueError(
            f"{parameter} asks for column {column!r}, but X has no column names. Pass "
            "a DataFrame (in a Pipeline, call set_output(transform='pandas')), or "
            "give the column's number."
        )
    names = estimator.feature_names_in_.tolist()
    if column not in names:
        raise ValueError(
            f"{parameter} asks for column {column!r}, which X lacks. "
            f"Its columns are {names}."
        )
    return names.index(column)
