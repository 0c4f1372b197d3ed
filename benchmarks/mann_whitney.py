"""What fading adds to MannWhitneyOODDetector, beside max softmax on the same network.

python -m benchmarks.mann_whitney {cicids,iscx,synthetic,unsw,cicids-flows,netflow}

With --cache DIR, the fitted networks are kept for the next run.
"""

import argparse

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from benchmarks._harness import show
from benchmarks.novelty import traffic
from sklearn_advnids import MannWhitneyOODDetector
from sklearn_advnids.model_selection import LeaveOneAttackOut

N_ROWS = 3000


def fit_network(X, y, seed):
    """Return the default network, which is fitted on the detector's own split."""
    detector = MannWhitneyOODDetector(random_state=seed, fading=0)
    return FrozenEstimator(detector.fit(X, y).estimator_)


def trial(X, y, family, labels, seed, fit):
    """Hide one family, and return the share of it that each score finds."""
    cv = LeaveOneAttackOut({family: labels}, random_state=seed)
    train, test = next(cv.split(X, y))
    known, rows = X.take(train, axis=0), X.take(test, axis=0)
    is_novel = np.isin(y[test], labels)
    network = fit(known, y[train], seed)
    detector = MannWhitneyOODDetector(network, random_state=seed).fit(known, y[train])
    plain = clone(detector).set_params(fading=0).fit(known, y[train])
    scores = {
        "at 5%": detector.score_samples(rows),
        "fading=0": plain.score_samples(rows),
        "max softmax": network.predict_proba(rows).max(axis=1),
    }
    flagged = scores["at 5%"] < detector.offset_
    found = {
        "family": family,
        "detected": flagged[is_novel].mean(),
        "false alarms": flagged[~is_novel].mean(),
    }
    for score, values in scores.items():
        limit = np.quantile(values[~is_novel], 0.05, method="lower")
        found[score] = np.mean(values[is_novel] < limit)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--cache")
    args = parser.parse_args()
    fit = Memory(args.cache, verbose=0).cache(fit_network)
    X, y, families = traffic(args.data)
    X, y = X[:N_ROWS], y[:N_ROWS]
    trials = [
        trial(X, y, family, labels, seed, fit)
        for seed in range(args.seeds)
        for family, labels in families.items()
        if np.isin(y, labels).sum() >= 30
    ]
    table = pd.DataFrame(trials).groupby("family").mean()
    table.loc["mean"] = table.mean()
    show(f"{args.data}: means of {args.seeds} seeds", table.round(3))


if __name__ == "__main__":
    main()
