"""A compiled dissector that finds the payload in each captured frame.

Every read is checked against the end of its frame, and every step moves forward.
"""

from typing import Any

import numpy as np

from sklearn_advnids.datasets._records import LINK, START, STOP
from sklearn_advnids.stream._jit import inline, kernel

# The columns of a packet's description.
OUTCOME, PAYLOAD_START, PAYLOAD_STOP, PROTOCOL, SOURCE_PORT, DESTINATION_PORT = range(6)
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


@inline
def _byte(data: Any, at: int) -> Any:
    return np.int64(data[at])


@inline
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
def _ip_layer(
    data: Any, at: int, stop: int, addresses: Any
) -> tuple[int, int, int, bool]:
    """Step over an IP header and its extensions, and note its addresses.

    Returns the protocol, its bounds, and whether this is a later fragment.
    """
    version = _byte(data, at) >> 4 if at + 20 <= stop else 0
    if version == 4:
        size, first, header = 4, at + 12, (_byte(data, at) & 15) * 4
        protocol, length = _byte(data, at + 9), _short(data, at + 2)
        later = _short(data, at + 6) & 0x1FFF != 0
    elif version == 6 and at + 40 <= stop:
        size, first, header = 16, at + 8, 40
        protocol, length = _byte(data, at + 6), _short(data, at + 4)
        length, later = length + 40 if length else 0, False
    else:
        return _BROKEN, at, stop, False
    for side in range(2):
        addresses[side, 0] = version
        for step in range(16):
            addresses[side, 1 + step] = (
                data[first + side * size + step] if step < size else 0
            )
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
def _transport_layer(data: Any, at: int, stop: int, protocol: int, packet: Any) -> int:
    """Note the ports and the bounds of the payload; return the outcome."""
    if at + (20 if protocol == _TCP else 8) > stop:
        return _MALFORMED
    header = 8
    if protocol in (_TCP, _UDP):
        packet[SOURCE_PORT] = _short(data, at)
        packet[DESTINATION_PORT] = _short(data, at + 2)
    if protocol == _TCP:
        header = (_byte(data, at + 12) >> 4) * 4
        if header < 20:
            return _MALFORMED
    elif protocol == _UDP and _short(data, at + 4):  # zero in a jumbogram
        stop = min(stop, at + _short(data, at + 4))
    packet[PAYLOAD_START], packet[PAYLOAD_STOP] = at + header, stop
    return FOUND if at + header < stop else EMPTY if at + header == stop else _MALFORMED


@kernel
def _dissect(
    data: Any, at: int, stop: int, link: int, packet: Any, addresses: Any
) -> int:
    layer, at = _link_layer(data, at, stop, link)
    if layer == _UNKNOWN:
        return OTHER_LINK
    while True:  # once more for each tunnel
        layer, at = _network_layer(data, at, stop, layer)
        if layer < 0:
            return _NOT_IP if layer == _UNKNOWN else _MALFORMED
        protocol, at, stop, later = _ip_layer(data, at, stop, addresses)
        packet[PROTOCOL] = protocol
        if protocol == _BROKEN:
            return _MALFORMED
        if protocol in (_TCP, _UDP, _ICMP, _ICMPV6):
            if not later:
                return _transport_layer(data, at, stop, protocol, packet)
            packet[PAYLOAD_START], packet[PAYLOAD_STOP] = at, stop
            return FRAGMENT if at < stop else EMPTY
        if later or protocol not in (_IP_IN_IP, _IPV6_IN_IP, _GRE):
            return _OTHER_PROTOCOL
        layer = _ANY_IP
        if protocol == _GRE:
            if at + 4 > stop:
                return _MALFORMED
            flags, layer = _byte(data, at), _short(data, at + 2)
            # A checksum, a key and a sequence number each add four bytes.
            at += 4 * (1 + (flags >> 7) + (flags >> 5 & 1) + (flags >> 4 & 1))


@kernel
def dissect(data: Any, frames: Any) -> tuple[Any, Any]:
    """Return each frame's description, and its source and destination addresses."""
    packets = np.full((len(frames), 6), -1, np.int32)
    addresses = np.empty((len(frames), 2, ADDRESS_SIZE), np.uint8)
    for row in range(len(frames)):
        start, stop, link = frames[row, START], frames[row, STOP], frames[row, LINK]
        packets[row, OUTCOME] = _dissect(
            data, start, stop, link, packets[row], addresses[row]
        )
    return packets, addresses


@kernel
def copy_runs(source: Any, starts: Any, lengths: Any, target: Any, places: Any) -> None:
    """Copy runs of bytes from ``starts`` in the source to ``places`` in the target."""
    for row in range(len(starts)):
        run = source[starts[row] : starts[row] + lengths[row]]
        room = target[places[row] : places[row] + lengths[row]]
        for step in range(min(len(run), len(room))):
            room[step] = run[step]
