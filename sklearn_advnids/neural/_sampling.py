"""Draw a network's weights from its posterior, in several chains, and judge them."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._threads import one_blas_thread
from sklearn_advnids.neural._dense import has_kernel
from sklearn_advnids.neural._globals import using_threads
from sklearn_advnids.neural._mcmc._chain import Schedule, run_chain
from sklearn_advnids.neural._mcmc._diagnostics import effective_sample_size, split_r_hat
from sklearn_advnids.neural._mcmc._hamiltorch import hamiltorch_step
from sklearn_advnids.neural._mcmc._hmc import Info, Mass, hmc_step
from sklearn_advnids.neural._mcmc._mass import DiagonalMass, KroneckerMass
from sklearn_advnids.neural._mcmc._nuts import nuts_step
from sklearn_advnids.neural._posterior import Model, Posterior

STEPS = {"nuts": nuts_step, "hmc": hmc_step, "hamiltorch": hamiltorch_step}
STEPS["split"] = hmc_step  # a target in parts makes it split HMC

_MAX_SPREAD = 0.3  # of the chains' starts, as a prior_scale
_STUCK = 0.2  # a chain that accepts less than this is stuck
_DIVERGENT = 0.1  # the share of divergent transitions that earns a warning
_UNMIXED = 1.2  # the R-hat that earns a warning
_ENOUGH_DRAWS = 200  # with fewer, chance alone can reach that R-hat


def _schedule(settings: SimpleNamespace) -> Schedule:
    n_steps = None if settings.n_steps == "auto" else int(settings.n_steps)
    is_nuts = settings.sampler == "nuts"
    return Schedule(
        settings.n_warmup,
        settings.n_samples * settings.thin,
        2 ** int(settings.max_tree_depth) - 1 if is_nuts else n_steps,
        None if settings.step_size == "auto" else settings.step_size,
        settings.target_acceptance,
        # NUTS varies its own length, and a longer step only makes it diverge.
        jitter=0 if is_nuts else Schedule.jitter,
    )


def _sample_chain(
    model: Model, settings: SimpleNamespace, n_shares: int, index: int, seed: int
) -> tuple[NDArray[np.float32], list[Info], float]:
    """Return a chain's draws, what each transition did, and the last step size."""
    generator = torch.Generator().manual_seed(seed)
    noise = torch.empty_like(model.start).normal_(generator=generator)
    spread = min(1, _MAX_SPREAD / settings.prior_scale) if settings.n_warmup else 0
    start = (model.start + spread * noise).to(settings.device)
    draws, infos = np.empty((settings.n_samples, len(start)), np.float32), []
    step, schedule = STEPS[settings.sampler], _schedule(settings)
    n_parts = settings.n_splits if settings.sampler == "split" else 1
    n_free = torch.get_num_threads()  # joblib lowers it in its workers
    # The dense kernel brings its own threads, which torch's would compete with.
    is_dense = has_kernel(model.module, settings.device)
    threads = using_threads(1 if is_dense else max(1, n_shares // settings.n_chains))
    with ThreadPoolExecutor(n_free) as pool, threads, one_blas_thread():
        map_shares = pool.map if n_free > 1 else map
        posterior = Posterior(model, settings.device, n_parts, n_shares, map_shares)
        mass: Mass = KroneckerMass(posterior.shapes)
        if isinstance(model.module, torch.nn.Linear):
            mass = DiagonalMass(torch.ones_like(start))
        chain = run_chain(posterior, start, mass, step, schedule, generator)
        total = schedule.n_warmup + schedule.n_transitions
        moves = tqdm(chain, f"Chain {index + 1}", total, disable=not settings.verbose)
        for count, move in enumerate(moves, 1 - schedule.n_warmup):
            infos.append(move.info)
            if count > 0 and count % settings.thin == 0:
                weights = posterior.weights(move.state.position)
                draws[count // settings.thin - 1] = weights.cpu().numpy()
    return draws, infos, move.step_size


def sample(
    model: Model, settings: SimpleNamespace, seed: int
) -> tuple[NDArray[Any], Bunch]:
    """Run the chains. Return their draws, chain by chain, and a summary."""
    # A chain magnifies rounding, so how its sums are split must not depend on n_jobs.
    n_shares, start = torch.get_num_threads(), time.perf_counter()
    seeds = np.random.SeedSequence(seed).generate_state(settings.n_chains).tolist()
    chains = Parallel(settings.n_jobs if len(seeds) > 1 else 1)(
        delayed(_sample_chain)(model, settings, n_shares, *c) for c in enumerate(seeds)
    )
    draws, infos, step_sizes = zip(*chains, strict=True)
    acceptance, diverged, n_steps = np.transpose(infos)  # each (transitions, chains)
    rates = acceptance[settings.n_warmup :].mean(axis=0)
    return np.concatenate(draws) if len(draws) > 1 else draws[0], Bunch(
        sampling_seconds=time.perf_counter() - start,
        acceptance_rate=float(rates.mean()),
        chain_acceptance_rates=rates,
        step_size=float(np.mean(step_sizes)),
        n_divergences=int(diverged[settings.n_warmup :].sum()),
        n_leapfrog_steps=int(n_steps.sum()),
    )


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
