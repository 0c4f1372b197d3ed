"""Which rows of a labelled table train a detector, and which calibrate it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from sklearn_advnids._calibration import (
    Indices,
    automatic_share,
    even_out,
    first_copies,
    hold_out,
    number_groups,
)
from sklearn_advnids._table._rows import duplicate_groups
from sklearn_advnids.ood._packets import bulk_transfers, holds_payloads, presumed_flows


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
            share = automatic_share(copies.max() + 1, rate)
        train, held = hold_out(
            len(classes), share, rng, classes=classes, groups=flows, copies=copies
        )
        if flows is not None:
            held = even_out(held, flows, rng)
        else:
            flows = presumed_flows(classes)
            if holds_payloads(X):
                held = even_out(held, bulk_transfers(X, classes), rng)
        return cls(rng.permutation(train), rng.permutation(held), copies, flows)

    def distinct(self) -> Indices:
        """Return one copy of each training row."""
        return first_copies(self.train, self.copies)

    def repeated(self, min_flows: int) -> Indices:
        """Return one copy of each training row that recurs in so many flows."""
        by_copy = pd.Series(self.flows[self.train]).groupby(self.copies[self.train])
        is_common = by_copy.transform("nunique").to_numpy() >= min_flows
        return first_copies(self.train[is_common], self.copies)


def in_turn(rows: Indices, classes: Indices, most: int) -> Indices:
    """Return at most so many of ``rows``, in order, taking from each class in turn."""
    turns = pd.Series(rows).groupby(classes[rows]).cumcount().to_numpy()
    return rows[np.sort(turns.argsort(kind="stable")[:most])]
