"""Accuracy, fitting time and memory of the deterministic and Bayesian networks."""

import argparse
import resource
import time
from functools import partial

import numpy as np
import pandas as pd
import skorch
import torch
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from benchmarks._harness import best_seconds, data_dir, show
from benchmarks._payloads import FILES, load_payloads
from benchmarks.leapfrog import layer_sizes, plain_cnn, plain_fcnn
from sklearn_advnids import (
    FlowPreprocessor,
    HMCBayesianClassifier,
    NeuralClassifier,
    PayloadVectorizer,
)
from sklearn_advnids.datasets import read_flows

MODELS = {
    "trees": lambda seed: ExtraTreesClassifier(100, random_state=seed),
    "deterministic": lambda seed: NeuralClassifier(random_state=seed),
    "last_layer": lambda seed: HMCBayesianClassifier(random_state=seed),
    "all": lambda seed: HMCBayesianClassifier(weights="all", random_state=seed),
    "recipe": lambda seed: make_pipeline(
        PayloadVectorizer(), NeuralClassifier(weight_decay=1.0, random_state=seed)
    ),
}


def split(X, y):
    return train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)


def scores(model, X, y):
    """Accuracy, log loss, and expected calibration error over 15 equal bins."""
    proba = model.predict_proba(X)
    confidence, right = proba.max(axis=1), model.classes_[proba.argmax(axis=1)] == y
    bins = np.minimum((15 * confidence).astype(int), 14)
    return {
        "accuracy": right.mean(),
        "log loss": log_loss(y, proba, labels=model.classes_),
        "ECE": np.abs(np.bincount(bins, confidence - right)).sum() / len(y),
    }


def accuracy(args):
    X, X_test, y, y_test = split(*load_payloads(args.data))
    rows = []
    for name in args.models or MODELS:
        for seed in args.seeds:
            model = MODELS[name](seed)
            if "n_chains" in model.get_params():
                model.set_params(n_chains=2)
            model.fit(X, y)
            found = getattr(model, "diagnostics_", {})
            keys = ("median_r_hat", "r_hat", "median_ess", "ess", "n_leapfrog_steps")
            chain = {key: found.get(key) for key in keys if found}
            rows.append({"model": name, **scores(model, X_test, y_test), **chain})
    table = pd.DataFrame(rows).groupby("model", sort=False).mean()
    show(f"{args.data}, test rows, mean over seeds {args.seeds}", table)


def defaults(args):
    """The grid that the defaults were chosen on; it never meets the test rows."""
    if args.data == "UNSW":
        flows = read_flows(data_dir() / "flows" / "UNSW_NB15_training-set.zip")
        y = np.asarray(flows.attack, dtype=str)
        X = np.asarray(FlowPreprocessor().fit_transform(flows.data, y))
    else:
        X, y = load_payloads(args.data)
    X, _, y, _ = split(X, y)
    X, X_val, y, y_val = train_test_split(X, y, stratify=y, random_state=0)
    grid = [NeuralClassifier(weight_decay=decay) for decay in ("auto", 0.0, 1.0)] + [
        HMCBayesianClassifier(prior_center=center, prior_scale=scale)
        for center, scale in (("auto", "auto"), (0.0, 1.0), (1.0, 0.1))
    ]
    rows = []
    for model in grid:
        name = str(model)
        model.set_params(random_state=0).fit(X, y)
        rows.append({"model": name, **scores(model, X_val, y_val)})
    show(f"{args.data}, validation rows", rows)


def training(args):
    """NeuralClassifier beside a plain skorch net: same shape, epochs and batches."""
    rows = []
    for architecture, n_rows, n_epochs in (("fcnn", 10_000, 15), ("cnn1d", 1_000, 2)):
        X, y = load_payloads(args.data, n_rows)
        ours = NeuralClassifier(architecture, max_epochs=n_epochs).fit(X, y)
        plain = skorch.NeuralNetClassifier(
            plain_fcnn(layer_sizes(ours))
            if architecture == "fcnn"
            else plain_cnn(X.shape[1], y.max() + 1),
            criterion=torch.nn.CrossEntropyLoss,
            optimizer=torch.optim.AdamW,
            lr=0.003,
            max_epochs=n_epochs,
            train_split=None,
            iterator_train__shuffle=True,
            verbose=0,
        )
        scaled = (X / 255).astype(np.float32)
        fits = partial(ours.fit, X, y), partial(plain.fit, scaled, y)
        turns = [[best_seconds(fit, 1) for fit in fits] for _ in range(4)]
        our_time, plain_time = np.min(turns, axis=0)
        rows.append(
            {
                "architecture": architecture,
                "rows": len(X),
                "epochs": n_epochs,
                "ours, s": our_time,
                "plain skorch, s": plain_time,
                "x": plain_time / our_time,
            }
        )
    show(f"Training on {args.data}", rows)


def fitting(args):
    X, y = load_payloads(args.data, 10_000)
    HMCBayesianClassifier(max_epochs=1, n_samples=4).fit(X[:300], y[:300])  # imports
    rows = []
    for name in args.models or ("deterministic", "last_layer", "all"):
        model = MODELS[name](0)
        row = {
            "model": name,
            "fit, s": best_seconds(partial(model.fit, X, y), 1),
            "predict all, s": best_seconds(partial(model.predict, X)),
            "predict one, ms": 1e3 * best_seconds(partial(model.predict, X[:1]), 10),
        }
        if found := getattr(model, "diagnostics_", None):
            row["sampling, s"] = found.sampling_seconds
            row["median ESS/s"] = found.median_ess / found.sampling_seconds
            row["least ESS/s"] = found.ess / found.sampling_seconds
        rows.append(row)
    show(f"Default fits on {len(X):,} rows of {args.data}", rows)


def million(args):
    """Real payloads, repeated, with four bytes redrawn so that every row differs."""
    X, y = load_payloads(args.data)
    rng = np.random.default_rng(0)
    rows = rng.integers(len(X), size=1_000_000)
    X, y = X[rows], y[rows]
    X[:, :4] = rng.integers(256, size=(len(X), 4))
    model, found = HMCBayesianClassifier(random_state=0), []
    for name, call in (
        ("fit", lambda: model.fit(X, y)),
        ("predict", lambda: model.predict(X)),
    ):
        start = time.perf_counter()
        call()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        found.append({"call": name, "s": time.perf_counter() - start, "peak GB": peak})
    show("A million packets; the peak is the whole process's, input included", found)


def main():
    cases = {
        case.__name__: case for case in (accuracy, defaults, training, fitting, million)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("data", choices=[*FILES, "UNSW"])
    parser.add_argument("--models", nargs="+", choices=MODELS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    cases[args.case](args)


if __name__ == "__main__":
    main()
