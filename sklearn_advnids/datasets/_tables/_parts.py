"""Rows on their way from a file to a result."""

import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tqdm import tqdm

Columns = dict[str, Any]  # numpy arrays, Text or Arrow arrays, all of one length

_MAX_THREADS = 8
_WIDE = 32  # bytes in one row of a column


class Text:
    """A column that holds ``names[codes]``, where names may repeat or be null."""

    def __init__(self, names: pa.Array, codes: NDArray[Any]) -> None:
        self.names = names
        self.codes = codes.astype(np.min_scalar_type(len(names)), copy=False)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Text":
        codes = self.codes[rows]
        if len(codes) < len(self.names):  # a few rows needn't keep every name alive
            return Text(self.names.take(codes), np.arange(len(codes)))
        return Text(self.names, codes)

    take = __getitem__

    def holds(self, *values: str | None) -> NDArray[np.bool_]:
        """Tell which rows hold one of ``values``; None stands for missing."""
        found = pc.is_in(self.names, pa.array(values, pa.string()))
        return np.asarray(found)[self.codes]

    def matches(self, pattern: str) -> NDArray[np.bool_]:
        """Tell which rows have a regular expression in them."""
        found = pc.match_substring_regex(self.names, pattern).fill_null(False)
        return np.asarray(found)[self.codes]


def concatenate(pieces: list[Any]) -> Any:
    """Return the pieces of a column as one. Text then has each name only once."""
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    if not isinstance(pieces[0], Text):
        return pa.concat_arrays(pieces)
    names = pa.chunked_array([piece.names for piece in pieces])
    distinct = names.dictionary_encode("encode").combine_chunks()
    codes = Text(distinct.dictionary, np.asarray(distinct.indices)).codes
    firsts = np.cumsum([0, *(len(piece.names) for piece in pieces[:-1])])
    recoded = [codes[at:][one.codes] for at, one in zip(firsts, pieces, strict=True)]
    return Text(distinct.dictionary, np.concatenate(recoded))


def to_categorical(*pieces: Text) -> pd.Categorical:
    """Return pieces as one column, whose categories are sorted and all in use."""
    text = concatenate(list(pieces))
    used = np.zeros(len(text.names), dtype=bool)
    used[text.codes] = True
    order = np.asarray(pc.sort_indices(text.names))
    order = order[(used & np.asarray(text.names.is_valid()))[order]]
    ranks = np.full(len(used), -1, dtype=np.min_scalar_type(-1 - len(order)))
    ranks[order] = np.arange(len(order))
    categories = text.names.take(order).to_pandas()
    return pd.Categorical.from_codes(ranks[text.codes], categories, validate=False)


def take(columns: Columns, rows: NDArray[np.intp]) -> Columns:
    """Return the rows at some positions."""
    return {
        name: values[rows] if isinstance(values, np.ndarray) else values.take(rows)
        for name, values in columns.items()
    }


def join(tables: Sequence[Columns]) -> Columns:
    """Return the rows of several tables as one."""
    return {name: concatenate([one[name] for one in tables]) for name in tables[0]}


def choose(mask: NDArray[np.bool_], chosen: Any, other: Any) -> Any:
    """Return the values of one column where ``mask`` is set, and else the other's."""
    return concatenate([other, chosen]).take(np.arange(len(mask)) + mask * len(mask))


def turn(columns: Columns, mask: NDArray[np.bool_], *pairs: Sequence[str]) -> Columns:
    """Return columns in which each pair has changed places where ``mask`` is set."""
    return columns | {
        one: choose(mask, columns[other], columns[one])
        for pair in (pairs if mask.any() else ())
        for one, other in (pair, pair[::-1])
        if one in columns and other in columns
    }


class Part(NamedTuple):
    """Some rows, and the count of the rows left out, by reason."""

    columns: Columns
    skipped: Counter[str]

    @property
    def n_rows(self) -> int:
        """The length of the columns."""
        return len(next(iter(self.columns.values())))


def map_in_threads(function: Callable[..., Any], items: Iterable[Any]) -> Iterator[Any]:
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


def with_progress(parts: Iterable[Part], verbose: bool) -> Iterator[Part]:
    """Yield the parts, and show the count of their rows if asked to."""
    if not verbose:
        yield from parts
        return
    with tqdm(unit=" rows", unit_scale=True) as bar:
        for part in parts:
            bar.update(part.n_rows)
            yield part


def _append(table: dict[str, Any], name: str, at: int, values: Any) -> None:
    """Add rows to a column that has ``at`` of them, and perhaps room to spare."""
    if not isinstance(values, np.ndarray):
        table.setdefault(name, []).append(values)
        return
    column, stop = table.setdefault(name, values[:0].copy()), at + len(values)
    if values[:1].nbytes > _WIDE:  # most of the result, which must not be held twice
        column.resize((stop, *values.shape[1:]), refcheck=False)
    elif stop > len(column):  # spare rows take no memory until they are written to
        table[name] = np.empty((4 * stop, *values.shape[1:]), column.dtype)
        table[name][:at] = column[:at]
    table[name][at:stop] = values


def _finish(table: dict[str, Any], n_rows: int) -> Columns:
    for name, pieces in table.items():
        if isinstance(pieces, list) and isinstance(pieces[0], Text):
            table[name] = to_categorical(*pieces)
        elif isinstance(pieces, list):
            table[name] = pa.chunked_array(pieces)
        else:
            pieces.resize((n_rows, *pieces.shape[1:]), refcheck=False)
    return table


def regroup(parts: Iterable[Part], size: int = sys.maxsize) -> Iterator[Part]:
    """Yield the same rows in parts of ``size`` rows, and then the rest.

    Text comes out as Categoricals.
    """
    table: dict[str, Any] = {}
    room, skipped = size, Counter[str]()
    for part in parts:
        start = 0
        while True:
            stop = min(part.n_rows, start + room)
            for name, values in part.columns.items():
                _append(table, name, size - room, values[start:stop])
            room, start = room - (stop - start), stop
            if stop == part.n_rows:
                break
            yield Part(_finish(table, size - room), skipped)
            table, room, skipped = {}, size, Counter()
        skipped += part.skipped
    pa.default_memory_pool().release_unused()  # what the parsers have finished with
    table = _finish(table, size - room)
    pa.default_memory_pool().release_unused()
    yield Part(table, skipped)
