"""Giving each IP fragment the transport header of its datagram.

Fragments stay where they are and count as packets; nothing is reassembled.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_advnids.datasets._captures._packet import EMPTY, FOUND, FRAGMENT, TCP

if TYPE_CHECKING:
    from sklearn_advnids.datasets._captures._blocks import Block

# How many frames apart the fragments of a datagram may lie. It bounds memory, and is
# too few for a sender's 65,536 datagram numbers to come round again.
_REACH = 10_000
_MAX_WAITING = 1 << 26  # bytes, which ends the wait sooner among very large frames

_DATAGRAM = ("source_high", "source_low", "destination_high", "destination_low")
_IN_FIRST_BYTES = (
    *("protocol", "source_port", "destination_port"),
    *("one_way", "sequence", "has_flow"),
)
_IN_LATER_BYTES = ("header_size", "flags", "window")


def _datagrams(fragments: NDArray[Any]) -> NDArray[np.int64]:
    """Give the fragments of each datagram a number of their own."""
    numbers = pd.factorize(fragments["datagram"])[0]
    for name in _DATAGRAM:
        codes, distinct = pd.factorize(fragments[name])
        if len(distinct) > 1:
            numbers = pd.factorize(numbers * len(distinct) + codes)[0]
    return numbers


def _find_donors(
    places: NDArray[np.int64], donors: NDArray[np.int64], looks_ahead: Any
) -> NDArray[np.int64]:
    """Return for each place the index of a donor within reach, or -1.

    That is the last one up to the place or else the next; ``looks_ahead`` tries the
    next one first.
    """
    order = np.argsort(donors)
    padded = np.concatenate([[-2 * _REACH], donors[order], [np.iinfo(np.int64).max]])
    indices = np.concatenate([[-1], order, [-1]])
    last = np.searchsorted(padded, places, side="right") - 1
    following = np.where(padded[last] == places, last, last + 1)
    behind = np.where(places - padded[last] <= _REACH, indices[last], -1)
    ahead = np.where(padded[following] - places <= _REACH, indices[following], -1)
    return np.where((behind < 0) | (looks_ahead & (ahead >= 0)), ahead, behind)


def _complete(block: "Block", near: list[tuple[Any, Any]]) -> None:
    """Complete a block's fragments from those ``near`` it, which include its own."""
    frames, known = (np.concatenate(pieces) for pieces in zip(*near, strict=True))
    frames -= block.first
    # Sorted, these places keep each datagram together and out of reach of the others.
    places = _datagrams(known) * (np.ptp(frames) + 2 * _REACH) + frames - frames[0]
    own = (frames >= 0) & (frames < len(block.packets))
    fragments = known[own]
    for names, has_them in (
        (_IN_FIRST_BYTES, (known["offset"] == 0) & known["has_flow"]),
        (_IN_LATER_BYTES, known["header_size"] > 0),
    ):
        found = _find_donors(places[own], places[has_them], fragments["offset"] == 0)
        donors = np.flatnonzero(has_them)[found[found >= 0]]
        for name in names:
            fragments[name][found >= 0] = known[name][donors]

    # A header may be spread over several fragments, and the payload start in the last.
    header_left = fragments["header_size"] - fragments["offset"]
    in_header = fragments["has_flow"] & (fragments["header_size"] > 0)
    in_header &= (header_left >= 0) & (
        (fragments["outcome"] == FRAGMENT)
        | ((fragments["protocol"] == TCP) & (header_left > fragments["body_size"]))
    )
    fragments["payload_at"][in_header] = header_left[in_header]
    has_payload = fragments["body_start"] + header_left < fragments["body_stop"]
    fragments["outcome"][in_header] = np.where(has_payload, FOUND, EMPTY)[in_header]
    block.packets[frames[own]] = fragments


def complete_fragments(blocks: Iterable["Block"]) -> Iterator["Block"]:
    """Yield the same blocks, with the headers of their fragments filled in.

    A block that has fragments waits until the frames within reach of it are known.
    """
    waiting: deque[Block] = deque()
    near: deque[tuple[Any, Any]] = deque()  # frames, and their fragments as dissected
    n_bytes = 0
    for latest in chain(blocks, [None]):
        if latest is not None:
            waiting.append(latest)
            n_bytes += len(latest.data)
            if len(rows := latest.fragments):
                near.append((latest.first + rows, latest.packets[rows]))
        while waiting:
            block = waiting[0]
            while near and near[0][0][-1] < block.first - _REACH:
                near.popleft()
            if len(block.fragments):
                horizon = block.first + block.fragments[-1] + _REACH
                if latest and latest.stop <= horizon and n_bytes <= _MAX_WAITING:
                    break
                _complete(block, list(near))
            n_bytes -= len(block.data)
            yield waiting.popleft()
