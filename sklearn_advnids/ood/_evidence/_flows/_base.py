"""What every kind of evidence on flows does."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

from sklearn_advnids.ood._evidence._base import Points
from sklearn_advnids.ood._evidence._flows._index import Flows


class FlowEvidence(ABC):
    """One way in which a flow can be unlike known traffic.

    Its state is plain arrays. Saved models name its class, which must not move.
    """

    weight: ClassVar[float]  # in the sum over the kinds
    least_scale: ClassVar[float] = 0.05  # its unit, if known flows vary less than this

    def fit(self, known: Flows, points: Points, activity: Points) -> Self:
        """Learn from the index's own flows, or from the cells of all training rows."""
        return self

    @abstractmethod
    def blame(self, flows: Flows) -> Points:
        """Return how much each cell counts towards its row's measure."""

    def measure(self, flows: Flows) -> Points:
        """Return a measure for each row, from 0 up, whatever the other rows are."""
        return self.blame(flows).sum(axis=1)
