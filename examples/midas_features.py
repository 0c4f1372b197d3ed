"""Feed MIDAS scores to the stack beside the flow features, and measure the effect.

python examples/midas_features.py            # synthetic traffic
python examples/midas_features.py FILE...    # labelled flows with addresses and times
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.metrics import f1_score, recall_score
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_advnids import FlowPreprocessor, MIDASScorer, SoftStackingClassifier
from sklearn_advnids.datasets import make_flows, read_flows


def compare(flows, tick=None):
    """Return each model's results on the later four fifths of the flows."""
    order = np.argsort(flows.edges["time"].to_numpy(), kind="stable")
    X, y = flows.data.join(flows.edges).iloc[order], flows.target[order]

    columns = ("flows", FlowPreprocessor(), list(flows.data))
    scorer = MIDASScorer("relational", tick=tick, separate_scores=True)
    logarithm = FunctionTransformer(np.log1p)  # scores span many orders of magnitude
    midas = ("midas", make_pipeline(scorer, logarithm), list(flows.edges))

    results = {}
    for name, parts in {
        "flow features": [columns],
        "MIDAS scores": [midas],
        "both": [columns, midas],
    }.items():
        model = make_pipeline(
            ColumnTransformer(parts), SoftStackingClassifier(random_state=0)
        )
        truth, alerts = [], []
        for past, future in TimeSeriesSplit(4).split(X):
            if len(np.unique(y[past])) == 2:
                alerts.extend(model.fit(X.iloc[past], y[past]).predict(X.iloc[future]))
                truth.extend(y[future])
        if not truth:
            raise SystemExit("No training period holds both benign flows and attacks.")
        results[name] = {
            "detected": recall_score(truth, alerts),
            "false alarms": 1 - recall_score(truth, alerts, pos_label=0),
            "F1": f1_score(truth, alerts),
        }
    return pd.DataFrame(results).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", help="default: synthetic traffic")
    parser.add_argument("--tick", help="a duration such as 1min; default: 1s")
    arguments = parser.parse_args()
    if arguments.files:
        flows = read_flows(arguments.files)
    else:
        print("Synthetic traffic.")
        flows = make_flows(20_000, random_state=0)
    if flows.edges is None or flows.target is None:
        parser.error("the files need addresses, times and labels")
    print(f"{len(flows.data):,} flows, each fold tested on the period after it\n")
    print(compare(flows, arguments.tick).round(4))
