"""What both detectors promise about their split, p-values and decisions."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from sklearn_advnids import MannWhitneyOODDetector, NovelAttackDetector


class Spy(GaussianNB):
    def fit(self, X, y):
        self.rows_ = np.array(X)
        return super().fit(X, y)


def blobs(n_rows, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n_rows)
    return rng.normal(size=(n_rows, 3)) + 3 * np.eye(3)[y], y


@pytest.fixture(params=[MannWhitneyOODDetector, NovelAttackDetector])
def detector(request):
    return request.param(Spy(), random_state=0)


def test_fit_keeps_copies_and_groups_on_one_side(detector):
    X, y = (np.repeat(part, 4, axis=0) for part in blobs(200, 0))
    for groups in (None, [f"flow {row // 8}" for row in range(800)]):
        held = detector.fit(X, y, groups).calibration_indices_
        trained = np.flatnonzero(np.isin(X[:, 0], detector.estimator_.rows_[:, 0]))
        assert (len(held), len(trained)) == (50, 600)
        size = 4 if groups is None else 8
        assert not set(held // size) & set(trained // size)


def test_a_long_flow_does_not_fill_the_calibration(detector):
    X, y = blobs(1000, 0)
    groups = np.where(np.arange(1000) < 800, np.arange(1000) // 20 - 40, range(1000))
    held = detector.fit(X, y, groups).calibration_indices_
    assert np.unique(groups[held], return_counts=True)[1].max() == 10


def test_a_row_that_repeats_often_is_trained_on(detector):
    X, y = blobs(400, 0)
    X[:100], y[:100] = 9, 0
    for seed in range(8):
        detector.set_params(random_state=seed).fit(X, y)
        assert detector.calibration_indices_.min() >= 100


@pytest.mark.parametrize("n_copies", [1, 3])
def test_false_alarms_average_alpha(detector, n_copies):
    rates = []
    for seed in range(40):
        X, y = (np.repeat(part, n_copies, axis=0) for part in blobs(396, seed))
        p_values = detector.fit(X, y).p_values(blobs(500, 100 + seed)[0])
        rates.append([np.mean(p_values <= alpha) for alpha in (0.2, 0.05, 0.01)])
    errors = np.std(rates, axis=0) / np.sqrt(len(rates))
    assert (np.abs(np.mean(rates, axis=0) - [0.2, 0.05, 0.01]) < 3.5 * errors).all()


def test_calibrate_follows_drift_without_refitting(detector):
    model = detector.fit(*blobs(800, 0)).estimator_
    drifted = blobs(20_000, 1)[0] * [1, 1, 0.2] + 1.5
    assert np.mean(detector.predict(drifted) == -1) > 0.07
    detector.set_params(alpha=0.02).calibrate(drifted[:10_000])
    assert detector.estimator_ is model
    assert 0.01 < np.mean(detector.predict(drifted[10_000:]) == -1) < 0.026


def test_the_threshold_follows_alpha(detector):
    detector.fit(*blobs(800, 0))
    fresh = blobs(2000, 1)[0]
    p_values = detector.p_values(fresh)
    for alpha in (0.01, 0.3):
        is_novel = detector.set_params(alpha=alpha).classify(fresh) == -1
        np.testing.assert_array_equal(is_novel, p_values <= alpha)
        np.testing.assert_array_equal(is_novel, detector.predict(fresh) == -1)
    with pytest.warns(UserWarning, match="999 calibration rows, but there are 200"):
        assert (detector.set_params(alpha=0.001).predict(fresh) == 1).all()
    with pytest.raises(ValueError, match="'alpha' parameter"):
        detector.set_params(alpha=5).predict(fresh)


def test_calibrate_thins_a_long_flow(detector):
    X, y = blobs(400, 0)
    detector.fit(X, y).calibrate(X, groups=np.arange(400).clip(max=100))
    assert len(detector.calibration_scores_) == 110


def test_too_few_rows_warn_in_fit_and_raise_in_calibrate(detector):
    X, y = blobs(200, 0)
    with pytest.raises(NotFittedError):
        detector.calibrate(X)
    with pytest.warns(UserWarning, match="999 calibration rows, but there are 50") as w:
        detector.set_params(alpha=0.001).fit(X, y)
    assert w[0].filename == __file__
    assert (detector.predict(X * 100) == 1).all()
    with pytest.raises(ValueError, match="999 calibration rows, but there are 200"):
        detector.calibrate(X)
    assert len(detector.calibration_scores_) == 50


@pytest.mark.parametrize("container", [np.array, pd.DataFrame, pl.DataFrame])
def test_nothing_to_hold_out(detector, container):
    X, y = blobs(60, 0)
    X = container(X)
    with pytest.warns(UserWarning, match="there are 0"):
        detector.fit(X, y, groups=np.zeros(60))
    assert (detector.p_values(X) == 1).all()
    assert np.isfinite(detector.decision_function(X)).all()


def test_ties_saturation_and_a_class_absent_from_calibration(detector):
    (X, y), (fresh, _) = blobs(800, 0), blobs(3000, 1)
    y[0] = 7
    detector.set_params(estimator=DecisionTreeClassifier()).fit(X.round(), y)
    assert 7 in detector.classes_
    assert 7 not in y[detector.calibration_indices_]
    p_values = detector.p_values(np.vstack([X[:1], fresh]).round())
    assert ((p_values > 0) & (p_values <= 1)).all()
    assert np.mean(p_values <= 0.05) <= 0.06


def test_methods_agree(detector):
    (X, y), (fresh, truth) = blobs(400, 0), blobs(300, 1)
    names = np.array(["a", "b", "c", "worm"])
    is_novel = detector.fit(X, names[y]).predict(fresh) == -1
    assert is_novel.any()
    np.testing.assert_array_equal(is_novel, detector.p_values(fresh) <= 0.05)
    np.testing.assert_array_equal(is_novel, detector.decision_function(fresh) < 0)
    labels = np.where(is_novel, "unknown", detector.estimator_.predict(fresh))
    np.testing.assert_array_equal(detector.classify(fresh), labels)
    assert detector.score(fresh, names[truth]) == np.mean(labels == names[truth])
    truth[:50] = 3
    shares = is_novel[:50].mean(), np.mean(labels[50:] == names[truth[50:]])
    assert detector.score(fresh, names[truth]) == pytest.approx(np.mean(shares))


def test_unknown_label(detector):
    X, y = blobs(400, 0)
    assert set(detector.fit(X, y).classify(blobs(300, 1)[0])) == {-1, 0, 1, 2}
    with pytest.raises(ValueError, match="another unknown_label"):
        detector.fit(X, y - 1).classify(X)
    assert set(detector.classify(X, "new")) == {-1, 0, 1, "new"}


def test_frames_threads_and_pickles_give_equal_scores(detector):
    X, y = blobs(300, 0)
    expected = detector.fit(X, y).score_samples(X)
    columns = dict(zip("abc", X.T, strict=True))
    for frame in (
        pd.DataFrame(columns, index=range(300, 0, -1)),
        pl.DataFrame(columns),
    ):
        with config_context(transform_output="pandas"):
            loaded = pickle.loads(pickle.dumps(detector.fit(frame, y)))
        with ThreadPoolExecutor(2) as pool:
            for scores in pool.map(loaded.score_samples, [frame] * 3):
                np.testing.assert_array_equal(scores, expected)


def test_a_frozen_classifier_is_not_refitted(detector):
    model = Spy().fit(*blobs(100, 0))
    detector.set_params(estimator=FrozenEstimator(model)).fit(*blobs(300, 1))
    assert len(model.rows_) == 100
    X, y = blobs(300, 1)
    assert detector.fit(X[y == 1], y[y == 1]).classes_.tolist() == [0, 1, 2]


def test_groups_are_routed_through_a_search(detector):
    X, y = blobs(400, 0)
    groups = np.arange(400) // 4
    with config_context(enable_metadata_routing=True):
        detector.set_fit_request(groups=True)
        search = GridSearchCV(detector, {"alpha": [0.1]}, cv=GroupKFold(2))
        held = search.fit(X, y, groups=groups).best_estimator_.calibration_indices_
    assert len(held) == 4 * len(set(groups[held]))


def test_bad_labels_and_groups(detector):
    X, y = blobs(100, 0)
    with pytest.raises(ValueError, match=r"only one class.*FlowAnomalyDetector"):
        detector.fit(X, np.zeros(100))
    with pytest.raises(ValueError, match="groups is missing for row 99"):
        detector.fit(X, y, groups=[*range(99), None])
    with pytest.raises(ValueError, match="groups has 99 entries"):
        detector.fit(X, y, groups=range(99))


def test_a_weight_counts_as_copies_in_score(detector):
    (X, y), (fresh, truth) = blobs(400, 0), blobs(200, 1)
    truth[:30], weights = 3, np.arange(200) % 4
    copies = fresh.repeat(weights, axis=0), truth.repeat(weights)
    weighted = detector.fit(X, y).score(fresh, truth, weights)
    assert weighted == pytest.approx(detector.score(*copies))


class Sure(GaussianNB):
    """As sure of class 0 as a row's first two bytes say."""

    def predict_proba(self, X):
        first = 0.5 + (np.asarray(X)[:, :2] @ [256, 1.0]) / 2**17
        return np.column_stack([first, 1 - first])


@pytest.mark.parametrize("bulk", [(200, 256), (1, 50)])
def test_payloads_of_one_length_never_raise_the_false_alarms(bulk):
    """The rate holds if they are one download, and if each is a flow of its own."""
    rng = np.random.default_rng(0)
    X = rng.integers(128, 256, size=(8000, 400), dtype=np.uint8)
    X[:4000, 0] = rng.integers(*bulk, size=4000)
    X[4000:, 0] = rng.integers(60, 190, size=4000)
    X[4000:][np.arange(400) >= rng.integers(10, 400, size=(4000, 1))] = 0
    y = np.arange(8000) % 2
    detector = MannWhitneyOODDetector(Sure(), 0.1, random_state=0, fading=0)
    flagged = detector.fit(X[::3], y[::3]).predict(X) == -1
    assert 0.07 < max(flagged.mean(), flagged[4000:].mean()) < 0.14


def test_nested_parameters_reach_the_default_network(detector):
    settings = {"prior_scale": 0.7, "max_epochs": 1, "n_samples": 4, "n_warmup": 20}
    nested = {f"estimator__{name}": value for name, value in settings.items()}
    tuned = clone(detector.set_params(estimator=None, **nested)).fit(*blobs(100, 0))
    assert tuned.estimator_[-1].get_params().items() >= settings.items()
