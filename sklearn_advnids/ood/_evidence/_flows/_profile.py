"""What known flows are like, and how strange a new one is."""

from typing import Any

import numpy as np

from sklearn_advnids.ood._evidence._base import Array, Indices, Points
from sklearn_advnids.ood._evidence._flows._activity import (
    Activity,
    HostEvidence,
    Surplus,
    Unfamiliarity,
)
from sklearn_advnids.ood._evidence._flows._base import FlowEvidence
from sklearn_advnids.ood._evidence._flows._describe import describe_cells
from sklearn_advnids.ood._evidence._flows._encoder import FlowEncoder
from sklearn_advnids.ood._evidence._flows._index import FlowIndex, Flows
from sklearn_advnids.ood._evidence._flows._isolation import Isolation
from sklearn_advnids.ood._evidence._flows._rarity import Rarity
from sklearn_advnids.ood._evidence._flows._remoteness import Remoteness

_N_FOLDS = 5
# Each measure is scaled to these two quantiles, which a few hidden attacks barely move.
_QUANTILES = [0.85, 0.98]
_BLOCK_CELLS = 2**17  # so many cells and their temporaries stay in the cache


class FlowProfile:
    """Adds up every kind of evidence on a flow, each on the scale of known flows.

    Every method takes a checked table, and a row's result never depends on the others.
    """

    def fit_score(self, X: Any, runs: Indices, rng: np.random.Generator) -> Array:
        """Learn the rows, and return a score for each that is like a later flow's.

        ``runs`` numbers the rows' periods or groups from 0, and there must be two or
        more. Each row is scored by a profile that lacks its whole run.
        """
        self.encoder = FlowEncoder().fit(X)
        values = self.encoder.read(X)
        points = self.encoder.encode(values)
        middle = np.nanquantile(points, 0.5, axis=0, method="lower")
        filled = np.where(np.isnan(points), middle, points)

        folds, held_out = runs % _N_FOLDS, []
        if self.encoder.n_own < points.shape[1]:
            # Adjacent runs share their hosts' windows, so they are held out together.
            folds = runs * _N_FOLDS // (runs.max() + 1)
        for fold in np.unique(folds):
            self._learn(filled[folds != fold], runs[folds != fold], rng)
            held_out.append(self._measures(points[folds == fold]))
        measures = np.empty((len(self.evidence), len(points)))
        measures[:, np.argsort(folds, kind="stable")] = np.hstack(held_out)

        self._learn(filled, runs, rng)
        self.known_values = values[self.index.rows]
        self.onsets, high = np.quantile(measures, _QUANTILES, axis=1, keepdims=True)
        least = [[kind.least_scale] for kind in self.evidence]
        self.scales = np.maximum(high - self.onsets, least) / 2
        return self._terms(measures).sum(axis=0)

    def _learn(self, points: Points, runs: Indices, rng: np.random.Generator) -> None:
        own, activity = self._split(points)
        is_nominal = np.resize(self.encoder.is_nominal, own.shape[1])
        self.index = FlowIndex().fit(own, activity, runs, is_nominal, rng)
        known = self.index.locate(self.index.points, self.index.activity, runs)
        kinds: list[FlowEvidence] = [Isolation(), Remoteness(), Rarity()]
        if activity.size:
            kinds += [Activity(), Surplus(), Unfamiliarity()]
        self.evidence = [kind.fit(known, own, activity) for kind in kinds]

    def _split(self, points: Points) -> tuple[Points, Points]:
        """Return the flows' own columns, and those of ``HostContext``."""
        own, activity = np.hsplit(points, [self.encoder.n_own])
        if not own.size:  # the index needs a column, so give it a constant one
            own = np.zeros((len(points), 1), dtype=np.float32)
        return np.ascontiguousarray(own), np.ascontiguousarray(activity)

    def _measures(self, points: Points) -> Array:
        """Return the measures of the rows, with a line for each kind of evidence."""
        blocks, step = [], max(_BLOCK_CELLS // points.shape[1], 1)
        for start in range(0, len(points), step):
            flows = self.index.locate(*self._split(points[start : start + step]))
            blocks.append([kind.measure(flows) for kind in self.evidence])
        return np.hstack(blocks, dtype=np.float64)

    def _terms(self, measures: Array) -> Array:
        """Return what each measure adds to its row's score.

        That is next to nothing below the measure's onset, and then rises without end.
        """
        weights = np.array([[kind.weight] for kind in self.evidence])
        at_zero = _soft_ramp(-self.onsets / self.scales)
        terms = weights * (_soft_ramp((measures - self.onsets) / self.scales) - at_zero)
        if isinstance(self.evidence[-1], Unfamiliarity):
            is_own = [not isinstance(kind, HostEvidence) for kind in self.evidence]
            terms[-1] = np.tanh(terms[-1]) * terms[is_own].sum(axis=0)
        return terms

    def score(self, X: Any) -> Array:
        """Return how strange each row is, from 0 up."""
        points = self.encoder.encode(self.encoder.read(X))
        return self._terms(self._measures(points)).sum(axis=0)

    def locate(self, values: Array) -> Flows:
        """Find the known flows nearest to some rows that the encoder has read."""
        return self.index.locate(*self._split(self.encoder.encode(values)))

    def _trace(self, values: Array) -> tuple[Flows, Array]:
        """Locate some rows, and share each one's score out among its cells in use."""
        flows = self.locate(values)
        measures = np.array([kind.measure(flows) for kind in self.evidence], np.float64)
        parts, n_own = np.zeros(values.shape), self.encoder.n_own
        for kind, term in zip(self.evidence, self._terms(measures), strict=True):
            blame = kind.blame(flows).astype(np.float64)
            blame *= (term / np.maximum(blame.sum(axis=1), 1e-300))[:, None]
            if isinstance(kind, HostEvidence):
                parts[:, n_own:] += blame
            else:
                parts[:, :n_own] += blame
        return flows, parts

    def explain(self, X: Any) -> Array:
        """Return what each cell adds to its row's :meth:`score`."""
        parts = np.zeros(X.shape)
        parts[:, self.encoder.positions] = self._trace(self.encoder.read(X))[1]
        return parts

    def describe(self, X: Any, unseen: str) -> list[str]:
        """Return a sentence on each row's strangest cells.

        ``unseen`` is what to say of a level that the profile does not know.
        """
        values = self.encoder.read(X)
        flows, parts = self._trace(values)
        cells = np.asarray(X, dtype=object)[:, self.encoder.positions]
        known = np.column_stack([flows.neighbors, flows.trusted])
        rows = zip(parts, cells, values, self.known_values[known], strict=True)
        return [describe_cells(self.encoder, unseen, *row) for row in rows]


def _soft_ramp(x: Array) -> Array:
    """Return ``log(1 + exp(x))``, several times as fast as ``np.logaddexp``."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
