"""Flows and their hosts, as the arrays that the detector works on."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from ipaddress import ip_network
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._saving import Part
from sklearn_advnids._table._columns import column_names
from sklearn_advnids._vocabulary import plain_name
from sklearn_advnids.incidents._groups import Array, group, key_of, text_keys
from sklearn_advnids.stream._times import check_seconds, read_times

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR
PRIVATE = (
    *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16"),
    *("fc00::/7", "fe80::/10"),
)
_TEXT = ("source", "destination", "protocol")
_NUMBERS = (
    *("destination_port", "duration", "source_packets", "destination_packets"),
    *("source_bytes", "destination_bytes"),
)
_IPV4 = bytes(10) + b"\xff\xff"  # the IPv6 prefix under which IPv4 is mapped
_HEADERS = 80  # bytes; a TCP packet no larger carries next to nothing


def _packed(name: str) -> bytes:
    """Return an address as 16 bytes, which are zeros if the name is no IP address."""
    with suppress(OSError, ValueError):
        if ":" in name:
            return socket.inet_pton(socket.AF_INET6, name)
        return _IPV4 + socket.inet_pton(socket.AF_INET, name)
    return bytes(16)


class Hosts:
    """The distinct addresses of some flows."""

    def __init__(self, names: Array) -> None:
        self.names = names
        packed = b"".join(map(_packed, names.tolist()))
        self.high, self.low = np.frombuffer(packed, ">u8").reshape(-1, 2).T.astype("u8")
        self.keys = key_of(self.high, self.low)
        is_name = (self.high | self.low) == 0
        self.keys[is_name] = text_keys(names[is_name])

    def within(self, networks: Sequence[str]) -> Array:
        """Mark the addresses in any of these networks, or with one of these names."""
        found = np.zeros(len(self.names), bool)
        for text in networks:
            try:
                network = ip_network(text, strict=False)
            except ValueError:
                found |= np.char.lower(self.names) == text
                continue
            first, last = (
                np.frombuffer(_packed(str(network[end])), ">u8") for end in (0, -1)
            )
            found |= (
                (first[0] <= self.high)
                & (self.high <= last[0])
                & (first[1] <= self.low)
                & (self.low <= last[1])
            )
        return found

    def are_many(self) -> Array:
        """Mark multicast addresses, and the broadcast addresses of private networks."""
        ends_in_255 = (self.high == 0) & (self.low & np.uint64(255) == 255)
        groups = self.within(["224.0.0.0/4", "255.255.255.255", "ff00::/8"])
        return groups | ends_in_255 & self.within(PRIVATE)


@dataclass
class Flows(Part, saved_as="incident_flows"):
    """Flows, with an entry for each in every array but the first two."""

    addresses: Array  # the text that ``source`` and ``destination`` point into
    protocols: Array  # the text that ``protocol`` points into
    source: Array
    destination: Array
    protocol: Array
    port: Array
    time: Array  # of the start, in nanoseconds
    duration: Array
    sent: Array  # bytes
    received: Array
    is_probe: Array  # a short attempt that got no data back

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Array) -> "Flows":
        if rows.dtype != bool and np.array_equal(rows, np.arange(len(self))):
            return self  # a copy would double the memory that one day's log takes
        names = (field.name for field in fields(self)[2:])
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def followed_by(self, later: "Flows") -> "Flows":
        """Join two sets of flows, and keep only the addresses that they use."""
        joined = {
            name: np.concatenate([mine, getattr(later, name)])
            for name, mine in vars(self).items()
        }
        for texts, users in ("addresses", _TEXT[:2]), ("protocols", _TEXT[2:]):
            is_used = np.zeros(len(joined[texts]), bool)
            for name in users:
                joined[name][len(self) :] += len(getattr(self, texts))
                is_used[joined[name]] = True
            codes = np.zeros(len(is_used), np.int32)
            codes[is_used], distinct = pd.factorize(joined[texts][is_used])
            joined |= {name: codes[joined[name]] for name in users}
            joined[texts] = distinct.astype(str)
        return Flows(**joined)


def read_flow_table(X: Any) -> tuple[Flows, Any]:
    """Return the flows of a user's frame, and the dtype in which it gives times."""
    columns = _find_columns(X)
    time, is_dated = read_times(columns["time"].array)
    if not is_dated and len(time):
        check_seconds(np.median(time))
        time = (time * 1e6).round().astype(np.int64) * 1000
    (source, sources), (destination, destinations), (protocol, protocols) = (
        _read_text(columns[name], name) for name in _TEXT
    )
    codes, addresses = pd.factorize(np.concatenate([sources, destinations]))
    protocols = np.char.lower(protocols.astype(str))
    port, duration, out, back, sent, received = (
        _read_numbers(columns[name], name) for name in _NUMBERS
    )
    is_tcp = np.isin(protocols, ["tcp", "6"])[protocol]
    is_bare = is_tcp & (sent <= _HEADERS * out.clip(1))  # some sensors count only bytes
    is_bare &= received <= _HEADERS * back.clip(1)
    flows = Flows(
        addresses=addresses.astype(str),
        protocols=protocols,
        source=codes[: len(sources)].astype(np.int32)[source],
        destination=codes[len(sources) :].astype(np.int32)[destination],
        protocol=protocol.astype(np.int16),
        port=port.clip(max=65_535).astype(np.uint16),
        time=time,
        duration=duration,
        sent=sent,
        received=received,
        is_probe=(out <= 8) & ((received == 0) | is_bare),
    )
    return flows, columns["time"].dtype if is_dated else np.dtype(float)


def as_times(nanoseconds: pd.Series, time_type: Any) -> pd.Series:
    """Return times in the type that ``read_flow_table`` found."""
    if time_type.kind == "f":
        return nanoseconds / SECOND
    times = nanoseconds.astype("m8[ns]" if time_type.kind == "m" else "M8[ns]")
    zone = getattr(time_type, "tz", None)
    return times if zone is None else times.dt.tz_localize("UTC").dt.tz_convert(zone)


def _find_columns(X: Any) -> dict[str, pd.Series]:
    names = {plain_name(name): name for name in column_names(X) or ()}
    needed = (*_TEXT, "time", *_NUMBERS)
    if missing := [name for name in needed if plain_name(name) not in names]:
        raise ValueError(
            f"X lacks the columns {missing}. It must be a DataFrame of the common "
            "features with source, destination and time: after flows = read_flows("
            'path, features="common"), pass flows.data.join(flows.edges).'
        )
    given = [names[plain_name(name)] for name in needed]
    if not isinstance(X, pd.DataFrame):
        table = nw.from_native(X).select(given).to_arrow()
        # Older releases of pyarrow convert no categories with unsigned codes.
        codes = pa.dictionary(pa.int32(), pa.large_string())
        types = [
            f.with_type(codes) if f.type.id == codes.id else f for f in table.schema
        ]
        X = table.cast(pa.schema(types)).to_pandas(strings_to_categorical=True)
    return {name: X[theirs] for name, theirs in zip(needed, given, strict=True)}


def _read_text(column: pd.Series, name: str) -> tuple[Array, Array]:
    """Return each row's position among the distinct texts, and those texts."""
    codes, distinct = pd.factorize(column)
    texts = distinct.astype(str).to_numpy(object)
    if (is_missing := codes < 0).any():
        if name != "protocol":
            raise ValueError(
                f"The column {name!r} lacks an address in {is_missing.sum():,} rows, "
                f"first in row {is_missing.argmax()}. Drop those rows."
            )
        codes[is_missing], texts = len(texts), np.append(texts, "unknown")
    return codes.astype(np.int32), texts


def _read_numbers(column: pd.Series, name: str) -> Array:
    """Return a column of numbers, with zero for a missing one."""
    try:
        values = column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The column {name!r} must hold numbers: {error}") from error
    is_valid = (values >= 0) & (values < np.inf)
    if len(values) > 1000 and not is_valid.any() and "packets" not in name:
        raise ValueError(f"The column {name!r} has no number in any row.")
    return values if is_valid.all() else np.where(is_valid, values, 0)


def check_networks(networks: Sequence[Any], parameter: str) -> list[str]:
    """Return networks as text, or raise an error that names ``parameter``."""
    texts = [networks] if isinstance(networks, str) else networks
    try:
        return [str(ip_network(str(text).strip(), strict=False)) for text in texts]
    except ValueError as error:
        raise ValueError(f"In {parameter}, {error}.") from error


def default_networks(flows: Flows, hosts: Hosts) -> list[str]:
    """Return the private ranges, and the address of a public host whose log this is."""
    is_private = hosts.within(PRIVATE)
    is_public = ~is_private[flows.source] & ~is_private[flows.destination]
    if 2 * is_public.sum() > len(flows):
        # Pairs of hosts are counted, since a scanner may be in nearly all the flows.
        rows = group(key_of(flows.source, 0, flows.destination)).first
        rows = rows[is_public[rows]]
        counts = np.bincount(np.append(flows.source[rows], flows.destination[rows]))
        if counts.max() >= 0.8 * len(rows):
            return [*PRIVATE, str(flows.addresses[counts.argmax()])]
        warn(
            f"{is_public.mean():.0%} of the flows have no private address, so they all "
            "count as leaving the site. Set local_networks to the site's own ranges."
        )
    return list(PRIVATE)
