"""Turn addresses into 64-bit keys that depend only on how an address is spelled.

A whole number that fits in 64 signed bits is its own key, be it held as an integer, a
float or decimal text. Anything else is keyed by a hash of its text.
"""

import warnings
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

Keys = NDArray[np.int64]

_MISSING = np.iinfo(np.int64).min  # stands for NaN, None and empty text
# Up to these sizes, hashing every row is quicker than finding the repeats first.
_FEW_ROWS, _FEW_NARWHALS_ROWS = 64, 10_000
_NUMPY_NUMBERS = (
    *(nw.Int8, nw.Int16, nw.Int32, nw.Int64, nw.Float32, nw.Float64),
    *(nw.UInt8, nw.UInt16, nw.UInt32, nw.UInt64),
)


def address_keys(column: Any, name: str) -> Keys:
    """Return the key of each address; ``name`` says which column it is in messages."""
    keys, may_lack = _keys(column, name)
    if may_lack and keys.min() == _MISSING:
        rows = np.flatnonzero(keys == _MISSING)
        raise ValueError(
            f"The {name} column lacks an address (NaN, inf, None or empty text) in "
            f"{len(rows)} of {len(keys)} rows, first in row {rows[0]}. Drop or fill "
            "those rows."
        )
    return keys


def combined_keys(columns: list[Any]) -> Keys | None:
    """Return one key a row for several columns. A missing value is one more value."""
    if not columns:
        return None
    combined = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        combined += _keys(column, "extra_keys")[0].view(np.uint64)
        combined = pd.util.hash_array(combined)
    return combined.view(np.int64)


def _keys(column: Any, name: str) -> tuple[Keys, bool]:
    """Return the keys, and whether any of them could be missing."""
    if isinstance(column, nw.Series):
        if column.dtype in (nw.String, nw.Categorical, nw.Enum):
            return _narwhals_text_keys(column), True
        if column.dtype in _NUMPY_NUMBERS and not column.null_count():
            column = column.to_numpy()
        else:
            column = np.fromiter(column.to_list(), object, len(column))
    if (
        column.dtype.kind in "iuf"
        and (keys := _whole_numbers(column, name)) is not None
    ):
        return keys, False
    if len(column) <= _FEW_ROWS:
        return _spelled_keys(column.tolist()), True
    if isinstance(column, pd.Categorical) and len(column.categories) <= len(column):
        codes, values = column.codes, column.categories
    else:
        codes, values = pd.factorize(column)
    keys = _spelled_keys(np.asarray(values, dtype=object).tolist())
    return np.append(keys, _MISSING).take(codes), True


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


def _narwhals_text_keys(column: nw.Series[Any]) -> Keys:
    if len(column) <= _FEW_NARWHALS_ROWS:
        return _spelled_keys(column.to_list())
    column = column.cast(nw.String).fill_null("")
    texts = column.unique().to_list()
    keys = _spelled_keys(texts).tolist()
    return column.replace_strict(texts, keys, return_dtype=nw.Int64).to_numpy()


def warn_if_rounded(values: NDArray[Any], name: str) -> None:
    """Warn about floats too large for their type to tell whole numbers apart."""
    if 2.0 ** (np.finfo(values.dtype).nmant + 1) < float(values.max()) < np.inf:
        warnings.warn(
            f"The {name} column holds numbers too large for {values.dtype} to keep "
            "exactly, so different values may have merged. Pass integers or text.",
            UserWarning,
            stacklevel=2,
        )


def _spell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        if not np.isfinite(value):
            return ""
        return str(int(value) if value.is_integer() else float(value))
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return "" if value is None or value is pd.NA or value is pd.NaT else str(value)


def _spelled_keys(values: list[Any]) -> Keys:
    from sklearn_advnids.stream._text import hash_texts

    try:
        text = "".join(values)
    except TypeError:
        return _spelled_keys([_spell(value) for value in values])
    characters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    return hash_texts(characters, lengths, _MISSING)
