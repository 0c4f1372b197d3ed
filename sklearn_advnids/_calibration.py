"""What held-out scores say of a new one: split conformal ranks and p-values."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def threshold_rank(n_rows: int, alpha: float) -> int:
    """Return how many of the p-values that ``n_rows`` allow are at most ``alpha``.

    With probability at most ``alpha``, a new score is more extreme than the held-out
    score of that rank. Zero means that there are too few rows.
    """
    rank = round(alpha * (n_rows + 1))
    return rank if rank / (n_rows + 1) <= alpha else rank - 1


def rows_needed(alpha: float) -> int:
    """Return the fewest calibration rows with which a p-value can reach ``alpha``."""
    n_rows = max(math.floor(1 / alpha) - 1, 1)
    return n_rows if 1 / (n_rows + 1) <= alpha else n_rows + 1


def conformal_p_values(
    calibration: NDArray[Any], scores: NDArray[Any]
) -> NDArray[np.float64]:
    """Return the share of the sorted ``calibration`` scores that are as low as each.

    The row itself counts as one of them, and so does every tie.
    """
    return (calibration.searchsorted(scores, "right") + 1) / (len(calibration) + 1)
