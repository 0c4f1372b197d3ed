"""Evidence from the columns of ``HostContext``.

The start of a file, an outage and late rows all lower the counts, and none of them is
an attack. So only an excess is evidence by itself.
"""

from typing import Self

import numpy as np

from sklearn_advnids.ood._evidence._base import Points
from sklearn_advnids.ood._evidence._flows._base import FlowEvidence
from sklearn_advnids.ood._evidence._flows._index import Flows


class HostEvidence(FlowEvidence):
    """Evidence that blames the columns of ``HostContext``, not the flow's own."""

    least_scale = 0.5


class Activity(HostEvidence):
    """How far a flow's hosts exceed most known hosts, and those of similar flows."""

    weight = 2.0

    def fit(self, known: Flows, points: Points, activity: Points) -> Self:
        """Learn the level that 95% of known flows stay within."""
        self.usual = np.quantile(activity, 0.95, axis=0).astype(np.float32)
        return self

    def blame(self, flows: Flows) -> Points:
        """Return each column's excess over that level and over the neighbours'."""
        level, known = flows.activity, flows.index.activity
        busiest = known.take(flows.neighbors.T, axis=0).max(axis=0)
        return np.fmax(level - self.usual, 0) + np.fmax(level - busiest, 0)


class Surplus(HostEvidence):
    """How far a flow's hosts exceed the known hosts that behave most like them.

    A busy server may have many flows and a quiet printer many unanswered ones, while no
    known host has both.
    """

    weight = 3.0

    def blame(self, flows: Flows) -> Points:
        """Return each column's excess."""
        return np.fmax(flows.host_gaps, 0)


class Unfamiliarity(HostEvidence):
    """How far a flow's hosts are from any known ones, whether busier or quieter.

    It is no evidence alone, but it up to doubles that of the flow's own columns.
    """

    weight = 2 / 3

    def blame(self, flows: Flows) -> Points:
        """Return each column's gap."""
        return np.fmax(np.abs(flows.host_gaps), 0)
