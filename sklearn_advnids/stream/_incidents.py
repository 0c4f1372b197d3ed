"""Group alerts into incidents."""

from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from sklearn_advnids._table._columns import column_names
from sklearn_advnids._table._validation import is_empty
from sklearn_advnids._vocabulary import to_seconds
from sklearn_advnids.stream._edges import EDGE_ROLES, as_table, find_roles, read_column
from sklearn_advnids.stream._keys import address_keys
from sklearn_advnids.stream._times import check_seconds, read_times

_GAP = 600  # seconds
_ACTIVE_TIMEOUT = 1800  # after so many, meters cut a connection and begin a new flow


def group_alerts(
    edges: Any,
    alerts: ArrayLike,
    scores: ArrayLike | None = None,
    gap: float | str | timedelta | None = None,
) -> pd.DataFrame:
    """Group alerts into incidents, each centred on one host.

    A host's alerts belong together until it has none for longer than ``gap``. Each
    alert goes to whichever of its two ends has more peers in that time, so a scan is
    one incident at its source, and a flood from many sources is one at its target. A
    source that sends most of a destination's alerts keeps them.

    Parameters
    ----------
    edges : array-like or DataFrame of shape (n_samples, n_features)
        The source, destination and time of every flow, such as ``flows.edges``.
        Numeric times are seconds. A flow lasts until its ``end``, or for its
        ``duration`` in seconds, if there is such a column.

    alerts : array-like of bool of shape (n_samples,)
        Which flows raised an alert.

    scores : array-like of shape (n_samples,), default=None
        Scores by which to rank the incidents. Lower is worse, as with
        ``score_samples`` and ``decision_function``; negate scores that run the other
        way. Without scores, the incident with the most flows comes first.

    gap : float, str or timedelta, default=None
        The silence that ends an incident, in seconds or as a duration. None is ten
        minutes. If ``edges`` doesn't say when flows end, None also joins alerts between
        the same two hosts that are up to 40 minutes apart, since meters cut a long
        connection into a flow every half hour.

    Returns
    -------
    incidents : pandas DataFrame
        One row for each incident, worst first, with these columns:

        - ``host``, and its ``role``, which is ``"source"`` or ``"destination"``;
        - ``first_time`` and ``last_time``, at which its first and last flows began;
        - ``n_flows`` and ``n_peers``;
        - ``rows``, an array of the positions of its flows in ``edges``;
        - with ``scores``, its worst ``score`` and the position ``worst_row`` of that.

    Examples
    --------
    >>> from sklearn_advnids.stream import group_alerts
    >>> scan = [["mallory", f"host {n}", n] for n in range(3)]
    >>> flood = [[f"bot {n}", "web", n] for n in range(4)]
    >>> group_alerts(scan + flood, [True] * 7)[["host", "role", "n_peers", "rows"]]
          host         role  n_peers          rows
    0      web  destination        4  [3, 4, 5, 6]
    1  mallory       source        3     [0, 1, 2]
    """
    flows = read_edge_frame(edges)
    alerts = _one_each(alerts, len(flows), "alerts")
    if alerts.dtype != bool and not np.isin(alerts, [0, 1]).all():
        raise ValueError("alerts must be True or False, such as predict(X) == -1.")
    alerts = alerts.astype(bool)
    flows = flows.assign(row=np.arange(len(flows)), score=0.0)
    if scores is not None:
        flows["score"] = _check_scores(scores, alerts)
    flows = _assign_incidents(flows[alerts].sort_values("start", kind="stable"), gap)

    worst_first = flows.sort_values("score", kind="stable")
    incidents = worst_first.groupby("incident").agg(
        host=("host", "first"),
        role=("role", "first"),
        first_time=("time", "min"),
        last_time=("time", "max"),
        n_flows=("row", "size"),
        n_peers=("peer", "nunique"),
        score=("score", "first"),
        worst_row=("row", "first"),
    )
    rows = flows.sort_values(["incident", "row"])["row"].to_numpy()
    parts = np.split(rows, incidents["n_flows"].cumsum().to_numpy())[:-1]
    incidents.insert(6, "rows", pd.Series(parts, incidents.index, dtype=object))
    incidents = incidents.sort_values(
        ["score", "n_flows", "first_time"], ascending=[True, False, True]
    ).reset_index(drop=True)
    return incidents.drop(columns=["score", "worst_row"] if scores is None else [])


def read_edge_frame(edges: Any) -> pd.DataFrame:
    """Return each edge's ends and their keys, its time, and its span in seconds."""
    if is_empty(edges):
        return read_edge_frame([[0, 0, 0]])[:0]
    table = as_table(edges)
    names = column_names(table) or ()
    described = SimpleNamespace(n_features_in_=table.shape[1], feature_names_in_=names)
    positions = find_roles(described, (*EDGE_ROLES, "end", "duration"), table)
    columns = {role: read_column(table, at) for role, at in positions.items()}
    for end in ("source", "destination"):
        columns[f"{end}_key"] = address_keys(columns[end], end)
    times, dated = read_times(columns["time"])
    if columns["time"].dtype.kind not in "Mm":
        columns["time"] = times.view("datetime64[ns]") if dated else times
    if not dated:
        check_seconds(np.median(times))
    # Counted from a time among them, seconds keep their fractions as floats.
    origin, unit = times[len(times) // 2], 10**9 if dated else 1
    flows = pd.DataFrame(columns, copy=False).assign(start=(times - origin) / unit)
    if "end" in flows and len(ends := flows.pop("end").dropna()):
        seconds = (read_times(ends.array)[0] - origin) / unit
        flows["end"] = pd.Series(seconds, ends.index)
    elif "duration" in flows:
        flows["end"] = flows["start"] + _seconds(flows["duration"])
    return flows


def _seconds(durations: pd.Series) -> pd.Series:
    if durations.dtype.kind == "m":
        return durations.dt.total_seconds()
    return pd.to_numeric(durations, errors="coerce").astype(float)  # Zeek's "-"


def _check_scores(scores: ArrayLike, alerts: NDArray[np.bool_]) -> NDArray[Any]:
    """Return one float a row, and refuse scores that are plainly higher for worse."""
    values = pd.Series(_one_each(scores, len(alerts), "scores"), dtype=np.float64)
    if values[alerts].min() > values[~alerts].max():
        raise ValueError(
            "Every alert scores above all the other flows, but scores must be lower "
            "for worse flows. Negate them: pass -scores."
        )
    return values.to_numpy()


def _one_each(values: ArrayLike, n_rows: int, name: str) -> NDArray[Any]:
    values = np.asarray(values)
    if values.shape not in [(n_rows,), (n_rows, 1)]:
        raise ValueError(f"{name} has shape {values.shape}, for {n_rows} edges.")
    return values.ravel()


def _assign_incidents(flows: pd.DataFrame, gap: Any) -> pd.DataFrame:
    """Add each sorted alert's incident, the host at its centre, and its peer."""
    limit = _GAP if gap is None else to_seconds(gap, "gap")
    sources, destinations = flows["source_key"], flows["destination_key"]
    starts = flows["start"]
    ends = np.fmax(flows.get("end", starts), starts)
    if gap is None and "end" not in flows:
        following = starts.groupby([sources, destinations]).shift(-1)
        ends = following.where(following - starts <= _ACTIVE_TIMEOUT + _GAP, starts)
    sent = _bursts(starts, ends + limit, sources)
    received = _bursts(starts, ends + limit, destinations)
    n_destinations = destinations.groupby(sent).transform("nunique")
    n_sources = sources.groupby(received).transform("nunique")
    n_of_pair = sources.groupby([sent, received]).transform("size")
    n_received = sources.groupby(received).transform("size")
    at_source = (n_destinations >= n_sources) | (2 * n_of_pair > n_received)
    return flows.assign(
        incident=np.where(at_source, sent, -1 - received),
        host=np.where(at_source, flows["source"], flows["destination"]),
        role=np.where(at_source, "source", "destination"),
        peer=np.where(at_source, destinations, sources),
    )


def _bursts(starts: pd.Series, deadlines: pd.Series, hosts: pd.Series) -> pd.Series:
    """Give one number to a host's flows until one starts after every deadline."""
    latest = deadlines.groupby(hosts).cummax().groupby(hosts).shift()
    return hosts.groupby([hosts, (starts > latest).groupby(hosts).cumsum()]).ngroup()
