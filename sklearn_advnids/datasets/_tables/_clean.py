"""From a file that holds a table to its clean rows."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids.datasets._layouts._layout import (
    PAYLOAD_BYTE,
    TEXT_KINDS,
    byte_column,
)
from sklearn_advnids.datasets._tables._byte_columns import stack_bytes
from sklearn_advnids.datasets._tables._delimited import DelimitedTable
from sklearn_advnids.datasets._tables._files import (
    PARQUET,
    File,
    FileError,
    blaming,
    text_blocks,
)
from sklearn_advnids.datasets._tables._json_lines import JsonTable, is_json
from sklearn_advnids.datasets._tables._parquet import ParquetTable
from sklearn_advnids.datasets._tables._parts import Part, Text, map_in_threads
from sklearn_advnids.datasets._tables._table import Cells, Table
from sklearn_advnids.datasets._tables._times import to_times
from sklearn_advnids.datasets._tables._values import Mask, to_numbers, to_text

OTHER_EVENT = "not a flow event"
_PATIENCE = 10_000  # unreadable rows at the top of a file


class Options(NamedTuple):
    """What a user has said about spellings that can be ambiguous."""

    decimal: str | None = None
    day_first: bool | None = None


def open_table(file: File, options: Options) -> Table:
    """Read as much of a file as tells its layout."""
    if file.kind == PARQUET:
        return ParquetTable(file.stream, options.decimal)
    blocks = text_blocks(file)
    head = next(blocks, "")
    if is_json(head):
        return JsonTable(head, blocks)
    return DelimitedTable(head, blocks, options.decimal)


def common_columns(names: list[set[str]]) -> set[str]:
    """Return the columns that every table has, and warn of the others."""
    common = set.intersection(*names)
    if lost := set.union(*names) - common:
        warn(
            f"Only some of the files have the columns {sorted(lost)}, so these are "
            "left out. Read the files one at a time to keep them.",
        )
    return common


def _convert(
    table: Table, name: str, cells: pa.Array, options: Options
) -> tuple[Any, dict[str, Mask]]:
    """Return a column's values, and the rows to leave out by reason."""
    kind = table.layout.kind(name)
    if kind in TEXT_KINDS:
        return to_text(cells, kind, table.layout.categories.get(name)), {}
    if kind.endswith("time"):
        times, unreadable = to_times(cells, kind, table.decimal, options.day_first)
        return times, {f"unreadable {name}": unreadable}
    values, unreadable = to_numbers(cells, kind, table.decimal)
    faults = {f"unreadable {name}": unreadable}
    if kind in ("count", "port"):
        unreadable |= values > np.floor(values)
    if kind == "port":
        faults["port out of range"] = (values < 0) | (values > 65535)
    return values, faults


def _all_missing(columns: list[Any], n_rows: int) -> Mask:
    missing = np.ones(n_rows, dtype=bool)
    for values in columns:
        if missing.any():
            missing &= (
                values.holds(None) if isinstance(values, Text) else np.isnan(values)
            )
    return missing


def _take_payloads(cells: Cells, decimal: str) -> tuple[Any, Mask, Mask]:
    """Take the byte columns out of ``cells``; return as ``stack_bytes`` does."""
    if (payloads := cells.pop("payload", None)) is not None:
        no_rows = np.zeros(len(payloads), dtype=bool)
        return payloads, no_rows, no_rows
    columns: list[Any] = []
    while byte_column(len(columns) + 1) in cells:
        columns.append(cells.pop(byte_column(len(columns) + 1)))
    return stack_bytes(columns, decimal)


def _one_array(cells: Any) -> Any:
    if not isinstance(cells, pa.ChunkedArray):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def _clean(table: Table, options: Options, block: Any) -> Part:
    layout = table.layout
    skipped: Counter[str] = Counter()
    cells = {name: _one_array(one) for name, one in table.parse(block, skipped).items()}
    n_rows = len(next(iter(cells.values())))
    if layout.sensor:
        cells = dict.fromkeys(layout.features, pa.nulls(n_rows, pa.string())) | cells

    columns, faults = {}, []
    if layout is PAYLOAD_BYTE:
        payloads, not_bytes, featureless = _take_payloads(cells, table.decimal)
        faults.append(("not a byte from 0 to 255", not_bytes))
    for name, column in cells.items():
        columns[name], found = _convert(table, name, column, options)
        faults += found.items()
    if layout is not PAYLOAD_BYTE:
        features = [columns[name] for name in layout.features if name in columns]
        featureless = _all_missing(features, n_rows)
    if layout.event and "event" in columns:
        faults.insert(0, (OTHER_EVENT, ~columns["event"].holds(layout.event, None)))
    empty = featureless & _all_missing(list(columns.values()), n_rows)
    faults.append(("no features", featureless & ~empty))
    if layout is PAYLOAD_BYTE:
        columns["payload"] = payloads

    keep = np.ones(n_rows, dtype=bool)
    for reason, rows in faults:
        if rows.any():
            skipped[reason] += int(np.count_nonzero(rows & keep))
            keep &= ~rows
    keep &= ~empty
    if not keep.all():
        columns = {name: values[keep] for name, values in columns.items()}
    return Part(columns, +skipped)


def clean_parts(file: File, table: Table, options: Options) -> Iterator[Part]:
    """Yield a table's rows; raise if it has some, and none can be read."""
    n_rows, faults = 0, Counter[str]()
    with blaming(file.name):
        for part in map_in_threads(partial(_clean, table, options), table.blocks):
            n_rows += part.n_rows
            faults += part.skipped
            del faults[OTHER_EVENT]
            if not n_rows and faults.total() > _PATIENCE:
                break
            yield part
        if faults and not n_rows:
            raise FileError(
                f"has the columns of {table.layout.name}, but no row that can be "
                f"read with {table.decimal!r} as the decimal mark. Rows by fault: "
                f"{dict(faults)}."
            )
