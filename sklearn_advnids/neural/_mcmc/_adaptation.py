"""Warm-up: tuning the step size and the diagonal mass."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_advnids.neural._mcmc._hmc import hmc_step
from sklearn_advnids.neural._mcmc._integrator import State, Target

_MIN_WINDOW = 15  # draws; fewer say too little of the variances


def first_step_size(
    target: Target, state: State, scale: Tensor, generator: torch.Generator
) -> tuple[float, int]:
    """Halve the step size until one step is likely to be accepted; count the tries."""
    for n_tries in range(1, 40):
        step_size = 2.0 ** (1 - n_tries)
        _, info = hmc_step(target, state, step_size, scale, generator, n_steps=1)
        if info.acceptance > 0.8:
            break
    return step_size, n_tries


class DualAveraging(NamedTuple):
    """Steers the step size to a target acceptance (Hoffman and Gelman, section 3.2)."""

    anchor: float
    step_size: float
    averaged: float
    shortfall: float = 0.0
    n_updates: int = 0

    @classmethod
    def start(cls, step_size: float) -> "DualAveraging":
        return cls(math.log(2 * step_size), step_size, step_size)

    def update(self, shortfall: float) -> "DualAveraging":
        """Take in how far the last acceptance fell short of the target."""
        n = self.n_updates + 1
        shortfall = self.shortfall + (shortfall - self.shortfall) / (n + 10)
        # Twice the usual damping of 0.05, which swings too far in short warm-ups.
        step_size = math.exp(min(self.anchor - math.sqrt(n) / 0.1 * shortfall, 10.0))
        weight = n**-0.75
        averaged = step_size**weight * self.averaged ** (1 - weight)
        return DualAveraging(self.anchor, step_size, averaged, shortfall, n)


def mass_windows(n_warmup: int) -> list[range]:
    """Return the doubling runs of warm-up iterations that each estimate the mass."""
    start, stop = n_warmup * 15 // 100, n_warmup * 70 // 100
    size = max(_MIN_WINDOW, n_warmup // 10)
    windows = []
    while start + size <= stop:
        end = stop if start + 3 * size > stop else start + size
        windows.append(range(start, end))
        start, size = end, 2 * size
    return windows


class MassEstimate:
    """Running variances of positions and gradients, by Welford's updates.

    The scale is the fourth root of their ratio, which for independent normals is exact
    after two draws. The variance of positions alone needs a chain that has mixed.
    """

    def __init__(self, like: Tensor) -> None:
        self.n = 0
        self.mean, self.squares = like.new_zeros(2, 2, len(like))

    def add(self, state: State) -> None:
        self.n += 1
        values = torch.stack([state.position, state.gradient])
        deviation = values - self.mean
        self.mean.add_(deviation, alpha=1 / self.n)
        self.squares.addcmul_(deviation, values - self.mean)

    def scale(self, previous: Tensor) -> Tensor:
        """Return the new scale, shrunk towards the last as if that had 5 draws."""
        estimate = (self.squares[0] / self.squares[1]) ** 0.25
        usable = estimate.isfinite() & (estimate > 0)
        change = torch.where(usable, estimate / previous, 1.0)
        return previous * change ** (self.n / (self.n + 5))
