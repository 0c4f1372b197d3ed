"""Rows on their way from a file to a result."""

import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tqdm import tqdm

_MAX_THREADS = 8
_MANY_ROWS = 50_000  # enough to be worth a thread for each column
_LONG = 200_000  # rows, after which threads fill the columns too
_PARTS_BEHIND = 4  # how far those threads may lag
_MIDDLING = 1 << 18  # bytes of a column


class Text:
    """A column that holds ``names[codes]``, where names may repeat or be null."""

    def __init__(self, names: pa.Array, codes: NDArray[Any]) -> None:
        self.names = names
        self.codes = codes.astype(np.min_scalar_type(len(names)), copy=False)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Text":
        return Text(self.names, self.codes[rows])

    def holds(self, *values: str | None) -> NDArray[np.bool_]:
        """Tell which rows hold one of ``values``; None stands for missing."""
        found = pc.is_in(self.names, pa.array(values, pa.string()))
        return np.asarray(found)[self.codes]


def join_text(pieces: list[Text]) -> pd.Categorical:
    """Return pieces as one column, whose categories are sorted and all in use."""
    names = pa.chunked_array([piece.names for piece in pieces]).dictionary_encode()
    distinct = names.combine_chunks()
    firsts = np.cumsum([0, *(len(piece.names) for piece in pieces)])
    positions = np.asarray(distinct.indices.fill_null(-1))
    codes = np.concatenate(
        [
            positions[first:].take(piece.codes)
            for piece, first in zip(pieces, firsts, strict=False)
        ]
    )
    used = np.zeros(len(distinct.dictionary) + 1, dtype=bool)
    used[codes] = True
    order = np.asarray(pc.sort_indices(distinct.dictionary))
    order = order[used[order]]
    ranks = np.full(len(used), -1, dtype=np.min_scalar_type(-1 - len(order)))
    ranks[order] = np.arange(len(order))
    categories = distinct.dictionary.take(order).to_pandas()
    return pd.Categorical.from_codes(ranks.take(codes), categories, validate=False)


class Part(NamedTuple):
    """Some rows as columns of one length, and the count of rows left out, by reason."""

    columns: dict[str, Any]  # numpy arrays, Text or Arrow arrays
    skipped: Counter[str]

    @property
    def n_rows(self) -> int:
        """The length of the columns."""
        return len(next(iter(self.columns.values())))


def _count_threads() -> int:
    return min(pa.cpu_count(), _MAX_THREADS)


def map_in_threads(
    function: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[Any]:
    """Yield results in order, taking no more items ahead than there are threads."""
    n_threads = _count_threads()
    running: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(n_threads) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > n_threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def with_progress(parts: Iterable[Part], verbose: bool) -> Iterator[Part]:
    """Yield the parts, and show the count of their rows if asked to."""
    if not verbose:
        yield from parts
        return
    with tqdm(unit=" rows", unit_scale=True) as bar:
        for part in parts:
            bar.update(part.n_rows)
            yield part


class _GrowingColumn:
    """A column that rows are added to, so that the table is never held twice."""

    def __init__(self, max_rows: int) -> None:
        self._max_rows, self._size = max_rows, 0
        self._array: NDArray[Any] | None = None
        self._pieces: list[Any] = []

    def add(self, values: Any) -> None:
        if not isinstance(values, np.ndarray):
            self._pieces.append(values)
            return
        start, self._size = self._size, self._size + len(values)
        if self._array is None:
            # Zeros take no memory until they are written to, so they are only counted.
            is_number = values.ndim == 1 and values.dtype == np.float64
            if is_number and not values.view(np.int64).any():
                return
            self._array = np.zeros((self._size, *values.shape[1:]), values.dtype)
        elif self._size > len(self._array):
            self._array = self._grown(self._array)
        self._array[start : self._size] = values

    def _grown(self, array: NDArray[Any]) -> NDArray[Any]:
        # Wide rows, such as payloads, are most of the result: never hold them twice.
        row_size = array[:1].nbytes
        if array.nbytes < _MIDDLING or row_size > 32:
            array.resize((self._size, *array.shape[1:]), refcheck=False)
            return array
        # A large new array gets huge pages, which are many times as fast to fill.
        rows = max(self._size, 4 * len(array), 32 * _MIDDLING // row_size)
        rows = min(rows, self._max_rows)
        larger = np.empty((rows, *array.shape[1:]), array.dtype)
        larger[: len(array)] = array
        return larger

    def finish(self) -> Any:
        if self._array is not None:
            self._array.resize((self._size, *self._array.shape[1:]), refcheck=False)
            return self._array
        if not self._pieces:
            return np.zeros(self._size)
        is_text = isinstance(self._pieces[0], Text)
        return join_text(self._pieces) if is_text else pa.chunked_array(self._pieces)


class _GrowingTable:
    """The columns of a result. Each is filled by one thread, to keep its order."""

    def __init__(self, max_rows: int, threads: list[ThreadPoolExecutor]) -> None:
        self.n_rows = 0
        self._max_rows, self._threads = max_rows, threads
        self._columns: dict[str, _GrowingColumn] = {}
        self._pending: deque[Future[None]] = deque()

    def _add(self, part: Part, rows: slice, names: list[str]) -> None:
        for name in names:
            self._columns[name].add(part.columns[name][rows])

    def add(self, part: Part, start: int, stop: int) -> None:
        names, rows = list(part.columns), slice(start, stop)
        self._columns = self._columns or {
            name: _GrowingColumn(self._max_rows) for name in names
        }
        if self.n_rows < _LONG:
            self._add(part, rows, names)
        else:  # the wait for fresh memory is now the main cost, so threads share it
            for first, thread in enumerate(self._threads):
                share = names[first :: len(self._threads)]
                self._pending.append(thread.submit(self._add, part, rows, share))
            while len(self._pending) > _PARTS_BEHIND * len(self._threads):
                self._pending.popleft().result()
        self.n_rows += stop - start

    def finish(self) -> dict[str, Any]:
        """Return the columns, and start again with no rows."""
        while self._pending:
            self._pending.popleft().result()
        with ThreadPoolExecutor(len(self._threads)) as pool:
            each: Any = map if self.n_rows < _MANY_ROWS else pool.map
            done = each(_GrowingColumn.finish, self._columns.values())
            columns = dict(zip(self._columns, done, strict=True))
        self._columns, self.n_rows = {}, 0
        return columns


def regroup(parts: Iterable[Part], size: int = sys.maxsize) -> Iterator[Part]:
    """Yield the same rows in parts of ``size`` rows, and then the rest.

    Text comes out as Categoricals.
    """
    skipped: Counter[str] = Counter()
    with ExitStack() as stack:
        threads = [
            stack.enter_context(ThreadPoolExecutor(1)) for _ in range(_count_threads())
        ]
        table = _GrowingTable(size, threads)
        for part in parts:
            start = 0
            while True:
                stop = min(part.n_rows, start + size - table.n_rows)
                table.add(part, start, stop)
                if (start := stop) == part.n_rows:
                    break
                yield Part(table.finish(), skipped)
                skipped = Counter()
            skipped += part.skipped
        yield Part(table.finish(), skipped)
