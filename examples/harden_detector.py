"""Measure how a flow detector fares under evasion, and harden it.

python examples/harden_detector.py [--flows FILE ...] [--plot FILE]

It uses synthetic traffic unless given labelled flows from a sensor that has a preset.
"""

import argparse

import pandas as pd
from sklearn.pipeline import make_pipeline

from sklearn_advnids import (
    AdversarialTrainingClassifier,
    FlowPreprocessor,
    RobustFlowClassifier,
    SoftStackingClassifier,
    ThreatModel,
)
from sklearn_advnids.datasets import make_flows, read_flows
from sklearn_advnids.model_selection import DuplicateAwareSplit, evaluate_robustness
from sklearn_advnids.plotting import RobustnessDisplay

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--flows", nargs="+", metavar="FILE", help="labelled flow files")
parser.add_argument("--plot", metavar="FILE", help="save a figure (needs matplotlib)")
arguments = parser.parse_args()

flows = read_flows(arguments.flows) if arguments.flows else make_flows(random_state=0)
if flows.target is None:
    parser.error("the flows have no labels")
PRESETS = {  # by a column that only that sensor has
    "sttl": ThreatModel.unsw_nb15,
    "total_backward_packets": ThreatModel.cicids2017,
    "resp_pkts": ThreatModel.zeek,
    "pkts_toclient": ThreatModel.suricata,
    "out_pkts": ThreatModel.netflow,
}
preset = next((PRESETS[name] for name in PRESETS if name in flows.data), None)
if preset is None:
    parser.error("these flows need a ThreatModel of their own: docs/threat-models.md")
threat_model = preset()
labelled = pd.notna(flows.target)
X, y = flows.data[labelled], flows.target[labelled].astype(int)
attack = None if flows.attack is None else flows.attack[labelled]
kind = "flows" if arguments.flows else "synthetic flows"
print(f"{len(X):,} labelled {kind}, against {threat_model}", flush=True)

splitter = DuplicateAwareSplit(1, test_size=0.3, random_state=0)
train, test = next(splitter.split(X, y))
verbose = bool(arguments.flows)
detectors = {
    "The paper's stack": make_pipeline(
        FlowPreprocessor(), SoftStackingClassifier(random_state=0)
    ),
    "Adversarial training": AdversarialTrainingClassifier(
        n_rounds=3, threat_model=threat_model, random_state=0, verbose=verbose
    ),
    "RobustFlowClassifier": RobustFlowClassifier(
        threat_model=threat_model, random_state=0
    ),
}
results = {
    name: evaluate_robustness(
        detector.fit(X.iloc[train], y[train]),
        X.iloc[test],
        y[test],
        threat_model,
        categories=None if attack is None else attack[test],
        random_state=0,
        verbose=verbose,
    )
    for name, detector in detectors.items()
}


def summary(table):
    """Return a row for each category, with a column for each budget."""
    table = table[table["attack"].isin(["none", "strongest"])]
    by_category = table.groupby("category", sort=False).first()
    recall = table.pivot(index="category", columns="n_queries", values="recall")
    parts = [
        by_category["false_alarm_rate"].rename("false alarms"),
        recall.rename(columns={0: "no attack"}),
        by_category["certified_recall"].rename("certified"),
    ]
    return pd.concat(parts, axis=1).rename_axis(None).round(3)


print("\nRecall by the attacker's queries for each flow")
overall = {name: summary(table).loc["all"] for name, table in results.items()}
print(pd.DataFrame(overall).T.to_string())
print("\nRobustFlowClassifier by attack category")
print(summary(results["RobustFlowClassifier"]).to_string())
print("\nWhat its certificates rest on")
audit = detectors["RobustFlowClassifier"].audit(X.iloc[test][y[test] == 1])
print(audit.query("recall_at_stake > 0")[["rule", "recall_at_stake"]].round(3))

if arguments.plot:
    import matplotlib.pyplot as plt

    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
    for name, table in results.items():
        display = RobustnessDisplay(table, name=name).plot(left)
    display.plot_categories(right)
    figure.savefig(arguments.plot, dpi=100)
