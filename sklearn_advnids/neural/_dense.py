"""Dense layers with their backward pass written out, for training and sampling."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sklearn_advnids.neural._architectures import FcNN
from sklearn_advnids.neural._inputs import Inputs
from sklearn_advnids.neural._matmul import add_product, matmul
from sklearn_advnids.neural._network import unflatten
from sklearn_advnids.neural._padding import length_blocks

_BLOCK_WORK = 2**22  # multiplications that one more block's calls are worth
_LOG_FLOOR = -50.0  # smaller probabilities become subnormal, which processors do slowly


def tensor_like(values: NDArray[np.floating], like: Tensor) -> Tensor:
    """Return ``values`` with the device and the precision of ``like``."""
    return torch.from_numpy(np.ascontiguousarray(values)).to(like)


class _Layer(NamedTuple):
    weight: Tensor
    by_weight: Tensor
    bias: Tensor  # (units, 1)
    by_bias: Tensor


class Chunk(NamedTuple):
    """Labelled rows that are computed together."""

    blocks: list[Tensor]  # each (rows, width), without the padding
    counts: Tensor  # (classes, rows)
    totals: Tensor  # (rows,)


class DenseLayers:
    """The FcNN or one linear layer, on flat ``weights`` and a flat ``gradient``.

    Activations are laid out (units, rows), in which no product needs a large transpose,
    and the softmax runs along vectors of rows however few the classes.
    """

    def __init__(self, module: nn.Module, weights: Tensor, gradient: Tensor) -> None:
        self.slopes = module.negative_slopes if isinstance(module, FcNN) else ()
        self.layers: list[_Layer] = []
        shapes = [parameter.shape for parameter in module.parameters()]
        views = unflatten(weights, shapes), unflatten(gradient, shapes)
        for value, by_value in zip(*views, strict=True):
            if value.ndim == 2:
                no_bias = value.new_zeros(len(value), 1), value.new_zeros(len(value))
                self.layers.append(_Layer(value, by_value, *no_bias))
            else:
                self.layers[-1] = self.layers[-1]._replace(
                    bias=value[:, None], by_bias=by_value
                )

    def chunk(self, inputs: Inputs, counts: NDArray[np.float64]) -> Chunk:
        """Lay out rows and their counts, as (rows, classes), for :meth:`add`."""
        first = self.layers[0].weight
        price = max(1, _BLOCK_WORK // len(first))
        blocks = length_blocks(inputs.widths, len(inputs), price)
        counts = counts[np.concatenate([rows for rows, _ in blocks])]
        return Chunk(
            [tensor_like(inputs.block(rows, width), first) for rows, width in blocks],
            tensor_like(counts.T, first),
            tensor_like(counts.sum(axis=1), first),
        )

    def add(self, chunk: Chunk) -> Tensor:
        """Return the log-likelihood of a chunk, and add its gradient to the rest."""
        blocks, counts, totals = chunk
        first, *later = self.layers
        pieces = [matmul(first.weight[:, : x.shape[1]], x.T) for x in blocks]
        output = torch.cat(pieces, dim=1) if len(pieces) > 1 else pieces[0]
        output += first.bias
        activations = []
        for layer, slope in zip(later, self.slopes, strict=True):
            activations.append(nn.functional.leaky_relu_(output, slope))
            output = matmul(layer.weight, output).add_(layer.bias)

        log_proba = output.log_softmax(dim=0)
        value = torch.dot(log_proba.view(-1), counts.view(-1))
        proba = log_proba.clamp_(min=_LOG_FLOOR).exp_()
        delta = torch.addcmul(counts, proba, totals, value=-1, out=output)

        for layer, slope in zip(later[::-1], self.slopes[::-1], strict=True):
            activation = activations.pop()
            add_product(layer.by_weight, delta, activation.T)
            layer.by_bias.add_(delta.sum(dim=1))
            delta = matmul(layer.weight.T, delta)
            torch.ops.aten.leaky_relu_backward.grad_input(
                delta, activation, slope, True, grad_input=delta
            )
        pieces = delta.split([len(x) for x in blocks], dim=1)
        for x, piece in zip(blocks, pieces, strict=True):
            add_product(first.by_weight[:, : x.shape[1]], piece, x)
        first.by_bias.add_(delta.sum(dim=1))
        return value
