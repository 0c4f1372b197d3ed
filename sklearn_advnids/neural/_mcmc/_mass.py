"""Mass matrices, which let every direction of a density move at a like pace.

Each is held as its scale: the symmetric square root of its inverse.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_advnids.neural._mcmc._hmc import State

_MAX_RANK = 64  # directions that are rescaled on each side of a matrix
_NEGLIGIBLE = 0.1  # a pull that varies less barely narrows the prior
_MIN_CURVATURE = 2.0  # a matrix with no more is not worth rescaling; the prior's is 1


class DiagonalMass:
    """A scale for each coordinate."""

    def __init__(self, scale: Tensor) -> None:
        self.scales = {power: scale**power for power in (-1, 1, 2)}

    def add_scaled(
        self, out: Tensor, vector: Tensor, power: int, factor: float = 1.0
    ) -> Tensor:
        return out.addcmul_(self.scales[power], vector, value=factor)

    def refit(self, states: Sequence[State]) -> "DiagonalMass":
        """Take the fourth root of the variance of positions over that of gradients.

        For independent normals this is exact after two draws, while the variance of
        positions alone needs a chain that has mixed.
        """
        positions = torch.stack([state.position for state in states])
        gradients = torch.stack([state.gradient for state in states])
        estimate = (positions.var(dim=0) / gradients.var(dim=0)) ** 0.25
        usable = estimate.isfinite() & (estimate > 0)
        change = torch.where(usable, estimate / self.scales[1], 1.0)
        trust = len(states) / (len(states) + 5)  # as if the old scale had 5 draws
        return DiagonalMass(self.scales[1] * change**trust)


class _Block(NamedTuple):
    """Takes a matrix M to ``M + left.T @ (change * (left @ M @ right.T)) @ right``."""

    span: slice  # where the matrix lies in a position
    left: Tensor  # orthonormal rows
    right: Tensor  # orthonormal rows
    changes: dict[int, Tensor]  # each power of the scale, less 1, as (left, right)


class KroneckerMass(NamedTuple):
    """For a standard normal prior on matrices, which the data narrow in few directions.

    In a layer of weights, those are products of a direction among its inputs and one
    among its units. Each product gets a scale, and all else keeps the prior's scale.
    """

    shapes: Sequence[torch.Size]  # of the arrays that make up a position, in order
    blocks: Sequence[_Block] = ()

    def add_scaled(
        self, out: Tensor, vector: Tensor, power: int, factor: float = 1.0
    ) -> Tensor:
        for span, left, right, changes in self.blocks:
            shape = left.shape[1], right.shape[1]
            inner = left.mm(vector[span].view(shape)).mm(right.T).mul_(changes[power])
            out[span].view(shape).addmm_(left.T, inner.mm(right), alpha=factor)
        return out.add_(vector, alpha=factor)

    def refit(self, states: Sequence[State]) -> "KroneckerMass":
        """Find the narrow directions as those in which the likelihood's pull varies."""
        pulls = states[0].position.new_empty(len(states), len(states[0].position))
        for pull, state in zip(pulls, states, strict=True):
            torch.add(state.gradient, state.position, out=pull)  # less the prior's
        pulls.sub_(pulls.mean(dim=0)).div_((len(states) - 1) ** 0.5)
        blocks, start = [], 0
        for shape in self.shapes:
            span = slice(start, start + shape.numel())
            n_rows = shape[0] if shape else 1
            blocks.append(_fit_block(span, pulls[:, span].unflatten(1, (n_rows, -1))))
            start = span.stop
        return self._replace(blocks=[block for block in blocks if block is not None])


def _fit_block(span: slice, pulls: Tensor) -> _Block | None:
    """Fit to (draws, rows, columns), whose squares add up to variances."""
    right = _leading_directions(pulls.flatten(0, 1))
    pulls = pulls @ right.T
    left = _leading_directions(pulls.mT.flatten(0, 1))
    variance = (left @ pulls).square().sum(dim=0)
    # Where a normal likelihood has curvature c, its pull has variance c**2 / (1 + c).
    curvature = variance / 2 + (variance + variance.square() / 4).sqrt()
    if not (curvature > _MIN_CURVATURE).any():
        return None
    matters = variance > _NEGLIGIBLE
    rows, columns = matters.any(dim=1), matters.any(dim=0)
    scale = (1 + curvature[rows][:, columns]).rsqrt()
    changes = {power: scale**power - 1 for power in (-1, 1, 2)}
    return _Block(span, left[rows], right[columns], changes)


def _leading_directions(rows: Tensor) -> Tensor:
    """Return the leading right singular vectors, through the smaller Gram matrix."""
    is_tall = len(rows) >= rows.shape[1]
    gram = rows.T @ rows if is_tall else rows @ rows.T
    values, vectors = torch.linalg.eigh(gram.double())
    leading = vectors.T[values > _NEGLIGIBLE][-_MAX_RANK:].flip(0).to(rows)
    return leading if is_tall else torch.linalg.qr((leading @ rows).T).Q.T
