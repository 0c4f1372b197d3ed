"""Measures of how unlike known traffic a row is, and how they are put on one scale."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Points = NDArray[np.float32]

# Points are whole numbers of so small a norm that float32 multiplies them exactly, in
# any order. A row then has the same neighbours in every batch and on every machine.
_UNIT = 512
_MAX_NORM = 4
_BLOCK_CELLS = 2**23  # of the products between points that are held at a time
# So few are multiplied on one thread: BLAS's would wait for torch's to leave the cores.
_FEW_POINTS = 16

_STEADY_STRINGS = 20  # added to a payload's strings, so that a few count for little
_TAIL_POWER = 4  # how quickly the chance of a value falls beyond the largest known
_NEGLIGIBLE = 1e-4


def to_points(views: list[NDArray[Any]]) -> Points:
    """Join descriptions of the rows, each of about unit norm, into whole numbers."""
    points = np.hstack(views, dtype=np.float64)
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    points *= _UNIT * _MAX_NORM / np.maximum(norms, _MAX_NORM)
    return points.round().astype(np.float32)


def half_squares(points: Points) -> Points:
    """Return half the squared norm of each point."""
    return np.einsum("ij,ij->i", points, points) / 2


def find_neighbors(
    points: Points,
    reference: Points,
    halves: Points,
    n_neighbors: int,
) -> tuple[Indices, Array]:
    """Return the nearest reference rows of each point, and its distances to them.

    ``halves`` are the :func:`half_squares` of ``reference``.
    """
    from sklearn_advnids.ood._kernels import nearest

    shape = len(points), min(n_neighbors, len(reference))
    found, gaps = np.zeros(shape, dtype=np.intp), np.empty(shape, dtype=np.float32)
    for rows in gen_batches(len(points), max(_BLOCK_CELLS // len(reference), 1)):
        some = points[rows]
        is_few = len(some) <= _FEW_POINTS
        products = np.vecdot(some[:, None], reference) if is_few else some @ reference.T
        nearest(products, halves, found[rows], gaps[rows])
    squares = 2 * (gaps.astype(np.float64) + half_squares(points)[:, None])
    return found, np.sqrt(squares) / _UNIT


def isolation(neighbors: Indices, distances: Array, spacings: Array) -> Array:
    """Return each row's mean distance to its neighbours, over those rows' own."""
    floor = spacings.mean() / 2 or 1.0  # near copies have next to no spacing
    return (distances.mean(axis=1) + floor) / (spacings[neighbors].mean(axis=1) + floor)


def count_strings(payloads: NDArray[np.uint8], codes: Indices) -> tuple[Any, Any]:
    """Return the sorted keys of each class's strings, and the rows that hold each."""
    from sklearn_advnids.ood._kernels import plain_strings

    keys, counts = np.unique(plain_strings(payloads, codes)[0], return_counts=True)
    # A last key above all others gives every search somewhere to end.
    return np.append(keys, np.iinfo(np.int64).max), np.append(counts, 0)


def rare_strings(
    payloads: NDArray[np.uint8], codes: Indices, known: Any, counts: Any
) -> Array:
    """Return about the share of each payload's strings that are new to its class."""
    from sklearn_advnids.ood._kernels import plain_strings

    keys, rows = plain_strings(payloads, codes)
    places = known.searchsorted(keys)
    rarity = 1 / (1 + counts[places] * (known[places] == keys))
    n_strings = np.bincount(rows, minlength=len(payloads))
    return np.bincount(rows, rarity, len(payloads)) / (n_strings + _STEADY_STRINGS)


def surprise(values: Array, known: Array, leave_one_out: bool = False) -> Array:
    """Return minus the log of the chance that a known row's evidence is as large.

    Both have a column for each kind of evidence, and ``known`` is sorted. The chance is
    a rank, which goes on falling as a power beyond the largest known value.
    ``leave_one_out`` says that ``values`` are the known rows, each of which is then
    compared with the others.
    """
    n_known = len(known)
    n_below = np.column_stack(
        [
            column.searchsorted(new)
            for column, new in zip(known.T, values.T, strict=True)
        ]
    )
    rank = n_known - n_below + (not leave_one_out)
    # Left out, the largest is measured against the runner-up, which no other exceeds.
    largest = known[: n_known - leave_one_out].max(axis=0, initial=0)
    excess = np.log((values + _NEGLIGIBLE) / (largest + _NEGLIGIBLE)).clip(min=0)
    return np.log((n_known + 1) / rank) + _TAIL_POWER * excess
