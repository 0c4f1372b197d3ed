"""Run one chain: warm-up, then draws."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_advnids.neural._mcmc._adaptation import (
    DualAveraging,
    MassEstimate,
    first_step_size,
    mass_windows,
)
from sklearn_advnids.neural._mcmc._integrator import Info, State, Target, uniform

Step = Callable[[Target, State, float, Tensor, torch.Generator], tuple[State, Info]]

_JITTER = 0.4  # step sizes vary by this share, so that no trajectory is periodic


@dataclass(frozen=True)
class Schedule:
    """How long a chain runs. A ``step_size`` of None is adapted, with the mass."""

    n_warmup: int
    n_transitions: int
    step_size: float | None = None
    target_acceptance: float = 0.8


class Transition(NamedTuple):
    """One move of a chain."""

    state: State
    info: Info
    step_size: float


def run_chain(
    target: Target, start: Tensor, step: Step, schedule: Schedule, seed: int
) -> Iterator[Transition]:
    """Yield every transition, those of the warm-up first."""
    generator = torch.Generator().manual_seed(seed)
    state, scale = State.at(target, start), torch.ones_like(start)
    n_adapting = schedule.n_warmup if schedule.step_size is None else 0
    windows, mass = mass_windows(n_adapting), MassEstimate(start)
    step_size, averaging = schedule.step_size, None
    for index in range(schedule.n_warmup + schedule.n_transitions):
        n_tries = 0
        if step_size is None:
            step_size, n_tries = first_step_size(target, state, scale, generator)
            averaging = DualAveraging.start(step_size)
        jittered = step_size * (1 + _JITTER * (2 * uniform(generator) - 1))
        state, info = step(target, state, jittered, scale, generator)
        yield Transition(
            state, info._replace(n_steps=info.n_steps + n_tries), step_size
        )
        if averaging is None or index >= n_adapting:
            continue
        averaging = averaging.update(schedule.target_acceptance - info.acceptance)
        is_last = index == n_adapting - 1
        step_size = averaging.averaged if is_last else averaging.step_size
        if windows and index in windows[0]:
            mass.add(state)
            if index == windows[0][-1]:
                scale, step_size = mass.scale(scale), None
                windows, mass = windows[1:], MassEstimate(start)
