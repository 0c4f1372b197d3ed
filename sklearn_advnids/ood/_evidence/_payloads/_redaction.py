"""The strings that many flows hold. All else in a payload is blanked before it is used.

Whatever is learned from redacted payloads is then the same for any password, token or
name of the same length, unless that too occurs in many flows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids.ood._evidence._base import Indices
from sklearn_advnids.ood._evidence._payloads._base import Bytes

STRING_BYTES = 5
# The fillers are near the mean of the bytes that they replace, as a network reads them.
RARE_TEXT, RARE_BINARY = 96, 128
_SLOTS_PER_STRING = 8  # so that most searches end at their first slot


def scanned(lengths: Indices, most: int) -> Indices:
    """Return how many bytes of each row to read, with a zero that marks the end."""
    return np.minimum(lengths + 1, most)


def common_strings(
    payloads: Bytes, ends: Indices, flows: Indices, min_flows: int, n_bytes: int
) -> NDArray[np.uint32]:
    """Return a table of the hashes of the strings that ``min_flows`` flows hold."""
    from sklearn_advnids.ood._evidence._payloads._kernels import (
        fill_table,
        strings_by_flow,
    )

    keys = strings_by_flow(payloads, ends, flows, n_bytes)
    keys.sort()
    hashes = _distinct(keys) >> np.uint64(32)  # once for each flow that holds it
    later = hashes[min_flows - 1 :]
    common = _distinct(later[later == hashes[: len(later)]])
    table = np.zeros(2 ** (_SLOTS_PER_STRING * len(common)).bit_length(), np.uint32)
    fill_table(table, common)
    return table


def _distinct(ordered: NDArray[Any]) -> NDArray[Any]:
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
