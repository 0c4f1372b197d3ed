"""Time every public estimator and metric, with peak memory (Linux only).

Estimators and metrics get synthetic traffic as numpy, pandas and polars: one row, a
usual number and ten times that. Where scikit-learn does the same job, it is timed too.
The comparisons with other libraries have their own commands.
"""

import argparse
import ctypes
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn import metrics as sklearn_metrics
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    IsolationForest,
    StackingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import sklearn_advnids as nids
from benchmarks import readers
from benchmarks._harness import best_seconds, show
from sklearn_advnids import metrics
from sklearn_advnids.datasets import (
    make_flows,
    make_network_log,
    make_payloads,
    read_flows,
)
from sklearn_advnids.stream import group_alerts

USUAL_ROWS = {
    "network": 100_000,
    "flows": 20_000,
    "numbers": 20_000,
    "log": 100_000,
    "bytes": 2_000,
}
CONTAINERS = {
    "numpy": lambda frame: np.ascontiguousarray(frame.to_numpy()),
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
}


def paper_stack():
    parameters = nids.SoftStackingClassifier().get_params()
    members = [(name, parameters[name]) for name in ("logistic", "tree", "lda")]
    return StackingClassifier(members, LogisticRegression(max_iter=1000))


# The input that each takes, and scikit-learn's counterpart.
ESTIMATORS = {
    "FlowPreprocessor": ("flows", None),
    "LDAFGSMPerturber": ("numbers", LinearDiscriminantAnalysis),
    "FeatureMeanPerturber": ("numbers", None),
    "SoftStackingClassifier": ("numbers", paper_stack),
    "RobustFlowClassifier": ("numbers", HistGradientBoostingClassifier),
    "AdversarialTrainingClassifier": ("numbers", None),
    "MIDASScorer": ("log", None),
    "HostContext": ("log", None),
    "IncidentDetector": ("network", None),
    "FlowAnomalyDetector": ("numbers", IsolationForest),
    "PayloadVectorizer": ("bytes", None),
    "NeuralClassifier": ("bytes", partial(MLPClassifier, (128, 64, 32))),
    "HMCBayesianClassifier": ("bytes", None),
    "MannWhitneyOODDetector": ("bytes", None),
    "NovelAttackDetector": ("bytes", IsolationForest),
}


def traffic(kind, n_rows):
    if kind == "bytes":
        packets = make_payloads(n_rows, random_state=0)
        return pd.DataFrame(packets.data).add_prefix("b"), packets.target
    if kind == "network":
        flows = make_network_log(n_hosts=max(n_rows // 1000, 10), random_state=0)
        return flows.data.join(flows.edges), flows.target
    flows = make_flows(n_rows, random_state=0)
    if kind == "numbers":
        return nids.FlowPreprocessor().fit_transform(flows.data), flows.target
    if kind == "log":
        return flows.data[["dsport", "dpkts"]].join(flows.edges), flows.target
    return flows.data, flows.target


def measure(call):
    """Return one call's seconds, and the MiB by which it raises resident memory."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = readers.memory("VmRSS"), time.perf_counter()
    call()
    return time.perf_counter() - start, readers.memory("VmHWM") - before


def time_model(model, inputs, container):
    """Return one row of figures: for the usual size, ten times it, and one row."""
    row = {}
    for size, (frame, y) in zip(("", "10x "), inputs, strict=True):
        X, model = container(frame), clone(model)
        use = getattr(model, "predict", None) or getattr(model, "perturb", None)
        if use is None:
            use = model.transform
        elif hasattr(model, "perturb"):
            use = lambda X, model=model, y=y: model.perturb(X, y[: len(X)])  # noqa: E731
        row[f"{size}fit, s"], fit_peak = measure(partial(model.fit, X, y))
        row[f"{size}use, s"], use_peak = measure(partial(use, X))
        row[f"{size}peak, MiB"] = round(max(fit_peak, use_peak))
    row["one row, ms"] = 1e3 * best_seconds(partial(use, X[:1]), 10)
    return row


def estimator(name):
    kind, peer = ESTIMATORS[name]
    inputs = [traffic(kind, USUAL_ROWS[kind] * factor) for factor in (1, 10)]
    model, rows = getattr(nids, name)(), []
    if kind == "log":  # an array has no names to find the columns by
        model.set_params(source=-3, destination=-2)
    if name == "RobustFlowClassifier":
        # Without names, columns are given by number, so arrays get the same model.
        free = [inputs[0][0].columns.get_loc(c) for c in ("sttl", "dur")]
        model.set_params(threat_model=nids.ThreatModel(free=free))
    first = time_model(model, [traffic(kind, 500)] * 2, CONTAINERS["pandas"])
    for label, container in CONTAINERS.items():
        if (kind, label) != ("network", "numpy"):  # that detector needs named columns
            rows.append({"input": label, **time_model(model, inputs, container)})
    if peer is not None:
        if kind == "bytes":
            inputs = [((X / 255).astype(np.float32), y) for X, y in inputs]
        figures = time_model(peer(), inputs, CONTAINERS["numpy"])
        rows.append({"input": f"numpy, {type(peer()).__name__}", **figures})
    warm_up = first["fit, s"] + first["use, s"]
    title = (
        f"{name}, {USUAL_ROWS[kind]:,} rows; a first call on 500 took {warm_up:.1f} s"
    )
    show(title, rows)


def all_metrics():
    rng, rows = np.random.default_rng(0), []
    names = np.array(["benign", "bot", "dos", "scan"], dtype=object)
    peers = {
        "binary_accuracy": sklearn_metrics.accuracy_score,
        "binary_f1": partial(sklearn_metrics.f1_score, average="macro"),
        "nids_report": sklearn_metrics.classification_report,
    }
    proba = rng.dirichlet(np.ones(4), size=1_000_000)
    true, predicted = names[rng.integers(4, size=len(proba))], names[proba.argmax(1)]
    true[0] = "benign"  # so that one row, too, says which label that is
    series = {"numpy": np.asarray, "pandas": pd.Series, "polars": pl.Series}
    for name in sorted(
        set(metrics.__all__) - {"nids_scorers", "detection_scorer", "certainty"}
    ):
        metric, row = getattr(metrics, name), {"metric": name}
        for label, wrap in series.items():
            for n_rows in (1, 100_000, 1_000_000):
                labels = [wrap(y[:n_rows].tolist()) for y in (true, predicted)]
                table = CONTAINERS[label](pd.DataFrame(proba[:n_rows], columns=names))
                call = {
                    "certainty_score": partial(metric, table),
                    "competence_score": partial(metric, labels[0], table, labels=names),
                }.get(name, partial(metric, *labels))
                seconds, peak = measure(call)
                row[f"{label} {n_rows:.0e}, ms"] = 1e3 * seconds
        row["peak, MiB"] = round(peak)
        if name in peers:
            call = partial(peers[name], true[:100_000], predicted[:100_000])
            row["scikit-learn 1e+05, ms"] = 1e3 * measure(call)[0]
        rows.append(row)
    show("Metrics on text labels, by container and number of rows", rows)


def other_methods():
    """Time what users call besides fit, predict and transform, on raw flows."""
    usual = USUAL_ROWS["flows"]
    train, test = (
        make_flows(usual, random_state=0),
        make_flows(10 * usual, random_state=1),
    )
    preset = nids.ThreatModel.unsw_nb15()
    robust = nids.RobustFlowClassifier(threat_model=preset).fit(
        train.data, train.target
    )
    anomalies = nids.FlowAnomalyDetector().fit(train.data)
    perturber = nids.LDAFGSMPerturber(threat_model=preset).fit(train.data, train.target)
    calls = {
        "RobustFlowClassifier.predict": robust.predict,
        "RobustFlowClassifier.certified": robust.certified,
        "RobustFlowClassifier.explain": robust.explain,
        "FlowAnomalyDetector.predict": anomalies.predict,
        "FlowAnomalyDetector.explain": anomalies.explain,
        "FlowAnomalyDetector.describe": anomalies.describe,
        "LDAFGSMPerturber.transform": perturber.transform,
        "ThreatModel.is_valid": lambda X: preset.is_valid(X, X),
        "ThreatModel.repair": lambda X: preset.repair(X, X),
        "read_flows": read_flows,
        "group_alerts": lambda edges: group_alerts(edges, np.ones(len(edges), bool)),
    }
    rows = []
    for name, call in calls.items():
        for label in ("pandas", "polars"):
            X = CONTAINERS[label](test.edges if name == "group_alerts" else test.data)
            rows.append(
                {
                    "call": name,
                    "input": label,
                    "one row, ms": 1e3 * best_seconds(partial(call, X[:1]), 10),
                    "use, s": measure(partial(call, X[:usual]))[0],
                    "10x use, s": measure(partial(call, X))[0],
                }
            )
    show(f"Other calls, {usual:,} flows", rows)


def main():
    public = {n for n in nids.__all__ if hasattr(getattr(nids, n), "fit")}
    if missing := public - set(ESTIMATORS):
        raise SystemExit(f"Add {sorted(missing)} to ESTIMATORS.")
    parts = {name: partial(estimator, name) for name in ESTIMATORS}
    parts |= {"metrics": all_metrics, "methods": other_methods}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"default: all of {', '.join(parts)}")
    warnings.simplefilter("ignore")  # such as a rate that one row leaves undefined
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
