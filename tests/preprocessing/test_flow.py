import re
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.feature_selection import chi2, mutual_info_classif
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from sklearn_advnids import FlowPreprocessor, SoftStackingClassifier
from sklearn_advnids.datasets import make_flows, read_flows
from sklearn_advnids.preprocessing._flow_leaks import leaking_columns


@pytest.fixture(scope="module")
def flows():
    bunch = make_flows(2000, random_state=0)
    return bunch.data, bunch.target


def test_drops_identifiers_labels_and_engineered_columns(flows):
    X, y = flows
    X = X.assign(id=range(len(X)), **{" Source IP": "10.0.0.1", "Label": y})
    dropped = FlowPreprocessor().fit(X, y).dropped_
    assert dropped["id"] == dropped[" Source IP"] == "identifier"
    assert dropped["Label"] == "label"
    engineered = {name for name, why in dropped.items() if why == "engineered"}
    assert engineered == {name for name in X if name.startswith(("ct_", "is_"))}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_drops_the_answer_and_addresses_as_other_sensors_name_them(frame):
    X = {
        "IPV4_SRC_ADDR": [1, 2, 3],
        "Attack": ["Benign", "DoS", "DoS"],
        "label_tactic": ["none", "a", "b"],
        "peer": ["192.0.2.1", "2001:db8::1", "192.0.2.7"],
        "nic": ["00:00:5e:00:53:01"] * 2 + ["00:00:5e:00:53:02"],
        "seen": list(pd.date_range("2020", periods=3).to_pydatetime()),
        "source_port": [1, 2, 9],
        "flow_iat_min": [5, 1, 2],
    }
    out = FlowPreprocessor(max_correlation=None).fit_transform(frame(X), [0, 1, 1])
    assert list(out.columns) == ["source_port", "flow_iat_min"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_drops_attack_names_under_any_name():
    X = pd.DataFrame(
        {
            "type": ["normal", "xss", "dos", "normal"],
            "end_reason": ["normal", "normal", "reset", "normal"],
        }
    )
    for y in [0, 1, 1, 0], X["type"]:
        dropped = FlowPreprocessor(max_correlation=None).fit(X, y).dropped_
        assert dropped == {"type": "label"}
        assert "type" not in FlowPreprocessor(keep=["type"]).fit(X, y).dropped_


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_new_flows_need_no_label_column(frame):
    X = {"Label": [0, 1, 1], "sttl": [31, 254, 62], "Attack": list("abc")}
    X["bytes"] = [5, 5, 90]
    preprocessor = FlowPreprocessor().fit(frame(X), X["Label"])
    new = preprocessor.transform(frame({"sttl": [64], "bytes": [7]}))
    assert_array_equal(new, [[64, 7]])
    with pytest.raises(ValueError, match="sttl"):
        preprocessor.transform(frame({"bytes": [7]}))


def test_no_feature_of_the_readers_is_taken_for_a_leak(data_dir):
    for path in (data_dir / "flows").glob("[Uzs]*"):
        if (
            not re.search("rita|iot23", path.name)
            and (flows := read_flows(path)).data.size
        ):
            assert set(leaking_columns(flows.data).values()) <= {"engineered"}, path


def test_a_missing_cell_is_taken_from_similar_rows():
    kind = np.arange(300) % 3
    X = pd.DataFrame(
        {
            "proto": np.array(["tcp", "udp", "icmp"])[kind],
            "size": np.array([1500, 300, 60])[kind],
            "ttl": np.array([64, 255, 128])[kind],
        }
    )
    fitted = FlowPreprocessor(max_correlation=None).fit(X)
    for column in X:
        assert_array_equal(
            fitted.transform(X.assign(**{column: None})), fitted.transform(X)
        )


def test_a_column_that_is_missing_throughout_raises_no_flood_of_alerts(data_dir):
    flows = read_flows(data_dir / "flows" / "UNSW_NB15_training-set.zip")
    X, X_test, y, y_test = train_test_split(
        flows.data, flows.target, train_size=8000, test_size=3000, random_state=0
    )
    model = make_pipeline(FlowPreprocessor(), SoftStackingClassifier(random_state=0))
    benign = X_test[y_test == 0]
    usual = model.fit(X, y).predict(benign).mean()
    for column in X:
        assert model.predict(benign.assign(**{column: np.nan})).mean() < usual + 0.05


def test_every_value_fits_in_single_precision():
    X = np.array([[1.0], [7.0], [2.8e47], [-1e300]])
    assert FlowPreprocessor().fit_transform(X).ravel().tolist() == [1, 7, 7, 1]


def test_memory_grows_with_the_width_and_not_its_square():
    X = np.random.default_rng(0).normal(size=(100, 4000))
    tracemalloc.start()
    FlowPreprocessor().fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.shape[1] ** 2 / 3


def test_keeps_the_levels_that_scikit_learn_ranks_best(flows):
    X, y = flows
    nominal = X[["proto", "service", "state"]]
    dummies = pd.get_dummies(nominal.astype(str))
    scores = (
        chi2(dummies, y)[0],
        mutual_info_classif(dummies, y, discrete_features=True),
    )
    best = {name for s in scores for name in dummies.columns[np.argsort(-s)[:3]]}
    out = FlowPreprocessor(n_levels=3, max_correlation=None).fit_transform(nominal, y)
    assert set(out) == best
    assert_array_equal(out, dummies[out.columns])


def test_drops_only_what_is_correlated_with_a_kept_column(flows):
    X, y = flows
    everything = FlowPreprocessor(max_correlation=None).fit_transform(X, y)
    kept = FlowPreprocessor().fit(X, y).get_feature_names_out()
    correlation = everything.corr().abs()
    assert np.triu(correlation.loc[kept, kept], 1).max() <= 0.85
    others = correlation.drop(index=kept)
    assert len(others)
    assert (others[kept].max(axis=1) > 0.85).all()


def test_the_more_informative_of_a_pair_stays_unless_the_other_is_kept():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=3000)
    X = np.c_[signal + 0.3 * rng.normal(size=3000), signal, np.ones(3000)]
    fitted = FlowPreprocessor().fit(X, signal > 0)
    assert fitted.dropped_ == {"x0": "correlated with x1", "x2": "constant"}
    assert FlowPreprocessor(keep=[0]).fit(X, signal > 0).columns_.tolist() == [0]


@pytest.mark.parametrize("repeats", [1, 20])
def test_unseen_missing_and_infinite_values(repeats):
    X = pd.DataFrame({"proto": ["tcp", "udp", "udp", None], "size": [1, 2, 9, np.inf]})
    fitted = FlowPreprocessor(max_correlation=None).fit(X, [0, 1, 0, 1])
    new = pd.DataFrame(
        {"proto": ["sctp", None, "udp", "tcp"], "size": [np.nan, np.inf, -np.inf, 99]}
    )
    out = fitted.transform(pd.concat([new] * repeats))
    expected = [[0, 0, 2], [0, 0, 9], [0, 1, 1], [1, 0, 99]]
    assert_array_equal(out, expected * repeats)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda X: pl.from_pandas(X.astype({"proto": str})),
        pd.DataFrame.convert_dtypes,
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.astype(object),
        pd.DataFrame.to_numpy,
        lambda X: X.to_numpy().tolist(),
    ],
)
def test_every_kind_of_table_gives_the_same_values(convert, flows):
    X, y = flows
    X = X.assign(sttl=X["sttl"].mask(X.index % 5 == 0), state=X["state"].shift())
    expected = FlowPreprocessor(drop=None).fit_transform(X, y)
    fitted = FlowPreprocessor(drop=None).fit(convert(X), y)
    assert_array_equal(fitted.transform(convert(X)), expected)
    assert_array_equal(fitted.transform(convert(X[:3])), expected[:3])


def test_a_frame_keeps_its_index_names_and_units(flows):
    X, y = flows
    out = FlowPreprocessor(keep=["sttl"]).fit(X, y).transform(X[::-2])
    pd.testing.assert_series_equal(out["sttl"], X["sttl"][::-2])


def test_without_labels_the_frequent_levels_stay():
    X = pd.DataFrame({"proto": list("aaaabbbcd")})
    out = FlowPreprocessor(n_levels=2).fit_transform(X)
    assert list(out) == ["proto_a", "proto_b"]


def test_errors_name_the_cause(flows):
    X, y = flows
    with pytest.raises(ValueError, match="'nope', which X lacks"):
        FlowPreprocessor(drop=["nope"]).fit(X, y)
    with pytest.raises(ValueError, match="only one class"):
        FlowPreprocessor().fit(X, 0 * y)
    with pytest.raises(ValueError, match=r"No column is left.*constant"):
        FlowPreprocessor().fit(np.ones((len(y), 2)), y)
    with pytest.raises(ValueError, match=r"No column is left.*identifier"):
        FlowPreprocessor().fit(pd.DataFrame({"id": y}), y)
    fitted = FlowPreprocessor(keep=["sttl"]).fit(X, y)
    with pytest.raises(ValueError, match="'sttl' was numeric"):
        fitted.transform(X[:2].assign(sttl="high"))
    with pytest.raises(ValueError, match="sttl"):
        fitted.transform(X.drop(columns="sttl"))
