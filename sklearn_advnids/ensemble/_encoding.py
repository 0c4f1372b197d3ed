"""Flows as finite numbers, column by column and in a way that keeps their order.

Both properties carry RobustFlowClassifier's guarantee from the encoded columns back
to the user's.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._table._cells import Levels, Matrix, Table

_MIN_LEVEL_ROWS = 5
_PRIOR_ROWS = 10


def learn_encoding(
    table: Table, malicious: NDArray[np.bool_], train: NDArray[np.bool_]
) -> tuple[Levels, Matrix, Matrix]:
    """Return the levels' numbers and the columns' limits, and the encoded table.

    A level's number grows with its share of malicious rows in ``train``. At the overall
    share it is -1, which is also what a rare or unseen level reads as.
    """
    prior = malicious[train].mean()
    levels, values = {}, table.values.copy(order="C")
    for column, codes in table.levels.items():
        bins = np.nan_to_num(values[:, column], nan=len(codes)).astype(np.intp)
        counts = np.bincount(bins[train], minlength=len(codes) + 1)
        attacks = np.bincount(bins[train & malicious], minlength=len(codes) + 1)
        common = counts >= _MIN_LEVEL_ROWS
        numbers = common * (attacks - prior * counts) / (counts + _PRIOR_ROWS) - 1
        numbers[-1] = np.nan
        values[:, column] = numbers[bins]
        levels[column] = {t: float(numbers[c]) for t, c in codes.items() if common[c]}

    finite = np.isfinite(values)
    low = values.min(axis=0, where=finite, initial=np.inf)
    high = values.max(axis=0, where=finite, initial=-np.inf)
    low, high = np.where(low <= high, [low, high], 0)
    # The margin keeps missing and infinite cells apart from every finite one.
    margin = np.where(high > low, 0.1 * (high - low), 1)
    limits = np.array([low - margin, high + margin])
    return levels, limits, _clip(values, limits)


def encode(X: Any, levels: Levels, limits: Matrix) -> Matrix:
    """Encode a checked table."""
    return _clip(Table.read(X, levels).values, limits)


def _clip(values: Matrix, limits: Matrix) -> Matrix:
    clipped = np.fmax(values, limits[0], order="C")  # fmax also replaces NaN
    return np.minimum(clipped, limits[1], out=clipped)
