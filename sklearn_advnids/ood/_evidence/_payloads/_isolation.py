"""Redacted payloads that are far from every cluster of known ones."""

import math
from typing import Self

from sklearn_advnids.ood._evidence._base import Array, Points
from sklearn_advnids.ood._evidence._clusters import Centers, means
from sklearn_advnids.ood._evidence._neighbors import half_squares
from sklearn_advnids.ood._evidence._payloads._base import (
    Known,
    PayloadEvidence,
    Payloads,
)

_N_NEAREST = 3


def _centers(points: Points, known: Known, n_nearest: int) -> Centers:
    centers = means(points, known.clusters).round().astype(points.dtype)
    spreads = means(half_squares(points - centers[known.clusters]), known.clusters)
    return Centers(centers, spreads, n_nearest)


class Isolation(PayloadEvidence):
    """The distance to the nearest clusters, as it is and over their own to theirs."""

    def fit(self, known: Known) -> Self:
        """Keep the mean of each cluster, and its spread."""
        self.centers = _centers(known.payloads.points, known, _N_NEAREST)
        return self

    def measure(self, payloads: Payloads) -> dict[str, Array]:
        """Return the distance and the ratio."""
        distances, ratios = self.centers.compare(payloads.points)
        return {"distance": distances, "isolation": ratios}

    def describe(self, payloads: Payloads) -> dict[str, list[str]]:
        """Say the same of every row."""
        phrases = ["no known payload is laid out like it"] * len(payloads.raw)
        return {"distance": phrases, "isolation": phrases}


class BroadIsolation(PayloadEvidence):
    """The ratio for the clusters of the nearest ``sqrt(n)`` rows, in the hidden layer.

    A handful of known rows that resemble a novel family can vouch for it among the
    nearest few, but not among so many.
    """

    def fit(self, known: Known) -> Self:
        """Keep the same clusters, in fewer dimensions."""
        n_nearest = (known.clusters.max() + 1) / math.sqrt(len(known.clusters))
        learned = known.payloads.learned
        self.centers = _centers(learned, known, max(round(n_nearest), _N_NEAREST))
        return self

    def measure(self, payloads: Payloads) -> dict[str, Array]:
        """Return the ratio."""
        return {"broad_isolation": self.centers.compare(payloads.learned)[1]}

    def describe(self, payloads: Payloads) -> dict[str, list[str]]:
        """Say the same of every row."""
        phrases = ["the classifier has seen few payloads like it"] * len(payloads.raw)
        return {"broad_isolation": phrases}
