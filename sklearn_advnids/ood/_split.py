"""Which rows of a labelled table train a detector, and which calibrate it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from sklearn_advnids import _calibration
from sklearn_advnids._calibration import even_out, first_copies, hold_out, number_groups
from sklearn_advnids._table._cells import Indices
from sklearn_advnids._table._rows import duplicate_groups

_BULK_BYTES = 512  # a bulk transfer or a flood puts at least so many in a packet
_MIN_PAYLOAD_BYTES = 32
_MAX_FLOW_COLUMNS = 200  # no sensor measures so many
_N_RUNS = 16


@dataclass
class Split:
    """The rows of a table in ``fit``, and how they belong together."""

    train: Indices  # shuffled, so that the rows which repeat most tend to come first
    held: Indices  # shuffled; none is a copy of a training row or of another
    copies: Indices  # for every row, a number that equal rows share
    flows: Indices  # for every row, its group, or else its run of consecutive rows

    @classmethod
    def draw(
        cls,
        X: Any,
        classes: Indices,
        groups: Any,
        share: Any,
        rate: float,
        rng: np.random.Generator,
    ) -> Self:
        """Hold out a ``share`` of the rows, or with ``"auto"`` what ``rate`` needs."""
        copies, flows = duplicate_groups(X), number_groups(groups, len(classes))
        if share == "auto":
            share = _calibration.automatic_share(copies.max() + 1, rate)
        train, held = hold_out(
            len(classes), share, rng, classes=classes, groups=flows, copies=copies
        )
        if flows is not None:
            held = even_out(held, flows, rng)
        else:
            flows = presumed_flows(classes)
        return cls(rng.permutation(train), rng.permutation(held), copies, flows)

    def distinct(self) -> Indices:
        """Return one copy of each training row."""
        return first_copies(self.train, self.copies)

    def repeated(self, min_flows: int) -> Indices:
        """Return one copy of each training row that recurs in so many flows."""
        by_copy = pd.Series(self.flows[self.train]).groupby(self.copies[self.train])
        is_common = by_copy.transform("nunique").to_numpy() >= min_flows
        return first_copies(self.train[is_common], self.copies)


def thin_by_length(X: Any, classes: Indices, rng: np.random.Generator) -> Indices:
    """Return rows as if long payloads of one class and length were one flow's."""
    lengths = X.shape[1] - (np.asarray(X)[:, ::-1] != 0).argmax(axis=1)
    rows, transfers = np.arange(len(classes)), classes * X.shape[1] + lengths
    is_long = lengths >= min(_BULK_BYTES, X.shape[1])  # the table may have cut it
    return even_out(rows, np.where(is_long, transfers, ~rows), rng)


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
