"""Reading flow tables and sensor logs."""

from collections.abc import Iterator
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from sklearn_advnids._estimator._sklearn import Interval, StrOptions, validate_params
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids.datasets._layouts._labels import (
    UNKNOWN,
    Speller,
    read_labels,
)
from sklearn_advnids.datasets._layouts._layout import PAYLOAD_BYTE, Layout
from sklearn_advnids.datasets._tables._clean import (
    Options,
    clean_parts,
    common_columns,
    open_table,
)
from sklearn_advnids.datasets._tables._files import (
    CAPTURE,
    PATHS_CONSTRAINT,
    File,
    FileError,
    Paths,
    blaming,
    list_paths,
    open_files,
)
from sklearn_advnids.datasets._tables._parts import Part, regroup
from sklearn_advnids.datasets._tables._table import Table
from sklearn_advnids.datasets._tables._times import from_seconds
from sklearn_advnids.datasets._tables._values import PROTOCOLS, to_ports

_CONSTRAINTS = {
    "path_or_paths": PATHS_CONSTRAINT,
    "decimal": [StrOptions({".", ","}), None],
    "day_first": ["boolean", None],
}


class _FlowReader:
    """Reads the headers of all files at once, and their rows when asked."""

    def __init__(self, paths: list[Path], options: Options) -> None:
        self.paths, self.options, self.speller = paths, options, Speller()
        layouts: dict[str, str] = {}
        names: list[set[str]] = []
        self.ignored: dict[str, None] = {}
        for file, table in self._tables():
            self.layout: Layout = table.layout
            layouts.setdefault(table.layout.name, file.name)
            always = table.layout.features if table.layout.sensor else ()
            names.append({*table.positions, *always} - {"event"})
            self.ignored |= dict.fromkeys(table.ignored)
        if len(layouts) > 1:
            found = ", ".join(f"{file} is {name}" for name, file in layouts.items())
            raise ValueError(f"Files of different layouts can't be joined: {found}.")
        self.names = common_columns(names)

    def _tables(self) -> Iterator[tuple[File, Table]]:
        for file in open_files(self.paths):
            with blaming(file.name):
                if file.kind == CAPTURE:
                    raise FileError(
                        "is a packet capture, not a flow table. Read it with "
                        "read_payloads, or make a conn log of it with Zeek."
                    )
                table = open_table(file, self.options)
                if table.layout is PAYLOAD_BYTE:
                    raise FileError(
                        "is a Payload-Byte table, not a flow table. Read it with "
                        "read_payloads."
                    )
            yield file, table

    def parts(self) -> Iterator[Part]:
        for file, table in self._tables():
            for columns, skipped in clean_parts(file, table, self.options):
                yield Part({name: columns[name] for name in self.names}, skipped)

    def _labels(self, columns: dict[str, Any]) -> tuple[Any, Any]:
        verdict, attack = read_labels(
            columns.get("label"),
            columns.get("attack"),
            self.layout.blank_attack,
            self.speller,
        )
        if verdict is None:
            return None, None
        if n_unknown := np.count_nonzero(verdict < 0):
            warn(
                f"{n_unknown} of {len(verdict)} flows are labelled neither benign nor "
                f"malicious. Their target is 0 and their attack is {UNKNOWN!r}; leave "
                "them out before training or scoring.",
            )
        return (verdict == 1).astype(np.int64), attack

    def _connections(self, columns: dict[str, Any]) -> pd.DataFrame | None:
        needed = {"source", "destination", "time", *self.layout.five_tuple}
        if not columns.keys() >= needed:
            return None
        source_port, destination_port, protocol = map(
            columns.__getitem__, self.layout.five_tuple
        )
        if isinstance(protocol, np.ndarray):
            protocol = pd.Categorical(protocol).rename_categories(
                lambda number: PROTOCOLS.get(number, str(number).removesuffix(".0"))
            )
        end = columns.get("end")
        if end is None:
            name, unit = self.layout.duration
            seconds = np.fmax(columns.get(name, 0.0) * unit, 0)
            end = columns["time"] + from_seconds(seconds)
        connections = {
            "source": columns["source"],
            "source_port": to_ports(source_port),
            "destination": columns["destination"],
            "destination_port": to_ports(destination_port),
            "protocol": protocol.copy(),
            "time": columns["time"],
            "end": end,
        }
        return pd.DataFrame(connections, copy=False)

    def bunch(self, part: Part) -> Bunch:
        columns = part.columns
        if part.skipped and not part.n_rows:
            raise ValueError(
                f"There are no flows in {', '.join(map(str, self.paths))}. Records "
                f"left out: {dict(part.skipped)}."
            )
        target, attack = self._labels(columns)
        features = [name for name in self.layout.features if name in columns]
        edges = {name: columns.get(name) for name in ("source", "destination", "time")}
        return Bunch(
            data=pd.DataFrame({name: columns[name] for name in features}, copy=False),
            target=target,
            attack=attack,
            edges=pd.DataFrame(edges) if columns.keys() >= edges.keys() else None,
            connections=self._connections(columns),
            skipped=dict(part.skipped),
            ignored_columns=list(self.ignored),
        )


@validate_params(_CONSTRAINTS, prefer_skip_nested_validation=True)
def read_flows(
    path_or_paths: Paths, *, decimal: str | None = None, day_first: bool | None = None
) -> Bunch:
    """Read UNSW-NB15, CICIDS2017, Zeek conn logs or Suricata flow events.

    The layout, separator and compression are told from a file's content, not from
    its name. Rows keep their order. Duplicates, negative values and rows with a
    missing value are kept.

    Parameters
    ----------
    path_or_paths : path-like or iterable of path-like
        CSV, TSV, JSON lines or Parquet; plain, gzip, bzip2, xz or zip. Several files
        of one data set are joined, on the columns that all of them have.
    decimal : {".", ","}, default=None
        The decimal mark. None tells it from the numbers, and raises if they leave it
        open.
    day_first : bool, default=None
        Whether 1/2/2017 is in February. None means True for CICIDS2017; elsewhere such
        a date raises.

    Returns
    -------
    flows : Bunch
        data : DataFrame of shape (n_flows, n_features)
            Features only, under lower-case names. Numbers are float64, with NaN for
            what is missing or infinite. Nominal columns are categorical.
        target : ndarray of shape (n_flows,) or None
            1 for flows labelled malicious, else 0. None without labels.
        attack : ndarray of shape (n_flows,) or None
            The attack's name; ``"Normal"`` for benign flows, ``"Attack"`` for
            malicious ones with no name, ``"Unknown"`` for those with no verdict.
        edges : DataFrame of shape (n_flows, 3) or None
            ``source``, ``destination`` and the ``time`` at which each flow began.
        connections : DataFrame of shape (n_flows, 7) or None
            The edges with ``source_port``, ``destination_port``, ``protocol`` and
            ``end``, as :func:`label_payloads` needs them.
        skipped : dict
            The number of rows left out, by reason.
        ignored_columns : list of str
            The files' other columns, such as row ids.

    See Also
    --------
    iter_flows : The same rows in chunks.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_advnids.datasets import read_flows
    >>> lines = [
    ...     "id,sport,dur,proto,sbytes,smeansz,attack_cat,label",
    ...     "1,0xc0a8,0.25,tcp,528,132,,0",
    ...     "2,1464,1.5,udp,146,73, Backdoors,1",
    ...     "3,70000,1.5,udp,146,73,,0",
    ... ]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "flows.csv")
    ...     _ = path.write_text("\\n".join(lines))
    ...     flows = read_flows(path)
    >>> flows.data
         sport   dur proto  sbytes  smean
    0  49320.0  0.25   tcp   528.0  132.0
    1   1464.0  1.50   udp   146.0   73.0
    >>> flows.attack.tolist(), flows.skipped
    (['Normal', 'Backdoor'], {'port out of range': 1})
    """  # noqa: D301
    reader = _FlowReader(list_paths(path_or_paths), Options(decimal, day_first))
    (part,) = regroup(reader.parts())
    return reader.bunch(part)


@validate_params(
    _CONSTRAINTS | {"chunk_size": [Interval(Integral, 1, None, closed="left")]},
    prefer_skip_nested_validation=True,
)
def iter_flows(
    path_or_paths: Paths,
    chunk_size: int = 100_000,
    *,
    decimal: str | None = None,
    day_first: bool | None = None,
) -> Iterator[Bunch]:
    """Read flows in chunks, in memory that doesn't grow with the files.

    Parameters
    ----------
    path_or_paths : path-like or iterable of path-like
        As in :func:`read_flows`.
    chunk_size : int, default=100_000
        The number of flows in each chunk but the last.
    decimal : {".", ","}, default=None
        As in :func:`read_flows`.
    day_first : bool, default=None
        As in :func:`read_flows`.

    Returns
    -------
    chunks : iterator of Bunch
        Each has the fields that :func:`read_flows` returns. Their ``skipped`` counts
        add up to those of the whole.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_advnids.datasets import iter_flows, make_flows
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "flows.csv.gz")
    ...     make_flows(250, random_state=0).data.to_csv(path)
    ...     [len(chunk.data) for chunk in iter_flows(path, 100)]
    [100, 100, 50]
    """
    reader = _FlowReader(list_paths(path_or_paths), Options(decimal, day_first))
    return map(reader.bunch, regroup(reader.parts(), chunk_size))
