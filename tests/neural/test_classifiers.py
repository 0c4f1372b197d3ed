"""What both classifiers promise."""

import copy
import gc
import os
import pickle
import random
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch
from torch import nn

from sklearn_advnids import HMCBayesianClassifier, NeuralClassifier
from sklearn_advnids.datasets import make_flows, make_payloads
from sklearn_advnids.neural._architectures import initialize, outline
from sklearn_advnids.neural._inputs import Inputs
from sklearn_advnids.neural._training import Batches, train

SHORT = {"n_samples": 6, "n_warmup": 12}
KINDS = {
    "deterministic": NeuralClassifier,
    "last_layer": partial(HMCBayesianClassifier, max_tree_depth=3, **SHORT),
    "all": partial(HMCBayesianClassifier, weights="all", n_steps=3, **SHORT),
}


def own_module(n_features, n_classes):
    return nn.Sequential(
        nn.Linear(n_features, 12),
        nn.BatchNorm1d(12),
        nn.Tanh(),
        nn.Dropout(0.2),
        nn.Linear(12, n_classes, bias=False),
    )


@pytest.fixture(scope="module")
def packets():
    bunch = make_payloads(120, random_state=0)
    return bunch.data[:, :200], bunch.target


@pytest.fixture(params=KINDS)
def make(request):
    def make(architecture="fcnn", **params):
        small = {"hidden_size": 16} if isinstance(architecture, str) else {}
        params = small | {"max_epochs": 3, "random_state": 0} | params
        return KINDS[request.param](architecture, **params)

    return make


def global_states():
    numpy_state = np.random.get_state()  # noqa: NPY002
    return pickle.dumps(
        (random.getstate(), numpy_state, torch.get_rng_state().tolist())
    )


@pytest.mark.parametrize("architecture", ["fcnn", "cnn1d", own_module])
def test_repeatable_and_independent_of_the_batch(make, architecture, packets, capsys):
    X, y = packets
    before = global_states()
    model = make(architecture).fit(X, y)
    proba = model.predict_proba(X)
    assert global_states() == before
    assert capsys.readouterr() == ("", "")
    np.testing.assert_array_equal(make(architecture).fit(X, y).predict_proba(X), proba)
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(model.predict_proba, X[:8, None]))
    np.testing.assert_allclose(np.vstack(alone), proba[:8], atol=1e-13)
    top = np.sort(proba, axis=1)
    np.testing.assert_allclose(model.certainty(X), top[:, -1] - top[:, -2])


def test_predictions_follow_the_fitted_state(make, packets):
    X, y = packets
    model = make().fit(X, y)
    seen = [model.predict_proba(X)]
    changes = [lambda: model.state_dict_["layers.0.bias"].fill(1)]
    if hasattr(model, "draws_"):
        changes.append(lambda: setattr(model, "draws_", -model.draws_))
    changes.append(lambda: model.fit(X[:80], y[:80]))
    for change in changes:
        change()
        seen.append(model.predict_proba(X))
        np.testing.assert_array_equal(seen[-1], copy.copy(model).predict_proba(X))
    assert not np.allclose(seen[-1], seen[-2])


def test_a_model_that_has_predicted_is_freed(make, packets):
    model = make().fit(*packets)
    model.predict(packets[0])
    weak = weakref.ref(model), weakref.ref(model._network())
    del model
    gc.collect()
    assert [ref() for ref in weak] == [None, None]


def test_containers_and_row_order_do_not_matter(make, packets):
    X, y = packets
    expected = make().fit(X, y).predict_proba(X)
    for table in (X.astype(float), pd.DataFrame(X), pl.DataFrame(X)):
        found = make().fit(table[::-1], y[::-1]).predict_proba(table)
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("scaling", ["auto", "standard"])
@pytest.mark.parametrize("architecture", ["fcnn", own_module])
def test_input_gradient_equals_finite_differences(make, architecture, scaling, packets):
    X, y = packets
    model = make(architecture, scaling=scaling).fit(X, y)
    rows = X[:5] + 0.25
    model = copy.copy(model)
    with torch.inference_mode():
        model.predict(rows)  # which must not spoil the network that is kept
    direction = 1e-5 * np.random.default_rng(0).normal(size=rows.shape)
    ahead, behind = (
        model.predict_proba(rows + d)[:, 1] for d in (direction, -direction)
    )
    change = np.log(ahead / (1 - ahead) * (1 - behind) / behind) / 2
    found = (model.input_gradient(rows, 1) * direction).sum(axis=1)
    np.testing.assert_allclose(found, change, rtol=1e-4)


def test_hidden_activations_lead_to_the_probabilities(packets):
    X, y = packets
    model = NeuralClassifier(hidden_size=16, max_epochs=2).fit(X, y)
    layers = model.hidden_activations(X)
    assert [layer.shape for layer in layers] == [(120, 16), (120, 8), (120, 8)]
    weight, bias = list(model.state_dict_.values())[-2:]
    odds = np.exp(layers[-1] @ weight.T + bias)
    expected = odds / odds.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict_proba(X), expected)


def test_unscaled_flow_columns_are_learned():
    flows = make_flows(3000, random_state=0)
    X, y = flows.data.select_dtypes("number"), flows.target
    model = NeuralClassifier(max_epochs=15, random_state=0).fit(X[::2], y[::2])
    majority = np.bincount(y[1::2]).max() / len(y[1::2])
    assert 1 - model.score(X[1::2], y[1::2]) < (1 - majority) / 2


class Bytes(nn.Module):
    """Reads its input in one of several ways."""

    def __init__(self, way, n_features, n_classes):
        super().__init__()
        self.way, self.embed = way, nn.Embedding(256, 2)
        self.output = nn.Linear(2 * n_features, n_classes)

    def forward(self, x):
        if self.way == "functional":
            h = nn.functional.embedding(x.round().long(), self.embed.weight)
        elif self.way == "mixed":
            h = self.embed(x.long()) + x[..., None] / 255
        elif self.way == "scales back":
            h = self.embed((255 * x).round().long())
        elif self.way == "positions":
            h = self.embed(torch.arange(x.shape[1])) * x[..., None]
        else:
            h = self.embed(x if self.way == "floats" else x.long())
        return self.output(h.flatten(1))


@pytest.mark.parametrize(
    ("way", "scale"),
    [
        ("long", 1),
        ("floats", 1),
        ("functional", 1),
        ("mixed", 1),
        ("scales back", 255),
        ("positions", 255),
    ],
)
def test_an_embedding_of_bytes_is_given_the_bytes(way, scale):
    X = np.random.default_rng(0).choice([10, 11, 12, 255], size=(200, 2))
    y = X[:, 0] == 11
    model = NeuralClassifier(partial(Bytes, way), learning_rate=0.1, random_state=0)
    assert (model.fit(X, y).scale_ == scale).all()
    assert way == "positions" or model.score(X, y) == 1


def test_an_embedding_can_be_sampled_but_has_no_input_gradient(make, packets):
    model = make(partial(Bytes, "floats")).fit(packets[0][:, :20], packets[1])
    assert np.ptp(model.predict_proba(packets[0][:, :20]), axis=0).min() > 0.01
    with pytest.raises(ValueError, match="integer inputs"):
        model.input_gradient(packets[0][:, :20], 0)


def test_hidden_size_is_used_or_warned_of(packets):
    for architecture in ("fcnn", "cnn1d", "cnn1d-paper"):
        model = NeuralClassifier(architecture, hidden_size=7, max_epochs=1)
        layers = model.fit(*packets).hidden_activations(packets[0][:1])
        assert (1, 7) in [layer.shape for layer in layers]
    with pytest.warns(UserWarning, match="hidden_size=7 has no effect"):
        model.set_params(architecture=own_module).fit(*packets)


def test_class_weight_multiplies_sample_weight(make):
    X = np.random.default_rng(0).normal(size=(60, 3))
    y, weights = np.array(["a", "b", "b"] * 20), np.tile([1.0, 1, 2], 20)
    for given, (a, b) in (({"a": 4}, (4, 1)), ("balanced", (2, 2 / 3))):
        found = make(class_weight=given).fit(X, y, weights)
        expected = make().fit(X, y, weights * np.where(y == "a", a, b))
        np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X))
    assert weights.sum() == 80
    with pytest.raises(ValueError, match="must not be negative"):
        make(class_weight={"a": -1}).fit(X, y)


def test_the_papers_cnn_trains(packets):
    X, y = packets
    model = NeuralClassifier("cnn1d-paper", max_epochs=8, batch_size=32, random_state=0)
    losses = model.fit(X[:, :32], y).loss_curve_
    assert losses[-1] < losses[0]


def test_an_epoch_holds_each_row_as_often_as_its_count():
    counts = np.array([[3.0, 0], [1, 2], [0, 1]])
    inputs = Inputs.of(np.arange(3)[:, None], (None, np.ones(1)), False)
    seen = np.zeros_like(counts)
    for rows, labels in Batches(inputs, counts, batch_size=2, seed=0):
        np.add.at(seen, (rows, labels), 1)
    np.testing.assert_array_equal(seen, counts)


@pytest.mark.parametrize("hidden_size", [8, 512])  # the wide one is cut into blocks
def test_the_fcnn_trains_as_autograd_would_train_it(hidden_size):
    bunch = make_payloads(256, random_state=0)
    counts = (bunch.target[:, None] == np.unique(bunch.target)).astype(float)
    inputs = Inputs.of(bunch.data, (None, np.full(1500, 255.0)), trim=True)
    ours = initialize(outline("fcnn", 1500, counts.shape[1], hidden_size), seed=0)
    hidden = nn.Sequential(copy.deepcopy(ours))  # of another type, so autograd is used
    settings = Bunch(max_epochs=3, learning_rate=1e-3, weight_decay=0.5)
    settings.update(device="cpu", verbose=0)
    found, expected = (
        train(net, Batches(inputs, counts, 128, 0), settings) for net in (ours, hidden)
    )
    assert found[-1] < found[0]
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    x = torch.from_numpy(inputs.block(slice(None)))
    torch.testing.assert_close(ours(x), hidden(x), atol=1e-3, rtol=0)


def test_verbose_shows_the_time_left(make, packets, capsys):
    model = make(verbose=1).fit(*packets)
    shown = capsys.readouterr().err
    assert "Training: 100%" in shown
    assert "<00:00" in shown
    assert ("Chain 1: 100%" in shown) == hasattr(model, "draws_")


def test_an_interrupted_fit_leaves_no_model(make, packets):
    class Interrupted(nn.Linear):
        def forward(self, x):
            if self.training:
                raise KeyboardInterrupt
            return super().forward(x)

    model = make(Interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*packets)
    with pytest.raises(NotFittedError):
        model.predict(packets[0])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"device": "gpu"}, "device must be"),
        ({"device": "cuda:99"}, "no such GPU"),
        ({"learning_rate": 1e12}, "Lower learning_rate"),
        ({"architecture": nn.ReLU()}, "not the module itself"),
        ({"architecture": lambda d, c: None}, "must return a torch.nn.Module"),
        ({"architecture": lambda d, c: nn.Linear(d, 1)}, "logits of shape"),
        (
            {
                "architecture": lambda d, c: nn.Sequential(
                    nn.Linear(d, c), nn.Softmax(1)
                )
            },
            "remove its final softmax",
        ),
    ],
)
def test_bad_parameters(make, packets, params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(**params).fit(*packets)


def test_torchs_default_precision_changes_nothing(make, packets):
    expected = make().fit(*packets).predict_proba(packets[0])
    torch.set_default_dtype(torch.float64)
    try:
        found = make().fit(*packets).predict_proba(packets[0])
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(found, expected)


FORK = """
import multiprocessing, threading
from sklearn.base import clone
from sklearn.utils import Bunch
from torch import nn
from sklearn_advnids import HMCBayesianClassifier
from sklearn_advnids.datasets import make_payloads
from sklearn_advnids.neural._globals import seeded_global_generator

packets = make_payloads(1000, random_state=0)
X, y = packets.data, packets.target
short = {"max_epochs": 1, "n_samples": 2, "n_warmup": 0, "n_steps": 1}
models = [
    HMCBayesianClassifier(weights="all", step_size=1e-3, **short),
    HMCBayesianClassifier(nn.Linear, sampler="hmc", step_size=1e-3, **short),
    HMCBayesianClassifier("cnn1d", sampler="hmc", step_size=1e-3, **short),
]
expected = [model.fit(X, y).predict_proba(X[:200]) for model in models]

def work():
    for model, proba in zip(models, expected):
        assert abs(model.predict_proba(X[:200]) - proba).max() < 1e-9
        clone(model).fit(X[:200], y[:200]).input_gradient(X[:5], 0)

held = seeded_global_generator(0)  # as if another thread were training
holder = threading.Thread(target=held.__enter__)
holder.start(), holder.join()
child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
child.start()
child.join(100)
assert child.exitcode == 0, child.exitcode
"""


@pytest.mark.skipif(sys.platform != "linux", reason="fork is only safe on Linux")
def test_a_forked_worker_fits_and_predicts_after_its_parent_has():
    threads = {"OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", FORK], env=os.environ | threads, check=True)


def test_a_model_from_a_gpu_predicts_without_it(make, packets):
    model = make().fit(*packets)
    moved = pickle.loads(pickle.dumps(model)).set_params(device="cuda:99")
    np.testing.assert_array_equal(moved.predict(packets[0]), model.predict(packets[0]))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("architecture", ["fcnn", "cnn1d", own_module])
def test_gpu_agrees_with_cpu(make, architecture, packets):
    X, y = packets
    on_gpu = make(architecture, device="cuda").fit(X, y)
    proba = on_gpu.predict_proba(X)
    np.testing.assert_allclose(on_gpu.set_params(device="cpu").predict_proba(X), proba)
    if isinstance(architecture, str):  # dropout draws differently on each device
        on_cpu = make(architecture).fit(X, y)
        np.testing.assert_allclose(on_cpu.predict_proba(X), proba, atol=0.05)


def test_text_columns_are_refused(make):
    X = pd.DataFrame({"proto": ["tcp", "udp"], "dur": [0.1, 0.2]})
    with pytest.raises(ValueError, match="could not convert string to float: 'tcp'"):
        make().fit(X, [0, 1])
