"""From tables of a known layout to what ``read_flows`` returns."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils import Bunch

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids.datasets._layouts._common import (
    choose_formulas,
    common_features,
    evaluate,
    inputs,
    name_protocols,
    ways,
)
from sklearn_advnids.datasets._layouts._labels import Labels
from sklearn_advnids.datasets._layouts._layout import (
    COMMON,
    ROLES,
    Layout,
    Sensor,
    as_sensor,
)
from sklearn_advnids.datasets._layouts._recognise import open_known_table
from sklearn_advnids.datasets._layouts._sensors import _payload_byte, all_sensors
from sklearn_advnids.datasets._tables._clean import (
    NEVER_ROWS,
    POSITION,
    clean_parts,
    is_missing,
    shared_columns,
)
from sklearn_advnids.datasets._tables._files import File, Source, open_files
from sklearn_advnids.datasets._tables._parser import Options, Parser
from sklearn_advnids.datasets._tables._parts import Part, Text, regroup, with_progress
from sklearn_advnids.datasets._tables._times import from_seconds
from sklearn_advnids.datasets._tables._values import to_ports

_LABELS = {"label", "attack"}
_EDGES = ["source", "destination", "time"]


def _ids(own: pa.ChunkedArray | None, positions: Any) -> Any:
    """Return the sensor's ids if it gives any, and else the rows' positions."""
    if own is None or own.null_count == len(own):
        return positions
    if pa.types.is_string(own.type):
        return own.to_pandas()
    ids = own.to_pandas(types_mapper={pa.uint64(): pd.UInt64Dtype()}.get)
    if own.null_count:
        return ids
    return ids.to_numpy(np.int64 if ids.max() < 2**63 else np.uint64)


class FlowTables:
    """Reads the headers of all files at once, and their rows when asked."""

    def __init__(
        self,
        sources: list[Source],
        features: str,
        layout: Layout | None,
        benign_label: Any,
        decimal: str | None,
        day_first: bool | None,
    ) -> None:
        schemas = all_sensors() if layout is None else [as_sensor(layout)]
        self.sources, self.options = sources, Options(schemas, decimal, day_first)
        self.is_common = features == "common"
        self.ignored: dict[str, None] = {}
        files: dict[Sensor, str] = {}
        found: list[set[str]] = []
        for file, parser in self._tables():
            files.setdefault(cast(Sensor, parser.schema), file.name)
            found.append(parser.names)
            self.ignored |= dict.fromkeys(parser.ignored)
            if layout and (absent := layout.columns.keys() - parser.names):
                raise ValueError(
                    f"{file.name} lacks {[layout.columns[name] for name in absent]}, "
                    f"of {layout.name}. Its columns are {parser.header}."
                )
        if len(files) > 1:
            kinds = ", ".join(f"{file} is {one.name}" for one, file in files.items())
            raise ValueError(
                f"Files of different layouts can't be joined: {kinds}. Read them "
                "apart; with features='common', pandas.concat joins their data."
            )
        (self.layout,) = files
        has_names = any("attack" in names for names in found)
        self.labels = Labels(self.layout, benign_label, has_names)
        self._choose_columns(found)

    def _choose_columns(self, found: list[set[str]]) -> None:
        """Set the columns to read, and the formulas that they allow."""
        layout, everywhere = self.layout, set.intersection(*found)
        self.constants = {
            name: formula
            for name, formula in layout.constants.items()
            if self.is_common and everywhere.issuperset(inputs(formula, False))
        }
        self.formulas = choose_formulas(layout, {*everywhere, *self.constants})
        wanted = {*layout.features, *ROLES}
        if self.is_common:
            if lacking := [name for name in COMMON if name not in self.formulas]:
                self._refuse(lacking, everywhere)
            formulas = (*self.formulas.values(), *self.constants.values())
            wanted = {*ROLES, *(name for one in formulas for name in inputs(one))}
        wanted.update(layout.helpers)
        # These may be missing for some rows, so it takes only one file to have them.
        optional = {*_LABELS, *layout.helpers, "id"}
        if layout.quirks.omits_unset:
            optional.update(layout.features)
        shared = shared_columns(
            [names & wanted - optional - {"event"} for names in found]
        )
        self.names = shared | optional & wanted
        self.options = self.options._replace(wanted=wanted)

    def _refuse(self, lacking: list[str], present: set[str]) -> None:
        needed: set[str] = set()
        for name in lacking:
            known = {*present, *COMMON[: COMMON.index(name)], *self.layout.constants}
            absent = [
                set(inputs(way, False)) - known for way in ways(self.layout, name)
            ]
            needed |= min(absent, key=lambda columns: len(columns - needed))
        raise ValueError(
            f"{self.sources[0].name} can't give the common features {lacking}: as a "
            f"table of {self.layout.name}, it would need the columns "
            f"{sorted(needed)}. Read it with features='native'."
        )

    def _tables(self) -> Iterator[tuple[File, Parser]]:
        for file in open_files(self.sources):
            parser = open_known_table(file, self.options)
            if parser.schema is _payload_byte.LAYOUT:
                raise ValueError(
                    f"{file.name} is a Payload-Byte table, not a flow table. Read it "
                    "with read_payloads."
                )
            yield file, parser

    def _inspect(self, columns: dict[str, Any]) -> dict[str, float]:
        """Check a file's first rows, and return the constants that they show."""
        counts = COMMON[3:] if self.is_common else ()
        unset = {name for name in self.names if is_missing(columns[name]).all()}
        if lacking := [
            name
            for name in counts
            if unset.intersection(inputs(self.formulas[name], False))
        ]:
            self._refuse(lacking, self.names - unset)
        return {name: evaluate(one, columns) for name, one in self.constants.items()}

    def _parts(self) -> Iterator[Part]:
        n_before = 0
        for file, parser in self._tables():
            constants, n_records = None, 0
            for part in clean_parts(file, parser, self.names):
                columns, n_rows = part.columns, part.n_rows
                if constants is None and n_rows:
                    constants = self._inspect(columns)
                for name in self.constants:
                    columns[name] = np.full(n_rows, (constants or {}).get(name), float)
                if self.layout.mend_times and "time" in columns:
                    columns["time"] = self.layout.mend_times(columns["time"])
                if self.layout.blank_attack and parser.names & _LABELS == {"attack"}:
                    verdicts = pa.array([None, self.layout.blank_attack])
                    columns["label"] = Text(
                        verdicts, columns["attack"].holds(None, "-")
                    )
                columns[POSITION] += n_before
                n_records += n_rows + part.skipped.total()
                self.ignored |= dict.fromkeys(parser.ignored)
                yield part
            n_before += n_records

    def _counted_parts(self, verbose: bool) -> Iterator[Part]:
        """Yield the parts, and then warn of the flows that they lack."""
        lost, n_rows = Counter[str](), 0
        for part in with_progress(self._parts(), verbose):
            lost, n_rows = lost + part.skipped, n_rows + part.n_rows
            yield part
        if lost and not n_rows:
            names = ", ".join(source.name for source in self.sources)
            raise ValueError(
                f"There are no flows in {names}. Records left out: {dict(lost)}."
            )
        for reason in NEVER_ROWS:
            del lost[reason]
        if lost:
            warn(
                f"{lost.total():,} of {lost.total() + n_rows:,} flows were skipped, "
                f"since they can't be read: {dict(lost)}."
            )

    def _has_benign(self) -> bool:
        """Read the files again, as far as their first benign flow."""
        with closing(cast(Any, regroup(self._parts(), 100_000))) as parts:
            return any(
                self.labels.has_benign(part.columns["label"], part.columns["attack"])
                for part in parts
            )

    def _connections(self, columns: dict[str, Any]) -> pd.DataFrame | None:
        if not columns.keys() >= {"source", "destination"}:
            return None
        n_rows = len(columns[POSITION])

        def common(name: str) -> Any:
            formula = self.formulas.get(name)
            return evaluate(formula, columns) if formula else np.full(n_rows, np.nan)

        time, end = columns.get("time"), columns.get("end")
        if time is None:
            time = np.full(n_rows, "NaT", "M8[ns]")
            end = time.copy() if end is None else end
        elif end is None:
            end = time + from_seconds(np.fmax(common("duration"), 0))
        connections = {
            "source": columns["source"],
            "source_port": to_ports(common("source_port")),
            "destination": columns["destination"],
            "destination_port": to_ports(common("destination_port")),
            "protocol": name_protocols(common("protocol")),
            "time": time,
            "end": end,
            "id": _ids(columns["id"], columns[POSITION]),
        }
        return pd.DataFrame(connections, copy=False)

    def _bunch(self, size: int, part: Part) -> Bunch:
        columns = part.columns
        target, attack = self.labels.read(
            columns["label"],
            columns["attack"],
            # Only a full chunk can have more rows after it.
            benign_elsewhere=lambda: part.n_rows == size and self._has_benign(),
        )
        if self.is_common:
            data = common_features(self.formulas, columns)
        else:
            data = {
                name: columns[name] for name in self.layout.features if name in columns
            }
        connections = self._connections(columns)
        edges = None
        if connections is not None and "time" in columns:
            edges = connections.filter(_EDGES)  # pandas copies them when either changes
        return Bunch(
            data=pd.DataFrame(data, copy=False),
            target=target,
            attack=attack,
            edges=edges,
            connections=connections,
            skipped=dict(part.skipped),
            ignored_columns=list(self.ignored),
        )

    def chunks(self, size: int, verbose: bool) -> Iterator[Bunch]:
        """Yield the flows, in chunks of ``size`` rows and then the rest."""
        return map(
            partial(self._bunch, size), regroup(self._counted_parts(verbose), size)
        )
