"""The ends of packets or flows, as columns: addresses, ports and protocols."""

import socket
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sklearn_advnids.datasets._captures._packet import SIDES
from sklearn_advnids.datasets._tables._parts import Text
from sklearn_advnids.datasets._tables._values import to_ports

# The text of each half of an IPv4 address, from "0.0" to "255.255".
_OCTETS = (pa.array(octets).cast("string") for octets in np.divmod(np.r_[:65536], 256))
_HALVES = pc.binary_join_element_wise(*_OCTETS, ".")


def protocols(records: NDArray[Any], names: dict[int, str]) -> Text:
    """Give each protocol its name, or else its number."""
    codes, numbers = pd.factorize(records["protocol"])
    spelled = [names.get(number, str(number)) for number in numbers.tolist()]
    return Text(pa.array(spelled, pa.string()), codes)


def end_columns(records: NDArray[Any], ports: NDArray[Any]) -> dict[str, Any]:
    """Return addresses and ports as columns of a Part, for :func:`pop_ends` to spell.

    IPv4 stays a number meanwhile, since a flood has millions of them to merge.
    """
    columns: dict[str, Any] = {"ports": ports.copy()}
    rows = np.flatnonzero(records["version"] == 6)
    halves = np.stack([records["high"][rows], records["low"][rows]], -1).astype(">u8")
    for end, side in enumerate(SIDES):
        found, distinct = pd.factorize(halves.view("V16")[:, end, 0].astype(object))
        names = [socket.inet_ntop(socket.AF_INET6, packed) for packed in distinct]
        codes = np.full(len(records), len(names))
        codes[rows] = found
        columns[f"{side}_ipv6"] = Text(pa.array([*names, None], pa.string()), codes)
        columns[f"{side}_ipv4"] = records["low"][:, end].astype(np.uint32)
    return columns


def pop_ends(columns: dict[str, Any]) -> dict[str, Any]:
    """Take the address and the port of each side out of regrouped columns."""
    ends = {}
    for side, ports in zip(SIDES, columns.pop("ports").T, strict=True):
        ends[side] = _spell(columns.pop(f"{side}_ipv4"), columns.pop(f"{side}_ipv6"))
        ends[f"{side}_port"] = to_ports(ports)
    return ends


def _spell(numbers: NDArray[np.uint32], ipv6: pd.Categorical) -> pd.Categorical:
    is_ipv4, codes = ipv6.codes < 0, ipv6.codes.astype(np.int32)
    found, distinct = pd.factorize(numbers[is_ipv4])
    codes[is_ipv4] = found + len(ipv6.categories)
    halves = map(_HALVES.take, np.divmod(distinct, 1 << 16))
    ipv4 = pc.binary_join_element_wise(*halves, ".")
    names = pa.chunked_array([pa.array(ipv6.categories, pa.string()), ipv4])
    return pd.Categorical.from_codes(codes, names.to_pandas(), validate=False)
