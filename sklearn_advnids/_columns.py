"""Columns that users give by name or by number."""

from numbers import Integral
from typing import Any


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
