"""Transitions made by hamiltorch, the sampler that Wong et al. used."""

import contextlib
import math
import random
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from sklearn_advnids.neural._globals import seeded_global_generator
from sklearn_advnids.neural._mcmc._hmc import Info, Mass, State, Target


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
    mass: Mass,
    step_size: float,
    n_steps: int,
    generator: torch.Generator,
) -> tuple[State, Info]:
    """Have hamiltorch make one transition, from the chain's own state.

    Over a longer run it would return its start as a draw, and go back there on a
    rejection just after burn-in. It tells only whether it accepted, so ``acceptance``
    is 0 or 1, and only a log density that is not finite counts as a divergence.
    """
    # It is shown the density of an offset that is scaled, for which the mass is 1.
    origin = torch.zeros_like(state.position)
    latest_offset, latest = origin, state

    def evaluate(offset: Tensor) -> State:
        nonlocal latest_offset, latest
        if not torch.equal(offset, latest_offset):
            latest_offset = offset.detach().clone()
            position = mass.add_scaled(state.position.clone(), latest_offset, 1)
            latest = State.at(target, position)
        return latest

    def log_density(offset: Tensor) -> Tensor:
        # Less the start's, or float32 would round away the change in energy.
        return offset.new_tensor(evaluate(offset).log_density - state.log_density)

    def gradient(offset: Tensor) -> Tensor:
        return mass.add_scaled(origin.clone(), evaluate(offset).gradient, 1)

    seed = int(torch.randint(2**31, (), generator=generator))
    with seeded_global_generator(seed), contextlib.redirect_stdout(None):
        offsets, accepted = import_hamiltorch().sample(
            log_density,
            origin.clone(),
            num_samples=1,
            burn=-1,
            num_steps_per_sample=n_steps,
            step_size=step_size,
            pass_grad=gradient,
            debug=2,
            verbose=False,
        )
    info = Info(float(accepted), not math.isfinite(latest.log_density), n_steps)
    return evaluate(offsets[-1]) if accepted else state, info
