"""What the detector remembers of a network."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_advnids._saving import Part
from sklearn_advnids.incidents._flows import Flows
from sklearn_advnids.incidents._groups import Array, Groups, group, key_of
from sklearn_advnids.incidents._measures import KINDS

FEW_HOSTS = 3  # what so many other hosts do is ordinary
N_CLASSES = 2 * len(KINDS)  # each kind has a scale for outside sources and for ours
N_SCORES = 1000  # of each day, from which the threshold is set
LEAST_SCORE = 0.7  # of an incident, however many are asked for

_FLOOR, _CEILING = 1.6, 3.5  # of the threshold, at ten incidents a day
LIFE = 35  # days for which a habit is kept unless it recurs, so monthly jobs stay known
_TARGET_BITS = np.uint64(2**64 - 2**24)


def habit_keys(targets: Array, hosts: Array) -> Array:
    """Return keys that hold a target in their high bits, and a host in the rest."""
    return targets & _TARGET_BITS | hosts >> np.uint64(40)


def _highest(keys: Array, levels: Array, n: int) -> tuple[Groups, Array, Array]:
    """Return each target's habits, the sum of its ``n`` highest, and the n-th."""
    order = np.argsort(-levels)
    groups = group(keys[order] & _TARGET_BITS, order)
    place = np.arange(len(order)) - groups.starts.repeat(groups.sizes) + 1
    levels = levels[groups.rows]
    return groups, groups.sum(levels * (place <= n)), groups.sum(levels * (place == n))


def of_others(keys: Array, levels: Array, n: int) -> Array:
    """Return the mean level of the ``n`` highest other hosts at each key's target."""
    hosts = group(keys)
    own = np.maximum.reduceat(levels[hosts.rows], hosts.starts)
    targets, total, last = _highest(hosts.keys, own, n + 1)
    return hosts.each((targets.each(total) - np.maximum(own, targets.each(last))) / n)


@dataclass
class Habits(Part, saved_as="habits"):
    """The highest recent level of each key, which is dropped unless it recurs."""

    keys: Array = field(default_factory=lambda: np.zeros(0, np.uint64))  # sorted
    levels: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    lives: Array = field(default_factory=lambda: np.zeros(0, np.int8))  # days left

    def level(self, keys: Array) -> Array:
        """Return the level of each key, or zero."""
        if not len(self.keys):
            return np.zeros(len(keys))
        at = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == keys, self.levels[at], 0)

    def of_network(self, keys: Array) -> Array:
        """Return the mean level of the few highest hosts at each key's target."""
        return self._by_target.level(keys & _TARGET_BITS)

    @cached_property
    def _by_target(self) -> "Habits":
        targets, total, _ = _highest(self.keys, self.levels, FEW_HOSTS)
        return Habits(targets.keys, total / FEW_HOSTS)

    def with_day(
        self, keys: Array, levels: Any, lives: Any, most: int
    ) -> tuple["Habits", int]:
        """Add another day's habits, and count those that did not fit in ``most``."""
        is_kept = self.lives > 1
        same = group(np.append(self.keys[is_kept], keys))
        lives = np.append(self.lives[is_kept] - 1, np.full(len(keys), lives, np.int8))
        each = np.append(self.levels[is_kept], np.full(len(keys), levels, np.float32))
        lives, each = lives[same.rows], each[same.rows]
        levels = np.maximum.reduceat(each, same.starts)
        # Only a level that is nearly as high renews a habit.
        lives[each < 0.9 * levels.repeat(same.sizes)] = 0
        lives = np.maximum.reduceat(lives, same.starts)
        if len(levels) <= most:
            return Habits(same.keys, levels, lives), 0
        # A flood's addresses go first, which are of today alone, and then the oldest.
        worth = np.where((lives == LIFE) & (same.sizes == 1), 0, lives)
        kept = np.sort(np.argpartition(worth, -most)[-most:])
        return Habits(same.keys[kept], levels[kept], lives[kept]), len(levels) - most


@dataclass
class Memory(Part, saved_as="network_memory"):
    """What the days so far have shown of a network."""

    habits: Habits = field(default_factory=Habits)
    conversations: Habits = field(default_factory=Habits)
    # A row for each of the last days: each class's tenth worst host, the highest
    # scores, and how much of the site's life the day showed.
    tenths: Array = field(default_factory=lambda: np.zeros((0, N_CLASSES)))
    scores: Array = field(default_factory=lambda: np.zeros((0, N_SCORES)))
    extents: Array = field(default_factory=lambda: np.zeros(0))


def of_busy_day(days: Array) -> Array:
    """Return values that weekends don't lower, and that an odd day doesn't lift."""
    return np.quantile(days, 0.75, axis=0, method="higher")


def threshold(scores: Array, per_day: float, seen: float = 1) -> float:
    """Return the score that about so many incidents of a day exceed.

    ``seen`` is the share of the day that ``scores`` stand for. The floor keeps a quiet
    network quiet, and the ceiling keeps decoys from raising the threshold.
    """
    place = min(int(per_day * seen), N_SCORES - 1)
    floor, ceiling = np.array([_FLOOR, _CEILING]) * (10 / per_day) ** 0.3
    return max(float(of_busy_day(scores[:, place]).clip(floor, ceiling)), LEAST_SCORE)


def rows_to_keep(flows: Flows, most: int) -> Array:
    """Return the rows that a stream has room for. A flood's go first, then old ones."""
    if len(flows) <= most // 40:
        return np.arange(len(flows))
    pairs = group(key_of(flows.source, 0, flows.destination))
    is_lone = pairs.each(pairs.sizes == 1) & (flows.sent + flows.received < 10**4)
    n_dropped = max(len(flows) - most, is_lone.sum() - most // 40, 0)
    return np.sort(np.lexsort((flows.time, ~is_lone))[n_dropped:])
