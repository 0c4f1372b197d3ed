"""The packets of one or more captures, as one run of dissected blocks."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm

from sklearn_advnids.datasets._captures._background import in_background
from sklearn_advnids.datasets._captures._dissect import dissect
from sklearn_advnids.datasets._captures._fragments import complete_fragments
from sklearn_advnids.datasets._captures._frames import Frames, Walker
from sklearn_advnids.datasets._captures._packet import OTHER_LINK, OUTCOMES, PACKET
from sklearn_advnids.datasets._captures._records import LINK
from sklearn_advnids.datasets._tables._files import File, FileError, blaming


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
        counts = dict(zip(OUTCOMES, np.bincount(outcomes).tolist(), strict=False))
        return +Counter(counts | {"cut off": int(bool(self.cut_off))})


def _file_blocks(file: File, n_before: int) -> Iterator[Block]:
    """Yield one block or more, of a file that follows ``n_before`` frames."""
    walker, links = Walker(), set()

    def to_block(frames: Frames) -> Block:
        packets = np.zeros(len(frames.rows), PACKET)
        dissect(frames.data, frames.rows, packets)
        links.update(frames.rows[:1, LINK].tolist())
        fragments = np.flatnonzero(packets["offset"] >= 0)
        first = n_before + frames.n_before
        return Block(file.name, frames.data, packets, fragments, frames.n_before, first)

    n_frames, is_readable = 0, False
    with blaming(file.name):
        for block in in_background(map(to_block, walker.frames(file.stream)), 3):
            n_frames += len(block.packets)
            is_readable = is_readable or (block.packets["outcome"] != OTHER_LINK).any()
            yield block
        if n_frames and not is_readable:
            raise FileError(
                f"has link type {min(links)}. Only Ethernet, Linux cooked, raw IP, "
                "PPP, Cisco HDLC and loopback captures can be read."
            )
    if walker.cut_off:
        warning = (
            f"{file.name} is cut off in mid-packet. The {n_frames:,} whole packets "
            "before the cut were read."
        )
        nothing = np.empty(0, np.uint8), np.empty(0, PACKET), np.empty(0, np.intp)
        yield Block(file.name, *nothing, n_frames, n_before + n_frames, warning)


def read_blocks(files: Iterable[File], verbose: bool) -> Iterator[Block]:
    """Yield the blocks of several captures, as if the files were one."""

    def as_dissected() -> Iterator[Block]:
        n_frames = 0
        with tqdm(unit=" packets", unit_scale=True, disable=not verbose) as progress:
            for file in files:
                progress.set_description(file.name)
                for block in _file_blocks(file, n_frames):
                    n_frames = block.stop
                    progress.update(len(block.packets))
                    yield block

    return complete_fragments(as_dissected())
