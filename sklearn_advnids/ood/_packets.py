"""What can be told from a table of packets: that it is one, and which share a flow."""

from typing import Any

import numpy as np
import pandas as pd

from sklearn_advnids._calibration import Indices
from sklearn_advnids._table._rows import duplicate_groups

_MIN_PAYLOAD_BYTES = 32
_MAX_FLOW_COLUMNS = 200  # no sensor measures so many
_N_RUNS = 16
_OPAQUE = 0.3  # ciphertext has half of its bytes from 128 up, and text has none


def holds_payloads(X: Any) -> bool:
    """Tell whether a table is wide, and of bytes that are more than small counts."""
    values = _wide_numbers(X)
    return bool(
        values is not None
        and values.min() >= 0
        and 32 <= values.max() <= 255
        and (values.dtype.kind != "f" or (values == values.round()).all())
    )


def may_encode_payloads(X: Any) -> bool:
    """Tell whether a table holds payloads, or looks like scaled or vectorized ones."""
    values = _wide_numbers(X)
    if values is None or not np.isfinite(values).all():
        return False
    is_scaled = values.min() >= 0 and values.max() <= 1
    return is_scaled or values.shape[1] > _MAX_FLOW_COLUMNS or holds_payloads(values)


def _wide_numbers(X: Any) -> Any:
    if X.shape[1] < _MIN_PAYLOAD_BYTES or np.asarray(X[:1]).dtype.kind not in "iuf":
        return None
    return np.asarray(X)


def presumed_flows(classes: Indices) -> Indices:
    """Return runs of consecutive rows, which stand in for flows that were not given.

    A run is a 32nd to a 16th of the stretch over which its rows' class occurs, so a
    table that is sorted by class has many in each. Runs of one length are aligned, so
    that classes which are mixed share theirs.
    """
    rows = np.arange(len(classes))
    by_class = pd.Series(rows).groupby(classes)
    spans = (by_class.transform("max") - by_class.transform("min") + 1).to_numpy()
    lengths = 2 ** np.log2(np.maximum(spans / _N_RUNS, 1)).astype(np.intp)
    return rows - rows % lengths


def bulk_transfers(payloads: Any, classes: Indices) -> Indices:
    """Return groups of the opaque payloads of one class and length; others are alone.

    The packets of a download or a flood share no bytes, yet are as good as copies.
    """
    values = np.asarray(payloads)
    lengths = values.shape[1] - (values[:, ::-1] != 0).argmax(axis=1)
    is_opaque = ((values >= 128) & (values < 255)).sum(axis=1) > _OPAQUE * lengths
    others = np.where(is_opaque, -1, np.arange(len(values)))
    return duplicate_groups(np.column_stack([classes, lengths, others]))
