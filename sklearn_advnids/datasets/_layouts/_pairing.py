"""Making flows of records that each tell only a part of one.

A router or a cloud writes a record for each direction of a flow, and further ones while
it lasts. :class:`Pairing` treats those records as the capture meter treats packets.
Other sensors report a long flow's running totals, of which only the last must count.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids.datasets._layout import COUNTS
from sklearn_advnids.datasets._layouts._common import WITHOUT_PORTS
from sklearn_advnids.datasets._tables import _parts
from sklearn_advnids.datasets._tables._clean import POSITION
from sklearn_advnids.datasets._tables._parts import Columns, Part, join, take
from sklearn_advnids.datasets._tables._times import SECOND, from_seconds

Array = NDArray[Any]

INTERIM = "interim report"
_FIN, _SYN, _RST, _ACK = 1, 2, 4, 16
_ICMP_QUERIES = [8, 0, 13, 14, 128, 129]  # each request, and then its reply
_EPHEMERAL = 32768  # from here on, a port's number says nothing about its role
_SETTLED = 1e6  # a claim to have opened a flow that no other record can outweigh
_N_SHARES = 8  # smaller arrays stay in the cache, and several threads can work
_HOSTS, _PORTS = ("source", "destination"), ("source_port", "destination_port")


def _prepare(part: Part) -> Part:
    """Return records with all that pairing needs to know, whatever the sensor gave."""
    records = part.columns

    def pop(name: str, default: float = 0) -> Array:
        values = np.asarray(records.pop(name, default), float)
        values = np.where(np.isnan(values), default, values)
        return np.broadcast_to(values, len(records[POSITION]))

    rate = np.maximum(pop("sampling_rate"), 1)
    for name in [name for name in COUNTS if name in records]:
        records[name] = pop(name) * rate
    is_icmp = records["protocol"].holds("icmp", "ipv6-icmp")
    icmp_type = pop("icmp_type") * is_icmp
    # In place of ports, ICMP has 0 for queries and their replies, and else its type.
    message = np.where(np.isin(icmp_type, _ICMP_QUERIES), 0, icmp_type)
    no_ports = records["protocol"].matches(WITHOUT_PORTS)  # routers put ESP's SPI there
    for name in _PORTS:
        records[name] = np.where(no_ports, message, pop(name)).astype(np.int32)
    flags = (pop("tcp_flags") * records["protocol"].holds("tcp")).astype(int) & 255
    opens = np.isin(icmp_type, _ICMP_QUERIES[::2]) | (flags & (_SYN | _ACK) == _SYN)
    is_whole = (pop("is_two_way") > 0) | (records.get("destination_packets", 0) > 0)
    # The first packet that was sampled need not be the first that was sent.
    clock_error = np.where((rate > 1) & ~is_whole, np.inf, pop("clock_error"))
    # How strongly a record says that its sender opened the flow.
    claim = np.where(is_whole & np.isfinite(clock_error), _SETTLED, opens)
    claim[(claim < _SETTLED) & is_whole & (records["source_packets"] == 0)] = -_SETTLED
    end = records["time"] + from_seconds(pop("duration", np.nan))
    end = np.where(np.isnat(end), records.get("end", end), end)
    records["end"] = np.fmax(end, records["time"])
    records["tcp_flags"], records["is_whole"] = flags.astype(np.uint8), is_whole
    records["claim"] = claim.astype(np.float32)
    records["clock_error"] = clock_error.astype(np.float32)
    return part


def _changes(values: Array) -> Array:
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def _codes(records: Columns, *names: str) -> Array:
    """Return columns of text, one after the other, as a number for each text."""
    return _parts.concatenate([records[name] for name in names]).codes.astype(np.int64)


def _sort(records: Columns) -> tuple[Columns, Array, Array]:
    """Sort records by their two ends, and then by time.

    Also return a number for each pair of ends, and which of the two is the sender.
    """
    hosts = _codes(records, *_HOSTS)
    ports = np.concatenate([records[name] for name in _PORTS])
    one, other = np.split(hosts << 16 | ports, 2)
    lower = pd.factorize(np.minimum(one, other) << 16 | _codes(records, "protocol"))[0]
    n_ends = int(hosts.max(initial=0)) + 1 << 16
    ends = pd.factorize(lower * n_ends + np.maximum(one, other))[0]
    rows = np.arange(len(ends))
    ends = np.where(records["is_whole"], len(ends) + rows, ends)  # these stay alone
    by_time = np.argsort(records["time"].view(np.int64), kind="stable")
    # With the rank of each record's time below its number, a plain sort does.
    ranked = np.sort(ends[by_time] << 32 | rows)
    order = by_time[ranked & 0xFFFFFFFF]
    return take(records, order), ranked >> 32, (one > other)[order]


def _reopenings(flags: Array, flow: Array, sender: Array) -> Any:
    """Return the records at which a closed TCP connection's ports are used again."""
    closes = flags & (_FIN | _RST) != 0
    rows = np.flatnonzero(flags & _SYN)
    stream = pd.Series(flow[rows] << 32 | sender[rows], rows)
    rows = rows[stream.duplicated(keep=False)]
    n_closed = pd.Series((np.cumsum(closes) - closes)[rows], rows)
    # Both directions and every observer see a new attempt; the first to do so counts.
    attempt = n_closed.groupby(stream).rank(method="dense")
    is_seen = pd.DataFrame({"flow": flow[rows], "attempt": attempt}).duplicated()
    return rows[(attempt > 1) & ~is_seen]


def _replies(records: Columns, flow: Array, way: Array, delay: Array) -> Array:
    """Tell which records go to their flow's opener: by flags, times, and then ports."""
    first = np.flatnonzero(_changes(flow))
    back = way != way[first][flow]
    claim = np.bincount(flow, np.where(back, -records["claim"], records["claim"]))
    head_start = np.full(len(first), np.inf)
    np.minimum.at(head_start, flow[back], delay[back])
    # A record that acknowledges something has a counterpart, whose start is unknown.
    head_start[np.isinf(head_start) & (records["tcp_flags"][first] & _ACK != 0)] = 0
    is_tie = head_start <= records["clock_error"][first]
    ours, theirs = (np.minimum(records[name][first], _EPHEMERAL) for name in _PORTS)
    return back != np.where(claim == 0, is_tie & (ours < theirs), claim < 0)[flow]


def _merge(records: Columns, groups: Array, rows: Array) -> Columns:
    """Return one record of each group, with the times and the flags of them all."""
    merged = take(records, rows)
    for name, extreme in (("time", np.minimum), ("end", np.maximum)):
        extreme.at(merged[name].view(np.int64), groups, records[name].view(np.int64))
    np.bitwise_or.at(merged["tcp_flags"], groups, records["tcp_flags"])
    np.maximum.at(merged["claim"], groups, records["claim"])
    if records["is_malicious"].any():  # a group's first such record gives its labels
        rows = pd.Series(records["is_malicious"]).groupby(groups).idxmax().to_numpy()
        merged |= {n: records[n][rows] for n in ("label", "attack", "is_malicious")}
    return merged


def _to_flows(records: Columns, flow: Array, is_reply: Array) -> Columns:
    """Return each flow as its opener's first record, with the counts of both ways."""
    rows = np.flatnonzero(_changes(flow))
    flows = _parts.turn(_merge(records, flow, rows), is_reply[rows], _HOSTS, _PORTS)
    for unit in ("packets", "bytes"):
        # Of several observers, the one that saw the most gives the count.
        counts = np.zeros(2 * len(rows))
        counts[flow + ~is_reply * len(rows)] = records.get(f"destination_{unit}", 0)
        np.maximum.at(counts, flow + is_reply * len(rows), records[f"source_{unit}"])
        flows[f"source_{unit}"], flows[f"destination_{unit}"] = np.split(counts, 2)
    return flows | {"duration": (flows["end"] - flows["time"]) / SECOND}


class Pairing(NamedTuple):
    """Pairs one-way records into flows. The timeouts are in seconds."""

    idle_timeout: float | None
    active_timeout: float | None
    max_open_flows: int

    def _expiry(self, records: Columns) -> Array:
        idle = np.where(records["protocol"].holds("tcp"), 300.0, 60.0)
        idle[:] = self.idle_timeout or idle
        return records["end"] + from_seconds(idle)

    def _pair(self, records: Columns, recent: float) -> tuple[Columns, Columns]:
        """Return flows, but only the records of those that go on after ``recent``."""
        records, ends, way = _sort(records)
        time, begins = records["time"], _changes(ends)
        expiry = pd.Series(self._expiry(records)).groupby(ends, sort=False).cummax()
        begins[1:] |= time[1:] > expiry.to_numpy()[:-1]
        observer = _codes(records, "observer") if "observer" in records else 0
        flow = np.cumsum(begins) - 1
        begins[_reopenings(records["tcp_flags"], flow, observer << 1 | way)] = True
        flow = np.cumsum(begins) - 1
        delay = np.nan_to_num((time - time[begins][flow]) / SECOND)
        is_reply = _replies(records, flow, way, delay)
        # A long flow goes on in a new row, whose records remember who opened it.
        lap = np.floor(delay / (self.active_timeout or np.inf))
        records["claim"][lap > 0] = np.where(is_reply[lap > 0], -_SETTLED, _SETTLED)
        flow = np.cumsum(begins | _changes(lap)) - 1
        is_open = np.bincount(flow, records[POSITION] > recent) > 0

        # One record stands for all that an observer saw of a way, the opener's first.
        key = (2 * flow + is_reply) << 32 | observer
        _, rows, stream = np.unique(key, return_index=True, return_inverse=True)
        merged = _merge(records, stream, rows)
        for name in ("source_packets", "source_bytes"):
            merged[name] = np.bincount(stream, records[name])
        flows = _to_flows(merged, flow[rows], is_reply[rows])
        held = take(merged, np.flatnonzero(is_open[flow[rows]]))
        return take(flows, np.flatnonzero(~is_open)), held

    def _pair_all(self, records: Columns, recent: float) -> tuple[Columns, list[Any]]:
        """Pair records in threads, in shares that each have both ways of a flow."""
        share = (records["source_port"] + records["destination_port"]) % _N_SHARES

        def pair(number: int) -> tuple[Columns, Columns]:
            return self._pair(take(records, np.flatnonzero(share == number)), recent)

        done, held = zip(*_parts.map_in_threads(pair, range(_N_SHARES)), strict=True)
        flows = join(done)
        return take(flows, np.argsort(flows[POSITION], kind="stable")), list(held)

    def __call__(self, parts: Iterable[Part]) -> Iterator[Part]:
        """Yield flows, holding back those that the latest records belong to."""
        held: list[Columns] = []
        skipped, n_new, n_early = Counter[str](), 0, 0
        for part in _parts.map_in_threads(_prepare, parts):
            if n_new >= 2 * self.max_open_flows:
                records = join(held)
                recent = records[POSITION][-self.max_open_flows - 1]
                flows, held = self._pair_all(records, recent)
                is_early = self._expiry(flows) > records["time"][-1]
                n_new, n_early = 0, n_early + np.sum(is_early & ~flows["is_whole"])
                yield Part(flows, Counter())
            held.append(part.columns)
            skipped, n_new = skipped + part.skipped, n_new + part.n_rows
        yield Part(flows := self._pair_all(join(held), np.inf)[0], skipped)
        is_acked = (flows["tcp_flags"] & _ACK > 0) & np.isfinite(flows["clock_error"])
        if is_acked.sum() > 1 and not np.any(flows[COUNTS[0]] * flows[COUNTS[1]]):
            warn("No flow has its reply. Export both ways, without nfdump's -b or -B.")
        if n_early:
            warn(
                f"{n_early:,} flows were written out before their timeout, to stay "
                f"within max_open_flows={self.max_open_flows:,}. No record is lost, "
                "but a reply that came later is a flow of its own."
            )


def last_reports(parts: Iterable[Part]) -> Iterator[Part]:
    """Leave out each interim report of a flow that a later report replaces."""
    held: list[Columns] = []
    ended = []  # the ids of flows long enough to have reports in a file yet to come
    for columns, skipped in parts:
        is_interim = columns.pop("is_interim")
        final = take(columns, np.flatnonzero(~is_interim))
        ended.append(final["id"].filter(final["end"] - final["time"] >= 60 * SECOND))
        reports = join([*held, take(columns, np.flatnonzero(is_interim))])
        is_old = reports["id"].to_pandas().duplicated(keep="last").to_numpy()
        is_old = is_old | np.asarray(pc.is_in(reports["id"], final["id"]))
        held = [take(reports, np.flatnonzero(~is_old))]
        yield Part(final, skipped + Counter({INTERIM: int(is_old.sum())}))
    is_old = np.asarray(pc.is_in(held[0]["id"], pa.concat_arrays(ended)))
    unfinished = take(held[0], np.flatnonzero(~is_old))
    yield Part(unfinished, +Counter({INTERIM: int(is_old.sum())}))
