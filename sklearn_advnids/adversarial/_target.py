"""The model under test, and the best evasion found so far for each row."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from sklearn_advnids._estimator._wrappers import last_step, unwrap
from sklearn_advnids._table._cells import Indices, Matrix, Table, dense
from sklearn_advnids.adversarial._gradient import gradient_of
from sklearn_advnids.adversarial._rules import Mask, Rules
from sklearn_advnids.metrics._detector import Detector

LOOK_QUERIES = 2
_BATCH_CELLS = 1 << 20
_RELATIVE_STEP = 1e-4


class Target:
    """Ask a fitted model about changed rows, and keep the best change of each.

    ``rows`` are the positions in ``table`` under attack, and ``which`` always indexes
    into them. ``best`` holds settable columns only, and ``evaded_at`` is the number of
    queries after which a row passed as benign, or infinity.
    """

    def __init__(
        self, detector: Detector, table: Table, rows: Indices, rules: Rules
    ) -> None:
        self.detector = detector
        self.table, self.rows, self.rules = table, rows, rules
        self.input_gradient = gradient_of(detector.model)
        self._own_scores = _own_scorer(detector, table)
        self.original = table.rows(rows)[:, rules.settable]
        self.numeric = ~np.isin(rules.settable, list(table.levels))
        self.best = self.original.copy()
        self.best_score = np.full(len(rows), np.inf)
        self.evaded_at = np.full(len(rows), np.inf)

    def detected(self) -> Indices:
        """Return the rows that have not evaded yet."""
        return np.flatnonzero(np.isinf(self.evaded_at))

    def batches(self, which: Indices, copies: int = 1) -> Iterator[Indices]:
        """Split rows so that ``copies`` of each make a batch of bounded size."""
        size = max(1, _BATCH_CELLS // (copies * self.table.values.shape[1]))
        return (which[start : start + size] for start in range(0, len(which), size))

    def repair(self, which: Indices, proposals: Matrix) -> Matrix:
        """Return whole, valid rows for proposed settable columns."""
        return self.rules.repair(self.table.rows(self.rows[which]), proposals)

    def evades(self, which: Indices, rows: Matrix) -> Mask:
        """Return whether each whole row passes as benign, for one query each."""
        if self._own_scores:
            return self._own_scores(rows) <= 0
        return ~self.detector.alerts(self._features(which, rows))

    def look(self, with_scores: bool) -> None:
        """Ask for a verdict on the untouched rows, and in a second query a score."""
        for which in self.batches(np.arange(len(self.rows))):
            rows = self.table.rows(self.rows[which])
            if with_scores:
                _, self.best_score[which], evaded = self._best_of(1, which, rows)
            else:
                evaded = self.evades(which, rows)
            self.evaded_at[which[evaded]] = 1

    def offer(self, which: Indices, proposals: Matrix, n_queries: int) -> None:
        """Try ``k`` proposals in a row for each of ``which``, for ``k + 1`` queries.

        The extra query is ``predict`` on the best of them, since a model's threshold
        need not lie where its scores suggest. ``n_queries`` is the total spent by then.
        """
        k = len(proposals) // len(which)
        repeated = np.repeat(which, k)
        rows = self.repair(repeated, proposals)
        winners, scores, evaded = self._best_of(k, repeated, rows)
        # Accepting an equal score lets the search drift across a tree's plateaus.
        better = evaded | (scores <= self.best_score[which])
        self.best[which[better]] = rows[winners[better]][:, self.rules.settable]
        self.best_score[which[better]] = scores[better]
        self.evaded_at[which[evaded]] = n_queries

    def gradient(self, which: Indices, proposals: Matrix, scale: Matrix) -> Matrix:
        """Return the gradient of the benign log-odds in the settable columns.

        The last step supplies its own gradient. The chain rule through derived columns
        and the transformers in front uses finite differences, so it serves any of them.
        """
        rows = self.repair(which, proposals)
        outer = self.input_gradient(self._transform(which, rows), self.detector.benign)

        columns = self.rules.settable[self.numeric]
        steps = np.fmax(np.abs(rows[:, columns]), 1e-3 * scale[self.numeric])
        steps = _RELATIVE_STEP * np.nan_to_num(steps, posinf=1)
        copies = np.tile(rows, (len(columns) + 1, 1, 1))
        for copy, column, step in zip(copies[1:], columns, steps.T, strict=True):
            copy[:, column] += step
        nudged = np.asfortranarray(copies.reshape(-1, rows.shape[1]))
        self.rules.derive(nudged, nudged, smooth=True)
        features = dense(self._transform(np.tile(which, len(copies)), nudged))
        features = features.reshape(len(copies), len(which), -1)
        with np.errstate(invalid="ignore"):
            changes = np.nan_to_num(features[1:] - features[0], posinf=0, neginf=0)
        gradient = np.zeros_like(proposals)
        gradient[:, self.numeric] = np.einsum("cnf,nf->nc", changes, outer) / steps
        return gradient

    def _native(self, which: Indices, rows: Matrix) -> Any:
        return self.table.write(rows, self.rules.movable, self.rows[which])

    def _transform(self, which: Indices, rows: Matrix) -> Any:
        return last_step(self.detector.model, self._native(which, rows))[1]

    def _features(self, which: Indices, rows: Matrix) -> Any:
        return self.detector.features(self._native(which, rows))

    def _best_of(
        self, k: int, which: Indices, rows: Matrix
    ) -> tuple[Indices, Matrix, Mask]:
        """Return the most benign of every ``k`` rows, its score, and if it evades."""
        features = rows if self._own_scores else self._features(which, rows)
        scores = (self._own_scores or self.detector.scores)(features)
        winners = scores.reshape(-1, k).argmin(axis=1) + np.arange(0, len(rows), k)
        if self._own_scores:
            return winners, scores[winners], scores[winners] <= 0
        alerts = self.detector.alerts(_safe_indexing(features, winners))
        return winners, scores[winners], ~alerts


def _own_scorer(detector: Detector, table: Table) -> Callable[[Matrix], Matrix] | None:
    """Return a way to score values without making a frame of them, if there is one.

    Its scores are positive exactly where the model raises an alert.
    """
    model = unwrap(detector.model)
    if hasattr(model, "_search_scorer") and model.benign_index_ == detector.benign:
        return model._search_scorer(table)
    return None
