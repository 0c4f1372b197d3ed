"""Log-likelihoods of class counts, with their gradients.

Each reads its weights from one flat tensor, and writes its gradient to another.
"""

import copy
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sklearn_advnids.neural._architectures import blocks_for
from sklearn_advnids.neural._dense import Chunk, DenseLayers
from sklearn_advnids.neural._flat import share_memory
from sklearn_advnids.neural._inputs import Inputs
from sklearn_advnids.neural._network import sampled_parameters

_MIN_SHARE = 2**23  # multiplications of a forward pass that are worth another thread
_MAX_SHARES = 16  # each has a gradient of its own, and one thread adds them up


class Workers(NamedTuple):
    """How the rows are shared out. Only ``n_shares`` affects the rounding."""

    n_shares: int
    map: Callable[..., Iterable[float]]


ONE_THREAD = Workers(1, map)


class DenseLikelihood:
    """The whole FcNN, or any network's last layer, on the CPU."""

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


class AutogradLikelihood:
    """Any module on any device, whose parameters become views of the weights."""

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
