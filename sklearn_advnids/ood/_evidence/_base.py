"""What a kind of evidence is given, and what it gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Points = NDArray[np.float32]


@dataclass
class Rows:
    """Some rows, in the forms that evidence reads. A detector fills in those it has."""

    points: Points  # (rows, dimensions): finite, and scaled alike
    classes: Indices | None = None  # the true class in fit, and later the predicted one
    draws: Array | None = None  # (draws, rows, classes): a classifier's probabilities


class Evidence(ABC):
    """One way in which a row can be unlike known traffic.

    Its state is plain arrays. Saved models name its class, which must not move.
    """

    def fit(self, known: Rows, rng: np.random.Generator) -> Self:
        """Learn what known rows are like."""
        return self

    @abstractmethod
    def measure(self, rows: Rows) -> dict[str, Array]:
        """Return one or more named measures of each row, higher for strange rows.

        They are never negative, and a row's do not depend on the other rows.
        """
