"""Effective draws a second over all weights, beside hamiltorch and BlackJAX.

Every sampler gets the same posterior, in units of the prior, and runs two chains. The
peers adapt once, and neither that nor compiling is timed, while our time includes the
warm-up. Times are CPU time, so run this on one core: taskset -c 0 python -m ...
"""

import argparse
import contextlib
import copy
import time
from functools import partial

import blackjax
import hamiltorch
import jax
import jax.numpy as jnp
import numpy as np
import torch
from blackjax.mcmc import adjusted_mclmc_dynamic

from benchmarks._harness import show
from benchmarks._payloads import FILES, load_payloads
from sklearn_advnids import HMCBayesianClassifier, NeuralClassifier
from sklearn_advnids.neural._mcmc._diagnostics import effective_sample_size, split_r_hat

N_WARMUP = N_DRAWS = 60  # of each peer's chains


class Posterior:
    """The default posterior over all weights, written plainly for torch or JAX."""

    def __init__(self, model, X, y):
        arrays = list(model.state_dict_.values())
        layers = [
            np.append(*pair) for pair in zip(arrays[::2], arrays[1::2], strict=True)
        ]
        trained = np.concatenate(layers)
        self.shapes = [array.shape for array in arrays[::2]]
        self.mean = np.float32(1 - 0.2 * model.weight_share_) * trained
        self.std = np.concatenate([0 * w + 0.3 * np.mean(w**2) ** 0.5 for w in layers])
        self.start = (trained - self.mean) / self.std
        self.typical = (model.draws_[-1] - self.mean) / self.std
        self.x = (X / model.scale_).astype(np.float32)
        self.one_hot = np.eye(y.max() + 1, dtype=np.float32)[y]

    def log_density(self, convert, functions):
        mean, std, x, one_hot = map(
            convert, (self.mean, self.std, self.x, self.one_hot)
        )

        def evaluate(position):
            flat, h = mean + std * position, x
            for shape, slope in zip(self.shapes, (0.0, 0.01, 0.0, None), strict=True):
                middle, end = shape[0] * shape[1], shape[0] * (shape[1] + 1)
                h = h @ flat[:middle].reshape(shape).T + flat[middle:end]
                h = h if slope is None else functions.leaky_relu(h, slope)
                flat = flat[end:]
            fit = (functions.log_softmax(h, -1) * one_hot).sum()
            return fit - (position**2).sum() / 2

        return evaluate


def hamiltorch_hmc(posterior):
    """Each peer adapts, then returns a function from a seed to a chain."""
    density = posterior.log_density(torch.from_numpy, torch.nn.functional)
    sample = partial(hamiltorch.sample, density, num_steps_per_sample=24, verbose=False)
    with contextlib.redirect_stdout(None):
        draws, step_size = sample(
            torch.from_numpy(posterior.typical),  # from the trained weights it sticks
            num_samples=N_WARMUP + 1,
            burn=N_WARMUP,
            step_size=0.03,
            sampler=hamiltorch.Sampler.HMC_NUTS,  # its name for dual averaging
            debug=2,
        )

    def chain(seed):
        torch.manual_seed(seed)
        with contextlib.redirect_stdout(None):
            found = sample(draws[-1], num_samples=N_DRAWS, step_size=step_size)
        return torch.stack(found).numpy()

    return chain


def blackjax_chain(step, state, thin=1):
    step = jax.jit(step)
    jax.block_until_ready(step(jax.random.key(0), state))  # compiles

    def chain(seed):
        latest, draws = state, []
        for count, key in enumerate(
            jax.random.split(jax.random.key(seed), N_DRAWS * thin)
        ):
            latest, _ = step(key, latest)
            if (count + 1) % thin == 0:
                draws.append(latest.position)
        return np.stack(draws)

    return chain


def blackjax_nuts(posterior):
    density = posterior.log_density(jnp.asarray, jax.nn)
    warmup = blackjax.window_adaptation(
        blackjax.nuts, density, initial_step_size=0.03, max_num_doublings=6
    )
    (state, found), _ = warmup.run(jax.random.key(9), posterior.start, N_WARMUP)
    return blackjax_chain(blackjax.nuts(density, **found).step, state)


def blackjax_adjusted_mclmc(posterior):
    density = posterior.log_density(jnp.asarray, jax.nn)
    key, n_steps = jax.random.key(9), 12
    kernel = adjusted_mclmc_dynamic.build_kernel(
        adjusted_mclmc_dynamic.make_random_trajectory_length_fn(True)
    )
    state, found, _ = blackjax.adjusted_mclmc_find_L_and_step_size(
        kernel,
        density,
        N_WARMUP,
        adjusted_mclmc_dynamic.init(jnp.asarray(posterior.start), density, key),
        key,
        target=0.9,
        frac_tune1=0.5,
        frac_tune2=0.5,
        diagonal_preconditioning=False,
        target_num_integration_steps=n_steps,
    )
    step = partial(
        kernel,
        logdensity_fn=density,
        step_size=found.step_size,
        integration_steps_params=(n_steps,),
    )
    return blackjax_chain(step, state)


def blackjax_unadjusted_mclmc(posterior):
    density = posterior.log_density(jnp.asarray, jax.nn)
    key = jax.random.key(9)
    state, found, _ = blackjax.mclmc_find_L_and_step_size(
        blackjax.mcmc.mclmc.build_kernel(),
        2000,
        blackjax.mcmc.mclmc.init(jnp.asarray(posterior.start), density, key),
        key,
        density,
        diagonal_preconditioning=False,
    )
    step = blackjax.mclmc(density, found.L, found.step_size).step
    return blackjax_chain(step, state, thin=8)


PEERS = {
    peer.__name__: peer
    for peer in (
        hamiltorch_hmc,
        blackjax_nuts,
        blackjax_adjusted_mclmc,
        blackjax_unadjusted_mclmc,
    )
}


def timed(call):
    start = time.process_time()
    return call(), time.process_time() - start


def judge(name, model, seconds, X, y):
    """Diagnose the probabilities of 100 rows' labels. Their loss would show a bias."""
    proba = model.predict_proba_samples(X)[:, np.arange(len(y)), y]
    chains = proba[:, :100].reshape(2, -1, 100)
    ess = effective_sample_size(chains)
    return {
        "sampler": name,
        "draws": len(proba),
        "CPU s": seconds,
        "worst R-hat": split_r_hat(chains).max(),
        "median ESS/s": np.median(ess) / seconds,
        "worst ESS/s": ess.min() / seconds,
        "mean loss of a draw": -np.log(proba).mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=FILES)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    args = parser.parse_args()
    X, y = load_payloads(args.data, args.rows)
    X = X[:, : np.flatnonzero(X.any(axis=0))[-1] + 1]  # spares the peers empty columns
    rows = np.random.default_rng(0).permutation(len(X))[:1000]

    HMCBayesianClassifier(max_epochs=1, n_samples=4).fit(X, y)  # imports and compiles
    _, training = timed(partial(NeuralClassifier(random_state=0).fit, X, y))
    ours = HMCBayesianClassifier(weights="all", n_chains=2, random_state=0)
    _, seconds = timed(partial(ours.fit, X, y))
    table = [judge("ours", ours, seconds - training, X[rows], y[rows])]
    posterior, theirs = Posterior(ours, X, y), copy.copy(ours)
    for name in args.peers:
        chain = PEERS[name](posterior)
        positions, seconds = timed(partial(list, map(chain, (1, 2))))
        theirs.draws_ = posterior.mean + posterior.std * np.concatenate(positions)
        table.append(judge(name, theirs, seconds, X[rows], y[rows]))
    show(f"{len(X):,} rows of {args.data}", table)


if __name__ == "__main__":
    main()
