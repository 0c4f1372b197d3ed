"""The one log-posterior over a network's weights, which every sampler uses."""

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import gen_batches
from torch import Tensor, nn

from sklearn_advnids.neural._architectures import blocks_for
from sklearn_advnids.neural._dense import Chunk, DenseLayers, has_kernel
from sklearn_advnids.neural._flat import flatten, share_memory, stored_shapes, views
from sklearn_advnids.neural._globals import using_threads
from sklearn_advnids.neural._inputs import Inputs
from sklearn_advnids.neural._mcmc._hmc import dot
from sklearn_advnids.neural._network import is_plain_linear, sampled_parameters

_MAX_WHITENED = 2500  # weights; a dense matrix over more would outweigh the gradient
_HESSIAN_WORK = 2**37  # multiplications; beyond it the Hessian uses some of the rows
_MIN_SHARE = 2**23  # multiplications of a forward pass that are worth another thread
_MAX_SHARES = 16  # each has a gradient of its own, and one thread adds them up


class Model(NamedTuple):
    """A network, its data and its prior: all that a worker needs to run a chain.

    Weights are ``mean + std * (whitening @ position)``, so the prior is a standard
    normal in what is bracketed.
    """

    module: nn.Module  # the whole network, or its last layer with features as inputs
    inputs: Inputs
    counts: NDArray[np.float64]
    mean: Tensor
    std: Tensor
    whitening: Tensor | None
    start: Tensor  # the position of the trained weights

    def subset(self, rows: slice) -> "Model":
        return self._replace(inputs=self.inputs.subset(rows), counts=self.counts[rows])


def make_model(
    module: nn.Module,
    inputs: Inputs,
    counts: NDArray[np.float64],
    settings: SimpleNamespace,
) -> Model:
    """Put a normal prior on the trained ``module``, scaled layer by layer."""
    layers: dict[str, list[Tensor]] = {}
    for name, parameter in sampled_parameters(module.cpu(), None).items():
        layers.setdefault(name.rpartition(".")[0], []).append(parameter)
    by_layer = [flatten(parameters) for parameters in layers.values()]
    trained = torch.cat(by_layer)
    std = settings.prior_scale * torch.cat(
        [w.square().mean().sqrt().clamp(min=1e-6).expand(len(w)) for w in by_layer]
    )
    mean = settings.prior_center * trained
    start, whitening = (trained - mean) / std, None
    none_frozen = all(parameter.requires_grad for parameter in module.parameters())
    if is_plain_linear(module) and none_frozen and len(trained) <= _MAX_WHITENED:
        # Features are strongly correlated, which no diagonal mass can undo. In these
        # coordinates the posterior is close to a standard normal.
        with using_threads(1):
            curvature = std[:, None] * _softmax_hessian(module, inputs, counts) * std
            values, vectors = torch.linalg.eigh(curvature)
            root = (1 + values.clamp(min=0)).sqrt()
            whitening = ((vectors / root) @ vectors.T).float()
            start = (vectors @ (root * (start.double() @ vectors))).float()
    return Model(module, inputs, counts, mean, std, whitening, start)


@torch.no_grad()
def _softmax_hessian(
    layer: nn.Linear, inputs: Inputs, counts: NDArray[np.float64]
) -> Tensor:
    """Return the Hessian of a dense layer's negative log-likelihood."""
    n_classes, n_columns = layer.out_features, layer.in_features + 1
    size = n_classes * n_columns
    n_rows = min(len(inputs), _HESSIAN_WORK // size**2)  # they are in shuffled order
    hessian = torch.zeros(size, size, dtype=torch.float64)
    for rows in gen_batches(n_rows, 2048):
        x = torch.from_numpy(inputs.block(rows))
        proba = layer(x).softmax(dim=1).clamp(min=1e-12)
        root_totals = torch.from_numpy(counts[rows].sum(axis=1)).float().sqrt()
        x = nn.functional.pad(x, (0, 1), value=1.0) * root_totals[:, None]
        joint = (proba.T[:, None] * x.T).reshape(size, -1)
        own = (joint @ x).view(n_classes, n_columns, n_columns)
        hessian += torch.block_diag(*own) - joint @ joint.T
    n_used = size - n_classes * (layer.bias is None)
    order = torch.arange(size).view(n_classes, n_columns).T.flatten()[:n_used]
    return hessian[order][:, order] * (len(inputs) / n_rows)


def _dense_likelihood(
    model: Model, weights: Tensor, gradient: Tensor, n_shares: int, map_shares: Any
) -> Callable[[], float]:
    """Serve the whole FcNN, or any network's last layer, on the CPU.

    The result reads ``weights``, writes to ``gradient`` and returns the log-likelihood.
    ``map_shares`` may use threads, but only ``n_shares`` affects the rounding.
    """
    dense, inputs = DenseLayers(model.module), model.inputs
    work = int(inputs.widths.sum() * dense.sizes[1])
    n_shares = min(n_shares, _MAX_SHARES, work // _MIN_SHARE, len(inputs)) or 1
    order = np.argsort(-inputs.widths, kind="stable")
    shares = [order[first::n_shares] for first in range(n_shares)]
    chunks = [Chunk.of(inputs.subset(rows), model.counts[rows]) for rows in shares]
    others = [gradient.clone() for _ in shares[1:]]

    def likelihood() -> float:
        arguments = chunks, [weights] * n_shares, [gradient, *others]
        value = sum((map_shares if others else map)(dense.differentiate, *arguments))
        for other in others:
            gradient.add_(other)
        return value

    return likelihood


def _autograd_likelihood(
    model: Model, weights: Tensor, gradient: Tensor
) -> Callable[[], float]:
    """Do the same for any module on any device, by making its parameters views."""
    module = copy.deepcopy(model.module).to(weights).eval()
    share_memory([*sampled_parameters(module, None).values()], weights, gradient)
    blocks = []
    for rows, width in blocks_for(module, model.inputs.widths, weights.is_cuda):
        arrays = model.inputs.block(rows, width), model.counts[rows]
        blocks.append([torch.from_numpy(array).to(weights) for array in arrays])

    @torch.enable_grad()
    def likelihood() -> float:
        gradient.zero_()
        values = []
        for x, counts in blocks:
            value = (module(x).log_softmax(dim=1) * counts).sum()
            value.backward()
            values.append(value.detach())
        return torch.stack(values).double().sum().item()

    return likelihood


class Posterior:
    """The log density of a :class:`Model`, as a sum of ``n_parts`` batches of rows."""

    def __init__(
        self, model: Model, device: str, n_parts: int, n_shares: int, map_shares: Any
    ) -> None:
        self.shapes = stored_shapes(sampled_parameters(model.module, None).values())
        self.n_parts = min(n_parts, len(model.inputs))
        self.mean, self.std = model.mean.to(device), model.std.to(device)
        self.whitening = None if model.whitening is None else model.whitening.to(device)
        self._weights, self._gradient = flat = self.mean.clone(), self.mean.clone()
        self._parts = []
        for part in range(self.n_parts):
            some = model.subset(slice(part, None, self.n_parts))
            if has_kernel(model.module, device):
                self._parts.append(_dense_likelihood(some, *flat, n_shares, map_shares))
            else:
                self._parts.append(_autograd_likelihood(some, *flat))

    def _standardize(self, position: Tensor) -> Tensor:
        return position if self.whitening is None else self.whitening @ position

    def weights(self, position: Tensor) -> Tensor:
        """Return the network's parameters at ``position``, flattened in its order."""
        flat = torch.addcmul(self.mean, self.std, self._standardize(position))
        return torch.cat([view.flatten() for view in views(flat, self.shapes)])

    def __call__(self, position: Tensor, out: Tensor, part: int | None = None) -> float:
        """Return the log density, or a part of it; its gradient goes to ``out``."""
        standard = self._standardize(position)
        torch.addcmul(self.mean, self.std, standard, out=self._weights)
        parts = self._parts if part is None else [self._parts[part]]
        share = len(parts) / self.n_parts  # of the prior
        value = -share * dot(standard, standard) / 2
        by_standard = torch.mul(standard, -share, out=out)
        for likelihood in parts:
            value += likelihood()
            by_standard.addcmul_(self.std, self._gradient)
        if self.whitening is not None:  # which is symmetric
            out.copy_(self.whitening @ by_standard)
        return value
