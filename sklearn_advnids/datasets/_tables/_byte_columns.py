"""Columns that each hold one byte, as one uint8 array."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from sklearn_advnids.datasets._tables._values import Mask, to_numbers

BYTES = "payload"  # the name of the one column that they become


def split_bytes(
    text: bytes, separator: str, n_bytes: int, width: int
) -> tuple[NDArray[np.uint8], bytes] | None:
    """Return the bytes that lead each line, and the lines without them.

    Arrow spends longer on the bookkeeping of 1,500 columns than on their digits, so it
    gets them as one. None means that some line is not ``width`` cells led by bytes.
    """
    mark, lines = separator.encode(), text.splitlines()
    if any(line.count(mark) != width - 1 for line in lines):
        return None
    split = [line.rsplit(mark, width - n_bytes) for line in lines]
    column = mark.join([cells[0] for cells in split])
    column = column.translate(bytes.maketrans(mark, b"\n"))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(column),
            pyarrow.csv.ReadOptions(
                column_names=[BYTES], use_threads=False, block_size=1 << 17
            ),
            pyarrow.csv.ParseOptions(quote_char=False),
            pyarrow.csv.ConvertOptions(
                column_types={BYTES: pa.uint8()}, null_values=[]
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(lines) * n_bytes:  # some cell is blank
        return None
    others = b"".join([mark.join(cells[1:]) + b"\n" for cells in split])
    return table[BYTES].to_numpy().reshape(-1, n_bytes), others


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
