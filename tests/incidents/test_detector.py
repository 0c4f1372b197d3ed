"""IncidentDetector's table, input and decisions."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_advnids import IncidentDetector
from sklearn_advnids.datasets import make_flows, make_network_log
from sklearn_advnids.incidents import _day
from sklearn_advnids.incidents._groups import group
from sklearn_advnids.metrics import nids_scorers

FLOWS = make_network_log(2, 12, random_state=0)
LOG = FLOWS.data.join(FLOWS.edges)
IS_LATER = (LOG["time"] >= "2024-01-02 09:00").to_numpy()
HISTORY, X, ATTACK = LOG[~IS_LATER], LOG[IS_LATER], FLOWS.attack[IS_LATER]
BEACON = {"source": "10.0.0.2", "destination": "203.0.113.50"}


@pytest.fixture(scope="module")
def fitted():
    return IncidentDetector().fit(HISTORY)


def attacks_in(incidents):
    return {ATTACK[rows[0]] for rows in incidents["rows"]} - {"Normal"}


def test_the_table_agrees_with_pandas(fitted):
    incidents = fitted.find_incidents(X)
    assert incidents["score"].is_monotonic_increasing
    assert len(attacks_in(incidents[:5])) == 5
    for it in incidents[:5].itertuples():
        assert it.rows.tolist() == np.flatnonzero(ATTACK[it.rows[0]] == ATTACK).tolist()
        flows = X.iloc[it.rows]
        assert (it.first_time, it.last_time) == (
            flows["time"].min(),
            flows["time"].max(),
        )
        assert (it.n_flows, it.n_peers) == (len(flows), flows["destination"].nunique())
        for name in "source_bytes", "destination_bytes":
            assert getattr(it, name) == flows[name].sum()
        for name in "source", "destination", "protocol", "destination_port":
            value = getattr(it, name)
            assert (
                pd.isna(value)
                if flows[name].nunique() > 1
                else value == flows[name].iloc[0]
            )
    reason = incidents.set_index("kind")["reason"][:5]["beacon"]
    assert reason.startswith("every 5")
    assert "for 20 h, 1.4 kB each time; no other host talks to this address" in reason


def test_the_methods_of_an_outlier_detector(fitted):
    expected = np.ones(len(X))
    expected[np.concatenate(fitted.find_incidents(X)["rows"].tolist())] = -1
    np.testing.assert_array_equal(fitted.predict(X), expected)
    np.testing.assert_array_equal(
        fitted.decision_function(X), fitted.score_samples(X) - fitted.offset_
    )
    assert (IncidentDetector().fit_predict(X)[ATTACK != "Normal"] == -1).all()


def test_more_incidents_a_day_lower_the_threshold():
    counts = [
        len(IncidentDetector(n).fit(HISTORY).find_incidents(X)) for n in (0.1, 10, 200)
    ]
    assert counts[0] < counts[1] < counts[2]


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X.sample(frac=1, random_state=0),
        lambda X: X[X.columns[::-1]].assign(label="x").rename(columns=str.upper),
        lambda X: X.astype(
            dict.fromkeys(["source", "destination", "protocol"], object)
        ),
        lambda X: X.assign(time=X["time"].astype("int64") / 1e9),
        lambda X: X.assign(
            time=X["time"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
        ),
        lambda X: X.convert_dtypes(),
        pl.from_pandas,
        lambda X: pl.from_pandas(X).cast(
            {"source": pl.String, "destination": pl.String}
        ),
    ],
)
def test_any_form_of_the_table_gives_the_same_incidents(fitted, change):
    found = IncidentDetector().fit(change(HISTORY)).find_incidents(change(X))
    same = ["score", "kind", "source", "destination", "n_flows", "reason"]
    pd.testing.assert_frame_equal(
        found[same], fitted.find_incidents(X)[same], rtol=1e-4
    )


def test_blocks_change_nothing(fitted, monkeypatch):
    expected = fitted.score_samples(X)
    monkeypatch.setattr(_day, "_BLOCK_FLOWS", 1000)
    np.testing.assert_allclose(fitted.score_samples(X), expected)


@pytest.mark.parametrize("n_rows", [0, 1, 2, 30])
def test_few_rows(fitted, n_rows):
    assert list(fitted.find_incidents(X[:n_rows])) == list(fitted.incidents_)
    assert fitted.predict(X[:n_rows]).tolist() == [1] * n_rows
    assert len(IncidentDetector().fit(X[: n_rows + 1]).incidents_) <= 3


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FLOWS.data, r"lacks the columns \['source', 'destination', 'time'\]"),
        (X.drop(columns="time"), r"lacks the columns \['time'\]"),
        (
            make_flows(50).data.join(make_flows(50).edges),
            "source_bytes.*features=.common",
        ),
        (X.to_numpy(), "must be a DataFrame"),
        (X.assign(source=None), "'source' lacks an address"),
        (X.assign(time=pd.NaT), "time column lacks a time"),
        (X.assign(duration="long"), "'duration' must hold numbers"),
        (X.assign(source_bytes=np.nan), "'source_bytes' has no number"),
        (X[:0], "no rows"),
    ],
)
def test_bad_input_names_the_column(table, message):
    with pytest.raises(ValueError, match=message):
        IncidentDetector().fit(table)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"local_networks": ["10.0.0.0/33"]}, "In local_networks"),
        ({"accepted": [{"kind": "scan"}]}, "needs a source or a destination"),
        ({"confirmed": [{"source": "10.0.0.1", "port": 22}]}, r"fields \['port'\]"),
        ({"accepted": [{"source": "10.0.0.1", "kind": "sweep"}]}, "unknown kind"),
        ({"accepted": [{"source": "10.0.0.256"}]}, "10.0.0.256"),
        ({"accepted": [{"source": "10.0.1.*"}]}, r"10.0.1.\*"),
        ({"accepted": [BEACON | {"destination_port": "https"}]}, "needs a number"),
        ({"accepted": ["10.0.0.1"]}, "must hold dicts"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        IncidentDetector(**parameters).fit(X[:100])


def test_a_site_with_public_addresses_is_asked_for_its_ranges():
    public = X.assign(**{end: X[end].str.replace("10.0.", "198.18.") for end in BEACON})
    with pytest.warns(UserWarning, match="Set local_networks"):
        IncidentDetector().fit(public)
    told = IncidentDetector(local_networks=["198.18.0.0/16"]).fit(public)
    assert len(attacks_in(told.incidents_[:5])) == 5


def test_a_device_that_mostly_calls_one_address_does_not_make_it_local():
    detector = IncidentDetector().fit(X[ATTACK == "Beacon"])
    assert "203.0.113.50" not in detector.local_networks_


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t,
        lambda t: t.to_dict("records"),
        lambda t: pl.from_pandas(t.drop(columns="rows")),
    ],
)
def test_accepted_rows_raise_nothing_and_leave_the_rest(fitted, convert):
    incidents = fitted.find_incidents(X)
    for at in range(5):
        detector = clone(IncidentDetector(accepted=convert(incidents[at : at + 1])))
        found = detector.fit(HISTORY).find_incidents(X)
        assert attacks_in(found) == attacks_in(incidents.drop(index=at))


@pytest.mark.parametrize(
    ("decision", "is_quiet"),
    [
        ({"destination": "203.0.113.48/29", "note": "the monitoring agent"}, True),
        (
            BEACON | {"protocol": "TCP", "destination_port": 443.0, "kind": "beacon"},
            True,
        ),
        (BEACON | {"destination_port": 80}, False),
        (BEACON | {"kind": "scan"}, False),
        ({"source": "10.0.0.3", "destination": "203.0.113.50"}, False),
    ],
)
def test_a_decision_matches_on_every_field(decision, is_quiet):
    found = IncidentDetector(accepted=[decision]).fit(X).incidents_
    assert ("Beacon" not in attacks_in(found)) == is_quiet


def test_what_is_accepted_excuses_nothing_else():
    scan = X[ATTACK == "Scan"]
    scanners = [scan.assign(source=f"10.0.9.{n}") for n in range(5)]
    later = pd.concat([X, *scanners])
    history = pd.concat(
        [HISTORY, *(s.assign(time=s["time"] - pd.Timedelta("1D")) for s in scanners)]
    )
    assert "Scan" not in attacks_in(
        IncidentDetector().fit(history).find_incidents(later)
    )
    detector = IncidentDetector(accepted=[{"source": "10.0.9.0/24", "kind": "scan"}])
    assert "Scan" in attacks_in(detector.fit(history).find_incidents(later))


def test_an_accepted_row_with_many_destinations_hides_no_single_one(fitted):
    calls = X[ATTACK == "Beacon"]
    updates = calls.assign(
        destination=[f"203.0.113.{200 + k % 6}" for k in range(len(calls))],
        source_bytes=8 * calls["source_bytes"],
    )
    row = fitted.find_incidents(pd.concat([X[ATTACK == "Normal"], updates]))[:1]
    assert row.loc[0, ["kind", "destination"]].tolist() == ["beacon", None]
    detector = IncidentDetector(accepted=row).fit(HISTORY)
    found = detector.find_incidents(pd.concat([X, updates]))
    found = found[found["source"] == BEACON["source"]]
    assert found["destination"].tolist() == [BEACON["destination"]]


def test_bytes_are_enough(fitted):
    unknown = X.assign(source_packets=np.nan, destination_packets=np.nan)
    assert len(attacks_in(fitted.find_incidents(unknown)[:5])) == 5


def test_an_accepted_beacon_hides_no_upload():
    upload = X[ATTACK == "Upload"].assign(**BEACON)
    detector = IncidentDetector(accepted=[BEACON | {"kind": "beacon"}]).fit(HISTORY)
    found = detector.find_incidents(pd.concat([X, upload]))
    found = found[found["destination"] == BEACON["destination"]]
    assert found[["kind", "n_flows"]].to_numpy().tolist() == [["transfer", 1]]


def test_what_is_confirmed_never_becomes_routine(fitted):
    week = pd.concat(
        [X.assign(time=X["time"] - pd.Timedelta(days=k)) for k in range(1, 5)]
    )
    routine = IncidentDetector().fit(week)
    assert attacks_in(routine.find_incidents(X)) == set()
    confirmed = fitted.find_incidents(X)[:5]
    for detector in routine.set_params(confirmed=confirmed), clone(routine).fit(week):
        assert len(attacks_in(detector.find_incidents(X))) == 5
        assert (detector.predict(X)[ATTACK != "Normal"] == -1).all()
        assert detector.predict(X[ATTACK == "Beacon"][:1]).tolist() == [-1]


def test_pipeline_and_search():
    model = make_pipeline(FunctionTransformer(), IncidentDetector())
    grid = {"incidentdetector__incidents_per_day": [0.01, 10]}
    days = [(np.flatnonzero(~IS_LATER), np.flatnonzero(IS_LATER))]
    search = GridSearchCV(
        model, grid, scoring=nids_scorers()["detection_rate"], cv=days
    )
    assert search.fit(LOG, FLOWS.target).best_score_ == 1
    assert search.best_params_ == {"incidentdetector__incidents_per_day": 10}


@given(st.lists(st.integers(0, 5) | st.integers(2**64 - 3, 2**64 - 1), max_size=30))
def test_groups_agree_with_a_dict(keys):
    found, expected = group(np.array(keys, np.uint64)), {}
    for row, key in enumerate(keys):
        expected.setdefault(key, []).append(row)
    assert found.keys.tolist() == sorted(expected)
    assert [found.rows_of(at).tolist() for at in range(len(expected))] == [
        expected[key] for key in sorted(expected)
    ]
