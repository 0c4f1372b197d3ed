"""Speed of the search and the detector: python -m benchmarks.evasion_speed [PART ...].

The peers are the packages adversarial-robustness-toolbox and xgboost.
"""

import sys
import time
from functools import partial
from importlib.util import find_spec

import numpy as np
import polars as pl
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.tree import DecisionTreeClassifier

from benchmarks._flows import load, split
from benchmarks._harness import best_seconds, peak_bytes, show
from sklearn_advnids import (
    EvasionSearch,
    FlowPreprocessor,
    RobustFlowClassifier,
    SoftStackingClassifier,
    ThreatModel,
)
from sklearn_advnids.datasets import make_flows

UNSW = ThreatModel.unsw_nb15()
# max_iter, max_eval and init_size of HopSkipJump, from its least work upwards.
HOP_SKIP_JUMP = [(0, 1, 10), (0, 1, 100), (2, 20, 100)]


def partition():
    flows = load("UNSW partition")
    train, test = split(flows, 0)
    X, y = flows.data, flows.target
    return X.iloc[train], y[train], X.iloc[test], y[test]


def movable(X):
    return (UNSW.audit(X)["rule"] != "fixed").to_numpy()


def search():
    X, y, X_test, y_test = partition()
    preprocessor = FlowPreprocessor(max_correlation=None).fit(X, y)
    X, X_test = preprocessor.transform(X), preprocessor.transform(X_test)
    tree = DecisionTreeClassifier(random_state=0).fit(X, y)
    # Distinct rows, so that the search gains nothing from merging duplicates.
    attacks = X_test[(y_test == 1) & (tree.predict(X_test) == 1)].drop_duplicates()
    perturb = EvasionSearch(tree, UNSW, 2000, random_state=0).perturb
    X_adv = perturb(attacks)
    rows = [
        {
            "attack": "EvasionSearch",
            "rows": len(attacks),
            "evaded": np.mean(tree.predict(X_adv) == 0),
            "valid": UNSW.is_valid(attacks, X_adv).mean(),
            "rows a second": len(attacks) / best_seconds(partial(perturb, attacks)),
        }
    ]
    if find_spec("art"):
        rows += hop_skip_jump(X, y, attacks.sample(300, random_state=0))
    else:
        print("adversarial-robustness-toolbox is absent, so there is no peer.")
    for row in rows:
        row["times slower"] = rows[0]["rows a second"] / row["rows a second"]
    show("Evading a decision tree on the UNSW partition", rows)


def own():
    X, y, X_test, y_test = partition()
    stack = SoftStackingClassifier(random_state=0)
    rows = []
    for name, model in {
        "RobustFlowClassifier": RobustFlowClassifier(None, UNSW, random_state=0),
        "FlowPreprocessor and the stack": make_pipeline(FlowPreprocessor(), stack),
    }.items():
        run = EvasionSearch(model.fit(X, y), UNSW, 500, random_state=0).perturb
        seconds = best_seconds(partial(run, X_test[:3000], y_test[:3000]))
        rows.append({"detector": name, "seconds": seconds})
    show("500 queries on 3,000 rows of the UNSW partition", rows)


def hop_skip_jump(X, y, attacks):
    """Attack the same tree on columns scaled to [0, 1], moving the same columns."""
    from art.attacks.evasion import HopSkipJump
    from art.estimators.classification import SklearnClassifier

    scaler = MinMaxScaler().set_output(transform="default").fit(X)
    tree = DecisionTreeClassifier(random_state=0).fit(scaler.transform(X), y)
    victim = SklearnClassifier(tree, clip_values=(0, 1))
    mask = movable(X).astype(np.float32)
    scaled = scaler.transform(attacks).clip(0, 1).astype(np.float32)
    # Scaling merges some close values, so this tree misses a few rows from the start.
    detected = tree.predict(scaled) == 1
    attacks, scaled = attacks[detected], scaled[detected]
    rows = []
    for max_iter, max_eval, init_size in HOP_SKIP_JUMP:
        attack = HopSkipJump(
            victim,
            max_iter=max_iter,
            max_eval=max_eval,
            init_eval=1,
            init_size=init_size,
            verbose=False,
        )
        start = time.perf_counter()
        changed = attack.generate(scaled, mask=mask)
        seconds = time.perf_counter() - start
        X_adv = attacks + scaler.data_range_ * (changed - scaled)
        rows.append(
            {
                "attack": f"HopSkipJump({max_iter=}, {max_eval=}, {init_size=})",
                "rows": len(attacks),
                "evaded": np.mean(tree.predict(changed) == 0),
                "valid": UNSW.is_valid(attacks, X_adv).mean(),
                "rows a second": len(attacks) / seconds,
            }
        )
    return rows


def detector():
    X, y, X_test, y_test = partition()
    members = {
        "default (LightGBM)": None,
        "HistGradientBoostingClassifier()": HistGradientBoostingClassifier(),
        "the same, 50 rounds at 0.2": HistGradientBoostingClassifier(
            max_iter=50, learning_rate=0.2
        ),
        "LGBMClassifier()": LGBMClassifier(verbosity=-1),
    }
    if find_spec("xgboost"):
        from xgboost import XGBClassifier

        members["XGBClassifier, 50 rounds at 0.2"] = XGBClassifier(
            n_estimators=50, learning_rate=0.2
        )
    else:
        print("xgboost is absent.")
    rows = []
    for name, member in members.items():
        model = RobustFlowClassifier(member, UNSW, random_state=0)
        fit_seconds = best_seconds(partial(model.fit, X, y))
        alerts = model.predict(X_test)
        rows.append(
            {
                "members": name,
                "false alarms": alerts[y_test == 0].mean(),
                "clean recall": alerts[y_test == 1].mean(),
                "fit, s": fit_seconds,
                "predict, ms": 1e3 * best_seconds(partial(model.predict, X_test), 10),
                "one row, us": one_row(model, X_test),
            }
        )
    show(
        f"RobustFlowClassifier: {len(X):,} rows to fit, {len(X_test):,} to predict",
        rows,
    )


def one_row(model, X):
    return 1e6 * best_seconds(partial(model.predict_proba, X[:1]), 100)


def latency():
    X, y, _, _ = partition()
    X, y = X[:10_000], y[:10_000]
    numbers = FlowPreprocessor().fit_transform(X, y)
    members = list(SoftStackingClassifier().fit(numbers, y).named_estimators_.items())
    moved = np.flatnonzero(movable(numbers))
    rows = []
    for library, ours, theirs, threat_model in [
        ("pandas", X, numbers, UNSW),
        ("polars", pl.from_pandas(X), pl.from_pandas(numbers), UNSW),
        ("numpy", numbers.to_numpy(), numbers.to_numpy(), ThreatModel(free=moved)),
    ]:
        robust = one_row(RobustFlowClassifier(None, threat_model).fit(ours, y), ours)
        stack = StackingClassifier(members, LogisticRegression(), cv=2).fit(theirs, y)
        stacked = one_row(stack, theirs)
        rows.append(
            {
                "input": library,
                "RobustFlowClassifier, us": robust,
                "StackingClassifier, us": stacked,
                "speed-up": stacked / robust,
            }
        )
    show("predict_proba on one row; the stack's preprocessing is not timed", rows)


def scale():
    rows = []
    for n_rows in (100_000, 1_000_000):
        flows = make_flows(n_rows, random_state=0)
        model = RobustFlowClassifier(threat_model=UNSW, random_state=0)
        fit = partial(model.fit, flows.data, flows.target)
        rows.append(
            {
                "rows": n_rows,
                "fit, s": best_seconds(fit, 1),
                "predict, s": best_seconds(partial(model.predict, flows.data), 1),
                "fit, peak / input": peak_bytes(fit) / flows.data.memory_usage().sum(),
            }
        )
    show("RobustFlowClassifier on synthetic flows", rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (search, own, detector, latency, scale)}
    for part in sys.argv[1:] or parts:
        parts[part]()
