"""A module's parameters as one vector, for the optimizer and the samplers.

They follow each other in the module's order, but matrices are stored transposed, as
(inputs, units), so that the weights that meet a row's padding come last.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn


def unflatten(flat: Tensor, shapes: Sequence[torch.Size]) -> list[Tensor]:
    """Return views of the last dimension of ``flat``, one of each shape."""
    pieces = flat.split([shape.numel() for shape in shapes], dim=-1)
    return [
        piece.view(flat.shape[:-1] + shape)
        for piece, shape in zip(pieces, shapes, strict=True)
    ]


def _stored(parameter: Tensor) -> Tensor:
    return parameter.T if parameter.ndim == 2 else parameter


def stored_shapes(parameters: Iterable[Tensor]) -> list[torch.Size]:
    """Return the shape that each parameter has in the vector."""
    return [_stored(parameter).shape for parameter in parameters]


def flatten(parameters: Iterable[Tensor]) -> Tensor:
    """Copy the parameters into a new vector."""
    return torch.cat([_stored(p.detach()).flatten() for p in parameters])


def views(flat: Tensor, shapes: Sequence[torch.Size]) -> list[Tensor]:
    """View ``flat`` as the module's parameters, given their stored shapes."""
    return [_stored(piece) for piece in unflatten(flat, shapes)]


def share_memory(
    parameters: Sequence[nn.Parameter], weights: Tensor, gradient: Tensor
) -> None:
    """Make the parameters views of ``weights``, and their gradients of ``gradient``."""
    shapes = stored_shapes(parameters)
    pieces = views(weights, shapes), views(gradient, shapes)
    for parameter, value, by_value in zip(parameters, *pieces, strict=True):
        parameter.data, parameter.grad = value, by_value
