"""What each column contributes to a score, and to a set of certificates."""

from collections.abc import Callable

import numpy as np
from sklearn.utils import gen_batches

from sklearn_advnids._table._cells import Indices, Matrix

Score = Callable[[Matrix], Matrix]

_N_PATHS = 16
_BLOCK_CELLS = 1 << 21
_N_TRIED_VALUES = 64


def shapley_values(score: Score, values: Matrix, typical: Matrix) -> Matrix:
    """Share out each row's score, less that of ``typical`` rows, among its cells.

    A path turns a typical row into the given one, a cell at a time in a random order,
    and credits each cell with the change of score. Every row takes the same paths.
    """
    rng, n_columns = np.random.default_rng(0), values.shape[1]
    shares = np.zeros(values.shape)
    block_rows = max(_BLOCK_CELLS // n_columns**2, 1)
    for start in np.resize(typical, (_N_PATHS // 2, n_columns)):
        order = rng.permutation(n_columns)
        for turn in (order, n_columns - 1 - order):  # the step at which a cell changes
            changed = turn < np.arange(n_columns + 1)[:, None]
            for block in gen_batches(len(values), block_rows):
                path = np.where(changed, values[block, None], start)
                scores = score(path.reshape(-1, n_columns)).reshape(len(path), -1)
                shares[block] += np.diff(scores)[:, turn]
    return shares / _N_PATHS


def count_lost(margin: Score, rows: Matrix, seen: Matrix, columns: Indices) -> Matrix:
    """Count, for each column, the rows whose alert some other value of it removes.

    The values tried are quantiles of ``seen`` and of its distinct values.
    """
    lost, levels = np.zeros(rows.shape[1]), np.linspace(0, 1, _N_TRIED_VALUES // 2)
    for column in columns:
        cells = seen[~np.isnan(seen[:, column]), column]
        tried = [
            np.quantile(sample, levels, method="nearest")
            for sample in (cells, np.unique(cells))
        ]
        left = rows.copy()
        for value in np.unique(tried):
            if len(left):
                left[:, column] = value
                left = left[margin(left) > 0]
        lost[column] = len(rows) - len(left)
    return lost
