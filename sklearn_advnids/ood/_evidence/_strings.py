"""Strings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids.ood._evidence._base import Array, Indices

_STEADY_STRINGS = 20  # added to a payload's strings, so that a few count for little


def count_strings(payloads: NDArray[np.uint8], codes: Indices) -> tuple[Any, Any]:
    """Return the sorted keys of each class's strings, and the rows that hold each."""
    from sklearn_advnids.ood._kernels import plain_strings

    keys, counts = np.unique(plain_strings(payloads, codes)[0], return_counts=True)
    # A last key above all others gives every search somewhere to end.
    return np.append(keys, np.iinfo(np.int64).max), np.append(counts, 0)


def rare_strings(
    payloads: NDArray[np.uint8], codes: Indices, known: Any, counts: Any
) -> Array:
    """Return about the share of each payload's strings that are new to its class."""
    from sklearn_advnids.ood._kernels import plain_strings

    keys, rows = plain_strings(payloads, codes)
    places = known.searchsorted(keys)
    rarity = 1 / (1 + counts[places] * (known[places] == keys))
    n_strings = np.bincount(rows, minlength=len(payloads))
    return np.bincount(rows, rarity, len(payloads)) / (n_strings + _STEADY_STRINGS)
