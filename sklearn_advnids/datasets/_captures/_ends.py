"""The addresses and protocols of packets or flows, as text."""

import socket
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sklearn_advnids.datasets._tables._parts import Text

SIDES = ("source", "destination")

# The values of an octet in the order of their text, and each value's rank among them.
_OCTETS = sorted(range(256), key=str)
_RANKS = np.argsort(_OCTETS).astype(np.uint8)

# To check that categories are distinct, pandas makes and keeps a Python string of each.
_unchecked_dtype = getattr(pd.CategoricalDtype, "_from_fastpath", pd.CategoricalDtype)


def protocols(records: NDArray[Any], names: dict[int, str]) -> Text:
    """Give each protocol its name, or else its number."""
    codes, numbers = pd.factorize(records["protocol"])
    spelled = [names.get(number, str(number)) for number in numbers.tolist()]
    return Text(pa.array(spelled, pa.string()), codes)


def _ipv6_text(high: NDArray[Any], low: NDArray[Any], is_ipv6: NDArray[Any]) -> Text:
    if not is_ipv6.any():
        return Text(pa.nulls(1, pa.string()), np.zeros(len(is_ipv6), np.uint8))
    packed = np.stack([high[is_ipv6], low[is_ipv6]], axis=1).astype(">u8")
    buffers = [None, pa.py_buffer(packed)]
    coded = pa.Array.from_buffers(
        pa.binary(16), len(packed), buffers
    ).dictionary_encode()
    names = [
        socket.inet_ntop(socket.AF_INET6, one) for one in coded.dictionary.tolist()
    ]
    codes = np.full(len(is_ipv6), len(names))
    codes[is_ipv6] = coded.indices
    return Text(pa.array([*names, None], pa.string()), codes)


def address_columns(records: NDArray[Any]) -> dict[str, Any]:
    """Return the addresses as columns of a Part, for :func:`pop_addresses` to spell.

    IPv4 stays a number meanwhile, since a flood has millions of them to merge and sort.
    """
    columns: dict[str, Any] = {}
    for side in SIDES:
        high, low = records[f"{side}_high"], records[f"{side}_low"]
        octets = low.astype(np.uint32).view(np.uint8)
        columns[f"{side}_ipv4"] = _RANKS.take(octets).view(np.uint32)
        columns[f"{side}_ipv6"] = _ipv6_text(high, low, records["version"] == 6)
    return columns


def _ipv4_text(ranked: NDArray[np.uint32]) -> tuple[NDArray[np.int32], pa.Array]:
    """Return codes and sorted names for addresses whose octets are given by rank."""
    # With its row beside each address, a plain sort does, which is faster than argsort.
    pairs = np.empty((len(ranked), 2), "<u4")
    pairs[:, 0], pairs[:, 1] = np.arange(len(ranked), dtype=np.uint32), ranked
    pairs.view("<u8").ravel().sort()
    rows, ordered = pairs.T
    is_first = np.ones(len(ranked), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    codes = np.empty(len(ranked), np.int32)
    codes[rows] = np.cumsum(is_first, dtype=np.int32) - 1
    octets = ordered[is_first].astype(">u4").view(np.uint8).reshape(-1, 4).T
    decimals = pa.array(map(str, _OCTETS), pa.string())
    return codes, pc.binary_join_element_wise(*map(decimals.take, octets), ".")


def pop_addresses(columns: dict[str, Any], side: str) -> pd.Categorical:
    """Take one side's addresses out of regrouped columns, with sorted categories."""
    ranked, ipv6 = columns.pop(f"{side}_ipv4"), columns.pop(f"{side}_ipv6")
    if ipv6.categories.empty:
        codes, names = _ipv4_text(ranked)
    else:
        is_ipv4, codes = ipv6.codes < 0, ipv6.codes.astype(np.int32)
        ipv4_codes, names = _ipv4_text(ranked[is_ipv4])
        codes[is_ipv4] = ipv4_codes + len(ipv6.categories)
        names = pa.concat_arrays([pa.array(ipv6.categories, pa.string()), names])
        order = np.asarray(pc.sort_indices(names))
        codes, names = np.argsort(order)[codes], names.take(order)
    dtype = _unchecked_dtype(pd.Index(names.to_pandas()), ordered=False)
    return pd.Categorical.from_codes(codes, dtype=dtype)
