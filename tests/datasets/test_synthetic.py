import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from sklearn_advnids.datasets import (
    make_flows,
    make_payloads,
    read_flows,
    read_payloads,
)


@pytest.fixture(scope="module")
def flows():
    return make_flows(4000, random_state=0)


@pytest.mark.parametrize("make", [make_flows, make_payloads])
@pytest.mark.parametrize("n_samples", [1, 50])
def test_random_state_fixes_the_result(tables, make, n_samples):
    first = make(n_samples, random_state=1)
    tables.assert_same(make(n_samples, random_state=1), first)
    assert not np.array_equal(make(n_samples, random_state=2).data, first.data)
    assert len(first.data) == len(first.target) == n_samples
    assert "Synthetic" in first.DESCR


def test_shaped_like_the_readers(tables, net, write, flows):
    read = read_flows(write(tables.samples["unsw"]))
    assert flows.keys() == {*read, "DESCR"}
    for name in ("data", "edges", "connections"):
        dtypes = flows[name].dtypes.drop("rate", errors="ignore")
        assert dtypes.map(str).equals(read[name].dtypes.map(str))
    made, read = make_payloads(5), read_payloads(write(net.all_cases()))
    assert made.keys() == {*read, "DESCR"}
    assert made.packets.dtypes.map(str).equals(read.packets.dtypes.map(str))


@pytest.mark.parametrize("fraction", [0, 0.1, 1])
def test_attack_fraction(fraction):
    flows = make_flows(200, attack_fraction=fraction, random_state=0)
    assert flows.target.mean() == fraction
    np.testing.assert_array_equal(flows.target, flows.attack != "Normal")


def test_derived_columns_agree_with_their_parts(flows):
    formulas = {
        "sload": "8 * sbytes / dur * (spkts - 1) / spkts",
        "rate": "(spkts + dpkts - 1) / dur",
        "tcprtt": "synack + ackdat",
    }
    for name, formula in formulas.items():
        np.testing.assert_allclose(flows.data[name], flows.data.eval(formula))
    assert flows.data["smean"].equals(flows.data.eval("sbytes / spkts").round())
    sources = flows.edges["source"].tolist()
    recent = [sources[max(0, n - 99) : n + 1].count(sources[n]) for n in range(4000)]
    assert flows.data["ct_src_ltm"].tolist() == recent


def test_attacks_come_in_bursts(flows):
    assert flows.edges["time"].is_monotonic_increasing
    edges = flows.edges.assign(time=flows.edges["time"].dt.floor("s"))
    in_burst = edges.groupby(list(edges), observed=True)["time"].transform("size") > 5
    assert in_burst[flows.target == 1].mean() > 0.3
    assert in_burst[flows.target == 0].mean() < 0.05


def test_flows_are_learnable_but_overlap(flows):
    X, y = flows.data.select_dtypes("number"), flows.target
    stump = cross_val_predict(DecisionTreeClassifier(max_depth=1), X, y, cv=2)
    trees = cross_val_predict(ExtraTreesClassifier(20, random_state=0), X, y, cv=2)
    assert (stump == y).mean() < 0.9 < (trees == y).mean() < 0.99


def test_payloads_are_padded_repeated_and_overlap():
    payloads = make_payloads(random_state=0)
    X, y = payloads.data, payloads.target
    assert not X[np.arange(1500) >= payloads.packets[["length"]].to_numpy()].any()
    assert 0.1 < pd.Series(map(bytes, X)).duplicated().mean() < 0.2
    trees = cross_val_predict(
        ExtraTreesClassifier(20, random_state=0), X[:, :40], y, cv=2
    )
    assert pd.Series(trees == y).groupby(y).mean().between(0.5, 0.99).all()
