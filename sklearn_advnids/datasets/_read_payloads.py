"""Reading packet payloads from captures and Payload-Byte tables."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from sklearn_advnids._estimator._sklearn import checks_arguments
from sklearn_advnids.datasets._layouts._labels import UNKNOWN, Speller, is_code
from sklearn_advnids.datasets._layouts._recognise import open_tables
from sklearn_advnids.datasets._layouts._sensors import all_sensors
from sklearn_advnids.datasets._layouts._sensors._payload_byte import BYTE_COLUMN, LAYOUT
from sklearn_advnids.datasets._read_flows import CONSTRAINTS, as_chunks
from sklearn_advnids.datasets._tables import _files
from sklearn_advnids.datasets._tables._byte_columns import BYTES
from sklearn_advnids.datasets._tables._clean import clean_parts, shared_columns
from sklearn_advnids.datasets._tables._files import Source
from sklearn_advnids.datasets._tables._parser import Options, Parser
from sklearn_advnids.datasets._tables._parts import Part, regroup, with_progress


def _tables(sources: list[Source], options: Options) -> Iterator[tuple[str, Parser]]:
    for file, parser in open_tables(sources, options, of_payloads=True):
        count = sum(name.startswith(BYTE_COLUMN) for name in parser.names)
        for number in range(1, count + 1):
            if (name := f"{BYTE_COLUMN}{number}") not in parser.names:
                raise ValueError(f"{file} has {count} byte columns, but lacks {name}.")
        yield file, parser


def _target(labels: pd.Categorical | None, speller: Speller) -> Any:
    if labels is None or (len(labels) and labels.categories.empty):
        return None
    names = np.array([*map(speller.spell, labels.categories), UNKNOWN], object)
    if all(map(is_code, names[:-1])):
        names = np.array([*map(int, names[:-1]), -1], dtype=np.int64)
    return names[labels.codes]


def _table_payloads(
    sources: list[Source], size: int, n_bytes: int, decimal: Any, verbose: bool
) -> Iterator[Bunch]:
    """Check the headers at once, and return the payloads in chunks of ``size`` rows."""
    options, speller = Options(all_sensors(), decimal), Speller(LAYOUT)
    wanted = {*LAYOUT.features, "label", "attack"}
    names = shared_columns([one.names & wanted for _, one in _tables(sources, options)])

    def parts() -> Iterator[Part]:
        for file, parser in _tables(sources, options):
            for columns, skipped in clean_parts(file, parser, names):
                payloads = columns[BYTES][:, :n_bytes]
                if padding := n_bytes - payloads.shape[1]:
                    payloads = np.pad(payloads, [(0, 0), (0, padding)])
                yield Part(columns | {BYTES: payloads}, skipped)

    def bunch(part: Part) -> Bunch:
        columns = part.columns
        packets = {name: columns[name] for name in LAYOUT.features if name in columns}
        return Bunch(
            data=columns[BYTES],
            target=_target(columns.get("attack", columns.get("label")), speller),
            packets=pd.DataFrame(packets, pd.RangeIndex(part.n_rows), copy=False),
            skipped=dict(part.skipped),
        )

    return map(bunch, regroup(with_progress(parts(), verbose), size))


def _read(
    path_or_paths: Any, chunk_size: int, decimal: str | None, **options: Any
) -> Iterator[Bunch]:
    sources = _files.list_sources(path_or_paths)
    if not _files.are_captures(sources):
        n_bytes, verbose = options["n_bytes"], options["verbose"]
        return _table_payloads(sources, chunk_size, n_bytes, decimal, verbose)
    from sklearn_advnids.datasets._captures._payloads import capture_payloads  # numba

    return capture_payloads(_files.open_files(sources), chunk_size, **options)


@checks_arguments(**CONSTRAINTS)
def read_payloads(
    path_or_paths: Any,
    n_bytes: int = 1500,
    *,
    later_fragments: bool = False,
    open_tunnels: bool = True,
    decimal: str | None = None,
    verbose: bool = False,
) -> Bunch:
    """Read packet payloads from pcap or pcapng captures, or Payload-Byte tables.

    A payload is what follows the TCP or UDP header, or the first eight bytes of ICMP.
    Nothing is reassembled. The format is told from a file's content, not from its name.
    A capture that is cut off gives its whole packets, with a warning.

    Parameters
    ----------
    path_or_paths : path-like, binary file object, DataFrame, or a list of these
        Captures, or tables in CSV or Parquet; plain, gzip, bzip2, xz, zstd, lz4 or zip.
    n_bytes : int, default=1500
        The width of a row. Longer payloads are cut, shorter ones padded with zeros.
    later_fragments : bool, default=False
        Whether IP fragments that continue a payload are rows. They take the ports of
        their first fragment. By default they are counted in ``skipped``.
    open_tunnels : bool, default=True
        Whether to read the inner packet of a tunnel, if it fills the outer one. False
        gives the outer packet's payload, if that is TCP, UDP or ICMP.
    decimal : {".", ","}, default=None
        A table's decimal mark. None tells it from the numbers, and raises if they
        leave it open.
    verbose : bool, default=False
        Whether to show progress.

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
            captured payload before any cut, its ``frame``, counted from 1 in each file,
            and its ``flow``. That is the ``id`` that :func:`read_flows` gives its flow
            (-1 if it has none), to pass as ``groups``.
            For tables: ``ttl``, ``total_len``, ``protocol`` and ``t_delta``.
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
    (payloads,) = _read(chunk_size=sys.maxsize, **locals())
    return payloads


@checks_arguments(**CONSTRAINTS)
def iter_payloads(
    path_or_paths: Any,
    chunk_size: int = 100_000,
    *,
    n_bytes: int = 1500,
    later_fragments: bool = False,
    open_tunnels: bool = True,
    decimal: str | None = None,
    verbose: bool = False,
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
    open_tunnels : bool, default=True
        As in :func:`read_payloads`.
    decimal : {".", ","}, default=None
        As in :func:`read_payloads`.
    verbose : bool, default=False
        As in :func:`read_payloads`.

    Returns
    -------
    chunks : iterator of Bunch
        Each has the fields that :func:`read_payloads` returns, and none is empty. The
        index of ``packets`` runs on from one to the next. Their ``skipped`` counts add
        up to those of the whole.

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
    return as_chunks(_read(**locals()))
