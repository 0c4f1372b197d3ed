import copy
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_advnids import FlowPreprocessor, ThreatModel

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
    assert not (repaired[:, 1] < X[:, 1]).any()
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
        ({"fixed": ["a"], "free": ["a"]}, "only one of"),
        ({"fixed": ["a"], "integer": ["a"]}, "cannot change"),
        ({"at_least": {"a": "a +"}}, "Cannot read the formula"),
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
        (ThreatModel(at_least={"size": "proto"}), "text or categories"),
        (ThreatModel(fixed=["portt"]), "which X lacks"),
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
    assert repr(ThreatModel(fixed=[])) == "ThreatModel(fixed=())"


def test_fixed_frees_every_other_column():
    model, X = ThreatModel(fixed=["Proto", "packets"]), pd.DataFrame([ROW])
    assert model.is_valid(X, X.assign(ttl=-0.5, size=np.nan, service="new")).all()
    assert not model.is_valid(X, X.assign(packets=5)).any()
    assert not model.is_valid(X, X.assign(proto="tcp")).any()
    assert not model.is_valid(X, X.assign(packets=np.nan)).any()


@given(arrays(float, (20, 3), elements=cells), arrays(float, (20, 3), elements=cells))
def test_floors_are_those_of_the_original_row(X, X_adv):
    """Each floor reads a column that moves too, and one reads the other's column."""
    model = ThreatModel(fixed=[], at_least={0: "x0 / 2 - x2", 1: "x0"})
    X_adv[:, 2] = 1
    with np.errstate(invalid="ignore"):
        floors = np.c_[X[:, 0] / 2 - X[:, 2], X[:, 0]]
    old, new = X[:, :2], X_adv[:, :2]
    kept = (new == old) | (np.isnan(new) & np.isnan(old))
    above = np.isfinite(new) & ((new >= floors) | ~np.isfinite(floors))
    assert_array_equal(model.is_valid(X, X_adv), (kept | above).all(axis=1))
    assert model.is_valid(X, model.repair(X, X_adv)).all()


def test_repair_stops_at_a_whole_floor():
    X = pd.DataFrame({"a": [9, 1, 9], "b": [9, 9, 0]})
    model = ThreatModel(at_least={"a": "b / 2"}, integer="a")
    assert model.repair(X, X.assign(a=-3))["a"].tolist() == [5, 1, 0]


def test_a_missing_increase_only_cell_can_take_any_value():
    X = pd.DataFrame([ROW]).assign(size=np.nan)
    assert MODEL.repair(X, X.assign(size=8))[["size", "mean"]].values.tolist() == [
        [8, 2]
    ]


def test_a_level_follows_its_column():
    X = pd.DataFrame({"proto": ["tcp", "udp"] * 3, "service": ["-", "dns", "ssh"] * 2})
    X = FlowPreprocessor(n_levels=None, max_correlation=None).fit_transform(X)
    X["proto_bytes"] = np.arange(6.0)

    def fixed(model, X):
        return set(model.audit(X).query("rule == 'fixed'").index)

    assert fixed(ThreatModel(fixed="proto"), X) == {"proto_tcp", "proto_udp"}
    assert fixed(ThreatModel(fixed="service"), X) == set(X.filter(like="service"))
    assert fixed(ThreatModel(free="service"), X) == set(X.filter(like="proto"))
    assert fixed(ThreatModel(fixed="proto", free="proto_udp"), X) == {"proto_tcp"}
    assert fixed(ThreatModel(fixed="proto"), X.assign(proto=6)) == {"proto"}


def test_audit():
    model = ThreatModel(
        fixed="proto",
        increase_only="size",
        at_least={"packets": "min(packets, 1)", "ttl": "hops"},
        derived={"mean": "size / packets"},
        reasons={"proto": "It picks the service."},
        ignore_absent=True,
    )
    audit = model.audit(pl.DataFrame([ROW]))
    assert audit["rule"].to_dict() == dict.fromkeys(ROW, "free") | {
        "size": "increase_only",
        "packets": "at_least",
        "mean": "derived",
        "proto": "fixed",
    }
    assert audit.loc["packets", "formula"] == "min(packets, 1)"
    assert audit.loc["proto", "reason"] == "It picks the service."
    assert "lacks a column" in audit.loc["ttl", "reason"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_threat_model_of_format_1_means_what_it_meant():
    saved = Path(__file__).parents[1] / "saved" / "1"
    model = joblib.load(saved / "LDAFGSMPerturber.joblib").threat_model
    rules = model.audit(pd.read_parquet(saved / "flows.parquet").assign(new=1))["rule"]
    assert set(rules[["dpkts", "state", "new"]]) == {"fixed"}
    assert rules["sttl"] == "free"
    assert model != ThreatModel.unsw_nb15()
    assert copy.deepcopy(model) == model
