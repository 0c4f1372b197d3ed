import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_advnids import ThreatModel
from sklearn_advnids.datasets import make_flows, read_flows

MODEL = ThreatModel(
    free=["ttl", "service"],
    increase_only=["size"],
    integer=["ttl", "size"],
    bounds={"ttl": (1, 255)},
    derived={"double": "2 * mean", "mean": "size / packets"},
)
ROW = {"ttl": 64, "size": 100, "packets": 4, "mean": 25.0, "double": 50.0}
ROW |= {"service": "dns", "proto": "udp"}


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("change", "valid"),
    [
        ({}, True),
        ({"ttl": 1}, True),
        ({"ttl": 0}, False),
        ({"ttl": 31.5}, False),
        ({"ttl": np.nan}, False),
        ({"service": "http"}, True),
        ({"proto": "tcp"}, False),
        ({"packets": 5}, False),
        ({"size": 200, "mean": 50.0, "double": 100.0}, True),
        ({"size": 200, "mean": 50.0}, False),
        ({"size": 200}, False),
        ({"size": 80, "mean": 20.0, "double": 40.0}, False),
        ({"mean": 26.0, "double": 52.0}, False),
    ],
)
def test_is_valid(library, change, valid):
    X, X_adv = library.DataFrame([ROW]), library.DataFrame([ROW | change])
    assert MODEL.is_valid(X, X_adv).tolist() == [valid]


cells = st.one_of(st.floats(-300, 300), st.sampled_from([np.nan, np.inf, 0.0]))


@given(arrays(float, (20, 4), elements=cells), arrays(float, (20, 4), elements=cells))
def test_repaired_rows_obey_the_rules_written_plainly(X, wanted):
    model = ThreatModel([0], [1], [0, 1], {0: (0.5, 99.5)}, {3: "x1 / x2"})
    repaired = model.repair(X, wanted)
    assert model.is_valid(X, X).all()
    assert model.is_valid(X, repaired).all()
    assert_array_equal(model.repair(X, repaired), repaired)
    assert_array_equal(repaired[:, 2], X[:, 2])
    changed = (repaired != X) & ~np.isnan(repaired)
    assert np.isin(repaired[changed[:, 0], 0], np.arange(1, 100)).all()
    assert (repaired[changed[:, 1], 1] > X[changed[:, 1], 1]).all()
    _, size, packets, mean = repaired[changed[:, 3]].T
    assert_allclose(mean, size / packets)


def test_repair_keeps_dtypes_index_and_levels():
    X = pd.DataFrame([ROW, ROW | {"service": "http"}], index=[7, 3])
    X = X.astype({"service": "category"})
    repaired = MODEL.repair(X, X.assign(ttl=-4, service="http", proto="tcp"))
    expected = X.assign(ttl=1, service=X["service"].array.take([1, 1]))
    pd.testing.assert_frame_equal(repaired, expected)


def test_absent_columns():
    X = pd.DataFrame([ROW]).drop(columns="size")
    with pytest.raises(ValueError, match=r"'size', which X lacks.*ignore_absent"):
        MODEL.is_valid(X, X)
    lenient = ThreatModel(**vars(MODEL) | {"ignore_absent": True})
    assert lenient.is_valid(X, X.assign(mean=1.0, double=2.0)).all()
    with pytest.raises(ValueError, match="none of the columns"):
        ThreatModel.cicids2017().is_valid(X, X)


def test_tables_must_match():
    X = pd.DataFrame([ROW])
    with pytest.raises(ValueError, match="shape"):
        MODEL.is_valid(X, pd.concat([X, X]))
    with pytest.raises(ValueError, match="columns of X"):
        MODEL.is_valid(X, X[X.columns[::-1]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"free": ["a"], "increase_only": ["a"]}, "only one of"),
        ({"free": ["a"], "integer": ["b"]}, "cannot change"),
        ({"free": ["a"], "bounds": {"a": (2, 1)}}, "lowest, highest"),
        ({"derived": {"a": len}}, "must be a formula"),
        ({"derived": {"a": "b +"}}, "Cannot read the formula"),
        ({"derived": {"a": "b.sum()"}}, "not allowed"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        ThreatModel(**arguments)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ThreatModel(derived={"mean": "double", "double": "mean"}), "each other"),
        (ThreatModel(increase_only="proto"), "text or categories"),
    ],
)
def test_rules_that_do_not_fit_the_table(model, message):
    X = pd.DataFrame([ROW])
    with pytest.raises(ValueError, match=message):
        model.is_valid(X, X)


def test_is_a_value():
    preset = ThreatModel.unsw_nb15(increase_only=True)
    assert pickle.loads(pickle.dumps(preset)) == copy.deepcopy(preset) == preset
    assert preset != ThreatModel.unsw_nb15()
    assert repr(preset) == "ThreatModel.unsw_nb15(increase_only=True)"
    assert repr(ThreatModel(free="ttl")) == "ThreatModel(free=('ttl',))"


@pytest.mark.parametrize("column", ["sttl", "sbytes", "spkts", "dur", "sloss", "sport"])
def test_unsw_preset_moves_either_way_unless_asked(column):
    X = make_flows(300, random_state=0).data.query(f"{column} > 1 and sbytes > 30")
    lower = X.assign(**{column: X[column] - 1})
    assert_array_equal(ThreatModel.unsw_nb15().repair(X, lower)[column], lower[column])
    additive = ThreatModel.unsw_nb15(increase_only=True).repair(X, lower)
    assert additive.equals(X) == (column not in ("sttl", "sport"))


def test_presets_know_the_names_in_the_published_files():
    raw = pd.DataFrame({"sbytes": [100], "Spkts": 2, "smeansz": 50, "Sintpkt": 1.0})
    changed = raw.assign(sbytes=200, smeansz=100, Sintpkt=3.0)
    assert ThreatModel.unsw_nb15().is_valid(raw, changed).all()
    cic = pd.DataFrame({" Flow Duration": [5], "Flow Bytes/s": 1.0})
    assert ThreatModel.cicids2017().is_valid(cic, cic * 2).all()


@pytest.mark.parametrize(
    ("file", "preset", "duration"),
    [
        ("UNSW_NB15_training-set.zip", ThreatModel.unsw_nb15, "dur"),
        ("cicids2017_ml_sample12k.csv", ThreatModel.cicids2017, "flow_duration"),
    ],
)
def test_preset_formulas_describe_real_flows(data_dir, file, preset, duration):
    X = read_flows(data_dir / "flows" / file).data.query(f"{duration} > 0")
    model = preset()
    settable = [column for column in model.free if column in X]
    recomputed = model.repair(X.assign(**dict.fromkeys(settable, -5.0)), X)
    for column in X.columns.intersection(list(model.derived)):
        close = np.isclose(recomputed[column], X[column], rtol=0.02)
        assert close.mean() > 0.97, column
