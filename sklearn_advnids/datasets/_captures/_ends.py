"""The addresses and protocols of packets or flows, as text."""

import socket
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sklearn_advnids.datasets._tables._parts import Text


def addresses(records: NDArray[Any], side: str) -> Text:
    """Spell out each distinct address of the source, or the destination, once."""
    is_ipv6 = records["version"] == 6
    high, low = records[f"{side}_high"], records[f"{side}_low"]
    codes = np.empty(len(records), np.intp)
    codes[~is_ipv6], distinct = pd.factorize(low[~is_ipv6])
    decimals = pa.array(np.arange(256)).cast(pa.string())
    octets = distinct.astype(">u4").view(np.uint8).reshape(-1, 4).T
    ipv4 = pc.binary_join_element_wise(*map(decimals.take, octets), ".")
    packed = np.stack([high[is_ipv6], low[is_ipv6]], axis=1).astype(">u8").view("V16")
    distinct, inverse = np.unique(packed.ravel(), return_inverse=True)
    codes[is_ipv6] = inverse + len(ipv4)
    ipv6 = [socket.inet_ntop(socket.AF_INET6, one) for one in distinct.tolist()]
    return Text(pa.concat_arrays([ipv4, pa.array(ipv6, pa.string())]), codes)


def protocols(records: NDArray[Any], names: dict[int, str]) -> Text:
    """Give each protocol its name, or else its number."""
    spelled = [names.get(number, str(number)) for number in range(256)]
    return Text(pa.array(spelled), records["protocol"])
