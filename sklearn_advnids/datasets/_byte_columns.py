"""The byte columns of Payload-Byte tables, as one uint8 array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids.datasets._values import Mask, to_numbers

_STEP = 1 << 17  # these characters and their temporaries stay in the L2 cache
_NOT_A_BYTE = np.uint16(256)


def _numbers_before(chars: NDArray[np.uint8], boundary: Mask) -> NDArray[np.uint16]:
    """Return the number in the cell that ends at each boundary; over 255 if no byte.

    The first four characters only give context.
    """
    digits = chars - np.uint8(ord("0"))
    is_digit = digits < 10
    digits *= is_digit
    ones, tens, hundreds, before = (slice(start, start - 4) for start in (3, 2, 1, 0))
    whole = is_digit[hundreds] & boundary[before] | boundary[hundreds]
    whole = is_digit[ones] & (is_digit[tens] & whole | boundary[tens])
    values = digits[hundreds] * is_digit[tens] * np.uint16(100)
    values += digits[tens] * np.uint8(10) + digits[ones]
    values += ~whole * _NOT_A_BYTE
    return values.compress(boundary[4:])


def split_bytes(
    text: bytes, separator: str, n_bytes: int, width: int
) -> tuple[NDArray[np.uint8], bytes] | None:
    """Return the bytes that lead each line, and the lines without them.

    A CSV parser spends longer on the bookkeeping of 1,500 columns than on their
    digits. None means that some line is not ``width`` cells led by plain bytes.
    """
    mark, parts, others, start = separator.encode(), [], [], 0
    while start < len(text):
        stop = text.find(b"\n", start + _STEP) + 1 or len(text)
        lines = text[start:stop]
        chars = np.frombuffer(b"\n\n\n\n" + lines, np.uint8)
        values = _numbers_before(chars, (chars == ord(mark)) | (chars == ord("\n")))
        rows = lines.split(b"\n")[:-1]
        if len(values) != len(rows) * width:
            return None
        # Were one line short and another long, a line end would lie among the bytes.
        if any(row.count(mark) != width - 1 for row in rows):
            return None
        values = values.reshape(len(rows), width)[:, :n_bytes]
        if values.max() > 255:
            return None
        parts.append(values.astype(np.uint8))
        others += [mark.join(row.rsplit(mark, width - n_bytes)[1:]) for row in rows]
        start = stop
    return (np.concatenate(parts), b"\n".join([*others, b""])) if parts else None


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
    return np.ascontiguousarray(payloads.T), unreadable, blank.all(axis=0)
