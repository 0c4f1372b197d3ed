"""Log-likelihoods of class counts, with their gradients.

Each reads its weights from one flat tensor and adds its gradient to another.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import gen_batches
from torch import Tensor, nn

from sklearn_advnids.neural._architectures import blocks_for
from sklearn_advnids.neural._inputs import Inputs
from sklearn_advnids.neural._matmul import matmul
from sklearn_advnids.neural._network import sampled_parameters, unflatten
from sklearn_advnids.neural._padding import length_blocks

_CHUNK_CELLS = 2**19  # activations of one layer that stay in cache together
_BLOCK_WORK = 2**22  # multiplications that one more block's calls are worth
_LOG_FLOOR = -50.0  # smaller probabilities become subnormal, which processors do slowly


def _on(values: NDArray[np.floating], like: Tensor) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values)).to(like)


class _Layer(NamedTuple):
    weight: Tensor
    by_weight: Tensor
    bias: Tensor  # (units, 1)
    by_bias: Tensor


class _Chunk(NamedTuple):
    blocks: list[Tensor]  # each (rows, width), without the padding
    counts: Tensor  # (classes, rows)
    totals: Tensor  # (rows,)


class DenseLikelihood:
    """Dense layers with leaky ReLUs between them, and the backward pass written out.

    It serves the whole FcNN, and any network's last layer. Activations are laid out
    (units, rows), in which no product needs a large transpose, and the softmax runs
    along vectors of rows however few the classes.
    """

    def __init__(
        self,
        shapes: Sequence[torch.Size],
        negative_slopes: Sequence[float],
        inputs: Inputs,
        counts: NDArray[np.float64],
        weights: Tensor,
        gradient: Tensor,
    ) -> None:
        self.negative_slopes = negative_slopes
        self.layers: list[_Layer] = []
        pairs = zip(
            unflatten(weights, shapes), unflatten(gradient, shapes), strict=True
        )
        for value, by_value in pairs:
            if value.ndim == 2:
                no_bias = value.new_zeros(len(value), 1), value.new_zeros(len(value))
                self.layers.append(_Layer(value, by_value, *no_bias))
            else:
                self.layers[-1] = self.layers[-1]._replace(
                    bias=value[:, None], by_bias=by_value
                )
        n_units = shapes[0][0]
        order = np.argsort(-inputs.widths, kind="stable")
        n_chunks = -(-len(order) * n_units // _CHUNK_CELLS)
        self.chunks = []
        for some in gen_batches(len(order), -(-len(order) // n_chunks)):
            rows = order[some]
            blocks = length_blocks(
                inputs.widths[rows], len(rows), max(1, _BLOCK_WORK // n_units)
            )
            self.chunks.append(
                _Chunk(
                    [_on(inputs.block(rows[r], width), weights) for r, width in blocks],
                    _on(counts[rows].T, weights),
                    _on(counts[rows].sum(axis=1), weights),
                )
            )

    def __call__(self) -> float:
        return torch.stack([*map(self._add_chunk, self.chunks)]).double().sum().item()

    def _add_chunk(self, chunk: _Chunk) -> Tensor:
        first, *later = self.layers
        pieces = [matmul(first.weight[:, : x.shape[1]], x.T) for x in chunk.blocks]
        output = torch.cat(pieces, dim=1) if len(pieces) > 1 else pieces[0]
        output += first.bias
        activations = []
        for layer, slope in zip(later, self.negative_slopes, strict=True):
            activations.append(nn.functional.leaky_relu_(output, slope))
            output = matmul(layer.weight, output).add_(layer.bias)

        log_proba = output.log_softmax(dim=0)
        value = torch.dot(log_proba.view(-1), chunk.counts.view(-1))
        proba = log_proba.clamp_(min=_LOG_FLOOR).exp_()
        delta = torch.addcmul(chunk.counts, proba, chunk.totals, value=-1, out=output)

        for layer, slope in zip(later[::-1], self.negative_slopes[::-1], strict=True):
            activation = activations.pop()
            layer.by_weight.add_(matmul(delta, activation.T))
            layer.by_bias.add_(delta.sum(dim=1))
            delta = matmul(layer.weight.T, delta)
            torch.ops.aten.leaky_relu_backward.grad_input(
                delta, activation, slope, True, grad_input=delta
            )
        pieces = delta.split([len(x) for x in chunk.blocks], dim=1)
        for x, piece in zip(chunk.blocks, pieces, strict=True):
            first.by_weight[:, : x.shape[1]].add_(matmul(piece, x))
        first.by_bias.add_(delta.sum(dim=1))
        return value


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
        self.module = module.to(weights).eval()
        parameters = list(sampled_parameters(module, None).values())
        shapes = [parameter.shape for parameter in parameters]
        views = (unflatten(weights, shapes), unflatten(gradient, shapes))
        for parameter, value, by_value in zip(parameters, *views, strict=True):
            parameter.data, parameter.grad = value, by_value
        self.blocks = [
            (_on(inputs.block(rows, width), weights), _on(counts[rows], weights))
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
