import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from sklearn_advnids import (
    EvasionSearch,
    FlowPreprocessor,
    HostContext,
    LDAFGSMPerturber,
    MannWhitneyOODDetector,
    RobustFlowClassifier,
    ThreatModel,
)
from sklearn_advnids.datasets import make_flows
from sklearn_advnids.model_selection import evaluate_robustness

UNSW = ThreatModel.unsw_nb15()
KEYS = ["attack", "category", "n_queries"]


@pytest.fixture(scope="module")
def train():
    return make_flows(2000, random_state=0)


@pytest.fixture(scope="module")
def test():
    return make_flows(400, random_state=1)


@pytest.fixture(scope="module")
def robust(train):
    model = RobustFlowClassifier(threat_model=UNSW, random_state=0)
    return model.fit(train.data, train.target)


def test_figures_equal_those_computed_directly(robust, test):
    X, y = test.data, test.target
    results = evaluate_robustness(
        robust, X, y, n_queries=[10, 50], categories=test.attack, random_state=0
    ).set_index(KEYS)
    X_adv = EvasionSearch(robust, UNSW, 50, random_state=0).perturb(X, y)
    assert (results["false_alarm_rate"] == robust.predict(X[y == 0]).mean()).all()
    assert (results["recall"] >= results["certified_recall"]).all()
    for category in ["all", *set(test.attack[y == 1])]:
        rows = y == 1 if category == "all" else test.attack == category
        clean = results.loc[("none", category, 0)]
        assert clean["n_rows"] == rows.sum()
        assert clean["recall"] == robust.predict(X[rows]).mean()
        assert clean["certified_recall"] == robust.certified(X[rows]).mean()
        attacked = results.loc[("query", category, 50), "recall"]
        assert attacked == robust.predict(X_adv[rows]).mean()


def test_a_model_with_gradients_and_no_certificate(train, test):
    model = make_pipeline(FlowPreprocessor(), StandardScaler(), LogisticRegression())
    model.fit(train.data, train.attack)
    results = evaluate_robustness(
        model, test.data, test.attack, UNSW, n_queries=[6, 30], random_state=0
    )
    assert set(results["category"]) == {"all", *test.attack} - {"Normal"}
    assert (results["certified_recall"] == 0).all()
    recall = results.set_index(KEYS)["recall"].unstack("attack").drop(columns="none")
    assert set(recall) == {"query", "pgd", "strongest"}
    assert (recall.dropna().min(axis=1) == recall["strongest"].dropna()).all()


def test_perturbers_are_held_to_the_threat_model(robust, test):
    X, y = test.data, test.target
    passed = np.flatnonzero(robust.predict(X) == 0)
    impostor = Bunch(perturb=lambda X, y: X.iloc[np.resize(passed, len(X))])
    attacks = [LDAFGSMPerturber(), LDAFGSMPerturber().fit(X, y), impostor]
    results = evaluate_robustness(robust, X, y, attacks=attacks)
    assert results["attack"].nunique() == 5
    assert results["recall"].min() < results["recall"].max()
    assert (results["recall"] >= results["certified_recall"]).all()


def test_a_certificate_does_not_cover_another_threat_model(robust, test):
    stronger = ThreatModel(free=list(test.data))
    with pytest.warns(UserWarning, match="another threat model"):
        results = evaluate_robustness(
            robust, test.data, test.target, stronger, n_queries=20, random_state=0
        )
    assert (results["certified_recall"] == 0).all()
    assert results["recall"].min() == 0


def test_errors_name_the_cause(robust, test):
    X, y = test.data, test.target
    with pytest.raises(ValueError, match="false-alarm rate"):
        evaluate_robustness(robust, X, np.ones_like(y))
    with pytest.raises(ValueError, match="positive integers"):
        evaluate_robustness(robust, X, y, n_queries=[0.5])
    with pytest.raises(ValueError, match="method names or perturbers"):
        evaluate_robustness(robust, X, y, attacks=[3])
    with pytest.raises(ValueError, match="Pass a threat_model"):
        evaluate_robustness(RobustFlowClassifier().fit(X, y), X, y)


def test_an_outlier_detector(train, test):
    X, y = test.data.select_dtypes("number"), test.target
    forest = IsolationForest(n_estimators=20, contamination=0.1, random_state=0)
    forest.fit(train.data[X.columns][train.target == 0])
    options = {"attacks": ["query", LDAFGSMPerturber()], "n_queries": 30}
    results = evaluate_robustness(forest, X, y, UNSW, **options, random_state=0)
    alerts = forest.predict(X) == -1
    assert (results["false_alarm_rate"] == alerts[y == 0].mean()).all()
    assert results["recall"].iloc[0] == alerts[y == 1].mean() > 0.1
    assert results["recall"].iloc[-1] < 0.02
    signed = evaluate_robustness(forest, X, 1 - 2 * y, UNSW, **options, random_state=0)
    assert signed.equals(results)


@pytest.mark.parametrize("labels", ["target", "attack"])
def test_unlabelled_rows_count_in_no_figure(robust, test, labels):
    X, y = test.data, pd.Series(test[labels]).mask(np.arange(400) < 150)
    attacks = ["query", LDAFGSMPerturber(), LDAFGSMPerturber().fit(X, test.target)]
    options = {"attacks": attacks, "n_queries": 10, "random_state": 0}
    with pytest.warns(UserWarning, match="150 rows have no label"):
        results = evaluate_robustness(robust, X, y, **options)
    assert results.equals(evaluate_robustness(robust, X[150:], y[150:], **options))


def test_certificates_hold_behind_host_context(train, test):
    model = make_pipeline(
        HostContext(), RobustFlowClassifier(None, UNSW, random_state=0)
    )
    model.fit(train.data.join(train.edges), train.target)
    X = test.data.join(test.edges)
    results = evaluate_robustness(model, X, test.target, n_queries=20, random_state=0)
    assert (results["recall"] >= results["certified_recall"]).all()
    assert (results["certified_recall"] > 0).all()


def test_a_novelty_detectors_plus_one_is_no_alert():
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    X = rng.normal(size=(400, 2)) + y[:, None]
    detector = MannWhitneyOODDetector(GaussianNB(), alpha=0.2, random_state=0).fit(X, y)
    results = evaluate_robustness(detector, X, y, ThreatModel(free=[0]), n_queries=1)
    alerts = detector.predict(X) == -1
    assert results["recall"][0] == alerts[y == 1].mean()
    assert results["false_alarm_rate"][0] == alerts[y == 0].mean() < 0.5
