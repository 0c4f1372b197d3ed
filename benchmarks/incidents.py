"""Which attacks IncidentDetector finds, and how many incidents quiet days raise.

python -m benchmarks.incidents [ranks] [sums] [flows] [quiet] [evasion] [log]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import _more_attacks
from benchmarks._harness import data_dir, show
from benchmarks._incident_baselines import by_flows, by_sums
from benchmarks._intrusions import (
    OUTSIDE,
    attacks,
    company,
    flows,
    office,
    rank,
    ranks,
    ticks,
    trials,
)
from sklearn_advnids import IncidentDetector
from sklearn_advnids.datasets import read_flows
from sklearn_advnids.plotting import IncidentDisplay

SETS = attacks, _more_attacks.development, _more_attacks.held_back
NETWORKS = office, company


def ours(history, X):
    if history is None:
        return IncidentDetector().fit(X).incidents_.rows
    return IncidentDetector().fit(history).find_incidents(X).rows


def rank_table(method, **options):
    tables = {net.__name__: ranks(method, net, **options) for net in NETWORKS}
    table = pd.concat(tables, axis=1)
    return table.set_axis(map(", ".join, table.columns), axis=1)


def show_ranks(method, sets=SETS):
    for some in sets:
        table = rank_table(method, attacks=some)
        counts = {f"top {n}": (table <= n).sum() for n in (10, 3)}
        table = pd.concat([table, pd.DataFrame(counts).T])
        show(f"{method.__name__}, {some.__name__}", table)


def quiet_days():
    """Count the incidents of each day on which nothing is planted."""
    X = pd.read_parquet(data_dir() / "networks/itd2018.parquet")
    days = [day for _, day in X.groupby(X.time.dt.day)]
    logs = sorted(data_dir().glob("flows/zeek_conn_rita_day*"))
    rita = [read_flows(log, features="common") for log in logs]
    rita = [day.data.join(day.edges) for day in rita]

    def watched(history, later):
        detector = IncidentDetector().fit(history)
        return [len(detector.find_incidents(day)) for day in later]

    def hunted(days):
        return [len(IncidentDetector().fit(day).incidents_) for day in days]

    def streamed(days):
        detector, counts = IncidentDetector(), []
        for day in days:
            hours = (hour for _, hour in day.groupby(day.time.dt.floor("h")))
            new = (detector.partial_fit(hour).incidents_.is_new for hour in hours)
            counts.append(sum(each.sum() for each in new))
        return counts

    earlier, later, *_ = office()
    counts = {
        "company, each day alone": hunted(days),
        "company, after a Wednesday": watched(days[0], days[1:]),
        "company, after a Sunday": watched(days[4], days[5:]),
        "company, after a week": watched(pd.concat(days[:7]), days[7:]),
        "company, hour by hour": streamed(days),
        "RITA, each day alone": hunted(rita),
        "RITA, after the first day": watched(rita[0], rita[1:]),
        "RITA, hour by hour": streamed(rita),
        "office, after 12 hours": watched(earlier, [later]),
    }
    rows = [
        {"case": case, "days": len(n), "median": np.median(n), "most": max(n)}
        for case, n in counts.items()
    ]
    show("Incidents a day", rows)


def beacon(rng, span, victim, every=300, jitter=0.2, n_addresses=1):
    t = ticks(rng, 0, span, every / (1 - jitter / 2), jitter)
    to = np.resize(_more_attacks.strangers(n_addresses), len(t))
    sizes = (_more_attacks.about(rng, size, t) for size in (1400, 4600))
    return flows(t, victim, to, "tcp", 443, 0.5, *sizes)


def scan(rng, span, victim, n):
    peers = [f"{victim.rsplit('.', 2)[0]}.2.{k + 1}" for k in range(n)]
    return flows(rng.uniform(0, span, n), victim, peers, "tcp", 445, 0.0, 52, 0)


def upload(rng, span, victim, megabytes):
    sent = 1e6 * megabytes / 10
    return flows(rng.uniform(0, span, 10), victim, OUTSIDE, "tcp", 443, 60.0, sent, 5e3)


def beacons(**options):
    return lambda rng, span, victim, minutes: beacon(
        rng, span, victim, 60 * minutes, **options
    )


GAPS = 1, 5, 15, 30, 60, 120, 240
# Each way of attacking, and its settings from the boldest to the most careful.
EVASIONS = {
    "beacon, minutes between calls": (beacons(), GAPS),
    "the same, with gaps of 0 to twice that": (beacons(jitter=1), GAPS),
    "the same, to six addresses": (beacons(n_addresses=6), GAPS),
    "the same, to a new address each time": (beacons(n_addresses=9999), GAPS),
    "scan, addresses in all": (scan, (100, 50, 20, 10, 5, 3)),
    "upload, MB in all": (upload, (1000, 300, 100, 30, 10, 3)),
}


def evasion():
    """Find each attack's most careful setting up to which all reach the top ten."""
    found = {}
    for name, (make, settings) in EVASIONS.items():

        def some(rng, span, victim, _, make=make, settings=settings):
            return ((each, make(rng, span, victim, each)) for each in settings)

        is_found = rank_table(ours, attacks=some).loc[list(settings)] <= 10
        found[name] = is_found.cummin().apply(lambda c: c[c].last_valid_index())
    show("The most careful attack that is found", pd.DataFrame(found).T)

    def one(rng, span, victim, _):
        yield "beacon", beacon(rng, span, victim)

    *_, history, X, is_attack = next(trials(company, one))
    places = {}
    for n_days in range(4):
        calls = X[is_attack]
        earlier = [
            calls.assign(time=calls.time - pd.Timedelta(days=k + 1))
            for k in range(n_days)
        ]
        places[n_days] = rank(ours(pd.concat([history, *earlier]), X), is_attack)
    show("The rank of a beacon that is in so many days of the history", [places])


def labelled_log():
    """Hunt in CICIDS2017, and draw the README's picture."""
    log = read_flows(
        data_dir() / "flows/cicids2017_corrected.csv.gz", features="common"
    )
    X = log.data.join(log.edges)
    worst = IncidentDetector().fit(X).incidents_.head(10)
    for it in worst.itertuples():
        print(f"{it.source or 'many':13} -> {it.destination or 'many':13}  {it.reason}")
    print([pd.Series(log.attack[rows]).mode()[0] for rows in worst.rows])
    IncidentDisplay(worst, X).plot().figure_.savefig(
        "docs/images/incidents.png", dpi=90
    )


PARTS = {
    "ranks": partial(show_ranks, ours),
    "sums": partial(show_ranks, by_sums),
    "flows": partial(show_ranks, by_flows, [attacks]),
    "quiet": quiet_days,
    "evasion": evasion,
    "log": labelled_log,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
