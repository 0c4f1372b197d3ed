"""Hamiltonian Monte Carlo with trajectories of a fixed length."""

import math

import torch

from sklearn_advnids.neural._mcmc._integrator import (
    MAX_ENERGY_ERROR,
    Info,
    Mass,
    Particle,
    State,
    Target,
    draw_momentum,
    integrate,
    uniform,
)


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
