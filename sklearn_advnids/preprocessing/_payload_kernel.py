"""The compiled loop of PayloadVectorizer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._estimator._jit import kernel

Array = NDArray[Any]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # the multiplier of Fibonacci hashing


@kernel
def vectorize(
    X: Array, n_header: int, sizes: Array, n_buckets: int, n_raw: int, out: Array
) -> None:
    """Fill the zeroed ``out``: length, header nibbles, n-grams of each size, bytes."""
    for index in range(len(X)):
        payload, features = X[index], out[index]
        length = len(payload)
        while length and not payload[length - 1]:
            length -= 1
        features[0] = np.log1p(length) / np.log1p(len(payload))

        for position in range(min(n_header, length)):
            features[1 + 32 * position + (payload[position] >> 4)] = 1
            features[17 + 32 * position + (payload[position] & 15)] = 1

        start = 1 + 32 * n_header
        for size in sizes:
            counts = features[start : start + (256 if size == 1 else n_buckets)]
            start += len(counts)
            mask = ~np.uint64(0) >> np.uint64(64 - 8 * size)
            gram = np.uint64(0)
            for position in range(length):
                gram = (gram << np.uint64(8) | np.uint64(payload[position])) & mask
                if size == 1:
                    counts[gram] += 1
                elif position >= size - 1:
                    hashed = gram * _GOLDEN >> np.uint64(32)
                    counts[hashed * np.uint64(n_buckets) >> np.uint64(32)] += 1
            share = np.float32(1 / max(length - size + 1, 1))
            for bucket in range(len(counts)):
                counts[bucket] = min(np.sqrt(counts[bucket] * share), np.float32(1))

        raw = features[start:]
        for position in range(min(n_raw, length)):
            raw[position] = np.float32(payload[position]) / np.float32(255)
