"""Flows that are no ordinary traffic, and yet no one of the known attacks."""

from typing import Self

import numpy as np
import pandas as pd

from sklearn_advnids.ood._evidence._base import Array, Indices

# Less counts as none. Where a classifier is nearly always sure, ranking its tiny doubts
# would spend false alarms that other evidence puts to better use.
_LEAST = 0.15


class Ambiguity:
    """The probability of every class but the commonest and the likeliest other one.

    The commonest is usually benign traffic. Doubt between it and one attack is left
    out, since it is as frequent among known flows as among novel ones.
    """

    def fit(self, classes: Indices, n_classes: int) -> Self:
        """Find the commonest class, unless there are too few to leave one out."""
        commonest = pd.Series(classes).value_counts(sort=False).idxmax()
        self.compared = np.flatnonzero(
            (np.arange(n_classes) != commonest) | (n_classes < 3)
        )
        return self

    def measure(self, proba: Array) -> Array:
        """Return that probability."""
        rest = np.sort(proba[:, self.compared], axis=1)[:, :-1].sum(axis=1)
        return rest * (rest > _LEAST)

    def describe(self, proba: Array, names: np.ndarray) -> list[str]:
        """Name the two likeliest of the classes that are compared."""
        pairs = self.compared[np.argsort(-proba[:, self.compared], axis=1)[:, :2]]
        return [
            "the classifier is torn between "
            + " and ".join(f"{names[code]} ({row[code]:.0%})" for code in pair)
            for row, pair in zip(proba, pairs, strict=True)
        ]
