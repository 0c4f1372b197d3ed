"""Count-min sketches with lazy decay, and the three MIDAS scores on top of them.

MIDAS decays every cell at each new tick. Here a cell is stamped with the epoch (the
number of ticks with traffic) at which it was last touched, and catches up when it is
touched again, so an edge costs the same whatever the sketch's size and the tick count.

A run of equal rows, such as a flood, is counted at once. Runs go through in blocks, one
step at a time, so that hashing and scoring compile to vector instructions and only the
counting is sequential. An argument that is ``None`` and the length of a tuple are
constants to numba, which drops the branches and unrolls the loops that depend on them.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._estimator._jit import inline, kernel

Floats = NDArray[np.float64]
Words = NDArray[np.uint64]
# Ticks, sources, destinations, and extra keys if there are any.
Rows = tuple[NDArray[np.int64], ...]
# The mean count a tick is at least the first, and the second times the current count.
Floors = tuple[float, float]

_BLOCK = 1000  # runs; their intermediate values stay in cache
_N_POWERS = 1024
_COMPILED: dict[Any, Any] = {}
# One type for all columns, or numba would compile again for each mix of contiguous,
# strided, writable and read-only ones.
_COLUMN = numba.types.Array(numba.int64, 1, "A", readonly=True)
# The layers of a block's notes. The last two come again for each further sketch.
LENGTH, TICK, EPOCH, GROWTH, FIRST_SCORE, CURRENT, TOTAL = range(7)


class Sketches(NamedTuple):
    """The sketches of edges and perhaps of both ends, and how they count and score."""

    cells: NDArray[Any]  # of shape (n_sketches, n_hashes, n_buckets)
    clock: NDArray[Any]
    first_tick: int  # the tick of the rows that the clock calls 1
    # For each sketch, the salts of sources and of destinations, then one for each hash.
    salts: tuple[tuple[np.uint64, ...], ...]
    decay: tuple[Floats, Floats]  # as powers_of gives it
    floors: Floors


def count_and_score(
    sketches: Sketches, rows: Rows, threshold: float | None, separate: bool
) -> tuple[Floats, int]:
    """Count ordered edges in place; return their scores and how many were late.

    A ``threshold`` turns filtering on. The scores have a column for each sketch if
    ``separate``, or else their largest.
    """
    outputs = ((0,), (1,), (2,)) if separate else (tuple(range(len(sketches.salts))),)
    scores = np.empty((len(outputs), len(rows[0])))
    others = sketches, threshold, outputs, scores
    constants = len(rows), sketches.cells.shape[1], outputs, threshold is None
    if constants not in _COMPILED:
        types = numba.types.UniTuple(_COLUMN, len(rows)), *map(numba.typeof, others)
        _COMPILED[constants] = kernel(_score_blocks, types)
    return scores.T, _COMPILED[constants](rows, *others)


def _score_blocks(
    rows: Rows, sketches: Sketches, threshold: float | None, outputs: Any, out: Floats
) -> int:
    bounds, words = np.zeros(_BLOCK + 1, np.uint64), np.empty(4 * _BLOCK, np.uint64)
    slots = np.empty(len(sketches.salts) * len(sketches.salts[0]) * _BLOCK, np.uint64)
    notes = np.empty((CURRENT + 2 * len(sketches.salts)) * _BLOCK)
    n_late = 0
    while bounds[0] < len(rows[0]):
        starts = bounds[: _find_runs(rows, bounds) + 1]
        n_runs = len(starts) - 1
        n_late += _advance(sketches, rows[0], starts, threshold, notes)
        _locate(sketches, rows, starts, words, slots)
        _count(sketches, threshold, n_runs, slots, notes)
        for column, chosen in enumerate(outputs):
            _write(sketches.floors, chosen, threshold, starts, notes, out[column])
        bounds[0] = starts[n_runs]
    return n_late


@lru_cache(maxsize=16)
def powers_of(decay: float) -> tuple[Floats, Floats]:
    """Return ``decay**k`` and the sum of the powers before it, for small k."""
    with np.errstate(under="ignore"):
        powers: Floats = np.power(decay, np.arange(_N_POWERS))
    powers[powers < 1e-40] = 0.0  # too small to show beside a count of one
    return powers, np.append(0.0, powers.cumsum()[:-1])


@inline
def _mix(word: np.uint64) -> np.uint64:
    word *= np.uint64(0x9E3779B97F4A7C15)
    word ^= word >> np.uint64(32)
    word *= np.uint64(0xD6E8FEB86659FD93)
    return word ^ (word >> np.uint64(32))


@inline
def _add(count: float, n: float) -> float:
    """Add a whole number to a decayed count, rounding down.

    Unlike rounding to nearest, this gives the same sum however ``n`` is split, so a cut
    between two batches changes no score by even one bit.
    """
    total = count + n
    return total * (1.0 - 2.0**-53) if total - n > count else total


@inline
def _score(
    current: float, total: float, n: float, tick: float, floors: Floors, filtering: bool
) -> float:
    """Equation 2 after ``n`` more edges, on a mean count of at least ``floors``.

    The filtering variant's total leaves out the current tick.
    """
    current = _add(current, n)
    total, n_ticks = (total, tick - 1.0) if filtering else (total + n, tick)
    defined = total * (tick - 1.0) > 0.0
    least, share = floors[0], floors[1] * current
    least = n_ticks * (least if least > share else share)
    total = total if total > least else least
    excess = current * n_ticks - total
    return excess * excess / (total * (tick - 1.0)) if defined else 0.0


@inline
def _at(layer: int, run: int) -> np.uint64:
    """Index a block's scratch array; unsigned, so numba needn't test for wraparound."""
    return np.uint64(layer * _BLOCK + run)


@kernel
def _find_runs(rows: Rows, starts: Words) -> int:
    """Find where the next runs of equal rows start, from ``starts[0]``; count them."""
    one, n_rows = np.uint64(1), np.uint64(len(rows[0]))
    row, n_runs = starts[0] + one, one
    while row < n_rows and n_runs <= _BLOCK:
        change = 0
        for k in range(len(rows)):
            change |= rows[k][row] ^ rows[k][row - one]
        starts[n_runs] = row
        n_runs += np.uint64(change != 0)
        row += one
    if n_runs > _BLOCK:
        return _BLOCK
    starts[n_runs] = n_rows
    return int(np.int64(n_runs))


@kernel
def _advance(
    sketches: Sketches, ticks: Any, starts: Words, threshold: Any, notes: Floats
) -> int:
    """Note each run's length and the clock when it comes; count the late rows."""
    for run in range(len(starts) - 1):
        notes[_at(LENGTH, run)] = np.int64(starts[run + 1] - starts[run])
    clock = sketches.clock[0]
    now, epoch, growth, n_late = clock.tick, clock.epoch, clock.growth, 0
    for run in range(len(starts) - 1):
        tick = ticks[starts[run]] - sketches.first_tick + 1
        if tick > now:
            growth *= now / (now - 1) if now > 1 else 1.0
            now, epoch = tick, epoch + 1
        elif tick < now:
            n_late += int(notes[_at(LENGTH, run)])
        notes[_at(TICK, run)], notes[_at(EPOCH, run)] = now, epoch
        if threshold is not None:
            notes[_at(GROWTH, run)] = growth
    clock.tick, clock.epoch, clock.growth = now, epoch, growth
    return n_late


@kernel
def _locate(
    sketches: Sketches, rows: Rows, starts: Words, words: Words, slots: Words
) -> None:
    """Hash each run's edge, source and destination to its cells."""
    salts, n_runs = sketches.salts[0], len(starts) - 1
    for k in range(1, len(rows)):
        keys = rows[k]
        for run in range(n_runs):
            words[_at(k, run)] = keys[starts[run]]
    for run in range(n_runs):
        source = _mix(words[_at(1, run)] ^ salts[0])
        destination = _mix(words[_at(2, run)] ^ salts[1])
        extra = words[_at(3, run)] if len(rows) > 3 else np.uint64(0)
        words[_at(0, run)] = source + destination + extra
        words[_at(1, run)], words[_at(2, run)] = source, destination
    half, n_buckets = np.uint64(32), np.uint64(sketches.cells.shape[2])
    for sketch in range(len(sketches.salts)):
        for depth, multiplier in enumerate(salts[2:]):
            layer = sketch * (len(salts) - 2) + depth
            for run in range(n_runs):
                hashed = words[_at(sketch, run)] * multiplier >> half
                bucket = hashed * n_buckets >> half
                slots[_at(layer, run)] = np.uint64(layer) * n_buckets + bucket


@kernel
def _count(
    sketches: Sketches, threshold: Any, n_runs: int, slots: Words, notes: Floats
) -> None:
    """Add each run to its cells; note each sketch's counts from just before it."""
    cells, (powers, sums) = sketches.cells.reshape(-1), sketches.decay
    n_hashes, last = len(sketches.salts[0]) - 2, np.uint64(_N_POWERS - 1)
    is_slow = powers[last] > 0
    for run in range(n_runs):
        length, growth = notes[_at(LENGTH, run)], notes[_at(GROWTH, run)]
        epoch = np.int64(notes[_at(EPOCH, run)])
        for sketch in range(len(sketches.salts)):
            current = total = 0.0
            for depth in range(n_hashes):
                cell = cells[slots[_at(sketch * n_hashes + depth, run)]]
                age = np.uint64(epoch - cell.epoch)
                left, merged = powers[min(age, last)], sums[min(age, last)]
                if is_slow and age > last:
                    left = powers[1] ** float(age)
                    merged = (1.0 - left) / (1.0 - powers[1])
                a, s = cell.current * left, cell.total
                if threshold is None:
                    cell.total = s + length
                else:
                    grown = s * (growth / cell.frozen)
                    cell.total = s = grown if cell.frozen else s + cell.current * merged
                cell.current, cell.epoch = _add(a, length), epoch
                current = a if depth == 0 or a < current else current
                total = s if depth == 0 or s < total else total
            notes[_at(CURRENT + 2 * sketch, run)] = current
            notes[_at(TOTAL + 2 * sketch, run)] = total
            if threshold is not None:
                tick = notes[_at(TICK, run)]
                score = _score(current, total, length, tick, (0.0, 0.0), True)
                for depth in range(n_hashes):
                    cell = cells[slots[_at(sketch * n_hashes + depth, run)]]
                    cell.frozen = growth if score >= threshold else 0.0


@kernel
def _write(
    floors: Floors, chosen: Any, threshold: Any, starts: Words, notes: Floats, out: Any
) -> None:
    """Give every row of the runs its largest score among the ``chosen`` sketches."""
    counts = notes[2 * _BLOCK * chosen[0] :]

    def largest(run: int, n: float) -> float:
        tick, best = notes[_at(TICK, run)], 0.0
        for k in range(len(chosen)):
            current = counts[_at(CURRENT + 2 * k, run)]
            total = counts[_at(TOTAL + 2 * k, run)]
            score = _score(current, total, n, tick, floors, threshold is not None)
            best = score if score > best else best
        return best

    for run in range(len(starts) - 1):
        notes[_at(FIRST_SCORE, run)] = largest(run, 1.0)
    for run in range(len(starts) - 1):
        start = starts[run]
        out[start] = notes[_at(FIRST_SCORE, run)]
        for repeat in range(1, np.int64(starts[run + 1] - start)):
            out[start + np.uint64(repeat)] = largest(run, repeat + 1.0)
