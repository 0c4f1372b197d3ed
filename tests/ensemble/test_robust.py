import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_advnids import EvasionSearch, RobustFlowClassifier, ThreatModel
from sklearn_advnids.datasets import make_flows, read_flows

UNSW = ThreatModel.unsw_nb15()
MEMBERS = {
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
    assert model.certified(X_adv).all()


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
    assert seen("unconstrained", True) == seen()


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


def test_names_the_attack_without_changing_the_alerts():
    train, test = flows(0), flows(1, 1000)
    model = RobustFlowClassifier(threat_model=UNSW, random_state=0)
    named = model.fit(train.data, train.attack).predict(test.data)
    assert_array_equal(named != "Normal", detector().predict(test.data))
    assert_array_equal(model.classes_[model.predict_proba(test.data).argmax(1)], named)
    caught = (named != "Normal") & (test.target == 1)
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
    blank = X[["sttl"]].assign(sttl=64, empty=np.nan, text="a")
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
    assert model.predict(X_test[y_test == 1]).mean() >= 0.91
    assert model.certified(X_test[y_test == 1]).mean() >= 0.84
