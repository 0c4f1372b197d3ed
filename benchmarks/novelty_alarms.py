"""False alarms on known traffic that repeats, under plain splits of it.

python -m benchmarks.novelty_alarms

The calibration is the same around any classifier, so a quick one allows more seeds.
"""

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit
from sklearn.pipeline import make_pipeline

from benchmarks._flows import load
from benchmarks._harness import data_dir, show
from benchmarks._payloads import FILES, load_payloads
from sklearn_advnids import (
    FlowPreprocessor,
    MannWhitneyOODDetector,
    NovelAttackDetector,
)
from sklearn_advnids._table._rows import duplicate_groups

N_SEEDS = 10


def false_alarms(X, y, seed, flows=None, use_flows=False, kind=NovelAttackDetector):
    splitter = ShuffleSplit if flows is None else GroupShuffleSplit
    train, test = next(splitter(1, test_size=0.4, random_state=seed).split(X, y, flows))
    model = ExtraTreesClassifier(10, min_samples_leaf=2)
    if isinstance(X, pd.DataFrame):
        model = make_pipeline(FlowPreprocessor(), model)
    detector = kind(model, random_state=seed)
    detector.fit(X.take(train, axis=0), y[train], flows[train] if use_flows else None)
    copies = duplicate_groups(X)
    is_new = ~np.isin(copies[test], copies[train])
    flagged = detector.predict(X.take(test, axis=0)) == -1
    rates = {
        "rows that are new": is_new.mean(),
        "alarms, new rows": flagged[is_new].mean(),
        "alarms, all rows": flagged.mean(),
    }
    if flows is None:
        fresh, later = (X.take(half, axis=0) for half in np.array_split(test, 2))
        rates["after calibrate"] = np.mean(detector.calibrate(fresh).predict(later) < 0)
    else:
        rates["mean over flows"] = pd.Series(flagged).groupby(flows[test]).mean().mean()
    return rates


def main():
    unsw = load("UNSW partition")
    some = np.random.default_rng(0).permutation(20_000)[:6000]
    whole = load_payloads("CICIoT2023")
    with np.load(data_dir() / "payloads" / f"{FILES['CICIoT2023']}.npz") as data:
        every_flow = data["group"]
    X, y, flows = (part[some] for part in (*whole, every_flow))
    cases = {
        "CICIDS2017 payloads": (*load_payloads("CICIDS2017"), {}),
        "UNSW-NB15, every fourth flow": (unsw.data[::4], unsw.attack[::4], {}),
        "CICIoT2023, new flows, no groups": (X, y, {"flows": flows}),
        "CICIoT2023, new flows, groups": (X, y, {"flows": flows, "use_flows": True}),
        "CICIoT2023, all of it in order, no groups": (*whole, {"flows": every_flow}),
        "CICIoT2023, no groups, Mann-Whitney": (
            X,
            y,
            {"flows": flows, "kind": MannWhitneyOODDetector},
        ),
    }
    table = {}
    for name, (X, y, options) in cases.items():
        rates = 100 * pd.DataFrame(
            false_alarms(X, np.asarray(y), seed, **options) for seed in range(N_SEEDS)
        )
        table[name] = rates.apply(lambda r: f"{r.mean():.1f} ± {r.sem():.1f}")
    title = f"Percent at alpha=0.05: the mean of {N_SEEDS} seeds and its standard error"
    show(title, pd.DataFrame(table.values(), index=table).fillna(""))


if __name__ == "__main__":
    main()
