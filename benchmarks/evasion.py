"""Recall under attack: python -m benchmarks.evasion [PART ...], parts as in PARTS."""

import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from benchmarks._flows import SEEDS, load, split
from benchmarks._harness import data_dir, show
from sklearn_advnids import (
    AdversarialTrainingClassifier,
    EvasionSearch,
    FlowPreprocessor,
    NeuralClassifier,
    RobustFlowClassifier,
    SoftStackingClassifier,
    ThreatModel,
)
from sklearn_advnids.datasets import read_flows
from sklearn_advnids.model_selection import DuplicateAwareSplit

UNSW = ThreatModel.unsw_nb15()
PRESETS = {
    "UNSW partition": UNSW,
    "UNSW raw": UNSW,
    "CICIDS2017": ThreatModel.cicids2017(),
    "CICIDS2017, corrected": ThreatModel.cicids2017(),
    "NetFlow ToN-IoT": ThreatModel.netflow(),
    "NetFlow CSE-CIC-IDS2018": ThreatModel.netflow(),
    "Zeek CTU": ThreatModel.zeek(),
}
# In these attacks the attacker runs both ends, so no certificate binds it.
BOTH_ENDS = ["Backdoor", "Bot", "Botnet", "Infiltration", "Infilteration", "ransomware"]


@cache
def labelled(name):
    """Return the labelled flows, less the attacks that run both ends."""
    flows = load(name)
    attack = pd.Series(flows.attack)
    keep = (attack.notna() & ~attack.isin(BOTH_ENDS)).to_numpy()
    target = flows.target[keep].astype(int)
    return Bunch(data=flows.data[keep], target=target, attack=flows.attack[keep])


def sides(name, seed, *splitter, most=(None, None)):
    """Return X, y, X_test, y_test and the test rows' attack names."""
    flows, rng = labelled(name), np.random.default_rng(seed)
    rows = zip(split(flows, seed, *splitter), most, strict=True)
    train, test = (rng.permutation(side)[:n_rows] for side, n_rows in rows)
    X, y = flows.data, flows.target
    return X.iloc[train], y[train], X.iloc[test], y[test], flows.attack[test]


def boosting(seed):
    return make_pipeline(
        FlowPreprocessor(n_levels=20, max_correlation=None),
        HistGradientBoostingClassifier(random_state=seed),
    )


def rates(model, X, y):
    alerts = model.predict(X)
    return {"false alarms": alerts[y == 0].mean(), "recall": alerts[y == 1].mean()}


def certify(name, threat_model, rate, *splitter):
    """Return the mean figures of RobustFlowClassifier over the seeds."""
    runs = []
    for seed in SEEDS:
        X, y, X_test, y_test, _ = sides(name, seed, *splitter)
        model = RobustFlowClassifier(None, threat_model, rate, seed).fit(X, y)
        certified = model.certified(X_test[y_test == 1]).mean()
        runs.append(rates(model, X_test, y_test) | {"certified": certified})
    runs = pd.DataFrame(runs)
    return runs.mean().to_dict() | {"lowest seed": runs["certified"].min()}


def on_fixed_columns(name, rate):
    """Return the figures of boosting on the fixed columns, where no alert can go."""
    runs = []
    for seed in SEEDS:
        X, y, X_test, y_test, _ = sides(name, seed)
        fixed = PRESETS[name].audit(X).query("rule == 'fixed'").index
        X, held, y, y_held = train_test_split(
            X[fixed], y, random_state=seed, stratify=y
        )
        score = LGBMClassifier(random_state=seed, verbose=-1).fit(X, y).predict_proba
        threshold = np.quantile(
            score(held[y_held == 0])[:, 1], 1 - rate, method="higher"
        )
        alerts = score(X_test[fixed])[:, 1] > threshold
        runs.append([alerts[y_test == 0].mean(), alerts[y_test == 1].mean()])
    names = "baseline's false alarms", "baseline's certified"
    return dict(zip(names, np.mean(runs, axis=0), strict=True))


def certificates():
    rows = [
        {"data": name, "budget": rate}
        | certify(name, preset, rate)
        | on_fixed_columns(name, rate)
        for rate in (0.05, 0.01)
        for name, preset in PRESETS.items()
    ]
    show("RobustFlowClassifier, mean of 3 seeds", rows)


def ceiling(name, rate):
    """Return the share of attacks that can imitate at most ``rate`` of benign rows.

    To certify any other attack, a detector must exceed that false-alarm rate.
    """
    flows, preset = labelled(name), PRESETS[name]
    X, rules = flows.data, preset.audit(flows.data)["rule"]
    fixed, floored = (list(rules.index[rules == r]) for r in ("fixed", "at_least"))
    floors = preset.repair(X, X.assign(**dict.fromkeys(floored, 0)))[floored].to_numpy()
    sizes, malicious = X[floored].to_numpy(), flows.target == 1
    budget, n_possible = rate * np.sum(~malicious), 0
    for rows in X.groupby(fixed, dropna=False, observed=True).indices.values():
        attacks, benign = floors[rows[malicious[rows]]], sizes[rows[~malicious[rows]]]
        for floor, n in zip(
            *np.unique(attacks, axis=0, return_counts=True), strict=True
        ):
            n_possible += n * (np.all(benign >= floor, axis=1).sum() <= budget)
    return n_possible / malicious.sum()


def ceilings():
    rows = [
        {"data": name} | {f"at {r:.0%}": ceiling(name, r) for r in (0.05, 0.01)}
        for name in PRESETS
    ]
    show("The most that any detector can certify, on all rows", rows)


def assumptions():
    def freeing(*columns):
        return replace(UNSW, fixed=[name for name in UNSW.fixed if name not in columns])

    name = "UNSW partition"
    rows = {
        f"{columns} free": certify(name, freeing(*columns), 0.05)
        for columns in (["dttl"], ["service", "response_body_len"])
    }
    rows["increase_only"] = certify(name, UNSW.unsw_nb15(increase_only=True), 0.05)
    rows["duplicates on one side"] = certify(name, UNSW, 0.05, DuplicateAwareSplit)
    show(f"{name}, mean of 3 seeds", pd.DataFrame(rows).T)


def swaps():
    """Turn certified TCP attacks round, as a misled sensor would record them."""
    flows = read_flows(
        data_dir() / "flows/cicids2017_corrected.csv.gz", features="common"
    )
    keep = pd.notna(flows.attack) & ~pd.Series(flows.attack).isin(BOTH_ENDS).to_numpy()
    X, y, rows = flows.data[keep], flows.target[keep].astype(int), []
    for seed in SEEDS:
        train, test = split(Bunch(data=X, target=y), seed)
        model = RobustFlowClassifier(None, ThreatModel.common(), random_state=seed)
        model.fit(X.iloc[train], y[train])
        attacks = X.iloc[test][y[test] == 1].query("protocol == 'tcp'")
        turned = attacks[model.certified(attacks)].copy()
        for unit in ("packets", "bytes"):
            pair = [f"source_{unit}", f"destination_{unit}"]
            turned[pair] = turned[pair[::-1]].to_numpy()
        alerts = [
            model.predict(turned.assign(destination_port=p)) for p in (80, 443, 50000)
        ]
        rows.append(
            rates(model, X.iloc[test], y[test]) | {"lost": 1 - np.min(alerts, 0).mean()}
        )
    show("Corrected CICIDS2017, common features, by seed", rows)


def categories():
    for name in ("UNSW partition", "CICIDS2017"):
        X, y, X_test, _, attack = sides(name, 0)
        model = RobustFlowClassifier(None, PRESETS[name], random_state=0).fit(X, y)
        marks = {"alerts": model.predict(X_test), "certified": model.certified(X_test)}
        by_attack = pd.DataFrame(marks).groupby(attack)
        show(f"{name}, one seed", by_attack.mean().assign(rows=by_attack.size()))


def attacked(model, X, y, threat_model, seed):
    """Return the figures of a fitted detector before and after a long search."""
    result = EvasionSearch(model, threat_model, 2000, random_state=seed).search(X, y)
    cost = result.n_queries[y == 1]
    row = rates(model, X, y) | {f"{n} queries": np.mean(cost > n) for n in (200, 2000)}
    if hasattr(model, "certified"):
        certified = model.certified(X)
        row["certified"] = certified[y == 1].mean()
        row["broken"] = np.sum(certified & result.evaded)
    return row


def search():
    rows = []
    for name, preset in PRESETS.items():
        X, y, X_test, y_test, _ = sides(name, 0, most=(None, 3000))
        stack = SoftStackingClassifier(random_state=0)
        for label, model in {
            "the stack": make_pipeline(FlowPreprocessor(), stack),
            "plain boosting": boosting(0),
            "RobustFlowClassifier": RobustFlowClassifier(None, preset, random_state=0),
        }.items():
            figures = attacked(model.fit(X, y), X_test, y_test, preset, 0)
            rows.append({"data": name, "detector": label} | figures)
    show("3,000 test rows, one seed", rows)


def training():
    rows = []
    for seed in range(5):
        X, y, X_test, y_test, _ = sides("UNSW partition", seed, most=(15_000, 3000))
        model = AdversarialTrainingClassifier(threat_model=UNSW, random_state=seed)
        rows.append(attacked(model.fit(X, y), X_test, y_test, UNSW, seed))
    show("AdversarialTrainingClassifier by seed, UNSW partition", rows)


def gradients():
    X, y, X_test, y_test, _ = sides("UNSW partition", 0, most=(15_000, 1000))
    rows = []
    for last in (LogisticRegression(max_iter=1000), NeuralClassifier(random_state=0)):
        model = make_pipeline(FlowPreprocessor(), StandardScaler(), last).fit(X, y)
        for method in ("query", "pgd", "cw"):
            attack = EvasionSearch(model, UNSW, 300, method=method, random_state=0)
            result = attack.search(X_test, y_test)
            changed = result.evaded & (result.n_queries > 1)
            rows.append(
                {"model": type(last).__name__, "method": method}
                | rates(model, X_test, y_test)
                | {
                    "300 queries": 1 - result.evaded[y_test == 1].mean(),
                    "median queries": np.median(result.n_queries[changed]),
                    "median change, SDs": np.median(result.distance[changed]),
                }
            )
    show("UNSW partition, 15,000 and 1,000 rows, one seed", rows)


PARTS = {
    part.__name__: part
    for part in (
        certificates,
        ceilings,
        assumptions,
        swaps,
        categories,
        search,
        training,
        gradients,
    )
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
