"""Log-likelihoods of class counts, with their gradients.

Each reads its weights from one flat tensor and adds its gradient to another.
"""

import copy

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sklearn_advnids.neural._architectures import blocks_for
from sklearn_advnids.neural._dense import DenseLayers, tensor_like
from sklearn_advnids.neural._inputs import Inputs
from sklearn_advnids.neural._network import sampled_parameters, unflatten

_CHUNK_CELLS = 2**19  # activations of one layer that stay in cache together


class DenseLikelihood:
    """The whole FcNN, or any network's last layer, on chunks that stay in cache."""

    def __init__(
        self,
        module: nn.Module,
        inputs: Inputs,
        counts: NDArray[np.float64],
        weights: Tensor,
        gradient: Tensor,
    ) -> None:
        self.dense = DenseLayers(module, weights, gradient)
        n_units = len(self.dense.layers[0].weight)
        order = np.argsort(-inputs.widths, kind="stable")
        n_chunks = -(-len(order) * n_units // _CHUNK_CELLS)
        self.chunks = [
            self.dense.chunk(inputs.subset(rows), counts[rows])
            for rows in np.array_split(order, min(n_chunks, len(order)))
        ]

    def __call__(self) -> float:
        values = [self.dense.add(chunk) for chunk in self.chunks]
        return torch.stack(values).double().sum().item()


class AutogradLikelihood:
    """Any module, whose trainable parameters become views of the flat weights."""

    def __init__(
        self,
        module: nn.Module,
        inputs: Inputs,
        counts: NDArray[np.float64],
        weights: Tensor,
        gradient: Tensor,
    ) -> None:
        self.module = module = copy.deepcopy(module).to(weights).eval()
        parameters = list(sampled_parameters(module, None).values())
        shapes = [parameter.shape for parameter in parameters]
        views = (unflatten(weights, shapes), unflatten(gradient, shapes))
        for parameter, value, by_value in zip(parameters, *views, strict=True):
            parameter.data, parameter.grad = value, by_value
        self.blocks = [
            (
                tensor_like(inputs.block(rows, width), weights),
                tensor_like(counts[rows], weights),
            )
            for rows, width in blocks_for(module, inputs.widths)
        ]

    def __call__(self) -> float:
        values = []
        with torch.enable_grad():
            for x, counts in self.blocks:
                value = (self.module(x).log_softmax(dim=1) * counts).sum()
                value.backward()
                values.append(value.detach())
        return torch.stack(values).double().sum().item()
