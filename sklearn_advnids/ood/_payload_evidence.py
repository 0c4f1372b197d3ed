"""Evidence on payloads, which keeps nothing that only a few flows hold.

Every byte outside the strings that many flows hold is redacted. What is learned from
redacted payloads is then the same for any password, token or name of the same length,
unless that too occurs in many flows.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._calibration import Indices
from sklearn_advnids.ood import _clusters
from sklearn_advnids.ood._clusters import Centers, mean_centers, means, to_points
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
_HEADER_BYTES = 16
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
    points: Points  # the length, the redacted byte frequencies and any hidden layer
    learned: Points  # that layer alone, or without one the frequencies
    to_centers: Any  # how the points compare with the known clusters, if those are kept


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
        n_nearest = max(round(n_nearest), _N_NEAREST)
        self.centers = mean_centers(known.payloads.learned, known.clusters, n_nearest)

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
        self.rates, self.radius = [0.7, 1.5, 3], 0.2
        points = self._points(known.payloads)
        self.centers = _clusters.median_centers(points, known.flows, known.min_flows)

    def _points(self, payloads: Payloads) -> Points:
        frequencies = _kernels().byte_frequencies(payloads.raw, payloads.lengths, _BINS)
        circles = self.radius * on_circles(payloads.lengths, self.rates)
        return to_points([frequencies, circles])

    def measure(self, payloads: Payloads) -> Array:
        """Return the ratio."""
        ratios = self.centers.compare(self._points(payloads))[1]
        return np.rint(_RATIO_STEPS * ratios) / _RATIO_STEPS

    def describe(self, payloads: Payloads) -> list[str]:
        """Give the payload's length."""
        return [f"its {n} bytes are an unusual mix" for n in payloads.lengths]


class Header(Evidence, saved_as="payloads.Header"):
    """The share that a payload lacks of the first bytes of the nearest clusters.

    Ciphertext starts no common string, so it departs from none. This finds it where
    known payloads of its kind have a header.
    """

    name, phrase = "header", "it lacks the header of similar known payloads"

    def __init__(self, known: KnownPayloads) -> None:
        """Keep the bytes on which most of a cluster agrees, weighted by that share."""
        heads, clusters = known.payloads.redacted[:, :_HEADER_BYTES], known.clusters
        self.heads = _clusters.medians(heads, clusters)
        shares = means(heads == self.heads[clusters], clusters)
        is_fixed = (shares > 0.5) & ~np.isin(self.heads, _kernels().FILLERS)
        self.weights = np.rint(16 * shares**2 * is_fixed) / 16
        self.added_bytes = 3  # to each header, so that a short one counts less

    def measure(self, payloads: Payloads) -> Array:
        """Return the mean of the share over those clusters."""
        near, heads = payloads.to_centers[2], payloads.raw[:, None, :_HEADER_BYTES]
        lacking = (self.weights[near] * (self.heads[near] != heads)).sum(axis=2)
        return (lacking / (self.weights.sum(axis=1) + self.added_bytes)[near]).mean(1)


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
        heads = np.ascontiguousarray(payloads.raw[:, : self.head_bytes])
        self.contexts = _kernels().common_strings(
            heads, known.flows, known.min_flows, 4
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
        slots = np.zeros(departs.shape, dtype=np.int32)
        _kernels().look_up(payloads.raw, payloads.lengths, self.contexts, 4, slots)
        return slots - 1, departs

    def measure(self, payloads: Payloads) -> Array:
        """Return by about how many standard deviations the cost exceeds the usual."""
        slots, departs = self._follow(payloads)
        steps = self.costs.take(slots)
        paid = (steps * departs).sum(axis=1, dtype=np.int32) / _COST_STEPS
        expected = _EXPECTED.take(steps).sum(axis=1)
        excess = (paid - expected) / np.sqrt(expected + self.added_cost)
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
        self.added_bytes = 100  # to a payload's text, so that a little counts less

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


_OF_CENTERS = ClusterDistance, ClusterIsolation, Header
_KINDS = *_OF_CENTERS, BroadIsolation, Alphabet, Template, Strings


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
        self.power, self.tail_power = 2, 4
        # The sizes of a point's parts, beside a hidden layer of norm 1.
        self.rates, self.radius, self.frequency_norm = [0.7, 1.5, 3, 12], 0.4, 2
        self.least_start = 2  # a common start of so many bytes is not redacted
        kernels, whole = _kernels(), np.ascontiguousarray(repeated, dtype=np.uint8)
        hashes = kernels.hash_payloads(whole, kernels.find_lengths(whole))
        self.repeated = np.sort(hashes)
        raw = check_bytes(None, batch.X)
        self.strings = kernels.common_strings(raw, flows, min_flows, 5)
        self.centers: Centers | None = None
        payloads = self.read(batch)
        clusters = _clusters.cluster(payloads.points, flows, min_flows)
        known = KnownPayloads(payloads, flows, min_flows, clusters)
        if any(kind.name in names for kind in _OF_CENTERS):
            self.centers = mean_centers(payloads.points, clusters, _N_NEAREST)
        self.evidence = [kind(known) for kind in _KINDS if kind.name in names]
        self.weights = _weights(payloads)

    def read(self, batch: Batch) -> Payloads:
        """Redact the payloads, and turn them into points."""
        kernels, raw = _kernels(), check_bytes(None, batch.X)
        lengths = kernels.find_lengths(raw)
        is_new = is_absent(kernels.hash_payloads(raw, lengths), self.repeated)
        common, redacted = np.zeros(raw.shape, bool), np.zeros(raw.shape, np.uint8)
        kernels.look_up(raw, lengths, self.strings, 5, common)
        text, rare = kernels.redact(raw, lengths, common, self.least_start, redacted)
        shares = kernels.byte_frequencies(redacted, lengths, kernels.REDACTED_BINS)
        circles = on_circles(lengths, self.rates)
        views = [self.radius * circles, self.frequency_norm * shares]
        if (hidden := batch.with_values(redacted).hidden) is not None:
            views.append(hidden)
        points = to_points(views)
        learned = points[:, -views[-1].shape[1] :]
        forms = raw, lengths, is_new, common, redacted, text, rare, points, learned
        return Payloads(*forms, self.centers and self.centers.compare(points))


def _kernels() -> Any:
    """Return the compiled loops, which load numba."""
    from sklearn_advnids.ood import _payload_kernels

    return _payload_kernels


def _weights(known: Payloads) -> dict[str, float]:
    """Weigh the evidence, and trust redacted payloads less if under half is left."""
    n_rare = (known.redacted != known.raw).sum(axis=1)
    rare = float(np.mean(n_rare / np.maximum(known.lengths, 1)).round(1).clip(0.5, 0.9))
    trust = (2 * (1 - rare)) ** 2
    scaled = {"distance": 1.8, "isolation": 2.4, "broad_isolation": 1, "template": 2.2}
    fixed = {"alphabet": 1.3, "header": 0.5, "strings": 0.9}
    return fixed | {name: trust * weight for name, weight in scaled.items()}


def on_circles(lengths: Indices, rates: list[float]) -> Array:
    """Take the log of each length for an angle on circles that turn at these rates."""
    angles = np.log1p(lengths)[:, None] * rates
    return np.hstack([np.sin(angles), np.cos(angles)])


def quote(some: Bytes) -> str:
    """Write bytes as text in quotes, with escapes for those that cannot be printed."""
    return repr(some.tobytes())[1:]
