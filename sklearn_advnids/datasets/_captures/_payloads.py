"""The payloads of captured packets."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.utils import Bunch

from sklearn_advnids._estimator._jit import kernel
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids.datasets._captures import _addresses
from sklearn_advnids.datasets._captures._blocks import Block, read_blocks
from sklearn_advnids.datasets._captures._meter import Meter
from sklearn_advnids.datasets._captures._packet import FOUND, FRAGMENT, TCP, UDP
from sklearn_advnids.datasets._tables._parts import Part, map_in_threads, regroup
from sklearn_advnids.datasets._tables._values import PROTOCOLS


@kernel
def _copy_runs(source: Any, starts: Any, sizes: Any, target: Any, places: Any) -> None:
    """Copy runs of bytes from ``starts`` in the source to ``places`` in the target."""
    for row in range(len(starts)):
        start, place = np.uint64(starts[row]), np.uint64(places[row])
        for step in range(np.uint64(sizes[row])):
            target[place + step] = source[start + step]


def _to_part(n_bytes: int, later_fragments: bool, metered: tuple[Block, Any]) -> Part:
    block, flows = metered
    outcomes = block.packets["outcome"]
    is_row = outcomes <= (FRAGMENT if later_fragments else FOUND)
    rows = np.flatnonzero(is_row)
    packets = block.packets.take(rows)

    starts = packets["body_start"].astype(np.int64) + packets["payload_at"]
    lengths = packets["body_stop"] - starts
    offsets = np.append(0, np.cumsum(np.minimum(lengths, n_bytes)))
    packed = np.frombuffer(pa.allocate_buffer(offsets[-1]), np.uint8)
    _copy_runs(block.data, starts, np.diff(offsets), packed, offsets)
    has_ports = (packets["protocol"] == TCP) | (packets["protocol"] == UDP)
    ports = np.where(has_ports[:, None], packets["port"], -1)
    columns = {
        **_addresses.end_columns(packets, ports),
        "protocol": _addresses.protocols(packets, PROTOCOLS),
        "time": packets["time"].copy().view("M8[ns]"),
        "length": lengths,
        "frame": rows + block.first_in_file + 1,
        "flow": flows[rows],
        # Padding waits for the result, so that each row is written out only once.
        "payload": pa.LargeListArray.from_arrays(offsets, packed),
    }
    return Part(columns, block.count_skipped(outcomes[~is_row]))


def _to_bunch(n_bytes: int, part: Part) -> Bunch:
    data = np.zeros((part.n_rows, n_bytes), dtype=np.uint8)
    pieces = part.columns.pop("payload").chunks
    firsts = np.cumsum([0, *map(len, pieces)])

    def pad(number: int) -> None:
        piece = pieces[number]
        offsets, source = np.array(piece.offsets), np.asarray(piece.values)
        places = np.arange(firsts[number], firsts[number + 1]) * n_bytes
        _copy_runs(source, offsets[:-1], np.diff(offsets), data.ravel(), places)

    list(map_in_threads(pad, range(len(pieces))))
    packets = pd.DataFrame(_addresses.pop_ends(part.columns) | part.columns, copy=False)
    return Bunch(data=data, target=None, packets=packets, skipped=dict(part.skipped))


def capture_payloads(
    files: Any, chunk_size: int, n_bytes: int, later_fragments: bool, **reading: bool
) -> Iterator[Bunch]:
    """Return the packets of captures that have a payload, in one chunk or more.

    ``reading`` has the options of :func:`read_blocks`.
    """

    def metered() -> Iterator[tuple[Block, NDArray[np.int64]]]:
        meter = Meter()
        for block in read_blocks(files, separate_vlans=False, **reading):
            if block.cut_off:
                warn(block.cut_off)
            ids = np.empty(len(block.packets), np.int64)
            deque(meter.count(block.packets, ids), maxlen=0)  # the flows aren't needed
            yield block, ids

    parts = map_in_threads(partial(_to_part, n_bytes, later_fragments), metered())
    return map(partial(_to_bunch, n_bytes), regroup(parts, chunk_size))
