"""Columns that each hold one byte, as one uint8 array."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids.datasets._tables._values import Mask, to_numbers

BYTES = "payload"  # the name of the one column that they become
_STEP = 1 << 18  # these characters and their temporaries stay in the cache
_NOT_A_BYTE, _LINE_END = 8, 64  # in hundreds


def _cell_values(lines: list[bytes], separator: bytes) -> NDArray[np.uint16]:
    """Return each cell's number: over 255 if no byte, and more at a line's end."""
    chars = np.frombuffer(b"".join([b"\n\n\n\n", *lines]), np.uint8)
    line_end = chars == ord("\n")
    boundary = line_end | (chars == ord(separator))
    digits = chars - np.uint8(ord("0"))
    is_digit = digits < 10
    digits *= is_digit.view(np.uint8)
    # Read the three characters before every position as a number, all at once. Only
    # the positions of separators and line ends do follow a cell, and those are kept.
    ones, tens, hundreds, before = (slice(start, start - 4) for start in (3, 2, 1, 0))
    whole = is_digit[hundreds] & boundary[before] | boundary[hundreds]
    whole = is_digit[ones] & (is_digit[tens] & whole | boundary[tens])
    high = digits[hundreds] * is_digit[tens].view(np.uint8)
    high += (~whole).view(np.uint8) * _NOT_A_BYTE
    high += line_end[4:].view(np.uint8) * _LINE_END
    values = high * np.uint16(100)
    values += digits[tens] * 10 + digits[ones]
    return values.compress(boundary[4:])


def split_bytes(
    text: bytes, separator: str, n_bytes: int, width: int
) -> tuple[NDArray[np.uint8], bytes] | None:
    """Return the bytes that lead each line, and the lines without them.

    A CSV parser spends longer on the bookkeeping of 1,500 columns than on their
    digits. None means that some line is not ``width`` cells led by plain bytes.
    """
    mark, parts, others, stream = separator.encode(), [], [], io.BytesIO(text)
    while lines := stream.readlines(_STEP):
        values = _cell_values(lines, mark)
        if len(values) != len(lines) * width:
            return None
        values = values.reshape(len(lines), width)
        if values[:, -1].min() < 100 * _LINE_END:
            return None
        values[:, -1] -= 100 * _LINE_END
        if values[:, :n_bytes].max() > 255:
            return None
        parts.append(values[:, :n_bytes].astype(np.uint8))
        others += [mark.join(line.rsplit(mark, width - n_bytes)[1:]) for line in lines]
    return (np.concatenate(parts), b"".join(others)) if parts else None


def stack_bytes(
    columns: list[Any], decimal: str
) -> tuple[NDArray[np.uint8], Mask, Mask]:
    """Return columns as rows of bytes, the rows that aren't such, and the blank rows.

    Blank cells at the end of a row are padding.
    """
    values = np.stack([to_numbers(column, decimal=decimal) for column in columns])
    numbers, unreadable = values[:, 0], values[:, 1].any(axis=0)
    blank = np.isnan(numbers)
    numbers[blank] = 0
    payloads = numbers.clip(0, 255).astype(np.uint8)
    unreadable |= (payloads != numbers).any(axis=0)
    unreadable |= (blank[:-1] & ~blank[1:]).any(axis=0)
    return np.ascontiguousarray(payloads.T), unreadable, np.asarray(blank.all(axis=0))
