"""Regenerate the tables of Bierbrauer et al., beside the published numbers.

python examples/flow_paper.py          # synthetic traffic
python examples/flow_paper.py FILE...  # labelled flows, such as UNSW-NB15_*.csv

docs/papers.md says where this departs from "Cybersecurity Anomaly Detection in
Adversarial Environments", and why.
"""

import argparse
import time
from itertools import product

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.discriminant_analysis import (
    LinearDiscriminantAnalysis,
    QuadraticDiscriminantAnalysis,
)
from sklearn.ensemble import BaggingClassifier, IsolationForest, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from tqdm import tqdm

from sklearn_advnids import (
    FeatureMeanPerturber,
    FlowPreprocessor,
    LDAFGSMPerturber,
    MIDASScorer,
    SoftStackingClassifier,
)
from sklearn_advnids.datasets import make_flows, read_flows
from sklearn_advnids.metrics import detection_rate, false_alarm_rate

CLASSIFIERS = {
    "LDA": LinearDiscriminantAnalysis(),
    # Without reg_param, a column that is constant in one class is an error.
    "QDA": QuadraticDiscriminantAnalysis(reg_param=1e-3),
    "Naive Bayes": GaussianNB(),
    "Bagging": BaggingClassifier(random_state=0),
    "Decision tree": DecisionTreeClassifier(random_state=0),
    "Random forest": RandomForestClassifier(n_jobs=-1, random_state=0),
    "Logistic regression": LogisticRegression(max_iter=1000),
}
TRAINING_SETS = {
    "T1": FunctionTransformer(),
    "T2": LDAFGSMPerturber(random_state=0),
    "T3": FeatureMeanPerturber(random_state=0),
}
T3_COLUMNS = ["sttl", "sbytes"]  # the two that the paper names
CELLS = list(product(CLASSIFIERS, TRAINING_SETS))
# From scikit-learn 1.10, logistic regression takes alpha, which is 1 / C.
PENALTIES = {"model__C": [0.01, 0.1, 1, 10]}
if "alpha" in LogisticRegression().get_params():
    PENALTIES = {"model__alpha": [100, 10, 1, 0.1]}
# The paper's choice of members. It does not give its grids.
GRIDS = {
    ("Logistic regression", "T1"): PENALTIES,
    ("Decision tree", "T2"): {
        "model__max_depth": [5, 10, 20, None],
        "model__min_samples_leaf": [1, 10],
    },
    ("LDA", "T3"): {"model__solver": ["lsqr"], "model__shrinkage": [1e-4, 0.01, 0.1]},
}
MAX_OUTLIER_ROWS = 100_000  # local outlier factor takes quadratic time

# As published: a line for each classifier, with T1, T2 and T3 from left to right.
TABLE_1 = """
    .987 .915   .987 .914   .987 .915
    .990 .934   .990 .934   .941 .719
    .967 .817   .981 .884   .931 .688
    .990 .934   .991 .940   .990 .934
    .990 .934   .991 .940   .990 .934
    .989 .927   .989 .929   .935 .704
    .991 .938   .990 .935   .991 .936
"""
TABLE_2 = """
    .99728165 .98121153   .99715777 .98032807   .99691815 .97866500
    .99728347 .98122352   .99715867 .98033419   .99691905 .97867111
    .99728347 .98122352   .99715867 .98033419   .99691905 .97867111
    .99728347 .98122329   .99715688 .98032147   .99691726 .97865810
    .99728165 .98121153   .99715777 .98032807   .99691815 .97866500
    .99728347 .98122352   .99715867 .98033419   .99691905 .97867111
    .99728437 .98122964   .99715867 .98033419   .99692086 .97868332
"""
TABLE_3 = """
     5.0369    4.6606    4.3494
     2.2604    1.9409    1.8105
     1.3273    1.0903    0.9490
    74.6318   59.8093   57.8239
     9.3937    8.9551    8.7126
    33.1345   32.7135   37.9840
    11.9229   11.9820   11.8420
"""
TABLE_4 = """
    .9894396   .9884303   .9874015
    .9894361   .9884312   .9874024
    .9894361   .9884312   .9874024
    .9894597   .9884451   .9874136
    .9894597   .9884451   .9874136
    .9981971   .9781675   .9804987
    .9824521   .9807217   .9791699
"""


def show(title, table):
    print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format)}", flush=True)


def published(table):
    """Return a published table with a row for each of CELLS."""
    return np.array(table.split(), dtype=float).reshape(len(CELLS), -1)


def show_f1(title, results, table):
    results = results[["F1 normal", "F1 malicious", "detected", "false alarms"]].copy()
    for position, column in zip((1, 3), published(table).T, strict=True):
        results.insert(position, "paper", column, allow_duplicates=True)
    show(title, results)


def show_by_set(title, result, table):
    both = result.to_frame("ours").assign(paper=published(table)[:, 0])
    wide = both.unstack().swaplevel(axis=1).sort_index(axis=1)
    show(title, wide.loc[list(CLASSIFIERS)])


def rates(y, alerts):
    return {
        "detected": detection_rate(y, alerts),
        "false alarms": false_alarm_rate(y, alerts),
    }


def evaluate(model, X, y, X_test, y_test):
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    predicted = model.predict(X_test)
    normal, malicious = f1_score(y_test, predicted, average=None)
    return rates(y_test, predicted) | {
        "F1 normal": normal,
        "F1 malicious": malicious,
        "AUC": roc_auc_score(y_test, model.predict_proba(X_test)[:, 1]),
        "seconds": seconds,
    }


def member(classifier, training_set):
    """Return a classifier that trains on T1, T2 or T3, and tests on untouched rows."""
    steps = [
        ("perturb", TRAINING_SETS[training_set]),
        ("scale", StandardScaler()),
        ("model", CLASSIFIERS[classifier]),
    ]
    return clone(Pipeline(steps))


def level_one(X, y, X_test, y_test):
    results = {
        cell: evaluate(member(*cell), X, y, X_test, y_test)
        for cell in tqdm(CELLS, "Level 1", leave=False)
    }
    show_f1("Table 1: level 1 F1", pd.DataFrame(results).T, TABLE_1)


def tune_members(X, y):
    searches = {
        cell: GridSearchCV(member(*cell), grid, scoring="f1", cv=3).fit(X, y)
        for cell, grid in tqdm(GRIDS.items(), "Grid search", leave=False)
    }
    print("\nGrid search, by malicious F1 over three folds of the training rows")
    for cell, search in searches.items():
        best = ", ".join(f"{k}={v}" for k, v in search.best_params_.items())
        best = best.replace("model__", "")
        print(f"{' on '.join(cell)}: {search.best_score_:.3f} with {best}")
    return [(cell[1], search.best_estimator_) for cell, search in searches.items()]


def level_two(members, X, y, X_test, y_test):
    """Train each classifier on the members' votes for the rows of T1, T2 and T3."""
    stack = SoftStackingClassifier(members, GaussianNB()).fit(X, y)
    votes = {
        name: stack.transform(clone(perturber).fit_transform(X, y))
        for name, perturber in TRAINING_SETS.items()
    }
    test_votes = stack.transform(X_test)
    results = {
        (name, t): evaluate(clone(CLASSIFIERS[name]), votes[t], y, test_votes, y_test)
        for name, t in tqdm(CELLS, "Level 2", leave=False)
    }
    results = pd.DataFrame(results).T
    show_f1("Table 2: level 2 F1", results, TABLE_2)
    show_by_set("Table 3: level 2 training seconds", results["seconds"], TABLE_3)
    show_by_set("Table 4: level 2 AUC", results["AUC"], TABLE_4)


def find_outliers(X, y):
    X, y = X[:MAX_OUTLIER_ROWS], y[:MAX_OUTLIER_ROWS]  # the split shuffled them
    X = StandardScaler().fit_transform(X)
    forest, factor = IsolationForest(random_state=0), LocalOutlierFactor()
    outliers = [
        model.fit_predict(X) == -1
        for model in tqdm([forest, factor], "Outliers", leave=False)
    ]
    normality = [forest.score_samples(X), factor.negative_outlier_factor_]
    results = [
        {"AUC": roc_auc_score(y, -scores)} | rates(y, alerts.astype(int))
        for scores, alerts in zip(normality, outliers, strict=True)
    ]
    show(
        f"Section 5.1, on {len(X):,} rows of T1 (paper: AUC 0.57, under 0.25 detected)",
        pd.DataFrame(results, index=["Isolation forest", "Local outlier factor"]),
    )


def find_dns_bursts(flows):
    print("\nMIDAS on DNS (paper: AUC 0.74 on about 800,000 flows)")
    if flows.edges is None or "service" not in flows.data:
        print("Not run: it needs each flow's addresses, time and service.")
        return
    is_dns = (flows.data["service"] == "dns") & flows.edges.notna().all(axis=1)
    edges, y = flows.edges[is_dns], flows.target[is_dns]
    print(f"{len(y):,} DNS flows with addresses and a time, {y.sum():,} malicious")
    if 0 < y.sum() < len(y):
        print(f"AUC {roc_auc_score(y, MIDASScorer().fit_transform(edges)[:, 0]):.3f}")
    else:
        print("No AUC: it takes both benign and malicious flows.")


def drop_unlabelled(flows):
    labelled = pd.notna(flows.target)
    if not labelled.all():
        print(f"Left out {(~labelled).sum():,} flows that have no label.")
        for key in ("data", "target", "edges"):
            flows[key] = None if flows[key] is None else flows[key][labelled]
        flows.target = flows.target.astype(int)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", metavar="FILE", help="labelled flows")
    parser.add_argument(
        "--t3-share",
        type=float,
        default=0.2,
        metavar="SHARE",
        help="of the malicious rows that T3 changes (default: 0.2; as printed: 1)",
    )
    args = parser.parse_args()
    files = args.files
    if not (0 <= args.t3_share <= 0.5 or args.t3_share == 1):
        parser.error("--t3-share must be from 0 to 0.5, or 1")
    try:
        flows = read_flows(files) if files else make_flows(3000, random_state=0)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if flows.target is not None:
        drop_unlabelled(flows)
    if flows.target is None or np.bincount(flows.target, minlength=2).min() < 20:
        parser.error("it takes 20 flows labelled benign and 20 labelled malicious")
    kind = "flows" if files else "synthetic flows (scores say nothing of real ones)"
    print(f"{len(flows.data):,} {kind}; {flows.target.sum():,} are malicious.")
    for reason, count in flows.skipped.items():
        print(f"Skipped {count:,}: {reason}")

    X, X_test, y, y_test = train_test_split(
        flows.data, flows.target, test_size=0.3, stratify=flows.target, random_state=0
    )
    preprocessor = FlowPreprocessor().fit(X, y)
    X, X_test = preprocessor.transform(X), preprocessor.transform(X_test)
    t3 = TRAINING_SETS["T3"].set_params(
        features=[name for name in T3_COLUMNS if name in X] or None,
        # fraction is a share of all rows, and 1 is the algorithm as printed.
        fraction=1 if args.t3_share == 1 else args.t3_share * y.mean(),
    )
    changed = ", ".join(X.columns[clone(t3).fit(X, y).features_])
    print(f"{len(X):,} for training and {len(X_test):,} for testing.")
    print(f"{X.shape[1]} columns are kept. The paper keeps 21, of 2.5 million flows.")
    print(f"T3 changes {changed} in {args.t3_share:.0%} of the malicious rows.")

    level_one(X, y, X_test, y_test)
    level_two(tune_members(X, y), X, y, X_test, y_test)
    find_outliers(X, y)
    find_dns_bursts(flows)


if __name__ == "__main__":
    main()
