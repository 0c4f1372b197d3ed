"""Flows that are far from all known traffic, or from all that can be trusted."""

from sklearn_advnids.ood._evidence._base import Points
from sklearn_advnids.ood._evidence._flows._base import FlowEvidence
from sklearn_advnids.ood._evidence._flows._index import Flows


class Remoteness(FlowEvidence):
    """The distance to the nearest known flow, plus that to the nearest trusted one.

    An attack that was hidden in training has close neighbours, but only suspect ones.
    """

    weight = 2.0

    def measure(self, flows: Flows) -> Points:
        """Return the sum of the two distances."""
        return flows.distances[:, 0] + flows.trusted_distance

    def blame(self, flows: Flows) -> Points:
        """Return what each cell adds to it."""
        return flows.costs(flows.neighbors[:, 0]) + flows.costs(flows.trusted)
