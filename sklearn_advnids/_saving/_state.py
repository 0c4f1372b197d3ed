"""Saved state is plain: arrays, dicts, lists, and public estimators."""

from functools import cached_property
from typing import Any

import pandas as pd

from sklearn_advnids._saving._upgrades import FORMAT, KIND, upgrade
from sklearn_advnids._threads import survive_forks

_PARTS: dict[str, type] = {}
_KINDS: dict[type, str] = {}


class Part:
    """A private object in a fitted estimator, which is saved as a dict.

    The dict holds the object's attributes and its ``saved_as``, so the class is free
    to move or be renamed. A ``cached_property`` is not saved, and is computed again.
    """

    def __init_subclass__(cls, saved_as: str | None = None) -> None:
        if saved_as:  # a base class needs none
            _PARTS[saved_as], _KINDS[cls] = cls, saved_as


class SavedState:
    """Mixin that saves plain, numbered state, and upgrades older state on loading."""

    def __getstate__(self) -> dict[str, Any]:
        return _plain(_attributes(self)) | {"_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        survive_forks()
        state = _plain(state)  # formats 1 and 2 held private objects
        number = state.pop("_format", 1)
        if number > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {number}, by a later "
                f"release of sklearn_advnids. This one reads up to format {FORMAT}. "
                "Upgrade the package to open it."
            )
        upgrade(type(self), state, number)
        vars(self).update(_rebuilt(state))


def _attributes(instance: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }


def _plain(value: Any) -> Any:
    """Return ``value`` with a dict in place of each part and table in it."""
    if isinstance(value, Part):
        return _plain(_attributes(value)) | {KIND: _KINDS[type(value)]}
    if isinstance(value, pd.DataFrame):
        columns = {name: _plain_column(column) for name, column in value.items()}
        return {KIND: "table", "index": _plain_column(value.index), "columns": columns}
    return _map(_plain, value)


def _rebuilt(value: Any) -> Any:
    """Undo :func:`_plain`."""
    value = _map(_rebuilt, value)
    if type(value) is not dict or KIND not in value:
        return value
    if (kind := value.pop(KIND)) == "table":
        index = pd.Index(**value["index"])
        columns = {k: pd.Series(index=index, **v) for k, v in value["columns"].items()}
        return pd.DataFrame(columns, index=index)
    part: Part = object.__new__(_PARTS[kind])
    vars(part).update(value)
    return part


def _map(function: Any, value: Any) -> Any:
    if type(value) is dict:
        return {key: function(item) for key, item in value.items()}
    return type(value)(map(function, value)) if type(value) in (list, tuple) else value


def _plain_column(column: Any) -> dict[str, Any]:
    """Return a numpy array, and the dtype with which pandas gets the column back."""
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        data = column.astype("int64").to_numpy()
    elif pd.api.types.is_extension_array_dtype(column):
        data = column.array.astype(object).copy()
        data[column.isna()] = None
    else:
        data = column.to_numpy()
    return {"data": data, "dtype": str(column.dtype)}
