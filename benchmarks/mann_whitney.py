"""What fading adds to MannWhitneyOODDetector, beside max softmax on the same network.

python -m benchmarks.mann_whitney {cicids,iscx,synthetic,unsw,cicids-flows,netflow}

With --cache DIR, each fit's results are kept, and a run that was stopped carries on.
"""

import argparse

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.frozen import FrozenEstimator

from benchmarks._harness import show
from benchmarks.novelty import traffic
from sklearn_advnids import MannWhitneyOODDetector
from sklearn_advnids.model_selection import LeaveOneAttackOut

N_ROWS = 4000


def trial(name, family, seed):
    """Hide one family, and return the share of it that each score finds."""
    X, y, families = traffic(name)
    X, y = X[:N_ROWS], y[:N_ROWS]
    if not np.isin(y, families[family]).sum() >= 10:
        return {"family": family}
    cv = LeaveOneAttackOut({family: families[family]}, random_state=seed)
    train, test = next(cv.split(X, y))
    known, rows = X.take(train, axis=0), X.take(test, axis=0)
    is_novel = np.isin(y[test], families[family])
    detector = MannWhitneyOODDetector(random_state=seed).fit(known, y[train])
    network = FrozenEstimator(detector.estimator_)
    plain = MannWhitneyOODDetector(network, random_state=seed, fading=0)
    scores = {
        "at 5%": detector.score_samples(rows),
        "fading=0": plain.fit(known, y[train]).score_samples(rows),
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
    run, families = Memory(args.cache, verbose=0).cache(trial), traffic(args.data)[2]
    trials = [run(args.data, f, seed) for seed in range(args.seeds) for f in families]
    table = pd.DataFrame(trials).groupby("family").mean().dropna()
    table.loc["mean"] = table.mean()
    show(f"{args.data}: means of {args.seeds} seeds", table.round(3))


if __name__ == "__main__":
    main()
