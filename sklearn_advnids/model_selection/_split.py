"""Splitters that keep copies of a row on one side, or hide a family of attacks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length, check_scalar, column_or_1d

from sklearn_advnids._calibration import hold_out, number_groups
from sklearn_advnids._estimator._fitting import draw_seed
from sklearn_advnids._estimator._labels import benign_index, encode_labels, find_benign
from sklearn_advnids._table._cells import Indices
from sklearn_advnids._table._rows import duplicate_groups
from sklearn_advnids._table._validation import check_table

Families = Mapping[Any, Sequence[Any]] | Sequence[Any] | None


def _check_test_size(share: float) -> None:
    limits = {"min_val": 0, "max_val": 1, "include_boundaries": "neither"}
    check_scalar(share, "test_size", Real, **limits)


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
    return (middles / totals[classes])[np.argsort(order)][units]


@dataclass(eq=False, repr=False)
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

    n_splits: int = 5
    _: KW_ONLY
    test_size: float | None = None
    random_state: Any = None

    def __post_init__(self) -> None:
        fewest = 1 if self.test_size else 2
        check_scalar(self.n_splits, "n_splits", Integral, min_val=fewest)
        if self.test_size is not None:
            _check_test_size(self.test_size)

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
        self, X: ArrayLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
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


@dataclass(eq=False, repr=False)
class LeaveOneAttackOut(BaseCrossValidator):
    """Folds that each hide one family of attacks from training.

    A test fold holds some distinct rows of the known classes, and the rows of the
    hidden family. None of them is a copy of a training row.

    Parameters
    ----------
    families : list or dict, default=None
        The labels to hide, one at a time, or a dict from each family's name to its
        labels. None takes every label but the benign one.
    test_size : float, default=0.3
        The share of distinct known rows, or of their groups, to test on.
    benign_label : str, int or bool, default=None
        The label that is never hidden. None means 0, False, or the one text label that
        reads normal or benign. Where there is none, every label is hidden in turn.
    random_state : int, RandomState instance or None, default=None
        Fixes which known rows are tested.

    See Also
    --------
    leave_one_attack_out : Detection and false alarms on these folds.

    Examples
    --------
    >>> from sklearn_advnids.datasets import make_payloads
    >>> from sklearn_advnids.model_selection import LeaveOneAttackOut
    >>> packets = make_payloads(300, random_state=0)
    >>> cv = LeaveOneAttackOut(["DoS"], random_state=0)
    >>> train, test = next(cv.split(packets.data, packets.target))
    >>> "DoS" in packets.target[train], "DoS" in packets.target[test]
    (False, True)
    """

    __metadata_request__split: ClassVar = {"groups": True}

    families: Families = None
    _: KW_ONLY
    test_size: float = 0.3
    benign_label: Any = None
    random_state: Any = None

    def _hidden_rows(self, y: ArrayLike | None) -> dict[Any, NDArray[np.bool_]]:
        if y is None:
            raise ValueError("LeaveOneAttackOut needs the labels y.")
        classes, codes = encode_labels(column_or_1d(y))
        labels, families = classes.tolist(), self.families
        if families is None:
            benign = find_benign(classes, self.benign_label)
            if benign is not None or self.benign_label is not None:
                benign = benign_index(classes, self.benign_label, y)
            families = [label for code, label in enumerate(labels) if code != benign]
        if isinstance(families, str) or not len(families):
            raise ValueError(f"families must list some of {labels}; got {families!r}.")
        if not isinstance(families, Mapping):
            families = {label: [label] for label in families}
        hidden = {}
        for name, members in families.items():
            members = np.atleast_1d(members).tolist()
            if not members or not set(members) <= set(labels):
                raise ValueError(
                    f"The family {name!r} must name some of the labels {labels}; got "
                    f"{members}."
                )
            hidden[name] = np.isin(codes, [labels.index(label) for label in members])
            if hidden[name].all():
                raise ValueError(f"The family {name!r} leaves no rows to train on.")
        return hidden

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of families.

        Parameters
        ----------
        X : None
            Ignored.
        y : array-like of shape (n_samples,)
            Labels.
        groups : None
            Ignored.

        Returns
        -------
        n_splits : int
            One for each family.
        """
        return len(self._hidden_rows(y))

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Indices, Indices]]:
        """Yield the training and test rows for each family.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, compared to find copies.
        y : array-like of shape (n_samples,)
            Labels.
        groups : array-like of shape (n_samples,), default=None
            The flow, session or host of each row. A group's known rows stay on one
            side.

        Yields
        ------
        train, test : ndarray
            Row numbers.
        """
        _check_test_size(self.test_size)
        check_consistent_length(X, y, groups)
        hidden = self._hidden_rows(y)
        copies = duplicate_groups(check_table(X))
        codes = _codes(y)
        units = number_groups(groups, len(codes))
        seed = draw_seed(self.random_state)
        for is_hidden in hidden.values():
            known = np.flatnonzero(~is_hidden)
            train, test = hold_out(
                len(known),
                self.test_size,
                np.random.default_rng(seed),
                classes=codes[known],
                groups=None if units is None else units[known],
                copies=copies[known],
            )
            novel = np.flatnonzero(is_hidden & ~np.isin(copies, copies[known[train]]))
            yield known[train], np.union1d(known[test], novel)
