"""Speed, memory and AUC of MIDASScorer, beside the MIDAS authors' C++.

    python -m benchmarks.midas [--peer LIBRARY] [PART ...]

LIBRARY is a shared library of github.com/Stream-AD/MIDAS that exports

    void midas(int variant, int *source, int *dest, int *tick, long n, float *out)

and runs the normal (0), relational (1) or filtering (2) core on 2 x 1024 sketches.
"""

import argparse
import ctypes
import resource
import subprocess
import sys
import time
from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks._harness import best_seconds, data_dir, show
from sklearn_advnids import MIDASScorer

VARIANTS = ["basic", "relational", "filtering"]


@cache
def darpa():
    """Return the edges as integers, the address of each number, and the labels."""
    path = data_dir() / "edges" / "darpa_original.zip"
    columns = pd.read_csv(path, header=None, dtype=str)
    hosts, addresses = pd.factorize(pd.concat([columns[0], columns[1]]), sort=True)
    minutes = pd.factorize(columns[2], sort=True)[0] + 1
    X = np.column_stack([*hosts.reshape(2, -1), minutes])
    return X, addresses, (columns[3] != "-").to_numpy()


def without_repeats(X):
    """Keep the times, and give every row a source and a destination of its own."""
    random = np.random.default_rng(0)
    hosts = [random.permutation(len(X)) for _ in range(2)]
    return np.column_stack([*hosts, X[:, 2]])


def peer_call(peer, variant, X):
    """Return a call that times only the peer's loop: its arrays are made beforehand."""
    columns, out = X.T.astype(np.int32, order="C"), np.ones(len(X), np.float32)

    def call():
        arrays = [column.ctypes for column in columns]
        peer.midas(VARIANTS.index(variant), *arrays, ctypes.c_long(len(X)), out.ctypes)
        return out

    return call


def milliseconds(X, variant="basic", repeats=5, **parameters):
    scorer = MIDASScorer(variant, **parameters)
    return 1e3 * best_seconds(partial(scorer.fit_transform, X), repeats)


def speed(peer):
    rows = []
    for name, X in ("DARPA", darpa()[0]), ("no repeats", without_repeats(darpa()[0])):
        for variant in VARIANTS:
            row = {"stream": name, "variant": variant, "ms": milliseconds(X, variant)}
            if peer:
                row["C++ ms"] = 1e3 * best_seconds(peer_call(peer, variant, X), 5)
                row["times as fast"] = row["C++ ms"] / row["ms"]
            rows.append(row)
    show("fit_transform on an int64 array of 4,554,344 edges", rows)
    X, rows = darpa()[0], []
    for n_buckets in 2**10, 2**14, 2**18:
        rows.append({"n_buckets": n_buckets})
        for name, ticks in ("DARPA's", X[:, 2]), ("10 times", np.arange(len(X)) // 10):
            stream = np.column_stack([X[:, :2], ticks])
            ms = milliseconds(stream, "filtering", n_buckets=n_buckets)
            rows[-1][f"ms, {name} ticks"] = ms
    show("The filtering variant by sketch size and number of ticks", rows)


def inputs(peer):
    X, addresses, _ = darpa()
    text = pd.DataFrame(
        {"s": addresses[X[:, 0]], "d": addresses[X[:, 1]], "t": X[:, 2]}
    )
    distinct = text[:1_000_000].assign(
        s=[f"10.{i >> 16}.{i >> 8 & 255}.{i & 255}" for i in range(1_000_000)]
    )
    rows = []
    for name, frame in ("DARPA", text), ("1M distinct sources", distinct):
        kernel = milliseconds(frame.apply(lambda c: c.factorize()[0]).to_numpy())
        for dtype in "str", "object":
            frame = frame.astype({"s": dtype, "d": dtype})
            factorize = sum(
                1e3 * best_seconds(partial(pd.factorize, frame[c])) for c in "sd"
            )
            rows.append(
                {
                    "addresses": f"{name}, {dtype}",
                    "ms": milliseconds(frame, repeats=3),
                    "factorize ms": factorize,
                    "2 x factorize + integer array": 2 * factorize + kernel,
                }
            )
    show("pandas frames of address text, basic variant", rows)
    numbers = pd.DataFrame(X, columns=list("sdt"))
    forms = {
        "int64 array": X,
        "int32 array": X.astype(np.int32),
        "float64 array": X.astype(float),
        "int64 array, shuffled": np.random.default_rng(0).permutation(X),
        "pandas, integers": numbers,
        "pandas, categories and datetimes": text.astype(
            {"s": "category", "d": "category", "t": "datetime64[s]"}
        ),
        "polars, integers": pl.from_pandas(numbers),
        "polars, text": pl.from_pandas(text),
    }
    rows = [{"input": k, "ms": milliseconds(v, repeats=3)} for k, v in forms.items()]
    show("DARPA in other forms, basic variant", rows)


def latency(peer):
    X, addresses, _ = darpa()
    X = X[:300_000]
    text = pd.DataFrame(
        {"s": addresses[X[:, 0]], "d": addresses[X[:, 1]], "t": X[:, 2]}
    )
    rows = []
    for name, stream in {
        "int64 array": X,
        "lists, text": text.to_numpy().tolist(),
        "pandas, text": text,
        "polars, text": pl.from_pandas(text),
    }.items():
        rows.append({"input": name})
        for size in 1, 1000:
            scorer = MIDASScorer("filtering").fit(stream[:1000])
            batches = [stream[i : i + size] for i in 1000 + size * np.arange(200)]
            times = [best_seconds(partial(scorer.score_stream, b), 1) for b in batches]
            rows[-1][f"{size} rows, us"] = 1e6 * np.median(times)
    show("Median time of a score_stream call, filtering variant", rows)
    program = (
        "import time; from sklearn_advnids import MIDASScorer; t = time.perf_counter();"
        "MIDASScorer().fit([['a', 'b', 1]]); print(time.perf_counter() - t)"
    )
    for _ in range(2):
        seconds = float(subprocess.check_output([sys.executable, "-c", program]))
    print(f"\nFirst call in a new process, from cached code: {seconds:.2f} s")


def memory(peer):
    """Must run first: it reads the peak memory of the whole process."""
    scorer, rows = MIDASScorer("relational", n_buckets=2**16), []
    chunk = np.zeros((1_000_000, 3), dtype=np.int64)
    chunk[1::2, :2] = np.random.default_rng(0).integers(1, 20, (500_000, 2))
    start = time.perf_counter()
    for index in range(1, 101):
        chunk[:, 2] = 1000 * index + np.arange(len(chunk)) // 1000
        scorer.score_stream(chunk)
        if index in (2, 10, 100):
            rows.append(
                {
                    "edges": f"{scorer.n_samples_seen_:,}",
                    "seconds": time.perf_counter() - start,
                    "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
                    "busiest edge": f"{index * 500_000:,}",
                    "its count": f"{scorer.sketches_['total'][0].max():,.0f}",
                }
            )
    show("A synthetic stream in chunks of a million, relational variant", rows)


def auc(peer):
    X, addresses, attack = darpa()
    text = pd.DataFrame(
        {"s": addresses[X[:, 0]], "d": addresses[X[:, 1]], "t": X[:, 2]}
    )
    rows = [
        {
            "variant": variant,
            "numbered": roc_auc_score(attack, MIDASScorer(variant).score_stream(X)),
            "text": roc_auc_score(attack, MIDASScorer(variant).score_stream(text)),
        }
        for variant in VARIANTS
    ]
    show("AUC on DARPA with default parameters", rows)
    rows = []
    for variant in VARIANTS:
        found = {"MIDASScorer": [], "C++": []} if peer else {"MIDASScorer": []}
        for seed in range(30):
            numbers = np.random.default_rng(seed).permutation(2**20)
            stream = np.column_stack([numbers[X[:, :2]], X[:, 2]])
            for name, values in found.items():
                if name == "C++":
                    scores = peer_call(peer, variant, stream)()
                else:
                    scores = MIDASScorer(variant).score_stream(stream)
                values.append(roc_auc_score(attack[::23], scores[::23]))
        exact = MIDASScorer(variant, n_buckets=2**20).score_stream(X)
        for name, values in found.items():
            spread = pd.Series(values).agg(["min", "mean", "max"]).to_dict()
            rows.append({"variant": variant, "code": name, **spread})
        mean = roc_auc_score(attack[::23], exact[::23])
        rows.append({"variant": variant, "code": "2**20 buckets", "mean": mean})
    show("AUC on every 23rd row, over 30 random numberings of the hosts", rows)


PARTS = {part.__name__: part for part in (memory, speed, inputs, latency, auc)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--peer", metavar="LIBRARY", type=ctypes.CDLL)
    arguments = parser.parse_args()
    if not arguments.peer:
        print("No --peer was given, so the C++ is not measured.")
    for name in arguments.parts or PARTS:
        PARTS[name](arguments.peer)
