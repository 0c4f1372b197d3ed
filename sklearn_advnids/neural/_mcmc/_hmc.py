"""Hamiltonian dynamics: a chain's records, the integrator, and the plain HMC step."""

import math
from collections.abc import Sequence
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


class Mass(Protocol):
    """A mass matrix, as its scale: the symmetric square root of its inverse."""

    def add_scaled(
        self, out: Tensor, vector: Tensor, power: int, factor: float = 1.0
    ) -> Tensor:
        """Add ``factor * scale**power @ vector`` to ``out``; powers are -1, 1, 2."""

    def refit(self, states: Sequence[State]) -> "Mass":
        """Return a mass that suits the given draws."""


class Info(NamedTuple):
    """What one transition did."""

    acceptance: float
    diverged: bool
    n_steps: int


def dot(a: Tensor, b: Tensor) -> float:
    """Return the inner product, in pieces short enough to add up well in float32."""
    piece = 2**16
    if len(a) <= piece:
        return torch.dot(a, b).item()
    products = list(map(torch.dot, a.split(piece), b.split(piece)))
    return torch.stack(products).double().sum().item()


@dataclass
class Particle:
    """A point that the integrator moves in place.

    The momentum is kept multiplied by the mass's scale, so it is a standard normal.
    """

    position: Tensor
    gradient: Tensor
    log_density: float
    momentum: Tensor
    mass: Mass

    @classmethod
    def launch(cls, state: State, momentum: Tensor, mass: Mass) -> "Particle":
        position, gradient = state.position.clone(), state.gradient.clone()
        return cls(position, gradient, state.log_density, momentum.clone(), mass)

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

    With one part this is the leapfrog, with its drift shortened so that it follows a
    standard normal exactly. Otherwise each direction that the mass has made standard,
    and there may be millions, would add to the error in energy.

    With M parts it is the symmetric splitting of Cobb and Jalaian (2021): half kicks by
    parts 1, ..., M, M, ..., 1, with equal drifts between different parts. Kicks that
    follow each other are fused.
    """
    position, gradient = particle.position, particle.gradient
    add_scaled = particle.mass.add_scaled
    # Following the velocity applies the mass once a step, and the momentum twice.
    velocity = add_scaled(torch.zeros_like(position), particle.momentum, 1)
    last = target.n_parts - 1
    cycle = [*range(1, last), *range(last, -1, -1)]
    drift = step_size / (len(cycle) if last else 1 + min(step_size**2, 1) / 4)
    if last:
        target(position, gradient, 0)
    add_scaled(velocity, gradient, 2, step_size / 2)
    for step in range(1, n_steps + 1):
        for part in cycle:
            position.add_(velocity, alpha=drift)
            particle.log_density = target(position, gradient, part)
            fused = step < n_steps if part == 0 else part == last
            add_scaled(velocity, gradient, 2, step_size / (1 if fused else 2))
    add_scaled(particle.momentum.zero_(), velocity, -1)
    if last:
        particle.log_density = target(position, gradient)


def hmc_step(
    target: Target,
    state: State,
    mass: Mass,
    step_size: float,
    n_steps: int,
    generator: torch.Generator,
) -> tuple[State, Info]:
    """Follow one trajectory, and accept its end or stay."""
    particle = Particle.launch(state, draw_momentum(state, generator), mass)
    start_energy = particle.energy()
    integrate(target, particle, step_size, n_steps)
    error = particle.energy() - start_energy
    acceptance = math.exp(min(0.0, -error))
    if uniform(generator) < acceptance:
        state = State(particle.position, particle.gradient, particle.log_density)
    return state, Info(acceptance, error > MAX_ENERGY_ERROR, n_steps)
