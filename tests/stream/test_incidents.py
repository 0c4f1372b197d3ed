"""Alerts grouped into incidents."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from sklearn_advnids.datasets import read_flows
from sklearn_advnids.stream import group_alerts

SCAN = [("mallory", f"10.0.0.{n}", 100 + n) for n in range(30)]
FLOOD = [(f"bot {n % 20}", "10.0.0.7", 110 + n) for n in range(60)]
PORT_SCAN = [("eve", "mail", 50 + n) for n in range(40)]
EDGES = pd.DataFrame(
    [*SCAN, *FLOOD, *PORT_SCAN, ("alice", "mail", 60), ("bob", "web", 61)],
    columns=["source", "destination", "time"],
)
ALERTS = (EDGES.source != "bob").to_numpy()


def test_a_scan_and_a_flood_are_one_incident_each():
    assert group_alerts(EDGES, ALERTS).drop(columns="rows").to_numpy().tolist() == [
        ["10.0.0.7", "destination", 110, 169, 60, 20],
        ["eve", "source", 50, 89, 40, 1],
        ["mallory", "source", 100, 129, 30, 30],
        ["mail", "destination", 60, 60, 1, 1],
    ]


@pytest.mark.parametrize(("gap", "sizes"), [("10min", [3, 1]), (599, [2, 1, 1])])
def test_a_longer_silence_ends_an_incident(gap, sizes):
    edges = [["a", "b", time] for time in (0, 600, 700, 1301)]
    assert group_alerts(edges, [1] * 4, gap=gap).n_flows.tolist() == sizes


@pytest.mark.parametrize(
    "table",
    [
        lambda flows: flows.edges,
        lambda flows: flows.connections,
        lambda flows: flows.data.join(flows.edges),
        lambda flows: pl.from_pandas(flows.data.join(flows.edges)),
    ],
)
def test_a_connection_that_the_meter_cuts_is_one_incident(table):
    edges = table(read_flows(Path(__file__).with_name("one_long_connection.pcap")))
    assert group_alerts(edges, [True] * 8).n_flows.tolist() == [8]


@pytest.mark.parametrize(
    "column",
    [
        {"duration": [2000, 1, np.nan, 1]},
        {"dur": ["2000", "1", "-", "1"]},
        {"duration": pd.to_timedelta([2000, 1, None, 1], "s")},
        {"end": [2000, 11, np.nan, 3202]},
    ],
)
def test_the_silence_begins_when_the_last_flow_ends(column):
    edges = {"source": "a", "destination": "b", "time": [0, 10, 2600, 3201]}
    incidents = group_alerts(pd.DataFrame(edges | column), [True] * 4)
    assert incidents.n_flows.tolist() == [3, 1]


def test_without_ends_only_the_same_two_hosts_are_joined_over_half_an_hour():
    edges = [["a", "b", 0], ["a", "b", 1900], ["a", "c", 3800], ["a", "c", 6300]]
    assert group_alerts(edges, [True] * 4).n_flows.tolist() == [2, 1, 1]


def test_lower_scores_rank_first():
    scores = ALERTS * -1.0
    scores[[130, 3]] = -9, -5
    incidents = group_alerts(EDGES, ALERTS, scores)
    assert incidents.host.tolist() == ["mail", "mallory", "10.0.0.7", "eve"]
    assert incidents.score.tolist() == [-9, -5, -1, -1]
    assert incidents.worst_row.tolist()[:2] == [130, 3]


@given(
    st.lists(
        st.tuples(
            st.integers(0, 3), st.integers(0, 3), st.integers(0, 50), st.booleans()
        ),
        max_size=30,
    )
)
def test_each_alert_is_in_one_incident_of_one_of_its_hosts(rows):
    edges = pd.DataFrame(rows, columns=["source", "destination", "time", "alert"])
    incidents = group_alerts(edges, edges.alert, gap=5)
    grouped = sorted(row for rows in incidents.rows for row in rows)
    assert grouped == np.flatnonzero(edges.alert).tolist()
    for incident in incidents.itertuples():
        own = edges.iloc[incident.rows]
        peers = own["source" if incident.role == "destination" else "destination"]
        assert set(own[incident.role]) == {incident.host}
        assert (incident.n_flows, incident.n_peers) == (len(own), peers.nunique())
        assert [incident.first_time, incident.last_time] == [
            min(own.time),
            max(own.time),
        ]


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda X: X.astype({"source": "category", "destination": "category"}),
        lambda X: X.assign(time=X.time.astype(str)),
        lambda X: X.assign(size=1).iloc[:, ::-1].set_index(X.index[::-1]),
    ],
)
def test_edges_in_any_form(convert):
    dated = EDGES.assign(time=pd.to_datetime(EDGES.time, unit="s"))
    expected = group_alerts(dated, ALERTS)
    assert expected.first_time[0] == pd.Timestamp("1970-01-01 00:01:50")
    found = group_alerts(convert(dated), ALERTS)
    assert_frame_equal(found, expected, check_dtype=False)


def test_no_alerts_give_an_empty_table_with_the_same_columns():
    scores = np.zeros(len(EDGES))
    incidents = group_alerts(EDGES, scores > 0, scores)
    assert incidents.empty
    assert list(incidents) == list(group_alerts(EDGES, ALERTS, scores))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((EDGES, np.where(ALERTS, -1, 1)), "== -1"),
        ((EDGES, ALERTS[1:]), "alerts has shape"),
        ((EDGES, ALERTS, [1.0]), "scores has shape"),
        ((EDGES, ALERTS, ALERTS * 1.0), "Negate them"),
        ((EDGES, ALERTS, None, "soon"), "gap="),
        ((EDGES.assign(time=EDGES.time + 1.7e12), ALERTS), "epoch milliseconds"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        group_alerts(*arguments)


@pytest.mark.parametrize(
    ("alerts", "scores"),
    [
        ([1, 1], [-1, -5]),  # only the alerts were kept
        ([1, 1, 0, 0, 0], [-1, -5, -9, 3, 4]),  # a known scanner was excused
        ([1, 1, 0, 0, 0], [-1, -5, -9, -8, 4]),  # most other flows were excused
        ([1, 1, 0, 0], [-1, -5, np.nan, 4]),
    ],
)
def test_a_decision_function_ranks_its_lowest_first(alerts, scores):
    edges = [[host, -1 - host, 0] for host in range(len(alerts))]
    assert group_alerts(edges, alerts, scores).score.tolist() == [-5, -1]
