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
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._estimator._jit import inline, kernel, signature_of

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Words = NDArray[np.uint64]
Records = NDArray[Any]
# The mean count a tick is at least the first, and the second times the current count.
Floors = tuple[float, float]
Multipliers = tuple[tuple[np.uint64, ...], ...]  # (n_sketches, n_hashes)

# growth is the product of t / (t - 1) over the ticks that have closed. frozen is zero,
# or the growth at which the filtering variant last scored the cell over its threshold.
CLOCK = np.dtype([("tick", "i8"), ("epoch", "i8"), ("growth", "f8")])
CELL = np.dtype([("current", "f8"), ("total", "f8"), ("epoch", "i8"), ("frozen", "f8")])

_BLOCK = 1000  # runs; their intermediate values stay in cache
_N_POWERS = 1024
_COMPILED: dict[Any, Any] = {}
LENGTH, TICK, EPOCH, GROWTH = range(4)  # what a block notes about each run


def empty_sketches(shape: tuple[int, ...]) -> tuple[Records, Records]:
    """Return the cells, of shape (n_sketches, n_hashes, n_buckets), and their clock."""
    return np.zeros(shape, CELL), np.array([(1, 0, 1.0)], CLOCK)


def count_and_score(
    cells: Records,
    clock: Records,
    salts: Words,
    keys: tuple[Any, ...],
    ticks: Integers,
    first_tick: int,
    decay: float,
    threshold: float | None,
    floors: Floors,
    separate: bool,
) -> tuple[Floats, int]:
    """Count ordered edges in place; return their scores and how many were late.

    ``keys`` holds the sources, destinations and extra keys. The sketches count edges,
    then sources and destinations if there are three. A ``threshold`` turns filtering
    on. The scores have a column for each sketch if ``separate``, or else their largest.
    """
    n_sketches, n_hashes, n_buckets = cells.shape
    powers, sums = _decay_tables(decay)
    outputs = ((0,), (1,), (2,)) if separate else (tuple(range(n_sketches)),)
    scores = np.empty((len(outputs), len(ticks)))
    slow_decay = decay if powers[-1] > 0 else None
    arguments = (
        cells.reshape(-1),
        clock,
        (salts[0], salts[1]),
        (tuple(salts[2 : 2 + n_hashes]),) * n_sketches,
        np.uint64(n_buckets),
        *keys,
        ticks,
        first_tick,
        powers,
        sums,
        slow_decay,
        threshold,
        floors,
        outputs,
        scores,
    )
    constants = (
        cells.shape[:2],
        outputs,
        *(x is None for x in (keys[2], slow_decay, threshold)),
    )
    if constants not in _COMPILED:
        _COMPILED[constants] = kernel(_score_blocks, signature_of(arguments))
    return scores.T, _COMPILED[constants](*arguments)


@lru_cache(maxsize=16)
def _decay_tables(decay: float) -> tuple[Floats, Floats]:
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
def _find_runs(
    sources: Integers,
    destinations: Integers,
    extras: Integers | None,
    ticks: Integers,
    starts: Words,
) -> int:
    """Find where the next runs of equal rows start, from ``starts[0]``; count them."""
    one, n_rows = np.uint64(1), np.uint64(len(ticks))
    row, n_runs = starts[0] + one, one
    while row < n_rows and n_runs <= _BLOCK:
        change = sources[row] ^ sources[row - one]
        change |= destinations[row] ^ destinations[row - one]
        change |= ticks[row] ^ ticks[row - one]
        if extras is not None:
            change |= extras[row] ^ extras[row - one]
        starts[n_runs] = row
        n_runs += np.uint64(change != 0)
        row += one
    if n_runs > _BLOCK:
        return _BLOCK
    starts[n_runs] = n_rows
    return int(np.int64(n_runs))


@kernel
def _advance(
    clock: Records,
    ticks: Integers,
    first_tick: int,
    starts: Words,
    n_runs: int,
    threshold: float | None,
    moments: Floats,
) -> int:
    """Note each run's length and the clock when it comes; count the late rows."""
    for run in range(n_runs):
        moments[_at(LENGTH, run)] = np.int64(starts[run + 1] - starts[run])
    now, epoch, growth = clock[0].tick, clock[0].epoch, clock[0].growth
    n_late = 0
    for run in range(n_runs):
        tick = ticks[starts[run]] - first_tick + 1
        if tick > now:
            growth *= now / (now - 1) if now > 1 else 1.0
            now, epoch = tick, epoch + 1
        elif tick < now:
            n_late += int(moments[_at(LENGTH, run)])
        moments[_at(TICK, run)], moments[_at(EPOCH, run)] = now, epoch
        if threshold is not None:
            moments[_at(GROWTH, run)] = growth
    clock[0].tick, clock[0].epoch, clock[0].growth = now, epoch, growth
    return n_late


@kernel
def _gather(keys: Integers, starts: Words, n_runs: int, words: Words) -> None:
    for run in range(n_runs):
        words[run] = keys[starts[run]]


@kernel
def _locate(
    words: Words,
    salts: tuple[np.uint64, np.uint64],
    multipliers: Multipliers,
    n_buckets: np.uint64,
    n_runs: int,
    slots: Words,
) -> None:
    """Hash each run's extra key, source and destination to its cells."""
    for run in range(n_runs):
        source = _mix(words[_at(1, run)] ^ salts[0])
        destination = _mix(words[_at(2, run)] ^ salts[1])
        words[_at(0, run)] += source + destination
        words[_at(1, run)], words[_at(2, run)] = source, destination
    half = np.uint64(32)
    for sketch in range(len(multipliers)):
        for depth, multiplier in enumerate(multipliers[sketch]):
            layer = sketch * len(multipliers[0]) + depth
            for run in range(n_runs):
                hashed = words[_at(sketch, run)] * multiplier >> half
                bucket = hashed * n_buckets >> half
                slots[_at(layer, run)] = np.uint64(layer) * n_buckets + bucket


@kernel
def _count(
    cells: Records,
    multipliers: Multipliers,
    slots: Words,
    n_runs: int,
    moments: Floats,
    powers: Floats,
    sums: Floats,
    slow_decay: float | None,
    threshold: float | None,
    counts: Floats,
) -> None:
    """Add each run to its cells; note each sketch's counts from just before it."""
    n_hashes, last = len(multipliers[0]), np.uint64(_N_POWERS - 1)
    for run in range(n_runs):
        length, growth = moments[_at(LENGTH, run)], moments[_at(GROWTH, run)]
        epoch = np.int64(moments[_at(EPOCH, run)])
        for sketch in range(len(multipliers)):
            current = total = 0.0
            for depth in range(n_hashes):
                cell = cells[slots[_at(sketch * n_hashes + depth, run)]]
                age = np.uint64(epoch - cell.epoch)
                left, merged = powers[min(age, last)], sums[min(age, last)]
                if slow_decay is not None and age > last:
                    left = slow_decay ** float(age)
                    merged = (1.0 - left) / (1.0 - slow_decay)
                a, s = cell.current * left, cell.total
                if threshold is None:
                    cell.total = s + length
                else:
                    grown = s * (growth / cell.frozen)
                    cell.total = s = grown if cell.frozen else s + cell.current * merged
                cell.current, cell.epoch = _add(a, length), epoch
                current = a if depth == 0 or a < current else current
                total = s if depth == 0 or s < total else total
            counts[_at(2 * sketch, run)] = current
            counts[_at(2 * sketch + 1, run)] = total
            if threshold is not None:
                score = _score(
                    current, total, length, moments[_at(TICK, run)], (0.0, 0.0), True
                )
                for depth in range(n_hashes):
                    cell = cells[slots[_at(sketch * n_hashes + depth, run)]]
                    cell.frozen = growth if score >= threshold else 0.0


@kernel
def _write_scores(
    counts: Floats,
    sketches: tuple[int, ...],
    starts: Words,
    n_runs: int,
    moments: Floats,
    threshold: float | None,
    floors: Floors,
    firsts: Floats,
    scores: Floats,
) -> None:
    """Give every row of the runs its largest score among ``sketches``."""

    def largest(run: int, n: float) -> float:
        tick, best = moments[_at(TICK, run)], 0.0
        for k in range(len(sketches)):
            current = counts[_at(2 * k, run)]
            total = counts[_at(2 * k + 1, run)]
            score = _score(current, total, n, tick, floors, threshold is not None)
            best = score if score > best else best
        return best

    for run in range(n_runs):
        firsts[run] = largest(run, 1.0)
    for run in range(n_runs):
        start = starts[run]
        scores[start] = firsts[run]
        for repeat in range(1, np.int64(starts[run + 1] - start)):
            scores[start + np.uint64(repeat)] = largest(run, repeat + 1.0)


def _score_blocks(
    cells: Records,
    clock: Records,
    salts: tuple[np.uint64, np.uint64],
    multipliers: Multipliers,
    n_buckets: np.uint64,
    sources: Integers,
    destinations: Integers,
    extras: Integers | None,
    ticks: Integers,
    first_tick: int,
    powers: Floats,
    sums: Floats,
    slow_decay: float | None,
    threshold: float | None,
    floors: Floors,
    outputs: tuple[tuple[int, ...], ...],
    scores: Floats,
) -> int:
    starts = np.zeros(_BLOCK + 1, np.uint64)
    words = np.empty(3 * _BLOCK, np.uint64)
    slots = np.empty(len(multipliers) * len(multipliers[0]) * _BLOCK, np.uint64)
    moments, counts, firsts = (
        np.empty(4 * _BLOCK),
        np.empty(6 * _BLOCK),
        np.empty(_BLOCK),
    )
    n_late = 0
    while starts[0] < len(ticks):
        n_runs = _find_runs(sources, destinations, extras, ticks, starts)
        n_late += _advance(clock, ticks, first_tick, starts, n_runs, threshold, moments)
        if extras is None:
            words[:n_runs] = 0
        else:
            _gather(extras, starts, n_runs, words)
        _gather(sources, starts, n_runs, words[_BLOCK:])
        _gather(destinations, starts, n_runs, words[2 * _BLOCK :])
        _locate(words, salts, multipliers, n_buckets, n_runs, slots)
        _count(
            cells, multipliers, slots, n_runs, moments,
            powers, sums, slow_decay, threshold, counts,
        )  # fmt: skip
        for column, sketches in enumerate(outputs):
            _write_scores(
                counts[2 * _BLOCK * sketches[0] :], sketches, starts, n_runs, moments,
                threshold, floors, firsts, scores[column],
            )  # fmt: skip
        starts[0] = starts[n_runs]
    return n_late
