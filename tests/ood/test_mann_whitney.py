import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_advnids import (
    HMCBayesianClassifier,
    MannWhitneyOODDetector,
    NeuralClassifier,
)
from sklearn_advnids.datasets import make_payloads
from sklearn_advnids.ood._mann_whitney import tie_term, u_test

tied_values = st.lists(st.integers(0, 6).map(lambda k: k / 6), min_size=1, max_size=30)


def scipy_p(sample, pool):
    if np.ptp(np.concatenate([sample, pool])) == 0:
        return 1.0
    return mannwhitneyu(sample, pool, method="asymptotic").pvalue


class Trees(RandomForestClassifier):
    """A forest whose trees stand for draws, with many ties."""

    def predict_proba_samples(self, X):
        return np.stack([tree.predict_proba(X) for tree in self.estimators_])


def blobs(n_rows, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n_rows)
    return rng.normal(size=(n_rows, 3)) + 1.5 * np.eye(3)[y], y


def margins(proba):
    ordered = np.sort(proba, axis=-1)
    return 1 - (1 - (ordered[..., -1] - ordered[..., -2])).astype("f4").astype("f8")


@given(st.lists(tied_values, min_size=1, max_size=4), tied_values)
def test_u_test_equals_scipy_with_ties_and_ragged_samples(samples, pool):
    pool = np.sort(pool)
    padded = np.array([row + [np.nan] * (30 - len(row)) for row in samples])
    u, p = u_test(padded, pool, tie_term(pool))
    np.testing.assert_allclose(p, [scipy_p(row, pool) for row in samples], rtol=1e-9)
    wins = [np.sign(np.subtract.outer(row, pool)) / 2 + 0.5 for row in samples]
    np.testing.assert_array_equal(u, [pairs.sum() for pairs in wins])


def test_u_test_equals_scipy_on_a_large_saturated_pool():
    rng = np.random.default_rng(0)
    pool = np.sort(np.minimum(rng.exponential(5, 300_000), 1))
    samples = np.minimum(rng.exponential([[1], [5], [50]], (3, 200)), 1)
    expected = [scipy_p(row, pool) for row in samples]
    np.testing.assert_allclose(u_test(samples, pool, tie_term(pool))[1], expected)


def test_paper_rule_equals_a_plain_version():
    (X, y), (fresh, _) = blobs(600, 0), blobs(150, 1)
    trees = Trees(12, min_samples_leaf=15)
    detector = MannWhitneyOODDetector(trees, rule="paper", random_state=0).fit(X, y)
    held = detector.calibration_indices_
    known = detector.estimator_.predict_proba_samples(X[held])
    right = known.argmax(axis=2) == y[held]
    first, second = [], []
    for draws in detector.estimator_.predict_proba_samples(fresh).swapaxes(0, 1):
        certainty, labels = margins(draws), draws.argmax(axis=1)
        first.append(scipy_p(certainty, margins(known)[right]))
        alike = [
            scipy_p(certainty[labels == c], margins(known)[right & (y[held] == c)])
            for c in set(labels)
        ]
        second.append(sum(p > 0.05 for p in alike) >= 2)
    rejected = np.array(first) <= 0.05
    assert rejected.any()
    assert (second & ~rejected).any()
    np.testing.assert_allclose(detector.p_values(fresh), first)
    np.testing.assert_array_equal(detector.predict(fresh) == -1, rejected | second)
    with pytest.raises(ValueError, match="has no calibration"):
        detector.calibrate(fresh)


def test_calibrated_score_is_scipys_u():
    X, y = blobs(300, 0)
    detector = MannWhitneyOODDetector(Trees(12, min_samples_leaf=15), random_state=0)
    detector.fit(X, y)
    draws = margins(detector.estimator_.predict_proba_samples(X[:20])).T
    u = [mannwhitneyu(row, detector.pool_).statistic for row in draws]
    np.testing.assert_allclose(
        detector.score_samples(X[:20]) * 12 * len(detector.pool_), u
    )


def test_only_the_calibrated_rule_holds_its_false_alarms():
    packets = make_payloads(2400, n_bytes=64, random_state=0)
    X, y = packets.data, packets.target
    net = HMCBayesianClassifier(max_epochs=10, n_samples=60, random_state=0)
    frozen = FrozenEstimator(net.fit(X[:600], y[:600]))
    rates = {}
    for rule in ("calibrated", "paper"):
        detector = MannWhitneyOODDetector(frozen, rule=rule, random_state=0)
        detector.fit(X[600:1800], y[600:1800])
        rates[rule] = np.mean(detector.predict(X[1800:]) == -1)
    assert 0.01 < rates["calibrated"] < 0.09
    assert rates["paper"] > 0.5


@pytest.fixture(scope="module")
def without_dos():
    """A quick network, the known packets that it has not seen, and DoS packets."""
    packets = make_payloads(2000, n_bytes=128, random_state=0)
    is_dos = packets.target == "DoS"
    X, y = packets.data[~is_dos], packets.target[~is_dos]
    net = NeuralClassifier(hidden_size=32, max_epochs=10, random_state=0)
    frozen = FrozenEstimator(net.fit(X[:400], y[:400]))
    return frozen, X[400:], y[400:], packets.data[is_dos]


def test_fading_finds_what_the_network_is_sure_of(without_dos):
    net, X, y, dos = without_dos
    found = []
    for fading in (0, 1):
        detector = MannWhitneyOODDetector(net, random_state=0, fading=fading)
        detector.fit(X[:900], y[:900])
        assert np.mean(detector.predict(X[900:]) == -1) < 0.09
        found.append(np.mean(detector.predict(dos) == -1))
    assert found[1] > found[0] + 0.15
    alone = [detector.score_samples(row[None])[0] for row in X[:10]]
    np.testing.assert_array_equal(alone, detector.score_samples(X[:10]))
    loaded = pickle.loads(pickle.dumps(detector))
    np.testing.assert_array_equal(alone, loaded.score_samples(X[:10]))


def test_the_papers_rule_does_not_fade(without_dos):
    net, X, y, dos = without_dos
    detector = MannWhitneyOODDetector(net, rule="paper", random_state=0).fit(X, y)
    certainties = margins(net.predict_proba(dos[:20]))
    expected = [scipy_p([certainty], detector.pool_) for certainty in certainties]
    np.testing.assert_allclose(detector.p_values(dos[:20]), expected)


@pytest.mark.parametrize(("n_flows", "is_kept"), [(4, False), (60, True)])
def test_the_clusters_keep_no_head_that_few_flows_have(without_dos, n_flows, is_kept):
    net, X, y, _ = without_dos
    X, groups = X.copy(), np.arange(len(X))
    X[:60, :16], groups[:60] = 0xEE, groups[:60] % n_flows
    X[:60, 16:] = np.random.default_rng(0).integers(1, 4, size=(60, 112))
    detector = MannWhitneyOODDetector(net, random_state=0).fit(X, y, groups)
    heads = detector._known["bytes"][0].centers[:, 1:513].reshape(-1, 32, 16)
    assert (heads[:, :, 0xE] > 0).all(axis=1).any() == is_kept


def test_a_classifier_that_is_never_right():
    X, y = blobs(100, 0)
    frozen = FrozenEstimator(DummyClassifier().fit(X, y + 10))
    with pytest.raises(ValueError, match="no true positives"):
        MannWhitneyOODDetector(frozen).fit(X, y)


def test_grid_search_in_parallel_over_a_pipeline():
    X, y = blobs(300, 0)
    trees = RandomForestClassifier(10)
    detector = MannWhitneyOODDetector(
        make_pipeline(StandardScaler(), trees), random_state=0
    )
    grid = {"estimator__randomforestclassifier__min_samples_leaf": [100, 5]}
    search = GridSearchCV(detector, grid, cv=2, n_jobs=2, error_score="raise")
    assert search.fit(X, y).best_index_ == 1
