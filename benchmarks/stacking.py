"""The flow paper's estimators: python -m benchmarks.stacking [PART...]."""

import sys
from functools import partial

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_curve
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from benchmarks._flows import FILES, SEEDS, load, split
from benchmarks._harness import best_seconds, data_dir, peak_bytes, show
from sklearn_advnids import (
    FeatureMeanPerturber,
    FlowPreprocessor,
    LDAFGSMPerturber,
    SoftStackingClassifier,
)
from sklearn_advnids.datasets import read_flows
from sklearn_advnids.metrics import detection_scorer


def prepared(flows, seed):
    train, test = split(flows, seed)
    y, preprocessor = flows.target[train], FlowPreprocessor()
    X = preprocessor.fit_transform(flows.data.iloc[train], y)
    return X, y, preprocessor.transform(flows.data.iloc[test]), flows.target[test]


def stacks(seed):
    ours = SoftStackingClassifier(random_state=seed)
    members = [(name, ours.get_params()[name]) for name in ("logistic", "tree", "lda")]
    theirs = StackingClassifier(members, LogisticRegression(max_iter=1000), cv=5)
    seeds = [key for key in theirs.get_params() if key.endswith("random_state")]
    return {
        "default": ours,
        "naive Bayes on top": SoftStackingClassifier(
            None, GaussianNB(), random_state=seed
        ),
        "StackingClassifier": theirs.set_params(**dict.fromkeys(seeds, seed)),
    }


def accuracy():
    rows = []
    for name in FILES:
        flows = load(name)
        for seed in SEEDS:
            X, y, X_test, y_test = prepared(flows, seed)
            for label, model in stacks(seed).items():
                alerts = model.fit(X, y).predict(X_test)
                proba = model.predict_proba(X_test)[:, 1]
                alarms, recall, _ = roc_curve(y_test, proba, drop_intermediate=False)
                rows.append(
                    {
                        "data": name,
                        "model": label,
                        "malicious F1": f1_score(y_test, alerts),
                        "recall": alerts[y_test == 1].mean(),
                        "false alarms": alerts[y_test == 0].mean(),
                        "by probability": recall[alarms <= 0.001].max(),
                        "by log-odds": detection_scorer(0.001)(model, X_test, y_test),
                    }
                )
    means = pd.DataFrame(rows).groupby(["data", "model"], sort=False).mean()
    show("The stack, mean of 3 seeds", means.reset_index().to_dict("records"))


def fit_speed():
    rows = []
    for name in FILES:
        X, y, _, _ = prepared(load(name), 0)
        ours, _, theirs = (partial(model.fit, X, y) for model in stacks(0).values())
        seconds = [best_seconds(fit, repeats=1) for fit in (ours, theirs)]
        rows.append(
            {"data": name, "ours, s": seconds[0], "speed-up": seconds[1] / seconds[0]}
        )
    show("Fitting, against StackingClassifier", rows)


def inputs():
    """Show what attack names, and a column that is all missing, do to the stack."""
    netflow = read_flows(data_dir() / "flows" / "netflow_v2_cse_cic_ids2018.csv.gz")
    sets = {name: load(name) for name in ("UNSW partition", "CICIDS2017")}
    rows = []
    for name, flows in (sets | {"NetFlow CSE-CIC-IDS2018": netflow}).items():
        train, test = split(flows, 0)
        X, X_test = flows.data.iloc[train], flows.data.iloc[test]
        stack = SoftStackingClassifier(random_state=0)
        model = make_pipeline(FlowPreprocessor(), stack)
        named = model.fit(X, flows.attack[train]).predict(X_test) != "Normal"
        plain = model.fit(X, flows.target[train]).predict(X_test) == 1
        benign = flows.target[test] == 0
        lacking = [model.predict(X_test.assign(**{c: np.nan})) == 1 for c in X]
        cases = {
            "labels 0 and 1": plain,
            "attack names": named,
            "the worst column missing": max(lacking, key=lambda a: a[benign].mean()),
        }
        rows += [
            {
                "data": name,
                "case": case,
                "recall": alerts[~benign].mean(),
                "false alarms": alerts[benign].mean(),
            }
            for case, alerts in cases.items()
        ]
    show("Attack names and missing columns", rows)


def speed():
    rng = np.random.default_rng(0)
    y = (rng.random(2_500_000) < 0.13).astype(int)
    X = rng.standard_normal((len(y), 21)) @ rng.standard_normal((21, 21))
    X += np.outer(y, rng.standard_normal(21))
    frame = pd.DataFrame(X).add_prefix("x")
    calls = {
        "LinearDiscriminantAnalysis.fit": (LinearDiscriminantAnalysis().fit, X),
        "LDAFGSMPerturber.fit_transform": (LDAFGSMPerturber().fit_transform, X),
        "the same on pandas": (LDAFGSMPerturber().fit_transform, frame),
        "FeatureMeanPerturber.fit_transform": (FeatureMeanPerturber().fit_transform, X),
    }
    rows = [
        {
            "call": name,
            "seconds": best_seconds(partial(method, table, y), repeats=3),
            "peak / input": peak_bytes(partial(method, table, y)) / X.nbytes,
        }
        for name, (method, table) in calls.items()
    ]
    for row in rows:
        row["speed-up"] = rows[0]["seconds"] / row["seconds"]
    show("2.5M x 21 synthetic rows", rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, fit_speed, inputs, speed)}
    for part in sys.argv[1:] or parts:
        parts[part]()
