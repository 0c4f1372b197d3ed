"""How well MIDAS alerts hold their rate, also after outages and wrong clocks.

python -m benchmarks.midas_detection
"""

import warnings
from copy import copy
from itertools import product

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.utils import Bunch

from benchmarks._harness import data_dir, show
from benchmarks.midas import VARIANTS, darpa
from sklearn_advnids import MIDASScorer
from sklearn_advnids.datasets import read_flows

# The rules of calibration were chosen on these, with DARPA and UNSW-NB15.
CHOSEN_ON = {
    "CTU 008": "flows/zeek_conn_ctu_008.log.labeled.gz",
    "IoT-23 20": "networks/iot23_20.csv.gz",
    "Suricata, one host": "flows/suricata_eve_slips_test6.json",
}
HELD_BACK = {
    "CTU 011": "flows/zeek_conn_ctu_011.log.labeled.gz",
    "IoT-23 8": "networks/iot23_8.csv.gz",
    "IoT-23 42": "networks/iot23_42.csv.gz",
    "CICIDS2017, thinned": "flows/cicids2017_corrected.csv.gz",
    "M57 office": "networks/m57_office.log.gz",
    "RITA, three days": "flows/zeek_conn_rita_day*.log.gz",
}
PERIODS = [(0, 0.2), (0.15, 0.35), (0.3, 0.5), (0.45, 0.65), (0, 0.5)]  # of benign rows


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


def alerts(X, target, ticks):
    """Calibrate at 1% on each period of benign rows, and stream all the later rows.

    The baseline's threshold is the 99th percentile of the period's plain scores.
    """
    benign = np.flatnonzero(target == 0)
    for variant, tick, period in product(VARIANTS, ticks, PERIODS):
        start, stop = (int(share * len(benign)) for share in period)
        quiet, cut = X.take(benign[start:stop], axis=0), benign[stop]
        try:
            scorer = MIDASScorer(variant, tick=tick).calibrate(quiet, 0.01)
        except ValueError:  # the period has too few ticks
            continue
        plain = MIDASScorer(variant, tick=tick)
        row, later = {"variant": variant}, X.take(benign[stop:], axis=0)
        for name, one, limit in [
            ("", scorer, scorer.alert_threshold_),
            ("baseline ", plain, np.quantile(plain.score_stream(quiet), 0.99)),
        ]:
            row[f"{name}false alarms"] = np.mean(copy(one).score_stream(later) > limit)
            if (attack := target[cut:] == 1).any():
                raised = one.score_stream(X[cut:]) > limit
                row[f"{name}detected"] = raised[attack].mean()
        yield row


def logs(files):
    """Yield each log in time order. The rows of an unlabelled one count as benign."""
    for name, pattern in files.items():
        flows = read_flows(sorted(data_dir().glob(pattern)))
        edges = flows.edges.assign(target=0 if flows.target is None else flows.target)
        edges = edges.sort_values("time", kind="stable")
        yield name, edges, edges.pop("target").to_numpy(), ["1s", "1min"]


def rates(title, streams):
    runs = pd.DataFrame(
        {"stream": name, **row} for name, *stream in streams for row in alerts(*stream)
    )
    means = runs.groupby("stream", sort=False).mean(numeric_only=True)
    means["worst run"] = runs.groupby("stream")["false alarms"].max()
    means.loc["mean"] = means.mean()
    show(f"{title}: percent of rows that alert, asking for 1", 100 * means)
    show("By variant", 100 * runs.groupby("variant").mean(numeric_only=True))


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
    X, _, attack = darpa()
    labelled = [("DARPA", X, attack, [1]), ("UNSW-NB15", real.edges, real.target, [1])]
    rates("Chosen on", [*labelled, *logs(CHOSEN_ON)])
    rates("Held back", logs(HELD_BACK))
    rates("Steady, synthetic", [("20 hosts", *steady(300_000, 30_000, 20), [1])])
    show("AUC on UNSW-NB15 by extra keys", list(keys(real)))
    rows = [
        *mishaps("synthetic, 20 hosts", steady(300_000, 30_000, 20)[0], 1),
        *mishaps("UNSW-NB15", real.edges[real.target == 0], pd.Timedelta("1s")),
    ]
    show("False alarms in batches of 100, asking for 0.01", rows)
