"""Evaluate a trained network, under its own weights or under posterior draws."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, TypeGuard

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import gen_batches
from torch import Tensor, nn

from sklearn_advnids.neural._architectures import CNN1d, FcNN, blocks_for
from sklearn_advnids.neural._flat import unflatten
from sklearn_advnids.neural._inputs import Inputs

_SLAB_ROWS = 2**13
_DRAW_CELLS = 2**21  # weights of the draws that are evaluated together


def available_device(device: str) -> str:
    """Return ``device``, or the CPU on a machine that lacks that GPU."""
    index = torch.device(device).index or 0
    return device if device == "cpu" or index < torch.cuda.device_count() else "cpu"


def _dense_layers(module: nn.Module) -> dict[nn.Module, str]:
    return {x: name for name, x in module.named_modules() if isinstance(x, nn.Linear)}


def dense_inputs(module: nn.Module, x: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """Return each dense layer's input, by name in order of use, and the logits."""
    names, received = _dense_layers(module), {}

    def record(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        received[names[layer]] = arguments[0]

    with ExitStack() as hooks:
        for layer in names:
            hooks.enter_context(layer.register_forward_pre_hook(record))
        return received, module(x)


def is_plain_linear(layer: nn.Module) -> TypeGuard[nn.Linear]:
    """Tell whether a layer is dense, with no parameters but its weight and bias."""
    if not isinstance(layer, nn.Linear):
        return False
    expected = ["weight"] if layer.bias is None else ["weight", "bias"]
    return [name for name, _ in layer.named_parameters()] == expected


def last_layer(module: nn.Module, n_features: int) -> str:
    """Name the dense layer that gives the logits."""
    if isinstance(module, FcNN | CNN1d):
        return [*_dense_layers(module).values()][-1]
    x = torch.linspace(0, 1, 2 * n_features, dtype=torch.float32).view(2, -1)
    received, logits = dense_inputs(module.eval(), x)
    name = next(reversed(received), "")
    if is_plain_linear(layer := module.get_submodule(name)):
        # Draws are applied by this formula, whatever a subclass's forward does.
        own = nn.functional.linear(received[name], layer.weight, layer.bias)
        if own.shape == logits.shape and own.softmax(1).allclose(logits.softmax(1)):
            return name
    raise ValueError(
        "weights='last_layer' needs a module whose logits come from a torch.nn.Linear, "
        "with no normalization or scaling of its own. Add one, or set weights='all'."
    )


def sampled_parameters(module: nn.Module, layer: str | None) -> dict[str, nn.Parameter]:
    """Return the parameters of ``layer`` or, given None, all that can be trained."""
    if layer is not None:
        return dict(module.get_submodule(layer).named_parameters())
    return {name: p for name, p in module.named_parameters() if p.requires_grad}


class Network:
    """A module with its trained weights, and perhaps draws that replace some of them.

    Each thread builds its own, so they share nothing. Predictions use float64: in
    float32 a row's result varies with its batch, and certainty saturates at 1.
    """

    @torch.inference_mode(False)  # it may be kept, and differentiated later
    def __init__(
        self,
        module: nn.Module,
        state: dict[str, NDArray[Any]],
        device: str,
        draws: NDArray[np.float32] | None = None,
        layer: str | None = None,
        dtype: type[np.floating[Any]] = np.float64,
    ) -> None:
        self.device, self.dtype = available_device(device), dtype
        self.draws, self.layer = draws, layer
        self.shapes = {n: p.shape for n, p in sampled_parameters(module, layer).items()}
        weights = {name: self._tensor(values) for name, values in state.items()}
        module.load_state_dict(weights, assign=True)
        precision = torch.float64 if dtype is np.float64 else torch.float32
        self.module = module.to(self.device, precision).eval().requires_grad_(False)

    def _tensor(self, values: NDArray[Any]) -> Tensor:
        dtype = self.dtype if values.dtype.kind == "f" else values.dtype
        return torch.from_numpy(values.astype(dtype)).to(self.device)

    def _blocks(self, inputs: Inputs) -> Iterator[tuple[NDArray[np.intp], Tensor]]:
        # Sorted within slabs, so that rows are gathered from memory that is in cache.
        for start in range(0, len(inputs), _SLAB_ROWS):
            slab = inputs.widths[start : start + _SLAB_ROWS]
            for rows, width in blocks_for(self.module, slab):
                block = inputs.block(rows + start, width, self.dtype)
                yield rows + start, torch.from_numpy(block).to(self.device)

    def _logits(self, x: Tensor) -> Iterator[Tensor]:
        """Yield logits of shape (draws, classes, rows), some draws at a time."""
        if self.draws is None:
            yield self.module(x).T[None]
        elif self.layer is not None:
            features = dense_inputs(self.module, x)[0][self.layer]
            weight, *bias = unflatten(self._tensor(self.draws), [*self.shapes.values()])
            logits = (weight.flatten(0, 1) @ features.T).view(len(weight), -1, len(x))
            yield logits.add_(bias[0][..., None]) if bias else logits
        else:
            # The FcNN is small enough to gain from taking several draws at once.
            together = isinstance(self.module, FcNN)
            n_draws, n_weights = self.draws.shape
            step = min(max(1, _DRAW_CELLS // n_weights), 32) if together else 1
            for some in gen_batches(n_draws, step):
                flat = self._tensor(self.draws[some])
                if together:
                    yield torch.vmap(self._under, in_dims=(0, None))(flat, x).mT
                else:
                    yield self._under(flat[0], x).T[None]

    def _under(self, flat: Tensor, x: Tensor) -> Tensor:
        values = unflatten(flat, [*self.shapes.values()])
        weights = dict(zip(self.shapes, values, strict=True))
        return torch.func.functional_call(self.module, weights, x)

    def probabilities(
        self, inputs: Inputs
    ) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float64]]]:
        """Yield row numbers, and their probabilities as (draws, rows, classes)."""
        for rows, x in self._blocks(inputs):
            logits = torch.cat([*self._logits(x)])
            if not logits.sum().isfinite():
                raise ValueError(
                    "The network's output is not finite. X holds values far beyond "
                    "those it was fitted on."
                )
            yield rows, logits.softmax(dim=1).mT.cpu().numpy()

    def activations(
        self, inputs: Inputs, layer: str | None = None
    ) -> list[NDArray[Any]]:
        """Return what ``layer`` receives or, given None, every later dense layer."""
        layers: dict[str, NDArray[Any]] = {}
        for rows, x in self._blocks(inputs):
            for name, values in dense_inputs(self.module, x)[0].items():
                if name == layer or (layer is None and values is not x):
                    flat = values.reshape(len(x), -1).cpu().numpy()
                    if name not in layers:
                        shape = len(inputs), flat.shape[1]
                        layers[name] = np.empty(shape, self.dtype)
                    layers[name][rows] = flat
        return list(layers.values())

    def log_odds_gradient(self, inputs: Inputs, target: int) -> NDArray[np.float64]:
        """Differentiate a class's posterior log-odds by the unscaled rows."""
        gradient = np.empty(inputs.X.shape)
        for rows, x in self._blocks(inputs):
            # In two passes, so that only a few draws' graphs are held at a time.
            logits = torch.cat([*self._logits(x)]).requires_grad_()
            with torch.enable_grad():
                log_mass = logits.log_softmax(dim=1).logsumexp(dim=0)
                others = torch.cat([log_mass[:target], log_mass[target + 1 :]])
                log_odds = log_mass[target] - others.logsumexp(dim=0)
                (remaining,) = torch.autograd.grad(log_odds.sum(), logits)
                for some in self._logits(x.requires_grad_()):
                    if not some.requires_grad:
                        raise ValueError("A module of integer inputs has no gradient.")
                    some.backward(remaining[: len(some)])
                    remaining = remaining[len(some) :]
            assert x.grad is not None
            gradient[rows] = x.grad.cpu().numpy() * inputs.slope(rows)
        return gradient
