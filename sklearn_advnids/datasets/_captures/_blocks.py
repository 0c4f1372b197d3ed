"""The packets of one or more captures, as one run of dissected blocks.

IP fragments stay where they are and count as packets. Nothing is reassembled, but each
is given the transport header of its datagram.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tqdm.auto import tqdm

from sklearn_advnids.datasets._captures import _packet
from sklearn_advnids.datasets._captures._dissect import dissect
from sklearn_advnids.datasets._captures._frames import LINK, Walker
from sklearn_advnids.datasets._captures._packet import EMPTY, FOUND, FRAGMENT, PACKET
from sklearn_advnids.datasets._tables._files import File, FileError, blaming

# How many frames apart the fragments of a datagram may lie. It bounds memory, and is
# too few for a sender's 65,536 datagram numbers to come round again.
_REACH = 10_000
_MAX_WAITING = 1 << 26  # bytes, which ends the wait sooner among very large frames

# The fields that the first eight bytes of a transport header give, and the others.
_IN_FIRST_BYTES = ("protocol", "port", "one_way", "sequence", "has_flow")
_IN_LATER_BYTES = ("header_size", "flags", "window")


class Block(NamedTuple):
    """Consecutive frames of one file."""

    name: str  # of the file
    data: NDArray[np.uint8]  # the file's bytes
    packets: NDArray[Any]  # a PACKET for each frame
    fragments: NDArray[np.intp]  # the rows that are IP fragments
    first_in_file: int  # the number of frames before it in its file
    first: int  # and in all files
    cut_off: str = ""  # the warning to give, if its file ends here in mid-packet

    @property
    def stop(self) -> int:
        """The number of frames up to the end of the block, in all files."""
        return self.first + len(self.packets)

    def count_skipped(self, outcomes: NDArray[Any]) -> Counter[str]:
        """Count the ``outcomes`` of the packets that are left out, and any cut."""
        counts = zip(_packet.OUTCOMES, np.bincount(outcomes).tolist(), strict=False)
        return +Counter(dict(counts) | {"cut off": int(bool(self.cut_off))})


def in_background(items: Iterator[Any], n_ahead: int) -> Iterator[Any]:
    """Yield the items, which a thread makes in order, up to ``n_ahead`` in advance."""
    end = object()
    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(next, items, end) for _ in range(n_ahead))
        while (item := coming.popleft().result()) is not end:
            coming.append(thread.submit(next, items, end))
            yield item


def _file_blocks(file: File, n_before: int, *options: bool) -> Iterator[Block]:
    """Yield the blocks of a file that follows ``n_before`` frames."""
    walker, n_frames, link, is_readable = Walker(), 0, None, False
    with blaming(file.name):
        for data, frames in walker.frames(file.stream):
            packets = np.zeros(len(frames), PACKET)
            dissect(data, frames, packets, *options)
            if len(frames) and not is_readable:
                link = frames[0, LINK]
                is_readable = (packets["outcome"] != _packet.OTHER_LINK).any()
            rows = np.flatnonzero(packets["offset"] >= 0)
            yield Block(file.name, data, packets, rows, n_frames, n_before + n_frames)
            n_frames += len(frames)
        if n_frames and not is_readable:
            raise FileError(
                f"has link type {link}. Only Ethernet, Linux cooked, raw IP, PPP, "
                "Cisco HDLC and loopback captures can be read."
            )
    if walker.cut_off:
        warning = (
            f"{file.name} is cut off in mid-packet. The {n_frames:,} whole packets "
            "before the cut were read."
        )
        nothing = np.empty(0, np.uint8), np.empty(0, PACKET), np.empty(0, np.intp)
        yield Block(file.name, *nothing, n_frames, n_before + n_frames, warning)


def _find_donors(frames: Any, datagrams: Any, is_donor: Any, looks_ahead: Any) -> Any:
    """Return for each fragment the index of a donor in its datagram, or -1.

    The last one within reach is taken, or else the next. ``looks_ahead`` marks the
    fragments that prefer the next.
    """
    donors = pd.Series(np.arange(len(frames))).where(is_donor).groupby(datagrams)
    found = np.nan_to_num([donors.ffill(), donors.bfill()], nan=-1).astype(np.intp)
    behind, ahead = np.where(abs(frames[found] - frames) <= _REACH, found, -1)
    return np.where((behind < 0) | (looks_ahead & (ahead >= 0)), ahead, behind)


def _complete(block: Block, near: list[tuple[Any, Any]]) -> None:
    """Complete a block's fragments from those ``near`` it, which include its own."""
    frames, known = (np.concatenate(pieces) for pieces in zip(*near, strict=True))
    frames -= block.first
    keys = [known["datagram"], known["vlan"], *known["high"].T, *known["low"].T]
    datagrams = pd.Series(frames).groupby(keys, sort=False).ngroup()
    own = (frames >= 0) & (frames < len(block.packets))
    fragments, is_first = known[own], known["offset"] == 0
    for names, has_them in (
        (_IN_FIRST_BYTES, is_first & known["has_flow"]),
        (_IN_LATER_BYTES, known["header_size"] > 0),
    ):
        donors = _find_donors(frames, datagrams, has_them, is_first)[own]
        for name in names:
            fragments[name][donors >= 0] = known[name][donors[donors >= 0]]

    # A header may be spread over several fragments, and the payload start in the last.
    header_left = fragments["header_size"] - fragments["offset"]
    is_tcp = fragments["protocol"] == _packet.TCP
    is_split = is_tcp & (header_left > fragments["body_size"])
    in_header = fragments["has_flow"] & (fragments["header_size"] > 0)
    in_header &= (header_left >= 0) & ((fragments["outcome"] == FRAGMENT) | is_split)
    fragments["payload_at"][in_header] = header_left[in_header]
    has_payload = fragments["body_start"] + header_left < fragments["body_stop"]
    fragments["outcome"][in_header] = np.where(has_payload, FOUND, EMPTY)[in_header]
    block.packets[frames[own]] = fragments


def _complete_fragments(blocks: Iterable[Block]) -> Iterator[Block]:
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


def read_blocks(
    files: Iterable[File], verbose: bool, open_tunnels: bool, separate_vlans: bool
) -> Iterator[Block]:
    """Yield the blocks of several captures, as if the files were one."""

    def as_dissected() -> Iterator[Block]:
        n_frames, options = 0, (bool(open_tunnels), bool(separate_vlans))
        with tqdm(unit=" packets", unit_scale=True, disable=not verbose) as progress:
            for file in files:
                progress.set_description(file.name)
                for block in in_background(_file_blocks(file, n_frames, *options), 3):
                    n_frames = block.stop
                    progress.update(len(block.packets))
                    yield block

    return _complete_fragments(as_dissected())
