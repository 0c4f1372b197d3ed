"""Tune a stack member's epsilon and a Bayesian prior, on synthetic traffic."""

import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from sklearn_advnids import (
    FlowPreprocessor,
    HMCBayesianClassifier,
    SoftStackingClassifier,
)
from sklearn_advnids.datasets import make_flows, make_payloads
from sklearn_advnids.metrics import detection_scorer, nids_scorers
from sklearn_advnids.model_selection import DuplicateAwareSplit


def tune(model, parameter, values, traffic, goal):
    search = GridSearchCV(
        model,
        {parameter: values},
        scoring=nids_scorers() | {"at_1%": detection_scorer(0.01)},
        refit=goal,
        cv=DuplicateAwareSplit(3, random_state=0),  # no test row occurs in training
    ).fit(traffic.data, traffic.target)
    scores = search.cv_results_
    table = {
        goal: scores[f"mean_test_{goal}"],
        "detected": scores["mean_test_detection_rate"],
        "false alarms": -scores["mean_test_neg_false_alarm_rate"],
    }
    print(f"\n{parameter}, on {len(traffic.data):,} synthetic rows")
    print(pd.DataFrame(table, index=values).round(3))
    print(f"Best: {search.best_params_[parameter]}")


# Detection at 1% false alarms compares the candidates at an equal cost.
flows = make_flows(random_state=0)
stack = Pipeline(
    [("prepare", FlowPreprocessor()), ("stack", SoftStackingClassifier(random_state=0))]
)
tune(stack, "stack__tree__ldafgsmperturber__epsilon", [0.1, 0.5, 2], flows, "at_1%")

packets = make_payloads(600, n_bytes=100, random_state=0)
network = HMCBayesianClassifier(max_epochs=30, learning_rate=0.02, random_state=0)
tune(network, "prior_scale", [0.1, 1, 3], packets, "competence")
