"""The one log-posterior over a network's weights, which every sampler uses."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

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
from sklearn_advnids.neural._mcmc._integrator import dot
from sklearn_advnids.neural._network import is_plain_linear, sampled_parameters

_MAX_WHITENED = 2500  # weights; a dense matrix over more would outweigh the gradient
_HESSIAN_WORK = 2**37  # multiplications; beyond it the Hessian uses some of the rows
_MIN_SHARE = 2**23  # multiplications of a forward pass that are worth another thread
_MAX_SHARES = 16  # each has a gradient of its own, and one thread adds them up


@dataclass(frozen=True)
class Model:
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


def make_model(
    module: nn.Module,
    inputs: Inputs,
    counts: NDArray[np.float64],
    prior_center: float,
    prior_scale: float,
) -> Model:
    """Put a normal prior on the trained ``module``, scaled layer by layer."""
    layers: dict[str, list[Tensor]] = {}
    for name, parameter in sampled_parameters(module.cpu(), None).items():
        owner = name.rpartition(".")[0]
        layers.setdefault(owner, []).append(parameter)
    by_layer = [flatten(parameters) for parameters in layers.values()]
    trained = torch.cat(by_layer)
    std = prior_scale * torch.cat(
        [w.square().mean().sqrt().clamp(min=1e-6).expand(len(w)) for w in by_layer]
    )
    mean = prior_center * trained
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


class Workers(NamedTuple):
    """How the rows are shared out. Only ``n_shares`` affects the rounding."""

    n_shares: int
    map: Callable[..., Iterable[float]]


ONE_THREAD = Workers(1, map)


class _DenseLikelihood:
    """The whole FcNN, or any network's last layer, on the CPU.

    A call reads ``weights``, writes to ``gradient`` and returns the log-likelihood.
    """

    def __init__(
        self,
        module: nn.Module,
        inputs: Inputs,
        counts: NDArray[np.float64],
        weights: Tensor,
        gradient: Tensor,
        workers: Workers,
    ) -> None:
        self.dense, self.weights = DenseLayers(module), weights
        work = int(inputs.widths.sum() * self.dense.sizes[1])
        n_shares = min(workers.n_shares, _MAX_SHARES, work // _MIN_SHARE, len(inputs))
        self.map = workers.map if n_shares > 1 else map
        self.gradients = [gradient, *(gradient.clone() for _ in range(n_shares - 1))]
        order, step = np.argsort(-inputs.widths, kind="stable"), len(self.gradients)
        shares = [order[first::step] for first in range(step)]
        self.chunks = [Chunk.of(inputs.subset(rows), counts[rows]) for rows in shares]

    def _compute(self, chunk: Chunk, gradient: Tensor) -> float:
        return self.dense.differentiate(chunk, self.weights, gradient)

    def __call__(self) -> float:
        value = sum(self.map(self._compute, self.chunks, self.gradients))
        for other in self.gradients[1:]:
            self.gradients[0].add_(other)
        return value


class _AutogradLikelihood:
    """The same for any module on any device. Its parameters become views."""

    def __init__(
        self,
        module: nn.Module,
        inputs: Inputs,
        counts: NDArray[np.float64],
        weights: Tensor,
        gradient: Tensor,
    ) -> None:
        self.module = module = copy.deepcopy(module).to(weights).eval()
        self.gradient = gradient
        share_memory([*sampled_parameters(module, None).values()], weights, gradient)
        self.blocks = [
            (
                torch.from_numpy(inputs.block(rows, width)).to(weights),
                torch.from_numpy(counts[rows]).to(weights),
            )
            for rows, width in blocks_for(module, inputs.widths, weights.is_cuda)
        ]

    def __call__(self) -> float:
        self.gradient.zero_()
        values = []
        with torch.enable_grad():
            for x, counts in self.blocks:
                value = (self.module(x).log_softmax(dim=1) * counts).sum()
                value.backward()
                values.append(value.detach())
        return torch.stack(values).double().sum().item()


class Posterior:
    """The log density of a :class:`Model`, as a sum of ``n_parts`` batches of rows."""

    def __init__(
        self, model: Model, device: str, n_parts: int = 1, workers: Workers = ONE_THREAD
    ) -> None:
        self.shapes = stored_shapes(sampled_parameters(model.module, None).values())
        self.n_parts = min(n_parts, len(model.inputs))
        self.mean, self.std = model.mean.to(device), model.std.to(device)
        self.whitening = None if model.whitening is None else model.whitening.to(device)
        self._weights, self._gradient, self._standard = (
            torch.empty_like(self.mean) for _ in range(3)
        )
        likelihood: Callable[..., Callable[[], float]] = _AutogradLikelihood
        if has_kernel(model.module, device):
            likelihood = partial(_DenseLikelihood, workers=workers)
        parts = [slice(part, None, self.n_parts) for part in range(self.n_parts)]
        flat = self._weights, self._gradient
        self._parts = [
            likelihood(
                model.module, model.inputs.subset(rows), model.counts[rows], *flat
            )
            for rows in parts
        ]

    def _standardize(self, position: Tensor) -> Tensor:
        if self.whitening is None:
            return position
        return torch.mv(self.whitening, position, out=self._standard)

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
