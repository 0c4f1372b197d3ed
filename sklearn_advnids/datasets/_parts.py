"""Rows on their way from a file to a result."""

import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import union_categoricals

_MAX_THREADS = 8


class Part(NamedTuple):
    """Some rows as columns of one length, and the count of rows left out, by reason."""

    columns: dict[str, Any]  # numpy arrays, Categoricals or Arrow arrays
    skipped: Counter[str]

    @property
    def n_rows(self) -> int:
        """The length of the columns."""
        return len(next(iter(self.columns.values())))


def map_in_threads(
    function: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[Any]:
    """Yield results in order, taking no more items ahead than there are threads."""
    n_threads = min(pa.cpu_count(), _MAX_THREADS)
    running: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(n_threads) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > n_threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class _GrowingColumn:
    """A column that grows in place, so that its rows are never held twice."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._pieces: list[Any] = []

    def add(self, values: Any) -> None:
        if isinstance(values, np.ndarray):
            self._buffer += values.reshape(-1).view(np.uint8).data
            self._dtype, self._shape = values.dtype, (-1, *values.shape[1:])
        else:
            self._pieces.append(values)

    def finish(self) -> Any:
        if not self._pieces:
            return np.frombuffer(self._buffer, self._dtype).reshape(self._shape)
        if not isinstance(self._pieces[0], pd.Categorical):
            return pa.chunked_array(self._pieces)
        joined = union_categoricals(self._pieces)
        used = np.zeros(len(joined.categories) + 1, dtype=bool)
        used[joined.codes] = True
        return joined.set_categories(joined.categories[used[:-1]].sort_values())


def regroup(parts: Iterable[Part], size: int = sys.maxsize) -> Iterator[Part]:
    """Yield the same rows in parts of ``size`` rows, and then the rest."""
    columns: dict[str, _GrowingColumn] = {}
    skipped: Counter[str] = Counter()
    room = size

    def finish() -> Part:
        done = {name: columns.pop(name).finish() for name in list(columns)}
        return Part(done, skipped)

    for part in parts:
        start = 0
        while True:
            stop = min(part.n_rows, start + room)
            for name, values in part.columns.items():
                columns.setdefault(name, _GrowingColumn()).add(values[start:stop])
            room, start = room - (stop - start), stop
            if stop == part.n_rows:
                break
            yield finish()
            room, skipped = size, Counter()
        skipped += part.skipped
    yield finish()
