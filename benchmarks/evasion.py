"""Recall under attack: python -m benchmarks.evasion [PART ...], parts as in PARTS."""

import sys
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks._flows import SEEDS, load, split
from benchmarks._harness import show
from sklearn_advnids import (
    AdversarialTrainingClassifier,
    EvasionSearch,
    FlowPreprocessor,
    NeuralClassifier,
    RobustFlowClassifier,
    SoftStackingClassifier,
    ThreatModel,
)
from sklearn_advnids.model_selection import DuplicateAwareSplit, evaluate_robustness

UNSW = ThreatModel.unsw_nb15()


def boosting(seed):
    return make_pipeline(
        FlowPreprocessor(n_levels=20, max_correlation=None),
        HistGradientBoostingClassifier(random_state=seed),
    )


def detectors(threat_model, seed):
    stack = SoftStackingClassifier(random_state=seed)
    return {
        "the paper's stack": make_pipeline(FlowPreprocessor(), stack),
        "plain boosting": boosting(seed),
        "RobustFlowClassifier": RobustFlowClassifier(None, threat_model, 0.05, seed),
    }


def measure(model, flows, train, test, threat_model, seed):
    """Return one row of figures for each attack category."""
    model.fit(flows.data.iloc[train], flows.target[train])
    results = evaluate_robustness(
        model,
        flows.data.iloc[test],
        flows.target[test],
        threat_model,
        n_queries=[200, 2000],
        categories=flows.attack[test],
        random_state=seed,
    ).set_index(["attack", "n_queries", "category"])
    clean = results.xs(("none", 0), level=[0, 1])
    recall = results["recall"].xs("strongest")
    return pd.DataFrame(
        {
            "attacks": clean["n_rows"],
            "false alarms": clean["false_alarm_rate"],
            "clean recall": clean["recall"],
            "200 queries": recall.xs(200),
            "2,000 queries": recall.xs(2000),
            "certified": clean["certified_recall"],
        }
    )


def compare(name, threat_model, splitter=StratifiedShuffleSplit, by_category=False):
    flows = load(name)
    runs = {
        (label, seed): measure(
            model, flows, *split(flows, seed, splitter), threat_model, seed
        )
        for seed in SEEDS
        for label, model in detectors(threat_model, seed).items()
    }
    table = pd.concat(runs, names=["detector", "seed"])
    means = table.groupby(["detector", "category"], sort=False).mean()
    title = f"{name}, {splitter.__name__}, {threat_model}, mean of 3 seeds"
    show(title, means.xs("all", level="category"))
    robust = table.xs("RobustFlowClassifier")
    show("RobustFlowClassifier by seed", robust.xs("all", level="category"))
    if by_category:
        show("RobustFlowClassifier by category", means.xs("RobustFlowClassifier"))


def ceiling():
    """Show the flows that are alike in every column that the attacker cannot set."""
    for name in ("UNSW partition", "UNSW raw"):
        flows = load(name)
        fixed = flows.data.drop(columns=[*UNSW.free, *UNSW.derived], errors="ignore")
        labels = pd.DataFrame({"attacks": flows.target, "benign": 1 - flows.target})
        keys = [fixed[column] for column in fixed]
        shares = (labels / labels.sum()).groupby(keys, observed=True).sum()
        shares = shares[shares.min(axis=1) > 0.005].reset_index()
        columns = ["proto", "service", "state", "dpkts", "attacks", "benign"]
        show(f"{name}: share of each class with equal fixed columns", shares[columns])


def budgets():
    flows = load("UNSW partition")
    rows = []
    for rate, share in [(0.01, 0.8), (0.05, 0.8), (0.05, 1), (0.1, 0.8), (0.2, 0.8)]:
        for seed in SEEDS:
            train, test = split(flows, seed)
            model = RobustFlowClassifier(None, UNSW, rate, seed, certified_share=share)
            model.fit(flows.data.iloc[train], flows.target[train])
            X, y = flows.data.iloc[test], flows.target[test]
            rows.append(
                {
                    "false_alarm_rate": rate,
                    "certified_share": share,
                    "false alarms": model.predict(X[y == 0]).mean(),
                    "clean recall": model.predict(X[y == 1]).mean(),
                    "certified": model.certified(X[y == 1]).mean(),
                }
            )
    means = pd.DataFrame(rows).groupby(["false_alarm_rate", "certified_share"]).mean()
    show("UNSW partition, mean of 3 seeds", means.reset_index().to_dict("records"))


def small_split(flows):
    rng = np.random.default_rng(0)
    train, test = split(flows, 0)
    return rng.choice(train, 15_000, replace=False), rng.choice(test, 3000, False)


def training():
    flows = load("UNSW partition")
    train = partial(AdversarialTrainingClassifier, threat_model=UNSW, random_state=0)
    models = {
        "plain boosting": boosting(0),
        "adversarial training": train(),
        "the same, keep_balance=False": train(keep_balance=False),
        "RobustFlowClassifier": RobustFlowClassifier(None, UNSW, random_state=0),
    }
    rows = {
        label: measure(model, flows, *small_split(flows), UNSW, 0).loc["all"]
        for label, model in models.items()
    }
    show("UNSW partition, 15,000 and 3,000 rows, one seed", pd.DataFrame(rows).T)


def gradients():
    flows = load("UNSW partition")
    train, test = small_split(flows)
    X, y = flows.data.iloc[test], flows.target[test]
    rows = []
    for last in (LogisticRegression(max_iter=1000), NeuralClassifier(random_state=0)):
        model = make_pipeline(FlowPreprocessor(), StandardScaler(), last)
        model.fit(flows.data.iloc[train], flows.target[train])
        for method in ("query", "pgd", "cw"):
            search = EvasionSearch(model, UNSW, 300, method=method, random_state=0)
            result = search.search(X, y)
            changed = result.evaded & (result.n_queries > 1)
            rows.append(
                {
                    "model": type(last).__name__,
                    "method": method,
                    "false alarms": model.predict(X[y == 0]).mean(),
                    "clean recall": model.predict(X[y == 1]).mean(),
                    "300 queries": 1 - result.evaded[y == 1].mean(),
                    "median queries": np.median(result.n_queries[changed]),
                    "median change, SDs": np.median(result.distance[changed]),
                }
            )
    show("UNSW partition, 15,000 and 3,000 rows, one seed", rows)


PARTS = {
    "partition": partial(compare, "UNSW partition", UNSW, by_category=True),
    "duplicates": partial(compare, "UNSW partition", UNSW, DuplicateAwareSplit),
    "additive": partial(
        compare, "UNSW partition", ThreatModel.unsw_nb15(increase_only=True)
    ),
    "raw": partial(compare, "UNSW raw", UNSW),
    "cicids": partial(
        compare, "CICIDS2017", ThreatModel.cicids2017(), by_category=True
    ),
    "ceiling": ceiling,
    "budgets": budgets,
    "training": training,
    "gradients": gradients,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
