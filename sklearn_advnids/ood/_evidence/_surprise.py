"""One scale for every kind of evidence."""

import numpy as np

from sklearn_advnids.ood._evidence._base import Array

_NEGLIGIBLE = 1e-4


def surprise(
    values: Array, known: Array, tail_power: float, leave_one_out: bool = False
) -> Array:
    """Return minus the log of the chance that a known row's evidence is as large.

    Both have a column for each kind of evidence, and ``known`` is sorted. The chance is
    a rank, which goes on falling at ``tail_power`` beyond the largest known value.
    ``leave_one_out`` says that ``values`` are the known rows, each of which is then
    compared with the others.
    """
    n_known = len(known)
    n_below = np.column_stack(
        [
            column.searchsorted(new)
            for column, new in zip(known.T, values.T, strict=True)
        ]
    )
    rank = n_known - n_below + (not leave_one_out)
    # Left out, the largest is measured against the runner-up, which no other exceeds.
    largest = known[: n_known - leave_one_out].max(axis=0, initial=0)
    excess = np.log((values + _NEGLIGIBLE) / (largest + _NEGLIGIBLE)).clip(min=0)
    return np.log((n_known + 1) / rank) + tail_power * excess
