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
from sklearn_advnids.stream._base import as_table
from sklearn_advnids.stream._edges import read_column
from sklearn_advnids.stream._keys import address_keys
from sklearn_advnids.stream._roles import EDGE_ROLES, find_roles
from sklearn_advnids.stream._times import check_seconds, read_times


def group_alerts(
    edges: Any,
    alerts: ArrayLike,
    scores: ArrayLike | None = None,
    gap: float | str | timedelta = "10min",
) -> pd.DataFrame:
    """Group alerts into incidents, each centred on one host.

    A host's alerts belong together until it has none for longer than ``gap``. Each
    alert goes to whichever of its two ends has more peers in that time, so a scan is
    one incident at its source, and a flood from many sources is one at its target. A
    source that sends most of a destination's alerts keeps them.

    Parameters
    ----------
    edges : array-like or DataFrame of shape (n_samples, n_features)
        The source, destination and time of every flow, such as ``flows.edges``. Other
        columns are not read. Numeric times are seconds.

    alerts : array-like of bool of shape (n_samples,)
        Which flows raised an alert.

    scores : array-like of shape (n_samples,), default=None
        Scores by which to rank the incidents. Higher is worse, unless every alert
        scores below the median of the other flows (or below zero, if there are none),
        as with ``decision_function``. Without scores, the incident with the most flows
        comes first.

    gap : float, str or timedelta, default="10min"
        The silence that ends an incident, in seconds or as a duration.

    Returns
    -------
    incidents : pandas DataFrame
        One row for each incident, worst first, with these columns:

        - ``host``, and its ``role``, which is ``"source"`` or ``"destination"``;
        - ``first_time`` and ``last_time``;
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
    alerts = _check_alerts(alerts, len(flows))
    flows = flows.assign(row=np.arange(len(flows)), badness=0.0)
    if scores is not None:
        scores = _one_each(scores, len(flows), "scores").astype(np.float64)
        flows["badness"] = -scores if is_lower_worse(scores, alerts) else scores
    flows = flows[alerts]

    limit: Any = to_seconds(gap, "gap")
    if flows["time"].dtype.kind in "Mm":
        limit = pd.Timedelta(seconds=limit)
    elif len(flows):
        check_seconds(flows["time"].median())
    flows = _assign_incidents(flows, limit)

    worst_first = flows.sort_values("badness", ascending=False, kind="stable")
    incidents = worst_first.groupby("incident").agg(
        host=("host", "first"),
        role=("role", "first"),
        first_time=("time", "min"),
        last_time=("time", "max"),
        n_flows=("row", "size"),
        n_peers=("peer", "nunique"),
        badness=("badness", "first"),
        worst_row=("row", "first"),
    )
    rows = flows.sort_values(["incident", "row"])["row"].to_numpy()
    parts = np.split(rows, incidents["n_flows"].cumsum().to_numpy())[:-1]
    incidents.insert(6, "rows", pd.Series(parts, incidents.index, dtype=object))
    incidents = incidents.sort_values(
        ["badness", "n_flows", "first_time"], ascending=[False, False, True]
    ).reset_index(drop=True)
    if scores is None:
        return incidents.drop(columns=["badness", "worst_row"])
    incidents["badness"] = np.take(scores, incidents["worst_row"])
    return incidents.rename(columns={"badness": "score"})


def read_edge_frame(edges: Any) -> pd.DataFrame:
    """Return the ends of each edge, their keys, and its time as a number or a date."""
    if is_empty(edges):
        return read_edge_frame([[0, 0, 0]])[:0]
    table = as_table(edges)
    described = SimpleNamespace(
        n_features_in_=table.shape[1],
        feature_names_in_=column_names(table) or (),
        **dict.fromkeys(EDGE_ROLES),
    )
    positions = find_roles(described, EDGE_ROLES, table)
    columns = {role: read_column(table, positions[role]) for role in EDGE_ROLES}
    for end in ("source", "destination"):
        columns[f"{end}_key"] = address_keys(columns[end], end)
    times, dated = read_times(columns["time"])
    if columns["time"].dtype.kind not in "Mm":
        columns["time"] = times.view("datetime64[ns]") if dated else times
    return pd.DataFrame(columns, copy=False)


def _check_alerts(alerts: ArrayLike, n_rows: int) -> NDArray[np.bool_]:
    """Return one boolean a row, and refuse the +1 and -1 of an outlier detector."""
    alerts = _one_each(alerts, n_rows, "alerts")
    if alerts.dtype != bool and not np.isin(alerts, [0, 1]).all():
        raise ValueError(
            "alerts must be True or False for each flow, such as predict(X) == -1."
        )
    return alerts.astype(bool)


def is_lower_worse(scores: NDArray[Any], alerts: NDArray[np.bool_]) -> bool:
    """Tell whether the alerts are the lowest scores, not the highest."""
    is_scored = ~np.isnan(scores)
    raised, others = scores[alerts & is_scored], scores[~alerts & is_scored]
    # The median, since some of the worst flows may have been excused from alerting.
    usual = np.median(others) if len(others) else 0
    return bool(len(raised) and raised.max() < usual)


def _one_each(values: ArrayLike, n_rows: int, name: str) -> NDArray[Any]:
    values = np.asarray(values)
    if values.shape not in [(n_rows,), (n_rows, 1)]:
        raise ValueError(
            f"{name} has shape {values.shape}, but there are {n_rows} edges."
        )
    return values.ravel()


def _assign_incidents(flows: pd.DataFrame, gap: Any) -> pd.DataFrame:
    """Add each alert's incident, the host at its centre, and the peer of that host."""
    flows = flows.sort_values("time", kind="stable")
    sources, destinations = flows["source_key"], flows["destination_key"]
    sent, received = (
        _bursts(flows["time"], keys, gap) for keys in (sources, destinations)
    )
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


def _bursts(times: pd.Series, hosts: pd.Series, gap: Any) -> pd.Series:
    """Give one number to a host's sorted times until a silence exceeds ``gap``."""
    n_gaps = (times.groupby(hosts).diff() > gap).groupby(hosts).cumsum()
    return hosts.groupby([hosts, n_gaps]).ngroup()
