import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from sklearn_advnids import (
    FeatureMeanPerturber,
    FlowPreprocessor,
    LDAFGSMPerturber,
    ThreatModel,
)
from sklearn_advnids.datasets import make_flows

both = pytest.mark.parametrize("Perturber", [LDAFGSMPerturber, FeatureMeanPerturber])


def blobs(seed=0, n_rows=400, share=0.4):
    rng = np.random.default_rng(seed)
    y = (rng.random(n_rows) < share).astype(int)
    X = rng.normal(size=(n_rows, 4)) @ rng.normal(size=(4, 4)) + np.outer(
        y, rng.normal(size=4)
    )
    return X * [1, 10, 1e3, 1e-3] + [0, 5, 1e9, 0], y


@pytest.fixture(scope="module")
def flows():
    bunch = make_flows(1500, random_state=0)
    return bunch.data, bunch.target


def algorithm_1(X, y, epsilon):
    scaler = StandardScaler()
    standard = scaler.fit_transform(X)
    lda = LinearDiscriminantAnalysis().fit(standard, y)
    V = np.array([[-1 if d > 0 else 1] for d in lda.decision_function(standard)])
    return scaler.inverse_transform(standard + epsilon * np.sign(V @ lda.coef_))


def algorithm_2(X, y, features):
    X_adv = X.copy()
    n0, n1 = np.sum(y == 0), np.sum(y == 1)
    for k in features:
        delta = X[y == 0, k].sum() - X[y == 1, k].sum()
        for i in np.flatnonzero(y == 1):
            X_adv[i, k] = X[i, k] * n1 / n0 + delta / n0
    return X_adv


@given(st.integers(0, 1000), st.floats(0.01, 3))
def test_algorithm_1(seed, epsilon):
    X, y = blobs(seed)
    X_adv = LDAFGSMPerturber(epsilon, fraction=1).fit_transform(X, y)
    assert_allclose(X_adv - X, algorithm_1(X, y, epsilon) - X, rtol=1e-5)


def test_algorithm_1_with_constant_and_collinear_columns():
    X, y = blobs(n_rows=5000)
    X = np.c_[X, 2 * X[:, 0], X[:, 0] - X[:, 1]]
    X_adv = LDAFGSMPerturber(fraction=1).fit_transform(np.c_[X, np.full(5000, 0.1)], y)
    assert_allclose(X_adv[:, :-1] - X, algorithm_1(X, y, 0.5) - X, rtol=1e-5)
    assert_array_equal(X_adv[:, -1], 0.1)


@given(st.integers(0, 1000), st.floats(0.1, 0.9))
def test_algorithm_2(seed, share):
    X, y = blobs(seed, share=share)
    X_adv = FeatureMeanPerturber([0, 2], fraction=1).fit_transform(X, y)
    assert_allclose(X_adv, algorithm_2(X, y, [0, 2]), rtol=1e-12, atol=1e-9)


def test_shift_matches_the_mean_and_keeps_the_spread():
    X, y = blobs()
    X_adv = FeatureMeanPerturber([1], "shift", fraction=1).fit_transform(X, y)
    assert X_adv[y == 1, 1].mean() == pytest.approx(X[y == 0, 1].mean())
    assert X_adv[y == 1, 1].std() == pytest.approx(X[y == 1, 1].std())


def test_default_features_are_the_most_informative_allowed():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2000)
    X = rng.normal(size=(2000, 4)) + np.outer(y, [0, 3, 1, 0.3])
    assert FeatureMeanPerturber(n_best=2).fit(X, y).features_.tolist() == [1, 2]
    limited = FeatureMeanPerturber(n_best=2, threat_model=ThreatModel(free=[0, 2, 3]))
    assert limited.fit(X, y).features_.tolist() == [2, 3]


@both
def test_pipeline_trains_on_perturbed_rows_and_predicts_on_untouched(Perturber):
    X, y = blobs()
    pipeline = make_pipeline(
        StandardScaler(), Perturber(random_state=0), LogisticRegression()
    ).fit(X, y)
    standard = StandardScaler().fit_transform(X)
    perturbed = Perturber(random_state=0).fit_transform(standard, y)
    assert (perturbed != standard).any()
    expected = LogisticRegression().fit(perturbed, y).predict_proba(standard)
    assert_allclose(pipeline.predict_proba(X), expected)


@both
@pytest.mark.parametrize(
    ("apply_to", "method", "perturbs"),
    [
        ("auto", "fit", True),
        ("auto", "fit_transform", False),
        ("train", "fit", False),
        ("all", "fit_transform", True),
    ],
)
def test_roles(Perturber, apply_to, method, perturbs):
    X, y = blobs()
    perturber = Perturber(apply_to=apply_to, random_state=0)
    getattr(perturber, method)(X, y)
    assert perturber.apply_to_ == ("all" if perturbs else "train")
    assert (perturber.transform(X) != X).any() == perturbs


@both
def test_fraction_is_a_share_of_all_rows(Perturber):
    X, y = blobs(n_rows=20_000)
    changed = (Perturber(random_state=0).fit_transform(X, y) != X).any(axis=1)
    assert changed.mean() == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize(("fraction", "moved"), [(0.02, 0.2), (0.2, 0.5), (0.8, 0.8)])
def test_rare_attacks_are_not_all_moved(fraction, moved):
    X, y = blobs(n_rows=20_000, share=0.1)
    X_adv = FeatureMeanPerturber(fraction=fraction, random_state=0).fit_transform(X, y)
    assert (X_adv != X).any(axis=1)[y == 1].mean() == pytest.approx(moved, abs=0.04)


@both
def test_a_rows_fate_does_not_depend_on_its_batch(Perturber, flows):
    X, y = flows
    perturber = Perturber(fraction=0.1, random_state=0).fit(X, y)
    whole = perturber.transform(X)
    for rows in (slice(None, None, -3), slice(5, 15)):
        pd.testing.assert_frame_equal(perturber.transform(X[rows]), whole[rows])


@both
def test_perturb_moves_every_malicious_row_towards_benign(Perturber):
    X, y = blobs()
    perturber = Perturber(fraction=0).fit(X, y)
    X_adv = perturber.perturb(X, y)
    assert_array_equal((X_adv != X).any(axis=1), y == 1)
    score = LinearDiscriminantAnalysis().fit(X, y).decision_function
    assert score(X_adv[y == 1]).mean() < score(X[y == 1]).mean()
    assert_array_equal(perturber.perturb(X[y == 1], y[y == 1]), X_adv[y == 1])
    assert_array_equal(perturber.perturb(X, np.array(["Normal", "DoS"])[y]), X_adv)


@both
def test_labels_may_be_renamed(Perturber):
    X, y = blobs()
    expected = Perturber(random_state=0).fit_transform(X, y)
    attacks = np.where(y == 0, "Normal", np.resize(["DoS", "Worms"], len(y)))
    assert_array_equal(Perturber(random_state=0).fit_transform(X, attacks), expected)
    named = Perturber(benign_label=7, random_state=0)
    assert_array_equal(named.fit_transform(X, 7 - y), expected)
    with pytest.warns(UserWarning, match="benign_label"):
        Perturber().fit(X, 7 - y)


@both
@pytest.mark.parametrize("increase_only", [False, True])
def test_threat_model_is_honoured(Perturber, increase_only, flows):
    X, y = flows
    before = X.copy()
    threat_model = ThreatModel.unsw_nb15(increase_only=increase_only)
    X_adv = Perturber(fraction=1, threat_model=threat_model).fit_transform(X, y)
    assert threat_model.is_valid(X, X_adv).all()
    assert (X_adv["sttl"] != X["sttl"]).any()
    assert (X_adv["sttl"] % 1 == 0).all()
    assert (X_adv.select_dtypes("number") >= 0).all(axis=None)
    fixed = ["proto", "service", "state", "response_body_len", "dttl"]
    pd.testing.assert_frame_equal(X_adv[fixed], X[fixed])
    pd.testing.assert_frame_equal(X, before)


@both
def test_every_kind_of_table_gives_the_same_rows(Perturber, flows):
    X, y = flows
    perturber = Perturber(threat_model=ThreatModel.unsw_nb15(), random_state=0)
    expected = perturber.fit_transform(X, y).select_dtypes("number")
    from_polars = perturber.fit_transform(pl.from_pandas(X), y)
    assert_allclose(from_polars[list(expected)].to_numpy(), expected)


@both
def test_threat_model_survives_preprocessing_and_a_grid_search(Perturber, flows):
    pipeline = make_pipeline(
        FlowPreprocessor(),
        Perturber(threat_model=ThreatModel.unsw_nb15(), random_state=0),
        StandardScaler(),
        LogisticRegression(),
    )
    grid = {f"{Perturber.__name__.lower()}__fraction": [0.0, 1.0]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise")
    search.fit(*flows)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.best_estimator_[1].threat_model == ThreatModel.unsw_nb15()


@both
@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler()])
@pytest.mark.parametrize("output", ["default", "pandas"])
def test_threat_model_refuses_scaled_columns(Perturber, scaler, output, flows):
    X, y = flows
    pipeline = make_pipeline(
        FlowPreprocessor(), scaler, Perturber(threat_model=ThreatModel.unsw_nb15())
    )
    with pytest.raises(ValueError, match="before any scaler"):
        pipeline.set_output(transform=output).fit(X, y)


def test_standardized_columns_are_refused_without_integer_rules():
    X, y = blobs()
    perturber = LDAFGSMPerturber(threat_model=ThreatModel(free=[0, 1]))
    with pytest.raises(ValueError, match="mean 0 and variance 1"):
        perturber.fit(StandardScaler().fit_transform(X), y)


@both
def test_non_finite_cells_stay_and_do_not_spread(Perturber):
    X, y = blobs()
    X[::7, 0], X[::11, 1] = np.nan, np.inf
    X_adv = Perturber(fraction=1).fit_transform(X, y)
    assert_array_equal(np.isnan(X_adv), np.isnan(X))
    assert_array_equal(np.isinf(X_adv), np.isinf(X))
    assert (X_adv[y == 1, 2] != X[y == 1, 2]).all()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"features": ["nope"]}, "'nope', which X lacks"),
        ({"features": ["proto"]}, "must be numeric"),
        ({"features": []}, "features is empty"),
        (
            {"features": ["dttl"], "threat_model": ThreatModel.unsw_nb15()},
            "cannot be set",
        ),
    ],
)
def test_bad_features(parameters, message, flows):
    with pytest.raises(ValueError, match=message):
        FeatureMeanPerturber(**parameters).fit(*flows)


@both
def test_one_class(Perturber):
    with pytest.raises(ValueError, match="only one class"):
        Perturber().fit(blobs()[0], np.zeros(400))
