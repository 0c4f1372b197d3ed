"""Run one chain: warm-up, then draws."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_advnids.neural._mcmc._adaptation import (
    DualAveraging,
    first_step_size,
    mass_windows,
)
from sklearn_advnids.neural._mcmc._integrator import Info, Mass, State, Target, uniform

# Takes the step size and the number of steps, which NUTS treats as a limit.
Step = Callable[[Target, State, Mass, float, int, torch.Generator], tuple[State, Info]]

_DURATION = 1.5  # about the quarter turn in which a standard normal forgets its start
_MAX_STEPS = 64


@dataclass(frozen=True)
class Schedule:
    """How long a chain runs."""

    n_warmup: int
    n_transitions: int
    n_steps: int | None = None  # None takes as many as reach a nearly independent draw
    step_size: float | None = None  # None is adapted, along with the mass
    target_acceptance: float = 0.8
    jitter: float = 0.4  # the share by which the step size varies, given n_steps


class Transition(NamedTuple):
    """One move of a chain."""

    state: State
    info: Info
    step_size: float


def _vary(
    step_size: float, schedule: Schedule, length: float, generator: torch.Generator
) -> tuple[float, int]:
    """Draw a step size and a number of steps, so that no trajectory is periodic.

    Unless the schedule fixes it, the number of steps is ``length`` on average.
    """

    def around(value: float, share: float) -> float:
        return value * (1 + share * (2 * uniform(generator) - 1))

    if schedule.n_steps is not None:
        return around(step_size, schedule.jitter), schedule.n_steps
    return around(step_size, 0.2), max(round(around(length, 0.6)), 1)


def run_chain(
    target: Target,
    start: Tensor,
    mass: Mass,
    step: Step,
    schedule: Schedule,
    generator: torch.Generator,
) -> Iterator[Transition]:
    """Yield every transition, those of the warm-up first."""
    state = State.at(target, start)
    n_adapting = schedule.n_warmup if schedule.step_size is None else 0
    windows, seen = mass_windows(n_adapting), []
    step_size, averaging = schedule.step_size, None
    for index in range(schedule.n_warmup + schedule.n_transitions):
        n_tries = 0
        if step_size is None:
            step_size, n_tries = first_step_size(target, state, mass, generator)
            averaging = DualAveraging.start(step_size)
        # Until the mass is fitted, it is mostly the narrow directions that must move.
        length = min(_DURATION / step_size, _MAX_STEPS) / (2 * len(windows) or 1)
        trajectory = _vary(step_size, schedule, length, generator)
        state, info = step(target, state, mass, *trajectory, generator)
        yield Transition(
            state, info._replace(n_steps=info.n_steps + n_tries), step_size
        )
        if averaging is None or index >= n_adapting:
            continue
        averaging = averaging.update(schedule.target_acceptance - info.acceptance)
        is_last = index == n_adapting - 1
        step_size = averaging.averaged if is_last else averaging.step_size
        if windows and index in windows[0]:
            seen.append(state)
            if index == windows[0][-1]:
                mass, step_size = mass.refit(seen), None
                windows, seen = windows[1:], []
