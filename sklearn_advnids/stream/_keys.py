"""Turn addresses into 64-bit keys that depend only on how an address is spelled.

A whole number that fits in 64 signed bits is its own key, be it held as an integer, a
float or decimal text. Anything else is keyed by a hash of its text.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from sklearn_advnids._estimator._warnings import warn

Keys = NDArray[np.int64]

_MISSING = np.iinfo(np.int64).min  # stands for NaN, None and empty text


def address_keys(column: Any, name: str) -> Keys:
    """Return the key of each address; ``name`` says which column it is in messages."""
    keys = value_keys(column, name)
    if keys is not column and keys.min() == _MISSING:  # plain integers lack none
        rows = np.flatnonzero(keys == _MISSING)
        raise ValueError(
            f"The {name} column lacks an address (NaN, inf, None or empty text) in "
            f"{len(rows)} of {len(keys)} rows, first in row {rows[0]}. Drop or fill "
            "those rows."
        )
    return keys


def combined_keys(columns: list[Any]) -> Keys:
    """Return one key a row for several columns."""
    combined = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        combined += value_keys(column, "extra_keys").view(np.uint64)
        combined = pd.util.hash_array(combined)
    return combined.view(np.int64)


def value_keys(column: Any, name: str) -> Keys:
    """Return the key of each value. A missing value is one more value."""
    if isinstance(column, pd.Categorical):
        categories = column.categories.array
        if not 0 < len(categories) <= len(column):
            return value_keys(categories.take(column.codes, allow_fill=True), name)
        return np.append(value_keys(categories, name), _MISSING).take(column.codes)
    if column.dtype.kind in "iuf":
        if (numbers := _whole_numbers(column, name)) is not None:
            return numbers
    elif column.dtype.kind in "OSUT":
        is_arrow = isinstance(column, pd.arrays.ArrowExtensionArray)
        with suppress(pa.ArrowTypeError, pa.ArrowNotImplementedError):  # not all text
            return _text_keys(column if is_arrow else np.asarray(column, dtype=object))
    codes, values = pd.factorize(column)
    return _text_keys([*map(_spell, values.tolist()), ""]).take(codes)


def _whole_numbers(column: Any, name: str) -> Keys | None:
    """Return numbers as int64, or None unless that keeps every one of them."""
    if not isinstance(column, np.ndarray) and column.isna().any():
        return None
    numbers = np.asarray(column)
    if numbers.dtype == np.uint64 and numbers.max() >= 2**63:
        return None
    if numbers.dtype.kind != "f":
        return numbers.astype(np.int64, copy=False)
    numbers = np.ascontiguousarray(numbers)
    warn_if_rounded(numbers, name)
    with np.errstate(invalid="ignore"):
        keys = numbers.astype(np.int64)
    return keys if (keys == numbers).all() else None


def warn_if_rounded(values: NDArray[Any], name: str) -> None:
    """Warn about floats too large for their type to tell whole numbers apart."""
    if 2.0 ** (np.finfo(values.dtype).nmant + 1) < float(values.max()) < np.inf:
        warn(
            f"The {name} column holds numbers too large for {values.dtype} to keep "
            "exactly, so different values may have merged. Pass integers or text.",
        )


def _spell(value: Any) -> str | bytes:
    if isinstance(value, float | np.floating):
        if not math.isfinite(value):
            return ""
        return str(int(value) if value.is_integer() else float(value))
    return value if isinstance(value, bytes) else str(value)


def _text_keys(cells: Any) -> Keys:
    """Hash cells of text or bytes, as Arrow lays them end to end."""
    from sklearn_advnids.stream._text import hash_texts

    texts = pa.array(cells, pa.large_binary(), from_pandas=True).fill_null(b"")
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.combine_chunks()
    _, offsets, text = texts.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    return hash_texts(np.frombuffer(text or b"", np.uint8), offsets, _MISSING)
