"""What FlowAnomalyDetector finds without labels, beside a mixture and PyOD's detectors.

Run ``python -m benchmarks.anomalies [recall] [devices] [hidden] [context] [days]
[evasion]``. It needs ``pip install pyod``. The peers' scores are kept in
``build/anomalies``.
"""

import importlib
import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks._harness import data_dir, show
from sklearn_advnids import ThreatModel
from sklearn_advnids._calibration import runs_of_rows, threshold
from sklearn_advnids.datasets import read_flows
from sklearn_advnids.model_selection import evaluate_robustness
from sklearn_advnids.ood import FlowAnomalyDetector
from sklearn_advnids.ood._flow_encoder import FlowEncoder
from sklearn_advnids.stream import HostContext, group_alerts

# The defaults were chosen on the first of each pair, and on the first three streams.
FILES = {
    "UNSW partition": "UNSW_NB15_training-set.zip",
    "UNSW raw": "unsw_raw_random*.csv",
    "CICIDS2017 corrected": "cicids2017_corrected.csv.gz",
    "CICIDS2017": "cicids2017_ml_sample12k.csv",
    "NetFlow ToN-IoT": "netflow_v2_ton_iot.csv.gz",
    "NetFlow CSE-CIC-IDS2018": "netflow_v2_cse_cic_ids2018.csv.gz",
    "Zeek CTU 008": "zeek_conn_ctu_008.log.labeled.gz",
    "Zeek CTU 011": "zeek_conn_ctu_011.log.labeled.gz",
}
HELD_OUT = list(FILES)[1::2]
STREAMS = {
    "CICIDS2017 corrected": FILES["CICIDS2017 corrected"],
    "Zeek CTU 008": FILES["Zeek CTU 008"],
    "UNSW raw, contiguous": "unsw_raw_1_rows*.csv",
    "Zeek CTU 011": FILES["Zeek CTU 011"],
}
PYOD = {
    "IForest": "iforest",
    "KNN": "knn",
    "LOF": "lof",
    "ECOD": "ecod",
    "HBOS": "hbos",
    "AutoEncoder": "auto_encoder",
}
STRONGEST = ("Mixture",)
RATE = 0.01
MAX_BENIGN = 6000  # on each side of the split
MAX_FAMILY = 300
MIN_FAMILY = 10
cache = Memory("build/anomalies", verbose=0).cache


def read(pattern, **options):
    return read_flows(sorted((data_dir() / "flows").glob(pattern)), **options)


def split(flows, by_time=False):
    """Return the benign training rows, the test rows, and the attacks left over."""
    rng = np.random.default_rng(0)
    benign = np.flatnonzero(flows.target == 0)
    if by_time:
        benign = benign[np.argsort(flows.edges["time"].to_numpy()[benign])]
    else:
        benign = rng.permutation(benign)
    train, test = np.split(benign, [int(0.6 * len(benign))])
    test, spare = [test[:MAX_BENIGN]], []
    for family in pd.unique(flows.attack[flows.target == 1]):
        rows = rng.permutation(np.flatnonzero(flows.attack == family))
        if len(rows) >= MIN_FAMILY:
            n_tested = min(MAX_FAMILY, 3 * len(rows) // 4)
            test.append(rows[:n_tested])
            spare.append(rows[n_tested:])
    return train[-MAX_BENIGN:], np.concatenate(test), np.concatenate(spare)


def family_recalls(flows, test, is_flagged):
    is_attack = flows.target[test] == 1
    by_family = pd.Series(is_flagged[is_attack]).groupby(flows.attack[test][is_attack])
    return by_family.mean()


def recall_at_rate(flows, test, scores):
    """Return the mean recall at the score that 1% of the benign test rows exceed."""
    limit = np.quantile(scores[flows.target[test] == 0], 1 - RATE)
    return family_recalls(flows, test, scores > limit).mean()


def standardized(train, test, nominal):
    """Return both tables as standardized numbers and 0/1 columns."""
    tables = [
        X.replace([np.inf, -np.inf], np.nan).astype(dict.fromkeys(nominal, str))
        for X in (train, test)
    ]
    levels = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=30, sparse_output=False
    )
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    numeric = train.columns.difference(nominal)
    columns = make_column_transformer((numbers, numeric), (levels, nominal))
    return columns.fit_transform(tables[0]), columns.transform(tables[1])


def on_asinh_scale(train, test):
    """Return both tables with the asinh of every number, ports included."""
    numeric = train.select_dtypes("number").columns
    tables = [
        X.assign(**np.arcsinh(X[numeric].astype(np.float64))) for X in (train, test)
    ]
    return standardized(*tables, train.columns.difference(numeric))


def on_our_scale(train, test):
    """Return both tables on the detector's log scale, with ports as levels."""
    encoder = FlowEncoder(train)
    tables = [pd.DataFrame(encoder.encode(encoder.read(X))) for X in (train, test)]
    nominal = [str(at) for at in np.flatnonzero(encoder.is_nominal)]
    return standardized(*(X.rename(columns=str) for X in tables), nominal)


@cache
def peer_scores(peer, train, test):
    with warnings.catch_warnings(action="ignore"):
        if peer == "Mixture":
            mixture = GaussianMixture(16, reg_covar=1e-3, random_state=0)
            return -mixture.fit(train).score_samples(test)
        options = {"IForest": {"random_state": 0}, "AutoEncoder": {"verbose": 0}}
        module = importlib.import_module(f"pyod.models.{PYOD[peer]}")
        detector = getattr(module, peer)(**options.get(peer, {})).fit(train)
        return detector.decision_function(test)


def peer_recalls(flows, train, test, scale, peers=("Mixture", *PYOD), X=None):
    X = flows.data if X is None else X
    tables = scale(X.iloc[train], X.iloc[test])
    return {
        peer: recall_at_rate(flows, test, peer_scores(peer, *tables)) for peer in peers
    }


def mixture_alerts(train, test):
    """Flag test rows as our detector does, by a threshold from held-out runs."""
    known, new = on_our_scale(train, test)
    folds = runs_of_rows(len(known), 25) % 5
    held_out = [
        peer_scores("Mixture", known[folds != fold], known[folds == fold])
        for fold in range(5)
    ]
    limit = threshold(np.concatenate(held_out), RATE)
    return peer_scores("Mixture", known, new) > limit


def our_decisions(X, train, test, seed=0):
    detector = FlowAnomalyDetector(RATE, random_state=seed).fit(X.iloc[train])
    return detector.decision_function(X.iloc[test])


def results(flows, test, decisions):
    """Return the recall at 1%, then the recall and the rate at its own threshold."""
    return {
        "ours": recall_at_rate(flows, test, -decisions),
        "own threshold": family_recalls(flows, test, decisions < 0).mean(),
        "its false alarms": np.mean(decisions[flows.target[test] == 0] < 0),
    }


def show_with_means(title, rows):
    table = pd.DataFrame(rows).T
    means = {"Mean": table.mean(), "Mean, held out": table.loc[HELD_OUT].mean()}
    show(title, pd.concat([table, pd.DataFrame(means).T]).round(3))


def recall():
    """Give our figures as means over three seeds."""
    ours, asinh, scaled, families = {}, {}, {}, {}
    for name, pattern in FILES.items():
        flows = read(pattern)
        train, test, _ = split(flows)
        asinh[name] = peer_recalls(flows, train, test, on_asinh_scale)
        scaled[name] = peer_recalls(flows, train, test, on_our_scale)
        seeds = [our_decisions(flows.data, train, test, seed) for seed in range(3)]
        alerts = mixture_alerts(flows.data.iloc[train], flows.data.iloc[test])
        families[name] = pd.DataFrame(
            {
                "ours": family_recalls(flows, test, np.less(seeds, 0).mean(axis=0)),
                "mixture": family_recalls(flows, test, alerts),
            }
        )
        ours[name] = {
            **pd.DataFrame(results(flows, test, one) for one in seeds).mean(),
            "mixture, own threshold": families[name]["mixture"].mean(),
            "mixture, false alarms": alerts[flows.target[test] == 0].mean(),
        }
    show_with_means("Recall at 1% false alarms, and at thresholds from training", ours)
    show_with_means("Peers at 1%, on asinh of the numbers", asinh)
    show_with_means("Peers at 1%, on our scale", scaled)
    show("Each family, at thresholds from training", pd.concat(families).round(2))


def devices():
    """Fit on the first benign flows of a device, among which a few are odd."""
    rows = []
    for number in (8, 20, 42, 44):
        path = data_dir() / f"networks/iot23_{number}.csv.gz"
        flows = read_flows(path, features="common")
        order = np.argsort(flows.edges["time"].to_numpy(), kind="stable")
        benign = order[flows.target[order] == 0]
        for n_rows in (n for n in (150, 1000) if n < len(benign)):
            detector = FlowAnomalyDetector(RATE, random_state=0)
            alerts = (
                detector.fit(flows.data.iloc[benign[:n_rows]]).predict(flows.data) < 0
            )
            rows.append(
                {
                    "scenario": number,
                    "training flows": n_rows,
                    "attacks": np.sum(flows.target == 1),
                    "recall": alerts[flows.target == 1].mean(),
                    "false alarms": alerts[benign[n_rows:]].mean(),
                }
            )
    show("IoT-23 devices, at a stated 1%", rows)


def hidden():
    """Hide attacks in training, scattered over it or in one burst."""
    rows = {}
    for name, pattern in FILES.items():
        flows, rng = read(pattern), np.random.default_rng(0)
        train, test, spare = split(flows)
        few, many = (
            rng.permutation(spare)[: round(share * len(train))]
            for share in (0.01, 0.05)
        )
        cases = {
            "clean": train,
            "1% burst": np.insert(train, len(train) // 3, few),
            "1% scattered": rng.permutation([*train, *few]),
            "5% scattered": rng.permutation([*train, *many]),
        }
        for case, known in cases.items():
            found = results(flows, test, our_decisions(flows.data, known, test))
            if "burst" not in case:  # the peers ignore the order of the rows
                found |= peer_recalls(flows, known, test, on_our_scale, STRONGEST)
            rows[case, name] = found
    means = pd.DataFrame(rows).T.groupby(level=0).mean()
    show("Means over the sets, with attacks hidden in training", means.round(3))


def context():
    """Split by time, and give HostContext the whole stream, attacks included."""
    rows = {}
    for name, pattern in STREAMS.items():
        flows = read(pattern, features="common")
        train, test, _ = split(flows, by_time=True)
        X = HostContext().fit_transform(flows.data.join(flows.edges))
        for case, table in ("alone", flows.data), ("with context", X):
            rows[f"{name}, {case}"] = {
                **results(flows, test, our_decisions(table, train, test)),
                **peer_recalls(flows, train, test, on_our_scale, STRONGEST, table),
            }
    show("The gain from HostContext", pd.DataFrame.from_dict(rows, "index").round(3))


def days():
    """Fit on the first of three unlabelled days, and count alerts on the others."""
    logs = [read(f"*rita_day{day}*", features="common") for day in (1, 2, 3)]
    first, *later = (log.data.join(log.edges) for log in logs)
    model = make_pipeline(HostContext(), FlowAnomalyDetector(RATE, random_state=0))
    context, detector = model.fit(first)
    rows = []
    for day, flows in enumerate(later, 2):
        X = context.transform(flows)
        ones = dict.fromkeys(X.filter(regex="_(flows|peers|ports)_"), 1)
        alerts = pd.Series(detector.predict(X) == -1, index=flows.index)
        sizes = group_alerts(flows, alerts)["n_flows"]
        rows.append(
            {
                "day": day,
                "flows": len(X),
                "median hour": alerts.groupby(flows.time.dt.floor("h")).mean().median(),
                "whole day": alerts.mean(),
                "in the 3 largest incidents": sizes.nlargest(3).sum() / sizes.sum(),
                "counts set to 1": np.mean(detector.predict(X.assign(**ones)) == -1),
            }
        )
    show("Alerts on later days, at a stated 1%", rows)


def evasion():
    """Let an attacker who can query the detector change what a sender controls."""
    rows = {}
    for name in ("CICIDS2017 corrected", "UNSW raw, contiguous", "Zeek CTU 011"):
        flows = read(STREAMS[name], features="common")
        train, test, _ = split(flows, by_time=True)
        test = np.sort(np.random.default_rng(0).permutation(test)[:1500])
        X = HostContext().fit_transform(flows.data.join(flows.edges))
        free = ThreatModel.common()
        kept = replace(
            free, fixed=[*free.fixed, *X.columns.difference(flows.data.columns)]
        )
        for case, table, threats in [
            ("context, same pace", X, kept),
            ("context, any pace", X, free),
        ]:
            detector = FlowAnomalyDetector(RATE, random_state=0).fit(table.iloc[train])
            results = evaluate_robustness(
                detector,
                table.iloc[test],
                flows.target[test],
                threats,
                n_queries=[100],
                random_state=0,
            ).query("attack != 'strongest'")
            rows[f"{name}: {case}"] = {
                "false alarms": results["false_alarm_rate"].iloc[0],
                **{f"{it.n_queries} queries": it.recall for it in results.itertuples()},
            }
    show("Recall over flows under attack", pd.DataFrame(rows).T.round(3))


if __name__ == "__main__":
    every = recall, devices, hidden, context, days, evasion
    parts = {part.__name__: part for part in every}
    for name in sys.argv[1:] or parts:
        parts[name]()
