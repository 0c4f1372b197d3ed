"""A bounded sample of known flows, in which similar ones are found quickly.

The distance between two flows is a weighted sum of the gaps between their cells. The
first small gap in a column costs most. Programs repeat themselves, so a flow that
differs a little in many columns is stranger than one that differs a lot in one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_advnids._calibration import Indices
from sklearn_advnids._saving import Part
from sklearn_advnids._table._rows import duplicate_groups
from sklearn_advnids.ood._evidence import Points

_NEAR = 0.15  # up to this gap, in standard deviations, the cost rises steeply
_SLOPES = [[3.0], [0.7]]  # of that steep part, and of the whole gap
_OTHER_LEVEL = 1.3  # the cost of any two levels that differ

_N_NEIGHBORS = 4
_MAX_KNOWN = 6144
_MAX_COPIES = _N_NEIGHBORS + 2
_CROWD = 0.025  # so large a share of the traffic is more than a hidden attack
_CROWD_SAMPLE = 1024
_SUSPECT_SHARE = 0.025

_STRANGE_SHARE = 0.07
_BURST_SHARE = 0.02  # no more of the rows are taken for bursts


@dataclass
class LocatedFlows:
    """Some flows beside the known flows that are most like them."""

    points: Points  # (rows, columns): NaN where a cell is no evidence
    activity: Any  # (rows, columns of HostContext), if these were given
    index: "FlowIndex"
    neighbors: Indices  # (rows, 4): positions in the index, the nearest first
    distances: Points  # (rows, 4)
    trusted: Indices  # the nearest known flow that is not suspect
    trusted_distance: Points

    def costs(self, known: Indices) -> Points:
        """Return what each cell adds to its row's distance from a known flow."""
        gaps = np.fmax(np.abs(self.points - self.index.points[known]), 0)
        steep, gentle, near = self.index.weights
        return steep * np.minimum(gaps, near) + gentle * gaps


class FlowIndex(Part, saved_as="flows.FlowIndex"):
    """Finds similar flows in two steps: the nearest centre, then the block around it.

    Training traffic may hide attacks, and two rules keep those from passing for
    ordinary. A burst that resembles nothing at other times is left out. A small, tight
    clump far from the crowd is kept, since many are benign, but marked as suspect.

    Attributes
    ----------
    rows : ndarray of shape (n_known,)
        The position in training of each known flow.
    points : ndarray of shape (n_known, n_columns)
        The known flows.
    centres : ndarray of shape (n_columns, BLOCK)
        A random sample of them. Each has a region, of the flows nearest to it.
    members : ndarray of shape (n_regions, BLOCK)
        The known flows in each region and around it.
    weights : ndarray of shape (3, n_columns)
        The cost of a gap up to the last of the three, and that of the whole gap.
    """

    def __init__(
        self, points: Points, runs: Indices, is_nominal: Any, rng: np.random.Generator
    ) -> None:
        """Keep a sample of flows, none of whose cells is missing."""
        self.is_nominal, self.n_neighbors = is_nominal, _N_NEIGHBORS
        order = rng.permutation(len(points))
        sample = points[order[:_MAX_KNOWN]]
        self.shares = _column_shares(sample, is_nominal)
        slopes = np.where(is_nominal, [[_OTHER_LEVEL / _NEAR], [0.0]], _SLOPES)
        weights = *(slopes * np.sqrt(self.shares)), np.full(len(is_nominal), _NEAR)
        self.weights = np.array(weights, dtype=np.float32)
        copies = pd.Series(duplicate_groups(points[order]))
        is_needed = copies.groupby(copies).cumcount().to_numpy() < _MAX_COPIES
        self._keep(order[is_needed][:_MAX_KNOWN], points)

        elsewhere = self.locate(self.points, runs=runs).distances[:, 0]
        self._keep(self.rows[~in_burst(elsewhere, runs[self.rows])], points)
        self._mark_suspects(sample[:_CROWD_SAMPLE])

    @cached_property
    def blocks(self) -> Points:
        """The points of each region's members: (regions, columns, BLOCK)."""
        return np.ascontiguousarray(self.points[self.members].swapaxes(1, 2))

    def _keep(self, rows: Indices, points: Points) -> None:
        """Make these rows the known flows, and divide them into regions."""
        self.rows, self.points = rows, points[rows]
        distinct = np.unique(duplicate_groups(self.points), return_index=True)[1]
        # One region will do if a single block holds every flow.
        size = kernels().BLOCK
        centres = self.points[distinct[: size if len(rows) > size else 1]]
        self.centres = kernels().as_blocks(centres)[0]
        to_centres = kernels().distances(self.points, centres, self.weights)
        # A region's own flows come first, then those that nearly belong to it.
        detours = to_centres - to_centres.min(axis=1, keepdims=True)
        ranks = np.argsort(detours.T, axis=1, kind="stable")
        self.members = ranks.take(np.arange(size), axis=1, mode="wrap")
        vars(self).pop("blocks", None)
        self.is_suspect = np.zeros(self.members.shape, dtype=np.int32)

    def _mark_suspects(self, sample: Points) -> None:
        """Mark the known flows that are near a few others but far from any crowd."""
        distances = kernels().distances(self.points, sample, self.weights)
        # How far each known flow must reach to take in a crowd.
        crowd = int(_CROWD * len(sample))
        far = np.partition(distances, crowd)[:, crowd]
        near = self.locate(self.points).distances.mean(axis=1)
        floor = far.mean() / 10 + 1e-6
        share_as_far = 1 - np.sort(far).searchsorted(far) / (len(far) + 1)
        clumping = (far + floor) / (near + floor) * -np.log(share_as_far)
        is_suspect = clumping > np.quantile(clumping, 1 - _SUSPECT_SHARE)
        self.is_suspect = is_suspect[self.members].astype(np.int32)

    def locate(
        self, points: Points, activity: Any = None, runs: Any = None
    ) -> LocatedFlows:
        """Find the known flows that are most like each of these.

        ``runs`` is for the known flows themselves: it gives the run of each training
        row, and their neighbours are then taken from other times.
        """
        own = self.rows[:0] if runs is None else runs[self.rows]
        weights, sizes = self.weights, (len(self.rows), self.n_neighbors)
        regions = kernels().nearest(points, self.centres[None], weights, points[:0])
        order = regions.astype(np.uint8).argsort(kind="stable")
        index = self.blocks, self.members, weights, self.is_suspect, *sizes
        found, distances = kernels().search(points, regions, order, index, own)
        neighbors = found[:, :-1], distances[:, :-1]
        trusted = found[:, -1], distances[:, -1]
        return LocatedFlows(points, activity, self, *neighbors, *trusted)


def kernels() -> Any:
    """Return the compiled loops, which load numba."""
    from sklearn_advnids.ood import _flow_kernels

    return _flow_kernels


def _column_shares(points: Points, is_nominal: Any) -> Points:
    """Return a weight for each column, so that columns that say the same share one."""
    centered = points - points.mean(axis=0, dtype=np.float64)
    centered /= np.maximum(np.linalg.norm(centered, axis=0), 1e-12)
    centered[:, is_nominal] = 0
    n_alike = ((centered.T @ centered) ** 4).sum(axis=1)
    return (1 / np.maximum(n_alike, 1)).astype(np.float32)


def in_burst(strangeness: NDArray[np.floating], runs: Indices) -> NDArray[np.bool_]:
    """Mark the strangest rows of the runs that have far more strange rows than most."""
    is_strange = strangeness > np.quantile(strangeness, 1 - _STRANGE_SHARE)
    expected = np.bincount(runs) * _STRANGE_SHARE
    most = expected + np.maximum(expected, 3 * np.sqrt(expected))
    suspicion = strangeness * (np.bincount(runs, is_strange) > most)[runs]
    return suspicion > np.quantile(suspicion, 1 - _BURST_SHARE)
