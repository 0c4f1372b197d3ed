import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sklearn_advnids._calibration import (
    automatic_share,
    hold_out,
    rows_needed,
    runs_of_rows,
    threshold,
)
from sklearn_advnids.ood._base import conformal_p_values

RATES = st.floats(1e-3, 0.999) | st.integers(1, 999).map(lambda n: n / 1000)


@given(st.lists(st.integers(0, 8), max_size=60), RATES)
def test_threshold_flags_the_rows_whose_p_value_is_at_most_the_rate(values, rate):
    calibration, scores = np.sort(values) / 8, np.arange(17) / 16
    plain = [(1 + sum(calibration <= s)) / (len(values) + 1) for s in scores]
    np.testing.assert_array_equal(conformal_p_values(calibration, scores), plain)
    flagged = -scores > threshold(-calibration, rate)
    np.testing.assert_array_equal(flagged, np.array(plain) <= rate)


@given(RATES)
def test_one_row_fewer_than_needed_sets_no_threshold(rate):
    needed = rows_needed(rate)
    assert 1 / (needed + 1) <= rate
    assert threshold(np.zeros(needed), rate) == 0
    assert threshold(np.zeros(needed - 1), rate) == np.inf


def test_automatic_share():
    assert automatic_share(1000, 0.05) == 0.25
    assert automatic_share(2500, 0.001) * 2500 == pytest.approx(999)
    assert automatic_share(10**6, 0.05) * 10**6 == pytest.approx(8000)


@given(
    st.lists(st.tuples(*[st.integers(0, n) for n in (15, 3, 8)]), min_size=1),
    st.booleans(),
    st.floats(0.01, 0.99),
)
def test_split_parts_share_no_row_or_group_and_train_every_class(rows, grouped, share):
    copies, classes, groups = np.array(rows).T
    train, held = hold_out(
        len(rows),
        share,
        np.random.default_rng(0),
        classes=classes,
        groups=groups if grouped else None,
        copies=copies,
    )
    assert set(classes[train]) == set(classes)
    assert len(set(copies[held])) == len(held)
    assert set(copies[held]) == set(copies) - set(copies[train])
    assert not (grouped and set(groups[train]) & set(groups[held]))


def test_without_a_generator_the_last_groups_are_held_out():
    train, held = hold_out(12, 0.25, None, groups=runs_of_rows(12, 4))
    assert (train.tolist(), held.tolist()) == ([*range(9)], [9, 10, 11])
