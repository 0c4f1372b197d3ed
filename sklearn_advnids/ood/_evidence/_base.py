"""What a detector that wraps a classifier asks of its evidence."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_advnids._estimator._wrappers import last_step, split_steps
from sklearn_advnids._table._columns import column_names, is_frame
from sklearn_advnids.ood._draws import probability_draws

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Points = NDArray[np.float32]


@dataclass
class Rows:
    """Some rows beside a fitted classifier, which is asked only when it is needed."""

    X: Any  # a checked table
    model: Any

    @cached_property
    def draws(self) -> Array:
        """The probabilities under each posterior draw: (draws, rows, classes)."""
        return probability_draws(*last_step(self.model, self.X))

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

    def with_values(self, values: NDArray[Any]) -> "Rows":
        """Return other rows, under the column names that the classifier expects."""
        if not is_frame(self.X):
            return Rows(values, self.model)
        frame = pd.DataFrame(values, columns=column_names(self.X), copy=False)
        return Rows(frame, self.model)


class Profile(ABC):
    """What is kept of known traffic, and the kinds of evidence that it gives.

    Saved models name its class and those of its parts, which must not move.
    """

    # A row's surprises are joined in a weighted mean of this power. Above 1, the
    # strongest kind of evidence counts for more.
    power: ClassVar[int] = 1
    tail_power: ClassVar[int] = 4  # how fast a chance falls beyond the largest known
    weights: dict[str, float]  # those not listed are 1

    @abstractmethod
    def measure(self, rows: Rows) -> dict[str, Array]:
        """Return named measures of each row, from 0 up, whatever the other rows are."""

    @abstractmethod
    def describe(self, rows: Rows) -> dict[str, list[str]]:
        """Return, for each measure, a phrase that says what it finds in each row."""
