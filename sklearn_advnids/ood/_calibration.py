"""Split conformal calibration: which rows to hold out, and what their scores say."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import column_or_1d

from sklearn_advnids._calibration import rows_needed, threshold_rank

Indices = NDArray[np.intp]

_SHARE = 0.25  # of the distinct rows, or of the groups
_MAX_SHARE = 0.5  # to which it rises if alpha needs more rows
_GROUP_ROWS = 10  # a group may give so many rows, or as many as the median group
_ENOUGH_ALARMS = 400  # so many in calibration fix the rate to within 5% of itself


def automatic_share(n_distinct: int, alpha: float) -> float:
    """Return the share of rows to hold out, which is no more than ``alpha`` can use."""
    needed = rows_needed(alpha) / n_distinct
    if _SHARE < needed <= _MAX_SHARE:
        return needed
    return min(_SHARE, _ENOUGH_ALARMS / alpha / n_distinct)


def number_groups(groups: ArrayLike | None) -> Indices | None:
    """Give each group a number, if there are groups."""
    if groups is None:
        return None
    numbers = pd.factorize(column_or_1d(groups))[0]
    if numbers.min() < 0:
        raise ValueError(f"groups is missing for row {numbers.argmin()}.")
    return numbers


def first_copies(rows: Indices, copies: Indices) -> Indices:
    """Return those of ``rows`` that repeat no earlier one."""
    return rows[~pd.Index(copies[rows]).duplicated()]


def hold_out(
    copies: Indices,
    codes: Indices,
    groups: Indices | None,
    share: float,
    rng: np.random.Generator,
) -> tuple[Indices, Indices]:
    """Return the training rows, and distinct held-out rows that are not among them.

    ``copies`` numbers equal rows alike, and ``codes`` the classes. Each class gives up
    about ``share`` of its groups, and keeps at least one.
    """
    units = pd.factorize(copies if groups is None else groups)[0]
    sizes = np.bincount(units)
    keys = rng.random(len(sizes))
    if groups is None:
        # The largest of a key for each copy. A row is then held out about as often as
        # a plain split would take all its copies, so the held-out rows resemble future
        # rows that training lacks, and a row that is sure to recur is trained on.
        keys **= 1 / sizes
    strata = np.empty(len(sizes), dtype=np.intp)
    strata[units] = codes
    by_class = pd.Series(keys).groupby(strata)
    place = ((by_class.rank() - 0.5) / by_class.transform("size")).to_numpy(copy=True)
    last_of_class = pd.Series(place[units]).groupby(codes).idxmax().to_numpy()
    place[units[last_of_class]] = np.inf
    chosen = np.lexsort((keys, place))[: max(round(share * len(sizes)), 1)]
    is_held = np.isin(units, chosen[np.isfinite(place[chosen])])
    is_new = ~np.isin(copies, copies[~is_held])
    return np.flatnonzero(~is_held), first_copies(np.flatnonzero(is_new), copies)


def even_out(rows: Indices, groups: Indices, rng: np.random.Generator) -> Indices:
    """Thin the larger groups among ``rows``, lest one long flow set the threshold."""
    shuffled = rng.permutation(rows)
    by_group = pd.Series(shuffled).groupby(groups[shuffled])
    most = max(_GROUP_ROWS, by_group.size().median())
    return np.sort(shuffled[by_group.cumcount().to_numpy() < most])


def threshold(calibration: NDArray[Any], alpha: float) -> float:
    """Return the score below which p-values are at most ``alpha``; 0 if none can be."""
    rank = threshold_rank(len(calibration), alpha)
    return float(calibration[rank - 1]) if rank else 0.0
