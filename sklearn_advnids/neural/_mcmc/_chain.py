"""Run one chain: a warm-up that tunes the step size and the mass, then the draws."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_advnids.neural._mcmc import _hmc
from sklearn_advnids.neural._mcmc._hmc import Info, Mass, State, Target

# Takes the step size and the number of steps, which NUTS treats as a limit.
Step = Callable[[Target, State, Mass, float, int, torch.Generator], tuple[State, Info]]

_DURATION = 1.5  # about the quarter turn in which a standard normal forgets its start
_MAX_STEPS = 64
_MIN_WINDOW = 10  # draws; fewer say too little of the variances
_MAX_WINDOW = 50  # a longer run is thinned, since its draws are held in memory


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


def first_step_size(
    target: Target, state: State, mass: Mass, generator: torch.Generator
) -> tuple[float, int]:
    """Halve the step size until one step is likely to be accepted; count the tries."""
    for n_tries in range(1, 40):
        step_size = 2.0 ** (1 - n_tries)
        _, info = _hmc.hmc_step(target, state, mass, step_size, 1, generator)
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


def _vary(
    step_size: float, schedule: Schedule, length: float, generator: torch.Generator
) -> tuple[float, int]:
    """Draw a step size and a number of steps, so that no trajectory is periodic.

    Unless the schedule fixes it, the number of steps is ``length`` on average.
    """

    def around(value: float, share: float) -> float:
        return value * (1 + share * (2 * _hmc.uniform(generator) - 1))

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
