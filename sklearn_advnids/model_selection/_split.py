"""Splitters that keep duplicate rows on one side."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_consistent_length, column_or_1d

from sklearn_advnids._estimator._fitting import draw_seed
from sklearn_advnids._table._cells import Indices
from sklearn_advnids._table._rows import duplicate_groups
from sklearn_advnids._table._validation import check_table


def _codes(labels: Any) -> Indices:
    return pd.factorize(column_or_1d(labels), use_na_sentinel=False)[0]


def _units(X: Any, groups: Any) -> Indices:
    """Label the sets of rows that are linked by equal content or by a group."""
    units = duplicate_groups(check_table(X))
    if groups is None:
        return units
    n_rows = len(units)
    links = coo_array(
        (np.ones(n_rows), (units, n_rows + _codes(groups))), shape=(2 * n_rows,) * 2
    )
    return _codes(connected_components(links, directed=False)[1][units])


def _positions(
    units: Indices, strata: Indices, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Lay each class's units end to end on [0, 1), in random order, by their sizes."""
    sizes = np.bincount(units)
    classes = strata[np.unique(units, return_index=True)[1]]
    order = np.lexsort((rng.random(len(sizes)), classes))
    sizes, classes = sizes[order], classes[order]
    totals = np.bincount(classes, weights=sizes)
    middles = np.cumsum(sizes) - sizes / 2 - (np.cumsum(totals) - totals)[classes]
    positions = np.empty(len(order))
    positions[order] = middles / totals[classes]
    return positions[units]


class DuplicateAwareSplit(BaseCrossValidator):
    """Stratified splits in which equal rows are never on both sides.

    Flow data repeats itself, and a test row that also occurs in training measures
    memory, not detection. Test sets keep their duplicates, so their sizes and class
    shares are approximate where one row is very common.

    Parameters
    ----------
    n_splits : int, default=5
        Number of splits.
    test_size : float, default=None
        None gives k-fold cross-validation, which tests every row once. A share gives
        independent random splits with about that many of the rows in each test set.
    random_state : int, RandomState instance or None, default=None
        Fixes the splits.

    Examples
    --------
    >>> from sklearn_advnids.model_selection import DuplicateAwareSplit
    >>> X, y = [[1], [1], [2], [2], [3], [3], [4], [4]], [0, 0, 0, 0, 1, 1, 1, 1]
    >>> for train, test in DuplicateAwareSplit(2, random_state=0).split(X, y):
    ...     print(train, test)
    [0 1 4 5] [2 3 6 7]
    [2 3 6 7] [0 1 4 5]
    """

    __metadata_request__split: ClassVar[dict[str, Any]] = {"groups": True}

    def __init__(
        self,
        n_splits: int = 5,
        *,
        test_size: float | None = None,
        random_state: Any = None,
    ) -> None:
        check_scalar(n_splits, "n_splits", Integral, min_val=1 if test_size else 2)
        if test_size is not None:
            limits = {"min_val": 0, "max_val": 1, "include_boundaries": "neither"}
            check_scalar(test_size, "test_size", Real, **limits)
        self.n_splits = n_splits
        self.test_size = test_size
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits.

        Parameters
        ----------
        X, y, groups : object
            Ignored.

        Returns
        -------
        n_splits : int
            The number of splits.
        """
        return self.n_splits

    def split(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Iterator[tuple[Indices, Indices]]:
        """Generate the splits.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The rows. They count as equal if all their columns are, so drop ids first.
        y : array-like of shape (n_samples,), default=None
            Labels to stratify by.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group, such as a host or a connection, also stay together.

        Yields
        ------
        train : ndarray
            Positions of the training rows.
        test : ndarray
            Positions of the test rows.
        """
        check_consistent_length(X, y, groups)
        units = _units(X, groups)
        strata = np.zeros_like(units) if y is None else _codes(y)
        rng = np.random.default_rng(draw_seed(self.random_state))
        folds = (_positions(units, strata, rng) * self.n_splits).astype(np.intp)
        for fold in range(self.n_splits):
            if self.test_size is None:
                test = folds == fold
            else:
                test = _positions(units, strata, rng) < self.test_size
            if test.all() or not test.any():
                raise ValueError(
                    f"A side of split {fold} would be empty: the {len(units)} rows "
                    f"form only {units.max() + 1} sets that can be parted, and the "
                    f"largest has {np.bincount(units).max()} rows."
                )
            yield np.flatnonzero(~test), np.flatnonzero(test)
