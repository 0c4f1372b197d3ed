"""Flows as numbers, column by column and in a way that keeps their order.

Both properties carry RobustFlowClassifier's guarantee from the encoded columns back
to the user's.
"""

import numpy as np

from sklearn_advnids._table._cells import Levels, Mask, Matrix, Table
from sklearn_advnids._table._missing import SAMPLE_ROWS, typical_rows

_MIN_ROWS = 5  # from which a level, or a missing cell, can be learned
_PRIOR_ROWS = 10
_COMMON = 0.05  # a share of missing cells that is learned whatever their labels
_SIGNIFICANT = 4  # standard errors
_LARGEST = 1e37  # scikit-learn's trees refuse what overflows float32


def learn_levels(table: Table, malicious: Mask, train: Mask) -> tuple[Levels, Matrix]:
    """Return the number that stands for each level, and the table in those numbers.

    A level's number grows with its share of malicious rows in ``train``. At the overall
    share it is -1, which is also what a rare or unseen level reads as.
    """
    prior = malicious[train].mean()
    levels, values = {}, table.values.copy(order="C")
    for column, codes in table.levels.items():
        bins = np.nan_to_num(values[:, column], nan=len(codes)).astype(np.intp)
        counts = np.bincount(bins[train], minlength=len(codes) + 1)
        attacks = np.bincount(bins[train & malicious], minlength=len(codes) + 1)
        common = counts >= _MIN_ROWS
        numbers = common * (attacks - prior * counts) / (counts + _PRIOR_ROWS) - 1
        numbers[-1] = np.nan
        values[:, column] = numbers[bins]
        levels[column] = {t: float(numbers[c]) for t, c in codes.items() if common[c]}
    return levels, values


def learn_limits(values: Matrix) -> Matrix:
    """Return the lower and the upper limit of each column."""
    finite = np.isfinite(values)
    low = values.min(axis=0, where=finite, initial=np.inf)
    high = values.max(axis=0, where=finite, initial=-np.inf)
    low, high = np.where(low <= high, [low, high], 0).clip(-_LARGEST, _LARGEST)
    # The margin keeps missing and infinite cells apart from every finite one.
    margin = np.where(high > low, 0.1 * (high - low), 1)
    return np.array([low - margin, high + margin])


def learn_missing(values: Matrix, malicious: Mask) -> Mask:
    """Mark the columns whose missing cells are common, or tell the classes apart."""
    missing, prior = np.isnan(values), malicious.mean()
    counts = missing.sum(axis=0)
    excess = np.abs(missing[malicious].sum(axis=0) - prior * counts)
    telling = excess > _SIGNIFICANT * np.sqrt(counts * prior * (1 - prior))
    return (counts >= _MIN_ROWS) & (telling | (counts >= _COMMON * len(values)))


def learn_typical(
    values: Matrix, benign: Mask, limits: Matrix, rng: np.random.Generator
) -> Matrix:
    """Return typical benign rows, with no missing cell."""
    sample = values[rng.permutation(np.flatnonzero(benign))[:SAMPLE_ROWS]]
    for cells, lowest in zip(sample.T, limits[0], strict=True):
        if (missing := np.isnan(cells)).any():
            cells[missing] = lowest if missing.all() else np.median(cells[~missing])
    return typical_rows(sample)


def clip(values: Matrix, limits: Matrix, learned_missing: Mask) -> Matrix:
    """Clip the values, and put the missing cells that were learned at the lower limit.

    Other missing cells stay NaN.
    """
    clipped = np.maximum(values, limits[0], order="C")
    np.minimum(clipped, limits[1], out=clipped)
    if learned_missing.any():
        np.copyto(clipped, limits[0], where=np.isnan(clipped) & learned_missing)
    return clipped
