"""The networks of Wong et al. Both take rows cut short of their zero padding."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from sklearn_advnids.neural._globals import seeded_global_generator
from sklearn_advnids.neural._inputs import Block, length_blocks, row_widths

Architecture = str | Callable[[int, int], nn.Module]

_MIN_WIDTH = 32  # of the FcNN's last hidden layer


class Dense(nn.Linear):
    """A linear layer that takes rows cut short of their zero padding."""

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight[:, : x.shape[1]], self.bias)


class FcNN(nn.Module):
    """Four dense layers, with ReLU, leaky ReLU and ReLU between them."""

    negative_slopes = (0.0, 0.01, 0.0)

    def __init__(self, n_features: int, n_classes: int, hidden_size: int) -> None:
        super().__init__()
        half = max(hidden_size // 2, 1)
        last = max(hidden_size // n_classes, min(half, _MIN_WIDTH))
        sizes = (n_features, hidden_size, half, last, n_classes)
        self.layers = nn.ModuleList(Dense(*pair) for pair in pairwise(sizes))

    def forward(self, x: Tensor) -> Tensor:
        *hidden, output = self.layers
        for layer, slope in zip(hidden, self.negative_slopes, strict=True):
            x = F.leaky_relu(layer(x), slope)
        return output(x)


class _ConvStage(nn.Conv2d):
    """Convolution, max pooling and ReLU, on (rows, channels, 1, positions).

    The dimension of 1 lets tensors be stored channels last, the layout of torch's
    vectorized convolution and pooling.
    """

    def __init__(self, n_in: int, n_out: int, pool: int, strided: bool) -> None:
        super().__init__(n_in, n_out, kernel_size=(1, 3), padding=(0, 1))
        self.pool = pool
        self.step = pool if strided else 1
        self.lead = 0 if strided else (pool - 1) // 2

    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x.contiguous(memory_format=torch.channels_last))
        if self.step == 1:
            x = F.pad(x, (self.lead, self.pool - 1 - self.lead), value=-math.inf)
        pooled = F.max_pool2d(x, (1, self.pool), (1, self.step), ceil_mode=True)
        return F.relu(pooled)

    def reach(self, n_inputs: int) -> tuple[int, int]:
        """Count the outputs that the first inputs affect, and the inputs those read."""
        n_outputs = math.ceil((n_inputs + 1 + self.lead) / self.step)
        return n_outputs, (n_outputs - 1) * self.step - self.lead + self.pool + 1


def _extend(x: Tensor, blank: Tensor, n_positions: int) -> Tensor:
    """Continue every row of ``x`` up to ``n_positions`` with the blank row's values."""
    tail = blank[..., x.shape[-1] : n_positions]
    if not tail.shape[-1]:
        return x
    tail = tail.expand(len(x), -1, -1, -1)
    return torch.cat([x, tail.contiguous(memory_format=torch.channels_last)], dim=-1)


class CNN1d(nn.Module):
    """Three convolutions of 32, 64 and 128 filters, pooled by 4, 8 and 16.

    Over the padding every row has the activations of an all-zero row, so these are
    computed once, and the rest only as far as the given columns reach.
    """

    def __init__(
        self, n_features: int, n_classes: int, hidden_size: int, strided: bool
    ) -> None:
        super().__init__()
        self.n_features = n_features
        self.stages = nn.ModuleList(
            _ConvStage(*sizes, strided)
            for sizes in ((1, 32, 4), (32, 64, 8), (64, 128, 16))
        )
        n_positions = math.ceil(n_features / (4 * 8 * 16)) if strided else n_features
        self.hidden = nn.Linear(128 * n_positions, hidden_size)
        self.output = nn.Linear(hidden_size, n_classes)

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.is_cpu:  # a shuffled batch mixes short and long rows
            blocks = blocks_for(self, row_widths(x.numpy()))
            features = torch.cat([self._convolve(x[rows, :w]) for rows, w in blocks])
            x = features[np.concatenate([rows for rows, _ in blocks]).argsort()]
        else:
            x = self._convolve(x)
        return self.output(F.relu(self.hidden(x)))

    def _convolve(self, x: Tensor) -> Tensor:
        x = x[:, None, None, :]
        blank = x.new_zeros(1, 1, 1, self.n_features)
        for stage in self.stages:
            assert isinstance(stage, _ConvStage)
            if x.shape[-1] == blank.shape[-1]:
                x = blank = stage(x)  # nothing is left to continue
                continue
            n_outputs, n_inputs = stage.reach(x.shape[-1])
            x = stage(_extend(x, blank, n_inputs))[..., :n_outputs]
            blank = stage(blank)
        return _extend(x, blank, blank.shape[-1]).flatten(1)


def _embeddings(module: nn.Module) -> list[nn.Module]:
    return [
        x for x in module.modules() if isinstance(x, nn.Embedding | nn.EmbeddingBag)
    ]


def _as_indices(_: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(x.long() for x in arguments[:1]) + arguments[1:]


@torch.no_grad()
def takes_integers(module: nn.Module, n_features: int) -> bool:
    """Tell whether a module, or an embedding in it, drops its input's fractions."""
    seen: list[Tensor] = []

    def differ(*values: float) -> NDArray[np.bool_]:
        seen.clear()
        for value in values:
            module(torch.full((2, n_features), value, dtype=torch.float32))
        return ~np.array([*map(torch.equal, seen, seen[len(seen) // 2 :])])

    with ExitStack() as hooks:
        for layer in [module, *_embeddings(module)]:
            hooks.enter_context(
                layer.register_forward_hook(lambda *a: seen.append(a[2].clone()))
            )
        steps = differ(0, 1) & ~differ(0, 0.4)
        # Only then is it safe to go above 1: the module may multiply by 255 itself.
        return bool(steps.any() and (steps & ~differ(1, 1.4)).any())


def _checked(module: object, n_features: int, n_classes: int) -> nn.Module:
    """Refuse a user's module unless it maps rows to logits."""
    if not isinstance(module, nn.Module):
        raise TypeError(
            "architecture(n_features, n_classes) must return a torch.nn.Module, "
            f"not {type(module).__name__}."
        )
    for embedding in _embeddings(module):
        embedding.register_forward_pre_hook(_as_indices)
    with torch.no_grad():
        output = module.float().cpu().eval()(torch.rand(2, n_features))
    if getattr(output, "shape", None) != (2, n_classes):
        raise ValueError(
            f"The module must return logits of shape (n_samples, {n_classes}); for 2 "
            f"rows it gave {getattr(output, 'shape', type(output).__name__)}."
        )
    if output.min() >= 0 and torch.allclose(output.sum(dim=1), torch.ones(2)):
        raise ValueError("The module must return logits: remove its final softmax.")
    return module


def outline(
    architecture: Architecture,
    n_features: int,
    n_classes: int,
    hidden_size: int | str,
    seed: int = 0,
) -> nn.Module:
    """Build the network. Ours get no storage for their weights, which is quick."""
    if isinstance(architecture, nn.Module):
        raise TypeError(
            "architecture must be a function (n_features, n_classes) that builds a "
            "module, not the module itself."
        )
    if callable(architecture):
        with seeded_global_generator(seed):
            return _checked(architecture(n_features, n_classes), n_features, n_classes)
    if isinstance(hidden_size, str):
        hidden_size = 128 if architecture == "fcnn" else 5 * n_classes
    with torch.device("meta"):
        if architecture == "fcnn":
            return FcNN(n_features, n_classes, hidden_size)
        return CNN1d(n_features, n_classes, hidden_size, architecture == "cnn1d")


def initialize(module: nn.Module, seed: int) -> nn.Module:
    """Give one of our outlines normal weights, scaled by fan-in, and zero biases."""
    generator = torch.Generator().manual_seed(seed)
    for weight in module.float().to_empty(device="cpu").parameters():
        if weight.ndim == 1:
            nn.init.zeros_(weight)
        else:
            nn.init.kaiming_normal_(weight, nonlinearity="linear", generator=generator)
    return module


def blocks_for(
    module: nn.Module, widths: NDArray[np.intp], on_gpu: bool = False
) -> list[Block]:
    """Partition rows into blocks that ``module`` computes quickly, in little memory."""
    if isinstance(module, CNN1d):
        return length_blocks(widths, max_rows=128, min_saving=2**13)
    if on_gpu and isinstance(module, FcNN | nn.Linear):  # where each call is dear
        return length_blocks(widths, max_rows=2**15, min_saving=2**22)
    return length_blocks(widths, max_rows=1024, min_saving=2**15)
