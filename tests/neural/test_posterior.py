"""The tuned networks and gradients, against plain torch."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.utils import Bunch
from torch import nn
from torch.nn import functional as F

from sklearn_advnids.neural._architectures import initialize, outline
from sklearn_advnids.neural._flat import flatten, stored_shapes, views
from sklearn_advnids.neural._inputs import (
    Inputs,
    length_blocks,
    merge_duplicates,
    row_widths,
)
from sklearn_advnids.neural._posterior import Posterior, _softmax_hessian, make_model


def padded_rows(rng, n_rows, n_features):
    X = rng.integers(256, size=(n_rows, n_features), dtype=np.uint8)
    X[np.arange(n_features) >= rng.integers(n_features + 1, size=(n_rows, 1))] = 0
    return X


def plain_forward(architecture, weights, x):
    if architecture == "linear":
        return F.linear(x, *weights)
    if architecture == "tanh":
        return F.linear(F.linear(x, *weights[:2]).tanh(), *weights[2:])
    if architecture == "fcnn":
        x = F.relu(F.linear(x, *weights[0:2]))
        x = F.leaky_relu(F.linear(x, *weights[2:4]))
    else:
        x = x[:, None]
        for index, pool in enumerate((4, 8, 16)):
            kernel, bias = weights[2 * index : 2 * index + 2]
            x = F.relu(F.conv1d(x, kernel[:, :, 0], bias, padding=1))
            if architecture == "cnn1d":
                x = F.max_pool1d(F.pad(x, (0, -x.shape[-1] % pool)), pool)
            else:
                x = F.max_pool1d(F.pad(x, ((pool - 1) // 2, pool // 2)), pool, stride=1)
        x = x.flatten(1)
    return F.linear(F.relu(F.linear(x, *weights[-4:-2])), *weights[-2:])


def random_module(architecture, n_features, n_classes):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        if architecture == "linear":
            return nn.Linear(n_features, n_classes)
        if architecture == "tanh":
            layers = nn.Linear(n_features, 7), nn.Tanh(), nn.Linear(7, n_classes)
            return nn.Sequential(*layers)
        width = 256 if architecture == "fcnn" else "auto"
        module = initialize(outline(architecture, n_features, n_classes, width), 0)
        for bias in module.parameters():
            if bias.ndim == 1:
                nn.init.normal_(bias, std=0.1)
        return module


@pytest.mark.parametrize("n_parts", [1, 3])
@pytest.mark.parametrize(
    ("architecture", "n_rows", "n_features"),
    [
        ("fcnn", 4500, 600),
        ("fcnn", 5, 3),
        ("cnn1d", 150, 700),
        ("cnn1d-paper", 20, 90),
        ("linear", 100, 12),
        ("tanh", 100, 12),
    ],
)
def test_gradient_equals_autograds(architecture, n_rows, n_features, n_parts):
    rng = np.random.default_rng(0)
    X = padded_rows(rng, n_rows, n_features)
    X = np.vstack([X, X[: n_rows // 3]])
    y = rng.integers(4, size=len(X))
    module = random_module(architecture, n_features, 4)
    rows, counts = merge_duplicates(X, y, np.ones(len(y)), 4)
    trim = architecture not in ("linear", "tanh")
    inputs = Inputs.of(X, (None, np.full(n_features, 255.0)), trim).subset(rows)
    model = make_model(module, inputs, counts, Bunch(prior_center=0.5, prior_scale=2.0))
    posterior = Posterior(model, "cpu", n_parts, 3, map)

    position = model.start.double().requires_grad_()
    standard = (
        position if model.whitening is None else model.whitening.double() @ position
    )
    flat = model.mean + model.std * standard
    weights = views(flat, stored_shapes(module.parameters()))
    for found, trained in zip(weights, module.parameters(), strict=True):
        torch.testing.assert_close(found.float(), trained, atol=1e-5, rtol=1e-4)
    logits = plain_forward(architecture, weights, torch.tensor(X / 255))
    expected = -F.cross_entropy(logits, torch.tensor(y), reduction="sum")
    expected = expected - standard @ standard / 2
    expected.backward()

    whole, summed, piece = torch.zeros(3, len(flat))
    value, summed_value = posterior(model.start, whole), 0
    for part in range(posterior.n_parts):
        summed_value += posterior(model.start, piece, part)
        summed += piece
    for found, gradient in ((value, whole), (summed_value, summed)):
        assert found == pytest.approx(expected.item(), rel=1e-5)
        assert (gradient - position.grad).norm() < 1e-3 * position.grad.norm()


@settings(max_examples=25)
@given(
    st.sampled_from(["fcnn", "cnn1d", "cnn1d-paper"]),
    st.integers(1, 600),
    st.floats(0, 1),
)
def test_trimmed_rows_give_the_logits_of_padded_ones(architecture, n_features, share):
    width = max(1, int(share * n_features))
    module = random_module(architecture, n_features, 2).double()
    x = torch.tensor(np.random.default_rng(0).random((3, width)))
    padded = F.pad(x, (0, n_features - width))
    expected = plain_forward(architecture, list(module.parameters()), padded)
    torch.testing.assert_close(module(x), expected)


def test_the_papers_sizes():
    fcnn = outline("fcnn", 1500, 10, 512)
    assert [layer.out_features for layer in fcnn.layers] == [512, 256, 51, 10]
    cnn = outline("cnn1d-paper", 1500, 15, "auto")
    assert cnn.hidden.weight.shape == (75, 128 * 1500)


@pytest.mark.parametrize("bias", [True, False])
def test_hessian_equals_autograds(bias):
    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=(30, 4)), rng.integers(3, size=(30, 3)).astype(float)
    layer = nn.Linear(4, 3, bias=bias)

    def loss(flat):
        logits = torch.tensor(X) @ flat[:12].view(4, 3) + (flat[12:] if bias else 0)
        return -(logits.log_softmax(1) * torch.tensor(counts)).sum()

    flat = flatten(layer.parameters()).double()
    found = _softmax_hessian(layer, Inputs.of(X, (None, np.ones(4)), False), counts)
    expected = torch.autograd.functional.hessian(loss, flat)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@given(st.integers(0, 1000), st.integers(1, 50), st.integers(1, 2000))
def test_blocks_hold_every_row_once_and_cut_only_zeros(seed, max_rows, min_saving):
    X = padded_rows(np.random.default_rng(seed), 60, 200)
    blocks = length_blocks(row_widths(X), max_rows, min_saving)
    assert sorted(np.concatenate([rows for rows, _ in blocks])) == list(range(60))
    for rows, width in blocks:
        assert len(rows) <= max_rows
        assert not X[rows, width:].any()
