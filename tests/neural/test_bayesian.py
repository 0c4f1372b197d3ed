import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from scipy.special import expit, log_expit
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split
from torch import nn

from sklearn_advnids import HMCBayesianClassifier, NeuralClassifier

needs_hamiltorch = pytest.mark.skipif(
    not find_spec("hamiltorch"), reason="hamiltorch is not installed"
)
QUICK = {"hidden_size": 8, "max_epochs": 5, "n_warmup": 15, "random_state": 0}


@pytest.fixture(scope="module")
def data():
    return make_classification(80, 6, n_informative=4, n_classes=3, random_state=0)


@pytest.mark.parametrize(
    "sampler",
    ["hmc", "nuts", "split", pytest.param("hamiltorch", marks=needs_hamiltorch)],
)
def test_logistic_regression_equals_quadrature(sampler):
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1, size=25)
    y = rng.random(25) < expit(2 * x - 1.5)
    model = HMCBayesianClassifier(
        nn.Linear,
        weights="all",
        sampler=sampler,
        n_samples=1500,
        n_warmup=150,
        n_steps="auto" if sampler == "nuts" else 3,
        n_splits=2 if sampler == "split" else 4,
        prior_center=0.5,
        prior_scale=3.0,
        scaling="none",
        random_state=0,
    ).fit(x[:, None], y)

    # Only the two classes' differences in slope and intercept meet the data.
    trained = np.concatenate([w.ravel() for w in model.state_dict_.values()])
    center = 0.5 * (trained[1::2] - trained[::2])
    variance = 2 * 3.0**2 * np.mean(trained**2)
    axis = np.linspace(-12, 12, 301)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    logits = grid[:, :1] * x + grid[:, 1:]
    log_density = log_expit(np.where(y, logits, -logits)).sum(axis=1)
    density = np.exp(log_density - ((grid - center) ** 2).sum(axis=1) / (2 * variance))
    density /= density.sum()
    covariance = np.cov(grid.T, aweights=density, ddof=0)

    draws = model.draws_[:, 1::2] - model.draws_[:, ::2]
    error = (draws.mean(axis=0) - density @ grid) / np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(error, 0, atol=0.12)
    np.testing.assert_allclose(np.cov(draws.T), covariance, rtol=0.2)
    proba = model.predict_proba(x[:, None])[:, 1]
    np.testing.assert_allclose(proba, density @ expit(logits), atol=0.02)
    assert model.diagnostics_.r_hat < 1.05
    assert model.diagnostics_.ess > 200


@pytest.mark.parametrize("weights", ["last_layer", "all"])
def test_each_draw_predicts_as_a_network_with_its_weights(data, weights):
    X, y = data
    model = HMCBayesianClassifier(weights=weights, n_samples=20, n_chains=2, **QUICK)
    samples = model.fit(X, y).predict_proba_samples(X)
    assert samples.shape == (40, 80, 3)
    np.testing.assert_allclose(model.predict_proba(X), samples.mean(axis=0))
    top = np.sort(samples, axis=2)
    np.testing.assert_allclose(model.certainty_samples(X), top[..., -1] - top[..., -2])

    plain = NeuralClassifier(hidden_size=8, max_epochs=5, random_state=0).fit(X, y)
    np.testing.assert_equal(plain.state_dict_, model.state_dict_)
    sampled = list(plain.state_dict_.values())[0 if weights == "all" else -2 :]
    for index in (0, 39):
        pieces = np.split(model.draws_[index], np.cumsum([w.size for w in sampled]))
        for values, piece in zip(sampled, pieces, strict=False):
            values.flat = piece
        np.testing.assert_allclose(samples[index], plain.predict_proba(X))


def test_thinning_and_step_counts(data):
    options = {**QUICK, "sampler": "hmc", "n_steps": 4, "step_size": 0.2}
    every = HMCBayesianClassifier(n_samples=12, **options).fit(*data)
    thinned = HMCBayesianClassifier(n_samples=4, thin=3, **options).fit(*data)
    np.testing.assert_array_equal(thinned.draws_, every.draws_[2::3])
    assert thinned.diagnostics_.n_leapfrog_steps == (15 + 12) * 4
    assert thinned.diagnostics_.step_size == 0.2


@pytest.mark.parametrize("weights", ["last_layer", "all"])
def test_parallel_chains_equal_serial_ones(weights):
    data = make_classification(5000, 500, random_state=0)  # large enough for threads
    model = HMCBayesianClassifier(weights=weights, n_samples=5, n_chains=2, **QUICK)
    serial = model.fit(*data).draws_
    assert not np.array_equal(serial[:5], serial[5:])
    np.testing.assert_array_equal(model.set_params(n_jobs=2).fit(*data).draws_, serial)


def test_grid_search(data):
    model = HMCBayesianClassifier(n_samples=5, **QUICK)
    grid = {"prior_scale": [0.01, 3.0]}
    search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=2, n_jobs=2)
    first, second = search.fit(*data).cv_results_["mean_test_score"]
    assert abs(first - second) > 1e-3


@pytest.mark.parametrize(
    "params",
    [
        {"n_steps": 3},
        {"max_tree_depth": 3, "weights": "all"},
        {"n_splits": 2},
        {"target_acceptance": 0.9, "step_size": 0.2},
    ],
)
def test_a_parameter_that_the_sampler_does_not_use_warns(data, params):
    with pytest.warns(UserWarning, match=f"{next(iter(params))}=.* has no effect"):
        HMCBayesianClassifier(n_samples=5, **QUICK, **params).fit(*data)


def test_a_stuck_chain_warns(data):
    with pytest.warns(ConvergenceWarning, match="stuck"):
        model = HMCBayesianClassifier(step_size=500.0, n_samples=8, **QUICK).fit(*data)
    assert model.diagnostics_.n_divergences == 8
    assert model.diagnostics_.r_hat == np.inf


def test_chains_that_disagree_warn(data):
    options = {**QUICK, "sampler": "hmc", "n_steps": 1, "step_size": 1e-3}
    with pytest.warns(ConvergenceWarning, match="worst R-hat"):
        model = HMCBayesianClassifier(n_chains=2, **options).fit(*data)
    # They barely move, so what they disagree on is where they started.
    first, second = model.draws_.reshape(2, 100, -1)
    assert (
        np.abs(first[0] - second[0]).mean() > 10 * np.abs(first[0] - first[-1]).mean()
    )


def test_draws_that_cannot_fit_are_refused_before_training():
    model = HMCBayesianClassifier(
        "cnn1d-paper", weights="all", n_samples=10**6, max_epochs=10**6
    )
    with pytest.raises(ValueError, match=r"GB of memory.*Lower n_samples"):
        model.fit(np.zeros((4, 1500)), [0, 1, 0, 1])


def test_last_layer_must_be_dense(data):
    def squashed(n_features, n_classes):
        return nn.Sequential(nn.Linear(n_features, n_classes), nn.Tanh())

    with pytest.raises(ValueError, match="or set weights='all'"):
        HMCBayesianClassifier(squashed).fit(*data)


def test_missing_hamiltorch_says_how_to_install_it(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "hamiltorch", None)
    with pytest.raises(ImportError, match=r"pip install git\+"):
        HMCBayesianClassifier(sampler="hamiltorch").fit(*data)


@needs_hamiltorch
def test_hamiltorch_leaves_the_global_generators_alone():
    program = """
import random, numpy as np, torch
from sklearn_advnids import HMCBayesianClassifier
def draw(between):
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    between()
    return random.random(), np.random.random(), torch.rand(1).item()
model = HMCBayesianClassifier(sampler="hamiltorch", n_samples=20, random_state=0)
fit = lambda: model.fit(np.eye(4), [0, 1, 0, 1]).draws_
assert draw(fit) == draw(list)
assert np.array_equal(model.draws_, fit())
"""
    done = subprocess.run(
        [sys.executable, "-c", program],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        check=True,
    )
    assert done.stdout == b""


@pytest.mark.parametrize("weights", ["last_layer", "all"])
def test_converges_and_lowers_log_loss_on_real_payloads(data_dir, weights):
    with np.load(data_dir / "payloads" / "cicids2017.npz") as packets:
        X, y = packets["X"], packets["y"]
    X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=1)
    plain = NeuralClassifier(random_state=0).fit(X, y)
    model = HMCBayesianClassifier(weights=weights, n_chains=2, random_state=0)
    found = model.fit(X, y).diagnostics_
    assert found.r_hat <= 1.1
    assert found.n_leapfrog_steps / found.median_ess < 20
    assert model.score(X_test, y_test) > plain.score(X_test, y_test) - 0.02
    losses = [log_loss(y_test, m.predict_proba(X_test)) for m in (model, plain)]
    assert losses[0] < losses[1]


class Tempered(nn.Linear):
    def __init__(self, n_features, n_classes):
        super().__init__(n_features, n_classes)
        self.temperature = nn.Parameter(torch.tensor(1.0))

    def forward(self, x):
        return super().forward(x) / self.temperature


def test_a_parameter_may_be_a_single_number():
    X = np.random.default_rng(0).normal(size=(40, 3))
    model = HMCBayesianClassifier(
        Tempered, weights="all", n_samples=10, max_epochs=5, random_state=0
    ).fit(X, X[:, 0] > 0)
    assert model.state_dict_["temperature"] != 1
    assert model.draws_[:, -1].std() > 0
    assert model.predict_proba_samples(X).shape == (10, 40, 2)


class Cosine(nn.Linear):
    def forward(self, x):
        return 10 * nn.functional.normalize(x) @ nn.functional.normalize(self.weight).T


def normalized(n_features, n_classes):
    return nn.utils.parametrizations.weight_norm(nn.Linear(n_features, n_classes))


@pytest.mark.parametrize("head", [Tempered, Cosine, normalized])
def test_a_last_layer_that_is_not_plainly_linear_is_refused(head):
    model = HMCBayesianClassifier(
        lambda n, k: nn.Sequential(nn.Linear(n, 4), head(4, k))
    )
    with pytest.raises(ValueError, match="set weights='all'"):
        model.fit(np.eye(4), [0, 1, 0, 1])
