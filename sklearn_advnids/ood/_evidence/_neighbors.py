"""The nearest known rows of a point."""

from functools import cache
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches
from threadpoolctl import ThreadpoolController

from sklearn_advnids.ood._evidence._base import Array, Indices, Points

# Points are whole numbers of so small a norm that float32 multiplies them exactly, in
# any order. A row then has the same neighbours in every batch and on every machine.
UNIT = 512
_MAX_NORM = 4
_BLOCK_CELLS = 2**23  # of the products between points that are held at a time
_FEW_POINTS = 16  # for so few, limiting BLAS's threads takes longer than doing without
_LIMITING = Lock()


def to_points(views: list[NDArray[Any]]) -> Points:
    """Join descriptions of the rows, each of about unit norm, into whole numbers."""
    points = np.hstack(views, dtype=np.float64)
    norms = np.sqrt(np.einsum("ij,ij->i", points, points))[:, None]
    points *= UNIT * _MAX_NORM / np.maximum(norms, _MAX_NORM)
    return np.rint(points, out=points).astype(np.float32)


def half_squares(points: Points) -> Points:
    """Return half the squared norm of each point."""
    return np.einsum("ij,ij->i", points, points) / 2


def find_neighbors(
    points: Points,
    reference: Points,
    halves: Points,
    n_neighbors: int,
    spreads: Any = 0,
) -> tuple[Indices, Array]:
    """Return the nearest reference rows of each point, and its distances to them.

    ``halves`` are the :func:`half_squares` of ``reference``. A row that stands for
    a cluster adds the mean of those about its centre: the reference to ``halves``, and
    the points as ``spreads``.
    """
    from sklearn_advnids.ood._kernels import nearest

    shape = len(points), min(n_neighbors, len(reference))
    found, gaps = np.zeros(shape, dtype=np.intp), np.empty(shape, dtype=np.float32)
    for rows in gen_batches(len(points), max(_BLOCK_CELLS // len(reference), 1)):
        nearest(_products(points[rows], reference), halves, found[rows], gaps[rows])
    squares = 2 * (gaps.astype(np.float64) + (half_squares(points) + spreads)[:, None])
    return found, np.sqrt(squares) / UNIT


def _products(points: Points, reference: Points) -> Points:
    """Multiply on one thread, since BLAS's and torch's would fight over the cores."""
    if len(points) <= _FEW_POINTS:
        return np.vecdot(points[:, None], reference)
    if not _LIMITING.acquire(blocking=False):  # two at once would never lift the limit
        return points @ reference.T
    try:
        with _blas().limit(limits=1):
            return points @ reference.T
    finally:
        _LIMITING.release()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def isolation(neighbors: Indices, distances: Array, spacings: Array) -> Array:
    """Return each row's mean distance to its neighbours, over those rows' own."""
    floor = spacings.mean() / 2 or 1.0  # near copies have next to no spacing
    return (distances.mean(axis=1) + floor) / (spacings[neighbors].mean(axis=1) + floor)
