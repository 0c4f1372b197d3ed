"""Which end opened a flow, and when its ports are taken up by a new connection."""

from typing import Any

import numpy as np

from sklearn_advnids.datasets._captures._compiled import helper
from sklearn_advnids.datasets._captures._packet import (
    ACK,
    FIN,
    ICMP,
    ICMPV6,
    RST,
    SYN,
)

# Ports that servers listen on. Below 1024, active FTP (20) and DHCP clients (68) don't.
_IS_SERVICE = np.zeros(1 << 16, dtype=bool)
_IS_SERVICE[1:1024] = True
_IS_SERVICE[[20, 68]] = False
_IS_SERVICE[[1080, 1194, 1433, 1521, 1812, 1813, 1883, 2049, 3128, 3268, 3306]] = True
_IS_SERVICE[[3389, 5060, 5222, 5432, 5900, 5985, 6379, 6667, 8000, 8080, 8443]] = True

_ICMP_REPLIES, _ICMPV6_ECHO_REPLY = (0, 14, 16, 18), 129


@helper
def _is_to_many(packet: Any) -> Any:
    """Tell whether a packet goes to a multicast or the broadcast address."""
    if packet.version == 4:
        return packet.destination_low >> np.uint64(28) >= np.uint64(14)
    return packet.destination_high >> np.uint64(56) == np.uint64(0xFF)


@helper
def is_reply(packet: Any) -> Any:
    """Tell whether the first packet seen of a flow goes to the end that opened it."""
    if packet.flags & SYN:
        return packet.flags & ACK != 0
    if packet.source_port < 0 or _is_to_many(packet):
        return False
    if packet.protocol == ICMP:
        return packet.source_port in _ICMP_REPLIES
    if packet.protocol == ICMPV6:
        return packet.source_port == _ICMPV6_ECHO_REPLY
    return _IS_SERVICE[packet.source_port] and not _IS_SERVICE[packet.destination_port]


@helper
def reopens(flow: Any, side: int, packet: Any) -> Any:
    """Tell whether a packet from one ``side`` of a flow begins a new connection."""
    if packet.flags & (SYN | FIN | RST) != SYN:
        return False
    own, other = flow.flags[side], flow.flags[1 - side]
    is_closed = (own | other) & (FIN | RST) != 0
    is_repeat = own & SYN != 0 and flow.first_sequence[side] == packet.sequence
    if packet.flags & ACK:  # the SYN that it answers may have been missed
        return is_closed and own & SYN != 0 and not is_repeat
    if is_closed:
        return True
    # A first SYN may come after its answer, or cross the other end's SYN.
    return not is_repeat if own & SYN else other & SYN == 0
