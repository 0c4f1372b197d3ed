"""From a file that holds a table to its clean rows."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids.datasets._tables._byte_columns import BYTES, stack_bytes
from sklearn_advnids.datasets._tables._delimited import TOTALS_ROW, DelimitedParser
from sklearn_advnids.datasets._tables._files import (
    FRAME,
    PARQUET,
    File,
    FileError,
    blaming,
    decode,
    text_blocks,
)
from sklearn_advnids.datasets._tables._json_lines import JsonParser, is_json
from sklearn_advnids.datasets._tables._parser import (
    ID_KINDS,
    TEXT_KINDS,
    TIME_KINDS,
    Options,
    Parser,
    Rows,
    one_array,
)
from sklearn_advnids.datasets._tables._parts import Part, Text, map_in_threads
from sklearn_advnids.datasets._tables._times import to_times
from sklearn_advnids.datasets._tables._typed import TypedParser
from sklearn_advnids.datasets._tables._values import Mask, to_ids, to_numbers, to_text

POSITION = "record number"  # a column, which counts skipped records too
OTHER_EVENT = "not a flow event"
NEVER_ROWS = (OTHER_EVENT, TOTALS_ROW)  # nothing is lost when these are skipped
_PATIENCE = 10_000  # unreadable rows at the top of a file


class _Section(NamedTuple):
    """Clean rows that came under one header."""

    parser: Parser
    part: Part


def open_table(file: File, options: Options) -> Parser:
    """Read as much of a file as tells its schema."""
    if file.kind == FRAME:
        return TypedParser.of_frame(file.stream, options)
    if file.kind == PARQUET:
        return TypedParser.of_parquet(file.stream, options)
    blocks = text_blocks(file)
    head = next(blocks, b"")
    if is_json(decode(head)):
        return JsonParser(head, blocks, options)
    return DelimitedParser.of_file(head, blocks, options)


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
        return to_text(cells, kind, parser.schema.quirks.categories.get(name)), {}
    if kind in ID_KINDS:
        return to_ids(cells, kind, decimal), {}
    if kind in TIME_KINDS:
        times, unreadable = to_times(cells, kind, decimal, parser.options.day_first)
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


def _missing_column(kind: str, n_rows: int) -> Any:
    """Return the values of a column that a table lacks."""
    if kind in TEXT_KINDS:
        return Text(pa.nulls(1, pa.string()), np.zeros(n_rows, np.uint8))
    if kind in ID_KINDS:
        return pa.nulls(n_rows, pa.string() if kind == "id" else pa.uint64())
    return np.full(n_rows, np.datetime64("NaT", "ns") if kind in TIME_KINDS else np.nan)


def is_missing(values: Any) -> Mask:
    """Tell which rows of a clean column are missing."""
    if isinstance(values, Text):
        return values.holds(None)
    return (
        np.isnan(values)
        if isinstance(values, np.ndarray)
        else np.asarray(values.is_null())
    )


def _all_missing(columns: list[Any], among: Mask) -> Mask:
    for values in columns:
        if not among.any():
            break
        among = among & is_missing(values)
    return among


def _clean(rows: Rows, names: Collection[str]) -> _Section:
    parser, schema = rows.parser, rows.parser.schema
    cells = {name: one_array(column) for name, column in rows.cells.items()}
    n_rows = len(next(iter(cells.values())))
    faults, featureless = list(rows.faults.items()), np.ones(n_rows, dtype=bool)

    payloads = cells.pop(BYTES, None) if BYTES not in parser.names else None
    if single := [
        cells.pop(name) for name in list(cells) if schema.kind(name) == "byte"
    ]:
        payloads, not_bytes, featureless = stack_bytes(single, parser.decimal)
        faults.append(("not a byte from 0 to 255", not_bytes))
    elif payloads is not None:
        featureless = ~featureless
    if "event" in cells and schema.quirks.event:
        events = to_text(cells.pop("event"), "lower", None)
        fits = pc.match_substring_regex(events.names, f"^({schema.quirks.event})$")
        faults.append((OTHER_EVENT, ~np.asarray(fits.fill_null(True))[events.codes]))

    columns = {}
    for name in names:
        if name in cells:
            columns[name], found = _convert(parser, name, cells[name])
            faults += found.items()
        else:
            columns[name] = _missing_column(schema.kind(name), n_rows)
    if payloads is None:
        features = [columns[name] for name in schema.features if name in columns]
        featureless = _all_missing(features, featureless)
    empty = _all_missing(list(columns.values()), featureless)
    faults.append(("no features", featureless & ~empty))
    if payloads is not None:
        columns[BYTES] = payloads

    keep, skipped = np.ones(n_rows, dtype=bool), Counter[str]()
    for reason, faulty in faults:
        if faulty.any():
            skipped[reason] += int(np.count_nonzero(faulty & keep))
            keep &= ~faulty
    empty = empty & keep
    columns[POSITION] = np.cumsum(~empty) - 1 if empty.any() else np.arange(n_rows)
    keep &= ~empty
    if not keep.all():
        columns = {
            name: values.filter(keep) if isinstance(values, pa.Array) else values[keep]
            for name, values in columns.items()
        }
    return _Section(parser, Part(columns, +skipped))


def _sections(first: Parser, names: Collection[str]) -> Iterator[_Section]:
    """Clean blocks in threads, and again those that lay behind a change of header."""
    current = first

    def clean(block: Any) -> tuple[Any, Parser, list[_Section]]:
        parser = current
        return block, parser, [_clean(rows, names) for rows in parser.parse(block)]

    for block, assumed, sections in map_in_threads(clean, first.blocks):
        if assumed is not current:
            *_, sections = clean(block)
        current = sections[-1].parser
        yield from sections


def clean_parts(file: File, first: Parser, names: Collection[str]) -> Iterator[Part]:
    """Yield the columns ``names`` of a table, with missing values where it lacks one.

    Raises if the table has rows, and none can be read.
    """
    n_rows, n_records, faults, known = 0, 0, Counter[str](), set(first.names)
    # A row with several faults is counted under that of its leftmost column.
    names = sorted(names, key=lambda name: (first.positions.get(name, -1), name))
    with blaming(file.name):
        for parser, part in _sections(first, names):
            first.ignored += [
                name for name in parser.ignored if name not in first.ignored
            ]
            if late := parser.positions.keys() - known - {*names, "event"}:
                known |= late
                warn(
                    f"Only a later header in {file.name} has the columns "
                    f"{sorted(late)}, so these are left out. Split the file there."
                )
            part.columns[POSITION] += n_records
            n_rows += part.n_rows
            n_records += part.n_rows + part.skipped.total()
            faults += part.skipped
            del faults[OTHER_EVENT]
            if not n_rows and faults.total() > _PATIENCE:
                break
            yield part
        if faults and not n_rows:
            raise FileError(
                f"has the columns of {first.schema.name}, but no row that can be "
                f"read with {first.decimal!r} as the decimal mark. Rows by fault: "
                f"{dict(faults)}."
            )
