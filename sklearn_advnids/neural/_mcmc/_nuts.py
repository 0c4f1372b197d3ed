"""The No-U-Turn sampler of Hoffman and Gelman, with multinomial draws."""

import math

import numpy as np
import torch
from torch import Tensor

from sklearn_advnids.neural._mcmc._integrator import (
    MAX_ENERGY_ERROR,
    Info,
    Mass,
    Particle,
    State,
    Target,
    dot,
    draw_momentum,
    integrate,
    uniform,
)


def _turned(first: Tensor, last: Tensor, total: Tensor) -> bool:
    """Tell from its end momenta and their sum whether a stretch has made a U-turn."""
    return dot(first, total) <= 0 or dot(last, total) <= 0


class _Subtree:
    """Builds stretches of 2**depth steps without recursion, in buffers that it reuses.

    After :meth:`grow`, ``log_weight`` and ``total`` are the stretch's summed density
    and momentum, and :meth:`choice` is a draw from its points.
    """

    def __init__(self, like: Tensor, start_energy: float, max_depth: int) -> None:
        self.start_energy = start_energy
        self.n_steps, self.summed_acceptance, self.diverged = 0, 0.0, False
        self.total, self._span, self._position, self._gradient = like.new_empty(
            4, len(like)
        )
        # For the open stretch of each size: its first momentum, and the total before.
        self._firsts, self._before = like.new_empty(2, max_depth, len(like))

    def choice(self) -> State:
        return State(self._position.clone(), self._gradient.clone(), self._log_density)

    def grow(
        self,
        target: Target,
        end: Particle,
        step_size: float,
        depth: int,
        generator: torch.Generator,
    ) -> bool:
        """Move ``end`` onward, and return False at a divergence or an inner U-turn."""
        self.log_weight = -math.inf
        self.total.zero_()
        for leaf in range(2**depth):
            integrate(target, end, step_size, 1)
            error = end.energy() - self.start_energy
            self.n_steps += 1
            self.summed_acceptance += math.exp(min(0.0, -error))
            if error > MAX_ENERGY_ERROR:
                self.diverged = True
                return False
            self.log_weight = np.logaddexp(self.log_weight, -error)
            if uniform(generator) < math.exp(-error - self.log_weight):
                self._position.copy_(end.position)
                self._gradient.copy_(end.gradient)
                self._log_density = end.log_density

            # An even leaf opens stretches; an odd one closes one for each trailing 1.
            slot = (leaf >> 1).bit_count()
            if leaf % 2 == 0:
                self._firsts[slot] = end.momentum
                self._before[slot] = self.total
            self.total += end.momentum
            n_closed = (leaf & ~(leaf + 1)).bit_count()
            for closed in range(slot, slot - n_closed, -1):
                torch.sub(self.total, self._before[closed], out=self._span)
                if _turned(self._firsts[closed], end.momentum, self._span):
                    return False
        return True


def nuts_step(
    target: Target,
    state: State,
    mass: Mass,
    step_size: float,
    n_steps: int,
    generator: torch.Generator,
) -> tuple[State, Info]:
    """Double a trajectory until it turns back, and draw one of its points.

    It takes no more than ``n_steps`` steps.
    """
    max_depth = (n_steps + 1).bit_length() - 1
    total = draw_momentum(state, generator)
    ends = {sign: Particle.launch(state, total, mass) for sign in (-1, 1)}
    subtree = _Subtree(total, ends[1].energy(), max_depth)
    log_weight = 0.0
    for depth in range(max_depth):
        sign = 1 if uniform(generator) < 0.5 else -1
        if not subtree.grow(target, ends[sign], sign * step_size, depth, generator):
            break
        if uniform(generator) < math.exp(min(0.0, subtree.log_weight - log_weight)):
            state = subtree.choice()
        log_weight = np.logaddexp(log_weight, subtree.log_weight)
        total += subtree.total
        if _turned(ends[-1].momentum, ends[1].momentum, total):
            break
    acceptance = subtree.summed_acceptance / subtree.n_steps
    return state, Info(acceptance, subtree.diverged, subtree.n_steps)
