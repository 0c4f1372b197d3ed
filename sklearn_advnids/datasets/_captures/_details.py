"""What is measured in each direction of a flow, besides its packets and bytes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids.datasets._captures._packet import SYN, TCP, helper

_FLAGS = ("fin", "syn", "rst", "psh", "ack", "urg")  # in the order of their bits
_N_FLAGS, _LONGEST = len(_FLAGS), np.iinfo(np.int64).max

# Times are in nanoseconds.
DETAIL = np.dtype(
    [
        ("payload_bytes", "i8"),
        ("span", "i8"),  # of the TCP sequence numbers that the payload covers
        ("size_scatter", "f8"),  # the sum of squared deviations from the mean
        ("gap_scatter", "f8"),
        ("gap_min", "i8"),
        ("gap_max", "i8"),
        ("start", "i8"),
        ("end", "i8"),
        ("size_min", "i4"),
        ("size_max", "i4"),
        ("flags", "u4", _N_FLAGS),  # the number of packets with each
        ("span_stop", "u4"),  # the sequence number after the highest
        ("window", "u2"),
        ("ttl", "u1"),
    ],
    align=True,
)
BLANK = np.zeros(1, DETAIL)  # a direction that has had no packet


@helper
def _scatter_step(value: int, total: int, count: int) -> Any:
    """Return what a value adds to the scatter of ``count`` others (Welford's rule)."""
    deviation = float(value) * count - total
    return deviation * deviation / (count * (count + 1.0))


@helper
def _add_payload(detail: Any, packet: Any) -> None:
    size = max(packet.body_size - np.int64(packet.payload_at), 0)
    detail.payload_bytes += size
    if packet.protocol != TCP:
        detail.span += size
    elif size:
        start = np.int64(packet.sequence) + (packet.flags & SYN != 0)
        start += max(packet.offset - np.int64(packet.header_size), 0)
        if not detail.span:
            detail.span_stop = start
        ahead = np.int32(start - np.int64(detail.span_stop))  # the numbers wrap round
        advance = max(ahead + size, 0)
        detail.span = max(detail.span, -ahead) + advance
        detail.span_stop += advance


@helper
def add_detail(detail: Any, flow: Any, side: int, packet: Any) -> None:
    """Measure a packet that ``flow`` has yet to count."""
    count, size = flow.packets[side], packet.size
    if count == 0:
        detail.gap_min, detail.start = _LONGEST, flow.end
        detail.size_min = detail.size_max = size
        detail.ttl, detail.window = packet.ttl, packet.window
    else:
        detail.size_scatter += _scatter_step(size, flow.bytes[side], count)
        detail.size_min = min(detail.size_min, size)
        detail.size_max = max(detail.size_max, size)
        gap, span = flow.end - detail.end, detail.end - detail.start
        if count > 1:
            detail.gap_scatter += _scatter_step(gap, span, count - 1)
        detail.gap_min = min(detail.gap_min, gap)
        detail.gap_max = max(detail.gap_max, gap)
    detail.end = flow.end
    _add_payload(detail, packet)
    if packet.offset <= 0:  # a datagram's flags count once
        for bit in range(_N_FLAGS):
            detail.flags[bit] += packet.flags >> bit & 1


def detail_columns(
    details: NDArray[Any], packets: NDArray[Any], n_bytes: NDArray[Any], is_tcp: Any
) -> dict[str, NDArray[np.float64]]:
    """Return the features of one direction, with NaN for what it had no packet for."""
    # Multiplying by one of these leaves NaN where a feature has no value.
    one = np.where(packets > 0, 1.0, np.nan)
    second = np.where(packets > 1, 1e-9, np.nan)
    n_packets, n_gaps = packets * one, np.maximum(packets - 1, 1)
    payload = details["payload_bytes"].astype(np.float64)
    return {
        "payload_bytes": payload,
        "resent_bytes": np.maximum(payload - details["span"], 0),
        "packet_size_min": details["size_min"] * one,
        "packet_size_max": details["size_max"] * one,
        "packet_size_mean": n_bytes / n_packets,
        "packet_size_std": np.sqrt(details["size_scatter"] / n_packets),
        "gap_min": details["gap_min"] * second,
        "gap_max": details["gap_max"] * second,
        "gap_mean": (details["end"] - details["start"]) / n_gaps * second,
        "gap_std": np.sqrt(details["gap_scatter"] / n_gaps) * second,
        **{
            f"{flag}_packets": details["flags"][:, bit].astype(np.float64)
            for bit, flag in enumerate(_FLAGS)
        },
        "first_ttl": details["ttl"] * one,
        "first_window": np.where(is_tcp, details["window"] * one, np.nan),
    }
