"""The mixin that saves plain state, on an estimator made for the purpose."""

import pickle
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.base import BaseEstimator

from sklearn_advnids._saving import Part, SavedState, _upgrades


@dataclass
class Scale(Part, saved_as="scale in a test"):
    factors: np.ndarray
    inner: tuple = ()

    @cached_property
    def apply(self):
        return lambda x: x * self.factors  # which could not be saved


class Model(SavedState, BaseEstimator):
    def fit(self):
        self.scales_ = {"outer": [Scale(np.arange(3.0), (Scale(np.ones(2)),))]}
        self.scales_["outer"][0].apply(1)
        self.table_ = awkward_table()
        return self


def awkward_table():
    times = pd.to_datetime(["2025-03-01 10:00:00.000000001", None, None])
    columns = {
        "score": [0.5, np.nan, 2],
        "is_new": [True, False, True],
        "source": ["192.0.2.1", None, "2001:db8::1"],
        "text": pd.array(["a", None, "b"], dtype="string"),
        "kind": pd.Categorical(["scan", "beacon", None]),
        "port": pd.array([2**62 + 1, None, 22], dtype="Int64"),
        "time": times,
        "zoned": times.tz_localize("Europe/Paris"),
        "duration": times - times,
        "rows": [np.array([1, 2]), np.array([3, 4]), np.array([5, 6])],
    }
    return pd.DataFrame(columns).set_axis([7, 7, 2])


def through_joblib(model, folder):
    joblib.dump(model, folder / "model")
    return joblib.load(folder / "model", mmap_mode="r")


def through_skops(model, folder):
    data = skops.io.dumps(model)
    named = skops.io.get_untrusted_types(data=data)
    assert [name.rpartition(".")[2] for name in named] == ["Model"]
    return skops.io.loads(data, trusted=named)


@pytest.mark.parametrize(
    "copy", [through_joblib, through_skops, lambda model, _: deepcopy(model)]
)
def test_parts_and_tables_come_back(copy, tmp_path):
    model = Model().fit()
    loaded = copy(model, tmp_path)
    assert set(vars(loaded)) == {"scales_", "table_"}
    for some in (model, loaded):
        [scale] = some.scales_["outer"]
        assert scale.apply(2).tolist() == [0, 2, 4]
        assert scale.inner[0].apply(2).tolist() == [2, 2]
        pd.testing.assert_frame_equal(some.table_, awkward_table())


@pytest.mark.parametrize("copy", [through_joblib, through_skops])
def test_an_empty_table_keeps_its_types(copy, tmp_path):
    model = Model()
    model.table_ = awkward_table().drop(columns="kind")[:0]
    pd.testing.assert_frame_equal(copy(model, tmp_path).table_, model.table_)


def test_a_later_format_is_refused():
    state = Model().__getstate__()
    state["_format"] += 1
    with pytest.raises(ValueError, match=r"Model was saved in format \d+, by a later"):
        Model().__setstate__(state)


@pytest.mark.parametrize(
    ("saved", "expected"), [({}, [2, 3]), ({"_format": 2}, [3]), ({"_format": 3}, [])]
)
def test_a_subclass_takes_the_later_steps_in_order(saved, expected, monkeypatch):
    monkeypatch.setattr(_upgrades, "_STEPS", [])
    _upgrades._to(3, "Ours")(lambda state: state["steps"].append(3))
    _upgrades._to(2, "Ours")(lambda state: state["steps"].append(2))
    _upgrades._to(2, "Theirs")(lambda state: state["steps"].append("by its name"))
    ours = type("Ours", (SavedState,), {"__module__": "sklearn_advnids.stream"})
    model = type("Theirs", (ours,), {})()
    model.__setstate__({"steps": [], **saved})
    assert model.steps == expected


def test_a_pickle_does_not_name_the_parts():
    assert b"Scale" not in pickle.dumps(Model().fit())
