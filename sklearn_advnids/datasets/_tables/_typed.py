"""Parquet files and DataFrames, whose columns hold typed values or text."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from sklearn_advnids.datasets._tables._parser import Options, Parser, Rows

_BLOCK_CELLS = 1 << 22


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


class TypedParser(Parser):
    """Takes the known columns from batches of Arrow columns."""

    def __init__(self, schema: pa.Schema, options: Options) -> None:
        self.empty = schema.empty_table()
        header = self.empty.flatten().column_names
        super().__init__(options.header_for(header) or header, options)
        self.block_size = max(1, _BLOCK_CELLS // len(header))

    def _reading(self, batches: Iterator[Any]) -> "TypedParser":
        self.blocks = chain([next(batches, self.empty)], batches)
        return self

    @classmethod
    def of_parquet(cls, stream: Any, options: Options) -> "TypedParser":
        """Return the parser of a Parquet file."""
        file = pyarrow.parquet.ParquetFile(stream)
        parser = cls(file.schema_arrow, options)
        return parser._reading(file.iter_batches(parser.block_size))

    @classmethod
    def of_frame(cls, frame: Any, options: Options) -> "TypedParser":
        """Return the parser of a DataFrame of any library."""
        table = _from_frame(frame)
        parser = cls(table.schema, options)
        starts = range(0, len(table), parser.block_size)
        return parser._reading(table.slice(at, parser.block_size) for at in starts)

    def parse(self, block: Any) -> list[Rows]:
        """Return the known columns of a batch of rows."""
        columns = pa.table(block).flatten().columns
        cells = {name: columns[at] for name, at in self.positions.items()}
        return [Rows(self, cells, {})]
