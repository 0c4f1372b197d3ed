"""Fill missing cells so that they are no evidence.

No one value will do for a column: its median may be ordinary for one kind of flow and
alarming for another. A cell is taken from the training rows that are most like its own.
"""

import numpy as np
from sklearn.utils import gen_batches

from sklearn_advnids._table._cells import Indices, Matrix

SAMPLE_ROWS = 8192  # enough to find the typical rows among
CLUSTER_ROWS = 32  # on average
_FEWEST_ROWS = 5
_BLOCK_ROWS = 4096


def typical_rows(values: Matrix) -> Matrix:
    """Cluster a sample of finite rows; return the medians, largest cluster first."""
    n_clusters = max(len(values) // CLUSTER_ROWS, 1)
    typical = np.random.default_rng(0).choice(values, n_clusters, replace=False)
    for _ in range(3):
        clusters = _nearest(values, typical)
        sizes = np.bincount(clusters)
        order = np.argsort(-sizes, kind="stable")
        kept = order[sizes[order] >= min(_FEWEST_ROWS, sizes.max())]
        typical = np.array(
            [np.sort(values[clusters == k], axis=0)[sizes[k] // 2] for k in kept]
        )
    return typical


def fill_missing(values: Matrix, typical: Matrix) -> None:
    """Replace each NaN, in place, with the cell of the nearest typical row."""
    rows = np.flatnonzero(np.isnan(values).any(axis=1))
    for block in gen_batches(len(rows), _BLOCK_ROWS) if len(rows) else ():
        some = values[rows[block]]
        nearest = typical[_nearest(some, typical)]
        values[rows[block]] = np.where(np.isnan(some), nearest, some)


def _nearest(values: Matrix, typical: Matrix) -> Indices:
    """Return the nearest typical row by the cells that each row has."""
    known = np.arcsinh(typical)
    mean, scale = known.mean(axis=0), known.std(axis=0).clip(min=0.05)
    # Whole numbers multiply exactly, so a row's answer is the same in every batch.
    known = np.rint(32 * (known - mean) / scale)
    points = np.rint(32 * (np.arcsinh(values) - mean) / scale)
    present = ~np.isnan(points)
    distances = present @ (known**2).T - 2 * np.where(present, points, 0) @ known.T
    return distances.argmin(axis=1)
