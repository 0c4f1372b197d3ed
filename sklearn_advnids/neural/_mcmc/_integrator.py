"""Hamiltonian dynamics: the records of a chain, and the one integrator."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

MAX_ENERGY_ERROR = 1000.0  # a trajectory beyond this has diverged


class Target(Protocol):
    """A log density that is the sum of ``n_parts`` terms."""

    n_parts: int

    def __call__(self, position: Tensor, out: Tensor, part: int | None = None) -> float:
        """Return the log density, or a term of it; its gradient goes to ``out``."""


class State(NamedTuple):
    """Where a chain stands. Its tensors are never changed."""

    position: Tensor
    gradient: Tensor
    log_density: float

    @classmethod
    def at(cls, target: Target, position: Tensor) -> "State":
        gradient = torch.empty_like(position)
        return cls(position, gradient, target(position, gradient))


class Info(NamedTuple):
    """What one transition did."""

    acceptance: float
    diverged: bool
    n_steps: int


def dot(a: Tensor, b: Tensor) -> float:
    """Return the inner product, in pieces short enough to add up well in float32."""
    piece = 2**15
    if len(a) <= piece:
        return torch.dot(a, b).item()
    products = list(map(torch.dot, a.split(piece), b.split(piece)))
    return torch.stack(products).double().sum().item()


@dataclass
class Particle:
    """A point that the integrator moves in place.

    ``scale`` is the square root of the diagonal inverse mass. The momentum is kept
    multiplied by it, so it is a standard normal and the mass appears nowhere else.
    """

    position: Tensor
    gradient: Tensor
    log_density: float
    momentum: Tensor
    scale: Tensor

    @classmethod
    def launch(cls, state: State, momentum: Tensor, scale: Tensor) -> "Particle":
        position, gradient = state.position.clone(), state.gradient.clone()
        return cls(position, gradient, state.log_density, momentum.clone(), scale)

    def energy(self) -> float:
        """Return the Hamiltonian, or infinity where it is not a finite number."""
        energy = dot(self.momentum, self.momentum) / 2 - self.log_density
        return energy if math.isfinite(energy) else math.inf


def draw_momentum(state: State, generator: torch.Generator) -> Tensor:
    """Draw on the CPU, so that a seed gives the same momenta on every device."""
    like = state.position
    return torch.randn(like.shape, generator=generator, dtype=like.dtype).to(like)


def uniform(generator: torch.Generator) -> float:
    return torch.rand((), generator=generator, dtype=torch.float64).item()


def integrate(
    target: Target, particle: Particle, step_size: float, n_steps: int
) -> None:
    """Move ``particle`` by ``n_steps`` reversible, volume-preserving steps.

    With one part this is the leapfrog. With M parts it is the symmetric splitting of
    Cobb and Jalaian (2021): half kicks by parts 1, ..., M, M, ..., 1, with equal drifts
    between different parts. Kicks that follow each other are fused.
    """
    position, momentum = particle.position, particle.momentum
    gradient, scale = particle.gradient, particle.scale
    last = target.n_parts - 1
    cycle = [*range(1, last), *range(last, -1, -1)]
    if last:
        target(position, gradient, 0)
    momentum.addcmul_(scale, gradient, value=step_size / 2)
    for step in range(1, n_steps + 1):
        for part in cycle:
            position.addcmul_(scale, momentum, value=step_size / len(cycle))
            particle.log_density = target(position, gradient, part)
            fused = step < n_steps if part == 0 else part == last
            momentum.addcmul_(scale, gradient, value=step_size / (1 if fused else 2))
    if last:
        particle.log_density = target(position, gradient)
