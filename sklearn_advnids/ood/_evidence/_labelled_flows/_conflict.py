"""Flows on whose class the classifier and the most similar known flow differ."""

from typing import Self

import numpy as np

from sklearn_advnids.ood._evidence._base import Array, Indices

_LEAST = 0.5  # up to here the classifier agrees with the neighbour


class Conflict:
    """The probability that a flow is not of its nearest known flow's class.

    A novel attack often lies among known flows, where no distance finds it. But two
    models that never saw it have no reason to agree on it.
    """

    def fit(self, classes: Indices) -> Self:
        """Keep each known flow's class, which is -1 if the classifier lacks it."""
        self.classes = classes
        return self

    def measure(self, proba: Array, nearest: Indices) -> Array:
        """Return that probability."""
        classes = self.classes[nearest]
        doubt = 1 - proba[np.arange(len(proba)), classes]
        return doubt * (doubt > _LEAST) * (classes >= 0)

    def describe(self, proba: Array, nearest: Indices, names: np.ndarray) -> list[str]:
        """Name the neighbour's class, and give its probability."""
        return [
            f"the most similar known flow is {names[code]}, to which the classifier "
            f"gives {row[code]:.0%}"
            for row, code in zip(proba, self.classes[nearest], strict=True)
        ]
