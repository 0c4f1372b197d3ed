"""Run the six estimators of the two papers, each in a Pipeline.

python examples/quickstart.py                     # synthetic traffic
python examples/quickstart.py --flows FILE        # your flows
python examples/quickstart.py --payloads FILE...  # your Payload-Byte CSVs
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_advnids import (
    FeatureMeanPerturber,
    FlowPreprocessor,
    HMCBayesianClassifier,
    LDAFGSMPerturber,
    MannWhitneyOODDetector,
    MIDASScorer,
    SoftStackingClassifier,
)
from sklearn_advnids.datasets import (
    make_flows,
    make_payloads,
    read_flows,
    read_payloads,
)
from sklearn_advnids.metrics import nids_report

RATES = {
    "detection_rate": "detected",
    "false_alarm_rate": "false alarms",
    "binary_f1": "F1",
}


def show(title, table):
    text = table.to_string(float_format="{:.3f}".format)
    print(f"\n{title}\n  " + text.replace("\n", "\n  "))


def split(X, y):
    """Hold out 30% of the rows, by class where every class is large enough."""
    stratify = y if pd.Series(y).value_counts().min() >= 4 else None
    return train_test_split(X, y, test_size=0.3, stratify=stratify, random_state=0)


def has_both_labels(target):
    return target is not None and pd.Series(target).nunique() == 2


def classify_flows(flows):
    if not has_both_labels(flows.target):
        print("\nNo classifier is trained: that needs benign and malicious labels.")
        return
    labelled = pd.notna(flows.target)
    if not labelled.all():
        print(f"\nThe classifiers leave out {(~labelled).sum():,} unlabelled flows.")
    X, y = flows.data[labelled], flows.target[labelled]
    X_train, X_test, y_train, y_test = split(X, y)
    # A perturber changes the rows that its Pipeline is fitted on, and no others.
    models = {
        f"Logistic regression after {type(perturber).__name__}": make_pipeline(
            FlowPreprocessor(),
            perturber,
            StandardScaler(),
            LogisticRegression(max_iter=1000),
        )
        for perturber in (
            LDAFGSMPerturber(random_state=0),
            FeatureMeanPerturber(random_state=0),
        )
    }
    models["SoftStackingClassifier"] = make_pipeline(
        FlowPreprocessor(), SoftStackingClassifier(random_state=0)
    )
    reports = {
        name: nids_report(y_test, model.fit(X_train, y_train).predict(X_test))
        for name, model in models.items()
    }
    table = pd.DataFrame(reports).T[list(RATES)].rename(columns=RATES)
    show(f"Classifying {len(y_test):,} held-out flows", table)


def find_bursts(flows):
    if flows.edges is None:
        print("\nMIDASScorer is not run: these flows have no addresses and times.")
        return
    complete = flows.edges.notna().all(axis=1).to_numpy()
    if not complete.all():
        print(
            f"\nMIDASScorer skips {(~complete).sum():,} flows with no address or time."
        )
    edges = flows.edges[complete]
    scores = make_pipeline(MIDASScorer()).fit_transform(edges)[:, 0]
    ranked = edges.assign(score=scores).sort_values("score", ascending=False)
    top = ranked.drop_duplicates(["source", "destination"]).head(3)
    show("The most sudden bursts, by MIDASScorer", top.rename_axis(columns="row"))
    if flows.target is not None and has_both_labels(y := flows.target[complete]):
        auc = roc_auc_score(y[pd.notna(y)], scores[pd.notna(y)])
        print(f"  AUC against the labels, which it never sees: {auc:.3f}")


def find_novel_packets(payloads):
    if payloads.target is None:
        raise SystemExit(
            "These packets have no labels; see label_payloads in the docs."
        )
    X, y = payloads.data, payloads.target
    sizes = pd.Series(y).value_counts()
    attacks = [
        c for c in sizes.index if str(c).lower() not in ("0", "benign", "normal")
    ]
    if len(sizes) < 3 or len(attacks) == len(sizes):
        raise SystemExit("The payloads need benign packets and two kinds of attack.")
    unseen = [c for c in attacks if "dos" in str(c).lower()]
    if len(unseen) in (0, len(attacks)):
        unseen = attacks[:1]
    is_unseen = np.isin(y, unseen)
    X_train, X_test, y_train, y_test = split(X[~is_unseen], y[~is_unseen])

    model = make_pipeline(HMCBayesianClassifier(random_state=0)).fit(X_train, y_train)
    predicted = model.predict(X_test)
    report = nids_report(
        y_test, predicted, model.predict_proba(X_test), labels=model.classes_
    ).rename(RATES)
    certainty = model[-1].certainty(X_test)
    by_outcome = pd.Series(certainty).groupby(predicted == y_test).mean()
    for is_right, mean in by_outcome.items():
        report[f"certainty when {'right' if is_right else 'wrong'}"] = mean
    report.index = report.index.str.replace("_", " ")
    show(f"HMCBayesianClassifier on {len(y_test):,} held-out packets", report)

    # A payload that repeats would be one verdict counted many times.
    trained = {row.tobytes() for row in X_train}
    fresh, novel = (
        np.unique([row for row in rows if row.tobytes() not in trained], axis=0)
        for rows in (X_test, X[is_unseen])
    )
    if not len(fresh) or not len(novel):
        raise SystemExit("Too few distinct payloads to test the detector.")
    rates = {}
    for rule in ("calibrated", "paper"):
        detector = make_pipeline(MannWhitneyOODDetector(rule=rule, random_state=0))
        detector.fit(X_train, y_train)
        rates[f"rule={rule!r}"] = {
            "detected": np.mean(detector.predict(novel) == -1),
            "false alarms": np.mean(detector.predict(fresh) == -1),
        }
    show(
        "MannWhitneyOODDetector at alpha=0.05, trained without class "
        f"{', '.join(map(str, unseen))}\n(distinct new payloads: {len(novel):,} "
        f"of the unseen attack, {len(fresh):,} of known classes)",
        pd.DataFrame(rates).T,
    )


def announce(kind, bunch, origin):
    print(f"\n== {len(bunch.data):,} {kind}, {origin} ==")
    for reason, count in bunch.skipped.items():
        print(f"Skipped {count:,}: {reason}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--flows", nargs="+", metavar="FILE")
    parser.add_argument("--payloads", nargs="+", metavar="FILE")
    args = parser.parse_args()
    try:
        flows = args.flows and read_flows(args.flows)
        payloads = args.payloads and read_payloads(args.payloads)
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None
    origin = "from your files"
    if not flows and not payloads:
        flows, payloads = make_flows(random_state=0), make_payloads(random_state=0)
        origin = "synthetic"
    if flows:
        announce("flows", flows, origin)
        classify_flows(flows)
        find_bursts(flows)
    if payloads:
        announce("packets", payloads, origin)
        find_novel_packets(payloads)


if __name__ == "__main__":
    main()
