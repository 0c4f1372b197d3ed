"""Hosts that are busier than usual, by the columns of ``HostContext``."""

from typing import Self

import numpy as np

from sklearn_advnids.ood._evidence._base import Points
from sklearn_advnids.ood._evidence._flows._base import FlowEvidence
from sklearn_advnids.ood._evidence._flows._index import Flows

_RISE = 0.15  # of a log count; a window that is still filling gives up to 0.5
_ROWS_TO_TELL = 60


class Activity(FlowEvidence):
    """How far a flow's hosts exceed most known hosts, and those of similar flows.

    Only an excess counts. The start of a file, an outage and late rows all lower the
    counts, and none of them is an attack.
    """

    weight = 4.0
    least_scale = 0.5

    def fit(self, known: Flows, points: Points, activity: Points) -> Self:
        """Learn the level that 95% of known flows stay within."""
        self.usual = np.quantile(activity, 0.95, axis=0).astype(np.float32)
        self.headroom = _headroom(activity)
        return self

    def blame(self, flows: Flows) -> Points:
        """Return each column's excess over that level and over the neighbours'."""
        known = flows.index.activity
        busiest = known.take(flows.neighbors.T, axis=0).max(axis=0)
        level = flows.activity - self.headroom
        return np.fmax(level - self.usual, 0) + np.fmax(level - busiest, 0)


def _headroom(activity: Points) -> Points:
    """Return how much further each column may rise, if it rose all through training.

    Counts do so when the training traffic is shorter than their window.
    """
    if len(activity) < _ROWS_TO_TELL:
        return np.zeros(activity.shape[1], dtype=np.float32)
    thirds = [np.median(part, axis=0) for part in np.array_split(activity, 3)]
    early, late = np.diff(thirds, axis=0)
    return np.where((early > 2 * _RISE) & (late > _RISE), 3 * late, 0)
