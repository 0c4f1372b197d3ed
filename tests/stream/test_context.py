"""HostContext, against a count written plainly."""

import pickle
from datetime import timedelta
from itertools import pairwise

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from sklearn_advnids.datasets import make_flows, read_flows
from sklearn_advnids.stream import HostContext
from sklearn_advnids.stream._context_names import context_phrase


def plain_context(X, windows=(10, 300), max_flows=10**9):
    """The context of each row, from the rows before it in X that aren't newer."""
    flows, result = X.to_dict("records"), []
    for i, flow in enumerate(flows):
        seen = [f for f in flows[: i + 1][-max_flows:] if f["time"] <= flow["time"]]
        row = {}
        for end, other in [("source", "destination"), ("destination", "source")]:
            for w in windows:
                own = [f for f in seen if f[end] == flow[end]]
                own = [f for f in own if flow["time"] - f["time"] < w]
                row[f"{end}_flows_{w}s"] = len(own)
                row[f"{end}_peers_{w}s"] = len({f[other] for f in own})
                row[f"{end}_ports_{w}s"] = len({str(f["dport"]) for f in own})
                row[f"{end}_unanswered_{w}s"] = np.mean([f["dpkts"] == 0 for f in own])
        times = sorted(
            f["time"]
            for f in seen
            if (f["source"], f["destination"]) == (flow["source"], flow["destination"])
            and flow["time"] - f["time"] < 3600
        )
        gaps = np.diff(times[-5:])
        is_defined = len(gaps) == 4 and gaps.max() > 0
        row["pair_regularity"] = gaps.min() / gaps.max() if is_defined else 0
        result.append(row)
    return X[["dport", "dpkts"]].join(pd.DataFrame(result, X.index, dtype=float))


def random_flows(n_rows=300, seed=0, steps=(0, 0, 1, 2, 10, 40)):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "dport": random.choice([22, 80, 443, np.nan], n_rows),
            "dpkts": random.choice([0, 3, np.nan], n_rows),
            "source": random.choice(["a", "b", "c"], n_rows),
            "destination": random.choice(["a", "x", "y"], n_rows),
            "time": 1_700_000_000 + random.choice(steps, n_rows).cumsum(),
        }
    )


def in_chunks(context, X, cuts):
    bounds = [0, *sorted(cuts), len(X)]
    chunks = [X[start:stop] for start, stop in pairwise(bounds)]
    return pd.concat([context.transform_stream(chunk) for chunk in chunks])


FLOWS = random_flows()
WHOLE = plain_context(FLOWS)


@pytest.mark.filterwarnings("ignore:.*Raise max_flows")
@given(
    seed=st.integers(0, 1000),
    longest_step=st.sampled_from([3, 1000]),
    max_flows=st.sampled_from([1, 7, 1000]),
    cuts=st.lists(st.integers(1, 60), max_size=4),
)
def test_any_chunking_equals_a_plain_count(seed, longest_step, max_flows, cuts):
    X = random_flows(60, seed, steps=(0, 1, 2, longest_step))
    found = in_chunks(HostContext((3, 20), max_flows=max_flows), X, cuts)
    assert_array_equal(found, plain_context(X, (3, 20), max_flows))


def test_columns_and_index():
    X = FLOWS.set_index(FLOWS.index % 7)
    assert_frame_equal(HostContext().fit_transform(X), WHOLE.set_index(X.index))


def test_unsorted_rows_are_counted_in_time_order():
    X = random_flows(steps=(1, 2, 10))
    shuffled = X.sample(frac=1, random_state=0)
    found = HostContext().fit_transform(shuffled)
    assert_frame_equal(found, plain_context(X).loc[shuffled.index])


@pytest.mark.parametrize("method", ["transform", "transform_stream"])
def test_a_late_row_is_counted_at_its_own_time(method):
    X = random_flows(80, steps=(1, 2, 10))
    X.loc[5::3, "time"] -= np.arange(25) * 7
    context, expected = HostContext().fit(X[:5]), plain_context(X)
    for row in range(5, len(X)):
        found = getattr(context, method)(X[row : row + 1])
        assert_frame_equal(found, expected[row : row + 1])
        if method == "transform":
            context.partial_fit(X[row : row + 1])
    assert context.n_late_ == (X.time < X.time.cummax()).sum() > 20


@pytest.mark.parametrize("cut", [1, 100, 299])
def test_transform_continues_and_changes_no_state(cut):
    context = HostContext().fit(FLOWS[:cut])
    before = pickle.dumps(context)
    assert_frame_equal(context.transform(FLOWS[cut:]), WHOLE[cut:])
    assert pickle.dumps(context) == before


@pytest.mark.filterwarnings("ignore:.*Raise max_flows")
@pytest.mark.parametrize("max_flows", [50, 1000])
@pytest.mark.parametrize(
    ("n_fitted", "n_given"), [(300, 300), (300, 100), (300, 270), (40, 300)]
)
def test_flows_that_were_learned_are_not_counted_twice(n_fitted, n_given, max_flows):
    context = HostContext(max_flows=max_flows).fit(FLOWS[:n_fitted])
    expected = HostContext(max_flows=max_flows).fit_transform(FLOWS[:n_given])
    assert_frame_equal(context.transform(FLOWS[:n_given]), expected)


@pytest.mark.parametrize("method", ["transform", "transform_stream"])
def test_an_older_day_is_a_stream_of_its_own(method):
    context = HostContext().fit(FLOWS.assign(time=FLOWS.time + 86_400))
    assert_frame_equal(getattr(context, method)(FLOWS), WHOLE)


@pytest.mark.parametrize("cuts", [[], [100, 101], [50, 150, 151, 152]])
@pytest.mark.parametrize("year", [1970, 2100, 9999])
def test_a_wrong_clock_spoils_no_other_row(cuts, year):
    X = FLOWS.assign(time=FLOWS.time.to_numpy().astype("datetime64[s]"))
    stray = X[:1].assign(time=np.datetime64(f"{year}-01-01", "s")).set_axis([-1])
    found = in_chunks(HostContext(), pd.concat([X[:100], stray, X[100:]]), cuts)
    assert_frame_equal(found.drop(-1), WHOLE, check_index_type=False)


def test_memory_is_bounded_under_a_flood():
    context, sizes = HostContext(max_flows=1000), []
    for start in range(0, 9000, 3000):
        rows = np.arange(start, start + 3000)
        flood = pd.DataFrame({"source": rows, "destination": 1, "time": rows / 1000})
        with pytest.warns(UserWarning, match="max_flows=1,000"):
            peers = context.transform_stream(flood)["destination_peers_10s"]
        assert_array_equal(peers, np.minimum(rows + 1, 1000))
        sizes.append(len(pickle.dumps(context)))
    assert max(sizes) < 35_000
    assert context.n_cut_short_ == 8000


def test_transform_warns_of_a_window_that_is_cut_short():
    X = pd.DataFrame({"source": 1, "destination": 2, "time": np.arange(60) / 10})
    context = HostContext(max_flows=50).fit(X[:40])
    context.transform(X[40:50])
    with pytest.warns(UserWarning, match="Raise max_flows"):
        context.transform(X[40:])
    assert context.n_cut_short_ == 0


def test_a_history_cut_behind_the_regularity_is_told():
    X = pd.DataFrame({"source": np.arange(100) % 10, "destination": -1})
    X["time"] = np.arange(100) * 30
    assert HostContext(max_flows=41).fit(X[:41]).n_cut_short_ == 0
    assert HostContext(max_flows=41).fit_transform(X).pair_regularity[40:].eq(1).all()
    with pytest.warns(UserWarning, match="pair_regularity"):
        assert HostContext(max_flows=40).fit(X).n_cut_short_ == 60


def test_rows_whose_past_is_forgotten_are_told():
    X = pd.DataFrame({"source": 1, "destination": 2, "time": np.arange(100) * 100})
    context = HostContext(max_flows=50).fit(X)
    with pytest.warns(UserWarning, match="Raise max_flows"):
        context.transform(X[20:30])


@given(start=st.integers(0, 60), n_fitted=st.integers(100, 200), n=st.integers(1, 240))
def test_a_batch_may_overlap_the_learned_flows_anywhere(start, n_fitted, n):
    found = HostContext().fit(FLOWS[:n_fitted]).transform(FLOWS[start : start + n])
    assert_frame_equal(found, WHOLE[start : start + n])


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_any_chunk_may_be_empty(convert):
    context, empty = HostContext(), convert(FLOWS[:0])
    assert list(context.transform_stream(empty).columns) == list(WHOLE)
    assert not hasattr(context, "n_features_in_")
    assert_array_equal(context.transform_stream(convert(FLOWS)), WHOLE)
    for method in context.transform, context.transform_stream:
        assert method(empty).shape == (0, WHOLE.shape[1])


def test_a_beacon_is_regular():
    X = pd.DataFrame({"source": 1, "destination": 2, "time": np.arange(8) * 600})
    assert HostContext().fit_transform(X).pair_regularity.tolist() == [0] * 4 + [1] * 4


def test_polars_gives_polars():
    found = HostContext().fit_transform(pl.from_pandas(FLOWS))
    assert_frame_equal(found.to_pandas(), WHOLE)


@pytest.mark.parametrize("convert", [np.asarray, lambda X: X.to_numpy().tolist()])
def test_arrays_with_numbered_columns(convert):
    context = HostContext(source=2, destination=3, port=0, reply=1)
    assert_array_equal(context.fit_transform(convert(FLOWS)).astype(float), WHOLE)
    assert context.transform_stream(convert(FLOWS[:0])).shape == (0, WHOLE.shape[1])


@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_streaming_follows_set_output(container):
    context = HostContext().set_output(transform=container)
    found = context.transform_stream(FLOWS.to_numpy()[:, 2:])
    assert type(found).__module__.startswith(container)


def test_measures_without_their_column_are_left_out():
    found = HostContext().fit_transform(FLOWS[["source", "destination", "time"]])
    assert_frame_equal(found, WHOLE.filter(regex="flows|peers|regularity"))


def test_the_reply_column_may_be_boolean_but_not_text():
    X = FLOWS.assign(dpkts=FLOWS.dpkts != 0)
    assert_frame_equal(HostContext().fit_transform(X).iloc[:, 2:], WHOLE.iloc[:, 2:])
    with pytest.raises(ValueError, match="reply column must count"):
        HostContext(reply="source").fit(FLOWS)


def test_windows_as_durations():
    found = HostContext(["10s", timedelta(minutes=5)]).fit_transform(FLOWS)
    assert_frame_equal(found, WHOLE)
    assert "source_peers_0.5s" in HostContext("500ms").fit_transform(FLOWS)


@pytest.mark.parametrize("windows", [[], [10, "10s"], [0], "soon", [None], [np.inf]])
def test_bad_windows(windows):
    with pytest.raises(ValueError, match="windows="):
        HostContext(windows).fit(FLOWS)


def test_epoch_milliseconds_are_refused():
    with pytest.raises(ValueError, match="epoch milliseconds"):
        HostContext().fit(FLOWS.assign(time=FLOWS.time * 1000))


def test_a_column_named_like_the_context_is_refused():
    with pytest.raises(ValueError, match=r"already has.*source_flows_10s"):
        HostContext().fit(FLOWS.assign(source_flows_10s=1))


def test_a_stream_resumes_from_a_memory_map(tmp_path):
    joblib.dump(HostContext().fit(FLOWS[:100]), tmp_path / "saved")
    context = joblib.load(tmp_path / "saved", mmap_mode="r")
    assert_frame_equal(context.transform_stream(FLOWS[100:]), WHOLE[100:])


def test_every_context_column_has_words():
    phrases = [context_phrase(name) for name in WHOLE]
    assert phrases[:2] == [None, None]
    assert len(set(phrases[2:]) - {None}) == WHOLE.shape[1] - 2
    assert phrases[3].format(412) == "412 distinct peers of the source in 10 s"


def test_in_a_pipeline():
    flows = make_flows(4000, random_state=0)
    X, y = flows.data[["dpkts"]].join(flows.edges), flows.target
    tree = DecisionTreeClassifier(max_depth=4, random_state=0)
    alone = tree.fit(X[["dpkts"]][:3000], y[:3000]).score(X[["dpkts"]][3000:], y[3000:])
    model = make_pipeline(HostContext(), tree).fit(X[:3000], y[:3000])
    assert model.score(X[3000:], y[3000:]) > alone


@pytest.mark.parametrize(
    "name",
    [
        "unsw_raw_head3500.csv",
        "cicids2017_flows_sqli.csv",
        "zeek_conn_zat_tsv.log",
        "suricata_eve_slips_test6.json",
    ],
)
def test_native_features_have_ports_and_replies(data_dir, name):
    flows = read_flows(data_dir / "flows" / name)
    context = HostContext().fit(flows.data.join(flows.edges))
    assert {"port", "reply"} <= set(context.columns_)


@pytest.mark.parametrize("start", [140, 190, 198, 199])
def test_a_batch_that_begins_with_learned_flows_counts_them_once(start):
    X = random_flows(steps=(1, 2, 10))
    found = HostContext().fit(X[:200]).transform(X[start:])
    assert_frame_equal(found, plain_context(X)[start:])


def test_a_flood_with_coarse_times_may_be_split_within_a_second():
    X = pd.DataFrame({"source": 1, "destination": 2, "time": np.arange(30) // 10})
    found = HostContext().fit(X[:13]).transform(X[13:])
    assert found["source_flows_10s"].tolist() == list(range(14, 31))


def test_an_array_whose_addresses_lie_elsewhere_is_refused():
    X = FLOWS.assign(source="10.0.0.1", destination="::1").to_numpy()
    with pytest.raises(ValueError, match="not a table of edges"):
        HostContext().fit(X)
    assert HostContext().fit(X[:, 2:]).n_samples_seen_ == len(X)
