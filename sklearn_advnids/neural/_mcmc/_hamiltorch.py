"""Transitions made by hamiltorch, the sampler that Wong et al. used."""

import contextlib
import math
import random
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from sklearn_advnids.neural._globals import seeded_global_generator
from sklearn_advnids.neural._mcmc._integrator import Info, State, Target


def import_hamiltorch() -> ModuleType:
    """Import hamiltorch, and undo its reseeding of every global generator."""
    with seeded_global_generator(0):
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        try:
            import hamiltorch
        except ImportError as error:
            raise ImportError(
                "sampler='hamiltorch' needs hamiltorch, which is not on PyPI. Install "
                "it with: pip install git+https://github.com/AdamCobb/hamiltorch"
            ) from error
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
    return hamiltorch


def hamiltorch_step(
    target: Target,
    state: State,
    step_size: float,
    scale: Tensor,
    generator: torch.Generator,
    *,
    n_steps: int,
) -> tuple[State, Info]:
    """Have hamiltorch make one transition, from the chain's own state.

    Over a longer run it would return its start as a draw, and go back there on a
    rejection just after burn-in. It tells only whether it accepted, so ``acceptance``
    is 0 or 1, and only a log density that is not finite counts as a divergence.
    """
    latest = state

    def evaluate(position: Tensor) -> State:
        nonlocal latest
        if not torch.equal(position, latest.position):
            latest = State.at(target, position.detach())
        return latest

    def log_density(position: Tensor) -> Tensor:
        # Less the start's, or float32 would round away the change in energy.
        return position.new_tensor(evaluate(position).log_density - state.log_density)

    seed = int(torch.randint(2**31, (), generator=generator))
    with seeded_global_generator(seed), contextlib.redirect_stdout(None):
        positions, accepted = import_hamiltorch().sample(
            log_density,
            state.position,
            num_samples=1,
            burn=-1,
            num_steps_per_sample=n_steps,
            step_size=step_size,
            inv_mass=scale.square(),
            pass_grad=lambda position: evaluate(position).gradient,
            debug=2,
            verbose=False,
        )
    info = Info(float(accepted), not math.isfinite(latest.log_density), n_steps)
    return evaluate(positions[-1]) if accepted else state, info
