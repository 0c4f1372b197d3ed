"""A day of flows, with what the measures need to know of each."""

from collections.abc import Callable, Iterator
from copy import copy

import numpy as np
import pandas as pd

from sklearn_advnids.incidents._flows import DAY, HOUR, Flows, Hosts
from sklearn_advnids.incidents._groups import Array, Groups, group, key_of, text_keys
from sklearn_advnids.stream._times import time_order

OUTBOUND, INTERNAL, INBOUND = range(3)

_DYNAMIC_PORTS = 32768
_BLOCK_FLOWS = 300_000
_MARKS = "is_chatter", "is_known", "is_fresh", "is_first"


def latest(times: Array) -> int:
    """Return the last time, but for a few that a broken clock has put days ahead."""
    n_last = max(10, len(times) // 100)
    if len(times) <= 2 * n_last:
        return int(times.max())
    last = np.sort(np.partition(times, -n_last)[-n_last:])
    return int(last[np.append(np.diff(last) > DAY, True).argmax()])


def split_days(times: Array, is_stream: bool = False) -> list[Array]:
    """Return the rows of each 24 hours, earliest first, counting back from the last.

    Outside a stream, a few hours that are left at the start join the first day.
    """
    if not len(times):
        return []
    ages = ((now := latest(times)) - times) // DAY
    oldest = None if is_stream else max(round((now - int(times.min())) / DAY) - 1, 0)
    ages = ages.clip(0, oldest).astype(np.int32)
    order = (-ages).argsort(kind="stable").astype(np.int32)
    return np.split(order, np.flatnonzero(np.diff(ages[order])) + 1)


class Day:
    """About a day of flows. A conversation is one source's with an address and service.

    ``is_known`` tells by their keys which conversations there have been before.
    """

    rows: Array

    def __init__(
        self,
        flows: Flows,
        hosts: Hosts,
        is_local: Array,
        is_known: Callable[[Array], Array],
        is_confirmed: Array,
    ) -> None:
        self.flows, self.hosts = flows, hosts
        self.all = np.arange(len(flows), dtype=np.int32)
        to_local, from_local = is_local[flows.destination], is_local[flows.source]
        self.direction = to_local * np.int8(INBOUND) - (to_local & from_local)
        # An outside IPv6 host can take any address of its /64, and so has one that uses
        # each address for a few flows only.
        n_flows = np.bincount(flows.source, minlength=len(is_local))
        is_roaming = (hosts.high > 0) & (~is_local | (n_flows < 5))
        self.senders = np.where(is_roaming, key_of(hosts.high), hosts.keys)
        # Dynamic ports that answer are one service, as the data ports of FTP are.
        port = np.where(flows.is_probe, flows.port, flows.port.clip(max=_DYNAMIC_PORTS))
        self.service = text_keys(flows.protocols).astype(np.uint32)[flows.protocol]
        self.service += 3 * port.astype(np.uint32) + self.direction.view(np.uint8)
        # Chatter is broadcasts, time queries, and ICMP's errors, which meters log as
        # flows to the outside host that caused them.
        is_error = flows.is_probe & (~is_local & (n_flows > 0))[flows.destination]
        self.is_chatter = hosts.are_many()[flows.destination] | is_error & (port == 0)
        self.is_chatter |= (port == 123) & (flows.sent < 500) & (flows.received < 500)

        is_own = (self.direction != INBOUND) & ~flows.is_probe
        own_flows = np.bincount(flows.source[is_own])
        self.n_hosts = int(np.count_nonzero(own_flows))
        # How much of the site's life the day shows, which no one host can swell.
        hours = np.clip(np.ptp(flows.time) / HOUR, 1, 24)
        self.extent = (1 + np.log1p(own_flows).sum()) * hours

        self.is_known, self.is_first = np.zeros((2, len(flows)), bool)
        keys, firsts = [], []
        for rows in self._blocks():
            talks = self.of_sources(self._in_time_order(rows), self.contact)
            self.is_known[talks.rows] = is_known(talks.keys).repeat(talks.sizes)
            keys.append(talks.keys)
            firsts.append(talks.first)
        self.keys, self.first = np.concatenate(keys), np.concatenate(firsts)
        self.is_first[self.first] = True
        self.is_known &= ~is_confirmed
        known_hosts = flows.source[is_own & self.is_known & self.is_first]
        self.n_known_hosts = len(np.unique(known_hosts))
        # Among a few flows with no history, every peer would look new and rare.
        self.background = 1 if self.is_known.any() else min(len(flows) / 1000, 1)
        # A flow is fresh if its conversation is new, and few hosts have one like it.
        users = group(self.contact(self.first))
        popular = users.keys[users.sizes > max(3, 0.1 * self.n_hosts)]
        self.is_fresh = ~self.is_known
        for rows in self._blocks():
            rows = rows[self.is_fresh[rows] & ~flows.is_probe[rows]]
            self.is_fresh[rows] = ~pd.Index(self.contact(rows)).isin(popular)

    def source(self, rows: Array) -> Array:
        """Return the key of each row's source."""
        return self.senders[self.flows.source[rows]]

    def destination(self, rows: Array) -> Array:
        """Return the key of each row's destination."""
        return self.hosts.keys[self.flows.destination[rows]]

    def contact(self, rows: Array) -> Array:
        """Return a key for each row's destination and service."""
        return key_of(self.service[rows], self.destination(rows))

    def of_sources(self, rows: Array, target: Callable[[Array], Array]) -> Groups:
        """Group some rows by their source and a ``target``."""
        return group(key_of(self.source(rows), target(rows)), rows)

    def parts(self) -> Iterator["Day"]:
        """Yield the flows of some sources at a time, which bounds the memory in use."""
        return (self.part(rows) for rows in self._blocks() if len(rows))

    def part(self, rows: Array) -> "Day":
        """Return some flows in time order, with their places in the day as ``rows``."""
        part = copy(self)
        part.rows = rows = self._in_time_order(rows)
        for name in "flows", "direction", "service", *_MARKS:
            setattr(part, name, getattr(self, name)[rows])
        part.all = self.all[: len(rows)]
        return part

    def _in_time_order(self, rows: Array) -> Array:
        order = time_order(self.flows.time[rows]) if len(rows) else None
        return rows if order is None else rows[order]

    def _blocks(self) -> Iterator[Array]:
        n_blocks = len(self.all) // _BLOCK_FLOWS + 1
        block = ((self.senders >> 32) % n_blocks).astype(np.uint16)[self.flows.source]
        return (self.all[block == number] for number in range(n_blocks))
