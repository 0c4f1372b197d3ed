"""The No-U-Turn sampler of Hoffman and Gelman, with multinomial draws."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sklearn_advnids.neural._mcmc import _hmc
from sklearn_advnids.neural._mcmc._hmc import Info, Mass, State, Target, uniform


def _turned(first: Tensor, last: Tensor, total: Tensor) -> bool:
    """Tell from its end momenta and their sum whether a stretch has made a U-turn."""
    return _hmc.dot(first, total) <= 0 or _hmc.dot(last, total) <= 0


class _Stretch(NamedTuple):
    """The momenta of consecutive points."""

    first: Tensor
    last: Tensor
    total: Tensor  # the sum of them all


def _join(left: _Stretch, right: _Stretch) -> _Stretch | None:
    """Return two adjacent stretches as one, or None if that has made a U-turn.

    A stretch that has come full circle seems not to have turned, so each half is also
    tested with the nearest point of the other.
    """
    total = left.total + right.total
    if (
        _turned(left.first, right.last, total)
        or _turned(left.first, right.first, left.total + right.first)
        or _turned(left.last, right.last, left.last + right.total)
    ):
        return None
    return _Stretch(left.first, right.last, total)


class _Subtree:
    """Builds stretches of 2**depth steps.

    After :meth:`grow`, ``log_weight`` is the stretch's summed density, and
    :meth:`choice` is a draw from its points.
    """

    def __init__(self, like: Tensor, start_energy: float) -> None:
        self.start_energy = start_energy
        self.n_steps, self.summed_acceptance, self.diverged = 0, 0.0, False
        self._position, self._gradient = like.new_empty(2, len(like))

    def choice(self) -> State:
        return State(self._position.clone(), self._gradient.clone(), self._log_density)

    def grow(
        self,
        target: Target,
        end: _hmc.Particle,
        step_size: float,
        depth: int,
        generator: torch.Generator,
    ) -> _Stretch | None:
        """Move ``end`` onward, and return None at a divergence or an inner U-turn."""
        self.log_weight = -math.inf
        unjoined: list[_Stretch] = []
        for leaf in range(2**depth):
            _hmc.integrate(target, end, step_size, 1)
            error = end.energy() - self.start_energy
            self.n_steps += 1
            self.summed_acceptance += math.exp(min(0.0, -error))
            if error > _hmc.MAX_ENERGY_ERROR:
                self.diverged = True
                return None
            self.log_weight = np.logaddexp(self.log_weight, -error)
            if uniform(generator) < math.exp(-error - self.log_weight):
                self._position.copy_(end.position)
                self._gradient.copy_(end.gradient)
                self._log_density = end.log_density

            momentum = end.momentum.clone()
            unjoined.append(_Stretch(momentum, momentum, momentum))
            # Each trailing 1 in the leaf's number completes a stretch twice as long.
            for _ in range((leaf & ~(leaf + 1)).bit_count()):
                if (joined := _join(*unjoined[-2:])) is None:
                    return None
                unjoined[-2:] = [joined]
        return unjoined[0]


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
    total = _hmc.draw_momentum(state, generator)
    ends = {sign: _hmc.Particle.launch(state, total, mass) for sign in (-1, 1)}
    subtree = _Subtree(total, ends[1].energy())
    log_weight = 0.0
    for depth in range(max_depth):
        sign = 1 if uniform(generator) < 0.5 else -1
        old = _Stretch(ends[-sign].momentum, ends[sign].momentum.clone(), total)
        new = subtree.grow(target, ends[sign], sign * step_size, depth, generator)
        if new is None:
            break
        if uniform(generator) < math.exp(min(0.0, subtree.log_weight - log_weight)):
            state = subtree.choice()
        log_weight = np.logaddexp(log_weight, subtree.log_weight)
        if (whole := _join(old, new)) is None:
            break
        total = whole.total
    acceptance = subtree.summed_acceptance / subtree.n_steps
    return state, Info(acceptance, subtree.diverged, subtree.n_steps)
