"""FlowAnomalyDetector: its rate, what it finds, and the tables that it takes."""

import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from sklearn_advnids.datasets import make_flows, read_flows
from sklearn_advnids.ood import FlowAnomalyDetector, _anomaly
from sklearn_advnids.ood._flow_evidence import Excess
from sklearn_advnids.ood._flow_index import FlowIndex
from sklearn_advnids.stream import HostContext


def traffic(n_rows, seed=0):
    """Return DNS queries and web sessions, whose sizes have a heavy tail."""
    rng = np.random.default_rng(seed)
    is_dns = rng.random(n_rows) < 0.4
    packets = np.where(is_dns, 1, np.ceil(rng.lognormal(2.5, 1, n_rows)) + 3)
    return pd.DataFrame(
        {
            "protocol": np.where(is_dns, "udp", "tcp"),
            "destination_port": np.where(is_dns, 53, rng.choice([80, 443], n_rows)),
            "duration": np.where(is_dns, 0.01, 2) * rng.lognormal(0, 1, n_rows),
            "source_packets": packets,
            "source_bytes": (packets * rng.uniform(60, 120, n_rows)).round(),
            "ttl": 64.0,
        }
    )


def with_hosts(X, seed=0):
    rng = np.random.default_rng(seed)
    return X.assign(
        source=[f"192.0.2.{host}" for host in rng.integers(50, size=len(X))],
        destination=[f"198.51.100.{host}" for host in rng.integers(50, size=len(X))],
        time=pd.Timestamp(2024, 1, 1 + seed) + pd.to_timedelta(np.arange(len(X)), "s"),
    )


def fit(X, **arguments):
    return FlowAnomalyDetector(random_state=0).fit(X, **arguments)


def flagged(detector, X):
    return np.mean(detector.predict(X) == -1)


@pytest.fixture(scope="module")
def detector():
    return fit(traffic(3000))


@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_the_rate_holds_on_new_rows(rate):
    detector = FlowAnomalyDetector(rate, random_state=0).fit(traffic(3000))
    X = traffic(10_000, seed=1)
    assert 0.5 * rate < flagged(detector, X) < 1.4 * rate
    assert_array_equal(detector.p_values(X) <= rate, detector.predict(X) == -1)


def test_the_rate_holds_on_average_from_a_few_hundred_rows():
    X = traffic(2000, seed=99)
    rates = [flagged(fit(traffic(300, seed)), X) for seed in range(12)]
    assert 0.003 < np.mean(rates) < 0.014


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_near_copies_are_held_out_together(is_shuffled):
    def sessions(seed):
        X = traffic(300, seed).loc[np.repeat(range(300), 10)]
        return X.assign(duration=X["duration"] * np.linspace(1, 1.01, len(X)))

    if is_shuffled:
        X = sessions(0).sample(frac=1, random_state=0)
        detector = fit(X, groups=X.index)
        assert flagged(fit(X), sessions(1)) > 0.1
    else:
        detector = fit(sessions(0))
    assert flagged(detector, sessions(1)) < 0.03


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("destination_port", 23, "destination_port 23, never seen"),
        ("destination_port", 444, "destination_port 444, never seen"),
        ("protocol", "gre", "protocol gre, never seen"),
        ("ttl", 60, "ttl 60, usually 64"),
        ("source_bytes", 1e9, "source_bytes 1,000,000,000, usually "),
        ("duration", np.inf, "duration inf, usually "),
    ],
)
def test_one_strange_cell_is_flagged_blamed_and_named(detector, column, value, words):
    X = traffic(50, seed=1).assign(**{column: value})
    assert flagged(detector, X) == 1
    assert (detector.explain(X).idxmax(axis=1) == column).all()
    assert all(sentence.startswith(words) for sentence in detector.describe(X))


def test_usual_values_in_an_unusual_combination(detector):
    X = traffic(200, seed=1).query("protocol == 'udp'").assign(source_bytes=1500)
    assert flagged(detector, X) == 1
    assert all("in similar flows" in sentence for sentence in detector.describe(X))


def test_explain_sums_to_the_score(detector):
    X = traffic(100, seed=1).set_axis(range(500, 600))
    X.loc[::3, "duration"] = np.nan
    parts = detector.explain(X)
    assert parts.index.equals(X.index)
    assert parts.columns.equals(X.columns)
    assert (parts >= 0).all(axis=None)
    assert (parts.loc[::3, "duration"] == 0).all()
    assert_allclose(parts.sum(axis=1), -detector.score_samples(X))


def test_the_score_keeps_falling(detector):
    X = traffic(1).loc[[0] * 8].assign(source_bytes=np.logspace(7, 28, 8))
    assert (np.diff(detector.score_samples(X)) < 0).all()


def test_units_do_not_matter(detector):
    def in_microseconds(X):
        return X.assign(duration=X["duration"] * 2**20)

    X, other = traffic(200, seed=1), fit(in_microseconds(traffic(3000)))
    assert_allclose(other.score_samples(in_microseconds(X)), detector.score_samples(X))


def test_ports_that_were_scaled_still_count():
    def scaled(X):
        return X.assign(destination_port=X["destination_port"] / 2**16)

    X = traffic(50, seed=1).assign(destination_port=8080)
    assert flagged(fit(scaled(traffic(500))), scaled(X)) == 1


def test_signed_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 4))
    detector = fit(X[:1000])
    assert flagged(detector, X[1000:]) < 0.02
    assert flagged(detector, X[1000:] * [1, 1, 0, 1] + [0, 0, -6, 0]) > 0.95


@pytest.mark.parametrize("column", traffic(1).columns)
def test_a_missing_column_is_no_evidence(detector, column):
    assert flagged(detector, traffic(1000, seed=1).assign(**{column: None})) < 0.02


def test_a_missing_cell_counts_where_training_had_many():
    def answered(X):
        return X.assign(reply=np.where(X["protocol"] == "udp", np.nan, 1500))

    detector, X = fit(answered(traffic(2000))), answered(traffic(500, seed=1))
    assert flagged(detector, X) < 0.03
    assert flagged(detector, X.query("protocol == 'tcp'").assign(reply=np.nan)) > 0.9


@pytest.mark.parametrize("value", ["ssh", 7.0])
def test_a_column_that_was_always_missing_counts(value):
    detector, X = fit(traffic(500).assign(extra=np.nan)), traffic(100, seed=1)
    assert flagged(detector, X.assign(extra=np.nan)) < 0.05
    assert flagged(detector, X.assign(extra=value)) == 1


@pytest.mark.parametrize("counts", [[500], [490, 10], [1900, 40, 30, 30]])
def test_ties_neither_silence_it_nor_break_the_rate(counts):
    kinds = traffic(len(counts))
    X = kinds.loc[np.repeat(kinds.index, counts)].sample(frac=1, random_state=0)
    detector = fit(X)
    assert flagged(detector, X) <= 0.01
    assert flagged(detector, kinds.assign(source_bytes=1e6)) == 1


@pytest.mark.parametrize("is_burst", [False, True])
def test_attacks_hidden_in_training_are_still_found(is_burst):
    def attacks(n_rows, seed):
        X = traffic(10 * n_rows, seed).query("protocol == 'tcp'")[:n_rows]
        return X.assign(
            source_packets=300, source_bytes=4e5, duration=X["duration"] / 99
        )

    X = pd.concat([traffic(1000), attacks(30, seed=1), traffic(2000, seed=2)])
    detector = fit(X if is_burst else X.sample(frac=1, random_state=0))
    threshold = np.quantile(detector.score_samples(traffic(3000, seed=3)), 0.01)
    assert np.mean(detector.score_samples(attacks(100, seed=4)) < threshold) > 0.9
    if is_burst:  # nor does a burst set the detector's own threshold
        assert flagged(detector, attacks(100, seed=4)) > 0.95
        assert flagged(detector, traffic(3000, seed=3)) < 0.015


def test_a_scan_of_ordinary_flows_is_found_by_its_context():
    model = make_pipeline(HostContext(), FlowAnomalyDetector(random_state=0))
    model.fit(with_hosts(traffic(3000)))
    X = with_hosts(traffic(1000, seed=1), seed=1)
    assert flagged(model, X) < 0.025
    scan = X[:200].assign(
        source="192.0.2.99",
        destination=[f"203.0.113.{host}" for host in range(200)],
        time=X["time"][0] + pd.to_timedelta(np.arange(200), "ms"),
    )
    assert flagged(model, scan) > 0.9
    sentence = model[1].describe(model[0].transform(scan))[-1]
    assert "200 distinct peers of the source in 10 s, usually 1 to 2" in sentence


def test_unanswered_flows_do_not_crowd_out_the_peers_of_a_scan(busy):
    model = make_pipeline(HostContext(), FlowAnomalyDetector(random_state=0)).fit(busy)
    peers = [f"10.9.0.{host}" for host in range(250)]
    scan = busy.iloc[[-1] * 250].assign(source="a", destination=peers, dbytes=0)
    sentence = model[1].describe(model[0].transform(scan))[-1]
    assert sentence.count("unanswered") == 1
    assert "250 distinct peers of the source" in sentence


@pytest.fixture(scope="module")
def busy():
    """Return about ten minutes of flows."""
    flows = make_flows(16_000, attack_fraction=0, random_state=0)
    return flows.data[["proto", "dsport", "sbytes", "dbytes"]].join(flows.edges)


@pytest.mark.parametrize(
    ("n_rows", "n_sampled", "is_shuffled"),
    [(150, 150, False), (400, 400, False), (1200, 1200, True), (4000, 1500, False)],
)
def test_training_that_is_shorter_than_a_window(
    busy, monkeypatch, n_rows, n_sampled, is_shuffled
):
    monkeypatch.setattr(_anomaly, "_MAX_ROWS", n_sampled)
    rates = []
    for start in (8000, 4000, 0):  # one fit on so few rows says little about the rate
        X = busy[start : start + n_rows]
        model = make_pipeline(HostContext(), FlowAnomalyDetector(random_state=0))
        with pytest.warns(UserWarning, match="too short to fill the windows"):
            model.fit(X.sample(frac=1, random_state=0) if is_shuffled else X)
        assert "source_peers_300s" in model[1].ignored_columns_
        rates.append(flagged(model, busy[start + n_rows :]))
    assert ("source_peers_10s" in model[1].ignored_columns_) == (n_rows < 200)
    assert np.mean(rates) < 0.025


def test_runs_that_share_their_windows_are_held_out_together():
    def drifting(seed):
        steps = np.random.default_rng(seed).normal(0, 0.05, (2000, 3))
        counts = np.exp(6 + steps.cumsum(axis=0)).T
        names = ["source_peers_300s", "source_ports_300s", "destination_peers_300s"]
        return traffic(2000, seed).assign(**dict(zip(names, counts, strict=True)))

    streams = [drifting(seed) for seed in range(5)]
    assert np.median([flagged(fit(X[:1600]), X[1600:]) for X in streams]) < 0.04


def test_traffic_that_grows_is_not_taken_for_an_unfilled_window(busy):
    seconds = 20_000 * np.sqrt(np.arange(4000) / 4000)
    X = busy[:4000].assign(source="a", destination="b", time=seconds)
    assert fit(HostContext((60, 300)).fit_transform(X)).ignored_columns_ == []


def test_the_counts_of_a_scan_are_not_taken_for_row_numbers():
    X = with_hosts(traffic(300)).assign(source="a", time=np.arange(300) / 1000)
    with pytest.warns(UserWarning, match="too short to fill the windows"):
        fit(HostContext().fit_transform(X))


def test_a_start_without_history_raises_few_alerts(busy):
    detector = fit(HostContext().fit_transform(busy)[6000:12_000])
    assert flagged(detector, HostContext().fit_transform(busy[12_000:])) < 0.05


def test_hosts_that_are_ordinary_in_each_column_but_not_in_all():
    def with_context(X):
        is_server = np.arange(len(X)) % 2
        return X.assign(
            source_flows_10s=np.where(is_server, 200, 3),
            source_unanswered_10s=np.where(is_server, 0, 0.9),
        )

    detector, X = fit(with_context(traffic(2000))), with_context(traffic(500, seed=1))
    assert flagged(detector, X) < 0.03
    both = X.assign(source_flows_10s=200, source_unanswered_10s=0.9)
    assert flagged(detector, both) > 0.95


@pytest.fixture(scope="module")
def watched(busy):
    X = HostContext().fit_transform(busy)
    return fit(X[6000:12_000]), X[-200:]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1))
def test_lower_counts_never_make_a_flow_stranger(watched, seed):
    detector, X = watched
    rng, counts = np.random.default_rng(seed), X.filter(regex="_(flows|peers|ports)_")
    high = counts * rng.choice([1, 3, 100], counts.shape)
    low = np.ceil(high * rng.choice([1e-9, 0.5, 1], counts.shape))
    before, after = (detector.score_samples(X.assign(**c)) for c in (high, low))
    assert (after >= before - 0.1).all()  # the search rounds its distances
    assert flagged(detector, X.assign(**counts.clip(upper=1))) <= flagged(detector, X)


def test_the_excess_is_that_of_a_plain_search():
    known, new = np.random.default_rng(0).exponential(size=(2, 300, 5)).astype("f4")
    found = Excess(None, None, known).measure(SimpleNamespace(activity=3 * new))
    expected = (3 * new[:, None] - known).clip(min=0).sum(axis=2).min(axis=1)
    assert_allclose(found, expected, atol=2e-3)


def test_a_broken_rule_between_columns_is_found_among_close_neighbours():
    def mirrored(n_rows, seed, factor=1):
        sizes = np.random.default_rng(seed).lognormal(8, 1, (n_rows, 7))
        return np.column_stack([sizes, sizes[:, 0] * factor])

    detector, X = fit(mirrored(3000, 0)), mirrored(300, 1, factor=2)
    assert flagged(detector, mirrored(1000, 2)) < 0.02
    assert flagged(detector, X) > 0.9
    assert detector.explain(X).idxmax(axis=1).isin([0, 7]).mean() > 0.9


def clock(n_rows, seed=0):
    """Return the flows of a device that only asks for the time."""
    duration = np.random.default_rng(seed).uniform(0.001, 0.05, n_rows)
    return pd.DataFrame({"destination_port": 123, "duration": duration, "bytes": 76})


def test_a_few_odd_flows_do_not_hide_a_new_port():
    X = clock(150)
    X.loc[[3, 90]] = [[22, 900, 70_000], [5355, 1e-6, 9000]]
    detector, later = fit(X), clock(500, seed=1)
    assert flagged(detector, later) < 0.02
    assert flagged(detector, later.assign(destination_port=50)) == 1
    assert "50, never seen" in detector.describe(later.assign(destination_port=50))[0]


@pytest.mark.parametrize("n_repeats", [1, 3])
def test_new_ports_are_no_surprise_where_they_keep_coming(n_repeats):
    def with_ports(X, seed):
        ports = np.random.default_rng(seed).integers(40_000, 60_000, len(X))
        return X.assign(source_port=ports.repeat(n_repeats)[: len(X)])

    assert flagged(fit(with_ports(clock(300), 0)), with_ports(clock(900, 1), 1)) < 0.03


def test_a_new_port_is_found_on_a_real_device(data_dir):
    flows = read_flows(data_dir / "networks/iot23_8.csv.gz", features="common")
    benign = flows.data[flows.target == 0]
    detector = fit(benign[:150])
    assert flagged(detector, flows.data[flows.target == 1]) == 1
    assert flagged(detector, benign[150:]) < 0.01


def test_context_alone_can_be_learnt(busy):
    X = HostContext().fit_transform(busy[["source", "destination", "time"]])
    detector, flood = fit(X[:12_000]), X[-50:].assign(destination_flows_10s=10**5)
    assert flagged(detector, flood) == 1
    assert_allclose(detector.explain(flood).sum(axis=1), -detector.score_samples(flood))
    with pytest.raises(ValueError, match="less time than their windows"):
        fit(X[:150])


def test_addresses_times_and_ids_are_ignored_with_a_warning():
    def with_ids(X, start):
        numbers = start + np.arange(len(X))
        return with_hosts(X, seed=start % 7).assign(
            n=numbers, seen=1.7e9 + numbers / 7, key=[f"C{n:x}" for n in numbers]
        )

    with pytest.warns(UserWarning, match="are ignored"):
        detector = fit(with_ids(traffic(500), 0))
    assert detector.ignored_columns_ == [
        "source",
        "destination",
        "time",
        "n",
        "seen",
        "key",
    ]
    X = traffic(100, seed=1)
    expected = fit(traffic(500)).score_samples(X)
    assert_array_equal(detector.score_samples(with_ids(X, 10**6)), expected)


def test_tables_that_cannot_be_learnt():
    with pytest.raises(ValueError, match="only addresses, times, ids or labels"):
        fit(with_hosts(traffic(200))[["source", "time"]])
    with pytest.raises(ValueError, match="1 group"):
        fit(traffic(200), groups=np.zeros(200))
    with pytest.warns(UserWarning, match="at least 99 calibration rows"):
        fit(traffic(50))


cells = st.one_of(st.floats(), st.sampled_from([53.0, 64.0, 0.0]))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.tuples(cells, cells, cells), min_size=1, max_size=20))
def test_any_numbers_get_a_finite_score_whatever_the_batch(detector, rows):
    X = traffic(len(rows), seed=1)
    X[["destination_port", "duration", "ttl"]] = rows
    scores = detector.score_samples(X)
    assert np.isfinite(scores).all()
    assert_array_equal(scores[-1:], detector.score_samples(X[-1:]))
    assert len(detector.describe(X)) == len(X)


def test_extreme_training_cells_do_not_blind_it():
    X = traffic(1000)
    X.loc[:4, "duration"] = [np.inf, -np.inf, 1e308, -1e308, 5e-324]
    detector = fit(X)
    assert np.isfinite(detector.calibration_scores_).all()
    assert flagged(detector, traffic(50, seed=1).assign(source_bytes=1e9)) == 1


def test_polars_threads_and_saved_copies_agree(detector, monkeypatch):
    X = traffic(40_000, seed=1)
    with threadpool_limits(1):
        expected = detector.score_samples(X)
    monkeypatch.setattr(_anomaly, "_openmp_effective_n_threads", lambda: 2)
    assert_array_equal(detector.score_samples(X), expected)
    assert_array_equal(detector.score_samples(pl.from_pandas(X)), expected)
    from_polars = fit(pl.from_pandas(traffic(3000)))
    assert_array_equal(from_polars.score_samples(X), expected)
    odd = X[:20].assign(protocol="gre")
    assert_array_equal(detector.describe(pl.from_pandas(odd)), detector.describe(odd))
    saved = skops.io.dumps(detector)
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    assert_array_equal(loaded.score_samples(X), expected)


def test_the_model_stops_growing(monkeypatch):
    monkeypatch.setattr(_anomaly, "_MAX_ROWS", 1000)
    small, large = fit(traffic(1000)), fit(traffic(50_000))
    assert len(pickle.dumps(large)) < 1.1 * len(pickle.dumps(small))
    sentence = large.describe(traffic(1).assign(destination_port=23))[0]
    assert sentence.startswith("destination_port 23, not seen in 1,000 flows")


def test_the_index_finds_the_neighbours_of_a_plain_search():
    rng = np.random.default_rng(0)
    known, new = rng.normal(size=(2, 2000, 3)).astype(np.float32)
    index = FlowIndex(known, np.arange(2000) // 80, np.zeros(3, bool), rng)
    gaps = np.abs(new[:, None] - index.points)
    distances = (3 * np.minimum(gaps, 0.15) + 0.7 * gaps) @ np.sqrt(index.shares)
    flows = index.locate(new)
    found = np.take_along_axis(distances, flows.neighbors, axis=1)
    assert_allclose(flows.distances, found, rtol=1e-5)
    assert np.mean(flows.neighbors[:, 0] == distances.argmin(axis=1)) > 0.9


def test_torch_stays_unloaded():
    code = (
        "import sys, numpy; from sklearn_advnids.ood import FlowAnomalyDetector;"
        "X = numpy.random.default_rng(0).random((200, 2));"
        "FlowAnomalyDetector().fit(X).describe(X); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_rate_holds_on_a_later_day_of_real_traffic(data_dir):
    first, second = (
        read_flows(
            data_dir / f"flows/zeek_conn_rita_day{day}.log.gz", features="common"
        )
        for day in (1, 2)
    )
    model = make_pipeline(HostContext(), FlowAnomalyDetector(random_state=0))
    model.fit(first.data.join(first.edges))
    alerts = pd.Series(model.predict(second.data.join(second.edges)) == -1)
    by_hour = alerts.groupby(second.edges["time"].dt.floor("h")).mean()
    assert 0.001 < by_hour.median() <= 0.015
