"""What is usual in a network, and how far a day's levels exceed it."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sklearn_advnids._saving import Part
from sklearn_advnids.incidents._day import INBOUND, OUTBOUND, Day
from sklearn_advnids.incidents._decisions import Decisions
from sklearn_advnids.incidents._flows import DAY, HOUR, Flows
from sklearn_advnids.incidents._gather import gather
from sklearn_advnids.incidents._groups import Array, Groups, group, key_of
from sklearn_advnids.incidents._measures import CALL_KINDS, KINDS, PEERS, measure

_WEIGHTS = np.array([kind.weight for kind in KINDS])
_TENTH = 2.0  # the score to which a class's tenth worst host is scaled down
_N_DAYS = 14  # from which the scales and the threshold are set
_FIRST_DAY = 0.7  # the share of a first day's scores that is left once it is history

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


class Judgement:
    """One day's incidents, found against a memory and against the day's other hosts."""

    def __init__(
        self, day: Day, memory: Memory, decided: Decisions, per_day: float
    ) -> None:
        self.day, self.memory, self.decided = day, memory, decided
        # A history of a Sunday, of an hour or of other hosts is no guide to this day.
        extents = memory.extents
        self.is_bigger = not extents.size or day.extent > 3 * of_busy_day(extents)
        self.is_guided = not self.is_bigger and 2 * day.n_known_hosts >= day.n_hosts
        self.levels, self.members = measure(day, decided.named)
        is_accepted = self._are_matched(decided.accepted)
        self._find(is_accepted)
        if decided.accepted_if_many:
            self._find(is_accepted | self._of_accepted_rows())
        self.scores = self._ordinary_scores(per_day)
        days = memory.scores if memory.scores.size else self.scores[None]
        self.threshold = threshold(days, per_day)
        own = (
            self.threshold if self.is_guided else threshold(self.scores[None], per_day)
        )
        self._shrink = 0.999 * self.threshold / own if own > self.threshold else 1
        for incident in self.incidents:
            incident.score *= self._shrink

    def early_threshold(self, per_day: float) -> float:
        """Return the score that a stream's incident needs to be raised anew.

        While half of the flows are new, and there is no guide, the worst incidents are
        soon overtaken. To raise them all would make several times ``per_day``.
        """
        if self.is_guided:
            return 0
        time = self.day.flows.time
        seen = np.clip((time.max() - np.median(time)) / (5 * HOUR), 0.32, 1) ** 2
        return self._shrink * threshold(self.scores[None], per_day, seen)

    def _find(self, is_accepted: Array) -> None:
        self._compare(is_accepted)
        self._scale()
        signs = self.levels[self.levels["score"] >= LEAST_SCORE]
        is_high = (signs["score"] > _TENTH) | signs["is_confirmed"]
        signs = signs[is_high | (signs["score"].rank(ascending=False) <= 2 * N_SCORES)]
        self.incidents = gather(self.day, signs, self.members)

    def _of_accepted_rows(self) -> Array:
        """Mark the levels of incidents with many destinations that a row accepts."""
        is_match = self._are_matched(self.decided.accepted_if_many)
        found = np.zeros(len(self.levels), bool)
        for it in self.incidents:
            if is_match[it.worst.Index] and np.ptp(self.day.flows.destination[it.rows]):
                found[[sign.Index for sign in it.signs + it.parts]] = True
        return found & is_match

    def _share(self, is_marked: Array) -> Array:
        """Return the share of each level's flows that are marked."""
        members = self.members
        counts = np.add.reduceat(is_marked[members.rows], members.starts, dtype="i4")
        return (counts / members.sizes)[self.levels["group"]]

    def _directions(self) -> Array:
        return self.day.direction[self.members.first[self.levels["group"]]]

    def _are_matched(self, matches: dict[int | None, Array]) -> Array:
        """Mark the levels whose kind and flows all match a decision."""
        found = np.zeros(len(self.levels), bool)
        for kind, is_match in matches.items():
            is_kind = kind is None or self.levels["kind"].to_numpy() == kind
            found |= is_kind & (self._share(is_match) == 1)
        return found

    def _compare(self, is_accepted: Array) -> None:
        """Find how far each level exceeds the host's past and the other hosts."""
        levels, habits = self.levels, self.memory.habits
        level, usual = levels["level"].to_numpy(), np.zeros(len(levels))
        is_confirmed = self._are_matched(self.decided.confirmed)
        levels["is_confirmed"] = is_confirmed
        levels["is_accepted"] = is_accepted & ~is_confirmed
        levels["excuses"] = ~(levels["is_accepted"] | is_confirmed)
        excusing = level * levels["excuses"].to_numpy()
        # Today's hosts may be a worm's, so it takes more of them than of earlier days'.
        n_others = max(FEW_HOSTS, min(self.day.n_hosts, 100) // 5)
        # Hosts that all keep calling one outside address may be a botnet.
        is_call = levels["is_conversation"] & levels["kind"].isin(CALL_KINDS)
        is_call &= self._directions() == OUTBOUND
        trust = np.where(is_call, 0.3 if self.is_guided else 0.7, 1)
        for name, share in ("like", 0.5), ("target", 1):
            keys = habit_keys(levels[name].to_numpy(), levels["host"].to_numpy())
            levels[name], own = keys, habits.level(keys)
            past = np.maximum(own, habits.of_network(keys)) * ~is_confirmed
            excuse = np.maximum(past, trust * of_others(keys, excusing, n_others))
            usual = np.maximum(usual, share * excuse)
        levels["own"], levels["excess"] = own, (level - usual).clip(0)

    def _scale(self) -> None:
        """Find the scores, in which an excess that is common here counts for less."""
        levels, kind = self.levels, self.levels["kind"].to_numpy()
        classes = 2 * kind + (self._directions() == INBOUND)
        raw = levels["excess"].to_numpy() * _WEIGHTS[kind]
        self.tenths = np.full(N_CLASSES, _TENTH)
        is_high = (raw > _TENTH) & levels["excuses"].to_numpy()
        for number in np.flatnonzero(np.bincount(classes[is_high]) >= 10):
            rows = is_high & (classes == number)
            # One value from each host, so that one host's decoys change no scale.
            worst = pd.Series(raw[rows]).groupby(levels["host"].to_numpy()[rows]).max()
            if len(worst) >= 10:
                self.tenths[number] = worst.nlargest(10).min()
        usual = of_busy_day(self.memory.tenths) if self.is_guided else self.tenths
        scores = raw * _TENTH / usual[classes]
        levels["score"] = np.where(levels["is_named"], LEAST_SCORE, scores)

    def _ordinary_scores(self, per_day: float) -> Array:
        """Return the highest scores, with too few of any host's to set a threshold."""
        scores, n_taken = [], Counter[int]()
        for incident in self.incidents:
            if (sign := incident.worst).excuses and n_taken[sign.host] < 0.7 * per_day:
                n_taken[sign.host] += 1
                scores.append(incident.score)
        return np.append(scores, np.zeros(N_SCORES))[:N_SCORES]

    def learnt(self, most: int) -> tuple[Memory, int]:
        """Return the memory with this day in it, and how many habits did not fit."""
        day, memory, levels, members = self.day, self.memory, self.levels, self.members
        time, is_suspect = day.flows.time, self.decided.is_confirmed.copy()
        for incident in self.incidents:
            is_suspect[incident.rows] |= incident.score > self.threshold
        # A log of some hours shows only a part of what goes on all day.
        span = np.clip(np.ptp(time), 1, DAY)
        lasted = time[members.last] - time[members.first]
        times = np.where(2 * lasted > span, DAY / span, 1)[levels["group"]]
        level = np.log1p(times * np.expm1(levels["level"]))
        # What raised an incident takes a second day to become a habit.
        by_half = np.minimum(level, levels["own"] + levels["level"] / 2)
        level = np.where(self._share(is_suspect) > 0.5, by_half, level)
        # To a first day all peers are new, so their number holds for the next day only.
        lives = np.where((levels["kind"] == PEERS) & (not self.is_guided), 1, LIFE)
        rows = np.flatnonzero(levels["excuses"])
        keys, rows = levels[["target", "like"]].to_numpy()[rows].ravel(), rows.repeat(2)
        habits, n_habits = memory.habits.with_day(keys, level[rows], lives[rows], most)

        is_suspect |= day.flows.is_probe & (day.direction == INBOUND)
        keys = day.keys[~is_suspect[day.first]]
        known, n_known = memory.conversations.with_day(keys, 1, LIFE, most)
        past = memory.tenths, memory.scores, memory.extents
        scores = self.scores * (1 if self.is_guided else _FIRST_DAY)
        rows_by_day = zip(past, (self.tenths, scores, day.extent), strict=True)
        n_kept = 1 if self.is_bigger else _N_DAYS
        days = (np.append(old, [new], axis=0)[-n_kept:] for old, new in rows_by_day)
        return Memory(habits, known, *days), n_habits + n_known
