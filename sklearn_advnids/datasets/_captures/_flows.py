"""Metering captures into the tables that ``read_flows`` returns."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Bunch

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids.datasets._captures import _addresses, _packet
from sklearn_advnids.datasets._captures._blocks import Block, in_background, read_blocks
from sklearn_advnids.datasets._captures._details import detail_columns
from sklearn_advnids.datasets._captures._duplicates import RECENT, mark_copies
from sklearn_advnids.datasets._captures._meter import Batch, Meter
from sklearn_advnids.datasets._captures._packet import COPY, FRAGMENT, SIDES, TCP
from sklearn_advnids.datasets._tables._files import File
from sklearn_advnids.datasets._tables._parts import Part, regroup
from sklearn_advnids.datasets._tables._values import PROTOCOLS


def _columns(batch: Batch, detailed: bool, separate_vlans: bool) -> dict[str, Any]:
    flows = batch.flows
    packets, n_bytes = (flows[key].T.astype(float, "C") for key in ("packets", "bytes"))
    is_tcp = flows["protocol"] == TCP
    has_ports = np.isin(flows["protocol"], _packet.WITH_PORTS)
    start, end = flows["start"].copy(), flows["end"].copy()
    columns = {
        "protocol": _addresses.protocols(flows, PROTOCOLS | {_packet.ICMPV6: "icmp"}),
        "destination_port": np.where(has_ports, flows["port"][:, 1].clip(0), 0.0),
        "duration": (end - start) / 1e9,
        "source_packets": packets[0],
        "destination_packets": packets[1],
        "source_bytes": n_bytes[0],
        "destination_bytes": n_bytes[1],
    }
    for at, side in enumerate(SIDES if detailed else ()):
        details = detail_columns(batch.details[:, at], packets[at], n_bytes[at], is_tcp)
        columns |= {f"{side}_{name}": values for name, values in details.items()}
    for times in (start, end):
        times[times < 0] = np.iinfo(np.int64).min  # NaT
    if separate_vlans:
        columns["vlan"] = flows["vlan"].copy()
    # These aren't features.
    return columns | {
        **_addresses.end_columns(flows, flows["port"]),
        "time": start.view("M8[ns]"),
        "end": end.view("M8[ns]"),
        "id": flows["id"].copy(),
        "ended_early": flows["ended_early"].copy(),
    }


def _to_bunch(part: Part) -> Bunch:
    columns = part.columns
    connections = _addresses.pop_ends(columns)
    connections["protocol"] = columns["protocol"].copy()
    for name in ("time", "end", "id", "vlan"):
        if name in columns:
            connections[name] = columns.pop(name)
    n_ended_early = int(columns.pop("ended_early").sum())
    return Bunch(
        data=pd.DataFrame(columns, copy=False),
        target=None,
        attack=None,
        edges=pd.DataFrame({name: connections[name] for name in (*SIDES, "time")}),
        connections=pd.DataFrame(connections, copy=False),
        skipped=dict(part.skipped),
        ignored_columns=[],
        n_ended_early=n_ended_early,
    )


def _skipped(block: Block, rows: NDArray[np.intp]) -> Counter[str]:
    packets = block.packets.take(rows)
    is_orphan = (packets["offset"] > 0) & (packets["outcome"] != COPY)
    return block.count_skipped(np.where(is_orphan, FRAGMENT, packets["outcome"]))


def _check_order(blocks: Iterable[Block], warnings: deque[str]) -> Iterator[Block]:
    """Yield the blocks, and add a warning for the first file that is out of order."""
    name, start, is_warned = "", -1, False
    for block in blocks:
        if block.first_in_file == 0 and len(block.packets):
            time = block.packets["time"][0]
            if 0 <= time < start and not is_warned:
                is_warned = True
                warnings.append(
                    f"{block.name} begins earlier than {name}, which was given before "
                    "it. Pass captures in time order, or read them apart: flows that "
                    "occur in both are cut or joined wrongly."
                )
            name, start = block.name, time
        yield block


def capture_flows(
    files: Iterable[File],
    chunk_size: int,
    *,
    features: str,
    idle_timeout: Any,
    active_timeout: Any,
    max_open_flows: int,
    drop_duplicates: bool,
    **reading: bool,
) -> Iterator[Bunch]:
    """Return the flows of captures in one chunk or more, from one meter.

    ``reading`` has the options of :func:`read_blocks`.
    """
    detailed, separate_vlans = features == "native", reading["separate_vlans"]
    meter = Meter(idle_timeout, active_timeout, max_open_flows, detailed)
    recent, warnings = np.zeros(1, RECENT), deque[str]()

    def parts() -> Iterator[Part | None]:
        skipped: Counter[str] = Counter()
        for block in _check_order(read_blocks(files, **reading), warnings):
            if drop_duplicates:
                mark_copies(block.data, block.packets, recent)
            if block.cut_off:
                warnings.append(block.cut_off)
            ids = np.empty(len(block.packets), np.int64)
            for batch in meter.count(block.packets, ids):
                yield Part(_columns(batch, detailed, separate_vlans), skipped)
                skipped = Counter()
            if block.cut_off or ids.min(initial=0) < 0:
                skipped += _skipped(block, np.flatnonzero(ids < 0))
            yield None  # so that an interrupted read need not wait for a batch
        for batch in meter.finish():
            yield Part(_columns(batch, detailed, separate_vlans), skipped)
            skipped = Counter()

    def chunks() -> Iterator[Bunch]:
        n_ended_early = 0
        for part in regroup(filter(None, in_background(parts(), 4)), chunk_size):
            while warnings:  # given in this thread, to point at the user's line
                warn(warnings.popleft())
            if not part.n_rows and part.skipped:  # no other chunk can be empty
                warn(f"No packet could be put in a flow. Skipped: {dict(part.skipped)}")
            chunk = _to_bunch(part)
            n_ended_early += chunk.n_ended_early
            yield chunk
        if n_ended_early:
            warn(
                f"{n_ended_early:,} flows were written out before their timeout, to "
                f"stay within max_open_flows={max_open_flows:,}. No packet is lost, "
                "but any of them that went on has a second row."
            )

    return chunks()
