"""Flows that keep their distance from a group whose members lie close together."""

from typing import Self

import numpy as np

from sklearn_advnids.ood._evidence._base import Points
from sklearn_advnids.ood._evidence._flows._base import FlowEvidence
from sklearn_advnids.ood._evidence._flows._index import Flows


class Isolation(FlowEvidence):
    """Judges the distance to a flow's neighbours by the distances among those.

    Downloads differ widely, and one more that differs is no news. DNS queries are all
    alike, and one that differs as much is.
    """

    weight = 1.5

    def fit(self, known: Flows, points: Points, activity: Points) -> Self:
        """Learn how far each known flow is from its own neighbours."""
        spacings = known.distances.mean(axis=1)
        self.spacings = spacings + max(spacings.mean(), 0.01)  # copies have none
        return self

    def measure(self, flows: Flows) -> Points:
        """Return the ratio of the two distances."""
        spacings = self.spacings[flows.neighbors]
        return flows.distances.sum(axis=1) / spacings.sum(axis=1)

    def blame(self, flows: Flows) -> Points:
        """Return what each cell adds to the distances."""
        return np.sum([flows.costs(known) for known in flows.neighbors.T], axis=0)
