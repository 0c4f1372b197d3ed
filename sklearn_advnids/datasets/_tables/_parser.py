"""What a parser is told and gives back, and the parser of typed tables."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from sklearn_advnids.datasets._layout import Sensor
from sklearn_advnids.datasets._tables._files import PARQUET, File, FileError
from sklearn_advnids.datasets._tables._values import Mask

# Reasons to leave a record out that lose no flow.
OTHER_EVENT, TOTALS_ROW = "not a flow event", "totals row"
GAP = "records that the sensor lost"
_BLOCK_CELLS = 1 << 22


class Options(NamedTuple):
    """The tables to expect, and what a user has said about ambiguous spellings."""

    schemas: Sequence[Sensor]
    decimal: str | None = None
    day_first: bool | None = None
    # The columns to parse. None means all that the schema knows.
    wanted: Collection[str] | None = None

    def recognise(self, header: Sequence[str]) -> Sensor | None:
        """Return the schema that fits a header best, if any fits."""
        scores = {schema.score(header): schema for schema in self.schemas}
        return scores.get(max(filter(None, scores), default=()))

    def header_for(self, row: Sequence[str]) -> list[str] | None:
        """Return the header that some schema has for a file that lacks one."""
        headers = (schema.header_for(row) for schema in self.schemas)
        return next(filter(None, headers), None)


class UnknownTableError(FileError):
    """No schema fits. The argument is the text with which the file begins."""


class Records(NamedTuple):
    """Some records, as a parser found them."""

    parser: "Parser"
    cells: dict[str, Any]  # Arrow arrays, under our names for the columns
    faults: dict[str, Mask]  # the records that aren't sound rows, by reason


def one_array(cells: pa.ChunkedArray) -> pa.Array:
    """Return a column in one piece, without copying one that is."""
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


class Parser:
    """Parses the blocks of a file that come under one header."""

    blocks: Iterator[Any]  # the whole file's, on the parser of its first header

    def __init__(self, header: list[str], options: Options) -> None:
        schema = options.recognise(header)
        if schema is None:
            raise UnknownTableError(",".join(header))
        self.header, self.schema, self.options = header, schema, options
        self.decimal = options.decimal or "."
        found = schema.match(header)
        self.names = set(found)
        used = set(found.values())
        self.ignored = [key for at, key in enumerate(header) if key and at not in used]
        self.positions = {name: at for name, at in found.items() if self.wants(name)}

    def wants(self, name: str) -> bool:
        """Tell whether a column is to be parsed."""
        return self.options.wanted is None or name in self.options.wanted

    def parse(self, block: Any) -> list[Records]:
        """Return the records of a block, split wherever another header begins.

        Several threads call this at once. Here a block is a batch of Arrow columns.
        """
        columns = pa.table(block).flatten().columns
        cells = {name: one_array(columns[at]) for name, at in self.positions.items()}
        return [Records(self, cells, {})]


def _from_series(series: pd.Series) -> pa.Array:
    try:
        return pa.array(series)
    except (pa.ArrowException, OverflowError):  # numbers mixed with text, say
        return pa.array(series.astype("string"))


def _from_frame(frame: Any) -> pa.Table:
    if not isinstance(frame, pd.DataFrame):
        return nw.from_native(frame, eager_only=True).to_arrow()
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = [_from_series(series) for _, series in frame.items()]
    return pa.table(columns, names=list(map(str, frame.columns)))


def open_typed(file: File, options: Options) -> Parser:
    """Return the parser of a Parquet file, or of a DataFrame of any library."""
    if file.kind == PARQUET:
        parquet = pyarrow.parquet.ParquetFile(file.stream)
        table = parquet.schema_arrow.empty_table()
    else:
        table = _from_frame(file.stream)
    header = table.flatten().column_names
    parser = Parser(options.header_for(header) or header, options)
    size = max(1, _BLOCK_CELLS // len(header))
    batches = (table.slice(at, size) for at in range(0, len(table), size))
    if file.kind == PARQUET:
        batches = parquet.iter_batches(size)
    parser.blocks = chain([next(batches, table)], batches)
    return parser
