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


def as_blocks(points: Any) -> Any:
    """Lay out points by column, and repeat the first ones to fill the last block."""
    rows = np.arange(len(points) + -len(points) % BLOCK).reshape(-1, BLOCK)
    return np.ascontiguousarray(points[rows % len(points)].swapaxes(1, 2))


@kernel
def _new_sums() -> Any:
    """Return room for a block's sums, on a cache line, which is a third faster."""
    room = np.empty(BLOCK + 16, np.float32)
    start = -np.int64(room.ctypes.data) % 64 // 4
    return room[start : start + BLOCK]


@inline
def _measure(point: Any, block: Any, weights: Any, sums: Any, keys: Any) -> None:
    """Find each distance, and join it with its place in a key that sorts as it does."""
    bits = sums.view(np.int32)
    for place in range(BLOCK):
        sums[place] = 0
    for column in range(len(point)):
        cell, steep = point[column], weights[0, column]
        gentle, near = weights[1, column], weights[2, column]
        if cell == cell:  # a missing cell adds nothing
            for place in range(BLOCK):
                gap = abs(block[column, place] - cell)
                sums[place] += steep * min(gap, near) + gentle * gap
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
    blocks = as_blocks(others)
    out = np.empty((len(points), len(blocks) * BLOCK), np.float32)
    nearest(points, blocks, weights, out)
    return out[:, : len(others)]


@kernel
def nearest(points: Any, blocks: Any, weights: Any, out: Any) -> Any:
    """Return where each point's nearest is, counting on through all the ``blocks``.

    ``out`` gets every distance, unless it is empty.
    """
    found = np.empty(len(points), np.intp)
    sums, keys = _new_sums(), np.empty(BLOCK, np.int32)
    for row in range(len(points)):
        least = np.inf
        for block in range(len(blocks)):
            _measure(points[row], blocks[block], weights, sums, keys)
            place = _least(keys)
            if block == 0 or sums[place] < least:
                least, found[row] = sums[place], block * BLOCK + place
            for place in range(BLOCK if len(out) else 0):
                out[row, block * BLOCK + place] = sums[place]
    return found


@kernel
def search(points: Any, regions: Any, order: Any, index: Any, runs: Any) -> Any:
    """Return each point's neighbours in its region's block, and their distances.

    After the ``n_neighbors`` nearest comes the nearest that is not suspect. If the
    points are the known flows, ``runs`` has their runs, and members from a point's own
    run and those beside it come last. If it is empty, one exact copy comes last, since
    that may be the very row that is being scored.
    """
    blocks, members, weights, is_suspect, n_known, n_neighbors = index
    found = np.empty((len(points), n_neighbors + 1), np.intp)
    gaps = np.empty(found.shape, np.float32)
    sums, keys = _new_sums(), np.empty(BLOCK, np.int32)
    trusted = np.empty(BLOCK, np.int32)
    for row in order:  # by region, so that a block stays in the cache
        region = regions[row]
        _measure(points[row], blocks[region], weights, sums, keys)
        for place in range(n_known, BLOCK):  # repeats that fill the block
            keys[place] = _TAKEN
        if len(runs):
            for place in range(BLOCK):
                if abs(runs[members[region, place]] - runs[row]) <= 1:
                    keys[place] |= _LAST_RESORT
        else:
            first = _least(keys)
            keys[first] |= (sums[first] == 0) * _LAST_RESORT
        for place in range(BLOCK):
            trusted[place] = keys[place] | is_suspect[region, place] * _LAST_RESORT
        for rank in range(n_neighbors + 1):
            among = keys if rank < n_neighbors else trusted
            place = _least(among)
            keys[place] = _TAKEN
            found[row, rank], gaps[row, rank] = members[region, place], sums[place]
    return found, gaps
