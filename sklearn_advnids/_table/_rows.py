"""The rows of a table: taking them, joining them, and knowing them by content."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_advnids._table._columns import is_frame

_BLOCK_CELLS = 1 << 15  # a block and its temporaries stay in the L2 cache


def take_rows(X: Any, rows: NDArray[np.intp]) -> Any:
    """Return the given rows of a frame or an array."""
    if isinstance(X, pd.DataFrame):
        return X.take(rows)
    return nw.from_native(X)[rows].to_native() if is_frame(X) else X[rows]


def stack_rows(tables: Sequence[Any]) -> Any:
    """Join tables of one kind, one below the other."""
    if isinstance(tables[0], pd.DataFrame):
        return pd.concat(tables, ignore_index=True)
    if not is_frame(tables[0]):
        return np.concatenate(tables)
    frames = [nw.from_native(table) for table in tables]
    widened = [
        nw.col(name).cast(nw.Float64)
        for name in frames[0].columns
        if any(frame.schema[name] != frames[0].schema[name] for frame in frames)
    ]
    return nw.concat([frame.with_columns(widened) for frame in frames]).to_native()


def _mix(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scramble 64-bit words in place, with the finalizer of SplitMix64."""
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def _words(values: NDArray[Any]) -> NDArray[np.uint64]:
    """Return a new 64-bit word for each value; equal values give equal words."""
    if values.dtype.kind not in "biuf":
        return pd.util.hash_array(values.astype(object).ravel()).reshape(values.shape)
    numbers = np.add(values, 0.0, dtype=np.float64)  # adding zero turns -0.0 into 0.0
    numbers[np.isnan(numbers)] = np.nan
    return numbers.view(np.uint64)


def hash_rows(X: Any, seed: int = 0) -> NDArray[np.uint64]:
    """Hash each row of an array or DataFrame, the same in every batch and process.

    Numbers are hashed by their value as float64, whatever their dtype.
    """
    table = nw.from_native(X, eager_only=True) if is_frame(X) else np.asarray(X)
    n_rows, n_columns = table.shape
    salts = np.arange(1, n_columns + 1, dtype=np.uint64)
    salts = _mix(_mix(salts) + np.uint64(seed))
    hashes = np.zeros(n_rows, dtype=np.uint64)
    if isinstance(table, nw.DataFrame):
        for column, salt in zip(table.iter_columns(), salts, strict=True):
            values = column.to_numpy()
            for start in range(0, n_rows, _BLOCK_CELLS):
                rows = slice(start, start + _BLOCK_CELLS)
                hashes[rows] += _mix(_words(values[rows]) + salt)
        return hashes
    step = max(1, _BLOCK_CELLS // n_columns)
    salts = np.tile(salts, (min(step, n_rows), 1))  # faster than broadcasting
    for start in range(0, n_rows, step):
        block = _words(table[start : start + step])
        block += salts[: len(block)]
        np.einsum("ij->i", _mix(block), out=hashes[start : start + step])
    return hashes


def duplicate_groups(X: Any) -> NDArray[np.intp]:
    """Label rows 0, 1, ... in order of first appearance, equal rows alike."""
    return pd.factorize(hash_rows(X))[0]
