"""The table of incidents over the days that a call covers, each with its reason."""

from dataclasses import dataclass, field
from ipaddress import ip_network
from typing import Any

import numpy as np
import pandas as pd

from sklearn_advnids.incidents._day import INBOUND, Day
from sklearn_advnids.incidents._flows import DAY, SECOND, Flows, as_times
from sklearn_advnids.incidents._gather import Incident
from sklearn_advnids.incidents._groups import Array
from sklearn_advnids.incidents._judge import Judgement
from sklearn_advnids.incidents._measures import (
    BEACON,
    FLOOD,
    KINDS,
    LONG,
    MANY,
    PEERS,
    SCAN,
    TRANSFER,
    longest_call,
)

_COLUMNS = {
    "id": "int64",
    "score": "float64",
    **dict.fromkeys(["kind", "source", "destination", "protocol"], "object"),
    "destination_port": "Int64",
    **dict.fromkeys(["first_time", "last_time", "n_flows", "n_peers"], "int64"),
    **dict.fromkeys(["source_bytes", "destination_bytes"], "float64"),
    **dict.fromkeys(["reason", "rows"], "object"),
}
_SILENCE = 2 * DAY  # after which the same sign raises a new incident

# For the key of each sign that has lately raised an incident, its id and its last time.
Raised = dict[int, tuple[int, int]]

_BYTES = (1, "B"), (1e3, "kB"), (1e6, "MB"), (1e9, "GB"), (1e12, "TB")
_SECONDS = (1, "s"), (60, "min"), (3600, "h"), (86_400, "days")


@dataclass
class _Entry:
    """An incident as it was on its worst day, and its flows on all days."""

    score: float = 0
    kinds: list[int] = field(default_factory=list)
    n_others: int | None = None  # hosts that talk to its destination
    status: str | None = None
    rows: list[Array] = field(default_factory=list)


class Report:
    """The incidents among some flows. One that goes on keeps its id."""

    def __init__(
        self, flows: Flows, raised: Raised, n_raised: int, n_earlier: int = 0
    ) -> None:
        self.flows, self.raised, self.n_raised = flows, dict(raised), n_raised
        self.n_earlier = n_earlier  # the flows that came before this call's X
        self.entries: dict[int, _Entry] = {}
        self.scored: list[tuple[Array, float]] = []  # every incident, raised or not

    def add(
        self,
        judged: Judgement,
        rows: Array,
        least_row: int = 0,
        if_new: tuple[int, float] = (0, 0),
    ) -> None:
        """Add those incidents of a day, at ``rows``, that reach to ``least_row``.

        One that has not been raised before must exceed the row and score ``if_new``.
        """
        ids: set[int] = set()
        for incident in judged.incidents:
            own, score = rows[incident.rows], incident.score
            if incident.is_confirmed:
                score = max(score, 1.01 * judged.threshold)
            elif incident.worst.is_accepted:
                continue
            self.scored.append((own, score))
            signs = incident.signs + incident.parts
            earlier = {
                self.raised[s.target][0] for s in signs if s.target in self.raised
            }
            is_news = own.max() >= if_new[0] and score > if_new[1]
            is_news = is_news or bool(earlier) or incident.is_confirmed
            if score > judged.threshold and own.max() >= least_row and is_news:
                ids.add(number := min(earlier - ids, default=self.n_raised))
                self._remember(incident, number, int(self.flows.time[own].max()))
                entry = self.entries.setdefault(number, _Entry())
                entry.rows.append(own)
                if score > entry.score:
                    entry.score, entry.kinds = score, list(incident.kinds)
                    entry.n_others = _n_others(incident, judged.day)
                    entry.status = _status(incident, judged)
        oldest = judged.day.flows.time.min() - _SILENCE
        self.raised = {k: seen for k, seen in self.raised.items() if seen[1] > oldest}

    def carry_on(self, judged: Judgement, rows: Array) -> None:
        """Add to earlier incidents the flows of a day on which they may be a habit."""
        levels = judged.levels
        levels = levels[levels["target"].isin(np.fromiter(self.raised, np.uint64))]
        for sign in levels[levels["level"] > 0.8 * levels["own"]].itertuples():
            number = self.raised[sign.target][0]
            own = rows[judged.members.rows_of(sign.group)]
            earlier, peers = self.entries[number].rows, self.flows.destination
            if len(own := own[np.isin(peers[own], peers[np.concatenate(earlier)])]):
                earlier.append(own)
                self.raised[sign.target] = number, int(self.flows.time[own].max())

    def _remember(self, incident: Incident, number: int, last_time: int) -> None:
        self.n_raised = max(self.n_raised, number + 1)
        # Only signs of its own kind name it. The others may be of any incident.
        worst = incident.worst
        for sign in incident.signs:
            if sign.kind == worst.kind:
                self.raised[sign.target] = number, last_time
            elif self.raised.get(sign.target, (None,))[0] == number:
                del self.raised[sign.target]

    def table(self, time_type: Any) -> pd.DataFrame:
        """Return the incidents, worst first, with times of the user's type."""
        records = []
        for number, entry in sorted(self.entries.items(), key=lambda e: -e[1].score):
            rows = np.unique(np.concatenate(entry.rows))
            flows = self.flows[rows[self.flows.time[rows].argsort(kind="stable")]]
            record = describe(flows, entry.kinds, entry.n_others, entry.status)
            rows = rows.astype(np.intp) - self.n_earlier
            record["rows"] = rows[rows >= 0]
            records.append(record | {"id": number, "score": -entry.score})
        columns = {
            name: pd.Series([record[name] for record in records], dtype=dtype)
            for name, dtype in _COLUMNS.items()
        }
        for name in "first_time", "last_time":
            columns[name] = as_times(columns[name], time_type)
        return pd.DataFrame(columns)


def _n_others(incident: Incident, day: Day) -> int | None:
    """Count the other hosts that talk to an incident's destination, if that is news."""
    kind, first = incident.worst.kind, incident.rows[0]
    if kind == FLOOD or day.direction[first] == INBOUND:
        return None
    peers = day.flows.destination
    callers = day.source(day.first[peers[day.first] == peers[first]])
    n_others = len(np.setdiff1d(callers, day.source(incident.rows)))
    return None if kind == PEERS and n_others else n_others  # they use other ports


def _status(incident: Incident, judged: Judgement) -> str | None:
    """Say how an incident compares with its host's past."""
    if incident.is_confirmed:
        return "confirmed"
    if not judged.memory.scores.size:
        return None
    is_old = all(s.own for s in incident.signs if s.kind == incident.worst.kind)
    is_old |= judged.day.is_known[incident.rows[0]]
    return "not routine for this host" if is_old else "new for this host"


def describe(
    flows: Flows, kinds: list[int], n_others: int | None, status: str | None
) -> dict[str, Any]:
    """Return the table's fields for an incident's flows, which are in time order."""
    sources = flows.addresses[pd.unique(flows.source)]
    destinations = flows.addresses[pd.unique(flows.destination)]
    source = _only(sources)
    if source is None and kinds[0] != FLOOD and all(":" in s for s in sources):
        networks = {ip_network(f"{s}/64", strict=False) for s in sources[[0, -1]]}
        source = _only(np.array([str(network) for network in networks]))
    clauses = _clauses(flows, kinds, destinations)
    if source is None:
        clauses.append(f"from {_some(sources, 'host')}")
    if n_others is not None and len(destinations) == 1:
        who = count(n_others, "other host") if n_others else "no other host"
        clauses.append(f"{who} talk{'s' * (n_others < 2)} to this address")
    return {
        "kind": KINDS[kinds[0]].name,
        "source": source,
        "destination": _only(destinations),
        "protocol": _only(flows.protocols[np.unique(flows.protocol)]),
        "destination_port": _only(np.unique(flows.port)),
        "first_time": flows.time[0],
        "last_time": flows.time[-1],
        "n_flows": len(flows),
        "n_peers": len(destinations if source else sources),
        "source_bytes": flows.sent.sum(),
        "destination_bytes": flows.received.sum(),
        "reason": "; ".join(filter(None, [*clauses, status])),
    }


def _clauses(flows: Flows, kinds: list[int], destinations: Array) -> list[str]:
    kind, start = kinds[0], (flows.time - flows.time[0]) / SECOND
    size = flows.sent + flows.received
    bulk = size >= (0.01 * size.max() if kind == TRANSFER else 0)
    span = (start + flows.duration)[bulk].max() - start[bulk][0]
    lasted, each = _amount(span, _SECONDS), _amount(np.median(flows.sent), _BYTES)
    is_first_host = (flows.source == flows.source[0]) | (len(destinations) > 1)
    gaps = np.diff(start[is_first_host])
    gaps = gaps[gaps > longest_call(SECOND * span / (len(gaps) + 1)) / SECOND]
    low, gap, high = np.quantile(gaps, [0.25, 0.5, 0.75]) if len(gaps) else (0, 0, 0)
    every = f"{'every' if high < 1.3 * low else 'about every'} {_amount(gap, _SECONDS)}"
    every += ", on and off," * bool(0 < 2.5 * gap * len(gaps) < span)
    sent, received = (_amount(n.sum(), _BYTES) for n in (flows.sent, flows.received))
    traffic, n_flows = f"sent {sent} and received {received}", count(len(flows), "flow")
    peers, where = _some(destinations, "address"), _service(flows)
    said = {
        BEACON: f"{every} for {lasted}, {each} each time",
        TRANSFER: f"{traffic} in {lasted}",
        LONG: f"connected for {lasted}, {traffic}",
        MANY: f"{n_flows} {where} in {lasted}, {each} each",
        SCAN: f"probed {peers} {where} in {lasted}",
        PEERS: f"reached {peers} {where}, which few hosts do; {n_flows} {traffic}",
        FLOOD: f"{n_flows} {where} in {lasted}",
    }
    clauses = [said[MANY if kind == BEACON and len(gaps) < 2 else kind]]
    if kind < SCAN and len(destinations) > 1:
        clauses.append(f"spread over {peers}")
    if BEACON in kinds[1:] and high < 2 * low:
        clauses.append(every.rstrip(","))
    if kind != SCAN and flows.is_probe.mean() > 0.9:
        clauses.append("no data came back")
    return clauses


def _service(flows: Flows) -> str:
    ports, counts = np.unique(flows.port, return_counts=True)
    if not ports.any():
        return f"with protocol {flows.protocols[flows.protocol[0]]}"
    if len(ports) == 1:
        return f"on port {ports[0]}"
    usual = (
        f" (mostly {ports[counts.argmax()]})" if 2 * counts.max() > len(flows) else ""
    )
    return f"on {len(ports):,} ports{usual}"


def _some(names: Array, noun: str) -> str:
    examples = f" ({', '.join(names[:2])}{', ...' * (len(names) > 2)})"
    return count(len(names), noun) + examples * (len(names) > 1)


def _only(values: Array) -> Any:
    return values[0].item() if len(values) == 1 else None


def count(number: int, noun: str) -> str:
    """Return a number with its noun, in the singular or the plural."""
    plural = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def _amount(value: float, units: tuple[tuple[float, str], ...]) -> str:
    size, name = max((u for u in units if value >= 0.9995 * u[0]), default=units[0])
    return f"{round(value / size, 1 if value < 10 * size else 0):,g} {name}"
