"""The table of incidents, over as many days as a call covers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from sklearn_advnids.incidents._day import INBOUND, Day
from sklearn_advnids.incidents._describe import describe
from sklearn_advnids.incidents._flows import DAY, Flows, as_times
from sklearn_advnids.incidents._gather import Incident
from sklearn_advnids.incidents._groups import Array
from sklearn_advnids.incidents._judge import Judgement
from sklearn_advnids.incidents._measures import FLOOD, PEERS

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
        self.scores = np.zeros(len(flows))  # of each flow's incident, raised or not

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
            self.scores[own] = -score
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
