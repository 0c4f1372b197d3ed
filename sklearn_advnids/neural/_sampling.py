"""Draw a network's weights from its posterior, in several chains."""

import time
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import Bunch
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from sklearn_advnids.neural._globals import using_threads
from sklearn_advnids.neural._mcmc._chain import Schedule, Step, run_chain
from sklearn_advnids.neural._mcmc._hamiltorch import hamiltorch_step, import_hamiltorch
from sklearn_advnids.neural._mcmc._hmc import hmc_step
from sklearn_advnids.neural._mcmc._nuts import nuts_step
from sklearn_advnids.neural._posterior import Model, Posterior


def make_step(sampler: str, n_steps: int, max_tree_depth: int) -> Step:
    """Return the transition that ``sampler`` names."""
    if sampler == "nuts":
        return partial(nuts_step, max_depth=max_tree_depth)
    if sampler == "hamiltorch":
        import_hamiltorch()  # fail now, not after training
        return partial(hamiltorch_step, n_steps=n_steps)
    return partial(hmc_step, n_steps=n_steps)  # a target in parts makes it split HMC


class _Chain(NamedTuple):
    draws: NDArray[np.float32]
    acceptance_rate: float
    step_size: float
    n_divergences: int
    n_leapfrog_steps: int


def _sample_chain(
    model: Model,
    step: Step,
    schedule: Schedule,
    *,
    thin: int,
    n_parts: int,
    n_threads: int,
    device: str,
    seed: int,
    index: int,
    verbose: bool,
) -> _Chain:
    posterior = Posterior(model, device, n_parts)
    draws = np.empty((schedule.n_transitions // thin, len(model.start)), np.float32)
    transitions = tqdm(
        run_chain(posterior, model.start.to(device), step, schedule, seed),
        total=schedule.n_warmup + schedule.n_transitions,
        desc=f"Chain {index + 1}",
        disable=not verbose,
    )
    infos = []
    with using_threads(n_threads):
        for count, transition in enumerate(transitions, 1 - schedule.n_warmup):
            infos.append(transition.info)
            if count > 0 and count % thin == 0:
                weights = posterior.weights(transition.state.position)
                draws[count // thin - 1] = weights.cpu().numpy()
    kept = infos[schedule.n_warmup :]
    return _Chain(
        draws,
        acceptance_rate=float(np.mean([info.acceptance for info in kept])),
        step_size=transition.step_size,
        n_divergences=sum(info.diverged for info in kept),
        n_leapfrog_steps=sum(info.n_steps for info in infos),
    )


def sample(
    model: Model,
    step: Step,
    schedule: Schedule,
    seeds: list[int],
    n_jobs: int | None,
    **options: Any,
) -> tuple[NDArray[np.float32], Bunch]:
    """Run a chain for each seed. Return their draws, chain by chain, and a summary."""
    # A chain magnifies rounding, so its threads must not depend on n_jobs. One dense
    # layer gains little from more than one.
    is_small = isinstance(model.module, torch.nn.Linear)
    options["n_threads"] = (
        1 if is_small else max(1, torch.get_num_threads() // len(seeds))
    )
    start = time.perf_counter()
    chains = Parallel(n_jobs if len(seeds) > 1 else 1)(
        delayed(_sample_chain)(model, step, schedule, seed=seed, index=index, **options)
        for index, seed in enumerate(seeds)
    )
    acceptance_rates = np.array([chain.acceptance_rate for chain in chains])
    summary = Bunch(
        sampling_seconds=time.perf_counter() - start,
        acceptance_rate=float(acceptance_rates.mean()),
        chain_acceptance_rates=acceptance_rates,
        step_size=float(np.mean([chain.step_size for chain in chains])),
        n_divergences=sum(chain.n_divergences for chain in chains),
        n_leapfrog_steps=sum(chain.n_leapfrog_steps for chain in chains),
    )
    return np.concatenate([chain.draws for chain in chains]), summary
