"""What each host did in a day, as measures of groups of its flows."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sklearn_advnids.incidents._day import INBOUND, OUTBOUND, Day
from sklearn_advnids.incidents._flows import HOUR, SECOND
from sklearn_advnids.incidents._groups import Array, Groups, group, key_of


class Kind(NamedTuple):
    """A kind of incident, and the measure behind it."""

    name: str
    unit: float  # an amount that is nothing to speak of
    weight: float  # of an excess in this measure, beside the others


BEACON, TRANSFER, LONG, MANY, SCAN, PEERS, FLOOD = range(7)
CALL_KINDS = [BEACON, LONG, MANY]  # the ways to keep in touch with one address
KINDS = (
    Kind("beacon", 3, 2.0),  # half hours with calls, in full if the calls are regular
    Kind("transfer", 2e6, 1.1),  # bytes
    Kind("long connection", 3600, 2.2),  # seconds
    Kind("many flows", 60, 1.1),  # flows
    Kind("scan", 3, 1.6),  # addresses and ports that gave nothing back
    Kind("new peers", 0.3, 1.5),  # addresses that are new to the host, and not popular
    Kind("flood", 20, 1.5),  # sources that are new to the host
)

_NOTABLE = 0.5  # a lower level neither raises an incident nor excuses one
_LONG_FLOW = 1200  # seconds, which is less than the pieces that meters cut
_HEAVY_FLOW = 20_000  # bytes
_DOWNLOAD = np.array([0, 0.1, 1], np.float32)  # what it counts for, by direction
_CHATTER = 0.1  # what chatter counts for, since every host repeats it


class Measure(NamedTuple):
    """Amounts of one or two kinds for each of some groups of flows."""

    groups: Groups
    amounts: dict[int, Array]
    target: Callable[[Array], Array]  # gives the key of what a flow's host did it to
    like: Array | None = None  # for conversations, a key that those like each share


def measure(day: Day, named: dict[int | None, Array]) -> tuple[pd.DataFrame, Groups]:
    """Return a table of the day's notable levels, and the groups of flows behind them.

    A level is log(1 + amount / unit), so the difference of two says how many times more
    one host did. ``named`` marks, for some kinds, flows that are sure to get a level.
    """
    table, rows, sizes, n_groups = defaultdict(list), [], [], 0
    for part, number, (groups, amounts, target, like) in _all_measures(day, named):
        is_chatter = 2 * groups.sum(part.is_chatter[groups.rows]) > groups.sizes
        worth = np.where(is_chatter, _CHATTER, 1)
        levels = {k: np.log1p(worth * a / KINDS[k].unit) for k, a in amounts.items()}
        is_kept = np.max(list(levels.values()), axis=0) > _NOTABLE
        for kind, level in levels.items():
            first = groups.first[is_notable := level > _NOTABLE]
            columns = {
                "group": n_groups + np.flatnonzero(is_notable[is_kept]),
                "kind": np.int8(kind),
                "is_conversation": like is not None,
                "is_named": number < 0,
                "level": level[is_notable],
                "host": (part.destination if kind == FLOOD else part.source)(first),
                "target": key_of(number, kind, target(first)),
                "like": key_of(
                    number, ~kind, target(first) if like is None else like[is_notable]
                ),
            }
            for name, values in columns.items():
                table[name].append(np.broadcast_to(values, len(first)))
        rows.append(part.rows[groups.rows[is_kept.repeat(groups.sizes)]])
        sizes.append(groups.sizes[is_kept])
        n_groups += len(sizes[-1])
    members = Groups(np.arange(n_groups), np.concatenate(sizes), np.concatenate(rows))
    return pd.DataFrame({name: np.concatenate(table[name]) for name in table}), members


def _all_measures(
    day: Day, named: dict[int | None, Array]
) -> Iterator[tuple[Day, int, Measure]]:
    """Yield each measure with the flows that it groups, and with its number."""
    for part in day.parts():
        yield from ((part, *each) for each in enumerate(_of_sources(part)))
    # A stranger is outside, or talks to nothing else.
    n_talks = np.bincount(day.flows.source[day.first], minlength=len(day.senders))
    is_stranger = (day.direction == INBOUND) | (n_talks == 1)[day.flows.source]
    part = day.part(day.all[is_stranger & ~day.is_known])
    yield from ((part, *each) for each in enumerate(_of_strangers(part)))
    for kind, is_named in named.items():
        part, kind = day.part(day.all[is_named]), MANY if kind is None else kind
        groups = part.of_sources(part.all, part.contact)
        amount = np.full(len(groups.keys), 100 * KINDS[kind].unit)
        yield part, -1, Measure(groups, {kind: amount}, part.contact, groups.keys)


def _of_sources(day: Day) -> Iterator[Measure]:
    flows, service, is_fresh = day.flows, day.service, day.is_fresh
    talks = day.of_sources(day.all, day.contact)
    is_repeated = talks.each(talks.sizes >= 20)

    # Rhythm and number: of a conversation, then of flows of one size wherever they go.
    size, reply = np.log2([flows.sent + 1, flows.received + 1], dtype=np.float32)
    groups = talks.where(talks.sizes >= 4)
    is_outbound = day.direction[groups.first] == OUTBOUND
    worth = np.where(is_outbound, 1, 3)  # browsers open many flows to the outside
    amounts = {BEACON: _rhythm(flows.time, groups, size), MANY: worth * groups.sizes}
    like = key_of(service[groups.first], groups.sum(size[groups.rows]) // groups.sizes)
    yield Measure(groups, amounts, day.contact, like)
    rows = day.all[~flows.is_probe | is_repeated]
    for shift in 0, 0.5:  # a size on an edge of one grid is in a cell of the other
        cells = key_of(service, *((s + shift).astype(np.int8) for s in (size, reply)))
        groups = day.of_sources(rows, cells.take)
        groups = groups.where(groups.sizes >= 6)
        amounts = {BEACON: _rhythm(flows.time, groups), MANY: groups.sizes}
        yield Measure(groups, amounts, cells.take)

    # Bytes, less acknowledgements. Only a download by an outsider counts in full.
    fetched = (flows.received - 10 * flows.sent) * _DOWNLOAD[day.direction]
    moved = np.maximum(flows.sent - 0.1 * flows.received, fetched)
    heavy = day.all[moved > _HEAVY_FLOW]
    groups = day.of_sources(heavy, day.contact)
    amounts = {TRANSFER: groups.sum(moved[groups.rows])}
    yield Measure(groups, amounts, day.contact, service[groups.first])
    of_talk = np.zeros(len(flows), np.float32)
    of_talk[groups.rows] = amounts[TRANSFER].repeat(groups.sizes)
    groups = day.of_sources(heavy[is_fresh[heavy]], service.take)
    most = np.maximum.reduceat(of_talk[groups.rows], groups.starts).repeat(groups.sizes)
    shares = groups.rows[of_talk[groups.rows] > 0.02 * most]  # the rest is unrelated
    groups = day.of_sources(shares, service.take)
    yield Measure(groups, {TRANSFER: groups.sum(moved[groups.rows])}, service.take)

    # The time for which a connection is open. It goes with the attempts that it took.
    is_long = flows.duration >= _LONG_FLOW
    rows = talks.where(talks.sum(is_long[talks.rows]) > 0).rows
    groups = day.of_sources(rows[(is_long | flows.is_probe)[rows]], day.contact)
    start, duration = flows.time[groups.rows] / SECOND, flows.duration[groups.rows]
    span = np.maximum.reduceat(start + duration, groups.starts) - start[groups.starts]
    amounts = {LONG: np.minimum(groups.sum(duration), span)}
    yield Measure(groups, amounts, day.contact, service[groups.first])

    # Fresh conversations: probes of a port, of an address or of anything, then all.
    fresh = day.all[is_fresh & ~day.is_chatter]
    probes = fresh[(flows.is_probe & ~is_repeated)[fresh]]
    for target in service.take, day.destination, day.direction.take:
        groups = day.of_sources(probes, target)
        yield Measure(groups, {SCAN: groups.sum(day.is_first[groups.rows])}, target)
    groups = day.of_sources(fresh, service.take)
    total = groups.sum((day.is_first * np.where(flows.is_probe, 0.1, 1))[groups.rows])
    is_outbound = day.direction[groups.first] == OUTBOUND  # where peers come and go
    total = np.where(is_outbound, np.minimum(total, total**0.4), total)
    yield Measure(groups, {PEERS: total * day.background}, service.take)


def _of_strangers(day: Day) -> Iterator[Measure]:
    """Count the sources that a service gets: in the day, and in an unusual hour."""
    talks = day.of_sources(day.all, day.contact)
    worth = talks.each(talks.sizes**-0.5)  # so a source of 100 flows counts as ten
    groups = group(day.contact(day.all))
    total = groups.sum(worth[groups.rows])
    # Any public port gets a steady drip of probes, so those count half.
    probes = groups.sum((worth * day.flows.is_probe)[groups.rows])
    yield Measure(groups, {FLOOD: total / 2 - probes / 4}, day.service.take)
    arrival = talks.each(day.flows.time[talks.first] // HOUR)
    hours = group(key_of(day.contact(day.all), arrival))
    surplus = hours.sum(worth[hours.rows]) - groups.each(total / 12)[hours.first]
    yield Measure(hours, {FLOOD: surplus.clip(0)}, day.service.take)


def longest_call(mean_gap: Any) -> Any:
    """Return the gap, in nanoseconds, up to which flows are parts of one call."""
    return np.clip(mean_gap / 20, 3 * SECOND, 60 * SECOND)


def _rhythm(time: Array, groups: Groups, size: Array | None = None) -> Array:
    """Return the half hours in which each group has flows, weighted by their sameness.

    A machine leaves about the same gap between its calls, and sends about the same
    ``size`` each time.
    """
    mean_gap = (time[groups.last] - time[groups.first]) / groups.sizes
    time = time[groups.rows]
    is_call = np.diff(time, prepend=0) > longest_call(mean_gap).repeat(groups.sizes)
    is_call[groups.starts] = True
    calls = Groups(groups.keys, groups.sum(is_call).astype(int), time[is_call])
    gaps = np.diff(calls.rows, prepend=0).astype(np.float32)
    gaps[calls.starts] = np.inf
    before = np.roll(gaps, 1)
    ratios = np.minimum(gaps, before).clip(max=1e20) / np.maximum(gaps, before)
    # Of two random gaps the shorter is 0.39 of the longer, give or take this much.
    # Groups by size are many, so more of them are regular by chance.
    by_chance = 0.43 + (0.8 if size is None else 0.5) / np.sqrt(calls.sizes)
    mean_ratio = (calls.sum(ratios) + 0.39) / (calls.sizes - 1).clip(1)
    regularity = ((mean_ratio - by_chance) / 0.27).clip(0, 1)
    is_new_slot = np.diff(calls.rows // (HOUR // 2), prepend=0) != 0
    is_new_slot[calls.starts] = True
    slots = calls.sum(is_new_slot)
    brief_but_fast = regularity * np.cbrt(slots * calls.sizes)
    slots = np.maximum(slots, brief_but_fast)
    if size is None:
        return slots * (0.05 + 0.75 * regularity)
    is_same = np.abs(np.diff(size[groups.rows], prepend=0)) < 0.25
    is_same[groups.starts] = False
    return slots * (0.05 + 0.65 * regularity + 0.3 * groups.sum(is_same) / groups.sizes)
