"""HostContext's speed and memory, chunks against the whole, and its use to classifiers.

python -m benchmarks.context [PART ...]
"""

import argparse
import pickle
import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from sklearn.pipeline import make_pipeline
from sklearn.utils import Bunch

import sklearn_advnids as nids
from benchmarks._harness import best_seconds, data_dir, peak_bytes, show
from benchmarks.midas_detection import unsw, zeek_days
from examples.midas_features import compare
from sklearn_advnids import HostContext
from sklearn_advnids.datasets import read_flows


def traffic(n_rows, flood=False, start=0):
    """Synthetic flows, 1,000 a second. In a flood every source and port is random."""
    random = np.random.default_rng(start)
    sources, destinations, ports = random.zipf(1.3, (3, n_rows)) % 5000
    if flood:
        sources, ports = random.integers([[2**32], [2**16]], size=(2, n_rows))
    return pd.DataFrame(
        {
            "destination_port": ports.astype(float),
            "destination_packets": random.integers(3, size=n_rows).astype(float),
            "source": sources,
            "destination": destinations,
            "time": pd.to_datetime(17 * 10**11 + start + np.arange(n_rows), unit="ms"),
        }
    )


def stream(context, X, size):
    return [context.transform_stream(X[i : i + size]) for i in range(0, len(X), size)]


def rolling_counts(X):
    """The four columns of flow counts alone, by pandas."""
    return [
        X.groupby(end).rolling(window, on="time")["destination_port"].count()
        for end in ("source", "destination")
        for window in ("10s", "300s")
    ]


def speed():
    X, rows = traffic(1_000_000), []
    text = X.assign(
        **{e: "2001:db8::" + X[e].astype(str) for e in ("source", "destination")}
    )
    late = X.time - pd.to_timedelta(np.arange(len(X)) % 3 // 2 * 30, unit="s")
    array = X.assign(time=np.arange(len(X)) / 1000).to_numpy()
    numbered = HostContext(port=0, reply=1, source=2, destination=3)
    for name, table in {
        "pandas, integers": X,
        "pandas, categories": text.astype(
            {"source": "category", "destination": "category"}
        ),
        "pandas, text": text,
        "polars, text": pl.from_pandas(text),
        "array": array,
        "a third of the rows late": X.assign(time=late),
        "flood": traffic(1_000_000, flood=True),
        "flood, ten million flows": traffic(10_000_000, flood=True),
    }.items():
        context = numbered if table is array else HostContext()
        seconds = best_seconds(partial(context.fit_transform, table), 2)
        rows.append(
            {"input": name, "million flows a second": len(table) / seconds / 1e6}
        )
    seconds = best_seconds(partial(rolling_counts, X), 1)
    rows.append({"input": "pandas.rolling", "million flows a second": 1 / seconds})
    show("fit_transform on a million flows", rows)

    rows = []
    for size in 1, 1000, 10_000, 100_000:
        rows.append({"chunk": size})
        for n_before in 3000, 300_000:
            context = HostContext().fit(X[:n_before])
            call = partial(context.transform, X[n_before : n_before + size])
            rows[-1][f"ms after {n_before:,} flows"] = 1e3 * best_seconds(call, 5)
    show("One chunk", rows)


def memory():
    context, rows = HostContext().fit(traffic(1)), []
    for index in range(1, 101):
        chunk = traffic(100_000, flood=True, start=(index - 1) * 100_000 + 1)
        peak = peak_bytes(partial(context.transform_stream, chunk))
        if index in (1, 10, 100):
            saved = len(pickle.dumps(context))
            rows.append(
                {
                    "flows": f"{index * 100_000:,}",
                    "saved MB": saved / 1e6,
                    "peak MB": peak / 1e6,
                }
            )
    show("A flood from random addresses, in chunks of 100,000", rows)


def chunks():
    first, *days = (f.data.join(f.edges) for f in zeek_days(features="common"))
    detector = nids.FlowAnomalyDetector(random_state=0)
    model, rows = make_pipeline(HostContext(), detector).fit(first), []
    for n, X in enumerate([first, *days], 1):
        whole = HostContext().fit_transform(X)
        expected = model[-1].predict(whole) == -1
        for size in 10_000, 1000, 100:
            found = pd.concat(stream(HostContext(), X, size))
            alerts = model[-1].predict(found) == -1
            rows.append(
                {
                    "day": n,
                    "late": (X.time < X.time.cummax()).mean(),
                    "chunk": size,
                    "rows equal": (found == whole)
                    .filter(regex=r"\ds$|regul")
                    .all(axis=1)
                    .mean(),
                    "alerts, whole": expected.sum(),
                    "lost": (expected & ~alerts).sum(),
                    "gained": (alerts & ~expected).sum(),
                }
            )
    show("Chunks in the order of the log, against the whole day", rows)

    X = pd.concat(days, ignore_index=True)
    opening = X[X.time.dt.minute < 5]
    hours = [hour for _, hour in opening.groupby(opening.time.dt.floor("h"))]
    contexts = {
        "with history": HostContext().fit_transform(X).loc[opening.index],
        "without": pd.concat([HostContext().fit_transform(hour) for hour in hours]),
    }
    row = {k: np.mean(model[-1].predict(v) == -1) for k, v in contexts.items()}
    show("Share of alerts in the first five minutes of each hour", [row])


def labelled(name):
    flows = read_flows(data_dir() / "flows" / name)
    rows = pd.notna(flows.target)
    target = flows.target[rows].astype(int)
    return Bunch(data=flows.data[rows], edges=flows.edges[rows], target=target)


def classifiers():
    stack = nids.SoftStackingClassifier(random_state=0)
    for name, flows, threat_model in (
        ("UNSW-NB15", unsw(), nids.ThreatModel.unsw_nb15()),
        (
            "Zeek, CTU 011",
            labelled("zeek_conn_ctu_011.log.labeled.gz"),
            nids.ThreatModel.zeek(),
        ),
    ):
        show(
            f"The stack on {name}",
            compare(flows, make_pipeline(nids.FlowPreprocessor(), stack)),
        )
        robust = nids.RobustFlowClassifier(threat_model=threat_model, random_state=0)
        show(f"RobustFlowClassifier on {name}", compare(flows, robust))


PARTS = {part.__name__: part for part in (speed, memory, chunks, classifiers)}

if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*Raise max_flows")  # as the floods mean to
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    for name in parser.parse_args().parts or PARTS:
        PARTS[name]()
