"""Parquet copies of tables."""

from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from sklearn_advnids.datasets._tables._table import Cells, Table

_BLOCK_CELLS = 1 << 22


class ParquetTable(Table):
    """A Parquet file, whose columns may hold typed values or the original text."""

    def __init__(self, stream: Any, decimal: str | None) -> None:
        file = pyarrow.parquet.ParquetFile(stream)
        empty = file.schema_arrow.empty_table()
        header = empty.flatten().column_names
        batches = file.iter_batches(max(1, _BLOCK_CELLS // max(1, len(header))))
        super().__init__(header, batches if file.metadata.num_rows else iter([empty]))
        self.decimal = decimal or "."

    def parse(self, block: Any, skipped: Counter[str]) -> Cells:
        """Return the known columns of a batch of rows."""
        columns = pa.table(block).flatten().columns
        return {name: columns[position] for name, position in self.positions.items()}
