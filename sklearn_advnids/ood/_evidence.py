"""The one interface for evidence, and the kinds that need only a classifier.

A profile reads a batch of rows once, into the form that its kinds of evidence share.
Each kind then measures those rows, and says in words what it found.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import entr

from sklearn_advnids._estimator._wrappers import last_step, split_steps
from sklearn_advnids._saving import Part
from sklearn_advnids._table._columns import column_names, is_frame

Array = NDArray[np.float64]
Points = NDArray[np.float32]


@dataclass
class Batch:
    """Some rows beside a fitted classifier, which is asked only when it is needed."""

    X: Any  # a checked table
    model: Any

    @cached_property
    def draws(self) -> Array:
        """The probabilities (draws, rows, classes), of one draw if not Bayesian."""
        classifier, inputs = last_step(self.model, self.X)
        if hasattr(classifier, "predict_proba_samples"):
            return np.asarray(classifier.predict_proba_samples(inputs), np.float64)
        return np.asarray(classifier.predict_proba(inputs), np.float64)[None]

    @cached_property
    def proba(self) -> Array:
        """The class probabilities: (rows, classes)."""
        return np.asarray(self.model.predict_proba(self.X), dtype=np.float64)

    @cached_property
    def hidden(self) -> Array | None:
        """The classifier's first hidden layer in rows of unit norm, if it has one."""
        if not hasattr(split_steps(self.model)[1], "hidden_activations"):
            return None
        classifier, inputs = last_step(self.model, self.X)
        for layer in classifier.hidden_activations(inputs):
            norms = np.sqrt(np.einsum("ij,ij->i", layer, layer))
            return layer / np.where(norms, norms, 1)[:, None]
        return None

    def with_values(self, values: NDArray[Any]) -> "Batch":
        """Return other rows, under the column names that the classifier expects."""
        if not is_frame(self.X):
            return Batch(values, self.model)
        frame = pd.DataFrame(values, columns=column_names(self.X), copy=False)
        return Batch(frame, self.model)


class Evidence(Part):
    """One way in which a row can be unlike known traffic.

    A kind learns in its constructor, and keeps every number that can be tuned as an
    attribute. Saved models must keep their answers, so a new formula is a new kind.
    """

    name: str
    phrase: ClassVar[str]  # what it says of any row, unless it overrides describe

    def __init__(self, *known: Any) -> None:
        """Learn nothing, which is enough for some kinds."""

    def measure(self, rows: Any) -> NDArray[Any]:
        """Return a number for each row, from 0 up, whatever the other rows are."""
        raise NotImplementedError

    def describe(self, rows: Any) -> list[str]:
        """Return a phrase for each row, which says what the measure found."""
        return [self.phrase] * len(rows.is_new)


class Profile(Part):
    """What a novelty detector keeps of known traffic, and its evidence."""

    evidence: list[Evidence]
    weights: dict[str, float]  # by name; those not listed are 1
    power: int  # of the mean that joins the evidence; above 1, the strongest leads
    tail_power: int  # how fast a chance falls beyond the largest known measure

    def read(self, batch: Batch) -> Any:
        """Return the rows as the evidence takes them, with the mask ``is_new``."""
        raise NotImplementedError

    def measure(self, batch: Batch) -> dict[str, Array]:
        """Return each measure by name, which is 0 for a copy of a known row."""
        rows = self.read(batch)
        return {kind.name: kind.measure(rows) * rows.is_new for kind in self.evidence}

    def describe(self, batch: Batch) -> dict[str, list[str]]:
        """Return each kind's phrases by name."""
        rows = self.read(batch)
        return {kind.name: kind.describe(rows) for kind in self.evidence}


class Entropy(Evidence):
    """The entropy of the class probabilities."""

    def measure(self, rows: Batch) -> Array:
        """Return it for the mean of the draws."""
        return entr(rows.draws.mean(axis=0).clip(0, 1)).sum(axis=1)

    def describe(self, rows: Batch) -> list[str]:
        """Give the likeliest class, and its probability."""
        return [
            f"the likeliest class, {name}, has only {draws.mean():.0%}"
            for name, draws in _likeliest(rows)
        ]


class Disagreement(Entropy):
    """The mutual information between the class and the posterior draw."""

    def measure(self, rows: Batch) -> Array:
        """Return the entropy that the single draws lack, without rounding errors."""
        within = entr(rows.draws).sum(axis=2).mean(axis=0)
        return (super().measure(rows) - within).round(9).clip(0)

    def describe(self, rows: Batch) -> list[str]:
        """Give the range of the likeliest class's probability."""
        return [
            f"the draws give {name} from {draws.min():.0%} to {draws.max():.0%}"
            for name, draws in _likeliest(rows)
        ]


# These learn nothing and read a Batch as it is, so they belong to no profile.
CERTAINTY = {"entropy": Entropy(), "disagreement": Disagreement()}


def _likeliest(rows: Batch) -> Iterator[tuple[Any, Array]]:
    """Yield each row's likeliest class, and that class's probability in each draw."""
    for row, best in enumerate(rows.proba.argmax(axis=1)):
        yield rows.model.classes_[best], rows.draws[:, row, best]


def drop_batch_noise(values: Array) -> Array:
    """Round off the last digits, which vary with the batch and would break ties."""
    return values.astype(np.float32).astype(np.float64)


def is_absent(hashes: NDArray[Any], known: NDArray[Any]) -> NDArray[np.bool_]:
    """Tell which of the hashes are not among the sorted ``known`` ones."""
    return known.searchsorted(hashes) == known.searchsorted(hashes, "right")
