"""What every kind of evidence on payloads is given, and what it gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids.ood._evidence._base import Array, Indices, Points

Bytes = NDArray[np.uint8]


@dataclass
class Payloads:
    """Some payloads, in each form that evidence reads."""

    raw: Bytes  # padded with zeros; nothing rare may be learned from these
    lengths: Indices  # without the padding
    is_common: NDArray[np.bool_]  # for each byte, whether it ends a common string
    redacted: Bytes  # with a filler for every byte that lies in no common string
    n_text: Indices  # how many bytes lie in runs of text and small numbers
    n_rare_text: Indices  # how many of those were redacted
    points: Points  # the redacted rows' byte frequencies, then any hidden layer
    learned: Points  # that layer alone, or without one the same as points


@dataclass
class Known:
    """The training payloads, and how they belong together."""

    payloads: Payloads
    flows: Indices  # the number of each row's flow
    min_flows: int  # what fewer flows hold must not be kept
    clusters: Indices  # the number of each row's cluster, which has that many flows


class PayloadEvidence(ABC):
    """One way in which a payload can be unlike known traffic.

    Its state is plain arrays. Saved models name its class, which must not move.
    """

    def fit(self, known: Known) -> Self:
        """Learn what known payloads are like."""
        return self

    @abstractmethod
    def measure(self, payloads: Payloads) -> dict[str, Array]:
        """Return named measures of each row, from 0 up, whatever the other rows are."""

    @abstractmethod
    def describe(self, payloads: Payloads) -> dict[str, list[str]]:
        """Return, for each measure, a phrase that says what it finds in each row."""


def quote(some: Bytes) -> str:
    """Write bytes as text in quotes, with escapes for those that cannot be printed."""
    return repr(some.tobytes())[1:]
