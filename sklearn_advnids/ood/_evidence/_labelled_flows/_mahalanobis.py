"""Flows that set a network's hidden units in a way that known flows don't."""

from typing import Self

import numpy as np
from sklearn.covariance import ledoit_wolf

from sklearn_advnids.ood._evidence._base import Array


class Mahalanobis:
    """The distance from the mean of the first hidden layer, under its covariance.

    It finds a new combination of cells, each of which is ordinary by itself.
    """

    def fit(self, hidden: Array) -> Self:
        """Learn the mean and the shrunk covariance."""
        self.mean = hidden.mean(axis=0)
        covariance = ledoit_wolf(hidden - self.mean, assume_centered=True)[0]
        self.precision = np.linalg.pinv(covariance, hermitian=True)
        return self

    def measure(self, hidden: Array) -> Array:
        """Return the distance."""
        offsets = hidden - self.mean
        return np.sqrt((offsets @ self.precision * offsets).sum(axis=1).clip(min=0))

    def describe(self, n_rows: int) -> list[str]:
        """Say the same of every row."""
        return ["the classifier has not seen such values together"] * n_rows
