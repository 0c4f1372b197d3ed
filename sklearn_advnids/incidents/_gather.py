"""Gather overlapping signs into incidents, so that one thing that happened is one."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from sklearn_advnids.incidents._day import OUTBOUND, Day
from sklearn_advnids.incidents._groups import Array, Groups
from sklearn_advnids.incidents._measures import BEACON, FLOOD, MANY, PEERS

_OF_LOOKALIKES = BEACON, MANY, PEERS  # their groups can hold unrelated flows

Sign = Any  # a row of the table of levels, whose score is high enough to matter


@dataclass(eq=False)
class Incident:
    """Some flows of a day, and the signs that single them out."""

    rows: Array
    signs: list[Sign]
    score: float = 0
    parts: list[Sign] = field(default_factory=list)  # signs of a small part of the rows

    @property
    def worst(self) -> Sign:
        """The sign that gives the incident its kind."""
        return max(self.signs, key=lambda sign: sign.score)

    @property
    def kinds(self) -> dict[int, Sign]:
        """The worst sign of each kind, worst first."""
        found: dict[int, Sign] = {}
        for sign in sorted(self.signs, key=lambda sign: -sign.score):
            found.setdefault(sign.kind, sign)
        return found

    @property
    def is_confirmed(self) -> bool:
        """Whether an analyst has confirmed it, or a part of it."""
        return any(sign.is_confirmed for sign in self.signs + self.parts)

    def take(self, other: "Incident") -> None:
        """Add another incident's flows and signs."""
        self.rows = np.concatenate([self.rows, other.rows])
        self.signs += other.signs
        self.parts += other.parts


def gather(day: Day, signs: pd.DataFrame, members: Groups) -> list[Incident]:
    """Return incidents that share no flow, worst first.

    ``members`` has the flows of each sign's ``group``.
    """
    owner = np.full(len(day.flows), -1, np.int32)
    incidents: dict[int, Incident] = {}
    # Accepted signs go first, so that a wider one cannot bring their flows back.
    order = ["is_accepted", "score", "is_conversation", "target"]
    for sign in signs.sort_values(order, ascending=False).itertuples():
        rows = members.rows_of(sign.group)
        if not sign.is_conversation and day.is_fresh[rows].mean() >= 0.5:
            rows = rows[day.is_fresh[rows]]  # the others only happen to look alike
        shared = Counter(owner[rows].tolist())
        n_free = shared.pop(-1, 0)
        holders = [k for k, n in shared.items() if n >= 0.8 * len(rows)]
        if holders:
            holder = incidents[holders[0]]
            is_most = shared[holders[0]] >= max(0.9 * len(holder.rows), 20)
            if is_most and sign.is_conversation and holder.worst.kind in _OF_LOOKALIKES:
                # One conversation is the incident, and all of it if it is new.
                is_free_and_new = (owner[rows] < 0) & day.is_fresh[rows]
                own = rows[(owner[rows] == holders[0]) | is_free_and_new]
                owner[holder.rows] = -1
                holder.rows, owner[own] = own, holders[0]
                sign = _lead_new_peers(holder, sign)
            if 2 * len(rows) >= len(holder.rows):
                if sign.is_conversation or not holder.worst.is_accepted:
                    holder.signs.append(sign)
                continue
            if not sign.is_conversation or holder.kinds.keys() & {sign.kind, FLOOD}:
                holder.parts.append(sign)
                continue
            # One conversation among the holder's does something else, and stands alone.
            found = Incident(rows[owner[rows] == holders[0]], [sign])
            holder.rows = np.setdiff1d(holder.rows, rows, assume_unique=True)
        else:
            # Worse incidents of its kind may lie inside it. They are its pieces if they
            # make up half of it, or are not much worse. Otherwise it only echoes them.
            inside = [
                k
                for k, n in shared.items()
                if 2 * n > len(incidents[k].rows) and sign.kind in incidents[k].kinds
            ]
            is_covered = 2 * sum(shared[k] for k in inside) >= len(rows)
            pieces = [
                k
                for k in inside
                if incidents[k].worst.is_accepted == sign.is_accepted
                and (is_covered or sign.score >= 0.75 * incidents[k].worst.score)
            ]
            if not pieces and (inside or 2 * n_free <= len(rows)):
                continue
            found = Incident(rows[owner[rows] < 0], [sign])
            for k in pieces:
                found.take(incidents.pop(k))
        incidents[sign.Index], owner[found.rows] = found, sign.Index
    by_sign = sorted(incidents.values(), key=lambda one: -one.worst.score)
    return _rank(_join_twins(day, by_sign))


def _lead_new_peers(holder: Incident, sign: Sign) -> Sign:
    """Give a conversation's sign the higher score, since "new peers" says less."""
    if (peers := holder.worst).kind != PEERS:
        return sign
    low, high = sorted([sign.score, peers.score])
    holder.signs = [peers._replace(score=low)]
    return sign._replace(score=high)


def _rank(incidents: list[Incident]) -> list[Incident]:
    """Score incidents by their worst sign and their other kinds, and sort them."""
    for incident in incidents:
        first, *others = (sign.score for sign in incident.kinds.values())
        incident.score = first + 0.3 * sum(others)
    # One more incident of a host that has several worse ones is less news.
    n_worse = Counter[int]()
    for incident in sorted(incidents, key=lambda one: -one.score):
        sign = incident.worst
        incident.score *= max(1 - 0.05 * n_worse[sign.host], 0.7)
        n_worse[sign.host] += not sign.is_accepted
    return sorted(incidents, key=lambda one: -one.score)


def _join_twins(day: Day, incidents: list[Incident]) -> list[Incident]:
    """Join incidents of one kind and service that are one thing.

    Those of one host need the same address or size of flow. Those of several hosts need
    both, and an outside address, as a botnet's have.
    """
    flows, joined = day.flows, []
    earlier: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
    for incident in incidents:
        sign, rows = incident.worst, incident.rows
        sizes = np.log1p([flows.sent[rows], flows.received[rows]]).mean(axis=1)
        address = flows.destination[rows[0]]
        kind = BEACON if sign.kind == MANY else sign.kind  # many calls are often both
        what = kind, sign.is_accepted, day.service[rows[0]]
        lists = [earlier[sign.host, *what]]
        if sign.is_conversation and day.direction[rows[0]] == OUTBOUND:
            lists.append(earlier[address, sign.is_confirmed, *what])
        for twin, its_address, its_sizes in (t for some in lists for t in some[:10]):
            is_alike = np.abs(sizes - its_sizes).max() < 0.25
            is_alike |= address == its_address and sign.host == twin.worst.host
            if is_alike and sign.score >= 0.5 * twin.worst.score:
                twin.take(incident)
                break
        else:
            for some in lists:
                some.append((incident, address, sizes))
            joined.append(incident)
    return joined
