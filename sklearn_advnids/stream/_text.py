"""The compiled hash of address text."""

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._estimator._jit import kernel


@kernel
def hash_texts(
    text: NDArray[np.uint8], offsets: NDArray[np.int64], empty: int
) -> NDArray[np.int64]:
    """Key texts laid end to end: a decimal int64 by its value, others by a hash."""

    def byte(at: int, offset: int) -> np.uint64:
        return np.uint64(text[np.uint64(at) + np.uint64(offset)])

    def absorb(word: np.uint64, at: int, size: int) -> np.uint64:
        chunk = np.uint64(0)
        for offset in range(size):  # eight of these compile to a single load
            chunk |= byte(at, offset) << np.uint64(8 * offset)
        word = (word ^ chunk) * np.uint64(0x9E3779B97F4A7C15)
        word = (word ^ word >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
        return word ^ word >> np.uint64(32)

    zero, ten = np.uint64(ord("0")), np.uint64(10)
    keys = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(keys)):
        start, end = offsets[row], offsets[row + 1]
        if start == end:
            keys[row] = empty
            continue
        first = at = start + (byte(start, 0) == np.uint64(ord("-")))
        number = np.uint64(0)
        while at < end and byte(at, 0) - zero < ten:
            number = number * ten + byte(at, 0) - zero
            at += 1
        fits = at == end and 0 < end - first <= 19 and np.int64(number) >= 0
        if fits and (byte(first, 0) != zero or end - start == 1):
            keys[row] = np.int64(number) if first == start else -np.int64(number)
            continue
        word = np.uint64(end - start) * np.uint64(0xCBF29CE484222325)
        at = start
        while at < end - 8:
            word = absorb(word, at, 8)
            at += 8
        if at == start:
            keys[row] = absorb(word, start, end - start)
        else:
            keys[row] = absorb(word, end - 8, 8)
    return keys
