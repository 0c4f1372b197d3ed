"""A compiled dissector that finds the payload in each captured frame.

Every read is checked against the end of its frame, and every step moves forward.
"""

from typing import Any

import numpy as np

from sklearn_advnids._estimator._jit import kernel
from sklearn_advnids.datasets._captures._records import LINK, START, STOP

# The columns of a packet's description.
OUTCOME, PROTOCOL, _IP_START, PAYLOAD_START, PAYLOAD_STOP = range(5)
SOURCE_PORT, DESTINATION_PORT = 5, 6
ADDRESS_SIZE = 17  # the IP version, then the address

OUTCOMES = (
    "found",
    "later fragment",
    "no payload",
    "not IP",
    "not TCP, UDP or ICMP",
    "unsupported link type",
    "malformed or snapped header",
)
FOUND, FRAGMENT, EMPTY, _NOT_IP, _OTHER_PROTOCOL, OTHER_LINK, _MALFORMED = range(7)

# A layer is named by its EtherType or, inside IP, by its protocol number.
_IPV4, _IPV6, _ETHERNET, _PPPOE = 0x0800, 0x86DD, 0x6558, 0x8864
_VLANS, _MPLS = (0x8100, 0x88A8, 0x9100), (0x8847, 0x8848)
_ANY_IP, _UNKNOWN, _BROKEN = -1, -2, -3
_ICMP, _IP_IN_IP, _TCP, _UDP, _IPV6_IN_IP, _GRE, _ICMPV6 = 1, 4, 6, 17, 41, 47, 58
_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _OPTIONS = 0, 43, 44, 51, 60


@kernel
def _byte(data: Any, at: int) -> Any:
    return np.int64(data[at])


@kernel
def _short(data: Any, at: int) -> Any:
    return _byte(data, at) << 8 | _byte(data, at + 1)


@kernel
def _link_layer(data: Any, at: int, stop: int, link: int) -> tuple[int, int]:
    """Return the first layer after a link type's own header, and where it starts."""
    if link == 1:
        return _ETHERNET, at
    if link in (12, 14, 101, 228, 229):  # raw IP
        return _ANY_IP, at
    if link in (0, 108):  # loopback, whose family numbers vary by system
        return _ANY_IP, at + 4
    if link == 113:  # Linux cooked
        return (_short(data, at + 14) if at + 16 <= stop else _BROKEN), at + 16
    if link == 276:  # Linux cooked, version 2
        return (_short(data, at) if at + 20 <= stop else _BROKEN), at + 20
    return _UNKNOWN, at


@kernel
def _network_layer(data: Any, at: int, stop: int, layer: int) -> tuple[int, int]:
    """Step over everything that comes before an IP header."""
    while layer not in (_IPV4, _IPV6, _UNKNOWN):
        if layer == _BROKEN or at + 8 > stop:
            return _BROKEN, at
        version = _byte(data, at) >> 4
        if layer == _ANY_IP:
            layer = _IPV4 if version == 4 else _IPV6 if version == 6 else _UNKNOWN
        elif layer == _ETHERNET:
            layer, at = (_short(data, at + 12) if at + 14 <= stop else _BROKEN), at + 14
        elif layer in _VLANS:
            layer, at = _short(data, at + 2), at + 4
        elif layer in _MPLS:
            last, at = _byte(data, at + 2) & 1, at + 4
            if last and _byte(data, at) >> 4 == 0:  # a pseudowire's control word
                layer, at = _ETHERNET, at + 4
            elif last:
                layer = _ANY_IP
        elif layer == _PPPOE:
            short = _byte(data, at + 6) & 1  # PPP may compress its protocol field
            carried = _byte(data, at + 6) if short else _short(data, at + 6)
            layer, at = _ANY_IP if carried in (0x21, 0x57) else _UNKNOWN, at + 8 - short
        elif layer <= 1500 and _short(data, at) == 0xAAAA:  # 802.3 with SNAP
            layer, at = _short(data, at + 6), at + 8
        else:
            layer = _UNKNOWN
    return layer, at


@kernel
def _ip_layer(data: Any, at: int, stop: int) -> tuple[int, int, int, bool]:
    """Step over an IP header and its extensions.

    Returns the protocol, its bounds, and whether this is a later fragment.
    """
    version = _byte(data, at) >> 4 if at + 20 <= stop else 0
    if version == 4:
        header, protocol = (_byte(data, at) & 15) * 4, _byte(data, at + 9)
        length, later = _short(data, at + 2), _short(data, at + 6) & 0x1FFF != 0
    elif version == 6 and at + 40 <= stop:
        header, protocol, length = 40, _byte(data, at + 6), _short(data, at + 4)
        length, later = length + 40 if length else 0, False
    else:
        return _BROKEN, at, stop, False
    # The length cuts off link padding. Segmentation offload leaves it at zero.
    stop = min(stop, at + length) if length else stop
    at += header
    extensions = (_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _OPTIONS)
    while not later and protocol in extensions:
        if at + 8 > stop:
            return _BROKEN, at, stop, False
        if protocol == _FRAGMENT:
            size, later = 8, _short(data, at + 2) >> 3 != 0
        elif protocol == _AUTHENTICATION:
            size = (_byte(data, at + 1) + 2) * 4
        else:
            size = (_byte(data, at + 1) + 1) * 8
        protocol, at = _byte(data, at), at + size
    return protocol if header >= 20 and at <= stop else _BROKEN, at, stop, later


@kernel
def _transport_layer(data: Any, at: int, stop: int, protocol: int) -> tuple[int, int]:
    """Return the outcome and where the payload starts.

    It runs to the end of the IP packet whatever UDP's length says, as in tshark.
    """
    header = 20 if protocol == _TCP else 8
    if at + header > stop or (protocol == _TCP and _byte(data, at + 12) >> 4 < 5):
        return _MALFORMED, at
    if protocol == _TCP:
        header = (_byte(data, at + 12) >> 4) * 4
    at += header
    return FOUND if at < stop else EMPTY if at == stop else _MALFORMED, at


@kernel
def _tunnel(data: Any, at: int, stop: int, protocol: int) -> tuple[int, int]:
    """Return the layer that a tunnel carries, and where it starts."""
    if protocol != _GRE:
        return _ANY_IP, at
    if at + 4 > stop:
        return _BROKEN, at
    flags = _byte(data, at)  # a checksum, a key and a sequence number take a word each
    n_words = 1 + (flags >> 7) + (flags >> 5 & 1) + (flags >> 4 & 1)
    return _short(data, at + 2), at + 4 * n_words


@kernel
def dissect(data: Any, frames: Any) -> Any:
    """Return a row that describes each frame; -1 stands for what it doesn't have."""
    packets = np.full((len(frames), 7), -1, np.int32)
    for row in range(len(frames)):
        stop = frames[row, STOP]
        layer, at = _link_layer(data, frames[row, START], stop, frames[row, LINK])
        outcome = OTHER_LINK if layer == _UNKNOWN else -1
        while outcome < 0:  # once more for each tunnel
            layer, at = _network_layer(data, at, stop, layer)
            if layer < 0:
                outcome = _NOT_IP if layer == _UNKNOWN else _MALFORMED
                break
            packets[row, _IP_START] = at
            protocol, at, stop, later = _ip_layer(data, at, stop)
            packets[row, PROTOCOL] = protocol
            if protocol in (_IP_IN_IP, _IPV6_IN_IP, _GRE) and not later:
                layer, at = _tunnel(data, at, stop, protocol)
            elif protocol not in (_TCP, _UDP, _ICMP, _ICMPV6):
                outcome = _MALFORMED if protocol == _BROKEN else _OTHER_PROTOCOL
            elif later:
                outcome = FRAGMENT if at < stop else EMPTY
            else:
                if protocol in (_TCP, _UDP) and at + 4 <= stop:
                    packets[row, SOURCE_PORT] = _short(data, at)
                    packets[row, DESTINATION_PORT] = _short(data, at + 2)
                outcome, at = _transport_layer(data, at, stop, protocol)
        packets[row, OUTCOME] = outcome
        packets[row, PAYLOAD_START], packets[row, PAYLOAD_STOP] = at, stop
    return packets


@kernel
def addresses(data: Any, packets: Any) -> Any:
    """Return the sources and the destinations of packets that have a payload."""
    both = np.zeros((2, len(packets), ADDRESS_SIZE), np.uint8)
    for row in range(len(packets)):
        at = packets[row, _IP_START]
        version = _byte(data, at) >> 4
        first, size = (at + 12, 4) if version == 4 else (at + 8, 16)
        for side in range(2):
            both[side, row, 0] = version
            for step in range(size):
                both[side, row, 1 + step] = data[first + side * size + step]
    return both


@kernel
def copy_runs(source: Any, starts: Any, lengths: Any, target: Any, places: Any) -> None:
    """Copy runs of bytes from ``starts`` in the source to ``places`` in the target."""
    for row in range(len(starts)):
        run = source[starts[row] : starts[row] + lengths[row]]
        room = target[places[row] : places[row] + lengths[row]]
        for step in range(min(len(run), len(room))):
            room[step] = run[step]
