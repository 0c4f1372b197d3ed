"""Warm-up: tuning the step size, and choosing the draws that fit the mass."""

import math
from typing import NamedTuple

import torch

from sklearn_advnids.neural._mcmc._hmc import hmc_step
from sklearn_advnids.neural._mcmc._integrator import Mass, State, Target

_MIN_WINDOW = 10  # draws; fewer say too little of the variances
_MAX_WINDOW = 50  # a longer run is thinned, since its draws are held in memory


def first_step_size(
    target: Target, state: State, mass: Mass, generator: torch.Generator
) -> tuple[float, int]:
    """Halve the step size until one step is likely to be accepted; count the tries."""
    for n_tries in range(1, 40):
        step_size = 2.0 ** (1 - n_tries)
        _, info = hmc_step(target, state, mass, step_size, 1, generator)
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
        windows.append(range(start, end, math.ceil((end - start) / _MAX_WINDOW)))
        start, size = end, 2 * size
    return windows
