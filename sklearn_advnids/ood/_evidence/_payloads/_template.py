"""Payloads that begin something familiar, and then depart from it."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids.ood._evidence._base import Array
from sklearn_advnids.ood._evidence._payloads._base import (
    Known,
    PayloadEvidence,
    Payloads,
    quote,
)
from sklearn_advnids.ood._evidence._payloads._redaction import (
    STRING_BYTES,
    common_strings,
    scanned,
)

_HEAD_BYTES = 256
_STEPS = 4  # costs are rounded to quarters, which hides the counts behind them
_COSTS = np.arange(256) / _STEPS
_EXPECTED = _COSTS * np.exp(
    -_COSTS
)  # a cost is minus the log of the chance of paying it
_STEADY_COST = 2  # added to what is expected, so that a short payload counts for less
_LOWEST = -3  # the excess that is reported as 0
_QUOTED_BYTES = 12


class Template(PayloadEvidence):
    """How much more a payload's departures from common strings cost than is usual.

    A context is four bytes that many flows hold, and a byte departs from it unless the
    five are common too. That costs the more, the less often known payloads did so. It
    is cheap where an id begins, and dear in the middle of ``User-Agent``.
    """

    def fit(self, known: Known) -> Self:
        """Find the contexts, and how often known payloads depart from each."""
        payloads = known.payloads
        ends = scanned(payloads.lengths, min(payloads.raw.shape[1], _HEAD_BYTES))
        self.contexts = common_strings(
            payloads.raw, ends, known.flows, known.min_flows, STRING_BYTES - 1
        )
        slots, departs = self._follow(payloads)
        n_seen, n_departed = (
            np.bincount(some[some >= 0], minlength=len(self.contexts))
            for some in (slots, slots[departs])
        )
        costs = np.log((n_seen + 2) / (n_departed + 1)) * (n_seen > n_departed)
        # The last entry is for the bytes that have no context.
        self.costs = np.append(np.rint(_STEPS * costs), 0).astype(np.uint8)
        return self

    def _follow(
        self, payloads: Payloads
    ) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """Return the slot of each byte's context, and whether the byte departs."""
        from sklearn_advnids.ood._evidence._payloads._kernels import find_contexts

        departs = ~payloads.is_common[:, :_HEAD_BYTES]
        slots = np.full(departs.shape, -1, dtype=np.int32)
        ends = scanned(payloads.lengths, departs.shape[1])
        find_contexts(payloads.raw, ends, self.contexts, slots)
        return slots, departs

    def measure(self, payloads: Payloads) -> dict[str, Array]:
        """Return by about how many standard deviations the cost exceeds the usual."""
        from sklearn_advnids.ood._evidence._payloads._kernels import sum_costs

        steps, expected = sum_costs(*self._follow(payloads), self.costs, _EXPECTED)
        excess = (steps / _STEPS - expected) / np.sqrt(expected + _STEADY_COST)
        return {"template": (excess - _LOWEST).clip(min=0)}

    def describe(self, payloads: Payloads) -> dict[str, list[str]]:
        """Quote the dearest departure."""
        slots, departs = self._follow(payloads)
        places = (self.costs.take(slots) * departs).argmax(axis=1)
        phrases = []
        for raw, length, at in zip(payloads.raw, payloads.lengths, places, strict=True):
            before = raw[max(at - _QUOTED_BYTES, 0) : at]
            after = raw[at : min(at + _QUOTED_BYTES, length)]
            what = quote(after) if len(after) else "the end"
            where = f"after {quote(before)}" if at else "at the start"
            phrases.append(f"{what} at byte {at} is unexpected {where}")
        return {"template": phrases}
