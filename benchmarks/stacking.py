"""The flow paper's estimators: python -m benchmarks.stacking [accuracy|speed|scale]."""

import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import StackingClassifier
from sklearn.metrics import f1_score
from sklearn.naive_bayes import GaussianNB

from benchmarks._flows import FILES, SEEDS, load, split
from benchmarks._harness import best_seconds, peak_bytes, show
from sklearn_advnids import (
    FeatureMeanPerturber,
    FlowPreprocessor,
    LDAFGSMPerturber,
    SoftStackingClassifier,
    ThreatModel,
)
from sklearn_advnids.datasets import make_flows


def accuracy():
    rows = []
    for name in FILES:
        flows = load(name)
        for seed in SEEDS:
            train, test = split(flows, seed)
            y, y_test = flows.target[train], flows.target[test]
            preprocessor = FlowPreprocessor()
            X = preprocessor.fit_transform(flows.data.iloc[train], y)
            X_test = preprocessor.transform(flows.data.iloc[test])
            ours = SoftStackingClassifier(random_state=seed).fit(X, y)
            members = list(ours.named_estimators_.items())
            theirs = StackingClassifier(members, GaussianNB(), cv=5)
            for model in (ours, theirs):
                seconds = best_seconds(partial(model.fit, X, y), repeats=1)
                alerts = model.predict(X_test)
                rows.append(
                    {
                        "data": name,
                        "model": type(model).__name__,
                        "columns": X.shape[1],
                        "malicious F1": f1_score(y_test, alerts),
                        "recall": alerts[y_test == 1].mean(),
                        "false alarms": alerts[y_test == 0].mean(),
                        "fit, s": seconds,
                    }
                )
    means = pd.DataFrame(rows).groupby(["data", "model"], sort=False).mean()
    show("The stack, mean of 3 seeds", means.reset_index().to_dict("records"))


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


def scale():
    rows = []
    for n_rows in (100_000, 1_000_000):
        flows = make_flows(n_rows, random_state=0)
        for library, X in (
            ("pandas", flows.data),
            ("polars", pl.from_pandas(flows.data)),
        ):
            for model in (
                FlowPreprocessor(),
                LDAFGSMPerturber(threat_model=ThreatModel.unsw_nb15()),
            ):
                fit = partial(model.fit, X, flows.target)
                rows.append(
                    {
                        "estimator": type(model).__name__,
                        "input": library,
                        "rows": n_rows,
                        "fit, s": best_seconds(fit, repeats=1),
                        "transform, s": best_seconds(partial(model.transform, X), 1),
                        "one row, ms": 1e3
                        * best_seconds(partial(model.transform, X[:1]), 20),
                    }
                )
    show("Synthetic flows, 44 columns", rows)


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "speed": speed, "scale": scale}
    for part in sys.argv[1:] or parts:
        parts[part]()
