"""Draw a network's weights from its posterior, in several chains, and judge them."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids.neural._dense import has_kernel
from sklearn_advnids.neural._globals import one_blas_thread, using_threads
from sklearn_advnids.neural._mcmc._chain import Schedule, Step, run_chain
from sklearn_advnids.neural._mcmc._diagnostics import effective_sample_size, split_r_hat
from sklearn_advnids.neural._mcmc._hamiltorch import hamiltorch_step, import_hamiltorch
from sklearn_advnids.neural._mcmc._hmc import hmc_step
from sklearn_advnids.neural._mcmc._mass import DiagonalMass, KroneckerMass
from sklearn_advnids.neural._mcmc._nuts import nuts_step
from sklearn_advnids.neural._posterior import Model, Posterior, Workers

_STUCK = 0.2  # a chain that accepts less than this is stuck
_DIVERGENT = 0.1  # the share of divergent transitions that earns a warning
_UNMIXED = 1.2  # the R-hat that earns a warning
_ENOUGH_DRAWS = 200  # with fewer, chance alone can reach that R-hat


def make_step(sampler: str) -> Step:
    """Return the transition that ``sampler`` names."""
    if sampler == "nuts":
        return nuts_step
    if sampler == "hamiltorch":
        import_hamiltorch()  # fail now, not after training
        return hamiltorch_step
    return hmc_step  # a target in parts makes it split HMC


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
    spread: float,
    n_threads: int,
    n_shares: int,
    device: str,
    seed: int,
    index: int,
    verbose: bool,
) -> _Chain:
    generator = torch.Generator().manual_seed(seed)
    noise = torch.empty_like(model.start).normal_(generator=generator)
    start = (model.start + spread * noise).to(device)
    draws = np.empty((schedule.n_transitions // thin, len(start)), np.float32)
    infos = []
    n_free = torch.get_num_threads()  # joblib lowers it in its workers
    with (
        ThreadPoolExecutor(n_free) as pool,
        using_threads(n_threads),
        one_blas_thread(),
    ):
        workers = Workers(n_shares, pool.map if n_free > 1 else map)
        posterior = Posterior(model, device, n_parts, workers)
        mass = (
            DiagonalMass(torch.ones_like(start))
            if isinstance(model.module, torch.nn.Linear)
            else KroneckerMass(posterior.shapes)
        )
        transitions = tqdm(
            run_chain(posterior, start, mass, step, schedule, generator),
            total=schedule.n_warmup + schedule.n_transitions,
            desc=f"Chain {index + 1}",
            disable=not verbose,
        )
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
    # A chain magnifies rounding, so how its sums are split must not depend on n_jobs.
    # The dense kernel brings its own threads, which torch's would compete with.
    options["n_shares"] = n_threads = torch.get_num_threads()
    is_dense = has_kernel(model.module, options["device"])
    options["n_threads"] = 1 if is_dense else max(1, n_threads // len(seeds))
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
    draws = [chain.draws for chain in chains]
    return np.concatenate(draws) if len(draws) > 1 else draws[0], summary


def diagnose(proba: NDArray[np.float64], n_chains: int) -> dict[str, float]:
    """Return R-hat and ESS of (draws, rows, classes), for the worst and median rows.

    Chains are judged by their predictions, since many sets of weights give one network.
    """
    n_rows, n_classes = proba.shape[1:]
    # The mass outside the predicted class keeps its digits as a row becomes sure.
    is_other = np.arange(n_classes) != proba.mean(axis=0).argmax(axis=1)[:, None]
    doubt = (proba * is_other).sum(axis=2).reshape(n_chains, -1, n_rows)
    moved = np.ptp(doubt, axis=(0, 1)) > 0
    if doubt.shape[1] < 4 or not moved.any():
        r_hat, ess = np.array([np.inf]), np.array([1.0])
    else:
        r_hat = split_r_hat(doubt[..., moved])
        ess = effective_sample_size(doubt[..., moved])
    return {
        "r_hat": float(r_hat.max()),
        "ess": float(ess.min()),
        "median_r_hat": float(np.median(r_hat)),
        "median_ess": float(np.median(ess)),
    }


def warn_of_failure(found: Bunch, n_draws: int, thin: int) -> None:
    """Warn if the diagnostics show chains that are stuck, diverge or have not mixed."""
    lowest = found.chain_acceptance_rates.min()
    advice = "Raise n_warmup or target_acceptance, and leave step_size at 'auto'."
    if lowest < _STUCK:
        problem = f"A chain is stuck: it accepted {lowest:.0%} of its proposals"
    elif found.n_divergences > _DIVERGENT * n_draws * thin:
        problem = f"{found.n_divergences} transitions diverged"
    elif found.r_hat > _UNMIXED and n_draws >= _ENOUGH_DRAWS:
        problem = f"The worst R-hat is {found.r_hat:.2f}"
        advice = "Raise n_warmup and thin, or lower prior_scale."
    else:
        return
    warn(
        f"{problem}, so the draws do not represent the posterior. {advice}",
        ConvergenceWarning,
    )
