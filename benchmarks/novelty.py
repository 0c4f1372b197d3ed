"""Detection of held-out families, beside simpler scores on the same network and rows.

python -m benchmarks.novelty {dos,cicids,iscx,synthetic,unsw,cicids-flows,netflow}

With --brief, it leaves out the slowest baselines and uses 4,000 ISCX sessions.
With --cache DIR, each fit's results are kept, and a run that was stopped carries on.
"""

import argparse
from functools import cache

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from benchmarks._harness import data_dir, show
from benchmarks._payloads import FILES
from sklearn_advnids import (
    MannWhitneyOODDetector,
    NovelAttackDetector,
)
from sklearn_advnids._estimator._wrappers import last_step
from sklearn_advnids._table._rows import duplicate_groups
from sklearn_advnids.datasets import make_payloads, read_flows
from sklearn_advnids.model_selection import LeaveOneAttackOut

FLOWS = {
    "unsw": "UNSW_NB15_training-set.zip",
    "cicids-flows": "cicids2017_ml_sample12k.csv",
    "netflow": "netflow_v2_ton_iot*",
}
SAMPLE = {"iscx": 16_000, "unsw": 12_000, "netflow": 8_000}
BRIEF_ROWS = 4000
OURS = "NovelAttackDetector"


@cache
def traffic(name):
    """Return rows, their labels, and the labels of each family."""
    if name in FLOWS:
        flows = read_flows(min((data_dir() / "flows").glob(FLOWS[name])))
        X = flows.data.filter(regex="^(?!ct_|is_)")  # less UNSW-NB15's engineered ones
        y = np.asarray(flows.attack, dtype=str)
    elif name == "synthetic":
        packets = make_payloads(2000, n_bytes=256, random_state=1)
        X, y = packets.data, packets.target.astype(str)
    else:
        file = FILES["ISCX" if name == "iscx" else "CICIDS2017"]
        with np.load(data_dir() / "payloads" / f"{file}.npz") as data:
            X, y = data["X"][:, : 784 if name == "iscx" else None], data["y"]
    if name in SAMPLE:
        rows = np.random.default_rng(1).permutation(len(y))[: SAMPLE[name]]
        X, y = X.take(rows, axis=0), y[rows]
    families = {}
    for label in np.unique(y).tolist():
        family = label.removeprefix("Vpn_").split(" \N{EN DASH}")[0]
        if name == "cicids" and "DoS" in label:
            family = "DoS (payloads)"
        elif name == "cicids-flows":
            if label.startswith(("Bot", "Web Attack")):
                continue  # the sample has 13 flows of these
            family = "DoS (flows)" if label.startswith("DoS") else label
        if label.lower() not in ("benign", "normal"):
            families.setdefault(family, []).append(label)
    return X, y, families


def mahalanobis(known, labels, rows):
    """The distance to the nearest class mean, under their shared covariance."""
    means = pd.DataFrame(known).groupby(labels).mean()
    fitted = LedoitWolf(assume_centered=True).fit(known - means.loc[labels].to_numpy())
    offsets = (rows - mean for mean in means.to_numpy())
    return np.min([((z @ fitted.precision_) * z).sum(axis=1) for z in offsets], axis=0)


def baselines(model, X_train, y_train, X_test, brief):
    """Yield each baseline's name and scores, higher for novel rows."""
    (net, known), (_, rows) = last_step(model, X_train), last_step(model, X_test)
    yield "max softmax", -net.predict_proba(rows).max(axis=1)
    old, new = (normalize(net.hidden_activations(part)[0]) for part in (known, rows))
    nearest = NearestNeighbors(n_neighbors=1).fit(old).kneighbors(new)[0]
    yield "nearest neighbour", nearest[:, 0]
    if brief:
        return
    yield "Mahalanobis", mahalanobis(old, y_train, new)
    forest = IsolationForest(random_state=0).fit(known)
    yield "IsolationForest", -forest.score_samples(rows)


def trial(name, family, seed, brief):
    """Hide one family. Return a record for each score, and the detector's own rates."""
    X, y, families = traffic(name)
    if brief and name == "iscx":
        X, y = X[:BRIEF_ROWS], y[:BRIEF_ROWS]
    cv = LeaveOneAttackOut({family: families[family]}, random_state=seed)
    train, test = next(cv.split(X, y))
    X_train, X_test = X.take(train, axis=0), X.take(test, axis=0)
    is_novel = np.isin(y[test], families[family])
    detector = NovelAttackDetector(random_state=seed)
    model = detector.fit(X_train, y[train]).estimator_
    seen = np.delete(train, detector.calibration_indices_)
    shares = detector.explain(X_test)
    scores = {
        OURS: -detector.score_samples(X_test),
        **{f"{kind} alone": -shares[kind].to_numpy() for kind in shares},
        **dict(baselines(model, X.take(seen, axis=0), y[seen], X_test, brief)),
    }
    records = []
    for score, values in scores.items():
        limit = np.quantile(values[~is_novel], 0.95, method="higher")
        detected = np.mean(values[is_novel] > limit)
        auroc = roc_auc_score(is_novel, values)
        records.append((family, score, detected, auroc))
    p_values = detector.p_values(X_test)
    own = {"family": family, "novel rows": is_novel.sum(), "known": (~is_novel).sum()}
    for alpha in (0.05, 0.01):
        if alpha * (len(detector.calibration_scores_) + 1) >= 1:
            own[f"detected, {alpha:.1%}"] = np.mean(p_values[is_novel] <= alpha)
            own[f"false alarms, {alpha:.1%}"] = np.mean(p_values[~is_novel] <= alpha)
    return records, own


def compare(name, run, n_seeds, brief):
    families = traffic(name)[2]
    trials = [
        run(name, family, seed, brief) for seed in range(n_seeds) for family in families
    ]
    own = pd.DataFrame([own for _, own in trials]).groupby("family", sort=False).mean()
    own.loc["mean"] = own.mean()
    show(f"{name}: {OURS} at its own thresholds", own.round(4))

    records = pd.DataFrame(
        [record for some, _ in trials for record in some],
        columns=["family", "score", "detected", "auroc"],
    )
    table = records.pivot_table("detected", "score", "family", sort=False)
    table = table.assign(
        mean=table.mean(axis=1),
        AUROC=records.groupby("score")["auroc"].mean(),
    )
    peers = table[~table.index.str.endswith((OURS, " alone"))]
    table.loc["ours over the best peer"] = table.loc[OURS] / peers.max()
    show(
        f"{name}: detection where 5% of the known test rows are flagged", table.round(3)
    )


def dos():
    """The paper's experiment, on a plain split that leaves copies on both sides."""
    X, y, families = traffic("cicids")
    is_dos, copies = np.isin(y, families["DoS (payloads)"]), duplicate_groups(X)
    records = []
    for seed in range(3):
        train, test = train_test_split(
            np.flatnonzero(~is_dos),
            test_size=0.3,
            stratify=y[~is_dos],
            random_state=seed,
        )
        is_new = ~np.isin(copies, copies[train])
        parts = {
            "new DoS": is_dos & is_new,
            "all DoS": is_dos,
            "new known": test[is_new[test]],
            "all known": test,
            **{label: (y == label) & is_new for label in families["DoS (payloads)"]},
        }
        detectors = {
            OURS: NovelAttackDetector(random_state=seed),
            "Mann-Whitney, calibrated": MannWhitneyOODDetector(random_state=seed),
            "Mann-Whitney, paper": MannWhitneyOODDetector(None, 0.05, "paper", seed),
        }
        for name, detector in detectors.items():
            flagged = detector.fit(X[train], y[train]).predict(X) == -1
            records += [
                (part, name, flagged[rows].mean(), n_rows)
                for part, rows in parts.items()
                if (n_rows := len(flagged[rows]))
            ]
    results = pd.DataFrame(records, columns=["packets", "detector", "flagged", "n"])
    table = results.pivot_table("flagged", "packets", "detector", sort=False)
    table.insert(0, "rows", results.groupby("packets")["n"].mean().round())
    show(
        "CICIDS2017 with DoS held out: the share flagged at alpha=0.05", table.round(3)
    )
    by_seed = results.query("packets == 'new DoS' and detector == @OURS")["flagged"]
    print("\nNew DoS by seed:", by_seed.round(3).tolist())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["dos", "cicids", "iscx", "synthetic", *FLOWS])
    parser.add_argument("--cache")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--brief", action="store_true")
    arguments = parser.parse_args()
    if arguments.data == "dos":
        dos()
    else:
        run = Memory(arguments.cache, verbose=0).cache(trial)
        compare(arguments.data, run, arguments.seeds, arguments.brief)
