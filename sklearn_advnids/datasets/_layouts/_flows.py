"""From tables of a known layout to what ``read_flows`` returns."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils import Bunch

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids.datasets._layout import COMMON, FOR_PAIRING, KEYS, ROLES, Sensor
from sklearn_advnids.datasets._layouts import _common as common
from sklearn_advnids.datasets._layouts._labels import Labels
from sklearn_advnids.datasets._layouts._pairing import INTERIM, Pairing, last_reports
from sklearn_advnids.datasets._layouts._recognise import open_tables
from sklearn_advnids.datasets._tables import _clean as clean
from sklearn_advnids.datasets._tables import _parts
from sklearn_advnids.datasets._tables._files import Source
from sklearn_advnids.datasets._tables._parser import OTHER_EVENT, TOTALS_ROW, Options
from sklearn_advnids.datasets._tables._parts import Columns, Part, Text, to_categorical
from sklearn_advnids.datasets._tables._times import SECOND, from_seconds
from sklearn_advnids.datasets._tables._values import to_ports

_LABELS = {"label", "attack"}
_PACKETS = {"source_packets", "destination_packets"}
_EDGES = ["source", "destination", "time"]
_ENDS = ("source", "source_port", "destination", "destination_port")
_HOSTS, _PORTS = _ENDS[::2], _ENDS[1::2]
_CONNECTIONS = (*_ENDS, "protocol", "time", "end")
_OF_CONNECTIONS = (*KEYS, "duration")
_DATA = "data."  # before the names of the features, among the other columns


def _ids(ids: Any) -> Any:
    """Return the rows' positions or the sensor's ids, as pandas holds them."""
    if isinstance(ids, np.ndarray):
        return ids
    if ids.type == pa.string():
        return ids.to_pandas()
    ids = ids.to_pandas(types_mapper=lambda _: pd.UInt64Dtype())
    return ids if ids.hasnans or (ids >= 2**63).any() else ids.to_numpy(np.int64)


def _fill_from_others(columns: Columns) -> None:
    """Fill blank addresses and times from the columns that stand in for them."""
    for role in (*_EDGES, "end"):
        other = columns.pop(f"other_{role}", None)
        if other is not None and not clean.is_missing(other).all():
            is_blank = clean.is_missing(columns[role])
            if isinstance(other, Text):  # the unused version of IP has zeros
                is_blank |= columns[role].holds("0.0.0.0")
                is_blank &= ~other.holds(None, "::")
            else:  # and so has a time that the exporter didn't send
                is_blank |= columns[role] == np.datetime64(0, "s")
            columns[role] = _parts.choose(is_blank, other, columns[role])


class FlowTables:
    """Reads the headers of all files at once, and their rows when asked."""

    def __init__(
        self,
        sources: list[Source],
        options: Options,
        features: str,
        benign_label: Any,
        link_header: int | None,
    ) -> None:
        self.sources, self.options = sources, options
        self.is_common = features == "common"
        self.ignored: dict[str, None] = {}
        files: dict[Sensor, str] = {}
        found: list[set[str]] = []
        for file, parser in open_tables(self.sources, self.options):
            self.layout = cast(Sensor, parser.schema)
            files.setdefault(self.layout, file)
            stood_in = {role for role in ROLES if f"other_{role}" in parser.names}
            found.append(parser.names | stood_in)
            self.ignored |= dict.fromkeys(parser.ignored)
            columns = self.layout.columns
            if len(options.schemas) == 1 and (absent := columns.keys() - parser.names):
                raise ValueError(
                    f"{file} lacks {[columns[name] for name in absent]}, of "
                    f"{self.layout.name}. Its columns are {parser.header}."
                )
        if len(files) > 1:
            kinds = ", ".join(f"{file} is {one.name}" for one, file in files.items())
            raise ValueError(
                f"Files of different layouts can't be joined: {kinds}. Read them "
                "apart; with features='common', pandas.concat joins their data."
            )
        has_names = any("attack" in names for names in found)
        self.labels = Labels(self.layout, benign_label, has_names)
        self._plan(found, link_header)

    def _plan(self, found: list[set[str]], link_header: int | None) -> None:
        """Choose the formulas that the files allow, and the columns to read."""
        layout = self.layout
        # These may be missing for some rows, so it takes only one file to have them.
        optional = {*layout.helpers, *_LABELS} | {"id", "event"} & set.union(*found)
        present = set.intersection(*found) | optional & set.union(*found)
        self.needed = COMMON if self.is_common else ()
        names = [*_OF_CONNECTIONS, *(["is_interim"] if "id" in present else [])]
        if layout.one_way:
            self.needed = (*KEYS, "source_packets", "source_bytes", *_EDGES)
            names += [*FOR_PAIRING, *_EDGES]
        if self.needed:
            names += [*COMMON[3:], "link_header"]
        self.constants = {
            name: formula
            for name, formula in layout.constants.items()
            if (self.needed or layout.leave_out)
            and present.issuperset(common.inputs(formula, False))
        }
        known = {*present, *self.constants}
        self.formulas = common.choose_formulas(layout, names, known)
        if self.needed and link_header is not None:
            told = {"link_header": lambda: link_header}
            self.constants, self.formulas = self.constants | told, self.formulas | told
        if lacking := [name for name in self.needed if name not in self.formulas]:
            if layout.one_way or not _PACKETS.issuperset(lacking):
                self._refuse(lacking, present)
            warn(
                f"{self.sources[0].name} doesn't give {lacking}, so these are NaN, and "
                "any link headers that the sensor counted stay in the bytes."
            )
            self.constants |= dict.fromkeys(lacking, lambda: np.nan)
            self.formulas |= {name: name for name in lacking}

        formulas = [*self.formulas.values(), *layout.leave_out.values()]
        used = set().union(*map(common.inputs, [*formulas, *self.constants.values()]))
        native = () if self.is_common else layout.features
        # The counts and ports of a one-way record give way to those of its flow.
        replaced = {*used, *COMMON} if layout.one_way else ()
        self.native = [name for name in native if name not in replaced]
        wanted = {*ROLES, *layout.helpers, *layout.mend_needs, *native, *used}
        if layout.omits_unset:
            optional.update(layout.features)
        shared = clean.shared_columns([names & wanted - optional for names in found])
        self.names = shared | optional & wanted
        self.options = self.options._replace(wanted={*wanted, *layout.row_keys})

    def _refuse(self, lacking: list[str], present: set[str]) -> None:
        needed: set[str] = set()
        for name in lacking:
            known = {*present, *self.layout.constants} | {*COMMON} - {name}
            ways = common.ways(self.layout, name)
            absent = [set(common.inputs(way, False)) - known for way in ways]
            needed |= min(absent, key=lambda columns: len(columns - needed))
        aim, advice = "give the common features", " Read it with features='native'."
        if self.layout.one_way:
            aim, advice = "be paired into flows without", ""
        raise ValueError(
            f"{self.sources[0].name} can't {aim} {lacking}: as a table of "
            f"{self.layout.name}, it would need the columns {sorted(needed)}.{advice}"
        )

    def _inspect(self, file: str, columns: Columns, is_first: bool) -> Columns:
        """Check a file's first rows, and return the constants that they show."""
        unset = {name for name in columns if clean.is_missing(columns[name]).all()}
        needs = {n: common.inputs(self.formulas[n], False) for n in self.needed[3:]}
        if lacking := [name for name in needs if unset.intersection(needs[name])]:
            self._refuse(lacking, self.names - unset)
        if is_first and "time" in columns and self.layout.kind("time") == "time":
            seconds = (columns["time"] - np.datetime64(0, "s")) / SECOND
            if 40_000 < np.fmin.reduce(seconds) <= np.fmax.reduce(seconds) < 50_000:
                raise ValueError(
                    f"{file} has times such as {np.fmin.reduce(seconds)}, which "
                    "may be a spreadsheet's days or seconds since 1970. Write them as "
                    "dates, or add the second at which the log began."
                )
        return {n: common.evaluate(one, columns) for n, one in self.constants.items()}

    def _rows(self) -> Iterator[Part]:
        """Yield the files' rows, with what is known to be wrong in them mended."""
        n_records, n_rows, layout = 0, 0, self.layout
        for file, parser in open_tables(self.sources, self.options):
            constants = dict.fromkeys(self.constants, 0)
            n_before, n_rows_before = n_records, n_rows
            for part in clean.clean_parts(file, parser, self.names):
                columns, skipped = part
                n_records += part.n_rows + skipped.total()
                columns[clean.POSITION] += n_before
                _fill_from_others(columns)
                if n_rows == n_rows_before and part.n_rows:
                    constants = self._inspect(file, columns, is_first=not n_rows)
                n_rows += part.n_rows
                for name, value in constants.items():
                    columns[name] = np.full(part.n_rows, value, float)
                if layout.blank_attack and parser.names & _LABELS == {"attack"}:
                    labels = pa.array([None, layout.blank_attack])
                    columns["label"] = Text(labels, columns["attack"].holds(None, "-"))
                for reason, rule in layout.leave_out.items():
                    if (is_out := np.asarray(common.evaluate(rule, columns))).any():
                        skipped[reason] += int(is_out.sum())
                        columns = _parts.take(columns, np.flatnonzero(~is_out))
                self.ignored |= dict.fromkeys(parser.ignored)
                yield Part(layout.mend(columns), skipped)

    def _derive(self, part: Part) -> Part:
        """Return the columns of the result, under the names that all layouts share."""
        columns, flows = part.columns, Columns()
        for name, formula in self.formulas.items():
            flows[name] = common.evaluate(formula, flows | columns)
        header = flows.pop("link_header", None)
        for side in _HOSTS:
            if header is not None and (name := f"{side}_bytes") in flows:
                packets = np.fmax(flows.get(f"{side}_packets", 0), 0)  # 0 if missing
                flows[name] = flows[name] - header * packets
        unknown = np.full(part.n_rows, np.nan)
        flows = dict.fromkeys(_OF_CONNECTIONS, unknown) | flows
        flows["protocol"] = common.rename(flows["protocol"], common.protocol_name)
        if "observer" in flows:
            flows["observer"] = common.rename(flows["observer"], str)
        kept = (*ROLES.keys() - {"event"}, clean.POSITION)
        flows |= {name: columns[name] for name in kept if name in columns}
        if self.layout.one_way:
            flows["is_malicious"] = self._verdicts(columns) == 1
        flows.setdefault("time", unknown.astype("M8[ns]"))
        if "end" not in flows:
            flows["end"] = flows["time"] + from_seconds(np.fmax(flows["duration"], 0))
        flows |= {_DATA + key: columns[key] for key in self.native if key in columns}
        return Part(flows, part.skipped)

    def _select(self, part: Part) -> Part:
        """Keep only what the result holds, since all of it stays in memory."""
        flows, data = part.columns, Columns()
        if self.needed:
            data = common.common_features(flows)
        if "tcp_flags" in self.formulas and not self.is_common:
            data["tcp_flags"] = flows["tcp_flags"].astype(float)
        kept = {_DATA + name: values for name, values in data.items()}
        kept |= {n: flows[n] for n in flows if n.startswith(_DATA) or n in _LABELS}
        if self.names >= {*_HOSTS}:
            kept |= {name: flows[name] for name in _CONNECTIONS}
            kept |= {name: np.asarray(flows[name], np.float32) for name in _PORTS}
            kept["id"] = flows.get("id", flows[clean.POSITION])
        return Part(kept, part.skipped)

    def _counted(self, parts: Iterable[Part]) -> Iterator[Part]:
        """Yield the parts, and then warn of the flows that they lack."""
        lost, n_rows = Counter[str](), 0
        for part in parts:
            lost, n_rows = lost + part.skipped, n_rows + part.n_rows
            yield part
        if lost and not n_rows:
            names = ", ".join(source.name for source in self.sources)
            warn(f"There are no flows in {names}. Left out: {dict(lost)}.")
        for reason in (OTHER_EVENT, TOTALS_ROW, INTERIM, "not IP"):
            del lost[reason]
        if n_lost := lost.total():
            warn(f"{n_lost:,} of {n_lost + n_rows:,} flows were skipped: {dict(lost)}.")

    def _verdicts(self, rows: Columns) -> Any:
        """Return 1 for malicious rows, 0 for benign ones, and less for the others."""
        labels = map(to_categorical, (rows["label"], rows["attack"]))
        return self.labels.judge(*labels)[0]

    def _bunch(self, size: int, part: Part) -> Bunch:
        columns, connections, edges = part.columns, None, None
        # If asked, this reads the files again, as far as their first benign flow.
        has_benign = (0 in self._verdicts(rows) for rows, _ in self._rows())
        target, attack = self.labels.read(
            columns["label"],
            columns["attack"],
            # Only a full chunk can have more rows after it.
            benign_elsewhere=lambda: part.n_rows == size and any(has_benign),
        )
        if "source" in columns:
            for name in _PORTS:
                columns[name] = to_ports(columns[name])
            ends = {name: columns[name] for name in _CONNECTIONS}
            connections = pd.DataFrame(ends | {"id": _ids(columns["id"])}, copy=False)
            if "time" in self.names:  # pandas copies them when either frame changes
                edges = connections.filter(_EDGES)
        names = [name for name in columns if name.startswith(_DATA)]
        data = {name.removeprefix(_DATA): columns[name] for name in names}
        return Bunch(
            data=pd.DataFrame(data, copy=False),
            target=target,
            attack=attack,
            edges=edges,
            connections=connections,
            skipped=dict(part.skipped),
            ignored_columns=list(self.ignored),
        )

    def chunks(self, size: int, pair: Pairing, verbose: bool) -> Iterator[Bunch]:
        """Yield the flows, in chunks of ``size`` rows and then the rest."""
        rows = _parts.with_progress(self._rows(), verbose)
        parts: Iterable[Part] = map(self._derive, rows)
        if "is_interim" in self.formulas:
            parts = last_reports(parts)
        if self.layout.one_way:
            parts = pair(parts)
        parts = self._counted(map(self._select, parts))
        return map(partial(self._bunch, size), _parts.regroup(parts, size))
