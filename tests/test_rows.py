import numpy as np
import pandas as pd
import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sklearn_advnids._table._rows import duplicate_groups, hash_rows

small_tables = arrays(
    np.int64,
    st.tuples(st.integers(1, 40), st.integers(1, 4)),
    elements=st.integers(-2, 2),
)


@given(small_tables)
def test_groups_are_the_equal_rows(X):
    seen = {}
    expected = [seen.setdefault(tuple(row), len(seen)) for row in X]
    assert duplicate_groups(X).tolist() == expected


@given(small_tables)
def test_hash_ignores_container_dtype_and_batch(X):
    expected = hash_rows(X, seed=3)
    for same in (X.astype("f4"), pd.DataFrame(X), pl.DataFrame(X, orient="row")):
        np.testing.assert_array_equal(hash_rows(same, seed=3), expected)
    assert hash_rows(X[-1:], seed=3)[0] == expected[-1]
    assert not np.any(hash_rows(X, seed=4) == expected)


def test_text_missing_values_and_signed_zero():
    frame = pd.DataFrame(
        {
            "proto": ["tcp", "udp", "tcp", None, None],
            "dur": [0.0, 0.0, -0.0, np.nan, -np.nan],
        }
    )
    assert duplicate_groups(frame).tolist() == [0, 1, 0, 2, 2]
