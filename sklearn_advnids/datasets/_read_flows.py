"""Reading flows from tables, sensor logs and captures."""

import sys
from collections.abc import Iterator
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

import pandas as pd
from sklearn.utils import Bunch

from sklearn_advnids._estimator._sklearn import Interval, StrOptions, checks_arguments
from sklearn_advnids._vocabulary import DURATION, to_seconds
from sklearn_advnids.datasets._layout import Layout, as_sensor
from sklearn_advnids.datasets._layouts._flows import FlowTables
from sklearn_advnids.datasets._layouts._pairing import Pairing
from sklearn_advnids.datasets._layouts._sensors import all_sensors
from sklearn_advnids.datasets._tables import _files
from sklearn_advnids.datasets._tables._parser import Options

_FOR_TABLES = ("layout", "benign_label", "decimal", "day_first", "link_header")
_COUNT = [Interval(Integral, 1, None, closed="left")]
# Of all the readers.
CONSTRAINTS: dict[str, Any] = {
    "chunk_size": _COUNT,
    "n_bytes": _COUNT,
    "later_fragments": ["boolean"],
    "features": [StrOptions({"native", "common"})],
    "layout": [Layout, None],
    "benign_label": [str, Real, "boolean", list, tuple, set, None],
    "decimal": [StrOptions({".", ","}), None],
    "day_first": ["boolean", None],
    "link_header": [Interval(Integral, 0, None, closed="left"), None],
    "idle_timeout": [*DURATION, None],
    "active_timeout": [*DURATION, None],
    "max_open_flows": _COUNT,
    "drop_duplicates": ["boolean"],
    "open_tunnels": ["boolean"],
    "separate_vlans": ["boolean"],
    "verbose": ["verbose"],
}


def _read(path_or_paths: Any, chunk_size: int, **options: Any) -> Iterator[Bunch]:
    """Check the files' headers now, and return one chunk of flows or more."""
    sources = _files.list_sources(path_or_paths)
    layout, benign, decimal, day_first, link_header = map(options.pop, _FOR_TABLES)
    if _files.are_captures(sources):
        from sklearn_advnids.datasets._captures._flows import capture_flows  # numba

        return capture_flows(_files.open_files(sources), chunk_size, **options)
    idle, active = (
        None if options[name] is None else to_seconds(options[name], name)
        for name in ("idle_timeout", "active_timeout")
    )
    sensors = all_sensors() if layout is None else [as_sensor(layout)]
    told = Options(sensors, decimal, day_first)
    tables = FlowTables(sources, told, options["features"], benign, link_header)
    pairing = Pairing(idle, active, options["max_open_flows"])
    return tables.chunks(chunk_size, pairing, options["verbose"])


def as_chunks(bunches: Iterator[Bunch]) -> Iterator[Bunch]:
    """Yield the Bunches that have rows, indexed by each row's position in the whole."""
    start = 0
    for chunk in filter(lambda bunch: len(bunch.data), bunches):
        index = pd.RangeIndex(start, start := start + len(chunk.data))
        for frame in chunk.values():
            if isinstance(frame, pd.DataFrame):
                frame.index = index
        yield chunk


@checks_arguments(**CONSTRAINTS)
def read_flows(
    path_or_paths: Any,
    *,
    features: str = "native",
    layout: Layout | None = None,
    benign_label: Any = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    link_header: int | None = None,
    idle_timeout: float | str | timedelta | None = None,
    active_timeout: float | str | timedelta | None = 1800,
    max_open_flows: int = 500_000,
    drop_duplicates: bool = False,
    open_tunnels: bool = True,
    separate_vlans: bool = False,
    verbose: bool = False,
) -> Bunch:
    """Read flows from a public data set, a sensor's log or a packet capture.

    The known layouts are Zeek conn, Suricata eve, nfdump, goflow2, AWS VPC flow logs,
    Elastic Common Schema, nProbe, Argus, nfstream, CICFlowMeter, UNSW-NB15, ToN-IoT and
    NSL-KDD. The layout, separator and compression are told from a file's content, not
    from its name. One-way records are paired into flows, with the opener as the source.
    Rows keep their order. Duplicates, negative values and rows with a missing value are
    kept. Flows that can't be read are skipped, with one warning.

    Parameters
    ----------
    path_or_paths : path-like, binary file object, DataFrame, or a list of these
        CSV, TSV, JSON, Parquet, pcap or pcapng; plain, gzip, bzip2, xz, zstd, lz4
        or zip. Several tables of one layout are joined, on the features that all of
        them have. Several captures are read as one, in the order given. A file object
        is first copied to a temporary file.
    features : {"native", "common"}, default="native"
        ``"native"`` gives all that the sensor measured. ``"common"`` gives
        ``protocol``, ``destination_port``, ``duration`` (seconds), ``source_packets``,
        ``destination_packets``, ``source_bytes`` and ``destination_bytes`` (IP bytes),
        with one meaning for every sensor. Packet counts that a file lacks are NaN, with
        a warning. Any other that it lacks raises.
    layout : Layout, default=None
        What the columns of a table of your own hold. None recognises a known layout.
    benign_label : str, int, bool or a list of these, default=None
        Labels that mean benign, beside ``Normal``, ``Benign`` and the like. ``0``,
        ``no`` and ``False`` are benign too, unless this names another number or
        ``yes``. If no label is benign and some aren't known attacks, the reader raises;
        ``[]`` says that every flow is an attack.
    decimal : {".", ","}, default=None
        The decimal mark. None tells it from the numbers, and raises if they leave it
        open.
    day_first : bool, default=None
        Whether 1/2/2017 is in February. With None such a date raises, unless it is
        spelled as CICFlowMeter does.
    link_header : int, default=None
        For the common features of tables: the bytes of link header that the sensor
        counted with each packet, which are taken off. None means what is known of the
        sensor. For Suricata and nfstream that is 14, unless the first rows show 0.
    idle_timeout : float, str or timedelta, default=None
        For captures and one-way records: the silence that ends a flow, in seconds or as
        a duration such as ``"2min"``. None means 300 s for TCP and 60 s for other
        protocols, as in Zeek.
    active_timeout : float, str, timedelta or None, default=1800
        For captures and one-way records: a flow that lasts longer goes on in a new row,
        with the same source. None never cuts a flow.
    max_open_flows : int, default=500_000
        For captures: the most flows held at once. Beyond it the oldest silent flows are
        written out early, and counted in ``n_ended_early``. No packet is lost. For
        one-way records: how far apart in the files a flow's records are sure to meet.
    drop_duplicates : bool, default=False
        For captures: whether to leave out the copies that a mirror port makes, and
        count them in ``skipped``. A copy repeats a packet within a millisecond, perhaps
        with another VLAN or TTL.
    open_tunnels : bool, default=True
        For captures: whether a tunnel's packet counts in the flow of the IP packet that
        fills it. False gives flows between the tunnels' ends.
    separate_vlans : bool, default=False
        For captures: whether packets of different VLANs, or VXLAN or Geneve networks,
        are in different flows. ``connections`` then has a column ``vlan``.
    verbose : bool, default=False
        Whether to show progress.

    Returns
    -------
    flows : Bunch
        data : DataFrame of shape (n_flows, n_features)
            Features only, under lower-case names. Numbers are float64, with NaN for
            what is missing or infinite. Nominal columns are categorical.
        target : ndarray of shape (n_flows,) or None
            1 for malicious flows, 0 for benign ones, and NaN for those whose label is
            blank, ``Unknown``, ``Background`` or a placeholder. None if no flow has a
            label.
        attack : ndarray of shape (n_flows,) or None
            The attack's name; ``"Normal"`` for benign flows, ``"Attack"`` for malicious
            ones with no name, and NaN where ``target`` is. None without names.
        edges : DataFrame of shape (n_flows, 3) or None
            ``source``, ``destination`` and the ``time`` at which each flow began.
        connections : DataFrame of shape (n_flows, 8) or None
            The edges with ``source_port``, ``destination_port``, ``protocol``, ``end``
            and ``id``. That is the sensor's own id for the flow, or else its position
            among the records of the files, counted from 0 and with the skipped ones.
            None without addresses.
        skipped : dict
            The number of records left out, by reason.
        ignored_columns : list of str
            The files' other columns, such as row numbers and notes.
        n_ended_early : int
            For captures only: the number of flows that ``max_open_flows`` cut short.

    See Also
    --------
    iter_flows : The same rows in chunks.
    Layout : Describes a table of your own.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_advnids.datasets import read_flows
    >>> lines = [
    ...     "id,sport,dur,proto,sbytes,smeansz,attack_cat,label",
    ...     "1,0xc0a8,0.25,tcp,528,132,,0",
    ...     "2,1464,1.5,udp,146,73, Backdoors,1",
    ... ]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "flows.csv")
    ...     _ = path.write_text("\\n".join(lines))
    ...     flows = read_flows(path)
    >>> flows.data
         sport   dur proto  sbytes  smean
    0  49320.0  0.25   tcp   528.0  132.0
    1   1464.0  1.50   udp   146.0   73.0
    >>> flows.attack.tolist()
    ['Normal', 'Backdoor']
    """  # noqa: D301
    (flows,) = _read(chunk_size=sys.maxsize, **locals())
    return flows


@checks_arguments(**CONSTRAINTS)
def iter_flows(
    path_or_paths: Any,
    chunk_size: int = 100_000,
    *,
    features: str = "native",
    layout: Layout | None = None,
    benign_label: Any = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    link_header: int | None = None,
    idle_timeout: float | str | timedelta | None = None,
    active_timeout: float | str | timedelta | None = 1800,
    max_open_flows: int = 500_000,
    drop_duplicates: bool = False,
    open_tunnels: bool = True,
    separate_vlans: bool = False,
    verbose: bool = False,
) -> Iterator[Bunch]:
    """Read flows in chunks, in memory that doesn't grow with the files.

    Parameters
    ----------
    path_or_paths : path-like, binary file object, DataFrame, or a list of these
        As in :func:`read_flows`.
    chunk_size : int, default=100_000
        The number of flows in each chunk but the last.
    features : {"native", "common"}, default="native"
        As in :func:`read_flows`.
    layout : Layout, default=None
        As in :func:`read_flows`.
    benign_label : str, int, bool or a list of these, default=None
        As in :func:`read_flows`.
    decimal : {".", ","}, default=None
        As in :func:`read_flows`.
    day_first : bool, default=None
        As in :func:`read_flows`.
    link_header : int, default=None
        As in :func:`read_flows`.
    idle_timeout : float, str or timedelta, default=None
        As in :func:`read_flows`.
    active_timeout : float, str, timedelta or None, default=1800
        As in :func:`read_flows`.
    max_open_flows : int, default=500_000
        As in :func:`read_flows`.
    drop_duplicates : bool, default=False
        As in :func:`read_flows`.
    open_tunnels : bool, default=True
        As in :func:`read_flows`.
    separate_vlans : bool, default=False
        As in :func:`read_flows`.
    verbose : bool, default=False
        As in :func:`read_flows`.

    Returns
    -------
    chunks : iterator of Bunch
        Each has the fields that :func:`read_flows` returns, and none is empty. Their
        frames' index runs on from one to the next. Their ``skipped`` counts add up to
        those of the whole, and the warning comes with the last chunk.
        ``target`` and ``attack`` are None until some flow has had a label.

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
    return as_chunks(_read(**locals()))
