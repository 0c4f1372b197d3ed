"""What is known of a packet, as the record that every later step reads."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

# Marks a function that only kernels call, which compiles sooner than a kernel does.
helper: Any = register_jitable(error_model="numpy", forceinline=True)

SIDES = ("source", "destination")
ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
WITH_PORTS = (TCP, UDP, 33, 132, 136)  # and DCCP, SCTP and UDP-Lite
FIN, SYN, RST, ACK = 1, 2, 4, 16
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # spreads the bits of a hash

# What the search for a payload came to, as ``skipped`` words it.
OUTCOMES = (
    "found",
    "later fragment",
    "no payload",
    "not IP",
    "not TCP, UDP or ICMP",
    "unsupported link type",
    "malformed or snapped header",
    "duplicate",
)
FOUND, FRAGMENT, EMPTY, NOT_IP, OTHER_PROTOCOL, OTHER_LINK, MALFORMED, COPY = range(8)

# What tells the packets of one flow from those of another. A pair has a value for each
# end: in a packet, the sender's and then the receiver's.
ENDS = [
    ("high", "u8", 2),  # the halves of an address; IPv4 is all in the low one
    ("low", "u8", 2),
    ("vlan", "i8"),  # 0 unless VLANs are kept apart
    # As in Zeek, ICMP has its type, and then the type that answers it or else its code.
    ("port", "i4", 2),  # -1 where there is none
    ("protocol", "u1"),
    ("version", "u1"),  # of IP
]

PACKET = np.dtype(
    [
        *ENDS,
        ("outcome", "u1"),
        ("has_flow", "?"),  # whether enough is known to count it in a flow
        ("one_way", "?"),  # an ICMP message that nothing answers
        ("ttl", "u1"),
        ("flags", "u1"),  # TCP's, as are the window and the sequence number
        ("header_size", "u1"),  # of the transport header; 0 if unknown
        ("time", "i8"),  # in nanoseconds; negative if unknown
        ("size", "i4"),  # of the IP packet, however much of it was captured
        ("body_size", "i4"),  # the same, less the IP headers
        ("body_start", "i4"),  # where the captured part of the body lies in its block
        ("body_stop", "i4"),
        ("offset", "i4"),  # of a fragment within its datagram; -1 if it isn't one
        ("datagram", "u4"),  # the number that a datagram's fragments share
        ("sequence", "u4"),
        ("window", "u2"),
        ("payload_at", "u1"),  # where the payload starts in the body
    ],
    align=True,
)
