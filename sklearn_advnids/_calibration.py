"""Split conformal calibration: the rows to hold out, the threshold and the p-value.

Every detector that states a false-alarm rate sets its threshold here.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import column_or_1d

from sklearn_advnids._estimator._fitting import draw_seed
from sklearn_advnids._table._rows import take_rows

Indices = NDArray[np.intp]

_SHARE = 0.25  # of the distinct rows, or of the groups
_MAX_SHARE = 0.5  # to which it rises if the rate needs more rows
_GROUP_ROWS = 10  # a group may give so many rows, or as many as the median group
_ENOUGH_ALARMS = 400  # so many in calibration fix the rate to within 5% of itself


def rows_needed(rate: float) -> int:
    """Return the fewest calibration rows with which a p-value can reach ``rate``."""
    n_rows = max(math.floor(1 / rate) - 1, 1)
    return n_rows if 1 / (n_rows + 1) <= rate else n_rows + 1


def automatic_share(n_rows: int, rate: float) -> float:
    """Return the share of rows to hold out, which is no more than ``rate`` can use."""
    needed = rows_needed(rate) / n_rows
    if _SHARE < needed <= _MAX_SHARE:
        return needed
    return min(_SHARE, _ENOUGH_ALARMS / rate / n_rows)


def number_groups(groups: ArrayLike | None, n_rows: int) -> Indices | None:
    """Check the groups that a user gave, if any, and give each a number."""
    if groups is None:
        return None
    numbers = pd.factorize(column_or_1d(groups))[0]
    if len(numbers) != n_rows:
        raise ValueError(f"groups has {len(numbers)} entries, but X has {n_rows} rows.")
    if numbers.min() < 0:
        raise ValueError(f"groups is missing for row {numbers.argmin()}.")
    return numbers


def runs_of_rows(n_rows: int, n_runs: int) -> Indices:
    """Return groups of consecutive rows, which stand in for flows or periods."""
    return np.arange(n_rows) * min(n_runs, n_rows) // n_rows


def first_copies(rows: Indices, copies: Indices) -> Indices:
    """Return those of ``rows`` that repeat no earlier one."""
    return rows[~pd.Index(copies[rows]).duplicated()]


def hold_out(
    n_rows: int,
    share: float,
    rng: np.random.Generator | None,
    *,
    classes: Indices | None = None,
    groups: Indices | None = None,
    copies: Indices | None = None,
) -> tuple[Indices, Indices]:
    """Return the training rows and the calibration rows.

    A group stays on one side. Each of the ``classes`` gives up about ``share`` of its
    groups and keeps at least one. The groups are drawn with ``rng``; without it the
    last ones are taken, so rows in time order are split into past and future.

    ``copies`` numbers equal rows alike. With it, the calibration rows are distinct
    and none equals a training row.
    """
    given = copies if groups is None else groups
    units = np.arange(n_rows) if given is None else pd.factorize(given)[0]
    classes = np.zeros(n_rows, dtype=np.intp) if classes is None else classes
    sizes = np.bincount(units)
    keys = np.linspace(1, 0, len(sizes)) if rng is None else rng.random(len(sizes))
    if groups is None:
        # Units with the lowest keys are held out. A row with n copies gets the largest
        # of n random keys, so it is held out only as often as a plain split would take
        # all n. A row that is sure to recur is then trained on, and the held-out rows
        # resemble the future rows that training lacks.
        keys **= 1 / sizes
    # Each unit's place within its class, from 0 to 1, so each class gives its share.
    strata = np.empty(len(sizes), dtype=np.intp)
    strata[units] = classes
    by_class = pd.Series(keys).groupby(strata)
    place = ((by_class.rank() - 0.5) / by_class.transform("size")).to_numpy(copy=True)
    # One unit of each class is never held out.
    last_of_class = pd.Series(place[units]).groupby(classes).idxmax().to_numpy()
    place[units[last_of_class]] = np.inf
    chosen = np.lexsort((keys, place))[: max(round(share * len(sizes)), 1)]
    is_held = np.isin(units, chosen[np.isfinite(place[chosen])])
    train, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    if copies is not None:
        held = first_copies(held[~np.isin(copies[held], copies[train])], copies)
    return train, held


def even_out(rows: Indices, groups: Indices, rng: np.random.Generator) -> Indices:
    """Thin the larger groups among ``rows``, lest one long flow set the threshold."""
    shuffled = rng.permutation(rows)
    by_group = pd.Series(shuffled).groupby(groups[shuffled])
    most = max(_GROUP_ROWS, by_group.size().median())
    return np.sort(shuffled[by_group.cumcount().to_numpy() < most])


def calibration_rows(X: Any, groups: ArrayLike | None, random_state: Any) -> Any:
    """Return the rows of ``X`` that ``calibrate`` uses, with any groups evened out."""
    if (numbers := number_groups(groups, len(X))) is None:
        return X
    rng = np.random.default_rng(draw_seed(random_state))
    return take_rows(X, even_out(np.arange(len(X)), numbers, rng))


def threshold(scores: NDArray[Any], rate: float, clearance: float = 0.0) -> float:
    """Return a score that a new row exceeds with probability at most ``rate``.

    ``scores`` are those of the calibration rows, higher for suspicious ones. With too
    few of them the threshold is infinite. A score that ties with it raises no alert,
    and a relative ``clearance`` keeps rounding from lifting such a score over it.
    """
    rank = round(rate * (len(scores) + 1))
    rank -= rank / (len(scores) + 1) > rate
    if not rank:
        return math.inf
    score = float(np.partition(scores, -rank)[-rank])
    return score + clearance * (1 + abs(score)) if math.isfinite(score) else score
