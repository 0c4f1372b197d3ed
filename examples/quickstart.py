"""Run the six estimators of the two papers, then list the incidents in a log.

python examples/quickstart.py                     # synthetic traffic
python examples/quickstart.py --flows FILE        # your flows
python examples/quickstart.py --payloads FILE...  # your Payload-Byte CSVs
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_advnids import (
    FeatureMeanPerturber,
    FlowPreprocessor,
    HMCBayesianClassifier,
    IncidentDetector,
    LDAFGSMPerturber,
    MannWhitneyOODDetector,
    MIDASScorer,
    SoftStackingClassifier,
)
from sklearn_advnids.datasets import (
    make_flows,
    make_network_log,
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
    if flows.attack is not None:
        ranked["label"] = pd.Series(flows.attack[complete], edges.index)
    top = ranked.drop_duplicates(["source", "destination"]).head(5)
    title = "The most sudden bursts, by MIDASScorer, which needs an unsampled stream"
    show(title, top.rename_axis(columns="row"))
    if has_both_labels(flows.target):
        y = pd.Series(flows.target[complete], edges.index)[ranked.index].dropna()
        worst = y.iloc[: max(len(y) // 20, 1)]
        print(
            f"  Of the {len(worst):,} flows that it scores highest, without seeing a "
            f"label, {worst.mean():.0%} are attacks. Of all flows, {y.mean():.0%} are."
        )


def list_incidents(log):
    if log.edges is None:
        print("\nIncidentDetector is not run: these flows have no addresses and times.")
        return
    X = log.data.join(log.edges).dropna(subset=list(log.edges))
    incidents = IncidentDetector().fit(X).incidents_
    print(f"\nIncidentDetector finds {len(incidents)} incidents, and sees no label")
    for it in incidents.head(10).itertuples():
        ends = f"{it.source or 'many'} -> {it.destination or 'many'}"
        print(f"  {it.kind}: {ends}\n    {it.reason}")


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
    report = report[["accuracy", *RATES.values()]]
    certainty = model[-1].certainty(X_test)
    by_outcome = pd.Series(certainty).groupby(predicted == y_test).mean()
    for is_right, mean in by_outcome.items():
        report[f"certainty when {'right' if is_right else 'wrong'}"] = mean
    show(f"HMCBayesianClassifier on {len(y_test):,} held-out packets", report)

    # A payload that repeats would be one verdict counted many times.
    trained = {row.tobytes() for row in X_train}
    fresh, novel = (
        np.unique([row for row in rows if row.tobytes() not in trained], axis=0)
        for rows in (X_test, X[is_unseen])
    )
    if not len(fresh) or not len(novel):
        raise SystemExit("Too few distinct payloads to test the detector.")
    detector = make_pipeline(MannWhitneyOODDetector(random_state=0))
    detector.fit(X_train, y_train)
    rates = {
        "detected": np.mean(detector.predict(novel) == -1),
        "false alarms": np.mean(detector.predict(fresh) == -1),
    }
    show(
        "MannWhitneyOODDetector at alpha=0.05, trained without class "
        f"{', '.join(map(str, unseen))}\n(distinct new payloads: {len(novel):,} "
        f"of the unseen attack, {len(fresh):,} of known classes)",
        pd.Series(rates),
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
    if origin == "synthetic":
        log = make_network_log(random_state=0)
        announce("flows", log, "synthetic, with five planted attacks")
        list_incidents(log)
    elif flows:
        try:
            list_incidents(read_flows(args.flows, features="common"))
        except ValueError as error:
            print(f"\nIncidentDetector is not run: {error}")


if __name__ == "__main__":
    main()
