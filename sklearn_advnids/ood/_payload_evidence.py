"""Evidence on payloads, which keeps nothing that only a few flows hold.

Every byte outside the strings that many flows hold is redacted. What is learned from
redacted payloads is then the same for any password, token or name of the same length,
unless that too occurs in many flows.
"""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._calibration import Indices
from sklearn_advnids.ood._clusters import (
    Centers,
    cluster,
    half_squares,
    means,
    median_centers,
    to_points,
)
from sklearn_advnids.ood._evidence import (
    Array,
    Batch,
    Evidence,
    Points,
    Profile,
    is_absent,
)
from sklearn_advnids.preprocessing._payload import check_bytes

Bytes = NDArray[np.uint8]

# In the alphabet, each printable byte has a bin, and the others share 24.
_BYTES = np.arange(256, dtype=np.uint8)
_BINS = np.where((_BYTES >= 32) & (_BYTES < 127), _BYTES - 8, _BYTES % 24)
_RATIO_STEPS = 64  # an exact measure would confirm a guess at a held-out row
_N_NEAREST = 3

_COST_STEPS = 4  # costs are rounded to quarters, which hides the counts behind them
_COSTS = np.arange(256) / _COST_STEPS
_EXPECTED = _COSTS * np.exp(-_COSTS)  # a cost is minus the log of its own chance
_LOWEST = -3  # the excess that is reported as 0
_QUOTED_BYTES, _CONTEXT_BYTES = 32, 12  # of rare text, and on each side of a departure


@dataclass
class Payloads:
    """Some payloads, in each form that evidence reads."""

    raw: Bytes  # padded with zeros; nothing rare may be learned from these
    lengths: Indices  # without the padding
    is_new: NDArray[np.bool_]  # whether it is not one that many flows sent whole
    is_common: NDArray[np.bool_]  # for each byte, whether it ends a common string
    redacted: Bytes  # with a filler for every byte that lies in no common string
    n_text: Indices  # how many bytes lie in runs of text and small numbers
    n_rare_text: Indices  # how many of those were redacted
    points: Points  # the redacted rows' byte frequencies, then any hidden layer
    learned: Points  # that layer alone, or without one the same as points
    centers: Centers | None  # the clusters of the known payloads' points

    @cached_property
    def to_centers(self) -> tuple[Array, Array]:
        """The distance to the nearest cluster, and the isolation from the nearest."""
        assert self.centers is not None
        return self.centers.compare(self.points)


@dataclass
class KnownPayloads:
    """The training payloads, and how they belong together."""

    payloads: Payloads
    flows: Indices  # the number of each row's flow
    min_flows: int  # what fewer flows hold must not be kept
    clusters: Indices  # the number of each row's cluster, which has that many flows


class ClusterDistance(Evidence, saved_as="payloads.Distance"):
    """The distance to the nearest cluster of known payloads."""

    name, phrase = "distance", "no known payload is laid out like it"

    def measure(self, payloads: Payloads) -> Array:
        """Return the distance."""
        return payloads.to_centers[0]


class ClusterIsolation(Evidence, saved_as="payloads.Isolation"):
    """The distance to the nearest clusters, over their own distance to theirs."""

    name, phrase = "isolation", ClusterDistance.phrase

    def measure(self, payloads: Payloads) -> Array:
        """Return the ratio."""
        return payloads.to_centers[1]


class BroadIsolation(Evidence, saved_as="payloads.BroadIsolation"):
    """The ratio for the clusters of the nearest ``sqrt(n)`` rows, in the hidden layer.

    A handful of known rows that resemble a novel family can vouch for it among the
    nearest few, but not among so many.
    """

    name = "broad_isolation"
    phrase = "the classifier has seen few payloads like it"

    def __init__(self, known: KnownPayloads) -> None:
        """Keep the same clusters, in fewer dimensions."""
        n_nearest = (known.clusters.max() + 1) / math.sqrt(len(known.clusters))
        learned = known.payloads.learned
        self.centers = _centers(learned, known, max(round(n_nearest), _N_NEAREST))

    def measure(self, payloads: Payloads) -> Array:
        """Return the ratio."""
        return self.centers.compare(payloads.learned)[1]


class Alphabet(Evidence, saved_as="payloads.Alphabet"):
    """The distance by length and byte frequencies to the nearest clusters, over theirs.

    Redaction hides whether a rare string is of capitals, digits or punctuation. This
    reads the bytes as they are, and so keeps only medians across flows.
    """

    name = "alphabet"

    def __init__(self, known: KnownPayloads) -> None:
        """Keep the median of each cluster, and its median spread."""
        # The log of the length is an angle on circles that turn at these rates.
        self.rates, self.radius = [0.7, 1.5, 3], 0.2
        points = self._points(known.payloads)
        self.centers = median_centers(points, known.flows, known.min_flows)

    def _points(self, payloads: Payloads) -> Points:
        angles = np.log1p(payloads.lengths)[:, None] * self.rates
        frequencies = _kernels().byte_frequencies(payloads.raw, payloads.lengths, _BINS)
        circles = self.radius * np.sin(angles), self.radius * np.cos(angles)
        return to_points([frequencies, *circles])

    def measure(self, payloads: Payloads) -> Array:
        """Return the ratio."""
        ratios = self.centers.compare(self._points(payloads))[1]
        return np.rint(_RATIO_STEPS * ratios) / _RATIO_STEPS

    def describe(self, payloads: Payloads) -> list[str]:
        """Give the payload's length."""
        return [f"its {n} bytes are an unusual mix" for n in payloads.lengths]


class Template(Evidence, saved_as="payloads.Template"):
    """How much more a payload's departures from common strings cost than is usual.

    A context is four bytes that many flows hold, and a byte departs from it unless the
    five are common too. That costs the more, the less often known payloads did so. It
    is cheap where an id begins, and dear in the middle of ``User-Agent``.
    """

    name = "template"

    def __init__(self, known: KnownPayloads) -> None:
        """Find the contexts, and how often known payloads depart from each."""
        payloads = known.payloads
        self.head_bytes = 256  # no more of a payload are read
        self.added_cost = 2  # to what is expected, so that a short payload counts less
        ends = scanned(payloads.lengths, min(payloads.raw.shape[1], self.head_bytes))
        self.contexts = _kernels().common_strings(
            payloads.raw, ends, known.flows, known.min_flows, n_bytes=4
        )
        slots, departs = self._follow(payloads)
        n_seen, n_departed = (
            np.bincount(some[some >= 0], minlength=len(self.contexts))
            for some in (slots, slots[departs])
        )
        costs = np.log((n_seen + 2) / (n_departed + 1)) * (n_seen > n_departed)
        # The last entry is for the bytes that have no context.
        self.costs = np.append(np.rint(_COST_STEPS * costs), 0).astype(np.uint8)

    def _follow(self, payloads: Payloads) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the slot of each byte's context, and whether the byte departs."""
        departs = ~payloads.is_common[:, : self.head_bytes]
        slots = np.full(departs.shape, -1, dtype=np.int32)
        ends = scanned(payloads.lengths, departs.shape[1])
        _kernels().find_contexts(payloads.raw, ends, self.contexts, slots)
        return slots, departs

    def measure(self, payloads: Payloads) -> Array:
        """Return by about how many standard deviations the cost exceeds the usual."""
        slots, departs = self._follow(payloads)
        steps, expected = _kernels().sum_costs(slots, departs, self.costs, _EXPECTED)
        excess = (steps / _COST_STEPS - expected) / np.sqrt(expected + self.added_cost)
        return (excess - _LOWEST).clip(min=0)

    def describe(self, payloads: Payloads) -> list[str]:
        """Quote the dearest departure."""
        slots, departs = self._follow(payloads)
        places = (self.costs.take(slots) * departs).argmax(axis=1)
        phrases = []
        for raw, length, at in zip(payloads.raw, payloads.lengths, places, strict=True):
            before = raw[max(at - _CONTEXT_BYTES, 0) : at]
            after = raw[at : min(at + _CONTEXT_BYTES, length)]
            what = quote(after) if len(after) else "the end"
            where = f"after {quote(before)}" if at else "at the start"
            phrases.append(f"{what} at byte {at} is unexpected {where}")
        return phrases


class Strings(Evidence, saved_as="payloads.Strings"):
    """The share of a payload's text that lies in no common string."""

    name = "strings"

    def __init__(self, known: KnownPayloads) -> None:
        self.added_bytes = 20  # to a payload's text, so that a little counts for little

    def measure(self, payloads: Payloads) -> Array:
        """Return the share."""
        return payloads.n_rare_text / (payloads.n_text + self.added_bytes)

    def describe(self, payloads: Payloads) -> list[str]:
        """Quote the longest stretch of such text."""
        phrases, filler = [], re.compile(b"%c+" % _kernels().RARE_TEXT)
        for raw, redacted, n_rare in zip(
            payloads.raw, payloads.redacted, payloads.n_rare_text, strict=True
        ):
            stretches = filler.finditer(redacted.tobytes())
            longest = max(stretches, key=lambda found: len(found[0]), default=None)
            text = raw[slice(*longest.span()) if longest else slice(0)][:_QUOTED_BYTES]
            phrases.append(f"{n_rare} bytes of unfamiliar text, such as {quote(text)}")
        return phrases


_KINDS = ClusterDistance, ClusterIsolation, BroadIsolation, Alphabet, Template, Strings


class PayloadProfile(Profile, saved_as="payloads.PayloadProfile"):
    """Redacts payloads, and takes the chosen kinds of evidence on them."""

    usual = offered = tuple(kind.name for kind in _KINDS)

    def __init__(
        self, batch: Batch, flows: Indices, min_flows: int, repeated: Any, names: Any
    ) -> None:
        """Learn what the distinct rows of ``min_flows`` flows have in common.

        The ``repeated`` payloads occur whole in so many flows. They are known by their
        hashes, since one copy of each is all that the evidence sees.
        """
        kernels, whole = _kernels(), np.ascontiguousarray(repeated, dtype=np.uint8)
        hashes = kernels.hash_payloads(whole, kernels.find_lengths(whole))
        self.repeated = np.sort(hashes)
        raw = check_bytes(None, batch.X)
        ends = scanned(kernels.find_lengths(raw), raw.shape[1])
        self.strings = kernels.common_strings(raw, ends, flows, min_flows)
        self.centers: Centers | None = None
        payloads = self.read(batch)
        clusters = cluster(payloads.points, flows, min_flows)
        known = KnownPayloads(payloads, flows, min_flows, clusters)
        if {"distance", "isolation"}.intersection(names):
            self.centers = _centers(payloads.points, known, _N_NEAREST)
        self.evidence = [kind(known) for kind in _KINDS if kind.name in names]
        self.weights, self.power, self.tail_power = _weights(payloads), 1, 4

    def read(self, batch: Batch) -> Payloads:
        """Redact the payloads, and turn them into points."""
        kernels, raw = _kernels(), check_bytes(None, batch.X)
        lengths = kernels.find_lengths(raw)
        is_new = is_absent(kernels.hash_payloads(raw, lengths), self.repeated)
        common, redacted = np.zeros(raw.shape, bool), np.zeros(raw.shape, np.uint8)
        kernels.mark_common(raw, scanned(lengths, raw.shape[1]), self.strings, common)
        n_text, n_rare = kernels.redact(raw, lengths, common, redacted)
        views = [kernels.byte_frequencies(redacted, lengths)]
        if (hidden := batch.with_values(redacted).hidden) is not None:
            views.append(hidden)
        points = to_points(views)
        learned = points[:, -views[-1].shape[1] :]
        forms = raw, lengths, is_new, common, redacted, n_text, n_rare, points, learned
        return Payloads(*forms, self.centers)


def _kernels() -> Any:
    """Return the compiled loops, which load numba."""
    from sklearn_advnids.ood import _payload_kernels

    return _payload_kernels


def _weights(known: Payloads) -> dict[str, float]:
    """Weigh the evidence by how much of the known payloads redaction leaves."""
    n_rare = (known.redacted != known.raw).sum(axis=1)
    rare = float(np.mean(n_rare / np.maximum(known.lengths, 1)).round(1).clip(0.1, 0.9))
    of_redacted = ["distance", "isolation", "broad_isolation"]
    weights = {"alphabet": 2.5 * rare, "template": min(5 * (1 - rare), 2)}
    return weights | dict.fromkeys(of_redacted, 1.4 * (1 - rare))


def _centers(points: Points, known: KnownPayloads, n_nearest: int) -> Centers:
    centers = means(points, known.clusters).round().astype(points.dtype)
    spreads = means(half_squares(points - centers[known.clusters]), known.clusters)
    return Centers(centers, spreads, n_nearest)


def scanned(lengths: Indices, most: int) -> Indices:
    """Return how many bytes of each row to read, with a zero that marks the end."""
    return np.minimum(lengths + 1, most)


def quote(some: Bytes) -> str:
    """Write bytes as text in quotes, with escapes for those that cannot be printed."""
    return repr(some.tobytes())[1:]
