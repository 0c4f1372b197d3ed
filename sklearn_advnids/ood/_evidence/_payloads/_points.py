"""Redacted payloads as points, between which distances make sense."""

import numpy as np

from sklearn_advnids.ood._evidence._base import Array, Indices, Points, Rows
from sklearn_advnids.ood._evidence._neighbors import to_points
from sklearn_advnids.ood._evidence._payloads._base import Bytes
from sklearn_advnids.ood._evidence._payloads._redaction import RARE_BINARY, RARE_TEXT

# Byte values share bins, which halves the time to search. Each filler has its own.
_N_BINS = 63
_BINS = np.arange(256, dtype=np.uint8) % (_N_BINS - 2)
_BINS[[RARE_TEXT, RARE_BINARY]] = _N_BINS - 2, _N_BINS - 1


def byte_frequencies(payloads: Bytes, lengths: Indices, bins: Bytes) -> Array:
    """Return the square root of the share of each row's bytes that is in each bin."""
    from sklearn_advnids.ood._evidence._payloads._kernels import count_bytes

    counts = np.zeros((len(payloads), bins.max() + 1), dtype=np.int32)
    count_bytes(payloads, lengths, bins, counts)
    return np.sqrt(counts / np.maximum(lengths, 1)[:, None])


def payload_points(
    redacted: Bytes, lengths: Indices, rows: Rows
) -> tuple[Points, Points]:
    """Return byte frequencies joined to any first hidden layer, and the last part."""
    views = [byte_frequencies(redacted, lengths, _BINS)]
    if (hidden := rows.with_values(redacted).hidden) is not None:
        views.append(hidden)
    points = to_points(views)
    return points, points[:, -views[-1].shape[1] :]
