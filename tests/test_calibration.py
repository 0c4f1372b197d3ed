from hypothesis import given
from hypothesis import strategies as st

from sklearn_advnids._calibration import rows_needed, threshold_rank

ALPHAS = st.floats(1e-3, 0.999) | st.integers(1, 999).map(lambda n: n / 1000)


@given(st.integers(0, 2000), ALPHAS)
def test_the_rank_counts_the_p_values_that_reach_alpha(n_rows, alpha):
    p_values = [rank / (n_rows + 1) for rank in range(1, n_rows + 1)]
    assert threshold_rank(n_rows, alpha) == sum(p <= alpha for p in p_values)


@given(ALPHAS)
def test_one_row_fewer_than_needed_sets_no_threshold(alpha):
    needed = rows_needed(alpha)
    assert threshold_rank(needed - 1, alpha) == 0 < threshold_rank(needed, alpha)
