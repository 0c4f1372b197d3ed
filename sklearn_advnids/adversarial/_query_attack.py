"""Mimicry and greedy search, which need only a model's answers."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import rankdata
from sklearn.neighbors import NearestNeighbors

from sklearn_advnids._table._cells import Indices, Matrix
from sklearn_advnids.adversarial._target import LOOK_QUERIES, Target

_N_INVENTED = 4096
_N_NEIGHBOURS = 64
_MAX_PROPOSALS = 64  # in one round, for one row
# How often new values come from a like donor, any donor, an invented row, another
# row's evasion, and the row's own best values rescaled.
_SOURCE_SHARES = (0.3, 0.15, 0.2, 0.15, 0.2)


def invent_values(target: Target, seen: Matrix, rng: np.random.Generator) -> Matrix:
    """Draw values for the settable columns, within and beyond those ``seen``."""
    invented = np.empty((_N_INVENTED, seen.shape[1]))
    for k, column in enumerate(target.rules.settable):
        finite = seen[np.isfinite(seen[:, k]), k]
        if not target.numeric[k]:
            invented[:, k] = rng.choice(np.unique(seen[:, k]), _N_INVENTED)
            continue
        values = rng.choice(finite if len(finite) else [0.0], _N_INVENTED)
        reach = 3 * (np.abs(values).max() or 1.0)
        low, high = target.rules.low[column], target.rules.high[column]
        low = low if np.isfinite(low) else min(values.min(), high) - reach
        high = high if np.isfinite(high) else max(values.max(), low) + reach
        uniform = rng.random(_N_INVENTED)
        kinds = [
            low + (high - low) * uniform,
            low + (high - low) * 1e-7**uniform,
            np.where(uniform < 0.7, low, high),
            values * rng.lognormal(size=_N_INVENTED),
        ]
        picks = rng.integers(len(kinds), size=_N_INVENTED)
        invented[:, k] = np.array(kinds)[picks, np.arange(_N_INVENTED)]
    return invented


def _like_donors(target: Target, donors: Matrix) -> Indices:
    """For each detected row, return the donors most like it in the fixed columns."""
    fixed = np.setdiff1d(np.arange(donors.shape[1]), target.rules.movable)
    if not len(fixed):
        return np.broadcast_to(np.arange(len(donors)), (len(target.rows), len(donors)))
    both = np.vstack([donors[:, fixed], target.table.rows(target.rows)[:, fixed]])
    ranks = rankdata(np.nan_to_num(both, nan=-np.inf), axis=0)
    search = NearestNeighbors(
        n_neighbors=min(_N_NEIGHBOURS, len(donors)), algorithm="brute"
    ).fit(ranks[: len(donors)])
    active = target.detected()
    like = np.zeros((len(target.rows), search.n_neighbors), dtype=np.intp)
    like[active] = search.kneighbors(ranks[len(donors) + active], return_distance=False)
    return like


def query_attack(
    target: Target,
    donors: Matrix,
    seen: Matrix,
    budget: int,
    rng: np.random.Generator,
) -> Iterator[int]:
    """Search in rounds, and yield the queries spent on each row after each round.

    A proposal takes a row's best values so far and overwrites some from one source.
    At first it overwrites them all, which with a benign ``donor`` is mimicry; later
    mostly a few, which is a greedy climb.
    """
    stock = np.vstack(
        [donors[:, target.rules.settable], invent_values(target, seen, rng)]
    )
    n_donors, n_columns = len(donors), stock.shape[1]
    like, spent = None, LOOK_QUERIES

    while len(active := target.detected()):
        k = min(max(3, spent // 4), _MAX_PROPOSALS, budget - spent - 1)
        if k < 1:
            return
        # Most rows evade in the first round, and need no such care.
        if like is None and n_donors and spent > LOOK_QUERIES:
            like = _like_donors(target, donors)
        evasions = target.best[np.isfinite(target.evaded_at)]
        pool = np.vstack([stock, evasions])
        whole_share = max(0.1, 30 / (30 + spent))
        spent += k + 1
        for which in target.batches(active, k):
            owners = np.repeat(which, k)
            n = len(owners)
            source = rng.choice(len(_SOURCE_SHARES), n, p=_SOURCE_SHARES)
            picks = rng.integers(n_donors, len(stock), n)
            if n_donors:
                picks = np.where(source <= 1, rng.integers(n_donors, size=n), picks)
            if like is not None:
                near = like[owners, rng.integers(like.shape[1], size=n)]
                picks = np.where(source == 0, near, picks)
            if len(evasions):
                found = rng.integers(len(stock), len(pool), n)
                picks = np.where(source == 3, found, picks)
            new, current = pool[picks], target.best[owners]
            own = np.flatnonzero(source == 4)
            spread = np.outer(0.02 ** rng.random(len(own)), target.numeric)
            new[own] = current[own] * np.exp(spread * rng.normal(size=spread.shape))

            density = np.where(
                rng.random(n) < whole_share, 1, (0.5 / n_columns) ** rng.random(n)
            )
            overwrite = rng.random(new.shape, dtype=np.float32) < density[:, None]
            overwrite[np.arange(n), rng.integers(n_columns, size=n)] = True
            target.offer(which, np.where(overwrite, new, current), spent)
        yield spent
