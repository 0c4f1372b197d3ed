"""Dense layers with their backward pass written out, for training and sampling.

autograd would take longer than the arithmetic, and numpy's matrix products are up to
twice as fast as torch's on AMD processors.
"""

from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from sklearn_advnids.neural._architectures import Dense, FcNN
from sklearn_advnids.neural._inputs import Inputs, length_blocks

Matrix = NDArray[np.float32]

_LOG_FLOOR = -50.0  # smaller probabilities become subnormal, which processors do slowly


def is_written_out(module: nn.Module, device: str) -> bool:
    """Tell whether :class:`DenseLayers` can stand in for autograd."""
    none_frozen = all(parameter.requires_grad for parameter in module.parameters())
    return device == "cpu" and none_frozen and type(module) in (FcNN, Dense, nn.Linear)


class Chunk(NamedTuple):
    """Labelled rows that go through the network together."""

    blocks: list[tuple[slice, Matrix]]  # rows of like length, without their padding
    counts: Matrix  # (classes, rows)
    totals: Matrix  # each row's counts, summed

    @classmethod
    def of(cls, inputs: Inputs, counts: NDArray[Any]) -> Self:
        blocks = length_blocks(inputs.widths, max_rows=len(inputs), min_saving=4000)
        ends = np.cumsum([0, *(len(rows) for rows, _ in blocks)]).tolist()
        spans = [slice(*pair) for pair in pairwise(ends)]
        cells = [inputs.block(rows, width) for rows, width in blocks]
        order = np.concatenate([rows for rows, _ in blocks])
        counts = np.ascontiguousarray(counts[order].T, np.float32)
        return cls([*zip(spans, cells, strict=True)], counts, counts.sum(axis=0))


class DenseLayers:
    """The FcNN or one linear layer, on flat weights laid out as in ``_flat``."""

    def __init__(self, module: nn.Module, weights: Tensor, gradient: Tensor) -> None:
        layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
        self.slopes = module.negative_slopes if isinstance(module, FcNN) else ()
        self.has_bias = layers[0].bias is not None
        # Each layer is (inputs, units), with its bias as one more row.
        shapes = [(x.in_features + self.has_bias, x.out_features) for x in layers]
        ends = np.cumsum(np.prod(shapes, axis=1))[:-1]
        self.gradient = gradient.numpy()
        self.layers, self.by_layers = (
            [*map(np.reshape, np.split(flat.numpy(), ends), shapes)]
            for flat in (weights, gradient)
        )

    def differentiate(self, chunks: list[Chunk]) -> float:
        """Return the log-likelihood of the chunks, and write its gradient."""
        self.gradient.fill(0)
        with np.errstate(all="ignore"):  # callers check that the value is finite
            return sum(map(self._backpropagate, chunks))

    def _backpropagate(self, chunk: Chunk) -> float:
        first, *later = self.layers
        by_first, *by_later = self.by_layers
        x = self._output(first, chunk)
        for rows, cells in chunk.blocks:
            np.matmul(cells, first[: cells.shape[1]], out=x[rows])
        if self.has_bias:
            x += first[-1]
        steps = []
        for layer, by_layer, slope in zip(later, by_later, self.slopes, strict=True):
            gate = (x > 0).astype(np.float32)  # the activation's derivative
            if slope:
                np.maximum(gate, slope, out=gate)
            x *= gate
            steps.append((layer, by_layer, x, gate))
            x = np.matmul(x, layer[:-1], out=self._output(layer, chunk))
            x += layer[-1]

        value, delta = _differentiate_softmax(x.T, chunk), x
        ones = np.ones_like(chunk.totals)  # a product sums faster than sum does
        for layer, by_layer, x, gate in reversed(steps):
            by_layer[:-1] += x.T @ delta
            by_layer[-1] += ones @ delta
            delta = np.matmul(delta, layer[:-1].T, out=x)
            delta *= gate
        for rows, cells in chunk.blocks:
            by_first[: cells.shape[1]] += cells.T @ delta[rows]
        if self.has_bias:
            by_first[-1] += ones @ delta
        return value

    def _output(self, layer: Matrix, chunk: Chunk) -> Matrix:
        """Make room for (rows, units). Logits lie class by class, for the softmax."""
        shape = len(chunk.totals), layer.shape[1]
        return np.empty(shape, np.float32, "F" if layer is self.layers[-1] else "C")


def _differentiate_softmax(logits: Matrix, chunk: Chunk) -> float:
    """Return the log-likelihood, and replace the logits by its gradient."""
    logits -= logits.max(axis=0)
    fit = float(np.vdot(chunk.counts, logits))
    odds = np.exp(np.maximum(logits, _LOG_FLOOR, out=logits), out=logits)
    mass = odds.sum(axis=0)
    odds *= chunk.totals / mass
    np.subtract(chunk.counts, odds, out=logits)
    return fit - float(chunk.totals @ np.log(mass))
