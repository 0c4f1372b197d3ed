import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, ShuffleSplit, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_advnids import FlowPreprocessor, SoftStackingClassifier
from sklearn_advnids.datasets import make_flows, read_flows

MEMBERS = [
    ("tree", DecisionTreeClassifier(max_depth=3, random_state=0)),
    ("lda", LinearDiscriminantAnalysis()),
]


def table(n_classes=2):
    return make_classification(
        400, 8, n_informative=5, n_redundant=0, n_classes=n_classes, random_state=0
    )


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("cv", [None, 3])
def test_equals_scikit_learns_stacking(n_classes, cv):
    X, y = table(n_classes)
    ours = SoftStackingClassifier(MEMBERS, cv=cv).fit(X, y)
    members = list(ours.named_estimators_.items())
    theirs = StackingClassifier(
        members,
        GaussianNB() if n_classes == 2 else LogisticRegression(),
        cv=cv or "prefit",
    ).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))


def test_hard_votes_mark_the_predicted_class():
    X, y = table(3)
    y = np.array(["Normal", "DoS", "Worms"])[y]
    stack = SoftStackingClassifier([("svm", LinearSVC())], voting="hard").fit(X, y)
    expected = LinearSVC().fit(X, y).predict(X)[:, None] == stack.classes_
    assert_array_equal(stack.transform(X), expected)
    assert list(stack.get_feature_names_out()) == ["svm_DoS", "svm_Normal", "svm_Worms"]


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_renaming_labels_changes_no_prediction(cv, voting):
    X, y = table()
    options = {"cv": cv, "voting": voting, "random_state": 0}
    expected = SoftStackingClassifier(**options).fit(X, y).predict(X + 0.3)
    for names, benign in [(["normal", "attack"], None), (["ok", "bad"], "ok")]:
        names = np.array(names)
        stack = SoftStackingClassifier(**options, benign_label=benign).fit(X, names[y])
        assert_array_equal(stack.predict(X + 0.3), names[expected])


def test_parallel_fit_equals_serial():
    X, y = table(3)
    serial = SoftStackingClassifier(cv=3, random_state=0).fit(X, y)
    parallel = SoftStackingClassifier(cv=3, n_jobs=2, random_state=0).fit(X, y)
    assert_array_equal(parallel.predict_proba(X + 1), serial.predict_proba(X + 1))


def test_grid_search_tunes_a_default_members_epsilon():
    grid = {"tree__ldafgsmperturber__epsilon": [0.0, 2.0]}
    stack = SoftStackingClassifier(random_state=0)
    search = GridSearchCV(stack, grid, scoring="roc_auc", cv=2, n_jobs=2)
    search.fit(*table())
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    tree = search.best_estimator_.named_estimators_["tree"]
    assert [tree[0].epsilon] == list(search.best_params_.values())


def test_members_can_be_replaced_and_dropped():
    stack = SoftStackingClassifier().set_params(tree="drop", lda=GaussianNB())
    stack.fit(*table())
    assert list(stack.named_estimators_) == ["logistic", "lda"]
    assert isinstance(stack.estimators_[1], GaussianNB)
    assert len(SoftStackingClassifier().fit(*table()).estimators_) == 3


def test_three_levels():
    X, y = table()
    upper = SoftStackingClassifier(MEMBERS, LogisticRegression())
    stack = SoftStackingClassifier(final_estimator=upper, cv=3, random_state=0)
    assert stack.fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.7
    assert stack.final_estimator_.n_features_in_ == 3


def test_members_get_the_frame_as_it_is():
    flows = make_flows(600, random_state=0)
    member = make_pipeline(FlowPreprocessor(), DecisionTreeClassifier())
    stack = SoftStackingClassifier([("tree", member)], cv=2, random_state=0)
    assert stack.fit(flows.data, flows.target).score(flows.data, flows.target) > 0.9


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_a_class_missing_from_a_fold():
    X, y = table()
    y[0] = 2
    stack = SoftStackingClassifier(MEMBERS[:1], cv=3).fit(X, y)
    assert_allclose(stack.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"estimators": []}, "at least one"),
        ({"estimators": [GaussianNB()]}, "pairs"),
        ({"estimators": MEMBERS * 2}, "distinct"),
        ({"estimators": [("svm", LinearSVC())]}, "'svm' has no predict_proba"),
        ({"cv": ShuffleSplit(2, random_state=0)}, "exactly one test fold"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        SoftStackingClassifier(**parameters).fit(*table())


def test_constant_columns():
    X, y = table()
    awkward = np.c_[X, X, np.ones(400)]
    assert SoftStackingClassifier().fit(awkward, y).score(awkward, y) > 0.8
    with pytest.raises(ValueError, match="constant"):
        SoftStackingClassifier().fit(np.ones_like(X), y)


@pytest.mark.parametrize(
    ("pattern", "lowest"), [("unsw_raw_random*", 0.95), ("UNSW_NB15_training*", 0.93)]
)
def test_f1_on_unsw(data_dir, pattern, lowest):
    flows = read_flows(sorted((data_dir / "flows").glob(pattern)))
    X, X_test, y, y_test = train_test_split(
        flows.data, flows.target, test_size=0.3, stratify=flows.target, random_state=0
    )
    model = make_pipeline(FlowPreprocessor(), SoftStackingClassifier(random_state=0))
    assert f1_score(y_test, model.fit(X, y).predict(X_test)) >= lowest


@pytest.mark.parametrize(
    "name", ["UNSW_NB15_training-set.zip", "cicids2017_ml_sample12k.csv"]
)
def test_attack_names_cost_few_false_alarms(data_dir, name):
    flows = read_flows(data_dir / "flows" / name)
    X, X_test, y, y_test = train_test_split(
        flows.data, flows.attack, train_size=8000, test_size=4000, random_state=0
    )
    model = make_pipeline(FlowPreprocessor(), SoftStackingClassifier(random_state=0))
    named = model.fit(X, y).predict(X_test) != "Normal"
    plain = model.fit(X, y != "Normal").predict(X_test)
    benign = y_test == "Normal"
    assert named[benign].mean() < plain[benign].mean() + 0.03
    assert named[~benign].mean() > plain[~benign].mean() - 0.03
