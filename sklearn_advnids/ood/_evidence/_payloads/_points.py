"""Redacted payloads as points, between which distances make sense."""

from typing import Any

import numpy as np
import pandas as pd

from sklearn_advnids._estimator._wrappers import last_step, split_steps
from sklearn_advnids._table._columns import column_names, is_frame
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
    if hasattr(split_steps(rows.model)[1], "hidden_activations"):
        classifier, inputs = last_step(rows.model, _named_like(rows.X, redacted))
        views += map(_unit_rows, classifier.hidden_activations(inputs)[:1])
    points = to_points(views)
    return points, points[:, -views[-1].shape[1] :]


def _unit_rows(values: Array) -> Array:
    """Do as scikit-learn's ``normalize``, whose checks take longer than one row."""
    norms = np.sqrt(np.einsum("ij,ij->i", values, values))
    return values / np.where(norms, norms, 1)[:, None]


def _named_like(X: Any, values: Bytes) -> Any:
    """Give an array the column names of ``X``, which the classifier then expects."""
    if not is_frame(X):
        return values
    return pd.DataFrame(values, columns=column_names(X), copy=False)
