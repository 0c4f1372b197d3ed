"""Rows of which the classifier is unsure."""

import numpy as np
from scipy.special import entr

from sklearn_advnids.ood._evidence._base import Array, Rows


class Certainty:
    """The entropy of the class probabilities, and how far posterior draws differ."""

    names = ("entropy", "disagreement")

    def measure(self, rows: Rows) -> dict[str, Array]:
        """Return the entropy, and the mutual information across the draws."""
        entropy = entr(rows.draws.mean(axis=0).clip(0, 1)).sum(axis=1)
        within = entr(rows.draws).sum(axis=2).mean(axis=0)
        # A difference of near equals, whose last digits are noise.
        return {"entropy": entropy, "disagreement": (entropy - within).round(9).clip(0)}

    def describe(self, rows: Rows) -> dict[str, list[str]]:
        """Give the likeliest class with its probability, and the range of that."""
        best = rows.proba.argmax(axis=1)
        names = rows.model.classes_[best]
        draws = rows.draws[:, np.arange(len(best)), best].T
        return {
            "entropy": [
                f"the likeliest class, {name}, has only {some.mean():.0%}"
                for name, some in zip(names, draws, strict=True)
            ],
            "disagreement": [
                f"the draws give {name} from {some.min():.0%} to {some.max():.0%}"
                for name, some in zip(names, draws, strict=True)
            ],
        }
