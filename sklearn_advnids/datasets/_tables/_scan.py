"""A compiled shortcut through plain CSV, which reads numbers twice as fast as Arrow.

It takes only lines with the right number of cells and no quotes, and converts only the
numbers that one division gives exactly. Everything else is left to Arrow.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sklearn_advnids._estimator._jit import inline, kernel
from sklearn_advnids.datasets._tables._values import to_numbers

_SKIP, _NUMBER, _TEXT = range(3)
_LF, _CR, _MINUS, _POINT, _ZERO = b"\n\r-.0"
_POWERS = 10.0 ** np.arange(19)
# Unsigned positions spare numba the check for negative ones.
_START, _ONE = np.uint64(0), np.uint64(1)


@kernel
def _count_lines(data: Any) -> int:
    count = 0
    for at in range(len(data)):
        count += data[at] == _LF
    return count


@inline
def _number(data: Any, at: Any) -> tuple[float, Any]:
    """Return the number that begins here, and its end. Infinity if it isn't exact."""
    sign, digits, point = 1.0, 0, _START
    if data[at] == _MINUS:
        sign, at = -1.0, at + _ONE
    first = at
    while True:
        digit = data[at] - _ZERO
        if 0 <= digit <= 9:
            digits = digits * 10 + digit
        elif data[at] == _POINT and point == _START and at > first:
            point = at + _ONE
        else:
            break
        at += _ONE
    if at == first:
        return np.nan, at
    if at - first > 18 or digits > 2**53:
        return np.inf, at
    return sign * (digits / _POWERS[at - point] if point else digits), at


@kernel
def _scan(
    data: Any, separator: int, roles: Any, numbers: Any, texts: Any, others: Any
) -> int:
    """Fill in each cell's number, or its start and stop in ``texts`` or ``others``.

    Returns how many numeric cells are among the others, or -1 for a misfit line.
    """
    at, n_others = _START, 0
    for row in range(numbers.shape[1]):
        number = text = _START
        for column in range(len(roles)):
            start, value, role = at, 0.0, roles[column]
            if role == _NUMBER:
                value, at = _number(data, at)
            stop = at
            while data[at] != separator and data[at] != _LF:
                at += _ONE
            end, is_last = at, data[at] == _LF
            if is_last != (column == len(roles) - 1):
                return -1
            if is_last and end > start and data[end - _ONE] == _CR:
                end -= _ONE
            at += _ONE
            if role == _TEXT:
                texts[text, row, 0], texts[text, row, 1] = start, end
                text += _ONE
            elif role == _NUMBER:
                numbers[number, row] = value
                if stop != end or value == np.inf:
                    others[0, n_others, 0], others[0, n_others, 1] = start, end
                    others[1, n_others, 0], others[1, n_others, 1] = number, row
                    n_others += 1
                number += _ONE
    return n_others


def _empty(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Return an array from Arrow's pool, which keeps its pages from block to block."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(pa.allocate_buffer(size), dtype).reshape(shape)


def _strings(block: bytes, spans: NDArray[np.int32]) -> pa.Array:
    """Return the text between each start and stop."""
    buffers = [None, pa.py_buffer(spans), pa.py_buffer(block)]
    with_gaps = pa.Array.from_buffers(pa.binary(), spans.size - 1, buffers)
    return with_gaps.take(np.arange(0, spans.size, 2)).cast(pa.string())


def scan_block(
    block: bytes, separator: str, width: int, types: dict[int, pa.DataType]
) -> dict[int, pa.Array] | None:
    """Return the columns that have a type, as numbers or text; None if that fails."""
    if b'"' in block or not block.endswith(b"\n"):
        return None
    roles = np.full(width, _SKIP, np.int8)
    for position, kind in types.items():
        roles[position] = _NUMBER if pa.types.is_primitive(kind) else _TEXT
    numeric, textual = np.flatnonzero(roles == _NUMBER), np.flatnonzero(roles == _TEXT)
    data = np.frombuffer(block, np.uint8)
    n_rows = _count_lines(data)
    if n_rows * width > len(block):
        return None
    numbers = _empty((len(numeric), n_rows), np.float64)
    texts = _empty((len(textual), n_rows, 2), np.int32)
    others = _empty((2, numbers.size, 2), np.int32)
    n_others = _scan(data, ord(separator), roles, numbers, texts, others)
    if n_others < 0:
        return None
    if n_others:
        spans, places = others[:, :n_others]
        values, unreadable = to_numbers(_strings(block, spans))
        whole = [pa.types.is_integer(types[at]) for at in numeric.tolist()]
        rounded = np.take(whole, places[:, 0]) & (values >= 2**53)
        if unreadable.any() or rounded.any():
            return None
        numbers[places[:, 0], places[:, 1]] = values
    columns = dict(zip(numeric.tolist(), map(pa.array, numbers), strict=True))
    for position, spans in zip(textual.tolist(), texts, strict=True):
        cells = _strings(block, spans)
        is_coded = pa.types.is_dictionary(types[position])
        columns[position] = cells.dictionary_encode() if is_coded else cells
    return columns
