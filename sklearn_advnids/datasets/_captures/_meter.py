"""The flow meter: packets go in, and batches of finished flows come out."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids.datasets._captures._details import DETAIL
from sklearn_advnids.datasets._captures._duration import to_duration
from sklearn_advnids.datasets._captures._ring import (
    FLOW,
    NEVER,
    STATE,
    Ring,
    count_packets,
    find_buckets,
)

_BATCH_SIZE = 1 << 13


class Batch(NamedTuple):
    """Flows that have ended, and any details of their two directions.

    The meter overwrites these arrays when it goes on.
    """

    flows: NDArray[Any]
    details: NDArray[Any]


def _nanoseconds(timeout: Any, name: str) -> int:
    if timeout is None or (isinstance(timeout, int | float) and timeout >= NEVER / 1e9):
        return NEVER
    try:
        duration = to_duration(timeout)
    except (ValueError, OverflowError):
        duration = np.timedelta64("NaT", "ns")
    if not duration > np.timedelta64(0, "s"):
        raise ValueError(f"{name} must be a positive duration, got {timeout!r}.")
    return int(duration / np.timedelta64(1, "ns"))


class Meter:
    """Keeps the open flows from one block of packets to the next."""

    def __init__(
        self,
        idle_timeout: Any = None,
        active_timeout: Any = 1800,
        size: int = 500_000,
        detailed: bool = False,
    ) -> None:
        state = np.zeros(1, STATE)
        # Places start so high that the 0 of an empty bucket counts as overwritten.
        state["head"] = state["tail"] = 2 * size
        state["time"], state["now"], state["next_now"] = -1, -1, NEVER
        for name, default in (("tcp_timeout", 300), ("other_timeout", 60)):
            timeout = default if idle_timeout is None else idle_timeout
            state[name] = _nanoseconds(timeout, "idle_timeout")
        state["active_timeout"] = _nanoseconds(active_timeout, "active_timeout")
        # The secret changes where flows are kept, but never the result.
        state["secret"] = np.random.default_rng().integers(1 << 64, size=6, dtype="u8")
        try:
            self._ring = Ring(
                state,
                buckets=np.zeros(2 * size, np.int64),
                flows=np.zeros(size, FLOW),
                details=np.zeros((size * detailed, 2), DETAIL),
                out_flows=np.empty(_BATCH_SIZE, FLOW),
                out_details=np.empty((_BATCH_SIZE * detailed, 2), DETAIL),
            )
        except MemoryError as error:
            raise ValueError(
                f"max_open_flows={size:,} needs more memory than there is."
            ) from error

    def _take_output(self) -> Batch:
        ring = self._ring
        n_out, ring.state["n_out"] = ring.state["n_out"].item(), 0
        return Batch(ring.out_flows[:n_out], ring.out_details[:n_out])

    def count(self, packets: NDArray[Any], ids: NDArray[np.int64]) -> Iterator[Batch]:
        """Yield each batch that fills up, and put each packet's flow in ``ids``."""
        ring, homes, row = self._ring, np.empty(len(packets), np.uint32), 0
        find_buckets(ring, packets, homes)
        while (row := count_packets(ring, packets, homes, ids, row)) < len(packets):
            yield self._take_output()

    def finish(self) -> Iterator[Batch]:
        """Yield the remaining flows, in one batch or more."""
        yield self._take_output()
        ring = self._ring
        place, tail = ring.state[["head", "tail"]].item()
        while place < tail:
            start = place % len(ring.flows)
            stop = min(start + tail - place, start + _BATCH_SIZE, len(ring.flows))
            yield Batch(ring.flows[start:stop], ring.details[start:stop])
            place += stop - start
