"""Dense layers with their backward pass written out, for training and sampling.

One kernel takes a block of rows forward and back while it is in the processor's cache.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from sklearn_advnids._estimator._jit import inline, kernel
from sklearn_advnids.neural._architectures import Dense, FcNN
from sklearn_advnids.neural._inputs import Inputs
from sklearn_advnids.neural._padding import length_blocks
from sklearn_advnids.neural._product import Matrix, add_product, zeros

_LOG_FLOOR = -50.0  # smaller probabilities become subnormal, which processors do slowly


def has_kernel(module: nn.Module, device: str) -> bool:
    """Tell whether :class:`DenseLayers` can stand in for autograd."""
    none_frozen = all(parameter.requires_grad for parameter in module.parameters())
    return device == "cpu" and none_frozen and type(module) in (FcNN, Dense, nn.Linear)


class Chunk(NamedTuple):
    """Labelled rows, in blocks that leave out their padding."""

    cells: NDArray[np.float32]  # the blocks, flattened, one after another
    shapes: NDArray[np.intp]  # the rows and the width of each block
    counts: Matrix  # (rows, classes)

    @classmethod
    def of(cls, inputs: Inputs, counts: NDArray[Any]) -> "Chunk":
        blocks = length_blocks(inputs.widths, max_rows=126, min_saving=4000)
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
        self.sizes = np.array(
            [layers[0].in_features, *(x.out_features for x in layers)]
        )
        self.slopes = np.array(slopes, np.float32)
        self.has_bias = layers[0].bias is not None

    def differentiate(self, chunk: Chunk, weights: Tensor, gradient: Tensor) -> float:
        """Return the log-likelihood of a chunk, and write its gradient."""
        network = self.sizes, self.slopes, self.has_bias
        return _backpropagate(*chunk, *network, weights.numpy(), gradient.numpy())


@kernel
def _backpropagate(
    cells: NDArray[np.float32],
    shapes: NDArray[np.intp],
    counts: Matrix,
    sizes: NDArray[np.intp],
    slopes: NDArray[np.float32],
    has_bias: bool,
    weights: NDArray[np.float32],
    gradient: NDArray[np.float32],
) -> float:
    gradient.fill(0)
    layers = _matrices(weights, sizes, has_bias)
    by_layers = _matrices(gradient, sizes, has_bias)
    hidden = range(len(slopes))
    backward = [_transposed(layers[i + 1][: sizes[i + 1]]) for i in hidden]
    value = 0.0
    for block in range(len(shapes)):
        n_rows, width = shapes[block, 0], shapes[block, 1]
        received = [cells[: n_rows * width].reshape(n_rows, width)]
        for i in hidden:
            output = _forward(received[i], layers[i], has_bias)
            _apply_slope(output, output, slopes[i])
            received.append(output)
        delta = _forward(received[-1], layers[-1], has_bias)
        value += _differentiate_softmax(delta, counts)

        for i in range(len(slopes), -1, -1):
            x, by_layer = received[i], by_layers[i]
            add_product(by_layer[: x.shape[1]], x.T, delta)
            if has_bias:
                _add_rows(by_layer[-1], delta)
            if i:
                earlier = zeros(n_rows, sizes[i])
                add_product(earlier, delta, backward[i - 1])
                _apply_slope(earlier, x, slopes[i - 1])
                delta = earlier
        cells, counts = cells[n_rows * width :], counts[n_rows:]
    return value


@kernel
def _matrices(
    flat: NDArray[np.float32], sizes: NDArray[np.intp], has_bias: bool
) -> list[Matrix]:
    """View each layer as (inputs, units), with its bias as one more row."""
    matrices = []
    for i in range(len(sizes) - 1):
        n_rows, n_units = sizes[i] + has_bias, sizes[i + 1]
        matrices.append(flat[: n_rows * n_units].reshape(n_rows, n_units))
        flat = flat[n_rows * n_units :]
    return matrices


@kernel
def _transposed(matrix: Matrix) -> Matrix:
    out = zeros(matrix.shape[1], len(matrix))
    for i in range(len(out)):
        for j in range(len(matrix)):
            out[i, j] = matrix[j, i]
    return out


@kernel
def _forward(x: Matrix, layer: Matrix, has_bias: bool) -> Matrix:
    output, bias = zeros(len(x), layer.shape[1]), layer[-1]
    for i in range(len(x) if has_bias else 0):
        for j in range(len(bias)):
            output[i, j] = bias[j]
    add_product(output, x, layer[: x.shape[1]])
    return output


@inline
def _apply_slope(values: Matrix, signs: Matrix, slope: float) -> None:
    """Multiply by ``slope`` wherever ``signs`` is not positive."""
    for i in range(len(values)):
        for j in range(values.shape[1]):
            values[i, j] *= np.float32(1) if signs[i, j] > 0 else slope


@kernel
def _add_rows(total: NDArray[np.float32], rows: Matrix) -> None:
    for i in range(len(rows)):
        for j in range(len(total)):
            total[j] += rows[i, j]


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
