import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier

from sklearn_advnids.model_selection import DuplicateAwareSplit


def repeated_rows(seed=0, n_rows=2000):
    rng = np.random.default_rng(seed)
    ids = rng.integers(500, size=n_rows)
    X = pd.DataFrame({"size": np.where(ids % 9, ids // 2, np.nan), "odd": ids % 2 == 1})
    X["service"] = (ids // 4).astype(str)
    return X, (rng.random(500) < 0.2)[ids]


@given(st.integers(0, 999), st.integers(2, 6), st.sampled_from([None, 0.3]))
def test_equal_rows_stay_together_in_stratified_splits(seed, n_splits, test_size):
    X, y = repeated_rows(seed)
    rows = X.to_numpy().astype(str)
    cv = DuplicateAwareSplit(n_splits, test_size=test_size, random_state=seed)
    splits = list(cv.split(X, y))
    assert len(splits) == cv.get_n_splits() == n_splits
    for train, test in splits:
        assert not set(map(tuple, rows[train])) & set(map(tuple, rows[test]))
        assert_array_equal(np.sort(np.r_[train, test]), np.arange(len(X)))
        assert len(test) / len(X) == pytest.approx(test_size or 1 / n_splits, abs=0.02)
        assert y[test].mean() == pytest.approx(y.mean(), abs=0.04)
    tested = np.concatenate([test for _, test in splits])
    assert (len(set(tested)) == len(tested) == len(X)) == (test_size is None)


def test_groups_and_duplicates_are_joined():
    X = np.c_[np.arange(400) // 2]
    groups = (np.arange(400) + 1) // 2 + np.arange(400) // 20
    for _, test in DuplicateAwareSplit(4, random_state=0).split(X, groups=groups):
        assert set(np.bincount(test // 20)) == {0, 20}


def test_memorised_labels_earn_nothing():
    rng = np.random.default_rng(0)
    X, y = rng.random((300, 3)).repeat(5, axis=0), rng.integers(2, size=300).repeat(5)
    cv = DuplicateAwareSplit(random_state=0)
    assert cross_val_score(DecisionTreeClassifier(), X, y, cv=cv).mean() < 0.62


def test_errors_name_the_cause():
    with pytest.raises(ValueError, match="only 2 sets"):
        list(DuplicateAwareSplit().split([[0], [0], [1], [1], [1]]))
    with pytest.raises(ValueError, match="n_splits"):
        DuplicateAwareSplit(1)
    with pytest.raises(ValueError, match="test_size"):
        DuplicateAwareSplit(test_size=30)
