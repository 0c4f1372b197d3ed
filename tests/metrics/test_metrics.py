import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import accuracy_score, f1_score, precision_score, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB

from sklearn_advnids import metrics

NAMES = np.array(["Normal", "Analysis", "DoS", "Worms"])
seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.integers(2, 8))
def test_certainty_equals_the_papers_matrix_form(seed, n_classes):
    proba = np.random.default_rng(seed).dirichlet(np.ones(n_classes), size=(3, 5))
    expected = np.empty((3, 5))
    ones = np.ones(n_classes)
    for index in np.ndindex(3, 5):
        p = proba[index]
        C = np.eye(n_classes) + np.outer(ones, p) - np.outer(p, ones)
        expected[index] = C[:, p.argmax()].min()
    np.testing.assert_allclose(metrics.certainty_score(proba), expected, atol=1e-15)


@given(seeds)
def test_competence_equals_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    proba, y = rng.dirichlet(np.ones(4), size=30), rng.integers(3, size=30)
    total = 0
    for p, label in zip(proba, y, strict=True):
        margin = sorted(p)[-1] - sorted(p)[-2]
        total += margin if p.argmax() == label else -margin
    assert metrics.competence_score(y, proba) == pytest.approx(total / 30)
    named = metrics.competence_score(NAMES[y], proba, labels=NAMES)
    assert named == pytest.approx(total / 30)


@given(seeds, st.sampled_from([np.asarray, list, pd.Series, pl.Series]))
def test_rates_equal_scikit_learns(seed, container):
    rng = np.random.default_rng(seed)
    true, pred = rng.integers(4, size=(2, 100))
    w = rng.random(100)
    attack, alert = true > 0, pred > 0
    both = attack & alert
    expected = {
        "binary_accuracy": accuracy_score(attack, alert, sample_weight=w),
        "binary_f1": f1_score(attack, alert, sample_weight=w),
        "detection_rate": recall_score(attack, alert, sample_weight=w),
        "false_alarm_rate": 1 - recall_score(~attack, ~alert, sample_weight=w),
        "false_omission_rate": 1 - precision_score(~attack, ~alert, sample_weight=w),
        "misclassified_positive_rate": w[both & (true != pred)].sum() / w[both].sum(),
    }
    labels = container(NAMES[true].tolist()), container(NAMES[pred].tolist())
    for name, value in expected.items():
        assert getattr(metrics, name)(*labels, sample_weight=w) == pytest.approx(value)
    expected["accuracy"] = accuracy_score(true, pred, sample_weight=w)
    report = metrics.nids_report(*labels, sample_weight=w)
    assert report.to_dict() == pytest.approx(expected)


def test_benign_label():
    true, pred = ["ok", "bad", "bad"], ["ok", "ok", "bad"]
    assert metrics.false_omission_rate(true, pred, benign_label="ok") == 0.5
    with pytest.raises(ValueError, match="Set benign_label"):
        metrics.false_omission_rate(true, pred)
    with pytest.warns(UserWarning, match="every row counts as an attack"):
        assert metrics.detection_rate(true, pred, benign_label="OK") == 1
    assert metrics.detection_rate([1, 1], [1, 1]) == 1
    assert metrics.detection_rate([1, -1, -1], [1, 1, -1], benign_label=1) == 0.5


def test_undefined_rate_warns():
    with pytest.warns(UndefinedMetricWarning, match="no row predicted benign"):
        assert metrics.false_omission_rate([0, 1], [1, 1]) == 0


@pytest.mark.parametrize(
    ("metric", "args", "message"),
    [
        (metrics.binary_accuracy, ([0, 1], ["benign", "dos"]), "Mix of label"),
        (metrics.binary_accuracy, ([0, 1], [0.2, 0.9]), "Mix type|continuous"),
        (metrics.binary_accuracy, ([0, np.nan], [0, 1]), "missing label"),
        (metrics.binary_accuracy, ([0, 1], [0]), "inconsistent numbers"),
        (metrics.detection_rate, ([0, 1], [1, -1]), "detector's answers"),
        (metrics.detection_rate, (["benign", "dos"], [1, -1]), "detector's answers"),
        (metrics.nids_report, ([1, -1], [1, -1]), "detector's answers"),
        (metrics.nids_report, ([1, -1], [1, 1]), "Set benign_label"),
        (metrics.certainty_score, ([[2.0, -1.0]],), "not logits"),
        (metrics.certainty_score, ([[np.nan, 1.0]],), "NaN"),
        (metrics.certainty_score, ([[1.0]],), "two classes"),
        (metrics.competence_score, (["a", "b"], np.eye(3)[:2]), "labels=classifier"),
    ],
)
def test_bad_input(metric, args, message):
    with pytest.raises(ValueError, match=message):
        metric(*args)


def test_scorers_agree_with_the_report():
    X, y = load_iris(return_X_y=True)
    X, y = X[:, :2], np.array(["scan", "quiet", "dos"])[y]
    train, test = np.arange(0, 150, 2), np.arange(1, 150, 2)
    search = GridSearchCV(
        GaussianNB(),
        {"var_smoothing": [1e-9]},
        scoring=metrics.nids_scorers("quiet"),
        refit=False,
        cv=[(train, test)],
    ).fit(X, y)
    model = GaussianNB().fit(X[train], y[train])
    report = metrics.nids_report(
        y[test],
        model.predict(X[test]),
        model.predict_proba(X[test]),
        benign_label="quiet",
    )
    for name in metrics.nids_scorers():
        sign = -1 if name.startswith("neg_") else 1
        score = sign * search.cv_results_[f"mean_test_{name}"][0]
        assert score == pytest.approx(report[name.removeprefix("neg_")])
