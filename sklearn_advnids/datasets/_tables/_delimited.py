"""Tables of delimited text, as programs write them and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sklearn_advnids.datasets._layouts._layout import (
    PAYLOAD_BYTE,
    TEXT_KINDS,
    UNSW_NB15_RAW_HEADER,
    byte_column,
    recognise,
)
from sklearn_advnids.datasets._tables._byte_columns import split_bytes
from sklearn_advnids.datasets._tables._table import Cells, Table, unknown_table
from sklearn_advnids.datasets._tables._values import MISSING, find_decimal

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 100
_SAMPLE_LINES = 200
# Spreadsheet errors, such as #N/A, aren't comments.
_COMMENT = re.compile(r'^"?#(?!N/A|[A-Z/0]+[!?]|#).*\n', re.MULTILINE)
_ADDRESS = re.compile(r"\d+\.\d+\.\d+\.\d+")
_WHOLE, _PLAIN = re.compile(r"-|\d*|0x\w+"), re.compile(r"-|[\d.]*")
_FASTEST, _USUAL, _TEXT = range(3)
_TOTALS = [
    spell(word)
    for word in ("total", "total:", "totals", "grand total", "sum", "average")
    for spell in (str.lower, str.upper, str.title, str.capitalize)
]
# The header that pandas gives a raw UNSW-NB15 file.
_NUMBERED = list(map(str, range(len(UNSW_NB15_RAW_HEADER))))
_NULLS = [" ", "NaN", "NA", "N/A", *MISSING]


def _split(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return list(map(str.strip, cells))


def _width(cells: list[str]) -> int:
    """Count cells up to the last one that isn't empty."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1]), 0)


def _is_raw_unsw(cells: list[str]) -> bool:
    width = len(UNSW_NB15_RAW_HEADER)
    labelled_or_not = _width(cells) in (width, width - 2)
    return labelled_or_not and all(_ADDRESS.fullmatch(cells[at]) for at in (0, 2))


def _find_header(lines: list[str]) -> tuple[list[str], str, int]:
    """Return the column names, the separator and the number of lines above the rows."""
    for number, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for separator in filter(line.__contains__, _SEPARATORS):
            cells = _split(line, separator)
            if cells and cells[0].lower() == "#fields":
                del cells[0]
            if recognise(cells):
                return cells[: _width(cells)], separator, number + 1
            if cells in (_NUMBERED, ["", *_NUMBERED]):
                index = cells[: -len(_NUMBERED)]
                return [*index, *UNSW_NB15_RAW_HEADER], separator, number + 1
            if _is_raw_unsw(cells):
                return list(UNSW_NB15_RAW_HEADER[: _width(cells)]), separator, 0
    raise unknown_table("\n".join(lines[:_MAX_TITLE_LINES]))


def _arrow_types(kind: str, sample: set[str]) -> tuple[pa.DataType, ...]:
    """Return the types to try for a column: the fastest, the usual, and text."""
    usual = pa.float64() if kind == "number" else pa.string()
    if kind in TEXT_KINDS:
        fastest = usual = pa.dictionary(pa.int32(), pa.string())
    elif kind in ("number", "hex"):
        fastest = usual
    elif kind == "port" and all(map(_WHOLE.fullmatch, sample)):
        fastest = pa.int64()  # which Arrow reads in hexadecimal too
    else:
        fastest = pa.float64() if all(map(_PLAIN.fullmatch, sample)) else usual
    return fastest, usual, pa.string()


class DelimitedTable(Table):
    """A CSV or TSV file, with any title above its header left out."""

    def __init__(self, head: str, rest: Iterator[str], decimal: str | None) -> None:
        # The labelled Zeek logs of IoT-23 part their last columns with three spaces.
        if re.search(r"^#fields\t.*\S   label", head, re.MULTILINE):
            head = head.replace("   ", "\t")
            rest = (block.replace("   ", "\t") for block in rest)
        lines = head.split("\n")
        header, self.separator, n_above = _find_header(lines)
        body = _COMMENT.sub("", "\n".join(lines[n_above:]))
        if not body.strip():
            body = _COMMENT.sub("", next(rest, ""))
        super().__init__(header, chain([body], rest))

        sample = body.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
        if self.separator not in body:  # a conversion left Zeek's header as it was
            self.separator = max(self.separator + _SEPARATORS, key=body.count)
        rows = [_split(line, self.separator) for line in sample]
        rows = [row for row in rows if 0 < _width(row) <= len(header) <= len(row)]
        # Rows may end in empty columns that the header lacks.
        widths = Counter(map(len, rows)).most_common(1)
        self.width = widths[0][0] if widths else len(header)
        columns = list(zip(*rows, strict=False)) or [()] * len(header)
        self.types, numbers = {}, set()
        for name, position in self.positions.items():
            kind, cells = self.layout.kind(name), set(columns[position])
            self.types[position] = _arrow_types(kind, cells)
            if kind not in TEXT_KINDS:
                numbers |= cells
        self.decimal = decimal or find_decimal(numbers, self.separator)

        self.first_attempt = _FASTEST
        self.n_leading_bytes = 0
        while self.layout is PAYLOAD_BYTE and (
            self.positions.get(byte_column(self.n_leading_bytes + 1))
            == self.n_leading_bytes
        ):
            self.n_leading_bytes += 1

    def _read(self, text: bytes, first: int, attempt: int) -> pa.Table:
        """Parse lines that hold the columns from position ``first`` on."""
        types = {
            str(position): choices[attempt]
            for position, choices in self.types.items()
            if position >= first
        } | {str(first): pa.string()}
        return pyarrow.csv.read_csv(
            pa.BufferReader(text or b"\n"),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(first, self.width))),
                use_threads=False,
                block_size=len(text) + 1,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                invalid_row_handler=(lambda _: "skip") if attempt == _TEXT else None,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                null_values=_NULLS,
                decimal_point=self.decimal,
            ),
        )

    def _read_lines(self, text: bytes, skipped: Counter[str], first: int) -> pa.Table:
        """Parse typed columns if all is well with the lines, and else plain text."""
        for attempt in range(self.first_attempt, _TEXT):
            with suppress(pa.ArrowInvalid):
                table = self._read(text, first, attempt)
                self.first_attempt = attempt
                # A stray quote would have swallowed the lines after it.
                if b'"' not in text or len(table) == text.count(b"\n"):
                    return table
        mark = self.separator.encode()
        broken_cell = rb'(?<=[%b])"[^"\n%b]*\n[^"%b]*"' % (mark, mark, mark)
        text = re.sub(broken_cell, lambda cell: cell[0].replace(b"\n", b" "), text)
        blank = b' \t"\x1a' + mark
        lines = [line for line in text.split(b"\n") if line.strip(blank)]
        whole = [line + b"\n" for line in lines if line.count(b'"') % 2 == 0]
        table = self._read(b"".join(whole), first, _TEXT)
        skipped["unclosed quote"] += len(lines) - len(whole)
        skipped["wrong number of fields"] += len(whole) - len(table)
        return table

    def _cells(self, table: pa.Table) -> Cells:
        columns = dict(zip(table.column_names, table.columns, strict=True))
        return {
            name: columns[str(position)]
            for name, position in self.positions.items()
            if str(position) in columns
        }

    def parse(self, block: Any, skipped: Counter[str]) -> Cells:
        """Return the known columns of a block of lines."""
        text = (_COMMENT.sub("", block) if "#" in block else block).encode()
        first = self.n_leading_bytes
        if first and (split := split_bytes(text, self.separator, first, self.width)):
            payloads, others = split
            if first == self.width:
                return {"payload": payloads}
            table = self._read_lines(others, Counter(), first)
            if len(table) == len(payloads):
                return self._cells(table) | {"payload": payloads}
        table = self._read_lines(text, skipped, 0)
        totals = pc.is_in(table["0"], pa.array(_TOTALS))
        if pc.any(totals).as_py():
            skipped["totals row"] += pc.sum(totals).as_py()
            table = table.filter(pc.invert(totals))
        return self._cells(table)
