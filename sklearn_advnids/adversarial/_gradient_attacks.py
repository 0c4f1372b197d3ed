"""Projected gradient and Carlini-Wagner attacks, for models with gradients."""

from collections.abc import Iterator

import numpy as np

from sklearn_advnids._table._cells import Matrix
from sklearn_advnids.adversarial._target import LOOK_QUERIES, Target

_FIRST_STEP = 0.1  # in standard deviations
_STEPS_PER_START = 30
_SHRINKING_STEPS = 100


def _box(target: Target) -> tuple[Matrix, Matrix]:
    """Return the limits of each settable cell, which include its original value."""
    rules, original = target.rules, target.original
    low, whole = np.tile(rules.low, (len(original), 1)), target.table.rows(target.rows)
    for column in rules.floored:
        low[:, column] = rules.floor(whole, column)
    return np.fmin(low[:, rules.settable], original), np.fmax(
        rules.high[rules.settable], original
    )


def projected_gradient(
    target: Target,
    starts: Matrix,
    scale: Matrix,
    budget: int,
    rng: np.random.Generator,
) -> Iterator[int]:
    """Follow the sign of the gradient, and yield the queries spent after each step.

    Flow columns span many orders of magnitude, so each cell has its own step, which
    grows while the sign holds and shrinks when it flips. A row that is still detected
    after a run of steps starts again from one of ``starts``.
    """
    low, high = _box(target)
    position = target.original.copy()
    steps, signs = np.empty_like(position), np.empty_like(position)
    for iteration, total in enumerate(range(LOOK_QUERIES + 3, budget + 1, 3)):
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


def change_size(original: Matrix, changed: Matrix, scale: Matrix) -> Matrix:
    """Return the Euclidean size of each change, in units of ``scale``."""
    return np.linalg.norm(_change(original, changed, scale), axis=1)


def _change(original: Matrix, changed: Matrix, scale: Matrix) -> Matrix:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num((changed - original) / scale, posinf=0, neginf=0)


def _unit(vectors: Matrix) -> Matrix:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-300)


def shrink_evasions(target: Target, scale: Matrix, budget: int) -> None:
    """Make each evasion as small as possible, after Carlini and Wagner.

    This descends on the size of the change plus ``c`` times a hinge on the model's
    score. Each row's ``c`` rises while it is detected and falls while it is not, in
    place of their binary search. The smallest change that evaded is kept.
    """
    low, high = _box(target)
    original, position = target.original, target.best.copy()
    smallest = change_size(original, position, scale)
    c = np.full(len(position), 2.0)
    for iteration, rate in enumerate(np.geomspace(0.3, 0.003, _SHRINKING_STEPS)):
        affordable = target.evaded_at + 2 * (iteration + 1) <= budget
        active = np.flatnonzero(affordable & (smallest > 0))
        for which in target.batches(active, len(scale) + 1):
            rows = target.repair(which, position[which])
            evaded = target.evades(which, rows)
            valid = rows[:, target.rules.settable]
            size = change_size(original[which], valid, scale)
            better = evaded & (size < smallest[which])
            target.best[which[better]] = valid[better]
            smallest[which[better]] = size[better]

            direction = -_unit(_change(original[which], position[which], scale))
            if len(caught := which[~evaded]):
                at = position[caught]
                pull = target.gradient(caught, at, scale) * scale
                pull[np.where(pull > 0, at >= high[caught], at <= low[caught])] = 0
                direction[~evaded] += c[caught, None] * _unit(pull)
            c[which] = (c[which] * np.where(evaded, 0.8, 1.25)).clip(2, 20)
            step = rate * smallest[which, None] * direction * scale
            position[which] = (position[which] + step).clip(low[which], high[which])
