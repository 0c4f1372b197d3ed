"""Fitted models of every kind, and the script that saves them as fixtures.

``python tests/saved/write.py tests/saved/FORMAT`` adds those that the folder lacks,
with their answers, and rewrites nothing. A new model is one line of ``MODELS``.
"""

import sys
from copy import deepcopy
from functools import cache
from pathlib import Path
from zipfile import ZIP_DEFLATED

import joblib
import numpy as np
import pandas as pd
import sklearn
import skops.io
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

import sklearn_advnids as nids
from sklearn_advnids.datasets import make_flows, make_network_log, make_payloads

N_FITTED = 300  # rows; the answers are for the 20 after them
THREAT = nids.ThreatModel.unsw_nb15()
SMALL = {"hidden_size": 8, "max_epochs": 5}
CHAIN = {**SMALL, "n_samples": 8, "n_warmup": 20}
NET = nids.NeuralClassifier(**SMALL)
BAYES = nids.HMCBayesianClassifier(max_tree_depth=3, **CHAIN)
ON_FLOWS = make_pipeline(nids.FlowPreprocessor(), BAYES)
CERTAINTY = ["entropy", "disagreement"]
OF_PAYLOADS = "distance isolation broad_isolation alphabet template strings"
OF_FLOWS = "conflict ambiguity mahalanobis isolation distance rarity"


def fit(model, X, y):
    return model.fit(X, y)


def calibrate(model, X, y):
    return model.fit(X).calibrate(X, false_alarm_rate=0.05)


def stream(model, X, y):
    return model.fit(X[:100]).partial_fit(X[100:230]).partial_fit(X[230:])


def fit_without_a_class(model, X, y):
    model.set_params(estimator=FrozenEstimator(model.estimator.fit(X, y)))
    return model.fit(X[y != y.max()], y[y != y.max()])


def novel(estimator, **parameters):
    return nids.NovelAttackDetector(estimator, max_reference=30, **parameters)


# For each name: its input, the estimator, and optionally another way to fit it.
MODELS = {
    "FlowPreprocessor": ("flows", nids.FlowPreprocessor()),
    "FlowPreprocessor-log": ("log", nids.FlowPreprocessor(n_levels=2)),
    "LDAFGSMPerturber": ("flows", nids.LDAFGSMPerturber(threat_model=THREAT)),
    "FeatureMeanPerturber": ("flows", nids.FeatureMeanPerturber(threat_model=THREAT)),
    "SoftStackingClassifier": ("numbers", nids.SoftStackingClassifier()),
    "SoftStackingClassifier-hard": (
        "families",
        nids.SoftStackingClassifier([("net", NET)], voting="hard", cv=2),
    ),
    "RobustFlowClassifier": ("flows", nids.RobustFlowClassifier(threat_model=THREAT)),
    "RobustFlowClassifier-network": ("families", nids.RobustFlowClassifier(NET)),
    "AdversarialTrainingClassifier": (
        "numbers",
        nids.AdversarialTrainingClassifier(NET),
    ),
    "AdversarialTrainingClassifier-search": (
        "flows",
        nids.AdversarialTrainingClassifier(
            make_pipeline(nids.FlowPreprocessor(), NET),
            [nids.EvasionSearch(threat_model=THREAT, n_queries=5)],
            n_rounds=1,
        ),
    ),
    "MIDASScorer": ("edges", nids.MIDASScorer("filtering", n_buckets=32)),
    "MIDASScorer-calibrated": (
        "edges",
        nids.MIDASScorer(n_buckets=32, tick=0.1),
        calibrate,
    ),
    "MIDASScorer-stream": (
        "log",
        nids.MIDASScorer(
            "relational",
            n_buckets=32,
            tick="5min",
            extra_keys=["destination_port"],
            separate_scores=True,
        ),
        stream,
    ),
    "HostContext": ("edges", nids.HostContext()),
    "HostContext-stream": ("log", nids.HostContext(windows=(60, "10min")), stream),
    "FlowAnomalyDetector": ("flows", nids.FlowAnomalyDetector(0.05)),
    "FlowAnomalyDetector-context": (
        "log",
        make_pipeline(nids.HostContext(), nids.FlowAnomalyDetector()),
    ),
    "IncidentDetector": ("network", nids.IncidentDetector(accepted=[{"source": "a"}])),
    "IncidentDetector-stream": ("network", nids.IncidentDetector(), stream),
    "PayloadVectorizer": ("bytes", nids.PayloadVectorizer(n_buckets=8)),
    "NeuralClassifier": ("bytes", NET),
    "NeuralClassifier-cnn": ("bytes", nids.NeuralClassifier("cnn1d", max_epochs=1)),
    "HMCBayesianClassifier": ("bytes", BAYES),
    "HMCBayesianClassifier-all": (
        "numbers",
        nids.HMCBayesianClassifier(weights="all", n_steps=3, **CHAIN),
    ),
    "MannWhitneyOODDetector": ("bytes", nids.MannWhitneyOODDetector(BAYES)),
    "MannWhitneyOODDetector-paper": (
        "flows",
        nids.MannWhitneyOODDetector(ON_FLOWS, rule="paper"),
    ),
    "NovelAttackDetector": ("bytes", novel(BAYES)),
    "NovelAttackDetector-flows": ("numbers", novel(BAYES)),
    "NovelAttackDetector-all": (
        "bytes",
        nids.NovelAttackDetector(BAYES, evidence=OF_PAYLOADS.split() + CERTAINTY),
    ),
    "NovelAttackDetector-all-flows": (
        "flows",
        novel(ON_FLOWS, evidence=OF_FLOWS.split() + CERTAINTY),
    ),
    "NovelAttackDetector-scaled": ("scaled", nids.NovelAttackDetector(NET)),
    "NovelAttackDetector-frozen": (
        "bytes",
        novel(NET, evidence=["strings", "distance"]),
        fit_without_a_class,
    ),
}
METHODS = """
    transform predict_proba predict_proba_samples score_samples decision_function
    p_values predict classify certified explain describe score_stream transform_stream
""".split()  # noqa: SIM905


def log_of_a_scan():
    """Return flows with the common features, some cells missing, that end in a scan."""
    rng, n_rows = np.random.default_rng(0), N_FITTED + 20
    port = rng.choice([53, 443, 445], n_rows)
    replies = rng.integers(1, 9, n_rows)
    log = pd.DataFrame(
        {
            "protocol": np.where(port == 53, "udp", "tcp"),
            "destination_port": port,
            "duration": np.where(port == 445, np.nan, rng.integers(1, 5, n_rows) / 4),
            "source_bytes": 100 * rng.integers(1, 9, n_rows),
            "destination_packets": replies,
            "source": [f"192.0.2.{host}" for host in rng.integers(4, size=n_rows)],
            "destination": [f"2001:db8::{service}" for service in port],
            "time": pd.date_range("2025-03-03", periods=n_rows, freq="20s", tz="UTC"),
        }
    )
    scan = ["source", "destination_port", "destination_packets", "source_bytes"]
    log.loc[n_rows - 10 :, scan] = ["192.0.2.1", 23, 0, np.iinfo("i4").max]
    log.loc[n_rows - 10 :, "destination"] = [f"198.51.100.{k}" for k in range(10)]
    return log, pd.Series(port == 445).astype(int)


def three_days():
    """Return a few flows of three days, which end in a scan."""
    flows = make_network_log(3, 10, random_state=0)
    log = flows.data.join(flows.edges)
    scan = log[flows.attack == "Scan"][:20]
    return pd.concat([log[::90][:N_FITTED], scan], ignore_index=True), np.zeros(
        N_FITTED
    )


@cache
def inputs():
    flows = make_flows(N_FITTED + 20, random_state=0)
    packets = make_payloads(N_FITTED + 20, n_bytes=32, random_state=0)
    numbers = flows.data.select_dtypes("number")
    payloads = pd.DataFrame(packets.data).add_prefix("b")
    families = np.where(flows.data["sbytes"] > 900, "flood", "scan")
    return {
        "flows": (flows.data, flows.target),
        "numbers": (numbers, flows.target),
        "families": (numbers.iloc[:, :8], np.where(flows.target, families, "benign")),
        "edges": (flows.edges, flows.target),
        "log": log_of_a_scan(),
        "network": three_days(),
        "bytes": (payloads, packets.target),
        "scaled": (payloads / 255, packets.target),
    }


def answers(model, X, methods=METHODS):
    """Return what each method gives for X, on a copy of the model if it learns."""
    if hasattr(model, "steps"):
        return answers(model[-1], model[:-1].transform(X), methods)
    found = {}
    for name in filter(lambda name: hasattr(model, name), methods):
        result = getattr(deepcopy(model) if "stream" in name else model, name)(X)
        if isinstance(result, pd.DataFrame):
            result = result.select_dtypes(["number", "bool"]).astype(float)
        result = np.asarray(result)
        found[name] = result.astype(str if result.dtype.kind in "OU" else float)
    return found


def seeded(name):
    model = sklearn.clone(MODELS[name][1])
    seeds = [key for key in model.get_params() if key.endswith("random_state")]
    return model.set_params(**dict.fromkeys(seeds, 0))


@cache
def fitted(name):
    """Return a fitted model, some later rows, and its answers for them."""
    kind, _, how, *_ = (*MODELS[name], fit)
    X, y = inputs()[kind]
    model = how(seeded(name), X[:N_FITTED], y[:N_FITTED])
    return model, X[N_FITTED:], answers(model, X[N_FITTED:])


def save(path, model):
    skops.io.dump(model, path.with_suffix(".skops"), compression=ZIP_DEFLATED)
    joblib.dump(model, path.with_suffix(".joblib"), compress=("xz", 6))


def save_answers(path, kind, X, expected):
    if not (rows := path.with_name(f"{kind}.parquet")).exists():
        X.to_parquet(rows)
    pd.testing.assert_frame_equal(pd.read_parquet(rows), X)
    np.savez_compressed(path, input=kind, sklearn=sklearn.__version__, **expected)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for name, (kind, *_) in MODELS.items():
        if not (folder / f"{name}.skops").exists():
            save_answers(folder / name, kind, *fitted(name)[1:])
            save(folder / name, fitted(name)[0])
    if not (folder / "unfitted.skops").exists():
        save(folder / "unfitted", [model for _, model, *_ in MODELS.values()])
