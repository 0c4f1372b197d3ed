"""Group rows by length, so that their zero padding can be left out of the work."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Block = tuple[NDArray[np.intp], int]  # row numbers, and a width that holds them

_ALIGNMENT = 16  # widths are whole vector registers, and few enough to cache kernels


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
