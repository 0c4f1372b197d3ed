"""Hosts that are busier than usual, by the columns of ``HostContext``."""

from typing import Self

import numpy as np

from sklearn_advnids.ood._evidence._base import Points
from sklearn_advnids.ood._evidence._flows._base import FlowEvidence
from sklearn_advnids.ood._evidence._flows._index import Flows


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
        return self

    def blame(self, flows: Flows) -> Points:
        """Return each column's excess over that level and over the neighbours'."""
        known = flows.index.activity
        busiest = known.take(flows.neighbors.T, axis=0).max(axis=0)
        excess = np.fmax(flows.activity - self.usual, 0)
        return excess + np.fmax(flows.activity - busiest, 0)
