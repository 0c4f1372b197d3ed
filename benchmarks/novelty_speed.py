"""Scoring beside IsolationForest, the U test beside scipy, and growth with size.

python -m benchmarks.novelty_speed {payloads,u-test,growth}
"""

import sys
import time

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu
from sklearn.ensemble import IsolationForest
from sklearn.naive_bayes import GaussianNB

from benchmarks._harness import best_seconds, show
from benchmarks._payloads import load_payloads
from sklearn_advnids import MannWhitneyOODDetector, NovelAttackDetector
from sklearn_advnids.datasets import make_payloads
from sklearn_advnids.ood._mann_whitney import u_test

DETECTORS = MannWhitneyOODDetector, NovelAttackDetector


def against_a_forest():
    packets = make_payloads(2000, n_bytes=256, random_state=0)
    X, y = load_payloads("CICIoT2023")
    cases = {
        "CICIoT2023": (X, y),
        "CICIoT2023, pandas": (pd.DataFrame(X[::4]).add_prefix("b"), y[::4]),
        "ISCX": load_payloads("ISCX", 20_000),
        "CICIDS2017": load_payloads("CICIDS2017"),
        "synthetic, 256 bytes": (packets.data, packets.target),
    }
    rows = []
    for name, (X, y) in cases.items():
        models = NovelAttackDetector(random_state=0), IsolationForest(random_state=0)
        ours, theirs = (timings(model.fit(X, y), X) for model in models)
        (batch, row), (their_batch, their_row) = ours.values(), theirs.values()
        rows.append(
            {
                "payloads": name,
                "rows": len(X),
                "microseconds a row": batch,
                "IsolationForest": their_batch,
                "ratio": batch / their_batch,
                "one row, ms": row,
                "IsolationForest, ms": their_row,
            }
        )
    show("predict, with the default network", rows)


def against_scipy():
    X, y = load_payloads("CICIDS2017")
    detector = MannWhitneyOODDetector(rule="paper", random_state=0).fit(X, y)
    draws, pool = detector.estimator_.certainty_samples(X[::3]).T, detector.pool_
    ways = {
        "scipy, in a loop": lambda: [mannwhitneyu(row, pool).pvalue for row in draws],
        "the U test": lambda: u_test(draws, pool, detector.pool_ties_)[1],
        "p_values, with the network": lambda: detector.p_values(X[::3]),
    }
    expected = ways["scipy, in a loop"]()
    seconds = {name: best_seconds(call) for name, call in ways.items()}
    rows = [
        {
            "way": name,
            "microseconds a row": seconds[name] / len(draws) * 1e6,
            "times as fast": seconds["scipy, in a loop"] / seconds[name],
            "largest difference in p": np.abs(np.subtract(call(), expected)).max(),
        }
        for name, call in ways.items()
    ]
    show(f"{draws.shape} certainties against a pool of {len(pool):,}", rows)


def growth():
    rng = np.random.default_rng(0)
    y = rng.integers(5, size=1_010_000)
    X = rng.normal(size=(len(y), 20)) + rng.normal(size=(5, 20))[y]
    rows = []
    for kind in DETECTORS:
        kind(GaussianNB()).fit(X[:1000], y[:1000])  # loads the compiled loops
        for n_rows in (100_000, 1_000_000):
            start = time.perf_counter()
            detector = kind(GaussianNB(), random_state=0).fit(X[:n_rows], y[:n_rows])
            fit = {"training rows": n_rows, "fit, s": time.perf_counter() - start}
            rows.append(
                {"detector": kind.__name__} | fit | timings(detector, X[-10_000:])
            )
    show("Synthetic rows of 20 columns, around naive Bayes", rows)


def timings(detector, X):
    batch = best_seconds(lambda: detector.predict(X))
    return {
        "microseconds a row in a batch": batch / len(X) * 1e6,
        "one row, ms": best_seconds(lambda: detector.predict(X[:1]), 20) * 1e3,
    }


if __name__ == "__main__":
    {"payloads": against_a_forest, "u-test": against_scipy, "growth": growth}[
        sys.argv[1]
    ]()
