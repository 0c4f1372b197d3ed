"""Measure what MIDAS scores and host context add to a classifier of flows.

python examples/midas_features.py            # synthetic traffic
python examples/midas_features.py FILE...    # labelled flows with addresses and times
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.metrics import f1_score, recall_score
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_advnids import (
    FlowPreprocessor,
    HostContext,
    MIDASScorer,
    SoftStackingClassifier,
)
from sklearn_advnids.datasets import make_flows, read_flows


def compare(flows, classifier, tick=None):
    """Return the results with each set of features, on the later four fifths."""
    order = np.argsort(flows.edges["time"].to_numpy(), kind="stable")
    X, y = flows.data.join(flows.edges).iloc[order], flows.target[order]

    scorer = MIDASScorer("relational", tick=tick, separate_scores=True)
    # Scores span many orders of magnitude.
    logarithm = FunctionTransformer(np.log1p, feature_names_out="one-to-one")
    midas = (make_pipeline(scorer, logarithm), list(flows.edges))
    plain, context = ("passthrough", list(flows.data)), (HostContext(), list(X))

    results = {}
    for name, parts in {
        "flow features": [plain],
        "with MIDAS": [plain, midas],
        "with context": [context],
        "with both": [context, midas],
    }.items():
        features = make_column_transformer(*parts, verbose_feature_names_out=False)
        model = make_pipeline(
            features.set_output(transform="pandas"), clone(classifier)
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
        flows = make_flows(8000, random_state=0)
    if flows.edges is None or flows.target is None:
        parser.error("the files need addresses, times and labels")
    print(f"{len(flows.data):,} flows, each fold tested on the period after it\n")
    stack = make_pipeline(FlowPreprocessor(), SoftStackingClassifier(random_state=0))
    print(compare(flows, stack, arguments.tick).round(4))
