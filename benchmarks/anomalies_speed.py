"""FlowAnomalyDetector's speed and size, and its trial on a small device.

Run ``python -m benchmarks.anomalies_speed [speed] [growth] [device]``, on Linux.
"""

import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from benchmarks import _captures
from benchmarks._harness import best_seconds, show
from sklearn_advnids import FlowAnomalyDetector, HostContext
from sklearn_advnids.datasets import iter_flows, make_flows, read_flows
from sklearn_advnids.stream import group_alerts

N_ROWS = 100_000
CAP = 768 * 2**20


def speed():
    """Give IsolationForest a ready array, and ours the table as it was read."""
    import polars as pl
    from sklearn.ensemble import IsolationForest

    from benchmarks.anomalies import FILES, on_asinh_scale, read, split

    rows = []
    for name, features in [
        ("NetFlow CSE-CIC-IDS2018", "common"),
        ("Zeek CTU 011", "native"),
        ("UNSW raw", "native"),
        ("CICIDS2017", "native"),
    ]:
        flows = read(FILES[name], features=features)
        train = flows.data.iloc[split(flows)[0]]
        X = flows.data.sample(N_ROWS, replace=True, random_state=0)
        known, array = on_asinh_scale(train, X)
        array = np.ascontiguousarray(array, dtype=np.float32)
        forest = IsolationForest(random_state=0).fit(known).score_samples
        ours = FlowAnomalyDetector(random_state=0).fit(train).score_samples
        with threadpool_limits(1):
            one_thread = best_seconds(partial(ours, X))
        seconds = {
            "forest": best_seconds(partial(forest, array)),
            "ours": best_seconds(partial(ours, X)),
            "ours, polars": best_seconds(partial(ours, pl.from_pandas(X))),
            "ours, one thread": one_thread,
        }
        rows.append(
            {"data": name, "columns": X.shape[1]}
            | {key: value / N_ROWS * 1e6 for key, value in seconds.items()}
            | {
                "one row, forest, ms": 1e3 * best_seconds(partial(forest, array[:1])),
                "one row, ours, ms": 1e3 * best_seconds(partial(ours, X[:1])),
            }
        )
    show("Microseconds to score a flow", rows)


def growth():
    X, rows = make_flows(10**6, attack_fraction=0, random_state=0).data, []
    FlowAnomalyDetector().fit(X[:1000])
    for n_rows in (10**4, 10**5, 10**6):
        detector = FlowAnomalyDetector(random_state=0)
        seconds = best_seconds(partial(detector.fit, X[:n_rows]), 1)
        size = len(pickle.dumps(detector)) / 1e6
        rows.append({"rows": n_rows, "fit, s": seconds, "model, MB": size})
    show("Fitting on synthetic flows of 44 columns", rows)


def on_the_device(ordinary, capture):
    """Learn from one capture, then turn another into incidents, chunk by chunk."""
    flows = read_flows(ordinary, features="common")
    # The capture lasts 19 s, and the detector would leave out a longer window.
    model = make_pipeline(HostContext((1, 5)), FlowAnomalyDetector(random_state=0))
    context, detector = model.fit(flows.data.join(flows.edges))
    warnings.filterwarnings("ignore", ".* flows were written out")
    start, n_packets, incidents = time.perf_counter(), 0, []
    for flows in iter_flows(capture, 20_000, features="common", max_open_flows=100_000):
        X = context.transform_stream(flows.data.join(flows.edges))
        scores = detector.decision_function(X)
        found = group_alerts(flows.edges, scores < 0, scores).head(10)
        if len(found):
            reasons = detector.describe(X.iloc[found["worst_row"]])
            incidents.append(found.drop(columns="rows").assign(reason=reasons))
        n_packets += X["source_packets"].sum() + X["destination_packets"].sum()
    seconds = time.perf_counter() - start
    assert "torch" not in sys.modules
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(n_packets / seconds, int(peak) / 1024, len(pd.concat(incidents)))


def confine():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))


def device():
    # Arrow's own allocator reserves a gigabyte that it never touches.
    env = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        ordinary, capture = Path(folder, "ordinary.pcap"), Path(folder, "later.pcap")
        _captures.write_capture(ordinary, _captures.sessions, 200_000)
        code = f"import {__spec__.name} as b, sys; b.on_the_device(*sys.argv[1:])"
        for make in (_captures.sessions, _captures.flood):
            _captures.write_capture(capture, make, 2_000_000)
            command = [sys.executable, "-c", code, ordinary, capture]
            output = subprocess.check_output(command, preexec_fn=confine, env=env)
            pace, peak, _ = map(float, output.split())
            rows.append({"capture": make.__name__, "packets/s": pace, "peak MiB": peak})
    show("Capture to incidents on one core, with 768 MiB", rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, growth, device)}
    for name in sys.argv[1:] or parts:
        parts[name]()
