import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist
from scipy.stats import pmean
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, normalize

from sklearn_advnids import FlowPreprocessor, HMCBayesianClassifier, NovelAttackDetector
from sklearn_advnids.datasets import make_flows, make_payloads, read_flows
from sklearn_advnids.model_selection import LeaveOneAttackOut
from sklearn_advnids.ood._clusters import find_neighbors, half_squares, to_points
from sklearn_advnids.ood._novel import surprise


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


@given(arrays(float, (12, 2), elements=st.sampled_from([0, 0.5, 1, 2, 3, 50])))
def test_held_out_rows_are_ranked_as_if_each_were_new(values):
    found = surprise(values, np.sort(values, axis=0), 4, leave_one_out=True)
    for row in range(12):
        others = np.sort(np.delete(values, row, axis=0), axis=0)
        as_new = surprise(values[[row]], others, 4)[0]
        np.testing.assert_allclose(found[row], as_new + np.log(13 / 12))


def test_detects_a_hidden_family_of_synthetic_payloads(fitted, packets):
    flagged = fitted.classify(packets.data[1400:]) == "unknown"
    is_novel = packets.target[1400:] == "DoS"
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
    weights = [fitted.profile_.weights.get(name, 1) for name in shares]
    mean = np.exp(-pmean(-np.log(shares), 2, axis=1, weights=weights))
    np.testing.assert_allclose(mean, fitted.score_samples(X), rtol=1e-6)


def test_describe_quotes_what_is_new_in_a_payload():
    login = b"HELO anonymous of the guests %d\r\n"
    X = np.array([list((login % n).ljust(64, b"\0")) for n in range(400)], np.uint8)
    detector = NovelAttackDetector(
        GaussianNB(), evidence=["template", "strings"], random_state=0
    ).fit(X, np.arange(400) % 2)
    attack = list(b"HELO anonymous;$(reboot --force --now)".ljust(64, b"\0"))
    assert set(detector.describe([attack])[0].split("; ")) == {
        "';$(reboot --' at byte 14 is unexpected after 'LO anonymous'",
        "24 bytes of unfamiliar text, such as ';$(reboot --force --now)'",
    }


def test_describe_gives_every_flagged_row_a_reason(fitted, packets):
    sentences = fitted.describe(packets.data[:200])
    assert np.mean(sentences == "nothing unusual") > 0.5
    assert "nothing unusual" not in sentences[fitted.predict(packets.data[:200]) < 0]


def test_a_payload_that_many_flows_repeat_is_known(packets):
    X, y = packets.data[:600].copy(), packets.target[:600]
    X[::20] = list(b"keep me alive, please".ljust(200, b"\0"))
    detector = NovelAttackDetector(GaussianNB(), random_state=0)
    assert detector.fit(X, y).score_samples(X[:1]) == 1
    one_flow = np.where(np.arange(600) % 20, np.arange(600), 0)
    assert detector.fit(X, y, one_flow).score_samples(X[:1]) < 0.5


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_payloads_in_frames(packets, frame):
    X, y = packets.data[:300, :40], packets.target[:300]
    detector = NovelAttackDetector(small_net(), random_state=0)
    expected = detector.fit(X, y).score_samples(X)
    table = frame({f"b{at}": column for at, column in enumerate(X.T)})
    np.testing.assert_array_equal(detector.fit(table, y).score_samples(table), expected)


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
    assert detector.evidence_ == ["isolation", "conflict", "ambiguity", "mahalanobis"]
    assert 0.01 < np.mean(detector.predict(flows.data[1500:]) == -1) < 0.09
    assert detector.explain(flows.data[1500:]).index[0] == 1500


def test_one_missing_value_does_not_change_the_default_model():
    X = np.random.default_rng(0).normal(size=(200, 4))
    X[:, 2] = X[:, 1]
    y, frame = X[:, 0] > 0, pd.DataFrame(X, columns=["a", "b", "copy", "label"])
    holed = frame.copy()
    holed.iloc[:2, 0] = np.nan, np.inf
    for table in (frame, holed):
        detector = NovelAttackDetector(random_state=0).fit(table, y)
        assert detector.estimator_[-1].feature_names_in_.tolist() == ["a", "b", "copy"]
        assert np.isfinite(detector.score_samples(holed)).all()


def test_a_column_that_was_constant_still_counts():
    flows = make_flows(1500, random_state=0)
    X = flows.data.assign(sloss=0)
    trees = make_pipeline(FlowPreprocessor(), ExtraTreesClassifier(10))
    detector = NovelAttackDetector(trees, random_state=0)
    detector.fit(X[:1400], flows.attack[:1400])
    lossy = X[1400:].assign(sloss=1_000_000)
    assert (detector.predict(lossy) == -1).all()
    assert all("sloss 1,000,000, usually 0" in s for s in detector.describe(lossy))


def test_conflict_and_ambiguity_equal_plain_versions():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(150) < 0.5, 2, rng.integers(4, size=150))
    X = rng.normal(size=(150, 1)) + y[:, None]
    detector = NovelAttackDetector(
        GaussianNB(), evidence=["conflict", "ambiguity"], random_state=0
    ).fit(X, y)
    held = detector.calibration_indices_
    known = detector.profile_.flows.known_values[:, 0]
    nearest = known[np.abs(X[held] - known).argsort(axis=1)[:, :4]]
    proba = detector.estimator_.predict_proba(X[held])
    classes = y[(nearest[..., None] == X[:, 0]).argmax(axis=2)]
    conflict = 1 - proba[np.arange(len(held))[:, None], classes].mean(axis=1)
    ambiguity = 1 - proba[:, 2] - proba[:, [0, 1, 3]].max(axis=1)
    expected = np.column_stack(
        [conflict * (conflict > 0.5), ambiguity * (ambiguity > 0.15)]
    )
    assert expected.any(axis=0).all()
    np.testing.assert_allclose(detector.known_evidence_, np.sort(expected, 0), 1e-6)


def test_a_flow_that_training_has_under_several_labels_is_known():
    X, y = np.random.default_rng(0).normal(size=(600, 3)), np.arange(600) % 4
    X += 5 * y[:, None]
    X[:200] = 40
    detector = NovelAttackDetector(ExtraTreesClassifier(10), random_state=0).fit(X, y)
    assert detector.score_samples(X[:1]) == 1


def test_mahalanobis_equals_scikit_learn_s():
    X = np.random.default_rng(0).normal(size=(160, 3))
    detector = NovelAttackDetector(
        small_net(), evidence=["mahalanobis"], random_state=0
    )
    held = detector.fit(X, X[:, 0] > 0).calibration_indices_
    rows = normalize(detector.estimator_.hidden_activations(X)[0])
    squares = LedoitWolf().fit(np.delete(rows, held, axis=0)).mahalanobis(rows[held])
    np.testing.assert_allclose(
        detector.known_evidence_[:, 0] ** 2, np.sort(squares), 1e-5
    )


def test_a_frozen_classifier_still_names_a_class_that_fit_lacked():
    X = np.random.default_rng(0).normal(size=(900, 3))
    y = np.arange(900) % 3
    X += 8 * np.eye(3)[y]
    frozen = FrozenEstimator(GaussianNB().fit(X[:300], y[:300]))
    detector = NovelAttackDetector(frozen, random_state=0)
    detector.fit(X[300:][y[300:] == 0], y[300:][y[300:] == 0])
    assert np.mean(detector.classify(X[:300]) == y[:300]) > 0.95
    assert detector.classify([[80, 0, 0]]) == -1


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
    known = detector.fit(X, y).profile_.flows.known_values
    assert 95 <= len(known) <= 100
    assert 25 <= np.sum(known[:, 0] > 500) <= 30


@pytest.mark.parametrize("evidence", [[], ["strings"], ["disagreement"], ["magic"]])
def test_evidence_that_is_not_on_offer(evidence):
    X = np.random.default_rng(0).normal(size=(100, 2))
    with pytest.raises(ValueError, match="evidence must name some of"):
        NovelAttackDetector(GaussianNB(), evidence=evidence).fit(X, X[:, 0] > 0)


def test_payloads_and_evidence_can_be_chosen(packets):
    X, y = packets.data[:300], packets.target[:300]
    detector = NovelAttackDetector(GaussianNB(), payloads=False)
    assert detector.fit(X, y).evidence_ == ["isolation", "conflict", "ambiguity"]
    detector.set_params(payloads=True, evidence=["strings", "entropy"])
    shares = detector.fit(X[:, :20], y).explain(X[:, :20])
    assert shares.columns.tolist() == ["strings", "entropy"]
    assert any("likeliest" in s for s in detector.describe(X[:, :20]))


def test_rows_that_are_all_the_same():
    with pytest.raises(ValueError, match="Every training row of X is the same"):
        NovelAttackDetector(LogisticRegression()).fit(np.ones((50, 3)), [0, 1] * 25)


def test_finds_dos_in_cicids2017(data_dir):
    with np.load(data_dir / "payloads" / "cicids2017.npz") as data:
        X, y = data["X"], data["y"]
    known = np.flatnonzero(np.char.find(y, "DoS") < 0)
    train, test = np.split(np.random.default_rng(0).permutation(known), [640])
    # With so few calibration rows, the threshold varies much between seeds.
    detectors = [NovelAttackDetector(random_state=seed) for seed in range(3)]
    flagged = np.array([d.fit(X[train], y[train]).predict(X) == -1 for d in detectors])
    assert flagged[:, np.char.startswith(y, "DoS")].mean() > 0.8
    assert flagged[:, test].mean() < 0.08


def test_packets_of_new_flows_without_groups(data_dir):
    with np.load(data_dir / "payloads" / "ciciot2023_20k.npz") as data:
        X, y, flows = (data[name][::4] for name in ("X", "y", "group"))
    rates = []
    for train, test in GroupShuffleSplit(6, test_size=0.4, random_state=0).split(
        X, y, flows
    ):
        detector = NovelAttackDetector(GaussianNB(), random_state=0)
        rates.append(np.mean(detector.fit(X[train], y[train]).predict(X[test]) == -1))
    assert np.mean(rates) < 0.075


def test_beats_the_top_probability_on_a_hidden_family_of_cicids2017(data_dir):
    flows = read_flows(data_dir / "flows" / "cicids2017_ml_sample12k.csv")
    X, y = flows.data[::2], np.asarray(flows.attack[::2])
    train, test = next(LeaveOneAttackOut(["PortScan"], random_state=0).split(X, y))
    trees = make_pipeline(FlowPreprocessor(), ExtraTreesClassifier(20))
    detector = NovelAttackDetector(trees, random_state=0).fit(X.iloc[train], y[train])
    rows, is_novel = X.iloc[test], y[test] == "PortScan"
    ours, top = (
        np.mean(scores[is_novel] < np.quantile(scores[~is_novel], 0.05))
        for scores in (
            detector.score_samples(rows),
            detector.estimator_.predict_proba(rows).max(axis=1),
        )
    )
    assert ours > 1.25 * top


def test_an_empty_selection_of_alerts_can_be_described():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    detector = NovelAttackDetector(GaussianNB(), random_state=0).fit(X, X["a"] > 0)
    assert detector.describe(X[:0]).shape == (0,)
    assert detector.explain(X[:0]).shape == (0, len(detector.evidence_))


def test_a_flow_that_recurs_is_known_even_if_no_other_has_its_level():
    flows = make_flows(1500, random_state=0)
    rows = np.append(np.arange(12).repeat(8), np.arange(12, 1500))
    proto = [f"protocol {n}" for n in range(12)] + flows.data["proto"].tolist()[12:]
    X, y = flows.data.assign(proto=proto).iloc[rows], flows.target[rows]
    model = make_pipeline(FlowPreprocessor(), GaussianNB())
    detector = NovelAttackDetector(model, random_state=0).fit(X, y)
    trained = np.setdiff1d(range(0, 96, 8), detector.calibration_indices_ // 8 * 8)
    np.testing.assert_array_equal(detector.score_samples(X.iloc[trained]), 1)
