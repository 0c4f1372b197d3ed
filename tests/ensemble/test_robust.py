import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_advnids import EvasionSearch, RobustFlowClassifier, ThreatModel
from sklearn_advnids.datasets import make_flows, read_flows

UNSW = ThreatModel.unsw_nb15()
MEMBERS = {
    "tree": DecisionTreeClassifier(),
    "default": None,
    "monotone": HistGradientBoostingClassifier(max_iter=15),
    "unconstrained": make_pipeline(StandardScaler(), LogisticRegression()),
}


@cache
def flows(seed, n_rows=3000):
    bunch = make_flows(n_rows, random_state=seed)
    bunch.data.loc[::17, "sbytes"] = np.nan
    bunch.data.loc[::19, "dbytes"] = np.inf
    return bunch


@cache
def detector(member="default", additive=False):
    threat_model = ThreatModel.unsw_nb15(increase_only=additive)
    model = RobustFlowClassifier(MEMBERS[member], threat_model, random_state=0)
    return model.fit(flows(0).data, flows(0).target)


@given(st.sampled_from(list(MEMBERS)), st.booleans(), st.integers(0, 2**32 - 1))
def test_no_valid_change_flips_a_certified_row(member, additive, seed):
    model, X = detector(member, additive), flows(1, 1000).data
    X = X[model.certified(X)]
    assert len(X) > 20
    rng = np.random.default_rng(seed)
    numbers = X.select_dtypes("number")
    donors = flows(0).data[numbers.columns].sample(len(X), random_state=rng).to_numpy()
    wanted = donors * rng.lognormal(0, rng.choice([0, 1, 10]), donors.shape)
    wanted = numbers.mask(rng.random(donors.shape) < rng.uniform(0.2, 1.2), wanted)
    X_adv = model.threat_model.repair(X, X.assign(**wanted))
    assert model.threat_model.is_valid(X, X_adv).all()
    assert not X_adv.equals(X)
    assert model.predict(X_adv).all()


@pytest.mark.parametrize("additive", [False, True])
def test_the_search_removes_only_uncertified_alerts(additive):
    model, test = detector(additive=additive), flows(1, 1000)
    search = EvasionSearch(model, model.threat_model, 100, random_state=0)
    result = search.search(test.data, test.target)
    assert (result.evaded & (model.predict(test.data) == 1)).any()
    assert not (result.evaded & model.certified(test.data)).any()


@pytest.mark.parametrize("member", ["default", "monotone"])
def test_increase_only_columns_are_monotone(member):
    """Attacks lie in a band, from whose top an unconstrained model lets them escape."""
    size = np.random.default_rng(0).uniform(0, 10, (4000, 1))
    model = RobustFlowClassifier(
        MEMBERS[member], ThreatModel(increase_only=[0]), 0.3, 0
    )
    model.fit(size, (size[:, 0] > 5) & (size[:, 0] < 9.5))
    certified = model.certified(np.linspace(0, 20, 200)[:, None])
    assert certified.any()
    assert_array_equal(certified, np.sort(certified))


def test_certified_member_sees_only_safe_columns():
    def seen(*key):
        model = detector(*key)
        return set(model.feature_names_in_[model.certified_features_])

    assert {"proto", "dbytes", "dttl"} <= seen()
    assert not seen() & {"sttl", "sbytes", "dload", "tcprtt", "ct_state_ttl", "sport"}
    assert seen("default", True) - seen() == {"sbytes", "spkts", "sloss", "dur"}
    assert seen() - seen("unconstrained", True) == {"dpkts", "dbytes"}


@pytest.mark.parametrize("rate", [0.02, 0.1])
def test_false_alarms_meet_the_budget_on_average(rate):
    rng = np.random.default_rng(0)
    y, fresh = np.resize([0, 0, 0, 1], 1200), rng.normal(size=(4000, 3))
    rates = [
        RobustFlowClassifier(MEMBERS["unconstrained"], ThreatModel([0]), rate, seed)
        .fit(rng.normal(size=(1200, 3)) + y[:, None], y)
        .predict(fresh)
        .mean()
        for seed in range(40)
    ]
    assert np.mean(rates) == pytest.approx(
        rate, abs=3 * np.sqrt(rate / 225 / 40) + 0.003
    )


def test_two_thresholds_on_few_rows_meet_the_budget():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1], 1000)
    X = rng.normal(size=(2000, 2)) + np.outer(y, [1, 5])
    model = RobustFlowClassifier(LogisticRegression(), ThreatModel(fixed=[0]))
    model.set_params(random_state=0).fit(X, y)
    rates = [
        model.calibrate(benign[:39]).predict(benign[39:]).mean()
        for benign in rng.normal(size=(200, 239, 2))
    ]
    assert np.mean(rates) == pytest.approx(0.05, abs=0.008)  # one more row makes 0.075


def test_a_tie_that_exceeds_the_budget_is_left_to_the_full_member():
    rng = np.random.default_rng(0)
    y = np.resize([0, 1], 4000)
    fixed = (rng.random(4000) < np.where(y, 0.9, 0.2)).astype(float)
    X = np.c_[rng.normal(size=4000) + 3 * y, fixed]
    model = RobustFlowClassifier(threat_model=ThreatModel([0]), random_state=0).fit(
        X, y
    )
    assert not model.certified(X).any()
    assert 0.04 < model.false_alarm_rate_ <= 0.05
    assert model.predict(X[y == 1]).mean() > 0.85


def test_a_tie_that_exceeds_the_budget_does_not_hide_the_rows_behind_it():
    """Kind 0 has the best odds but too many benign rows; kind 1 fits the budget."""
    rng = np.random.default_rng(0)
    y = np.resize([0, 1], 8000)
    kinds = [rng.choice(3, 8000, p=p) for p in ([0.1, 0.02, 0.88], [0.9, 0.1, 0])]
    X = np.c_[np.choose(y, kinds), rng.normal(size=8000)]
    model = RobustFlowClassifier(None, ThreatModel(fixed=[0]), random_state=0).fit(X, y)
    assert_array_equal(model.certified(X), X[:, 0] == 1)


@settings(max_examples=15)
@given(st.sampled_from(["default", "tree"]), st.booleans(), st.integers(0, 999))
def test_certified_means_that_every_row_above_the_floors_alerts(member, holes, seed):
    """Small whole numbers let every valid change be tried. One floor reads another."""
    rng = np.random.default_rng(seed)
    X = rng.integers(6, size=(1000, 4)).astype(float)
    y = X @ [1, 1, 1, 2] + rng.normal(size=1000) > 15
    X[rng.random(X.shape) < (0.1 if holes else 0.002)] = np.nan
    threat_model = ThreatModel(fixed=[0], at_least={1: "x1 - 1", 2: "min(x2, x1 + x3)"})
    model = RobustFlowClassifier(MEMBERS[member], threat_model, 0.3, seed).fit(X, y)
    X = X[model.calibrate(X[~y][:100]).certified(X)]
    assert len(X) > 5
    changes = np.array(list(np.ndindex(8, 8, 3))) * [1, 1, 5] - 1
    original = np.repeat(X, len(changes), axis=0)
    wanted = np.c_[original[:, 0], np.tile(changes, (len(X), 1))]
    assert model.predict(X).all()
    assert model.predict(threat_model.repair(original, wanted)).all()


def test_a_row_is_judged_at_its_floor():
    size = np.r_[np.linspace(0, 10, 500), np.linspace(25, 100, 500)][:, None]
    threat_model = ThreatModel(at_least={0: "x0 / 2"})
    model = RobustFlowClassifier(None, threat_model, random_state=0)
    model.fit(size, size[:, 0] > 10).set_params(threat_model=None)
    assert model.predict([[16], [26]]).all()
    assert model.certified([[16], [26]]).tolist() == [False, True]


@pytest.mark.parametrize(
    "member",
    [
        DecisionTreeClassifier(),
        KNeighborsClassifier(1),
        RandomForestClassifier(2),
    ],
)
def test_a_member_whose_top_scores_tie_still_detects(member):
    rng = np.random.default_rng(0)
    y = np.resize([0, 1], 6000)
    X = rng.normal(size=(6000, 3)) + y[:, None]
    model = RobustFlowClassifier(member, ThreatModel(fixed=[0, 1]), random_state=0)
    alerts = model.fit(X[:4000], y[:4000]).predict(X[4000:])
    assert 0.025 < alerts[::2].mean() < 0.075
    assert alerts[1::2].mean() > 0.35


def test_a_missing_column_is_no_evidence():
    train, test = make_flows(3000, random_state=0), make_flows(1000, random_state=1)
    train.data.loc[:7, "sbytes"] = np.nan
    model = RobustFlowClassifier(None, UNSW, random_state=0).fit(
        train.data, train.attack
    )
    benign = test.data[test.target == 0]
    usual = np.mean(model.predict(benign) != "Normal")
    for column in benign:
        alerts = model.predict(benign.assign(**{column: np.nan})) != "Normal"
        assert alerts.mean() < usual + 0.03, column
    assert not model.certified(test.data.assign(dttl=None)).any()


def test_a_missing_cell_is_evidence_where_training_says_so():
    X, y = np.random.default_rng(0).normal(size=(2000, 2)), np.arange(2000) < 40
    X[y, 0] = np.nan
    model = RobustFlowClassifier(None, ThreatModel(fixed=[0]), random_state=0).fit(X, y)
    assert model.certified([[np.nan, 0]]).all()


@pytest.mark.parametrize("member", [None, KNeighborsClassifier()])
@pytest.mark.parametrize("threat_model", [None, UNSW, ThreatModel(free=["sttl"])])
def test_labels_and_addresses_in_the_table_are_ignored(member, threat_model):
    X, y = flows(0, 600).data, flows(0, 600).target
    X = X.assign(Label=y, srcip=np.where(y, "192.0.2.1", "192.0.2.2"))
    model = RobustFlowClassifier(member, threat_model, random_state=0)
    with pytest.warns(UserWarning, match=r"\['Label', 'srcip'\] are ignored"):
        scores = model.fit(X, y).decision_function(X)
    for label, address in [(1 - y, "192.0.2.1"), (np.nan, None)]:
        other = X.assign(Label=label, srcip=address)
        assert_array_equal(model.decision_function(other), scores)


def test_an_address_that_the_threat_model_names_is_used():
    y = np.arange(400) % 2
    X = pd.DataFrame({"dstip": np.where(y, "192.0.2.1", "192.0.2.2"), "size": 1})
    model = RobustFlowClassifier(None, ThreatModel(fixed=["dstip"]), random_state=0)
    assert_array_equal(model.fit(X, y).certified(X), y)


def test_huge_values_reach_no_member():
    X = np.resize([[0, 1], [2.8e47, 1e308], [1, -1e308]], (300, 2))
    model = RobustFlowClassifier(DecisionTreeClassifier()).fit(X, X[:, 0] > 1)
    assert model.predict(X[:3]).tolist() == [False, True, False]


def test_calibrate_restores_the_rate_on_another_network():
    model, other = deepcopy(detector()), make_flows(6000, random_state=2)
    benign = other.data[other.target == 0].assign(sttl=254, dttl=252)
    assert model.predict(benign).mean() > 0.2
    for rate in (0.1, 0.02):
        model.set_params(false_alarm_rate=rate).calibrate(benign[::2])
        assert model.predict(benign[1::2]).mean() == pytest.approx(rate, rel=0.4)
        assert model.false_alarm_rate_ == model.predict(benign[::2]).mean() <= rate
    with pytest.raises(ValueError, match="needs 49 benign"):
        model.calibrate(benign[:10])


def test_groups_keep_the_rate_on_new_hosts():
    """The rows of a host are nearly alike, so a plain split only tests memory."""
    rng = np.random.default_rng(0)
    hosts, y = np.arange(8000) // 10, np.arange(8000) // 10 % 2
    X = (
        rng.normal(size=(800, 4))[hosts]
        + rng.normal(0, 0.001, (8000, 4))
        + y[:, None] / 2
    )
    model, new = RobustFlowClassifier(random_state=0), rng.normal(size=(2000, 4))
    assert model.fit(X, y).predict(new).mean() > 0.2
    assert model.fit(X, y, groups=hosts).predict(new).mean() < 0.1
    with pytest.raises(ValueError, match="two groups"):
        model.fit(X, y, groups=y)


@pytest.mark.parametrize("labels", [["Normal", "Worms"], ["Normal", "DoS"]])
def test_decision_function_points_at_the_second_class(labels):
    X, y = flows(1, 1000).data, np.array(labels)[flows(1, 1000).target]
    model = RobustFlowClassifier(None, UNSW, random_state=0).fit(X, y)
    second = model.decision_function(X) > 0
    assert_array_equal(model.classes_[second.astype(int)], model.predict(X))


@pytest.mark.parametrize("member", [None, LogisticRegression()])
@pytest.mark.parametrize("threat_model", [None, ThreatModel(fixed=["b", "c"])])
def test_explain_points_at_the_cell_that_raised_the_alert(member, threat_model):
    cells = np.random.default_rng(0).normal(size=(900, 3))
    kind = np.resize([2, 2, 2, 2, 0, 1], 900)
    cells[:, :2] += 8 * (kind[:, None] == [0, 1])
    X = pd.DataFrame(cells, np.arange(900) + 7, list("abc"))
    model = RobustFlowClassifier(member, threat_model, random_state=0).fit(X, kind < 2)
    explained = model.explain(X)
    assert explained.index.equals(X.index)
    assert_array_equal(explained.to_numpy().argmax(axis=1)[kind < 2], kind[kind < 2])
    assert_allclose(explained.sum(axis=1), model.decision_function(X))


def test_explain_gives_a_missing_cell_no_share():
    X = flows(1, 1000).data[:20].assign(sttl=np.nan)
    explained = detector().explain(pl.from_pandas(X))
    assert not explained["sttl"].any()
    assert_allclose(explained.sum(axis=1), detector().decision_function(X))


def test_audit_finds_what_the_certificates_rest_on():
    kind = np.resize([0, 0, 0, 0, 1, 1, 1, 2], 800)
    X = pd.DataFrame({"port": kind == 1, "ttl": kind == 2, "idle": 0, "size": kind})
    threat_model = ThreatModel(fixed=["port", "ttl", "idle"])
    model = RobustFlowClassifier(None, threat_model, random_state=0).fit(X, kind > 0)
    assert model.audit(X[kind > 0])["recall_at_stake"].tolist() == [0.75, 0.25, 0, 0]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_new_methods_on_a_model_of_format_1():
    saved = Path(__file__).parents[1] / "saved" / "1"
    model, X = joblib.load(saved / "RobustFlowClassifier.joblib"), flows(1, 1000).data
    assert_array_equal(model.decision_function(X) > 0, model.predict(X))
    assert model.audit(X).loc["dpkts", "rule"] == "fixed"
    assert model.calibrate(X).predict(X).mean() <= 0.05
    assert_allclose(model.explain(X[:9]).sum(axis=1), model.decision_function(X[:9]))


def test_names_the_attack_without_changing_the_alerts():
    train, test = flows(0), flows(1, 1000)
    model = RobustFlowClassifier(threat_model=UNSW, random_state=0)
    named = model.fit(train.data, train.attack).predict(test.data)
    assert_array_equal(named != "Normal", detector().predict(test.data))
    assert_array_equal(model.classes_[model.predict_proba(test.data).argmax(1)], named)
    caught = (named != "Normal") & (test.target == 1)
    assert_array_equal(
        model.classes_[model.decision_function(test.data).argmax(1)], named
    )
    commonest = pd.Series(test.attack[caught]).value_counts(normalize=True).max()
    assert np.mean(named[caught] == test.attack[caught]) > commonest + 0.1

    backwards = np.vectorize(lambda name: name[::-1])
    model.set_params(benign_label="lamroN").fit(train.data, backwards(train.attack))
    assert_array_equal(model.predict(test.data), backwards(named))


def test_scores_do_not_depend_on_batch_library_thread_or_pickling():
    model, X = detector(), flows(1, 1000).data[:300]
    X = X.assign(proto=X["proto"].astype(str).mask(X.index % 7 == 0, "new").shift())
    expected = model.predict_proba(X)
    assert np.isfinite(expected).all()
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), expected)
    for table in (X, pl.from_pandas(X)):
        assert_array_equal(model.predict_proba(table), expected)
        with ThreadPoolExecutor(3) as pool:
            rows = pool.map(model.predict_proba, [table[i : i + 1] for i in range(40)])
        assert_array_equal(np.vstack(list(rows)), expected[:40])


def test_nothing_is_certified_without_a_threat_model():
    X, y = flows(0).data, flows(0).target
    model = RobustFlowClassifier(random_state=0).fit(X, y)
    with pytest.warns(UserWarning, match="Nothing is certified"):
        assert not model.certified(X).any()
    with pytest.warns(UserWarning, match="Nothing is certified"):
        model.set_params(threat_model=UNSW).fit(X[["sttl", "dur"]], y)


def test_awkward_input():
    X, y = flows(0).data, flows(0).target
    model = RobustFlowClassifier(threat_model=UNSW, random_state=0)
    with pytest.warns(UserWarning, match="needs 999 benign calibration rows"):
        RobustFlowClassifier(false_alarm_rate=0.001).fit(X, y)
    with pytest.raises(ValueError, match="only one class"):
        model.fit(X, 0 * y)
    with pytest.raises(ValueError, match="looks scaled"):
        model.fit(X.assign(sttl=X["sttl"] / 7), y)
    blank = X[["sttl"]].assign(sttl=64, dttl=0, empty=np.nan, text="a")
    assert not model.fit(blank, y).predict(blank).any()


def test_grid_search():
    grid = {"false_alarm_rate": [0.01, 0.2]}
    model = RobustFlowClassifier(threat_model=UNSW, random_state=0)
    search = GridSearchCV(model, grid, scoring="recall", cv=2)
    search.fit(flows(0).data, flows(0).target)
    assert search.best_params_ == {"false_alarm_rate": 0.2}


def test_recall_on_the_unsw_partition(data_dir):
    real = read_flows(data_dir / "flows" / "UNSW_NB15_training-set.zip")
    data = real.data.filter(regex="^(?!ct_|is_)")
    X, X_test, y, y_test = train_test_split(
        data, real.target, test_size=0.3, stratify=real.target, random_state=0
    )
    model = RobustFlowClassifier(threat_model=UNSW, random_state=0).fit(X, y)
    assert model.predict(X_test[y_test == 0]).mean() <= 0.055
    assert model.predict(X_test[y_test == 1]).mean() >= 0.9
    assert model.certified(X_test[y_test == 1]).mean() >= 0.78
    for column in ("sbytes", "dbytes", "sttl", "dttl", "proto"):
        blank = X_test[y_test == 0].assign(**{column: np.nan})
        assert model.predict(blank).mean() <= 0.075, column
