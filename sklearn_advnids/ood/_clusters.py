"""Nearest points, and many small clusters of which none stands for only a few flows."""

import heapq
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from sklearn_advnids._calibration import Indices
from sklearn_advnids._saving import Part
from sklearn_advnids._threads import one_blas_thread
from sklearn_advnids.ood._evidence import Array, Points

# Points are whole numbers of so small a norm that float32 multiplies them exactly, in
# any order. A row then has the same neighbours in every batch and on every machine.
UNIT = 512
_MAX_NORM = 4
_BLOCK_CELLS = 2**18  # so many products between points stay in the cache
_FEW_POINTS = 16  # for so few, limiting BLAS's threads takes longer than doing without

_MAX_CLUSTERS = 1536  # bounds the time to score a row
_N_ROUNDS = 2
_N_STEPS = 2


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
    shape = len(points), min(n_neighbors, len(reference))
    found, gaps = np.empty(shape, dtype=np.intp), np.empty(shape, dtype=np.float32)
    step = max(_BLOCK_CELLS // len(reference), _FEW_POINTS)
    with one_blas_thread(len(points) > _FEW_POINTS):
        for start in range(0, len(points), step):
            block = points[start : start + step] @ reference.T
            np.subtract(halves, block, out=block)
            rows = np.arange(len(block))
            for rank in range(shape[1]):  # for so few, faster than a partition
                found[start + rows, rank] = nearest = block.argmin(axis=1)
                gaps[start + rows, rank] = block[rows, nearest]
                block[rows, nearest] = np.inf
    squares = 2 * (gaps.astype(np.float64) + (half_squares(points) + spreads)[:, None])
    return found, np.sqrt(squares) / UNIT


def isolation(neighbors: Indices, distances: Array, spacings: Array) -> Array:
    """Return each row's mean distance to its neighbours, over those rows' own."""
    floor = spacings.mean() / 2 or 1.0  # near copies have next to no spacing
    return (distances.mean(axis=1) + floor) / (spacings[neighbors].mean(axis=1) + floor)


class Centers(Part, saved_as="clusters.Centers"):
    """Clusters, each known by its center and its spread.

    A spread is half the mean squared distance of a cluster's rows from the center.
    With it, the distance to a cluster is the root mean square of those to its rows.
    """

    def __init__(self, centers: Points, spreads: Array, n_nearest: int) -> None:
        self.centers, self.spreads, self.n_nearest = centers, spreads.round(), n_nearest
        self.halves = (half_squares(centers) + self.spreads).astype(np.float32)
        own = find_neighbors(centers, centers, self.halves, n_nearest, self.spreads)
        self.spacings = own[1].mean(axis=1)

    def compare(self, points: Points) -> tuple[Array, Array, Indices]:
        """Return each point's least distance, its isolation and its nearest centers."""
        near, gaps = find_neighbors(points, self.centers, self.halves, self.n_nearest)
        squares = (gaps**2 - 2 * self.spreads[near] / UNIT**2).min(axis=1).clip(min=0)
        return np.sqrt(squares), isolation(near, gaps, self.spacings), near


def cluster(points: Points, flows: Indices, min_flows: int) -> Indices:
    """Return each point's cluster, which has at least ``min_flows`` flows."""
    clusters = np.zeros(len(points), dtype=np.intp)
    for _ in range(_N_ROUNDS):
        clusters = _split(points, clusters, max(min_flows, 2))
        for _ in range(_N_STEPS):
            clusters = _reassign(points, means(points, clusters), flows, min_flows)
    return clusters


def means(values: Any, clusters: Indices) -> Array:
    """Return the mean of the values in each cluster."""
    shares = 1 / np.bincount(clusters)[clusters]
    return csr_array((shares, (clusters, np.arange(len(clusters))))) @ values


def _split(points: Points, clusters: Indices, min_rows: int) -> Indices:
    """Cut clusters in two for as long as one can be, those that gain most first."""
    clusters, n_clusters = clusters.copy(), clusters.max() + 1
    cuts: list[tuple[float, int, Indices]] = []
    pending = list(range(n_clusters))
    while n_clusters < _MAX_CLUSTERS:
        for number in pending:
            rows = np.flatnonzero(clusters == number)
            if len(rows) >= 2 * min_rows and np.ptp(points[rows], axis=0).any():
                gain, leaving = _best_cut(points[rows], min_rows)
                heapq.heappush(cuts, (-gain, number, rows[leaving]))
        if not cuts:
            break
        _, number, rows = heapq.heappop(cuts)
        clusters[rows], pending = n_clusters, [number, n_clusters]
        n_clusters += 1
    return clusters


def _best_cut(points: Points, min_rows: int) -> tuple[float, Indices]:
    """Return by how much a cut lowers the squared error, and the rows on one side."""
    centered = points - points.mean(axis=0)
    axis = centered[half_squares(centered).argmax()]
    for _ in range(3):  # turn towards the principal axis
        axis = centered @ (axis / np.linalg.norm(axis)) @ centered
    n_rows = len(points)
    sizes = np.arange(min_rows, n_rows - min_rows + 1)
    for _ in range(2):  # and then towards the line between the two sides
        along = centered @ (axis / (np.linalg.norm(axis) or 1))
        order = along.argsort(kind="stable")
        gains = along[order].cumsum()[sizes - 1] ** 2 / (sizes * (1 - sizes / n_rows))
        side = order[sizes[gains.argmax()] :]
        axis = centered[side].sum(axis=0)
    return float(gains.max()), side


def _reassign(
    points: Points, centers: Array, flows: Indices, min_flows: int
) -> Indices:
    """Give each point to its nearest center, and disband clusters of too few flows."""
    rounded = centers.round().astype(np.float32)
    halves = half_squares(rounded)
    clusters, moving = np.empty_like(flows), np.arange(len(points))
    while len(moving):
        clusters[moving] = find_neighbors(points[moving], rounded, halves, 1)[0][:, 0]
        n_flows = pd.Series(flows).groupby(clusters).nunique()
        # The smallest go first, since their rows may fill up the others.
        small = n_flows.index[n_flows == min(n_flows.min(), min_flows - 1)]
        small = small[: (len(small) + 1) // 2] if len(n_flows) > 1 else small[:0]
        halves[np.setdiff1d(np.arange(len(halves)), n_flows.index.drop(small))] = np.inf
        moving = np.flatnonzero(np.isin(clusters, small))
    return np.unique(clusters, return_inverse=True)[1]


def median_clusters(
    points: Points, flows: Indices, min_flows: int
) -> tuple[Indices, Indices]:
    """Return one row of each flow in each cluster, and the clusters of those rows.

    The clusters are so large that ``min_flows`` flows reach each of their medians.
    """
    clusters = cluster(points, flows, 2 * min_flows - 1)
    rows = np.flatnonzero(~pd.MultiIndex.from_arrays([clusters, flows]).duplicated())
    return rows, clusters[rows]


def medians(values: Any, clusters: Indices) -> Array:
    """Return the lower median of each column in each cluster."""
    by_cluster = pd.DataFrame(values).groupby(clusters)
    return by_cluster.quantile(0.5, interpolation="lower").to_numpy()


def mean_centers(points: Points, clusters: Indices, n_nearest: int) -> Centers:
    """Return the mean of each cluster with its mean spread."""
    centers = means(points, clusters).round().astype(points.dtype)
    spreads = means(half_squares(points - centers[clusters]), clusters)
    return Centers(centers, spreads, n_nearest)


def median_centers(points: Points, flows: Indices, min_flows: int) -> Centers:
    """Return the median of each cluster with its median spread, as no row's own."""
    rows, clusters = median_clusters(points, flows, min_flows)
    middles = medians(points[rows], clusters).astype(np.float32)
    squares = half_squares(points[rows] - middles[clusters])
    # Rounded to a power of the square root of two.
    steps = np.rint(2 * np.log2(1 + medians(squares, clusters)[:, 0]))
    return Centers(middles, 2 ** (steps / 2), n_nearest=3)


def median_rows(values: Array, flows: Indices, min_flows: int) -> tuple[Array, Indices]:
    """Return the medians of a table's clusters, and the number of a row in each."""
    logs = np.arcsinh(values)
    logs -= logs.mean(axis=0)
    points = to_points([logs / np.sqrt(np.sum(logs**2) / len(logs))])
    rows, clusters = median_clusters(points, flows, min_flows)
    return medians(values[rows], clusters), rows[np.unique(clusters, True)[1]]
