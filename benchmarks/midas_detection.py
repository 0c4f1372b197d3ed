"""How well MIDAS alerts hold their rate, and what the scores add to the stack.

python -m benchmarks.midas_detection
"""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.utils import Bunch

from benchmarks._harness import data_dir, show
from benchmarks.midas import VARIANTS, darpa
from examples.midas_features import compare
from sklearn_advnids import MIDASScorer
from sklearn_advnids.datasets import make_flows, read_flows


def unsw():
    """The first 20,000 raw rows, which three overlapping files hold, in time order."""
    pieces = {
        "unsw_raw_head3500.csv": 0,
        "unsw_raw_1_rows00001-10000.csv": 3500,
        "unsw_raw_1_rows10000-20000.csv": 1,
    }
    read = {name: read_flows(data_dir() / "flows" / name) for name in pieces}
    tables = {
        field: pd.concat(
            [pd.DataFrame(read[name][field])[first:] for name, first in pieces.items()],
            ignore_index=True,
        )
        for field in ("data", "edges", "connections", "target")
    }
    order = tables["edges"]["time"].argsort(kind="stable")
    flows = Bunch(
        **{k: v.iloc[order].reset_index(drop=True) for k, v in tables.items()}
    )
    flows.target = flows.target[0].to_numpy()
    return flows


def steady(n_rows, n_ticks, n_hosts):
    """Synthetic traffic without attacks, in which host k has weight 1 / k**1.8."""
    random = np.random.default_rng(7)
    hosts = random.zipf(1.8, (n_rows, 2)) % n_hosts
    X = np.column_stack([hosts, np.sort(random.integers(n_ticks, size=n_rows))])
    return X, np.zeros(n_rows, bool)


def alerts(name, X, attack):
    """Calibrate at 1% on the benign rows of the first fifth; stream all later rows."""
    cut = np.flatnonzero(~attack)[np.count_nonzero(~attack) // 5]
    quiet, later, attack = X[:cut][~attack[:cut]], X[cut:], attack[cut:]
    for variant in VARIANTS:
        plain = MIDASScorer(variant)
        threshold = np.quantile(plain.score_stream(quiet), 0.99)
        row = {
            "stream": name,
            "variant": variant,
            "plain quantile, quiet": np.mean(
                plain.score_stream(later[~attack]) > threshold
            ),
            "calibrate, quiet": MIDASScorer(variant)
            .calibrate(quiet)
            .alert_stream(later[~attack])
            .mean(),
        }
        if attack.any():
            raised = MIDASScorer(variant).calibrate(quiet).alert_stream(later)
            row["false alarms amid attacks"] = raised[~attack].mean()
            row["detected"] = raised[attack].mean()
        yield row


def keys(flows):
    columns = {"source": "source", "destination": "destination", "time": "time"}
    for extra_keys in None, ["protocol"], ["protocol", "destination_port"]:
        row = {"extra_keys": str(extra_keys)}
        for variant in VARIANTS:
            scorer = MIDASScorer(variant, extra_keys=extra_keys, **columns)
            scores = scorer.score_stream(flows.connections)
            row[variant] = roc_auc_score(flows.target, scores)
        yield row


if __name__ == "__main__":
    real, synthetic = unsw(), make_flows(20_000, random_state=0)
    rows = [
        *alerts("synthetic, 20 hosts", *steady(300_000, 30_000, 20)),
        *alerts("synthetic, sparse, ever new hosts", *steady(30_000, 100_000, 10**6)),
        *alerts("UNSW-NB15", real.edges, real.target == 1),
        *alerts("DARPA", darpa()[0], darpa()[2]),
    ]
    show("Share of rows that raise an alert, asking for 0.01", rows)
    show("AUC on UNSW-NB15 by extra keys", list(keys(real)))
    show("The stack on synthetic flows", compare(synthetic))
    show("The stack on UNSW-NB15", compare(real))
