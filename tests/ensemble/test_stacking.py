import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, ShuffleSplit, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import estimator_html_repr

from sklearn_advnids import FlowPreprocessor, SoftStackingClassifier
from sklearn_advnids.datasets import make_flows, read_flows
from sklearn_advnids.metrics import detection_scorer, nids_scorers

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
@pytest.mark.parametrize("passthrough", [False, True])
def test_equals_scikit_learns_stacking(n_classes, cv, passthrough):
    X, y = table(n_classes)
    final = LogisticRegression() if passthrough else None
    ours = SoftStackingClassifier(MEMBERS, final, cv=cv, passthrough=passthrough)
    ours.fit(X, y)
    members = list(ours.named_estimators_.items())
    theirs = StackingClassifier(
        members, cv=cv or "prefit", passthrough=passthrough
    ).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))


def test_the_default_probabilities_rank_the_rows():
    train, test = make_flows(3000, random_state=0), make_flows(3000, random_state=1)
    model = make_pipeline(FlowPreprocessor(), SoftStackingClassifier(random_state=0))
    model.fit(train.data, train.target)
    proba = model.predict_proba(test.data)
    assert np.all((proba > 1e-9) & (proba < 1 - 1e-9))
    assert detection_scorer(0.001)(model, test.data, test.target) > 0.3


@pytest.mark.parametrize("routing", [False, True])
def test_whole_weights_equal_repeated_rows(routing):
    X, y = table(3)
    weights = np.random.default_rng(0).integers(4, size=400)
    logistic = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-9))
    members = [("takes weights", logistic), ("does not", LinearDiscriminantAnalysis())]
    stack = SoftStackingClassifier(members, GaussianNB(), random_state=0)
    expected = clone(stack).fit(X.repeat(weights, axis=0), y.repeat(weights))
    with config_context(enable_metadata_routing=routing):
        stack.fit(X, y, sample_weight=weights)
    assert_allclose(stack.predict_proba(X), expected.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_resampling_follows_weights_of_any_size(scale):
    X, y = table()
    weights = scale * np.where(y == 1, 0.9, 0.1)
    stack = SoftStackingClassifier(MEMBERS[1:], random_state=0)
    priors = stack.fit(X, y, sample_weight=weights).estimators_[0].priors_
    assert_allclose(priors, [0.1, 0.9], atol=0.03)


def test_a_member_may_decline_the_weights():
    X, y = table()
    with config_context(enable_metadata_routing=True):
        member = GaussianNB().set_fit_request(sample_weight=False)
        stack = SoftStackingClassifier([("nb", member)])
        stack.fit(X, y, sample_weight=1 + 5 * y)
    assert_array_equal(stack.estimators_[0].class_count_, np.bincount(y))


@pytest.mark.parametrize("routing", [False, True])
def test_a_weighted_search_of_the_default_stack(routing):
    X, y = table()
    grid = {"final_estimator__class_weight": [None, "balanced"]}
    stack = SoftStackingClassifier(random_state=0)
    search = GridSearchCV(stack, grid, scoring=nids_scorers(), refit="competence", cv=2)
    with config_context(enable_metadata_routing=routing):
        search.fit(X, y, sample_weight=1 + 2 * y)
    assert len(set(search.cv_results_["mean_test_competence"])) == 2
    assert search.best_estimator_.estimators_[2][-1].priors_[1] > 0.7


@pytest.mark.parametrize("routing", [False, True])
def test_groups_stay_whole_in_the_folds(routing):
    X, y = (part.repeat(3, axis=0) for part in table())
    y = np.random.default_rng(0).integers(2, size=400).repeat(3)  # only memory helps
    stack = SoftStackingClassifier([("nearest", KNeighborsClassifier(1))], cv=3)
    order = np.random.default_rng(0).permutation(1200)
    with config_context(enable_metadata_routing=routing):
        leaky = clone(stack).fit(X[order], y[order])
        stack.fit(X[order], y[order], groups=order // 3)
    assert abs(stack.final_estimator_.coef_.item()) < 1 < leaky.final_estimator_.coef_


def test_bad_fit_parameters():
    X, y = table()
    for params, error, message in [
        ({"weights": y}, TypeError, "not {'weights'}"),
        ({"sample_weight": y}, ValueError, "two classes"),
        ({"sample_weight": y - 0.5}, ValueError, "Negative"),
        ({"groups": y[1:]}, ValueError, "399 entries"),
    ]:
        with pytest.raises(error, match=message):
            SoftStackingClassifier().fit(X, y, **params)


def test_passthrough_names_and_scales_the_columns():
    X, y = table()
    X = pd.DataFrame(X * 1e6).add_prefix("c")
    stack = SoftStackingClassifier(MEMBERS, passthrough=True)
    stack.set_params(final_estimator__max_iter=222).set_output(transform="pandas")
    out = stack.fit(X, y).transform(X)
    assert list(out) == ["tree_1", "lda_1", *X]
    assert_array_equal(out[X.columns], X)
    assert stack.final_estimator_[-1].max_iter == 222
    assert stack.score(X, y) > 0.8


def test_the_notebook_diagram_shows_the_members():
    html = estimator_html_repr(SoftStackingClassifier().set_params(lda="drop"))
    assert "<label>tree</label>" in html
    assert "<label>final_estimator</label>" in html
    assert "<label>lda</label>" not in html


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
