"""The compiled search for similar flows.

Known points are stored in blocks of shape (columns, BLOCK), so that one flow is
compared with a whole block in a few vector instructions a column. Each sum is taken
in one order, which makes a flow's result the same in every batch.
"""

from typing import Any

import numpy as np

from sklearn_advnids._estimator._jit import inline, kernel

BLOCK = 128  # flows that are compared with another at once
_PLACE = BLOCK - 1  # the low bits of a key hold a place in the block
_TAKEN = 2**31 - 1
_LAST_RESORT = 2**30  # lifts a key above those of all nearer points


def as_block(points: Any) -> Any:
    """Lay out up to ``BLOCK`` points by column, and repeat them to fill the block."""
    return np.ascontiguousarray(points[np.arange(BLOCK) % len(points)].T)


@kernel
def _new_sums() -> Any:
    """Return room for a block's sums, on a cache line, which is a third faster."""
    room = np.empty(BLOCK + 16, np.float32)
    start = -np.int64(room.ctypes.data) % 64 // 4
    return room[start : start + BLOCK]


@inline
def _measure(point: Any, block: Any, weights: Any, out: Any) -> None:
    for place in range(BLOCK):
        out[place] = 0
    for column in range(len(point)):
        cell, steep = point[column], weights[0, column]
        gentle, near = weights[1, column], weights[2, column]
        if cell == cell:  # a missing cell adds nothing
            for place in range(BLOCK):
                gap = abs(block[column, place] - cell)
                out[place] += steep * min(gap, near) + gentle * gap


@inline
def _make_keys(bits: Any, keys: Any) -> None:
    """Join each distance with its place, in an integer that sorts as distances do."""
    for place in range(BLOCK):
        keys[place] = ((bits[place] >> 1) & ~_PLACE) | place


@inline
def _least(keys: Any) -> Any:
    least = np.int32(_TAKEN)
    for place in range(BLOCK):
        least = min(least, keys[place])
    return least & _PLACE


def distances(points: Any, others: Any, weights: Any) -> Any:
    """Return the distance of each point to each of the others."""
    blocks = (as_block(others[at : at + BLOCK]) for at in range(0, len(others), BLOCK))
    found = np.hstack([_distances_to(points, block, weights) for block in blocks])
    return found[:, : len(others)]


@kernel
def _distances_to(points: Any, block: Any, weights: Any) -> Any:
    """Return the distance of each point to each one in ``block``."""
    out, sums = np.empty((len(points), BLOCK), np.float32), _new_sums()
    for row in range(len(points)):
        _measure(points[row], block, weights, sums)
        out[row] = sums
    return out


@kernel
def nearest(points: Any, blocks: Any, weights: Any) -> Any:
    """Return where each point's nearest is, counting on through all the ``blocks``."""
    found = np.zeros(len(points), np.intp)
    sums, keys = _new_sums(), np.empty(BLOCK, np.int32)
    bits = sums.view(np.int32)
    for row in range(len(points)):
        least = np.inf
        for block in range(len(blocks)):
            _measure(points[row], blocks[block], weights, sums)
            _make_keys(bits, keys)
            place = _least(keys)
            if sums[place] < least:
                least, found[row] = sums[place], block * BLOCK + place
    return found


@kernel
def search(
    points: Any,
    regions: Any,
    by_region: Any,
    blocks: Any,
    members: Any,
    weights: Any,
    is_suspect: Any,
    runs: Any,
    member_runs: Any,
    n_known: int,
    n_neighbors: int,
) -> Any:
    """Return each point's neighbours in its region's block, and their distances.

    After the ``n_neighbors`` nearest comes the nearest that is not suspect. If ``runs``
    isn't empty, members from a point's own run and those beside it come last.
    Otherwise one exact copy does, since it may be the very row that is being scored.
    """
    found = np.empty((len(points), n_neighbors + 1), np.intp)
    gaps = np.empty(found.shape, np.float32)
    sums, keys = _new_sums(), np.empty(BLOCK, np.int32)
    bits, trusted = sums.view(np.int32), np.empty(BLOCK, np.int32)
    for row in by_region:  # so that a block stays in the cache
        region = regions[row]
        _measure(points[row], blocks[region], weights, sums)
        _make_keys(bits, keys)
        for place in range(n_known, BLOCK):  # repeats that fill the block
            keys[place] = _TAKEN
        if len(runs):
            for place in range(BLOCK):
                if abs(member_runs[region, place] - runs[row]) <= 1:
                    keys[place] |= _LAST_RESORT
        else:
            first = _least(keys)
            if sums[first] == 0:
                keys[first] |= _LAST_RESORT
        for place in range(BLOCK):
            trusted[place] = keys[place] | is_suspect[region, place] * _LAST_RESORT
        for rank in range(n_neighbors + 1):
            among = keys if rank < n_neighbors else trusted
            place = _least(among)
            keys[place] = _TAKEN
            found[row, rank], gaps[row, rank] = members[region, place], sums[place]
    return found, gaps
