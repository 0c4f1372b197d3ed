import re
import subprocess
import sys
from collections import Counter

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_advnids import HMCBayesianClassifier, NovelAttackDetector
from sklearn_advnids.datasets import make_flows, make_payloads
from sklearn_advnids.ood._evidence._neighbors import (
    find_neighbors,
    half_squares,
    to_points,
)
from sklearn_advnids.ood._evidence._strings import count_strings, rare_strings
from sklearn_advnids.ood._evidence._surprise import surprise
from sklearn_advnids.ood._kernels import template_breaks

some_bytes = st.sampled_from([0, 1, 65, 66, 200])


def small_net():
    return HMCBayesianClassifier(hidden_size=32, max_epochs=15, n_samples=20)


@pytest.fixture(scope="module")
def packets():
    return make_payloads(2000, n_bytes=200, random_state=0)


@pytest.fixture(scope="module")
def fitted(packets):
    known = packets.target[:1400] != "DoS"
    X, y = packets.data[:1400][known], packets.target[:1400][known]
    return NovelAttackDetector(small_net(), random_state=0).fit(X, y)


@pytest.mark.parametrize(("scale", "n_neighbors"), [(0.001, 10), (1, 70), (1e6, 500)])
def test_neighbors_equal_a_sort_of_all_distances(scale, n_neighbors):
    points = to_points([np.random.default_rng(0).normal(0, scale, (400, 9))])
    known, new = points[:300], points[300:]
    found, distances = find_neighbors(new, known, half_squares(known), n_neighbors)
    every = cdist(new, known)
    order = every.argsort(axis=1, kind="stable")[:, :n_neighbors]
    np.testing.assert_array_equal(found, order)
    np.testing.assert_allclose(distances * 512, np.take_along_axis(every, order, 1))


@given(arrays(np.uint8, (6, 24), elements=some_bytes))
def test_strings_equal_a_plain_version(payloads):
    def strings(row):
        runs = re.findall(rb"[\0\1AB]+", row.tobytes().rstrip(b"\0"))
        return {run[end - 4 : end] for run in runs for end in range(7, len(run) + 1)}

    codes = np.arange(6) % 2
    grams = [
        {(code, s) for s in strings(row)}
        for code, row in zip(codes, payloads, strict=True)
    ]
    counts = Counter(gram for some in grams[:4] for gram in some)
    expected = [
        sum(1 / (1 + counts[g]) for g in some) / (len(some) + 20) for some in grams
    ]
    known = count_strings(payloads[:4], codes[:4])
    np.testing.assert_allclose(rare_strings(payloads, codes, *known), expected)


def test_template_ignores_bytes_on_which_neighbors_differ():
    heads = np.array([[i, 7, 7, 7, 0, 0] for i in range(1, 5)], dtype=np.uint8)
    new = np.array([[99, 7, 7, 7, 0, 0], [1, 8, 7, 7, 0, 0], [1, 7, 7, 7, 5, 0]], "u1")
    shares = template_breaks(new, heads, np.tile(np.arange(4), (3, 1)))
    np.testing.assert_allclose(shares, [0, 1 / (3 + 3), 1 / (4 + 3)])


@given(arrays(float, (12, 2), elements=st.sampled_from([0, 0.5, 1, 2, 3, 50])))
def test_held_out_rows_are_ranked_as_if_each_were_new(values):
    found = surprise(values, np.sort(values, axis=0), leave_one_out=True)
    for row in range(12):
        others = np.sort(np.delete(values, row, axis=0), axis=0)
        as_new = surprise(values[[row]], others)[0]
        np.testing.assert_allclose(found[row], as_new + np.log(13 / 12))


def test_detects_a_hidden_family_of_synthetic_payloads(fitted, packets):
    flagged = fitted.classify(packets.data[1400:]) == "unknown"
    is_novel = packets.target[1400:] == "DoS"
    assert fitted.evidence_ == ["distance", "isolation", "template", "strings"]
    assert flagged[is_novel].mean() > 0.4
    assert flagged[~is_novel].mean() < 0.08


def test_a_score_does_not_depend_on_the_batch(fitted, packets):
    X = packets.data[::20]
    together = fitted.score_samples(np.tile(X, (42, 1)))
    alone = [fitted.score_samples(row[None].astype(float))[0] for row in X]
    np.testing.assert_array_equal(together, np.tile(alone, 42))


def test_explain_gives_the_parts_of_the_score(fitted, packets):
    X = np.vstack([packets.data[:30], np.zeros(200), np.full(200, 255)])
    shares = fitted.explain(X)
    assert shares.columns.tolist() == fitted.evidence_
    mean = shares.prod(axis=1) ** (1 / 4)
    np.testing.assert_allclose(mean, fitted.score_samples(X), rtol=1e-6)


def test_refuses_scaled_payloads_after_fitting_on_bytes(fitted, packets):
    with pytest.raises(ValueError, match="must hold bytes"):
        fitted.predict(packets.data / 255)


def test_loads_in_a_new_process(fitted, packets, tmp_path):
    X = packets.data[:20]
    joblib.dump((fitted, X, fitted.p_values(X)), tmp_path / "model")
    code = "import joblib, sys; d, X, p = joblib.load(sys.argv[1], mmap_mode='r'); "
    code += "assert (d.p_values(X) == p).all()"
    subprocess.run([sys.executable, "-c", code, tmp_path / "model"], check=True)


def test_the_default_takes_flows_with_text():
    flows = make_flows(2500, random_state=0)
    detector = NovelAttackDetector(random_state=0)
    detector.fit(flows.data[:1500], flows.attack[:1500])
    assert detector.evidence_ == ["distance", "isolation", "entropy", "disagreement"]
    assert 0.01 < np.mean(detector.predict(flows.data[1500:]) == -1) < 0.09
    assert detector.explain(flows.data[1500:]).index[0] == 1500


def test_the_default_takes_a_missing_value_that_training_lacked():
    X = np.random.default_rng(0).normal(size=(200, 4))
    X[:, 2], X[:, 3] = X[:, 1], 7
    y, frame = X[:, 0] > 0, pd.DataFrame(X, columns=["a", "id", "copy", "constant"])
    detector = NovelAttackDetector(random_state=0)
    expected = detector.fit(X, y).estimator_.predict_proba(X)
    found = detector.fit(frame, y).estimator_.predict_proba(frame)
    np.testing.assert_allclose(found, expected)
    frame.iloc[:2, 0] = np.nan, np.inf
    assert np.isfinite(detector.score_samples(frame)).all()


def test_classifiers_that_take_missing_values_or_sparse_rows():
    rng = np.random.default_rng(0)
    X, y = rng.integers(6, size=(400, 4)).astype(float), rng.integers(2, size=400)
    X[::7, 0] = np.nan
    for model in (
        HistGradientBoostingClassifier(max_iter=3),
        make_pipeline(OneHotEncoder(), "passthrough", LogisticRegression()),
    ):
        scores = NovelAttackDetector(model).fit(X, y).score_samples(X)
        assert ((scores > 0) & (scores <= 1)).all()


def test_a_distant_row_is_flagged_however_sure_the_classifier_is():
    X = np.random.default_rng(0).normal(size=(4000, 5))
    detector = NovelAttackDetector(LogisticRegression(), alpha=0.001, random_state=0)
    detector.fit(X, X[:, 0] > 0)
    assert (detector.predict([[50] * 5, [1e12, 0, 0, 0, 0]]) == -1).all()


def test_the_reference_is_bounded_and_keeps_rare_classes():
    X = np.random.default_rng(0).normal(size=(5000, 2))
    y = np.arange(5000) < 40
    X[y] += 1000
    detector = NovelAttackDetector(GaussianNB(), max_reference=100, random_state=0)
    assert len(detector.fit(X, y).reference_) == 100
    assert (
        np.sum(detector.reference_[:, 0] > 0.7 * detector.reference_[:, 0].max()) == 30
    )


@pytest.mark.parametrize("evidence", [[], ["strings"], ["disagreement"], ["magic"]])
def test_evidence_that_is_not_on_offer(evidence):
    X = np.random.default_rng(0).normal(size=(100, 2))
    with pytest.raises(ValueError, match="evidence must name some of"):
        NovelAttackDetector(GaussianNB(), evidence=evidence).fit(X, X[:, 0] > 0)


def test_payloads_and_evidence_can_be_chosen(packets):
    X, y = packets.data[:300], packets.target[:300]
    detector = NovelAttackDetector(GaussianNB(), payloads=False)
    assert detector.fit(X, y).evidence_ == ["distance", "isolation", "entropy"]
    detector.set_params(payloads=True, evidence=["strings"]).fit(X[:, :20], y)
    assert detector.explain(X[:, :20]).columns.tolist() == ["strings"]


def test_broad_isolation_equals_a_plain_version():
    X = np.random.default_rng(0).normal(size=(400, 3))
    detector = NovelAttackDetector(GaussianNB(), evidence=["broad_isolation"])
    detector.fit(X, X[:, 0] > 0)
    known = detector.reference_
    held = detector.encoder_.transform(X[detector.calibration_indices_])
    n_many = int(np.sqrt(len(known)))
    spacings = np.sort(cdist(known, known))[:, 1 : n_many + 1].mean(axis=1)
    distances = cdist(to_points([held / np.sqrt(3)]), known)
    many, floor = distances.argsort(kind="stable")[:, :n_many], spacings.mean() / 2
    own = np.take_along_axis(distances, many, axis=1).mean(axis=1)
    expected = np.sort((own + floor) / (spacings[many].mean(axis=1) + floor))
    np.testing.assert_allclose(detector.known_evidence_[:, 0], expected, rtol=1e-6)


def test_rows_that_are_all_the_same():
    with pytest.raises(ValueError, match="Every training row of X is the same"):
        NovelAttackDetector(LogisticRegression()).fit(np.ones((50, 3)), [0, 1] * 25)


def test_finds_dos_in_cicids2017(data_dir):
    with np.load(data_dir / "payloads" / "cicids2017.npz") as data:
        X, y = data["X"], data["y"]
    known = np.flatnonzero(np.char.find(y, "DoS") < 0)
    train, test = np.split(np.random.default_rng(0).permutation(known), [640])
    detector = NovelAttackDetector(random_state=0).fit(X[train], y[train])
    assert np.mean(detector.predict(X[np.char.startswith(y, "DoS")]) == -1) > 0.8
    assert np.mean(detector.predict(X[test]) == -1) < 0.08
