"""Two other ways to list incidents. Each gives their rows, worst first."""

import numpy as np
from sklearn.pipeline import make_pipeline

from benchmarks._intrusions import HOUR, START
from sklearn_advnids import FlowAnomalyDetector, HostContext
from sklearn_advnids.stream import group_alerts


def by_flows(history, X):
    """Score single flows, and group their alerts."""
    model = make_pipeline(HostContext(), FlowAnomalyDetector(random_state=0))
    scores = model.fit(X if history is None else history).score_samples(X)
    return group_alerts(X, scores < model[-1].offset_, scores).rows


# by_sums adds flows up in four ways, and asks how far each sum exceeds both that
# host's busiest earlier day and every other host. Its weights were set by eye.
SERVICE = ["source", "protocol", "destination_port"]
KEYS = {
    "pair": [*SERVICE, "destination"],
    "size": [*SERVICE, "sent", "got"],
    "ports": ["source", "destination", "protocol"],
    "inside": SERVICE,
}
CHATTER = [67, 123, 137, 138, 1900, 5353, 5355]


def sums(X, kind, by_day=False):
    seconds = (X.time - START).dt.total_seconds()
    X = X.assign(
        seconds=seconds,
        day=seconds // 86400,
        slot=seconds // 1800,
        silent=X.destination_bytes <= 60,
        sent=np.log1p(X.source_bytes) // 0.7,
        got=np.log1p(X.destination_bytes) // 0.7,
        out=X.source_bytes - X.destination_bytes,
    )
    X = X[X.destination.str.match(r"10\.|192\.168\.")] if kind == "inside" else X
    keys = KEYS[kind] + ["day"] * by_day
    groups = X.assign(gap=X.groupby(keys).seconds.diff()).groupby(keys)
    S = groups.agg(
        n=("slot", "size"),
        slots=("slot", "nunique"),
        longest=("duration", "max"),
        open=("duration", "sum"),
        out=("out", "sum"),
        peers=("destination", "nunique"),
        ports=("destination_port", "nunique"),
        silent=("silent", "mean"),
    )
    S["slots"], S["out"] = (
        np.maximum(S.slots, np.minimum(S.open, 3 * S.longest) / 1800),
        S.out.clip(lower=0),
    )
    if by_day:
        return S.groupby(KEYS[kind]).max()
    spread = (
        groups.gap.quantile(0.75) - groups.gap.quantile(0.25)
    ) / groups.gap.median()
    return (
        S.assign(steady=(1 - spread).clip(0, 1).where(S.n >= 6).fillna(0)),
        groups.indices,
        X.index,
    )


def by_sums(history, X):
    X, candidates = X.reset_index(drop=True), []
    for kind, keys in KEYS.items():
        S, members, positions = sums(X, kind)
        past = (
            0 * S
            if history is None
            else sums(history, kind, by_day=True).reindex(S.index).fillna(0)
        )

        def excess(column, slack, S=S, keys=keys, past=past):
            hosts = S[column].groupby(keys[1:])
            runner_up = (
                S[column]
                .where(hosts.rank("first", ascending=False) > 1, 0)
                .groupby(keys[1:])
                .transform("max")
            )
            others = hosts.transform("max").where(
                S[column] < hosts.transform("max"), runner_up
            )
            raw = np.log(
                (S[column] + slack) / (np.maximum(past[column], others) + slack)
            ).clip(lower=0)
            # An excess that is common on this network counts for less.
            return raw / max(1, raw.nlargest(10).min())

        if kind == "pair":
            users = (
                S.index.to_frame(index=False)
                .groupby(SERVICE[1:])
                .source.transform("nunique")
                .to_numpy()
            )
            score = (
                excess("slots", 3) * (1 + S.steady + 0.5 / users)
                + 0.5 * excess("n", 30)
                + excess("out", 1e6)
                + 0.7 * excess("longest", HOUR)
            )
            score += (
                (1 - np.log(users) / np.log(X.source.nunique()))
                * (past.n == 0)
                * np.log1p(S.n).clip(upper=4)
                / 2
            )  # a rare service
        elif kind == "size":
            score = (
                excess("slots", 3) * (0.3 + 1.7 * S.steady)
                + 0.5 * excess("n", 30)
                + 1.3 * excess("peers", 5) * S.silent
            )
        else:
            score = (
                1.8 * excess("ports", 4)
                if kind == "ports"
                else 3 * excess("peers", 1.5)
            )
        if kind in ("pair", "size"):
            score *= np.where(
                S.index.get_level_values("destination_port").isin(CHATTER), 0.3, 1
            )
        candidates += [
            (value, positions[members[key]].to_numpy())
            for key, value in score.nlargest(60).items()
        ]
    taken = np.zeros(len(X), bool)
    for _, rows in sorted(candidates, key=lambda candidate: -candidate[0]):
        if taken[rows].mean() <= 0.5:
            taken[rows] = True
            yield rows
