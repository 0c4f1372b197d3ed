"""Cells whose value is rare in its column, whatever the rest of the flow is."""

from typing import Self

import numpy as np

from sklearn_advnids.ood._evidence._base import Points
from sklearn_advnids.ood._evidence._flows._base import FlowEvidence
from sklearn_advnids.ood._evidence._flows._index import Flows

_N_BINS = 256
_BINS_PER_DEVIATION = 8
_WINDOW = 9
_RARE = 0.05  # a value that is more common than this is no evidence


class Rarity(FlowEvidence):
    """How far below 5% the share of known flows is that have a cell's level or size.

    A few hidden attacks hardly change a share, so they cannot make it look ordinary.
    """

    weight = 1.5
    least_scale = 0.5

    def fit(self, known: Flows, points: Points, activity: Points) -> Self:
        """Count the levels, and the numbers within half a standard deviation."""
        is_nominal = known.index.is_nominal
        self.stretch = np.where(is_nominal, 1, _BINS_PER_DEVIATION).astype(np.float32)
        self.shift = np.where(is_nominal, 0, _N_BINS / 2).astype(np.float32)
        shape = len(is_nominal), _N_BINS + 1  # the last bin is for a missing cell
        counts = np.bincount(self._bins(points).ravel(), minlength=np.prod(shape))
        counts = counts.reshape(shape)
        for column in np.flatnonzero(~is_nominal):
            counts[column] = np.convolve(counts[column], np.ones(_WINDOW), "same")
        rarity = np.log(_RARE * len(points) / (counts + 0.5)).clip(min=0)
        rarity[:, -1] = 0
        rarity[~is_nominal] /= 2  # the other kinds of evidence see a rare size too
        self.rarity = (rarity * known.index.shares[:, None]).astype(np.float32)
        return self

    def _bins(self, points: Points) -> np.ndarray:
        bins = points * self.stretch
        bins += self.shift
        np.fmin(bins.clip(0, _N_BINS - 1, out=bins), _N_BINS, out=bins)
        return bins.astype(np.intp) + np.arange(points.shape[1]) * (_N_BINS + 1)

    def blame(self, flows: Flows) -> Points:
        """Return the log of how many times rarer than 5% each cell is."""
        return self.rarity.take(self._bins(flows.points))
