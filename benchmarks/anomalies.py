"""What FlowAnomalyDetector finds without labels, beside PyOD's detectors.

Run ``python -m benchmarks.anomalies [recall] [hidden] [context] [short] [days]
[evasion]``. It needs ``pip install pyod``, whose results are kept in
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
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks._harness import data_dir, show
from sklearn_advnids import ThreatModel
from sklearn_advnids.datasets import make_flows, read_flows
from sklearn_advnids.model_selection import evaluate_robustness
from sklearn_advnids.ood import FlowAnomalyDetector
from sklearn_advnids.ood._flow_encoder import FlowEncoder
from sklearn_advnids.stream import HostContext, group_alerts

# The design was chosen on the first of each pair, and on the first three streams.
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
PEERS = {
    "IForest": "iforest",
    "KNN": "knn",
    "LOF": "lof",
    "ECOD": "ecod",
    "HBOS": "hbos",
    "AutoEncoder": "auto_encoder",
}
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


def mean_recall(flows, test, is_flagged):
    is_attack = flows.target[test] == 1
    by_family = pd.Series(is_flagged[is_attack]).groupby(flows.attack[test][is_attack])
    return by_family.mean().mean()


def recall_at_rate(flows, test, scores):
    """Return the mean recall at the score that 1% of the benign test rows exceed."""
    threshold = np.quantile(scores[flows.target[test] == 0], 1 - RATE)
    return mean_recall(flows, test, scores > threshold)


def standardized(train, test, nominal=None):
    """Return both tables as standardized numbers and 0/1 columns."""
    if nominal is None:
        nominal = train.select_dtypes(exclude="number").columns
    numeric = train.columns.difference(nominal)
    tables = [
        X.replace([np.inf, -np.inf], np.nan).astype(dict.fromkeys(nominal, str))
        for X in (train, test)
    ]
    levels = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=30, sparse_output=False
    )
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer((numbers, numeric), (levels, nominal))
    return columns.fit_transform(tables[0]), columns.transform(tables[1])


def on_our_scale(train, test):
    """Return both tables on the detector's log scale, with ports as levels."""
    encoder = FlowEncoder().fit(train)
    tables = [pd.DataFrame(encoder.encode(encoder.read(X))) for X in (train, test)]
    nominal = [str(at) for at in np.flatnonzero(encoder.is_nominal)]
    return standardized(*(X.rename(columns=str) for X in tables), nominal)


@cache
def peer_scores(peer, train, test):
    options = {"IForest": {"random_state": 0}, "AutoEncoder": {"verbose": 0}}
    module = importlib.import_module(f"pyod.models.{PEERS[peer]}")
    with warnings.catch_warnings(action="ignore"):
        detector = getattr(module, peer)(**options.get(peer, {})).fit(train)
        return detector.decision_function(test)


def peer_recalls(flows, train, test, scale, peers=PEERS):
    tables = scale(flows.data.iloc[train], flows.data.iloc[test])
    return {
        peer: recall_at_rate(flows, test, peer_scores(peer, *tables)) for peer in peers
    }


def our_results(flows, X, train, test):
    """Return the recall at 1%, then the recall and the rate at its own threshold."""
    detector = FlowAnomalyDetector(RATE, random_state=0).fit(X.iloc[train])
    decisions = detector.decision_function(X.iloc[test])
    return {
        "ours": recall_at_rate(flows, test, -decisions),
        "own threshold": mean_recall(flows, test, decisions < 0),
        "its false alarms": np.mean(decisions[flows.target[test] == 0] < 0),
    }


def show_with_means(title, rows):
    table = pd.DataFrame(rows).T
    means = {"Mean": table.mean(), "Mean, held out": table.loc[HELD_OUT].mean()}
    show(title, pd.concat([table, pd.DataFrame(means).T]).round(3))


def recall():
    plain, scaled = {}, {}
    for name, pattern in FILES.items():
        flows = read(pattern)
        train, test, _ = split(flows)
        plain[name] = peer_recalls(flows, train, test, standardized)
        plain[name] |= our_results(flows, flows.data, train, test)
        scaled[name] = peer_recalls(flows, train, test, on_our_scale)
    show_with_means("Recall at 1% false alarms; peers on standardized input", plain)
    show_with_means("Peers on our scale", scaled)


def hidden():
    """Hide attacks in training, scattered over it or in one burst."""
    ours, own_threshold, peer = {}, {}, {}
    for name, pattern in FILES.items():
        flows, rng = read(pattern), np.random.default_rng(0)
        train, test, spare = split(flows)
        cases = {"clean": train}
        for share in (0.01, 0.05):
            attacks = rng.permutation(spare)[: round(share * len(train))]
            cases[f"{share:.0%} burst"] = np.insert(train, len(train) // 3, attacks)
            cases[f"{share:.0%} scattered"] = rng.permutation([*train, *attacks])
        ours[name], own_threshold[name], peer[name] = {}, {}, {}
        for case, rows in cases.items():
            results = our_results(flows, flows.data, rows, test)
            ours[name][case] = results["ours"]
            own_threshold[name][case] = results["own threshold"]
            own_threshold[name][f"{case}: rate"] = results["its false alarms"]
            if "burst" not in case:  # the peers ignore the order of the rows
                quick = ["IForest", "KNN", "LOF", "ECOD", "HBOS"]
                found = peer_recalls(flows, rows, test, standardized, quick)
                peer[name] |= {f"{key}, {case}": value for key, value in found.items()}
    show_with_means("Recall at 1% false alarms with hidden attacks", ours)
    show_with_means("At the detector's own threshold", own_threshold)
    show("Peers' means", pd.DataFrame(peer).mean(axis=1).round(3).to_frame("recall"))


def context():
    """Split by time, and give HostContext the whole stream, attacks included."""
    rows = {}
    for name, pattern in STREAMS.items():
        for features in ("native", "common"):
            flows = read(pattern, features=features)
            train, test, _ = split(flows, by_time=True)
            peers = peer_recalls(flows, train, test, standardized)
            X = HostContext().fit_transform(flows.data.join(flows.edges))
            alone = our_results(flows, flows.data, train, test)
            rows[f"{name}, {features}"] = {
                "best peer": max(peers, key=peers.get),
                "its recall": max(peers.values()),
                "ours, no context": alone["ours"],
                "false alarms, no context": alone["its false alarms"],
                **our_results(flows, X, train, test),
            }
    show("The gain from HostContext", pd.DataFrame.from_dict(rows, "index").round(3))


def short():
    """Fit on the start of some traffic, and count alerts on the next 8,000 flows."""
    made = make_flows(16_000, attack_fraction=0, random_state=0)
    log = read("*rita_day1*", features="common")
    streams = {
        "synthetic": made.data[["proto", "dsport", "sbytes", "dbytes"]].join(
            made.edges
        ),
        "Zeek day 1": log.data.join(log.edges),
    }
    rows = []
    for name, X in streams.items():
        for n_rows in (400, 1200, 4000, 8000):
            model = make_pipeline(HostContext(), FlowAnomalyDetector(random_state=0))
            with warnings.catch_warnings(action="ignore"):
                model.fit(X[:n_rows])
            later = X[n_rows : n_rows + 8000]
            rows.append(
                {
                    "data": name,
                    "minutes": np.ptp(X["time"][:n_rows]) / pd.Timedelta("1min"),
                    "columns ignored": len(model[1].ignored_columns_),
                    "alerts": np.mean(model.predict(later) == -1),
                }
            )
    show("Alerts after short training, at a stated 1%", rows)


def days():
    """Fit on the first of three unlabelled days, and count alerts on the others."""
    rows = []
    for features in ("common", "native"):
        logs = [read(f"*rita_day{day}*", features=features) for day in (1, 2, 3)]
        for steps in ([HostContext()], []):
            tables = [log.data.join(log.edges) if steps else log.data for log in logs]
            model = make_pipeline(*steps, FlowAnomalyDetector(RATE, random_state=0))
            model.fit(tables[0])
            for day, log, X in zip((2, 3), logs[1:], tables[1:], strict=True):
                alerts = pd.Series(model.predict(X) == -1, index=X.index)
                hours = alerts.groupby(log.edges["time"].dt.floor("h"))
                sizes = group_alerts(log.edges, alerts)["n_flows"]
                rows.append(
                    {
                        "features": features,
                        "context": bool(steps),
                        "day": day,
                        "flows": len(X),
                        "median hour": hours.mean().median(),
                        "whole day": alerts.mean(),
                        "incidents": len(sizes),
                        "alerts in the largest 3": sizes.nlargest(3).sum()
                        / sizes.sum(),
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
            ("no context", flows.data, free),
            ("context, same pace", X, kept),
            ("context, any pace", X, free),
        ]:
            detector = FlowAnomalyDetector(RATE, random_state=0).fit(table.iloc[train])
            results = evaluate_robustness(
                detector,
                table.iloc[test],
                flows.target[test],
                threats,
                n_queries=[10, 100],
                random_state=0,
            ).query("attack != 'strongest'")
            rows[f"{name}: {case}"] = {
                "false alarms": results["false_alarm_rate"].iloc[0],
                **{f"{it.n_queries} queries": it.recall for it in results.itertuples()},
            }
    show("Recall over flows under attack", pd.DataFrame(rows).T.round(3))


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (recall, hidden, context, short, days, evasion)
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
