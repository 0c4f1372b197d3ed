"""A compiled dissector that describes the innermost IP packet of each frame.

Every read is checked against the end of its frame, and every step moves forward.
"""

from typing import Any

import numpy as np

from sklearn_advnids._estimator._jit import kernel
from sklearn_advnids.datasets._captures import _packet
from sklearn_advnids.datasets._captures._frames import END, LINK, START, STOP, TIME
from sklearn_advnids.datasets._captures._packet import ICMP, ICMPV6, TCP, UDP, helper

# A layer is named by its EtherType or, inside IP, by its protocol number.
_IPV4, _IPV6, _ETHERNET, _PPPOE = 0x0800, 0x86DD, 0x6558, 0x8864
_VLANS, _MPLS = (0x8100, 0x88A8, 0x9100), (0x8847, 0x8848)
_ERSPAN, _ERSPAN_III = 0x88BE, 0x22EB
_VN_TAG, _FABRIC_PATH, _MAC_IN_MAC, _PPP = 0x8926, 0x8903, 0x88E7, 0x880B
_ANY_IP, _UNKNOWN, _BROKEN = -1, -2, -3
_IP_IN_IP, _IPV6_IN_IP, _GRE = 4, 41, 47
_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _OPTIONS = 0, 43, 44, 51, 60
_VXLAN_PORTS = (4789, 8472)  # 8472 is Linux's default
_GENEVE_PORT, _GTP_PORT, _GRE_PORT = 6081, 2152, 4754
# Ethernet pads an IP packet to 46 bytes, and mirrors may add a checksum and a trailer.
_PADDED, _TRAILER = 46, 8
_MAX_TUNNEL_HEADERS = 320  # bytes, enough for Geneve with all the options it can hold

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
        first = _short(data, at) if at + 4 <= stop else 0
        if first in (0x0F00, 0x8F00):  # Cisco HDLC
            return _short(data, at + 2), at + 4
        return _PPP, at + 2 * (first == 0xFF03)
    if link == 113:  # Linux cooked
        return (_short(data, at + 14) if at + 16 <= stop else _BROKEN), at + 16
    if link == 276:  # Linux cooked, version 2
        return (_short(data, at) if at + 20 <= stop else _BROKEN), at + 20
    return _UNKNOWN, at


@helper
def _network_layer(
    data: Any, at: int, stop: int, layer: int, vlan: int
) -> tuple[int, int, int]:
    """Step over all that comes before an IP header, and append its tags to ``vlan``."""
    while layer not in (_IPV4, _IPV6, _UNKNOWN):
        if layer == _BROKEN or at + (2 if layer == _PPP else 8) > stop:
            return _BROKEN, at, vlan
        version = _byte(data, at) >> 4
        if layer == _ANY_IP:
            layer = _IPV4 if version == 4 else _IPV6 if version == 6 else _UNKNOWN
        elif layer == _ETHERNET:
            layer, at = (_short(data, at + 12) if at + 14 <= stop else _BROKEN), at + 14
        elif layer in _VLANS:
            vlan = vlan << 12 | _short(data, at) & 0xFFF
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
    return layer, at, vlan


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
        packet.high[0] = packet.high[1] = 0
        packet.low[0], packet.low[1] = _word(data, at + 12), _word(data, at + 16)
    elif version == 6 and at + 40 <= stop:
        header, protocol, length = 40, _byte(data, at + 6), _short(data, at + 4)
        length = length + 40 if length or end - at <= _PADDED + _TRAILER else 0
        packet.offset, packet.datagram, packet.ttl = -1, 0, _byte(data, at + 7)
        packet.high[0], packet.low[0] = _long(data, at + 8), _long(data, at + 16)
        packet.high[1], packet.low[1] = _long(data, at + 24), _long(data, at + 32)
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
def _gre(data: Any, at: int) -> tuple[int, int]:
    """Step over GRE and any ERSPAN; return the next layer and where it starts."""
    flags, layer = _byte(data, at), _short(data, at + 2)
    has_sequence = flags >> 4 & 1  # it takes a word, as do a checksum and a key
    at += 4 * (1 + (flags >> 7) + (flags >> 5 & 1) + has_sequence)
    if layer == _ERSPAN:  # type I has neither a sequence number nor a header
        return _ETHERNET, at + 8 * has_sequence
    if layer == _ERSPAN_III:
        is_ip = _byte(data, at + 10) >> 2 & 31 == 2
        has_subheader = _byte(data, at + 11) & 1
        return _ANY_IP if is_ip else _ETHERNET, at + 12 + 8 * has_subheader
    return _UNKNOWN if layer == _PPP else layer, at  # PPTP is a flow of its own


@helper
def _udp_tunnel(data: Any, at: int, stop: int, port: int) -> tuple[int, int, int]:
    """Do as ``_tunnel`` does, for the payload of UDP to ``port``."""
    first, second = _word(data, at), _word(data, at + 4)
    if port in _VXLAN_PORTS and first & 0x08000000 and not second & 0xFF:
        return _ETHERNET, at + 8, second >> 8
    if port == _GENEVE_PORT and first >> 30 == 0 and not second & 0xFF:
        return first & 0xFFFF, at + 8 + 4 * (first >> 24), second >> 8
    if port == _GTP_PORT and first & 0xF0FF0000 == 0x30FF0000:
        flags = first >> 24
        at += 12 if flags & 7 else 8
        # Each header ends with the type of the next, which begins with its length.
        while flags & 4 and at < stop and _byte(data, at - 1) and _byte(data, at):
            at += 4 * _byte(data, at)
        return _ANY_IP, at, 0
    return _UNKNOWN, at, 0


@helper
def _tunnel(data: Any, at: int, stop: int, protocol: int) -> tuple[int, ...]:
    """Return the layer that a tunnel carries, where it starts, and its network's id."""
    if protocol == UDP and at + 36 <= stop:
        port, at = _short(data, at + 2), at + 8
        if port != _GRE_PORT or _short(data, at) & 0x4FFF:
            return _udp_tunnel(data, at, stop, port)
        protocol = _GRE
    if protocol == _GRE and at + 28 <= stop:
        return (*_gre(data, at), 0)
    return _ANY_IP if protocol in (_IP_IN_IP, _IPV6_IN_IP) else _UNKNOWN, at, 0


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
    if protocol in _packet.WITH_PORTS and packet.offset <= 0 and at + 4 <= stop:
        packet.port[0], packet.port[1] = _short(data, at), _short(data, at + 2)
    if protocol not in (TCP, UDP, ICMP, ICMPV6):
        packet.has_flow = packet.offset <= 0
        return _packet.OTHER_PROTOCOL
    if packet.offset > 0:
        if protocol == TCP and packet.offset == 8 and at + 8 <= stop:
            _tcp_controls(data, at + 4, packet)
        return _packet.FRAGMENT if at < stop else _packet.EMPTY
    if at + 4 > stop:
        return _packet.MALFORMED
    packet.has_flow = True
    if protocol in (ICMP, ICMPV6):
        counterpart = _COUNTERPARTS[np.int64(protocol == ICMPV6), _byte(data, at)]
        packet.port[0], packet.one_way = _byte(data, at), counterpart < 0
        packet.port[1] = _byte(data, at + 1) if packet.one_way else counterpart
    if protocol != TCP:
        packet.header_size = 8
    elif at + 8 <= stop:
        packet.sequence = _word(data, at + 4)
    if has_controls := protocol == TCP and at + 16 <= stop:
        _tcp_controls(data, at + 12, packet)
    packet.payload_at = packet.header_size or 20
    if at + packet.payload_at > stop or (has_controls and _byte(data, at + 12) < 0x50):
        return _packet.MALFORMED  # snapped, or TCP with a header of under five words
    return _packet.FOUND if at + packet.payload_at < stop else _packet.EMPTY


@kernel
def dissect(
    data: Any, frames: Any, packets: Any, open_tunnels: bool, separate_vlans: bool
) -> None:
    """Fill in a record of ``packets``, which are zeros, for each frame."""
    for row in range(len(frames)):
        packet, stop, end = packets[row], frames[row, STOP], frames[row, END]
        packet.time, packet.port[0], packet.port[1] = frames[row, TIME], -1, -1
        layer, at = _link_layer(data, frames[row, START], stop, frames[row, LINK])
        outcome, vlan = _packet.OTHER_LINK if layer == _UNKNOWN else -1, 0
        # In a tunnel: how to read the outer packet again, and where its data ends.
        may_open, outer, outer_body, outer_end = open_tunnels, (0, 0, 0, 0), 0, 0
        while outcome < 0:  # once more for each tunnel
            layer, start, vlan = _network_layer(data, at, stop, layer, vlan)
            protocol, body = _BROKEN, start
            if layer >= 0:
                protocol, body = _ip_layer(data, start, stop, end, packet)
            if outer_end and (
                protocol == _BROKEN
                or start > outer_body + _MAX_TUNNEL_HEADERS
                or start + max(packet.size, _PADDED) + _TRAILER < outer_end
            ):  # no packet fills the tunnel, so its bytes count for its sender
                (at, stop, end, vlan), layer = outer, _IPV4
                may_open, outer_end = False, 0
                continue
            if protocol == _BROKEN:
                outcome = _packet.NOT_IP if layer == _UNKNOWN else _packet.MALFORMED
                packet.offset = -1
                break
            packet.protocol, packet.vlan = protocol, vlan * separate_vlans
            outer, end = (start, stop, end, vlan), start + packet.size
            stop, layer = min(stop, end), _UNKNOWN
            if may_open and packet.offset <= 0:
                layer, at, vlan = _tunnel(data, body, stop, protocol)
            if layer == _UNKNOWN:
                outcome = _transport_layer(data, body, stop, packet)
                packet.body_start, packet.body_stop = body, stop
                packet.body_size = end - body
                packet.has_flow |= outer_end > 0  # without ports, if they are missing
            elif packet.offset == 0:  # fragments follow, and UDP says for how long
                length = _short(data, body + 4) if protocol == UDP else 0
                outer_body, outer_end = body, max(body + length, end + _TRAILER + 1)
            else:
                outer_body, outer_end = body, end
        packet.outcome = outcome
