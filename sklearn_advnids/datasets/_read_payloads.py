"""Reading packet payloads from captures and Payload-Byte tables."""

import sys
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Bunch

from sklearn_advnids._estimator._sklearn import Interval, StrOptions, validate_params
from sklearn_advnids.datasets._layouts._labels import UNKNOWN, Speller, is_code
from sklearn_advnids.datasets._layouts._recognise import open_known_table
from sklearn_advnids.datasets._layouts._sensors import all_sensors
from sklearn_advnids.datasets._layouts._sensors._payload_byte import BYTE_COLUMN, LAYOUT
from sklearn_advnids.datasets._tables._clean import clean_parts, shared_columns
from sklearn_advnids.datasets._tables._files import (
    CAPTURE,
    File,
    Source,
    list_sources,
    open_files,
)
from sklearn_advnids.datasets._tables._parser import Options, Parser
from sklearn_advnids.datasets._tables._parts import Part, regroup

_POSITIVE = [Interval(Integral, 1, None, closed="left")]
_CONSTRAINTS = {
    "n_bytes": _POSITIVE,
    "later_fragments": ["boolean"],
    "decimal": [StrOptions({".", ","}), None],
}
_TABLE_COLUMNS = {*LAYOUT.features, "label", "attack"}


def _check_layout(file: File, table: Parser) -> None:
    if table.schema is not LAYOUT:
        raise ValueError(
            f"{file.name} is a table of {table.schema.name} flows, which has no "
            "payloads. Read it with read_flows."
        )
    n_bytes = sum(name.startswith(BYTE_COLUMN) for name in table.names)
    for number in range(1, n_bytes + 1):
        if (name := f"{BYTE_COLUMN}{number}") not in table.names:
            raise ValueError(
                f"{file.name} has {n_bytes} byte columns, but lacks {name}."
            )


class _PayloadReader:
    """Reads the headers of all files at once, and their packets when asked."""

    def __init__(
        self, paths: list[Source], n_bytes: int, later_fragments: bool, options: Options
    ) -> None:
        self.paths, self.n_bytes, self.later_fragments = paths, n_bytes, later_fragments
        self.options, self.speller = options, Speller(LAYOUT)
        captures, tables = [], {}
        for file, table in self._files():
            if table is None:
                captures.append(file.name)
            else:
                tables[file.name] = table.positions.keys() & _TABLE_COLUMNS
        if captures and tables:
            raise ValueError(
                f"A capture ({captures[0]}) and a Payload-Byte table ({min(tables)}) "
                "can't be joined, since only tables have labels. Read them apart."
            )
        self.has_captures = bool(captures)
        self.names = shared_columns(list(tables.values())) if tables else set()

    def _files(self) -> Iterator[tuple[File, Parser | None]]:
        for file in open_files(self.paths):
            table = None
            if file.kind != CAPTURE:
                table = open_known_table(file, self.options)
                _check_layout(file, table)
            yield file, table

    def chunks(self, size: int) -> Iterator[Bunch]:
        if not self.has_captures:
            return map(self.bunch, regroup(self.parts(), size))
        from sklearn_advnids.datasets._captures._payloads import capture_payloads

        return capture_payloads(
            open_files(self.paths),
            size,
            n_bytes=self.n_bytes,
            later_fragments=self.later_fragments,
            verbose=False,
        )

    def parts(self) -> Iterator[Part]:
        for file, table in self._files():
            assert table is not None
            for columns, skipped in clean_parts(file, table, self.names):
                payloads = columns["payload"][:, : self.n_bytes]
                if padding := self.n_bytes - payloads.shape[1]:
                    payloads = np.pad(payloads, [(0, 0), (0, padding)])
                others = {name: columns[name] for name in self.names}
                yield Part(others | {"payload": payloads}, skipped)

    def _target(self, labels: pd.Categorical | None) -> NDArray[Any] | None:
        if labels is None or (len(labels) and labels.categories.empty):
            return None
        names = np.array([*map(self.speller.spell, labels.categories), UNKNOWN], object)
        if all(map(is_code, names[:-1])):
            names = np.array([*map(int, names[:-1]), -1], dtype=np.int64)
        return names[labels.codes]

    def bunch(self, part: Part) -> Bunch:
        columns = part.columns
        data = columns.pop("payload")
        target = self._target(columns.get("attack", columns.get("label")))
        names = [name for name in LAYOUT.features if name in columns]
        columns = {name: columns[name] for name in names}
        packets = pd.DataFrame(columns, index=pd.RangeIndex(len(data)), copy=False)
        skipped = dict(part.skipped)
        return Bunch(data=data, target=target, packets=packets, skipped=skipped)


@validate_params(_CONSTRAINTS, prefer_skip_nested_validation=True)
def read_payloads(
    path_or_paths: Any,
    n_bytes: int = 1500,
    *,
    later_fragments: bool = False,
    decimal: str | None = None,
) -> Bunch:
    """Read packet payloads from pcap or pcapng captures, or Payload-Byte tables.

    A payload is what follows the TCP or UDP header, or the first eight bytes of ICMP.
    Nothing is reassembled. The format is told from a file's content, not from its
    name. A capture that is cut off gives its whole packets, with a warning.

    Parameters
    ----------
    path_or_paths : path-like, binary file object, DataFrame, or a list of these
        Captures, or tables in CSV or Parquet; plain, gzip, bzip2, xz, zstd, lz4 or zip.
    n_bytes : int, default=1500
        The width of a row. Longer payloads are cut, shorter ones padded with zeros.
    later_fragments : bool, default=False
        Whether IP fragments after the first are rows. They have no transport header,
        and so no ports. By default they are counted in ``skipped``.
    decimal : {".", ","}, default=None
        A table's decimal mark. None tells it from the numbers, and raises if they
        leave it open.

    Returns
    -------
    payloads : Bunch
        data : ndarray of shape (n_packets, n_bytes)
            uint8; a row for each packet that has a payload, or each row of a table.
        target : ndarray of shape (n_packets,) or None
            A table's labels, as integers if it codes them so (-1 for a blank), and
            else as text (``"Unknown"`` for a blank). None for captures.
        packets : DataFrame with n_packets rows
            For captures: ``source``, ``source_port``, ``destination``,
            ``destination_port``, ``protocol``, ``time`` (UTC), the ``length`` of the
            captured payload before any cut, and its ``frame``, counted from 1 in each
            file. For tables: ``ttl``, ``total_len``, ``protocol`` and ``t_delta``.
        skipped : dict
            The number of packets or rows left out, by reason.

    See Also
    --------
    iter_payloads : The same rows in chunks.
    label_payloads : Labels for a capture's packets, from a flow table.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_advnids.datasets import read_payloads
    >>> capture = bytes.fromhex(
    ...     "d4c3b2a1 02000400 00000000 00000000 ffff0000 65000000"  # pcap, raw IP
    ...     "00000000 00000000 1e000000 1e000000"  # a record of 30 bytes
    ...     "4500001e 00000000 40110000 c0000201 c0000202"  # IPv4
    ...     "30390035 000a0000 6869"  # UDP, carrying "hi"
    ... )
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "one.pcap")
    ...     _ = path.write_bytes(capture)
    ...     payloads = read_payloads(path, n_bytes=4)
    >>> payloads.data
    array([[104, 105,   0,   0]], dtype=uint8)
    >>> payloads.packets[["source", "destination_port", "protocol"]]
          source  destination_port protocol
    0  192.0.2.1                53      udp
    """
    paths = list_sources(path_or_paths)
    reader = _PayloadReader(
        paths, n_bytes, later_fragments, Options(all_sensors(), decimal)
    )
    (payloads,) = reader.chunks(sys.maxsize)
    return payloads


@validate_params(
    _CONSTRAINTS | {"chunk_size": _POSITIVE}, prefer_skip_nested_validation=True
)
def iter_payloads(
    path_or_paths: Any,
    chunk_size: int = 100_000,
    *,
    n_bytes: int = 1500,
    later_fragments: bool = False,
    decimal: str | None = None,
) -> Iterator[Bunch]:
    """Read payloads in chunks, in memory that doesn't grow with the files.

    Parameters
    ----------
    path_or_paths : path-like, binary file object, DataFrame, or a list of these
        As in :func:`read_payloads`.
    chunk_size : int, default=100_000
        The number of payloads in each chunk but the last.
    n_bytes : int, default=1500
        As in :func:`read_payloads`.
    later_fragments : bool, default=False
        As in :func:`read_payloads`.
    decimal : {".", ","}, default=None
        As in :func:`read_payloads`.

    Returns
    -------
    chunks : iterator of Bunch
        Each has the fields that :func:`read_payloads` returns. Their ``skipped``
        counts add up to those of the whole.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_advnids.datasets import iter_payloads
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "payloads.csv")
    ...     with path.open("w") as file:
    ...         print("payload_byte_1,payload_byte_2,label", file=file)
    ...         for _ in range(5):
    ...             print("104,105,BENIGN", file=file)
    ...     [chunk.data.shape for chunk in iter_payloads(path, 3, n_bytes=8)]
    [(3, 8), (2, 8)]
    """
    paths = list_sources(path_or_paths)
    reader = _PayloadReader(
        paths, n_bytes, later_fragments, Options(all_sensors(), decimal)
    )
    return reader.chunks(chunk_size)
