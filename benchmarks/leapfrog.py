"""Time per leapfrog step over all weights, beside hamiltorch and BlackJAX.

Each peer gets the same network, written plainly, on the dense float32 rows.
BlackJAX is compiled first. Ours is timed through the estimator, its set-up included.
Each time is the best of several runs, taken in turn.
"""

import argparse
import contextlib
from importlib.util import find_spec

import numpy as np
import torch
from scipy.stats import gmean
from torch import nn

from benchmarks._harness import best_seconds, show
from benchmarks._payloads import load_payloads
from sklearn_advnids import HMCBayesianClassifier

STEP_SIZE = 1e-5  # small enough that no peer stops early at a divergence


def plain_fcnn(sizes):
    return nn.Sequential(
        nn.Linear(sizes[0], sizes[1]),
        nn.ReLU(),
        nn.Linear(sizes[1], sizes[2]),
        nn.LeakyReLU(),
        nn.Linear(sizes[2], sizes[3]),
        nn.ReLU(),
        nn.Linear(sizes[3], sizes[4]),
    )


def plain_cnn(n_features, n_classes):
    layers = [nn.Unflatten(1, (1, n_features))]
    for n_in, n_out, pool in ((1, 32, 4), (32, 64, 8), (64, 128, 16)):
        layers += [nn.Conv1d(n_in, n_out, 3, padding=1), nn.ReLU()]
        layers += [nn.MaxPool1d(pool, ceil_mode=True)]
    layers += [nn.Flatten(), nn.Linear(128 * -(-n_features // 512), 5 * n_classes)]
    return nn.Sequential(*layers, nn.ReLU(), nn.Linear(5 * n_classes, n_classes))


def layer_sizes(model):
    shapes = [w.shape for w in model.state_dict_.values() if w.ndim == 2]
    return [shapes[0][1], *(shape[0] for shape in shapes)]


def bayesian(n_steps, n_samples, **params):
    return HMCBayesianClassifier(
        weights="all",
        sampler="hmc",
        n_samples=n_samples,
        n_warmup=0,
        n_steps=n_steps,
        step_size=STEP_SIZE,
        max_epochs=1,
        random_state=0,
        **params,
    )


def our_timer(model, X, y):
    """Each timer, when called, runs its sampler and returns the seconds a step."""

    def timer():
        found = model.fit(X, y).diagnostics_
        return found.sampling_seconds / found.n_leapfrog_steps

    return timer


def take_turns(timers, n_rounds):
    """Alternate between the timers, so that a slow spell falls on all alike."""
    return np.min([[timer() for timer in timers] for _ in range(n_rounds)], axis=0)


def hamiltorch_timer(module, X, y, n_steps, device):
    if not find_spec("hamiltorch"):
        return lambda: np.nan
    import hamiltorch

    module = module.to(device)
    x = torch.tensor(X / 255, dtype=torch.float32, device=device)
    labels = torch.tensor(y, device=device)

    def run():
        with contextlib.redirect_stdout(None):
            hamiltorch.sample_model(
                module,
                x,
                labels,
                hamiltorch.util.flatten(module).detach(),
                model_loss="multi_class_linear_output",
                num_samples=1,
                num_steps_per_sample=n_steps,
                step_size=STEP_SIZE,
                verbose=False,
            )

    return lambda: best_seconds(run, 1) / n_steps


def blackjax_timer(sizes, X, y, n_steps, n_samples):
    if not find_spec("blackjax"):
        return lambda: np.nan
    import blackjax
    import jax
    import jax.numpy as jnp

    parameters = [jnp.asarray(p.detach()) for p in plain_fcnn(sizes).parameters()]
    mass = jnp.ones(sum(p.size for p in parameters))
    data = jnp.asarray(X / 255, jnp.float32), jnp.asarray(y)

    @jax.jit
    def transition(state, x, labels):
        def log_density(parameters):
            h = x
            for index, slope in enumerate((0.0, 0.01, 0.0, None)):
                h = h @ parameters[2 * index].T + parameters[2 * index + 1]
                h = h if slope is None else jax.nn.leaky_relu(h, slope)
            fit = jnp.take_along_axis(jax.nn.log_softmax(h), labels[:, None], 1).sum()
            return fit - sum((p**2).sum() for p in parameters) / 2

        kernel = blackjax.hmc(log_density, STEP_SIZE, mass, n_steps)
        if isinstance(state, list):
            return kernel.init(state)
        return kernel.step(jax.random.key(0), state)[0]

    state = jax.block_until_ready(transition(parameters, *data))
    jax.block_until_ready(transition(state, *data))  # compiles

    def run():
        for _ in range(n_samples):
            jax.block_until_ready(transition(state, *data))

    return lambda: best_seconds(run, 1) / (n_steps * n_samples)


def fcnn(sets, device):
    rows = []
    for name, (X, y) in sets.items():
        for width in (64, 256):
            n_samples = 6 if len(X) < 5000 else 3
            model = bayesian(16, n_samples, hidden_size=width, device=device)
            sizes = layer_sizes(model.fit(X, y))
            timers = (
                our_timer(model, X, y),
                hamiltorch_timer(plain_fcnn(sizes), X, y, 16, device),
                blackjax_timer(sizes, X, y, 16, n_samples),
            )
            ours, hamiltorch, blackjax = take_turns(timers, 3)
            rows.append(
                {
                    "data": name,
                    "width": width,
                    "ours, ms": 1e3 * ours,
                    "hamiltorch, ms": 1e3 * hamiltorch,
                    "BlackJAX, ms": 1e3 * blackjax,
                    "x hamiltorch": hamiltorch / ours,
                    "x BlackJAX": blackjax / ours,
                }
            )
    means = {key: gmean([row[key] for row in rows]) for key in list(rows[0])[-2:]}
    show("FcNN", [*rows, {"data": "geometric mean", **means}])


def cnn(X, y, device):
    timers = (
        our_timer(bayesian(8, 1, architecture="cnn1d", device=device), X, y),
        hamiltorch_timer(plain_cnn(X.shape[1], y.max() + 1), X, y, 8, device),
    )
    ours, theirs = take_turns(timers, 2)
    row = {"ours, ms": 1e3 * ours, "hamiltorch, ms": 1e3 * theirs, "x": theirs / ours}
    show("1dCNN on CICIDS2017", [row])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["fcnn", "dense", "cnn"])
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    for peer in ("hamiltorch", "blackjax"):
        if not find_spec(peer):
            print(f"{peer} is not installed, so its times are nan.")
    if args.case == "cnn":
        cnn(*load_payloads("CICIDS2017"), args.device)
    elif args.case == "dense":
        rng = np.random.default_rng(0)
        X = rng.integers(1, 256, size=(4000, 1500), dtype=np.uint8)
        fcnn({"synthetic, dense": (X, rng.integers(10, size=4000))}, args.device)
    else:
        names = ("CICIDS2017", "CICIoT2023")
        fcnn({name: load_payloads(name, 10_000) for name in names}, args.device)


if __name__ == "__main__":
    main()
