"""A table of flows as points on one scale, and its cells as words."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._saving import Part
from sklearn_advnids._table._cells import Levels, Table
from sklearn_advnids._table._columns import column_names
from sklearn_advnids._table._levels import UNSEEN, spell_level
from sklearn_advnids._vocabulary import plain_name, role_of
from sklearn_advnids.ood._evidence import Array, Points
from sklearn_advnids.preprocessing._flow_leaks import leaking_columns
from sklearn_advnids.stream._context_names import context_phrase, context_window

# Columns of codes, by their plain names, besides the ports and the protocol.
_CODE = re.compile(r"l7proto(col)?|.*tcpflags|icmp.*(type|code)|dnsquerytype")
_PORTS = ("source_port", "destination_port")
_MAX_NAMES = 4096  # of a column's levels, so many are remembered by name
_ROWS_TO_TELL = 100  # fewer rows can look like a row number or an id by chance
_UNIX_TIMES = 9e8, 2.5e9  # seconds, from 1998 to 2049
_LONGEST_LOG = 4e7  # seconds

_OFTEN_MISSING = 0.01  # from this share on, a missing cell is a value like any other
_LARGEST = 1e36  # of what float32 can hold, with room to spare
_CONSTANT = 0.01  # the spread of a constant column: a change of 1% is a deviation

_MISSING, _FIRST_POOL, _FIRST_LEVEL, NEW_PORT = 0, 1, 4, 255  # codes of levels
_N_PORTS = 2**16
_PORT_RANGES = [1024, 32768]  # where registered and ephemeral ports begin
_OWN_CODE_SHARE = 0.0005  # a level that is rarer, or seen under 3 times, is pooled
# A new port is a surprise if few ports were seen, and hardly any of them just once. The
# share of rows with such a port is about that of the later rows with a new one.
_FEW_PORTS, _FEW_SINGLES, _SINGLES_SHARE = 20, 5, 0.02

SELDOM_SEEN = "seldom if ever seen"
_MOST_CELLS = 3
_LEAST_SHARE = 0.25  # of what the strangest cell adds, or a cell goes unmentioned

_LEAST_ROWS = 50
_LEAST_COUNT = 10  # lower counts can look like a tally by chance
# At a steady pace, the counts of a window that is filling rise from each fifth of the
# rows to the next by factors of 3, 1.67, 1.4 and 1.29. These leave room for noise.
_LEAST_RISES = np.array([[1.4], [1.15], [1.1], [1.1]])


class Magnitude(Part, saved_as="flows.Magnitude"):
    """A column of sizes, counts or durations, on a standardized log scale.

    The scale turns linear near zero, at a point set by the column's own small values,
    so the unit of measurement doesn't matter.
    """

    def __init__(self, values: Array) -> None:
        """Learn the scale from a column that has at least one finite value."""
        finite = values[np.isfinite(values)].clip(-_LARGEST, _LARGEST)
        # A signed column has no natural zero. One negative value is a mark, such as -1.
        is_signed = len(np.unique(finite[finite < 0])) > max(len(finite) / 20, 1)
        self.origin = float(np.median(finite)) if is_signed else 0.0
        sizes = np.abs(finite[finite != self.origin] - self.origin)
        share = 0.9 if is_signed else 0.05
        self.unit = float(np.quantile(sizes, share)) if len(sizes) else 1.0
        logs = self._logs(finite)
        self.mean = float(logs.mean(dtype=np.float64))
        self.spread = float(logs.std(dtype=np.float64) if np.ptp(logs) else _CONSTANT)
        self.usual = tuple(np.quantile(finite, [0.05, 0.95], method="nearest").tolist())

        low, high = (np.array([logs.min(), logs.max()]) - self.mean) / self.spread
        far = np.arcsinh(_LARGEST) * 2 / self.spread
        missing = low - 1 if np.isnan(values).mean() >= _OFTEN_MISSING else np.nan
        infinity = high + 1 if np.isposinf(values).any() else far
        minus_infinity = low - 1 if np.isneginf(values).any() else -far
        self.stand_ins = np.array([missing, infinity, minus_infinity])

    def _logs(self, values: Array) -> Points:
        with np.errstate(over="ignore"):
            units = ((values - self.origin) / self.unit).astype(np.float32)
        return np.arcsinh(units.clip(-_LARGEST, _LARGEST, out=units), out=units)

    def encode(self, values: Array) -> Points:
        """Return the cells on the common scale; NaN where a cell is no evidence."""
        points = (self._logs(values) - self.mean) / self.spread
        if not (is_finite := np.isfinite(values)).all():
            odd = values[~is_finite]
            points[~is_finite] = self.stand_ins[(odd > 0) + 2 * (odd < 0)]
        return points

    def spell(self, value: float) -> str:
        """Write a cell as an analyst would: 0.0123, 45.6 or 78,900."""
        if np.isnan(value):
            return "missing"
        return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"

    def is_usual(self, value: float) -> bool:
        """Tell whether a cell is among the middle 90% of the known ones."""
        return self.usual[0] <= value <= self.usual[1]

    def spell_usual(self, values: Array | None = None) -> str:
        """Say what the column holds in most known rows, or among ``values``."""
        known = self.usual if values is None else values
        ends = np.fmin.reduce(known), np.fmax.reduce(known)
        return " to ".join(dict.fromkeys(map(self.spell, ends)))


class HostMeasure(Magnitude, saved_as="flows.HostMeasure"):
    """A column of ``HostContext``, on a scale that is the same on every network.

    Eleven peers are then never far from ten, however steady the ten were in training.
    """

    def __init__(self, values: Array, name: str) -> None:
        super().__init__(values)
        self.name = name

    def encode(self, values: Array) -> Points:
        """Return the log of a count, or a share stretched to weigh about as much."""
        cells = values.clip(0, _LARGEST).astype(np.float32)
        if "unanswered" in self.name:  # one flow in ten is already far from none
            return np.sqrt(cells) * 6
        return np.multiply(cells, 3) if "regularity" in self.name else np.log(cells + 2)


class Nominal(Part, saved_as="flows.Nominal"):
    """A column of names, such as protocols or ports, which are equal or else differ.

    Each common level gets a code. Rare and unseen levels share one, or for ports one
    for each range, so a new level is as strange as rare ones were in training. Where
    few ports were seen, as on a single device, new ports have a code of their own.

    Cells arrive as whole numbers: positions among ``names``, or the numbers that the
    column holds. A negative one is a level without a name.
    """

    def __init__(self, values: Array, names: list[str] | None, is_port: bool) -> None:
        """Choose the levels that get a code of their own."""
        self.names = names
        levels = values[(values >= 0) & (values < _N_PORTS)].astype(np.intp)
        # The last place is for any level beyond those that were seen.
        counts = np.append(np.bincount(levels, minlength=_N_PORTS * is_port), 0)
        common = np.argsort(-counts, kind="stable")[: NEW_PORT - _FIRST_LEVEL]
        common = common[counts[common] >= max(3, _OWN_CODE_SHARE * len(values))]
        self.codes = np.full(len(counts), _FIRST_POOL, dtype=np.uint8)
        if is_port:
            for start in _PORT_RANGES:
                self.codes[start:] += 1
            few = min(_FEW_SINGLES, _SINGLES_SHARE * len(values))
            if np.count_nonzero(counts) <= _FEW_PORTS and np.sum(counts == 1) <= few:
                self.codes[np.flatnonzero(counts[:-1] == 0)] = NEW_PORT
        self.codes[common] = _FIRST_LEVEL + np.arange(len(common))
        self.is_seen: NDArray[np.bool_] = counts > 0
        self.missing = _MISSING if np.isnan(values).mean() >= _OFTEN_MISSING else np.nan
        self.usual = _commonest(values)

    def _places(self, values: Array) -> NDArray[np.intp]:
        is_listed = (values >= 0) & (values < len(self.codes))
        return np.where(is_listed, values, -1).astype(np.intp)

    def encode(self, values: Array) -> Points:
        """Return the cells' codes; NaN where a cell is no evidence."""
        points = self.codes[self._places(values)].astype(np.float32)
        points[np.isnan(values)] = self.missing
        return points

    def spell(self, value: float) -> str:
        """Write a cell."""
        if np.isnan(value):
            return "missing"
        if self.names is None:
            return f"{value:g}"
        return self.names[int(value)] if value >= 0 else "a rare value"

    def is_new(self, value: float) -> bool:
        """Tell whether a cell is a level that training lacked."""
        if np.isnan(value) or (self.names is None and not 0 <= value < _N_PORTS):
            return False  # a mark such as -1 is not remembered
        return not self.is_seen[self._places(np.array(value))]

    def is_usual(self, value: float) -> bool:
        """Tell whether a cell is one of the commonest levels."""
        return value in self.usual

    def spell_usual(self, values: Array | None = None) -> str:
        """Say what the column holds in most known rows, or among ``values``."""
        levels = self.usual if values is None else _commonest(values)
        return " or ".join(map(self.spell, levels))


def _commonest(values: Array) -> Array:
    """Return up to three levels, of which none is ten times as rare as the first."""
    levels, counts = np.unique(values, return_counts=True)
    top = np.argsort(-counts, kind="stable")[:3]
    return levels[top[counts[top] * 10 >= counts.max()]]


class FlowEncoder(Part, saved_as="flows.FlowEncoder"):
    """Chooses the columns to use, and puts each on its scale.

    Attributes
    ----------
    positions : list of int
        Where the columns in use are in the table. The first ``n_own`` describe the
        flow itself, and the rest are ``HostContext``'s.
    columns : list of Magnitude or Nominal
        Their scales.
    ignored : list
        The names or numbers of the addresses, times, ids and labels.
    unfilled : list
        The names of the context columns whose windows are longer than the training.
    """

    def __init__(self, X: Any) -> None:
        """Learn the columns of a checked table."""
        self.names = column_names(X) or list(range(X.shape[1]))
        table = Table.read(X)
        ignored = {at for at, why in leaking_columns(X).items() if why != "engineered"}
        ignored |= {
            at
            for at, name in enumerate(self.names)
            if not (role_of(name) in _PORTS or context_phrase(name))
            and _identifies_rows(table.values[:, at], at in table.levels)
        }
        self.ignored = [self.names[at] for at in sorted(ignored)]
        used = [at for at in range(X.shape[1]) if at not in ignored]
        own = [at for at in used if context_phrase(self.names[at]) is None]
        if not used:
            raise ValueError(
                f"X has only addresses, times, ids or labels: {self.ignored}. Pass the "
                "flows' measurements, or put HostContext before the detector."
            )
        unfilled = unfilled_columns(self.names, table.values)
        if len(unfilled) == len(used):
            raise ValueError(
                "X has only HostContext's counts, and covers less time than their "
                "windows. Fit on a longer period, or shorten the windows."
            )
        self.unfilled = [self.names[at] for at in unfilled]
        self.positions = own + [at for at in used if at not in own + unfilled]
        self.n_own = len(own)

        self.levels: Levels = {}
        for at in self.positions:
            if at in table.levels or not np.isfinite(table.values[:, at]).any():
                self.levels[at] = _levels_to_name(table, at)
        self.columns = [*map(self._new_column, self.positions, self.read(X).T)]

    def _new_column(self, at: int, values: Array) -> Magnitude | Nominal:
        name, role = plain_name(self.names[at]), role_of(self.names[at])
        # Ports that an earlier step has scaled are no longer whole numbers.
        is_port = role in _PORTS and not (np.modf(values)[0] > 0).any()
        if at in self.levels:
            return Nominal(values, list(self.levels[at]), is_port=False)
        if context_phrase(self.names[at]):
            return HostMeasure(values, name)
        if is_port or role == "protocol" or _CODE.fullmatch(name):
            return Nominal(values, None, is_port)
        return Magnitude(values)

    @property
    def is_nominal(self) -> Any:
        """Whether each of the flow's own columns holds names."""
        own = self.columns[: self.n_own]
        return np.array([isinstance(column, Nominal) for column in own], dtype=bool)

    def read(self, X: Any) -> Array:
        """Return the columns in use as numbers, and text as its levels' codes."""
        return Table.read(X, self.levels, self.positions).values

    def encode(self, values: Array) -> Points:
        """Return what :meth:`read` gave as points; NaN where a cell is no evidence."""
        points = np.empty(values.shape, dtype=np.float32, order="F")
        for column, cells, out in zip(self.columns, values.T, points.T, strict=True):
            out[:] = column.encode(np.ascontiguousarray(cells))
        return points

    def describe(
        self, unseen: str, parts: Array, cells: Any, values: Array, similar: Array
    ) -> str:
        """Name the cells that add most to one row's score, and say what is usual.

        ``cells`` are as the user gave them, ``values`` as :meth:`read` gave them, and
        ``similar`` holds the values of the nearest known flows. ``parts`` is what each
        cell adds, and ``unseen`` is what to say of a new level.
        """
        clauses: dict[str, str] = {}
        for at in np.argsort(-parts, kind="stable"):
            if parts[at] <= _LEAST_SHARE * parts.max() or len(clauses) == _MOST_CELLS:
                break
            column, value = self.columns[at], values[at]
            name = str(self.names[self.positions[at]])
            name = f"column {name}" if name.isdigit() else name.strip()
            is_unnamed = self.positions[at] in self.levels and value == UNSEEN
            text = spell_level(cells[at]) if is_unnamed else column.spell(value)
            phrase = context_phrase(name) or ""
            subject = phrase.format(text) if phrase else f"{name} {text}"

            if isinstance(column, Nominal) and column.is_new(value):
                remark = (
                    SELDOM_SEEN if len(column.names or ()) == _MAX_NAMES else unseen
                )
            elif column.is_usual(value) and len(rest := _unlike(value, similar[:, at])):
                remark = f"usually {column.spell_usual(rest)} in similar flows"
            else:
                remark = f"usually {column.spell_usual()}"
            # One clause for a topic, lest the sentence say the same of every window.
            topic = "unanswered" if "unanswered" in phrase else phrase.split(" in ")[0]
            clauses.setdefault(topic or name, f"{subject}, {remark}")
        return "; ".join(clauses.values()) or "nothing unusual"


def _unlike(value: float, known: Array) -> Array:
    """Return the known values on the side of ``value`` where most of them lie."""
    sides = known[known < value], known[known > value], known[np.isnan(known)]
    return max(sides, key=len)


def _levels_to_name(table: Table, at: int) -> dict[str, int]:
    """Return codes for the levels worth remembering, the commonest first."""
    codes, levels = table.values[:, at], table.levels.get(at, {})
    counts = np.bincount(codes[np.isfinite(codes)].astype(np.intp))
    names = sorted(levels, key=lambda name: -counts[levels[name]])
    return {name: code for code, name in enumerate(names[:_MAX_NAMES])}


def _identifies_rows(values: Array, is_text: bool) -> bool:
    """Tell whether a column of any name holds ids, row numbers or Unix times."""
    values = values[np.isfinite(values)]
    if len(values) < _ROWS_TO_TELL:
        return False
    n_distinct = len(np.unique(values))
    if is_text:
        return n_distinct > 0.9 * len(values)
    if n_distinct == len(values) and (values % 1 == 0).all():
        is_dense = values.max() - values.min() < 2 * len(values)
        if is_dense or (np.diff(values) > 0).all():
            return True
    return n_distinct > 1 and any(
        _UNIX_TIMES[0] < values.min() / ticks
        and values.max() / ticks < _UNIX_TIMES[1]
        and np.ptp(values) / ticks < _LONGEST_LOG
        for ticks in (1, 1e3, 1e6, 1e9)
    )


def unfilled_columns(names: list[Any], values: Array) -> list[int]:
    """Return the positions of the context columns that later traffic will outgrow."""
    if len(values) < _LEAST_ROWS:
        return []
    windows: dict[float, list[int]] = defaultdict(list)
    for at, name in enumerate(names):
        if context_phrase(name):
            windows[context_window(name) or np.inf].append(at)
    regularity = windows.pop(np.inf, [])  # it looks back an hour
    longest_first = [windows[seconds] for seconds in sorted(windows, reverse=True)]
    counts = [
        np.fmax(values[:, [at for at in columns if "_flows_" in names[at]]], 1)
        for columns in longest_first
    ]

    unfilled: list[int] = []
    for rank, flows in enumerate(counts):
        shorter = counts[min(rank + 1, len(counts) - 1)]
        if not (flows.size and (_is_tally(flows) or _keeps_rising(flows, shorter))):
            break
        unfilled += longest_first[rank]
    return sorted(unfilled + regularity) if unfilled else []


def _is_tally(flows: Array) -> bool:
    """Tell whether each host's flows count 1, 2, 3 and so on, with none forgotten.

    Then no count is more common than the one below it, in any order of the rows.
    """
    if not _LEAST_COUNT <= flows.max() <= len(flows):
        return False
    tallies = (np.bincount(end.astype(np.intp))[1:] for end in flows.T)
    return all((np.diff(tally) <= 0).all() for tally in tallies)


def _keeps_rising(flows: Array, shorter: Array) -> bool:
    """Tell whether the counts rise throughout, which shows in a sample of rows too."""
    levels = _levels(flows)
    is_rising = (levels[1:] > _LEAST_RISES * levels[:-1]).all(axis=0)
    # Traffic that grows lifts the counts of a shorter window just as much.
    if shorter.shape == flows.shape and (shorter < flows).any():
        ratios = levels / _levels(shorter)
        is_rising &= ratios[-1] > 2 * ratios[0]
    return bool(is_rising.any())


def _levels(flows: Array) -> Array:
    """Return the counts of the busier hosts, in each fifth of the rows."""
    fifths = np.array_split(flows, 5)
    return np.array([np.quantile(fifth, 0.75, axis=0) for fifth in fifths])
