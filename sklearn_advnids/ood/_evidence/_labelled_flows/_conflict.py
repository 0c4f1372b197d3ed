"""Flows on whose class the classifier and the most similar known flows differ."""

from typing import Self

import numpy as np

from sklearn_advnids.ood._evidence._base import Array, Indices

_LEAST = 0.5  # up to here the classifier agrees with the neighbours


class Conflict:
    """The probability that a flow is not of a near known flow's class, on average.

    A novel attack often lies among known flows, where no distance finds it. But two
    models that never saw it have no reason to agree on it.
    """

    def fit(self, classes: Indices) -> Self:
        """Keep each known flow's class, which is -1 if the classifier lacks it."""
        self.classes = classes
        return self

    def _doubts(self, proba: Array, neighbors: Indices) -> Array:
        classes = self.classes[neighbors]
        return (1 - np.take_along_axis(proba, classes, axis=1)) * (classes >= 0)

    def measure(self, proba: Array, neighbors: Indices) -> Array:
        """Return the mean of that probability over each row's neighbours."""
        doubt = self._doubts(proba, neighbors).mean(axis=1)
        return doubt * (doubt > _LEAST)

    def describe(
        self, proba: Array, neighbors: Indices, names: np.ndarray
    ) -> list[str]:
        """Name the least likely of the neighbours' classes, and its probability."""
        worst = self._doubts(proba, neighbors).argmax(axis=1)
        codes = self.classes[neighbors[np.arange(len(proba)), worst]]
        return [
            f"a similar known flow is {names[code]}, to which the classifier "
            f"gives {row[code]:.0%}"
            for row, code in zip(proba, codes, strict=True)
        ]
