"""A bounded sample of known flows, in which similar ones are found quickly."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from sklearn_advnids._table._rows import duplicate_groups
from sklearn_advnids.ood._evidence._base import Indices, Points
from sklearn_advnids.ood._evidence._flows._bursts import in_burst
from sklearn_advnids.ood._evidence._flows._distance import (
    BLOCK,
    column_shares,
    gap_costs,
    gap_weights,
)

_N_NEIGHBORS = 4
_MAX_KNOWN = 6144
_MAX_COPIES = _N_NEIGHBORS + 2
_CROWD = 0.025  # so large a share of the traffic is more than a hidden attack
_CROWD_SAMPLE = 8 * BLOCK
_SUSPECT_SHARE = 0.025
_HOST_BLOCKS = 4
_NO_RUNS = np.empty(0, dtype=np.int32)


@dataclass
class Flows:
    """Some flows beside the known flows that are most like them."""

    points: Points  # (rows, columns): NaN where a cell is no evidence
    activity: Points  # (rows, columns of HostContext)
    neighbors: Indices  # (rows, 4): positions in the index, the nearest first
    distances: Points  # (rows, 4)
    trusted: Indices  # the nearest known flow that is not suspect
    trusted_distance: Points
    index: "FlowIndex"

    def costs(self, known: Indices) -> Points:
        """Return what each cell adds to its row's distance from a known flow."""
        gaps = np.fmax(np.abs(self.points - self.index.points[known]), 0)
        return gap_costs(gaps, self.index.weights)

    @cached_property
    def host_gaps(self) -> Points:
        """Each row's activity, less the known activity that is most like it."""
        from sklearn_advnids.ood._evidence._flows._kernels import nearest_among

        blocks = self.index.host_states
        plain_sum = np.zeros((2, self.activity.shape[1]), dtype=np.float32)
        plain_sum[1] = 1
        return self.activity - nearest_among(self.activity, blocks, plain_sum)


class FlowIndex:
    """Finds similar flows in two steps: the nearest centre, then the block around it.

    Training traffic may hide attacks, and two rules keep those from passing for
    ordinary. A burst that resembles nothing at other times is left out. A small, tight
    clump far from the crowd is kept, since many are benign, but marked as suspect.

    Attributes
    ----------
    rows : ndarray of shape (n_known,)
        The position in training of each known flow.
    points, activity : ndarray of shape (n_known, n_columns)
        The known flows.
    centres : ndarray of shape (n_columns, BLOCK)
        A random sample of them. Each has a region, of the flows nearest to it.
    members : ndarray of shape (n_regions, BLOCK)
        The known flows in each region and around it.
    blocks : ndarray of shape (n_regions, n_columns, BLOCK)
        Their points.
    host_states : ndarray of shape (n_blocks, n_context_columns, BLOCK)
        The activity of a random sample of the training rows.
    """

    def fit(
        self,
        points: Points,
        activity: Points,
        runs: Indices,
        is_nominal: Any,
        rng: np.random.Generator,
    ) -> Self:
        """Keep a sample of flows, none of whose cells is missing."""
        self.is_nominal = is_nominal
        order = rng.permutation(len(points))
        sample = points[order[:_MAX_KNOWN]]
        states = activity[np.resize(order, (_HOST_BLOCKS, BLOCK))]
        self.host_states = np.ascontiguousarray(states.swapaxes(1, 2))
        self.shares = column_shares(sample, is_nominal)
        self.weights = gap_weights(self.shares, is_nominal)
        copies = pd.Series(duplicate_groups(points[order]))
        is_needed = copies.groupby(copies).cumcount().to_numpy() < _MAX_COPIES
        self._keep(order[is_needed][:_MAX_KNOWN], points, activity)

        elsewhere = self.locate(self.points, self.activity, runs).distances[:, 0]
        self._keep(self.rows[~in_burst(elsewhere, runs[self.rows])], points, activity)
        self._mark_suspects(sample[:_CROWD_SAMPLE])
        return self

    def _keep(self, rows: Indices, points: Points, activity: Points) -> None:
        """Make these rows the known flows, and lay them out in blocks."""
        from sklearn_advnids.ood._evidence._flows._kernels import distances_to

        self.rows, self.points, self.activity = rows, points[rows], activity[rows]
        distinct = np.unique(duplicate_groups(self.points), return_index=True)[1]
        # One region will do if a single block holds every flow.
        centres = distinct[: BLOCK if len(rows) > BLOCK else 1]
        self.centres = _as_block(self.points[centres])
        to_centres = distances_to(self.points, self.centres, self.weights)
        to_centres = to_centres[:, : len(centres)]
        # A region's own flows come first, then those that nearly belong to it.
        detours = to_centres - to_centres.min(axis=1, keepdims=True)
        ranks = np.argsort(detours.T, axis=1, kind="stable")
        self.members = ranks.take(np.arange(BLOCK), axis=1, mode="wrap")
        self.blocks = np.ascontiguousarray(self.points[self.members].swapaxes(1, 2))
        self.is_suspect = np.zeros(self.members.shape, dtype=np.int32)

    def _mark_suspects(self, sample: Points) -> None:
        """Mark the known flows that are near a few others but far from any crowd."""
        from sklearn_advnids.ood._evidence._flows._kernels import distances_to

        # How far each known flow must reach to take in a crowd.
        crowd = int(_CROWD * len(sample))
        nearest = np.empty((len(self.points), 0), dtype=np.float32)
        for start in range(0, len(sample), BLOCK):
            some = sample[start : start + BLOCK]
            more = distances_to(self.points, _as_block(some), self.weights)
            nearest = np.hstack([nearest, more[:, : len(some)]])
            nearest = np.sort(nearest)[:, : crowd + 1]
        far = nearest[:, -1]
        near = self.locate(self.points, self.activity).distances.mean(axis=1)
        floor = far.mean() / 10 + 1e-6
        share_as_far = 1 - np.sort(far).searchsorted(far) / (len(far) + 1)
        clumping = (far + floor) / (near + floor) * -np.log(share_as_far)
        is_suspect = clumping > np.quantile(clumping, 1 - _SUSPECT_SHARE)
        self.is_suspect = is_suspect[self.members].astype(np.int32)

    def locate(
        self, points: Points, activity: Points, runs: Indices | None = None
    ) -> Flows:
        """Find the known flows that are most like each of these.

        ``runs`` is for the known flows themselves: it gives the run of each training
        row, and their neighbours are then taken from other times.
        """
        from sklearn_advnids.ood._evidence._flows._kernels import nearest_in, search

        own = _NO_RUNS if runs is None else runs[self.rows].astype(np.int32)
        found, distances = search(
            points,
            nearest_in(points, self.centres, self.weights),
            self.blocks,
            self.members,
            self.weights,
            self.is_suspect,
            own,
            own[:, None] if runs is None else own[self.members],
            len(self.rows),
            _N_NEIGHBORS,
        )
        return Flows(
            points,
            activity,
            found[:, :-1],
            distances[:, :-1],
            found[:, -1],
            distances[:, -1],
            self,
        )


def _as_block(points: Points) -> Points:
    """Lay out up to ``BLOCK`` points by column, and repeat them to fill the block."""
    return np.ascontiguousarray(points[np.arange(BLOCK) % len(points)].T)
