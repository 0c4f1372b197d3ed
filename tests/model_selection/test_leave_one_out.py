import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from sklearn_advnids import NovelAttackDetector
from sklearn_advnids.model_selection import LeaveOneAttackOut, leave_one_attack_out


@pytest.fixture
def traffic():
    """'far' stands apart, and 'mimic' is distributed like benign rows."""
    y = np.repeat(["Benign", "far", "mimic", "scan"], [400, 100, 100, 100])
    X = np.random.default_rng(0).normal(size=(700, 3))
    X[y == "far", 0] += 30
    X[y == "scan", 1] += 4
    return X, y


def test_folds_hide_a_family_and_test_on_no_copy(traffic):
    X, y = (np.tile(part.T, 2).T for part in traffic)
    cv = LeaveOneAttackOut({"both": ["far", "scan"], "one": "mimic"}, random_state=0)
    assert cv.get_n_splits(X, y) == 2
    for (train, test), hidden in zip(
        cv.split(X, y), [["far", "scan"], ["mimic"]], strict=True
    ):
        is_hidden = np.isin(y, hidden)
        assert not is_hidden[train].any()
        assert is_hidden[test].sum() == is_hidden.sum()
        assert (~is_hidden[test]).sum() == 0.3 * (~is_hidden).sum() / 2
        assert not np.isin(X[test, 0], X[train, 0]).any()


def test_results_equal_a_plain_loop(traffic):
    X, y = traffic
    forest = IsolationForest(n_estimators=10, random_state=0)
    results = leave_one_attack_out(forest, X, y, random_state=0).set_index("family")
    assert results.index.tolist() == ["far", "mimic", "scan"]
    folds = LeaveOneAttackOut(random_state=0).split(X, y)
    for (family, row), (train, test) in zip(results.iterrows(), folds, strict=True):
        forest.fit(X[train])
        flagged, novel = forest.predict(X[test]) == -1, y[test] == family
        scores = -forest.score_samples(X[test])
        limit = np.quantile(scores[~novel], 0.95, method="inverted_cdf")
        assert row["detection_rate"] == flagged[novel].mean()
        assert row["false_alarm_rate"] == flagged[~novel].mean()
        assert row["detection_at_alpha"] == np.mean(scores[novel] > limit)
        assert row["auroc"] == pytest.approx(roc_auc_score(novel, scores))


def test_parallel_frames_and_groups_change_nothing(traffic):
    X, y = traffic
    detector = NovelAttackDetector(GaussianNB())
    options = {"groups": np.arange(700) // 2, "random_state": 0}
    serial = leave_one_attack_out(detector, X, y, **options)
    assert serial["detection_rate"][0] == 1
    assert serial["detection_rate"][1] < 0.2
    parallel = leave_one_attack_out(detector, pl.DataFrame(X), y, n_jobs=2, **options)
    pd.testing.assert_frame_equal(serial, parallel)


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_groups_reach_the_detector(traffic, in_pipeline):
    class Watched(NovelAttackDetector):
        def fit(self, X, y, groups=None):
            sizes.append(set(np.unique(groups, return_counts=True)[1]))
            return super().fit(X, y, groups)

    sizes, detector = [], Watched(GaussianNB())
    detector = make_pipeline(StandardScaler(), detector) if in_pipeline else detector
    leave_one_attack_out(detector, *traffic, groups=np.arange(700) // 4)
    assert sizes == [{4}] * 3


def test_a_family_of_copies_is_counted_and_warned_of(traffic):
    X, y = traffic
    X[y == "far"] = X[:50] = 0
    with pytest.warns(UserWarning, match=r"Every row of \['far'\] equals") as caught:
        results = leave_one_attack_out(IsolationForest(n_estimators=3), X, y)
    assert caught[0].filename == __file__
    assert results.loc[0, ["n_novel", "n_copies"]].tolist() == [0, 100]


def test_grid_search_prefers_evidence_that_finds_the_family(traffic):
    search = GridSearchCV(
        NovelAttackDetector(GaussianNB(), random_state=0),
        {"evidence": [["entropy"], ["distance"]]},
        cv=LeaveOneAttackOut(["far"], random_state=0),
        n_jobs=2,
    )
    assert search.fit(*traffic).best_params_ == {"evidence": ["distance"]}


def test_with_no_benign_label_every_class_is_hidden():
    assert LeaveOneAttackOut().get_n_splits(y=["chat", "mail", "voip"]) == 3
    assert LeaveOneAttackOut(benign_label=2).get_n_splits(y=[0, 1, 2]) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"families": ["worm"]}, "'worm' must name some of the labels"),
        ({"families": []}, "families must list"),
        ({"families": {"x": ["Benign", "far", "mimic", "scan"]}}, "no rows to train"),
        ({"benign_label": "ok"}, "not among the labels"),
        ({"test_size": 1}, "test_size"),
        ({"groups": np.zeros(700)}, "too few distinct known rows"),
        ({}, r"\+1 for known rows"),
    ],
)
def test_bad_arguments(traffic, options, message):
    with pytest.raises(ValueError, match=message):
        leave_one_attack_out(LinearSVC(), *traffic, **options)
