import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_advnids import (
    EvasionSearch,
    FlowPreprocessor,
    HostContext,
    NeuralClassifier,
    RobustFlowClassifier,
    SoftStackingClassifier,
    ThreatModel,
)
from sklearn_advnids._table._cells import Table
from sklearn_advnids.adversarial._attacks import Attempts
from sklearn_advnids.adversarial._rules import Rules
from sklearn_advnids.datasets import make_flows, read_flows
from sklearn_advnids.metrics._detector import Detector

UNSW = ThreatModel.unsw_nb15()
METHODS = ["query", "pgd", "cw"]


@pytest.fixture(scope="module")
def flows():
    return make_flows(1500, random_state=0), make_flows(150, random_state=1)


@pytest.fixture(scope="module")
def linear(flows):
    model = make_pipeline(FlowPreprocessor(), StandardScaler(), LogisticRegression())
    return model.fit(flows[0].data, flows[0].target)


def numeric_table(n_classes=2):
    return make_classification(
        200, 5, n_informative=4, n_redundant=0, n_classes=n_classes, random_state=0
    )


class Counting:
    """A detector that counts the rows it is shown, by their first column."""

    def __init__(self, model):
        self.model, self.classes_, self.shown = model, model.classes_, []

    def predict(self, X):
        self.shown += X[:, 0].tolist()
        return self.model.predict(X)

    def predict_proba(self, X):
        self.shown += X[:, 0].tolist()
        return self.model.predict_proba(X)


@settings(max_examples=12)
@given(st.sampled_from(METHODS), st.booleans(), st.integers(1, 25), st.integers(0, 99))
def test_every_row_returned_is_valid(flows, linear, method, additive, budget, seed):
    X, y = flows[1].data, flows[1].target
    holes = np.random.default_rng(seed).random(len(X)) < 0.2
    X = X.assign(dur=X["dur"].mask(holes), sjit=X["sjit"].mask(holes[::-1], np.inf))
    before = X.copy()
    threat_model = ThreatModel.unsw_nb15(increase_only=additive)
    search = EvasionSearch(
        linear, threat_model, budget, method=method, random_state=seed
    )
    result = search.search(X, y)
    assert threat_model.is_valid(X, result.data).all()
    assert_array_equal(result.evaded, (linear.predict(result.data) == 0) & (y == 1))
    assert (result.n_queries[result.evaded] <= budget).all()
    untouched = (y == 0) | (linear.predict(X) == 0)
    pd.testing.assert_frame_equal(result.data[untouched], X[untouched])
    pd.testing.assert_frame_equal(X, before)


@pytest.mark.parametrize("budget", [1, 2, 5, 40, 333])
def test_budget_is_kept(budget):
    X, y = numeric_table()
    model = Counting(DecisionTreeClassifier(random_state=0).fit(X, y))
    EvasionSearch(model, ThreatModel(free=[4]), budget, random_state=0).perturb(X, y)
    assert budget - 2 < pd.Series(model.shown).value_counts().max() <= budget


@pytest.mark.parametrize("with_benign", [True, False])
def test_finds_what_exhaustive_search_finds(with_benign):
    rng = np.random.default_rng(0)
    X = rng.integers(8, size=(600, 4)).astype(float)
    y = (X @ [1, 1, 1.5, 1.5] + rng.normal(size=600) > 12).astype(int)
    tree = DecisionTreeClassifier(random_state=0).fit(X, y)
    threat_model = ThreatModel(
        [0], [1], integer=[0, 1], bounds=dict.fromkeys([0, 1], (0, 7))
    )
    possible = np.zeros(600, dtype=bool)
    for a, b in np.ndindex(8, 8):
        moved = np.c_[np.full(600, a), np.maximum(X[:, 1], b), X[:, 2:]]
        possible |= tree.predict(moved) == 0
    rows = np.full(600, True) if with_benign else y == 1
    search = EvasionSearch(tree, threat_model, 1000, random_state=0)
    assert 0 < possible[y == 1].mean() < 1
    assert_array_equal(
        search.search(X[rows], y[rows]).evaded, (possible & (y == 1))[rows]
    )


def test_greedy_search_reaches_what_mimicry_cannot():
    """Each column must move to a corner where no benign row lies."""
    X = np.random.default_rng(0).uniform(0.4, 0.6, size=(20, 12))
    model = LogisticRegression().fit(X, np.arange(20) % 2)
    model.coef_[:], model.intercept_[:] = np.resize([1, -1], 12), 5.5
    threat_model = ThreatModel(range(12), bounds=dict.fromkeys(range(12), (0, 1)))
    search = EvasionSearch(model, threat_model, 1000, reference=X, random_state=0)
    assert search.search(X).evaded.all()


def test_reference_rows_are_imitated():
    X = np.c_[np.r_[np.full(20, 1234.5), np.linspace(1234.4, 1234.49, 20), [1234.51]]]
    y = (X[:, 0] != 1234.5).astype(int)
    tree = DecisionTreeClassifier().fit(X, y)
    options = {"n_queries": 30, "random_state": 0}
    blind = EvasionSearch(tree, ThreatModel([0]), **options)
    informed = EvasionSearch(tree, ThreatModel([0]), reference=X[:20], **options)
    assert informed.search(X[20:]).evaded.all()
    assert not blind.search(X[20:]).evaded.all()


@pytest.mark.parametrize("library", [pd, pl])
def test_nominal_columns_and_dtypes(library):
    X = library.DataFrame({"service": ["dns", "ssh", None] * 9, "ttl": range(27)})
    y = np.resize([0, 1, 1], 27)
    model = make_pipeline(FlowPreprocessor(), LogisticRegression()).fit(X, y)
    threat_model = ThreatModel(
        ["service", "ttl"], integer="ttl", bounds={"ttl": (0, 30)}
    )
    X_adv = EvasionSearch(model, threat_model, random_state=0).perturb(X, y)
    assert list(X_adv["service"]) == ["dns"] * 27
    assert list(X_adv.dtypes) == list(X.dtypes)


@pytest.mark.parametrize(
    "model",
    [
        LinearSVC(),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.01),
        GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": [3]}, cv=2),
    ],
)
def test_any_classifier_and_any_labels(model):
    X, y = numeric_table()
    y = np.array(["Normal", "Worms"])[y]
    model = clone(model).fit(X, y)
    X_adv = EvasionSearch(model, ThreatModel(range(5)), random_state=0).perturb(X, y)
    assert set(model.predict(X_adv[y == "Worms"])) == {"Normal"}


def test_seed_fixes_the_result_and_budgets_nest(flows, linear):
    X, y = flows[1].data, flows[1].target
    short, again, long = (
        EvasionSearch(linear, UNSW, budget, random_state=0).search(X, y)
        for budget in (10, 10, 100)
    )
    pd.testing.assert_frame_equal(short.data, again.data)
    assert_array_equal(short.evaded, long.n_queries <= 10)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_gradient_equals_differences_of_the_whole_model(n_classes):
    X, y = numeric_table(n_classes)
    X = pd.DataFrame(np.exp(X / 3), columns=list("abcde")).eval("e = a / b")
    X["kind"] = np.resize(["p", "q", "r"], len(X))
    front = make_column_transformer(
        (OneHotEncoder(), ["kind"]), remainder=make_pipeline(StandardScaler(), PCA())
    )
    model = make_pipeline(front, make_pipeline(LogisticRegression())).fit(X, y)
    table, rows = Table.read(X), np.arange(len(X))
    rules = Rules(ThreatModel(["a", "c"], derived={"e": "a / b"}), table)
    target = Attempts(Detector(FrozenEstimator(model)), table, rows, rules)

    def log_odds(X):
        benign = model.predict_proba(X.eval("e = a / b"))[:, 0]
        return np.log(benign / (1 - benign))

    expected = [
        (log_odds(X.assign(**{name: X[name] + 1e-7})) - log_odds(X)) / 1e-7
        for name in "ac"
    ]
    gradient = target.gradient(rows, target.original, np.ones(2))
    assert_allclose(gradient.T, expected, atol=1e-4)


def test_carlini_wagner_finds_the_nearest_evasion_of_a_linear_model():
    X, y = numeric_table()
    model = LogisticRegression().fit(X, y)
    search = EvasionSearch(model, ThreatModel([0, 1, 3]), 400, method="cw")
    result = search.search(X, y)
    pull = np.linalg.norm((model.coef_[0] * X.std(axis=0))[[0, 1, 3]])
    nearest = model.decision_function(X).clip(0) / pull
    assert result.evaded[y == 1].all()
    assert_allclose(result.distance[y == 1], nearest[y == 1], rtol=0.02)


@pytest.mark.parametrize("method", ["pgd", "cw"])
def test_gradient_attacks_on_our_network(flows, method):
    model = make_pipeline(FlowPreprocessor(), NeuralClassifier(random_state=0))
    model.fit(flows[0].data[:500], flows[0].attack[:500])
    X, y = flows[1].data, flows[1].target
    X_adv = EvasionSearch(model, UNSW, 40, method=method, random_state=0).perturb(X, y)
    assert np.mean(model.predict(X[y == 1]) != "Normal") > 0.5
    assert np.mean(model.predict(X_adv[y == 1]) != "Normal") < 0.05


def test_errors_name_the_cause():
    X, y = numeric_table()
    tree, threat_model = DecisionTreeClassifier().fit(X, y), ThreatModel([0])
    with pytest.raises(ValueError, match="input_gradient"):
        EvasionSearch(tree, threat_model, method="pgd").perturb(X, y)
    with pytest.raises(NotFittedError):
        EvasionSearch(clone(tree), threat_model).perturb(X, y)
    with pytest.raises(TypeError, match="fitted classifier"):
        EvasionSearch(None, threat_model).perturb(X, y)
    with pytest.raises(ValueError, match="'n_queries' parameter of EvasionSearch"):
        EvasionSearch(tree, threat_model, 0)
    with pytest.raises(ValueError, match="no row as malicious"):
        EvasionSearch(tree, threat_model).perturb(X, 0 * y)
    with pytest.raises(ValueError, match="no column names"):
        EvasionSearch(tree, UNSW).perturb(X, y)


@pytest.mark.parametrize("verbose", [False, True])
def test_progress(capsys, verbose):
    X, y = numeric_table()
    tree = DecisionTreeClassifier().fit(X, y)
    EvasionSearch(tree, ThreatModel([0]), 20, verbose=verbose).perturb(X, y)
    assert bool(capsys.readouterr().err) == verbose


def test_evades_a_tree_on_unsw(data_dir):
    flows = read_flows(data_dir / "flows" / "UNSW_NB15_training-set.zip")
    X, y = flows.data, flows.target
    tree = make_pipeline(FlowPreprocessor(), DecisionTreeClassifier(random_state=0))
    tree.fit(X[::4], y[::4])
    result = EvasionSearch(tree, UNSW, random_state=0).search(X[y == 1][1::20])
    assert result.evaded.mean() >= 0.99


@pytest.mark.parametrize("labels", [[0, 1], [1, -1], ["Normal", "Worms"]])
def test_a_detector_that_predicts_plus_and_minus_one(labels):
    """Half of the attacks are strange only in the column that the attacker sets."""
    rng = np.random.default_rng(0)
    forest = IsolationForest(n_estimators=20, contamination=0.1, random_state=0)
    forest.fit(rng.normal(size=(500, 3)))
    X = np.vstack([np.zeros((10, 3)), [[6, 0, 0], [6, 6, 6]] * 10])
    X += rng.normal(0, 0.1, X.shape)
    y = np.repeat(labels, [10, 20])
    result = EvasionSearch(forest, ThreatModel([0]), 40, random_state=0).search(X, y)
    assert (forest.predict(X[10:]) == -1).all()
    assert result.evaded.tolist() == [False] * 10 + [True, False] * 10
    assert_array_equal(forest.predict(result.data[10:]) == 1, result.evaded[10:])


def test_unlabelled_rows_are_neither_attacked_nor_imitated():
    X = np.c_[np.r_[np.full(20, 1234.5), np.linspace(1234.4, 1234.49, 20), [1234.51]]]
    y = (X[:, 0] != 1234.5).astype(float)
    tree = DecisionTreeClassifier().fit(X, y)
    y[:25] = np.nan
    result = EvasionSearch(tree, ThreatModel([0]), 30, random_state=0).search(X, y)
    assert_array_equal(result.data[:25], X[:25])
    assert not result.evaded[:25].any()
    assert not result.evaded[25:].all()


def test_flows_keep_their_host_context(flows):
    X, y = flows[1].data.join(flows[1].edges), flows[1].target
    model = make_pipeline(HostContext(), FlowPreprocessor(), DecisionTreeClassifier())
    model.fit(flows[0].data.join(flows[0].edges), flows[0].target)
    result = EvasionSearch(model, UNSW, 30, random_state=0).search(X, y)
    assert (result.n_queries[result.evaded] > 1).any()
    assert UNSW.is_valid(X, result.data).all()
    context = model[0].transform(X).assign(**result.data[flows[1].data.columns])
    assert_array_equal(result.evaded, (model[1:].predict(context) == 0) & (y == 1))


@pytest.mark.parametrize("library", [pd, pl])
def test_the_shortcut_into_our_detector_agrees_with_predict(flows, library):
    model = RobustFlowClassifier(None, UNSW, random_state=0)
    model.fit(flows[0].data, flows[0].attack)
    X, y = flows[1].data, flows[1].target
    X = X.assign(state=X["state"].str.lower().shift(), sbytes=X["sbytes"].shift(-3))
    X = X if library is pd else pl.from_pandas(X)
    result = EvasionSearch(model, n_queries=40, random_state=0).search(X, y)
    assert (result.n_queries[result.evaded] > 1).any()
    passed = model.predict(result.data) == "Normal"
    assert_array_equal(result.evaded, passed & (y == 1))


def test_parameters():
    tree = DecisionTreeClassifier().fit(*numeric_table())
    search = EvasionSearch(tree, UNSW)
    twin = clone(search).set_params(n_queries=7)
    assert twin.get_params() == search.get_params() | {"n_queries": 7}
    assert search.n_queries == 200
    with pytest.raises(ValueError, match="Invalid parameters"):
        search.set_params(budget=7)
    with pytest.raises(ValueError, match="'n_queries' parameter"):
        search.set_params(n_queries=0)


class Whole(Pipeline):
    """A Pipeline that the search must ask through its public methods."""


@pytest.mark.parametrize("sparse", [False, True])
def test_sharing_a_pipelines_features_changes_no_result(flows, sparse):
    train, test = flows
    steps = FlowPreprocessor(), SoftStackingClassifier(random_state=0)
    if sparse:
        encoder = OneHotEncoder(handle_unknown="ignore")
        steps = make_column_transformer(
            (encoder, ["proto", "sttl"]), sparse_threshold=1
        )
        steps = steps, LogisticRegression()
    model = make_pipeline(*steps).fit(train.data, train.target)
    shared, whole = (
        EvasionSearch(detector, UNSW, 20, random_state=0).search(test.data, test.target)
        for detector in (model, Whole(model.steps))
    )
    assert (shared.n_queries[shared.evaded] > 1).any()
    assert_array_equal(shared.n_queries, whole.n_queries)
    pd.testing.assert_frame_equal(shared.data, whole.data)
