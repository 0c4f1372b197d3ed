"""The compiled hash of address text."""

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids.stream._jit import kernel


@kernel
def hash_texts(
    characters: NDArray[np.uint32], lengths: NDArray[np.int64], empty: int
) -> NDArray[np.int64]:
    """Key texts laid end to end: a decimal int64 by its value, others by a hash."""
    keys = np.full(len(lengths), empty)
    ends = lengths.cumsum()
    for index in np.flatnonzero(lengths):
        text = characters[ends[index] - lengths[index] : ends[index]]
        negative = text[0] == ord("-")
        digits = text[int(negative) :]
        decimal = 0 < len(digits) <= 19 and (digits[0] != ord("0") or len(text) == 1)
        number = np.uint64(0)
        for digit in digits:
            decimal = decimal and ord("0") <= digit <= ord("9")
            if not decimal:
                break
            number = number * np.uint64(10) + np.uint64(digit - ord("0"))
        if decimal and np.int64(number) >= 0:
            keys[index] = -np.int64(number) if negative else np.int64(number)
            continue
        word = np.uint64(0xCBF29CE484222325)
        for character in text:
            word = (word ^ np.uint64(character)) * np.uint64(0x9E3779B97F4A7C15)
            word ^= word >> np.uint64(32)
        keys[index] = np.int64(word)
    return keys
