"""Dense layers with their backward pass written out, for training and sampling.

One kernel takes a block of rows forward and back while it is in the processor's cache.
It leaves the products to BLAS, and holds no lock, so threads can share out the rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from sklearn_advnids._estimator._jit import kernel
from sklearn_advnids.neural._architectures import Dense, FcNN
from sklearn_advnids.neural._inputs import Inputs, length_blocks

Matrix = NDArray[np.float32]

_LOG_FLOOR = -50.0  # smaller probabilities become subnormal, which processors do slowly


def has_kernel(module: nn.Module, device: str) -> bool:
    """Tell whether :class:`DenseLayers` can stand in for autograd."""
    is_linear = type(module) in (Dense, nn.Linear) and module.bias is not None
    none_frozen = all(parameter.requires_grad for parameter in module.parameters())
    return device == "cpu" and none_frozen and (is_linear or type(module) is FcNN)


class Chunk(NamedTuple):
    """Labelled rows, in blocks that leave out their padding."""

    cells: NDArray[np.float32]  # the blocks, flattened, one after another
    shapes: NDArray[np.intp]  # the rows and the width of each block
    counts: Matrix  # (rows, classes)

    @classmethod
    def of(cls, inputs: Inputs, counts: NDArray[Any]) -> "Chunk":
        blocks = length_blocks(inputs.widths, max_rows=512, min_saving=12_000)
        return cls(
            np.concatenate([inputs.block(*block).ravel() for block in blocks]),
            np.array([(len(rows), width) for rows, width in blocks], np.intp),
            counts[np.concatenate([rows for rows, _ in blocks])].astype(np.float32),
        )


class DenseLayers:
    """The FcNN or one linear layer, on flat weights laid out as in ``_flat``."""

    def __init__(self, module: nn.Module) -> None:
        layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
        slopes = module.negative_slopes if isinstance(module, FcNN) else ()
        self.sizes = np.r_[layers[0].in_features, [x.out_features for x in layers]]
        self.slopes = np.array([*slopes, 1], np.float32)  # logits pass as they are

    def differentiate(self, chunk: Chunk, weights: Tensor, gradient: Tensor) -> float:
        """Return the log-likelihood of a chunk, and write its gradient."""
        flat = weights.numpy(), gradient.numpy()
        return _backpropagate(*chunk, self.sizes, self.slopes, *flat)


@kernel
def _backpropagate(
    cells: NDArray[np.float32],
    shapes: NDArray[np.intp],
    counts: Matrix,
    sizes: NDArray[np.intp],
    slopes: NDArray[np.float32],
    weights: NDArray[np.float32],
    gradient: NDArray[np.float32],
) -> float:
    gradient.fill(0)
    layers, by_layers = _matrices(weights, sizes), _matrices(gradient, sizes)
    value = 0.0
    for block in range(len(shapes)):
        n_rows, width = shapes[block, 0], shapes[block, 1]
        values = [cells[: n_rows * width].reshape(n_rows, width)]
        for i, layer in enumerate(layers):
            output = np.dot(values[i], layer[: values[i].shape[1]])
            _activate(output, layer[-1], slopes[i])
            values.append(output)
        delta = values[-1]
        value += _differentiate_softmax(delta, counts)

        for i in range(len(layers) - 1, -1, -1):
            _add(by_layers[i], np.dot(values[i].T, delta), delta)
            if i:
                delta = np.dot(delta, layers[i][: sizes[i]].T)
                _apply_slope(delta, values[i], slopes[i - 1])
        cells, counts = cells[n_rows * width :], counts[n_rows:]
    return value


@kernel
def _matrices(flat: NDArray[np.float32], sizes: NDArray[np.intp]) -> list[Matrix]:
    """View each layer as (inputs, units), with its bias as one more row."""
    matrices = []
    for i in range(len(sizes) - 1):
        n_rows, n_units = sizes[i] + 1, sizes[i + 1]
        matrices.append(flat[: n_rows * n_units].reshape(n_rows, n_units))
        flat = flat[n_rows * n_units :]
    return matrices


@kernel
def _activate(x: Matrix, bias: Matrix, slope: float) -> None:
    """Add the bias, then multiply what is not positive by ``slope``."""
    for i in range(len(x)):
        for j in range(len(bias)):
            total = x[i, j] + bias[j]
            x[i, j] = total if total > 0 else slope * total


@kernel
def _apply_slope(values: Matrix, signs: Matrix, slope: float) -> None:
    """Multiply by ``slope`` wherever ``signs`` is not positive."""
    for i in range(len(values)):
        for j in range(values.shape[1]):
            values[i, j] *= np.float32(1) if signs[i, j] > 0 else slope


@kernel
def _add(by_layer: Matrix, by_weights: Matrix, delta: Matrix) -> None:
    """Add one block's part to the gradient of a layer."""
    for i in range(len(by_weights)):
        for j in range(by_weights.shape[1]):
            by_layer[i, j] += by_weights[i, j]
    by_bias = by_layer[-1]
    for i in range(len(delta)):
        for j in range(len(by_bias)):
            by_bias[j] += delta[i, j]


@kernel
def _differentiate_softmax(logits: Matrix, counts: Matrix) -> float:
    """Return the log-likelihood, and replace the logits by its gradient."""
    value, classes = 0.0, range(logits.shape[1])
    for i in range(len(logits)):
        largest = logits[i, 0]
        for j in classes:
            largest = max(largest, logits[i, j])
        n_copies = mass = fit = np.float32(0)
        for j in classes:
            shifted = logits[i, j] - largest
            logits[i, j] = np.exp(max(shifted, np.float32(_LOG_FLOOR)))
            n_copies += counts[i, j]
            mass += logits[i, j]
            fit += counts[i, j] * shifted
        value += fit - n_copies * np.log(mass)
        share = n_copies / mass
        for j in classes:
            logits[i, j] = counts[i, j] - share * logits[i, j]
    return value
