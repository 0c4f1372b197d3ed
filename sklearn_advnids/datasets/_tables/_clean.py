"""From a file that holds a table to its clean rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids.datasets._layout import ID_KINDS, TEXT_KINDS, TIME_KINDS
from sklearn_advnids.datasets._tables._byte_columns import BYTES, stack_bytes
from sklearn_advnids.datasets._tables._files import FileError, blaming
from sklearn_advnids.datasets._tables._parser import GAP, OTHER_EVENT, Parser, Records
from sklearn_advnids.datasets._tables._parts import Part, Text, map_in_threads, take
from sklearn_advnids.datasets._tables._times import to_times
from sklearn_advnids.datasets._tables._values import Mask, to_ids, to_numbers, to_text

POSITION = "record number"  # a column, which counts skipped records too
_PATIENCE = 10_000  # unreadable rows at the top of a file


def shared_columns(names: list[set[str]]) -> set[str]:
    """Return the columns that every table has, and warn of the others."""
    shared = set.intersection(*names)
    if lost := set.union(*names) - shared:
        warn(
            f"Only some of the files have the columns {sorted(lost)}, so these are "
            "left out. Read the files one at a time to keep them.",
        )
    return shared


def _convert(parser: Parser, name: str, cells: pa.Array) -> tuple[Any, dict[str, Mask]]:
    """Return a column's values, and the rows to leave out by reason."""
    kind, decimal = parser.schema.kind(name), parser.decimal
    if kind in TEXT_KINDS:
        return to_text(cells, kind, name in parser.schema.keep_dash), {}
    if kind in ID_KINDS:
        return to_ids(cells, kind, decimal), {}
    if kind in TIME_KINDS:
        day_first, known = parser.options.day_first, parser.schema.day_first
        times, unreadable = to_times(cells, kind, decimal, day_first, known)
        return times, {f"unreadable {name}": unreadable}
    values, unreadable = to_numbers(cells, kind, decimal)
    faults = {f"unreadable {name}": unreadable}
    if kind == "port or -1":
        values, kind = np.where(values == -1, np.nan, values), "port"
    if kind in ("count", "port"):
        unreadable |= values > np.floor(values)
    if kind == "port":
        faults["port out of range"] = (values < 0) | (values > 65535)
    return values, faults


def is_missing(values: Any) -> Mask:
    """Tell which rows of a clean column are missing."""
    if isinstance(values, Text):
        return values.holds(None)
    is_arrow = isinstance(values, pa.Array)
    return np.asarray(values.is_null()) if is_arrow else np.isnan(values)


def _all_missing(columns: list[Any], among: Mask) -> Mask:
    for values in columns:
        if not among.any():
            break
        among = among & is_missing(values)
    return among


def _clean(rows: Records, names: Collection[str]) -> tuple[Parser, Part]:
    parser, schema = rows.parser, rows.parser.schema
    cells = dict(rows.cells)
    n_rows = len(next(iter(cells.values())))
    faults, featureless = list(rows.faults.items()), np.ones(n_rows, dtype=bool)

    payloads = cells.pop(BYTES, None) if BYTES not in parser.names else None
    if single := [cells.pop(key) for key in rows.cells if schema.kind(key) == "byte"]:
        payloads, not_bytes, featureless = stack_bytes(single, parser.decimal)
        faults.append(("not a byte from 0 to 255", not_bytes))
    elif payloads is not None:
        featureless = ~featureless
    for reason, patterns in ((OTHER_EVENT, schema.other_events), (GAP, schema.gaps)):
        for name in cells.keys() & patterns.keys():
            text, pattern = to_text(cells[name], "lower"), patterns[name]
            found = [re.fullmatch(pattern, one or "") for one in text.names.to_pylist()]
            faults.append((reason, np.array(found, dtype=bool)[text.codes]))

    blank = pa.nulls(n_rows, pa.string())
    columns = {}
    for name in names:
        columns[name], unsound = _convert(parser, name, cells.get(name, blank))
        faults += unsound.items()
    if payloads is None:
        features = [columns[name] for name in schema.features if name in columns]
        featureless = _all_missing(features, featureless)
    empty = _all_missing(list(columns.values()), featureless)
    faults.append(("no features", featureless & ~empty))
    if payloads is not None:
        columns[BYTES] = payloads

    keep, skipped = np.ones(n_rows, dtype=bool), Counter[str]()
    for reason, faulty in faults:
        skipped[reason] += int(np.count_nonzero(faulty & keep))
        keep &= ~faulty
    empty = empty & keep
    columns[POSITION] = np.cumsum(~empty) - 1 if empty.any() else np.arange(n_rows)
    keep &= ~empty
    if not keep.all():
        columns = take(columns, np.flatnonzero(keep))
    return parser, Part(columns, +skipped)


def _sections(first: Parser, names: Collection[str]) -> Iterator[tuple[Parser, Part]]:
    """Clean blocks in threads, and again those that lay behind a change of header."""
    current = first

    def clean(block: Any) -> tuple[Any, Parser, list[tuple[Parser, Part]]]:
        parser = current
        return block, parser, [_clean(rows, names) for rows in parser.parse(block)]

    for block, assumed, sections in map_in_threads(clean, first.blocks):
        if assumed is not current:
            *_, sections = clean(block)
        current = sections[-1][0]
        yield from sections


def clean_parts(file: str, first: Parser, names: Collection[str]) -> Iterator[Part]:
    """Yield the columns ``names`` of a table, with missing values where it lacks one.

    Raises if the table has rows, and none can be read.
    """
    n_rows, n_records, faults = 0, 0, Counter[str]()
    known = {*first.names, *names, *first.schema.row_keys}
    # A row with several faults is counted under that of its leftmost column.
    names = sorted(names, key=lambda name: (first.positions.get(name, -1), name))
    with blaming(file):
        for parser, part in _sections(first, names):
            first.ignored += [key for key in parser.ignored if key not in first.ignored]
            if late := parser.positions.keys() - known:
                known |= late
                warn(
                    f"Only a later header in {file} has the columns "
                    f"{sorted(late)}, so these are left out. Split the file there."
                )
            part.columns[POSITION] += n_records
            n_rows += part.n_rows
            n_records += part.n_rows + part.skipped.total()
            faults += part.skipped
            del faults[OTHER_EVENT], faults[GAP]
            if not n_rows and faults.total() > _PATIENCE:
                break
            yield part
        if faults and not n_rows:
            raise FileError(
                f"has the columns of {first.schema.name}, but no row that can be "
                f"read with {first.decimal!r} as the decimal mark. Rows by fault: "
                f"{dict(faults)}."
            )
