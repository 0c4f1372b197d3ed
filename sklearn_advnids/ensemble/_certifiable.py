"""Which attacks a detector can certify at all within a false-alarm budget."""

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from sklearn_advnids._table._cells import Matrix
from sklearn_advnids._table._rows import duplicate_groups
from sklearn_advnids.adversarial._rules import Mask

_BENIGN_ROWS = 4096
_BLOCK_ROWS = 1024


def certifiable(
    attacks: Matrix,
    benign: Matrix,
    floored: Mask,
    rate: float,
    rng: np.random.Generator,
) -> Mask:
    """Mark the attacks that can imitate at most ``rate`` of the benign rows.

    ``attacks`` are at their worst case, so each can become any row that equals it in
    the fixed columns and is no lower in the ``floored`` ones. To certify it, a detector
    must alert on all of those rows.
    """
    benign = benign[rng.permutation(len(benign))[:_BENIGN_ROWS]]
    copies = duplicate_groups(attacks)
    distinct = attacks[~pd.Index(copies).duplicated()]
    fixed = np.where(floored, 0, np.vstack([benign, distinct]))
    benign_kinds, kinds = np.split(duplicate_groups(fixed), [len(benign)])

    imitated = np.zeros(len(distinct))
    for kind in np.flatnonzero(np.bincount(benign_kinds) > rate * len(benign)):
        rows, alike = np.flatnonzero(kinds == kind), benign[benign_kinds == kind]
        for block in gen_batches(len(rows), _BLOCK_ROWS) if len(rows) else ():
            within_reach = np.ones((len(rows[block]), len(alike)), dtype=bool)
            for column in np.flatnonzero(floored):
                within_reach &= distinct[rows[block], column, None] <= alike[:, column]
            imitated[rows[block]] = np.count_nonzero(within_reach, axis=1)
    return (imitated <= rate * len(benign))[copies]
