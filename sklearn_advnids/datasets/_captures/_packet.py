"""What is known of a packet, as the record that every later step reads."""

import numpy as np

ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
FIN, SYN, RST, PSH, ACK, URG = 1, 2, 4, 8, 16, 32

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

# The two ends of a packet or a flow.
ENDS = [
    ("source_high", "u8"),  # an IPv4 address is all in the low half
    ("source_low", "u8"),
    ("destination_high", "u8"),
    ("destination_low", "u8"),
    # As in Zeek, ICMP has its type, and then the type that answers it or else its code.
    ("source_port", "i4"),  # -1 where there is none
    ("destination_port", "i4"),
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
