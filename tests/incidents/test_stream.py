"""IncidentDetector.partial_fit."""

import pickle

import numpy as np
import pandas as pd
import pytest

from sklearn_advnids import IncidentDetector
from sklearn_advnids.datasets import make_network_log
from sklearn_advnids.incidents._report import Report


def log(n_days, n_hosts=10, **options):
    flows = make_network_log(n_days, n_hosts, random_state=0, **options)
    return flows.data.join(flows.edges).assign(attack=flows.attack)


def chunks(X, length="1h", by=None):
    return [
        chunk
        for _, chunk in X.groupby((X["time"] if by is None else by).dt.floor(length))
    ]


@pytest.fixture(scope="module")
def days():
    X = log(2)
    is_later = X["time"] >= "2024-01-02 09:00"
    return X[~is_later], X[is_later]


def test_chunks_with_late_rows_give_the_whole_day_and_each_incident_once(days):
    history, X = days
    detector, raised = IncidentDetector().fit(history), []
    whole = detector.find_incidents(X)
    delay = X["duration"] + np.random.default_rng(0).exponential(600, len(X))
    for chunk in chunks(X, "40min", X["time"] + pd.to_timedelta(delay, unit="s")):
        found = detector.partial_fit(chunk).incidents_
        raised += found["id"][found["is_new"]].tolist()
        for it in found.itertuples():
            assert (chunk["source"].iloc[it.rows] == it.source).all()
        detector = pickle.loads(pickle.dumps(detector))
    same = whole.columns.drop(["id", "rows"])
    pd.testing.assert_frame_equal(detector.incidents_[same], whole[same])
    assert len(raised) == len(set(raised)) <= len(whole) + 2
    assert set(detector.incidents_["id"]) <= set(raised)


def test_a_stream_needs_no_fit(days):
    detector = IncidentDetector().partial_fit(days[1][:0]).partial_fit(days[1][:1])
    assert len(detector.incidents_) == 0
    for chunk in chunks(days[1][1:], "6h"):
        detector.partial_fit(chunk)
    hunted = IncidentDetector().fit(days[1]).incidents_
    assert detector.incidents_["reason"].tolist() == hunted["reason"].tolist()


def test_a_stream_keeps_its_own_copy_of_a_chunk(days):
    chunk = days[1][:500].copy()
    detector = IncidentDetector().partial_fit(chunk)
    before = pickle.dumps(detector)
    chunk.loc[:, "source_bytes"] = 1e9
    assert pickle.dumps(detector) == before


def test_a_first_chunk_is_judged_as_fit_would(days):
    X = days[1][days[1]["time"].between("2024-01-02 23:00", "2024-01-03 02:00")]
    found, expected = IncidentDetector().partial_fit(X), IncidentDetector().fit(X)
    assert len(found.incidents_) == len(expected.incidents_) > 1


def test_one_long_chunk_is_judged_day_by_day():
    X = log(5)
    X.loc[X["attack"] == "Upload", "time"] -= pd.Timedelta(days=2)
    incidents = IncidentDetector().partial_fit(X).incidents_
    assert {X["attack"].iloc[rows[0]] for rows in incidents["rows"][:5]} == set(
        X["attack"]
    ) - {"Normal"}


def test_an_attack_goes_on_under_one_id_until_it_is_routine():
    X = log(8, attacks=False)
    times = pd.date_range("2024-01-03 09:00", "2024-01-09 09:00", freq="5min")
    calls = log(1).query("attack == 'Beacon'").iloc[[0] * len(times)].assign(time=times)
    detector, ids = IncidentDetector(), []
    for chunk in chunks(pd.concat([X, calls]), "12h"):
        found = detector.partial_fit(chunk).incidents_
        ids.append(found["id"][found["destination"] == "203.0.113.50"].tolist())
    seen = [one for one in ids if one]
    assert 5 <= len(seen) <= 9
    assert all(one == seen[0] for one in seen)
    assert ids[-1] == []


@pytest.mark.parametrize("shift", ["-9000D", "-3D", "3D", "9000D"])
def test_a_wrong_clock_in_one_row_spoils_nothing(days, shift):
    history, X = days
    detector = IncidentDetector().fit(history)
    first, second = X[:5000], X[5000:]
    wrong = first[:1].assign(time=first["time"].iloc[0] + pd.Timedelta(shift))
    expected = detector.find_incidents(X)["n_flows"][:5].tolist()
    detector.partial_fit(first).partial_fit(wrong).partial_fit(second)
    assert detector.incidents_["n_flows"][:5].tolist() == expected


def test_a_failed_chunk_changes_nothing(monkeypatch):
    X = log(4)
    detector = IncidentDetector().partial_fit(X[:12_000])
    before = pickle.dumps(detector)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Report, "table", interrupt)
    with pytest.raises(KeyboardInterrupt):
        detector.partial_fit(X[12_000:])
    assert pickle.dumps(detector) == before


def test_a_flood_of_addresses_is_forgotten_first_and_said(days):
    history, X = days
    detector, sizes = IncidentDetector(max_flows=200_000).fit(history), []
    probe = X.query("attack == 'Scan'")[:1]
    with pytest.warns(UserWarning, match="forgotten early"):  # noqa: PT031
        for k, chunk in enumerate(chunks(X, "3h")):
            sources = [f"198.18.{k * 30 + n // 250}.{n % 250}" for n in range(7000)]
            flood = probe.iloc[[0] * 7000].assign(
                source=sources, time=chunk["time"].iloc[0]
            )
            sizes.append(
                len(pickle.dumps(detector.partial_fit(pd.concat([chunk, flood]))))
            )
    assert sizes[-1] < 1.1 * sizes[4]
    [n_flows] = detector.incidents_.query("destination == '203.0.113.50'")["n_flows"]
    assert n_flows == 240


def test_old_habits_fade():
    day, detector, sizes = log(1, attacks=False)[::20], IncidentDetector(), []
    for k in range(60):
        chunk = day.assign(
            time=day["time"] + pd.Timedelta(days=k),
            destination=[f"198.18.{k + 100}.{n % 150 + 100}" for n in range(len(day))],
        )
        sizes.append(len(detector.partial_fit(chunk)._memory.conversations.keys))
    assert sizes[59] < 1.05 * sizes[40]
    assert sizes[40] > 2.5 * sizes[12]
