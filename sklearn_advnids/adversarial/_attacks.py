"""The attacks of EvasionSearch, and the rows that they work on."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn.neighbors import NearestNeighbors

from sklearn_advnids._estimator._wrappers import last_step, split_steps
from sklearn_advnids._table._cells import Indices, Mask, Matrix, Table, dense
from sklearn_advnids.adversarial._rules import Rules
from sklearn_advnids.metrics._detector import Detector

_LOOK_QUERIES = 2  # a verdict and a score on the untouched row
_OF_LINEAR_MODELS = ("coef_", "classes_", "decision_function")
_BATCH_CELLS = 1 << 20
_RELATIVE_STEP = 1e-4
_N_INVENTED = 4096
_N_NEIGHBOURS = 64
_MAX_PROPOSALS = 64  # in one round, for one row
# How often new values come from a like donor, any donor, an invented row, another
# row's evasion, and the row's own best values rescaled.
_SOURCE_SHARES = (0.3, 0.15, 0.2, 0.15, 0.2)
_FIRST_STEP = 0.1  # in standard deviations
_STEPS_PER_START = 30
_SHRINKING_STEPS = 100


def _linear_gradient(model: Any, X: Any, class_index: int) -> Matrix:
    coef = dense(model.coef_)
    if len(model.classes_) == 2:
        return np.tile(coef[0] if class_index else -coef[0], (X.shape[0], 1))
    others = np.delete(model.decision_function(X), class_index, axis=1)
    return coef[class_index] - softmax(others, axis=1) @ np.delete(coef, class_index, 0)


def gradient_of(model: Any) -> Any:
    """Return the ``input_gradient`` of a model's last step.

    It is None unless that step has the method or is linear.
    """
    _, last = split_steps(model)
    if hasattr(last, "input_gradient"):
        return last.input_gradient
    # SVC's coefficients are for pairs of classes, which only matters beyond two.
    is_linear = all(map(partial(hasattr, last), _OF_LINEAR_MODELS))
    if is_linear and (len(last.classes_) == 2 or not hasattr(last, "dual_coef_")):
        return partial(_linear_gradient, last)
    return None


class Attempts:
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
        return ~self.detector.alerts(self._native(which, rows))

    def look(self, with_scores: bool) -> None:
        """Ask for a verdict on the untouched rows, and in a second query a score."""
        for which in self.batches(np.arange(len(self.rows))):
            rows = self.table.rows(self.rows[which])
            self.evaded_at[which[self.evades(which, rows)]] = 1
            if with_scores:
                self.best_score[which] = self.detector.scores(self._native(which, rows))

    def offer(self, which: Indices, proposals: Matrix, n_queries: int) -> None:
        """Try ``k`` proposals in a row for each of ``which``, for ``k + 1`` queries.

        The extra query is ``predict`` on the best of them, since a model's threshold
        need not lie where its scores suggest. ``n_queries`` is the total spent by then.
        """
        k = len(proposals) // len(which)
        repeated = np.repeat(which, k)
        rows = self.repair(repeated, proposals)
        scores = self.detector.scores(self._native(repeated, rows))
        winners = scores.reshape(-1, k).argmin(axis=1) + np.arange(0, len(rows), k)
        rows, scores = rows[winners], scores[winners]
        evaded = self.evades(which, rows)
        # Accepting an equal score lets the search drift across a tree's plateaus.
        better = evaded | (scores <= self.best_score[which])
        self.best[which[better]] = rows[better][:, self.rules.settable]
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


def invent(target: Attempts, seen: Matrix, rng: Generator) -> Matrix:
    """Draw values for the settable columns, within and beyond those ``seen``."""
    invented = np.empty((_N_INVENTED, seen.shape[1]))
    for k, column in enumerate(target.rules.settable):
        finite = seen[np.isfinite(seen[:, k]), k]
        if not target.numeric[k]:
            invented[:, k] = rng.choice(np.unique(seen[:, k]), _N_INVENTED)
            continue
        values = rng.choice(finite if len(finite) else [0.0], _N_INVENTED)
        reach = 3 * (np.abs(values).max() or 1.0)
        low, high = target.rules.low[column], target.rules.high[column]
        low = low if np.isfinite(low) else min(values.min(), high) - reach
        high = high if np.isfinite(high) else max(values.max(), low) + reach
        uniform = rng.random(_N_INVENTED)
        kinds = [
            low + (high - low) * uniform,
            low + (high - low) * 1e-7**uniform,
            np.where(uniform < 0.7, low, high),
            values * rng.lognormal(size=_N_INVENTED),
        ]
        invented[:, k] = np.choose(rng.integers(len(kinds), size=_N_INVENTED), kinds)
    return invented


def _like_donors(target: Attempts, donors: Matrix) -> Indices:
    """For each detected row, return the donors most like it in the fixed columns."""
    fixed = np.setdiff1d(np.arange(donors.shape[1]), target.rules.movable)
    if not len(fixed):
        return np.broadcast_to(np.arange(len(donors)), (len(target.rows), len(donors)))
    both = np.vstack([donors[:, fixed], target.table.rows(target.rows)[:, fixed]])
    ranks = rankdata(np.nan_to_num(both, nan=-np.inf), axis=0)
    k, active = min(_N_NEIGHBOURS, len(donors)), target.detected()
    search = NearestNeighbors(n_neighbors=k, algorithm="brute")
    search.fit(ranks[: len(donors)])
    like = np.zeros((len(target.rows), k), dtype=np.intp)
    like[active] = search.kneighbors(ranks[len(donors) + active], return_distance=False)
    return like


def query_attack(
    target: Attempts, donors: Matrix, seen: Matrix, budget: int, rng: Generator
) -> Iterator[int]:
    """Search in rounds, and yield the queries spent on each row after each round.

    A proposal takes a row's best values so far and overwrites some from one source.
    At first it overwrites them all, which with a benign ``donor`` is mimicry; later
    mostly a few, which is a greedy climb.
    """
    invented = invent(target, seen, rng)
    stock = np.vstack([donors[:, target.rules.settable], invented])
    n_donors, n_columns = len(donors), stock.shape[1]
    like, spent = None, _LOOK_QUERIES

    while len(active := target.detected()):
        k = min(max(3, spent // 4), _MAX_PROPOSALS, budget - spent - 1)
        if k < 1:
            return
        # Most rows evade in the first round, and need no such care.
        if like is None and n_donors and spent > _LOOK_QUERIES:
            like = _like_donors(target, donors)
        evasions = target.best[np.isfinite(target.evaded_at)]
        pool = np.vstack([stock, evasions])
        whole_share = max(0.1, 30 / (30 + spent))
        spent += k + 1
        for which in target.batches(active, k):
            owners = np.repeat(which, k)
            n = len(owners)
            source = rng.choice(len(_SOURCE_SHARES), n, p=_SOURCE_SHARES)
            picks = rng.integers(n_donors, len(stock), n)
            if n_donors:
                picks = np.where(source <= 1, rng.integers(n_donors, size=n), picks)
            if like is not None:
                near = like[owners, rng.integers(like.shape[1], size=n)]
                picks = np.where(source == 0, near, picks)
            if len(evasions):
                found = rng.integers(len(stock), len(pool), n)
                picks = np.where(source == 3, found, picks)
            new, current = pool[picks], target.best[owners]
            own = np.flatnonzero(source == 4)
            spread = np.outer(0.02 ** rng.random(len(own)), target.numeric)
            new[own] = current[own] * np.exp(spread * rng.normal(size=spread.shape))

            is_whole = rng.random(n) < whole_share
            density = np.where(is_whole, 1, (0.5 / n_columns) ** rng.random(n))
            overwrite = rng.random(new.shape, dtype=np.float32) < density[:, None]
            overwrite[np.arange(n), rng.integers(n_columns, size=n)] = True
            target.offer(which, np.where(overwrite, new, current), spent)
        yield spent


def _box(target: Attempts) -> tuple[Matrix, Matrix]:
    """Return the limits of each settable cell, which include its original value."""
    rules, whole = target.rules, target.table.rows(target.rows)
    low = np.column_stack([rules.floor(whole, j) for j in rules.settable.tolist()])
    high = rules.high[rules.settable]
    return np.fmin(low, target.original), np.fmax(high, target.original)


def projected_gradient(
    target: Attempts, starts: Matrix, scale: Matrix, budget: int, rng: Generator
) -> Iterator[int]:
    """Follow the sign of the gradient, and yield the queries spent after each step.

    Flow columns span many orders of magnitude, so each cell has its own step, which
    grows while the sign holds and shrinks when it flips. A row that is still detected
    after a run of steps starts again from one of ``starts``.
    """
    low, high = _box(target)
    position = target.original.copy()
    steps, signs = np.empty_like(position), np.empty_like(position)
    for iteration, total in enumerate(range(_LOOK_QUERIES + 3, budget + 1, 3)):
        if not len(active := target.detected()):
            return
        if iteration % _STEPS_PER_START == 0:
            steps[:], signs[:] = _FIRST_STEP * scale, 0
            if iteration:
                fresh = starts[rng.integers(len(starts), size=len(position))]
                position = np.where(target.numeric, fresh, position).clip(low, high)
        for which in target.batches(active, len(scale) + 1):
            sign = np.sign(target.gradient(which, position[which], scale))
            agreement = sign * signs[which]
            steps[which] *= np.select([agreement > 0, agreement < 0], [1.3, 0.5], 1)
            signs[which] = sign
            moved = position[which] + sign * steps[which]
            position[which] = moved.clip(low[which], high[which])
            target.offer(which, position[which], total)
        yield total


def change(original: Matrix, changed: Matrix, scale: Matrix) -> Matrix:
    """Return each cell's change in units of ``scale``, or 0 where it is not finite."""
    with np.errstate(invalid="ignore"):
        return np.nan_to_num((changed - original) / scale, posinf=0, neginf=0)


def _unit(vectors: Matrix) -> Matrix:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-300)


def shrink_evasions(target: Attempts, scale: Matrix, budget: int) -> None:
    """Make each evasion as small as possible, after Carlini and Wagner.

    This descends on the size of the change plus ``c`` times a hinge on the model's
    score. Each row's ``c`` rises while it is detected and falls while it is not, in
    place of their binary search. The smallest change that evaded is kept.
    """
    low, high = _box(target)
    original, position = target.original, target.best.copy()
    smallest = np.linalg.norm(change(original, position, scale), axis=1)
    c = np.full(len(position), 2.0)
    for iteration, rate in enumerate(np.geomspace(0.3, 0.003, _SHRINKING_STEPS)):
        affordable = target.evaded_at + 2 * (iteration + 1) <= budget
        active = np.flatnonzero(affordable & (smallest > 0))
        for which in target.batches(active, len(scale) + 1):
            rows = target.repair(which, position[which])
            evaded = target.evades(which, rows)
            valid = rows[:, target.rules.settable]
            size = np.linalg.norm(change(original[which], valid, scale), axis=1)
            better = evaded & (size < smallest[which])
            target.best[which[better]] = valid[better]
            smallest[which[better]] = size[better]

            direction = -_unit(change(original[which], position[which], scale))
            if len(caught := which[~evaded]):
                at = position[caught]
                pull = target.gradient(caught, at, scale) * scale
                pull[np.where(pull > 0, at >= high[caught], at <= low[caught])] = 0
                direction[~evaded] += c[caught, None] * _unit(pull)
            c[which] = (c[which] * np.where(evaded, 0.8, 1.25)).clip(2, 20)
            step = rate * smallest[which, None] * direction * scale
            position[which] = (position[which] + step).clip(low[which], high[which])
