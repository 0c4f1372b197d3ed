"""How well MIDAS alerts hold their rate, also after outages and wrong clocks.

python -m benchmarks.midas_detection
"""

import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.utils import Bunch

from benchmarks._harness import data_dir, show
from benchmarks.midas import VARIANTS, darpa
from sklearn_advnids import MIDASScorer
from sklearn_advnids.datasets import read_flows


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


def short_periods(X):
    """Calibrate on a fifth of the rows, from 11 starts; stream all later rows."""
    for variant in VARIANTS:
        rates = []
        for start in np.linspace(0, len(X) / 2, 11, dtype=int):
            stop = start + len(X) // 5
            scorer = MIDASScorer(variant).calibrate(X[start:stop])
            rates.append(scorer.alert_stream(X[stop:]).mean())
        lowest, median, highest = np.quantile(rates, [0, 0.5, 1])
        yield {"variant": variant, "min": lowest, "median": median, "max": highest}


def mishaps(name, X, second):
    """Calibrate on the first half; the rest comes after an outage or a wrong clock."""
    X = pd.DataFrame(X).set_axis(["source", "destination", "time"], axis=1)
    quiet, later = X[: len(X) // 2], X[len(X) // 2 :]
    stray = later[:1].assign(time=later.time[:1] + 10**8 * second)
    streams = {
        "undisturbed": later,
        "after a day's outage": later.assign(time=later.time + 86_400 * second),
        "after a row from the future": pd.concat([stray, later]),
    }
    for variant in VARIANTS:
        row = {"stream": name, "variant": variant}
        for case, stream in streams.items():
            scorer = MIDASScorer(variant).calibrate(quiet)
            with warnings.catch_warnings(action="ignore"):  # the clock is set back
                raised = [
                    scorer.alert_stream(stream[i : i + 100])
                    for i in range(0, len(stream), 100)
                ]
            row[case] = np.concatenate(raised).mean()
        yield row


def zeek_days(**options):
    """Three unlabelled days of one host on the internet."""
    paths = [data_dir() / "flows" / f"zeek_conn_rita_day{n}.log.gz" for n in (1, 2, 3)]
    return [read_flows(path, **options) for path in paths]


def later_days():
    first, *days = (flows.edges for flows in zeek_days())
    for variant in VARIANTS:
        scorer, row = MIDASScorer(variant).calibrate(first), {"variant": variant}
        for n, edges in enumerate(days, 2):
            raised = pd.Series(scorer.alert_stream(edges))
            hours = raised.groupby(edges.time.dt.floor("h")).mean()
            row |= {f"day {n}, median hour": hours.median(), f"day {n}": raised.mean()}
        yield row


def keys(flows):
    for extra_keys in None, ["protocol"], ["protocol", "destination_port"]:
        row = {"extra_keys": str(extra_keys)}
        for variant in VARIANTS:
            scorer = MIDASScorer(variant, extra_keys=extra_keys)
            scores = scorer.score_stream(flows.connections)
            row[variant] = roc_auc_score(flows.target, scores)
        yield row


if __name__ == "__main__":
    real = unsw()
    rows = [
        *alerts("synthetic, 20 hosts", *steady(300_000, 30_000, 20)),
        *alerts("synthetic, sparse, ever new hosts", *steady(30_000, 100_000, 10**6)),
        *alerts("UNSW-NB15", real.edges, real.target == 1),
        *alerts("DARPA", darpa()[0], darpa()[2]),
    ]
    show("Share of rows that raise an alert, asking for 0.01", rows)
    rows = list(short_periods(real.edges[real.target == 0]))
    show("False alarms on UNSW-NB15 as the quiet period moves", rows)
    show("AUC on UNSW-NB15 by extra keys", list(keys(real)))
    show("Share of alerts on days 2 and 3 of a Zeek log", list(later_days()))
    rows = [
        *mishaps("synthetic, 20 hosts", steady(300_000, 30_000, 20)[0], 1),
        *mishaps("UNSW-NB15", real.edges[real.target == 0], pd.Timedelta("1s")),
    ]
    show("False alarms in batches of 100, asking for 0.01", rows)
