"""Bring rows to the form that a network takes: merged, scaled and without padding."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches

from sklearn_advnids._table._rows import hash_rows

# Inputs become (arcsinh(x) - offset) / scale or, with no offset, x / scale.
Scaling = tuple[NDArray[np.float64] | None, NDArray[np.float64]]
Block = tuple[NDArray[np.intp], int]  # row numbers, and a width that holds them

_ALIGNMENT = 16  # widths are whole vector registers, and few enough to cache kernels


def merge_duplicates(
    X: NDArray[Any], codes: NDArray[np.intp], weights: NDArray[Any], n_classes: int
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return one row number for each distinct row, and its summed weight by class.

    They come in the order of their hashes, which is a shuffle that depends neither on
    the order of ``X`` nor on whether a row was repeated or weighted.
    """
    kept = np.flatnonzero(weights)
    _, first, group = np.unique(
        hash_rows(X)[kept], return_index=True, return_inverse=True
    )
    counts = np.zeros((len(first), n_classes))
    np.add.at(counts, (group, codes[kept]), weights[kept])
    return kept[first], counts


def fit_scaling(X: NDArray[Any], rows: NDArray[np.intp], method: str) -> Scaling:
    """Learn the scaling that ``method`` names from the given rows of ``X``."""
    n_features = X.shape[1]
    if method == "none":
        return None, np.ones(n_features)
    batches = [rows[b] for b in gen_batches(len(rows), max(1, 2**20 // n_features))]
    if method == "auto":
        largest, whole = 0.0, True
        for batch in batches:
            values = X[batch]
            largest = max(largest, float(values.max()))
            whole = whole and (X.dtype.kind != "f" or (values == values.round()).all())
            if values.min() < 0 or largest > (255 if whole else 1):
                break
        else:
            return None, np.full(n_features, largest or 1.0)
    scaler = StandardScaler().set_output(transform="default")
    for batch in batches:
        scaler.partial_fit(np.arcsinh(X[batch], dtype=np.float64))
    return scaler.mean_, scaler.scale_


def row_widths(X: NDArray[Any]) -> NDArray[np.intp]:
    """Return, for each row, a width after which it holds only zeros."""
    n_rows, n_features = X.shape
    lengths = np.empty(n_rows, dtype=np.intp)
    step = max(1, 2**20 // n_features)
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        used = X[rows] != 0
        used[:, 0] = True
        lengths[rows] = n_features - used[:, ::-1].argmax(axis=1)
    return np.minimum(-(-lengths // _ALIGNMENT) * _ALIGNMENT, n_features)


def length_blocks(
    widths: NDArray[np.intp], max_rows: int, min_saving: int
) -> list[Block]:
    """Partition rows into blocks of like width, widest first.

    A block is cut in two wherever that leaves out at least ``min_saving`` cells of
    padding, which is the caller's price for handling one more block.
    """
    order = np.argsort(-widths, kind="stable")
    pending = [order[at : at + max_rows] for at in range(0, len(order), max_rows)][::-1]
    blocks = []
    while pending:
        rows = pending.pop()
        width = widths[rows[0]]
        savings = (width - widths[rows]) * np.arange(len(rows), 0, -1)
        cut = savings.argmax()
        if savings[cut] >= min_saving:
            pending += [rows[cut:], rows[:cut]]
        else:
            blocks.append((rows, int(width)))
    return blocks


@dataclass(frozen=True)
class Inputs:
    """Rows of ``X``, scaled a block at a time, so that bytes stay bytes in memory."""

    X: NDArray[Any]
    rows: NDArray[np.intp]
    widths: NDArray[np.intp]
    scaling: Scaling

    @classmethod
    def of(cls, X: NDArray[Any], scaling: Scaling, trim: bool) -> Self:
        """Take every row; ``trim`` says that the network can do without padding."""
        n_rows, n_features = X.shape
        keeps_zeros = scaling[0] is None
        widths = row_widths(X) if trim and keeps_zeros else np.full(n_rows, n_features)
        return cls(X, np.arange(n_rows), widths, scaling)

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, index: Any) -> Self:
        """Select rows, without copying ``X``."""
        return replace(self, rows=self.rows[index], widths=self.widths[index])

    def block(
        self, index: Any, width: int | None = None, dtype: DTypeLike = np.float32
    ) -> NDArray[Any]:
        """Return scaled rows, cut to ``width`` or to the widest of them."""
        if width is None:
            width = self.widths[index].max()
        values = self.X[self.rows[index], :width]
        offset, scale = self.scaling
        if offset is None:
            return np.multiply(values, (1 / scale[:width]).astype(dtype), dtype=dtype)
        return ((np.arcsinh(values, dtype=np.float64) - offset) / scale).astype(dtype)

    def slope(self, index: Any) -> NDArray[np.float64]:
        """Return the derivative of the scaled values by the given ones."""
        offset, scale = self.scaling
        if offset is None:
            return 1 / scale
        return 1 / (scale * np.hypot(1, self.X[self.rows[index]], dtype=np.float64))
