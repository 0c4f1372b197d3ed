import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import config_context
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_advnids import FlowAnomalyDetector, MannWhitneyOODDetector
from sklearn_advnids.metrics import (
    certainty,
    competence_score,
    detection_scorer,
    nids_scorers,
)
from sklearn_advnids.model_selection import LeaveOneAttackOut, leave_one_attack_out

RNG = np.random.default_rng(0)
CODES = RNG.choice(4, 900, p=[0.55, 0.15, 0.15, 0.15])
X = RNG.normal(size=(900, 4)) + 3 * np.eye(4)[CODES] * (CODES > 0)[:, None]
Y = np.array(["Normal", "DoS", "Scan", "Worm"])[CODES]
ATTACK = CODES > 0


class FirstColumn(OutlierMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.offset_ = 0
        return self

    def score_samples(self, X):
        return X[:, 0]

    def predict(self, X):
        return np.where(X[:, 0] < 0, -1, 1)


@pytest.mark.parametrize("y", [Y, ATTACK, ATTACK.astype(int), np.where(ATTACK, -1, 1)])
def test_an_outlier_detectors_alert_is_minus_one(y):
    forest = IsolationForest(n_estimators=20, contamination=0.05, random_state=0)
    model = make_pipeline(StandardScaler(), forest).fit(X[~ATTACK])
    alerts = model.predict(X) == -1
    scores = {name: scorer(model, X, y) for name, scorer in nids_scorers().items()}
    assert scores["detection_rate"] == pytest.approx(alerts[ATTACK].mean())
    assert -scores["neg_false_alarm_rate"] == pytest.approx(alerts[~ATTACK].mean())
    assert scores["accuracy"] == pytest.approx(np.mean(alerts == ATTACK))
    assert scores["competence"] == pytest.approx(2 * scores["accuracy"] - 1)


def test_a_detector_that_raises_no_alert_detects_nothing():
    scorer = nids_scorers()["detection_rate"]
    assert scorer(FirstColumn().fit(X), np.abs(X), ATTACK.astype(int)) == 0


@pytest.mark.filterwarnings("ignore:The training traffic")
def test_a_search_tells_an_anomaly_detectors_rates_apart():
    y = np.where(ATTACK, "bad", "fine")
    search = GridSearchCV(
        FlowAnomalyDetector(random_state=0),
        {"false_alarm_rate": [0.05, 0.3]},
        scoring=nids_scorers("fine")
        | {"fixed": detection_scorer(0.1, benign_label="fine")},
        refit=False,
        cv=[(np.flatnonzero(~ATTACK[:600]), np.arange(600, 900))],
    )
    results = search.fit(X, y).cv_results_
    low, high = -results["mean_test_neg_false_alarm_rate"]
    assert low < 0.15 < high < 0.5
    assert results["mean_test_fixed"].min() > 0.4


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 0.05, 0.3]))
def test_detection_at_a_rate_equals_trying_every_threshold(seed, rate):
    rng = np.random.default_rng(seed)
    scores, weights = rng.integers(12, size=60), rng.integers(1, 4, size=60)
    attack = np.arange(60) < 20
    best = max(
        np.average(scores[attack] < cut, weights=weights[attack])
        for cut in range(13)
        if np.average(scores[~attack] < cut, weights=weights[~attack]) <= rate
    )
    scorer, model = detection_scorer(rate), FirstColumn().fit(X)
    found = scorer(model, scores[:, None], attack, sample_weight=weights)
    assert found == pytest.approx(best)


def test_a_classifier_is_ranked_by_its_odds_against_benign():
    model = LogisticRegression().fit(X, np.where(ATTACK, "attack", "normal"))
    benign = model.predict_proba(X)[:, 1]
    cut = np.sort(benign[~ATTACK])[int(0.01 * np.sum(~ATTACK))]
    found = detection_scorer(0.01)(model, X, np.where(ATTACK, "attack", "normal"))
    assert found == pytest.approx(np.mean(benign[ATTACK] < cut))


def test_a_novelty_detector_should_alert_on_the_hidden_family():
    detector = MannWhitneyOODDetector(GaussianNB(), random_state=0)
    table = leave_one_attack_out(detector, X, Y, random_state=0)
    scorers = nids_scorers()
    for column, scorer in [
        ("detection_at_alpha", detection_scorer()),
        ("detection_rate", scorers["detection_rate"]),
        ("false_alarm_rate", scorers["neg_false_alarm_rate"]),
    ]:
        cv = LeaveOneAttackOut(random_state=0)
        found = cross_val_score(make_pipeline(detector), X, Y, scoring=scorer, cv=cv)
        np.testing.assert_allclose(np.abs(found), table[column])


@pytest.mark.parametrize("cv", [3, LeaveOneAttackOut(random_state=0)])
def test_a_search_prefers_the_better_novelty_detector_at_any_alpha(cv):
    grid = {"alpha": [0.05, 0.3], "estimator__var_smoothing": [1e-9, 1e9]}
    detector = MannWhitneyOODDetector(GaussianNB(), random_state=0)
    search = GridSearchCV(detector, grid, scoring=detection_scorer(0.1), cv=cv)
    good, bad = search.fit(X, Y).cv_results_["mean_test_score"].reshape(2, 2).T
    assert good[0] == pytest.approx(good[1], abs=0.01)
    assert good.min() > bad.max()


@pytest.mark.parametrize("routing", [False, True])
def test_a_weighted_search(routing):
    weights = RNG.random(900)
    train, test = np.arange(600), np.arange(600, 900)
    with config_context(enable_metadata_routing=routing):
        model = GaussianNB()
        if routing:
            model.set_fit_request(sample_weight=True)
        search = GridSearchCV(
            model, {}, scoring=nids_scorers(), refit=False, cv=[(train, test)]
        ).fit(X, Y, sample_weight=weights)
    proba = model.fit(X[train], Y[train], weights[train]).predict_proba(X[test])
    expected = competence_score(Y[test], proba, sample_weight=weights[test])
    assert search.cv_results_["mean_test_competence"] == pytest.approx([expected])


@pytest.mark.parametrize("in_a_detector", [False, True])
def test_certainty_of_a_search_over_a_pipeline(in_a_detector):
    last = LogisticRegression()
    last = MannWhitneyOODDetector(last, random_state=0) if in_a_detector else last
    search = GridSearchCV(make_pipeline(StandardScaler(), last), {}, cv=2).fit(X, Y)
    scaler, last = search.best_estimator_
    classifier = last.estimator_ if in_a_detector else last
    proba = np.sort(classifier.predict_proba(scaler.transform(X)))
    np.testing.assert_allclose(certainty(search, X), proba[:, -1] - proba[:, -2])
