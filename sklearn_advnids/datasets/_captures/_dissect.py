"""A compiled dissector that describes the innermost IP packet of each frame.

Every read is checked against the end of its frame, and every step moves forward.
"""

from typing import Any

import numpy as np

from sklearn_advnids._estimator._jit import kernel
from sklearn_advnids.datasets._captures._compiled import helper
from sklearn_advnids.datasets._captures._packet import (
    EMPTY,
    FOUND,
    FRAGMENT,
    ICMP,
    ICMPV6,
    MALFORMED,
    NOT_IP,
    OTHER_LINK,
    OTHER_PROTOCOL,
    TCP,
    UDP,
)
from sklearn_advnids.datasets._captures._records import END, LINK, START, STOP, TIME

# A layer is named by its EtherType or, inside IP, by its protocol number.
_IPV4, _IPV6, _ETHERNET, _PPPOE = 0x0800, 0x86DD, 0x6558, 0x8864
_VLANS, _MPLS = (0x8100, 0x88A8, 0x9100), (0x8847, 0x8848)
_ERSPAN, _ERSPAN_III, _ARP = 0x88BE, 0x22EB, 0x0806
_VN_TAG, _FABRIC_PATH, _MAC_IN_MAC, _PPP = 0x8926, 0x8903, 0x88E7, 0x880B
_ANY_IP, _UNKNOWN, _BROKEN, _NO_TUNNEL = -1, -2, -3, -4
_IP_IN_IP, _IPV6_IN_IP, _GRE = 4, 41, 47
_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _OPTIONS = 0, 43, 44, 51, 60
_VXLAN_PORTS = (4789, 8472)  # 8472 is Linux's default
_GENEVE_PORT, _GTP_PORT, _GRE_PORT = 6081, 2152, 4754
_PADDED = 50  # what an empty IPv6 packet takes, with Ethernet's padding and checksum

# The type that answers, or is answered by, each type of ICMP and of ICMPv6; else -1.
_COUNTERPARTS = np.full((2, 256), -1)
_PAIRS = np.array([(8, 0), (10, 9), (13, 14), (15, 16), (17, 18)])
_COUNTERPARTS[0, _PAIRS] = _PAIRS[:, ::-1]
_PAIRS = np.array([128, 130, 133, 135, 139, 144])[:, None] + np.arange(2)
_COUNTERPARTS[1, _PAIRS] = _PAIRS[:, ::-1]


@helper
def _byte(data: Any, at: int) -> Any:
    return np.int64(data[np.uint64(at)])  # numba would test a signed index for < 0


@helper
def _short(data: Any, at: int) -> Any:
    return _byte(data, at) << 8 | _byte(data, at + 1)


@helper
def _word(data: Any, at: int) -> Any:
    return _short(data, at) << 16 | _short(data, at + 2)


@helper
def _long(data: Any, at: int) -> Any:
    return _word(data, at) << 32 | _word(data, at + 4)


@helper
def _link_layer(data: Any, at: int, stop: int, link: int) -> tuple[int, int]:
    """Return the first layer after a link type's own header, and where it starts."""
    if link == 1:
        return _ETHERNET, at
    if link in (12, 14, 101, 228, 229):  # raw IP
        return _ANY_IP, at
    if link in (0, 108):  # loopback, whose family numbers vary by system
        return _ANY_IP, at + 4
    if link in (9, 50, 104):  # serial lines, whose two framings are often mislabelled
        first = _short(data, at) if at + 2 <= stop else 0
        if first in (0x0F00, 0x8F00):  # Cisco HDLC, which is laid out as a VLAN tag is
            return _VLANS[0], at
        return _PPP, at + 2 * (first == 0xFF03)
    if link == 113:  # Linux cooked
        return (_short(data, at + 14) if at + 16 <= stop else _BROKEN), at + 16
    if link == 276:  # Linux cooked, version 2
        return (_short(data, at) if at + 20 <= stop else _BROKEN), at + 20
    return _UNKNOWN, at


@helper
def _network_layer(data: Any, at: int, stop: int, layer: int) -> tuple[int, int]:
    """Step over everything that comes before an IP header."""
    while layer not in (_IPV4, _IPV6, _UNKNOWN):
        if layer == _BROKEN or at + (2 if layer == _PPP else 8) > stop:
            return _BROKEN, at
        version = _byte(data, at) >> 4
        if layer == _ANY_IP:
            layer = _IPV4 if version == 4 else _IPV6 if version == 6 else _UNKNOWN
        elif layer == _ETHERNET:
            layer, at = (_short(data, at + 12) if at + 14 <= stop else _BROKEN), at + 14
        elif layer in _VLANS:
            layer, at = _short(data, at + 2), at + 4
        elif layer == _VN_TAG:
            layer, at = _short(data, at + 4), at + 6
        elif layer in (_FABRIC_PATH, _MAC_IN_MAC):
            layer, at = _ETHERNET, at + (2 if layer == _FABRIC_PATH else 4)
        elif layer in _MPLS:
            last, at = _byte(data, at + 2) & 1, at + 4
            if last and _byte(data, at) >> 4 == 0:  # a pseudowire's control word
                layer, at = _ETHERNET, at + 4
            elif last:
                layer = _ANY_IP
        elif layer == _PPPOE:
            layer, at = _PPP, at + 6
        elif layer == _PPP:
            short = _byte(data, at) & 1  # the protocol field may be compressed
            carried = _byte(data, at) if short else _short(data, at)
            layer, at = _ANY_IP if carried in (0x21, 0x57) else _UNKNOWN, at + 2 - short
        elif layer <= 1500 and _short(data, at) == 0xAAAA:  # 802.3 with SNAP
            layer, at = _short(data, at + 6), at + 8
        else:
            layer = _UNKNOWN
    return layer, at


@helper
def _ip_layer(data: Any, at: int, stop: int, end: int, packet: Any) -> tuple[int, int]:
    """Read an IP header and its extensions; return the protocol and where it starts."""
    version = _byte(data, at) >> 4 if at + 20 <= stop else 0
    if version == 4:
        header, protocol = (_byte(data, at) & 15) * 4, _byte(data, at + 9)
        length, fragment = _short(data, at + 2), _short(data, at + 6) & 0x3FFF
        packet.offset = (fragment & 0x1FFF) * 8 if fragment else -1
        packet.datagram = protocol << 16 | _short(data, at + 4)
        packet.ttl = _byte(data, at + 8)
        packet.source_high, packet.source_low = 0, _word(data, at + 12)
        packet.destination_high, packet.destination_low = 0, _word(data, at + 16)
    elif version == 6 and at + 40 <= stop:
        header, protocol, length = 40, _byte(data, at + 6), _short(data, at + 4)
        length = length + 40 if length or end - at <= _PADDED else 0
        packet.offset, packet.datagram, packet.ttl = -1, 0, _byte(data, at + 7)
        packet.source_high = _long(data, at + 8)
        packet.source_low = _long(data, at + 16)
        packet.destination_high = _long(data, at + 24)
        packet.destination_low = _long(data, at + 32)
    else:
        return _BROKEN, at
    # The length cuts off link padding. Segmentation offload leaves it at zero.
    packet.version, packet.size = version, length or min(end - at, 1 << 30)
    stop, at = min(stop, at + packet.size), at + header
    extensions = (_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _OPTIONS)
    while packet.offset <= 0 and protocol in extensions:
        if version == 4 and protocol != _AUTHENTICATION:  # the others are IPv6's alone
            break
        if at + 8 > stop:
            return _BROKEN, at
        if protocol == _FRAGMENT:
            size, packet.offset = 8, _short(data, at + 2) & 0xFFF8
            packet.datagram = _word(data, at + 4)
        elif protocol == _AUTHENTICATION:
            size = (_byte(data, at + 1) + 2) * 4
        else:
            size = (_byte(data, at + 1) + 1) * 8
        protocol, at = _byte(data, at), at + size
    return protocol if header >= 20 and at <= stop else _BROKEN, at


@helper
def _gre(data: Any, at: int, stop: int) -> tuple[int, int]:
    """Step over GRE and any ERSPAN; return the next layer and where it starts."""
    if at + 4 > stop:
        return _NO_TUNNEL, at
    flags, layer = _byte(data, at), _short(data, at + 2)
    has_sequence = flags >> 4 & 1  # it takes a word, as do a checksum and a key
    at += 4 * (1 + (flags >> 7) + (flags >> 5 & 1) + has_sequence)
    if layer == _ERSPAN:  # type I has neither a sequence number nor a header
        return _ETHERNET, at + 8 * has_sequence
    if layer == _ERSPAN_III:
        if at + 12 > stop:
            return _BROKEN, at
        is_ip = _byte(data, at + 10) >> 2 & 31 == 2
        has_subheader = _byte(data, at + 11) & 1
        return _ANY_IP if is_ip else _ETHERNET, at + 12 + 8 * has_subheader
    is_known = layer in (_IPV4, _IPV6, _ETHERNET) or layer in _MPLS
    return layer if is_known else _NO_TUNNEL, at  # PPTP, say, is a flow of its own


@helper
def _gtp(data: Any, at: int, stop: int) -> tuple[int, int]:
    """Step over the GTP-U header of a user's packet, and its extensions."""
    flags = _byte(data, at)
    if flags >> 4 != 3 or _byte(data, at + 1) != 0xFF:
        return _NO_TUNNEL, at
    at += 12 if flags & 7 else 8
    # Each header ends with the type of the next, which begins with its length.
    while flags & 4 and at < stop and _byte(data, at - 1) and _byte(data, at):
        at += 4 * _byte(data, at)
    is_ip = at + 20 <= stop and _byte(data, at) >> 4 in (4, 6)
    return _ANY_IP if is_ip else _NO_TUNNEL, at


@helper
def _udp_tunnel(data: Any, at: int, stop: int, port: int) -> tuple[int, int]:
    """Step over a tunnel's header, of which 28 bytes or more are there.

    Anyone may use a tunnel's port, so the header must be a tunnel's as well.
    """
    first, ends_in_zero = _word(data, at), _byte(data, at + 7) == 0
    if port in _VXLAN_PORTS and ends_in_zero and first & 0x08000000:
        # Extensions fill the reserved bits. Then what follows has to confirm it.
        carried = _short(data, at + 20)
        if first == 0x08000000 or carried in (_IPV4, _IPV6, _ARP) or carried in _VLANS:
            return _ETHERNET, at + 8
    elif port == _GENEVE_PORT and ends_in_zero:
        layer, version = first & 0xFFFF, first >> 30
        if version == 0 and layer in (_ETHERNET, _IPV4, _IPV6):
            return layer, at + 8 + 4 * (first >> 24)
    elif port == _GTP_PORT:
        return _gtp(data, at, stop)
    elif port == _GRE_PORT and first & 0x4FFF0000 == 0:
        return _gre(data, at, stop)
    return _NO_TUNNEL, at


@helper
def _tunnel(data: Any, at: int, stop: int, protocol: int) -> tuple[int, int]:
    """Return the layer that a tunnel carries, and where it starts."""
    if protocol == UDP and at + 36 <= stop:
        return _udp_tunnel(data, at + 8, stop, _short(data, at + 2))
    if protocol == _GRE:
        return _gre(data, at, stop)
    if protocol in (_IP_IN_IP, _IPV6_IN_IP):
        return _ANY_IP, at
    return _NO_TUNNEL, at


@helper
def _tcp_controls(data: Any, at: int, packet: Any) -> None:
    """Read TCP's header length, flags and window, which start at ``at``."""
    packet.header_size = max(_byte(data, at) >> 4, 5) * 4
    packet.flags, packet.window = _byte(data, at + 1), _short(data, at + 2)


@helper
def _transport_layer(data: Any, at: int, stop: int, packet: Any) -> int:
    """Read what there is of a transport header, and return the outcome.

    A payload runs to the end of the IP packet whatever UDP's length says, as in tshark.
    """
    protocol = packet.protocol
    if protocol not in (TCP, UDP, ICMP, ICMPV6):
        packet.has_flow = packet.offset <= 0
        return OTHER_PROTOCOL
    if packet.offset > 0:
        if protocol == TCP and packet.offset == 8 and at + 8 <= stop:
            _tcp_controls(data, at + 4, packet)
        return FRAGMENT if at < stop else EMPTY
    if at + 4 > stop:
        return MALFORMED
    packet.has_flow = True
    if protocol in (TCP, UDP):
        packet.source_port = _short(data, at)
        packet.destination_port = _short(data, at + 2)
    else:
        counterpart = _COUNTERPARTS[np.int64(protocol == ICMPV6), _byte(data, at)]
        packet.source_port, packet.one_way = _byte(data, at), counterpart < 0
        packet.destination_port = _byte(data, at + 1) if packet.one_way else counterpart
    if protocol != TCP:
        packet.header_size = 8
    if protocol == TCP and at + 8 <= stop:
        packet.sequence = _word(data, at + 4)
    if protocol == TCP and at + 16 <= stop:
        _tcp_controls(data, at + 12, packet)
    packet.payload_at = packet.header_size or 20
    if protocol == TCP and at + 16 <= stop and _byte(data, at + 12) >> 4 < 5:
        return MALFORMED
    at += packet.payload_at
    return FOUND if at < stop else EMPTY if at == stop else MALFORMED


@kernel
def dissect(data: Any, frames: Any, packets: Any) -> None:
    """Fill in a record of ``packets``, which are zeros, for each frame."""
    for row in range(len(frames)):
        packet, stop, end = packets[row], frames[row, STOP], frames[row, END]
        packet.time = frames[row, TIME]
        packet.source_port = packet.destination_port = -1
        layer, at = _link_layer(data, frames[row, START], stop, frames[row, LINK])
        outcome = OTHER_LINK if layer == _UNKNOWN else -1
        while outcome < 0:  # once more for each tunnel
            layer, start = _network_layer(data, at, stop, layer)
            protocol = _BROKEN
            if layer >= 0:
                protocol, at = _ip_layer(data, start, stop, end, packet)
            if protocol == _BROKEN:
                outcome, packet.offset = NOT_IP if layer == _UNKNOWN else MALFORMED, -1
                break
            packet.protocol, end = protocol, start + packet.size
            stop, layer, inside = min(stop, end), _NO_TUNNEL, at
            if packet.offset <= 0:
                layer, inside = _tunnel(data, at, stop, protocol)
            if layer == _NO_TUNNEL:
                outcome = _transport_layer(data, at, stop, packet)
                packet.body_start, packet.body_stop = at, stop
                packet.body_size = end - at
            at = inside
        packet.outcome = outcome
