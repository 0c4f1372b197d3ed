"""Keys for rows, and rows grouped by them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[Any]


def key_of(*parts: Any) -> Array:
    """Hash arrays of whole numbers, row by row. The high bits are the best mixed."""
    key = np.ones(np.broadcast(*parts).shape, np.uint64)
    for part in parts:
        key ^= np.asarray(part).astype(np.uint64, copy=False)
        key *= np.uint64(0x9E3779B97F4A7C15)
    return key


def text_keys(texts: Array) -> Array:
    """Hash each text, the same in every process."""
    return pd.util.hash_array(texts.astype(object), categorize=False)


@dataclass
class Groups:
    """Rows grouped by key. The keys are sorted, and rows keep their order."""

    keys: Array
    sizes: Array
    rows: Array  # those of the first group, then those of the second, and so on

    def __post_init__(self) -> None:
        self.starts = self.sizes.cumsum() - self.sizes
        self.first = self.rows[self.starts]

    @property
    def last(self) -> Array:
        """The last row of each group."""
        return self.rows[self.starts + self.sizes - 1]

    def where(self, is_kept: Array) -> "Groups":
        """Return some of the groups."""
        rows = self.rows[is_kept.repeat(self.sizes)]
        return Groups(self.keys[is_kept], self.sizes[is_kept], rows)

    def rows_of(self, at: int) -> Array:
        """Return the rows of one group."""
        return self.rows[self.starts[at] : self.starts[at] + self.sizes[at]]

    def sum(self, values: Array) -> Array:
        """Add up, for each group, values that are given in the order of ``rows``."""
        return np.add.reduceat(values, self.starts, dtype=np.float64)

    def each(self, values: Array) -> Array:
        """Give each row the value of its group, if the rows are 0 to n - 1."""
        spread = np.empty(len(self.rows), values.dtype)
        spread[self.rows] = values.repeat(self.sizes)
        return spread


def group(keys: Array, rows: Array | None = None) -> Groups:
    """Group ``rows``, which are the positions by default, by their ``keys``."""
    # Sorting words that hold both key and position is several times as fast as argsort.
    low = np.uint64(2 ** len(keys).bit_length() - 1)
    words = keys & ~low
    words |= np.arange(len(keys), dtype=np.uint32)
    words.sort()
    words &= low
    order = words.view(np.int64)
    keys = keys[order]
    if (keys[1:] < keys[:-1]).any():  # some keys differ only in the low bits
        again = keys.argsort(kind="stable")
        keys, order = keys[again], order[again]
    starts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
    sizes = np.diff(starts, append=len(keys))
    return Groups(keys[starts], sizes, order if rows is None else rows[order])
