"""Payloads whose mix of bytes, rare ones included, is unlike that of known ones."""

from typing import Self

import numpy as np

from sklearn_advnids.ood._evidence._base import Array, Points
from sklearn_advnids.ood._evidence._clusters import Centers, median_clusters, medians
from sklearn_advnids.ood._evidence._neighbors import half_squares, to_points
from sklearn_advnids.ood._evidence._payloads._base import (
    Known,
    PayloadEvidence,
    Payloads,
)
from sklearn_advnids.ood._evidence._payloads._points import byte_frequencies

_BYTES = np.arange(256)
_BINS = np.where((_BYTES >= 32) & (_BYTES < 127), _BYTES - 8, _BYTES % 24).astype("u1")
# The log of the length is an angle on circles that turn at these rates.
_RATES, _RADIUS = np.array([0.7, 1.5, 3]), 0.2
_N_NEAREST = 3
_STEPS = 64  # an exact measure would confirm a guess at a held-out row


class Alphabet(PayloadEvidence):
    """The distance by length and byte frequencies to the nearest clusters, over theirs.

    Redaction hides whether a rare string is of capitals, digits or punctuation. This
    reads the bytes as they are, and so keeps only medians across flows.
    """

    def fit(self, known: Known) -> Self:
        """Keep the median of each cluster, and its median spread."""
        points = self._points(known.payloads)
        rows, clusters = median_clusters(points, known.flows, known.min_flows)
        middles = medians(points[rows], clusters).astype(np.float32)
        squares = half_squares(points[rows] - middles[clusters])
        # Rounded to a power of the square root of two, to be no one row's own.
        steps = np.rint(2 * np.log2(1 + medians(squares, clusters)[:, 0]))
        self.centers = Centers(middles, 2 ** (steps / 2), _N_NEAREST)
        return self

    def _points(self, payloads: Payloads) -> Points:
        angles = np.log1p(payloads.lengths)[:, None] * _RATES
        frequencies = byte_frequencies(payloads.raw, payloads.lengths, _BINS)
        return to_points(
            [frequencies, _RADIUS * np.sin(angles), _RADIUS * np.cos(angles)]
        )

    def measure(self, payloads: Payloads) -> dict[str, Array]:
        """Return the ratio."""
        ratios = self.centers.compare(self._points(payloads))[1]
        return {"alphabet": np.rint(_STEPS * ratios) / _STEPS}

    def describe(self, payloads: Payloads) -> dict[str, list[str]]:
        """Give the payload's length."""
        lengths = payloads.lengths
        return {"alphabet": [f"its {n} bytes are an unusual mix" for n in lengths]}
