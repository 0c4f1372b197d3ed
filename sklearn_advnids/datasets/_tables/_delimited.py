"""Tables of delimited text, as programs write them and spreadsheets save them."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sklearn_advnids.datasets._tables._byte_columns import BYTES, split_bytes
from sklearn_advnids.datasets._tables._files import FileError, decode
from sklearn_advnids.datasets._tables._headers import (
    SEPARATORS,
    Header,
    find_header,
    split_line,
    split_sections,
)
from sklearn_advnids.datasets._tables._parser import (
    NUMBER_KINDS,
    TEXT_KINDS,
    TIME_KINDS,
    Options,
    Parser,
    Rows,
    one_array,
)
from sklearn_advnids.datasets._tables._values import MISSING, Mask, find_decimal, is_in

Columns = dict[int, Any]  # Arrow arrays, by position

TOTALS_ROW = "totals row"
_SAMPLE_LINES = 200
# Arrow converts a table of many columns faster in pieces that stay in the cache.
_WIDE, _PIECE_SIZE = 40, 1 << 18
_WHOLE, _PLAIN = re.compile(r"-|\d*|0x\w+"), re.compile(r"-|[\d.]*")
_FASTEST, _USUAL, _TEXT = range(3)
_TOTALS = [
    spell(word)
    for word in ("total", "total:", "totals", "grand total", "sum", "average")
    for spell in (str.lower, str.upper, str.title, str.capitalize)
]
_NULLS = [" ", "NaN", "NA", "N/A", *MISSING]


def _arrow_types(kind: str, sample: set[str]) -> tuple[pa.DataType, ...]:
    """Return the types to try for a column: the fastest, the usual, and text."""
    usual = pa.float64() if kind == "number" else pa.string()
    if kind == "address" and len(sample) > _SAMPLE_LINES / 4:
        fastest = usual  # so many differ that a dictionary for each block saves nothing
    elif kind in (*TEXT_KINDS, "flag"):
        fastest = usual = pa.dictionary(pa.int32(), pa.string())
    elif kind in ("number", "hex", "id"):
        fastest = usual
    elif kind.startswith(("port", "numeric id")) and all(map(_WHOLE.fullmatch, sample)):
        fastest = pa.int64()  # which Arrow reads in hexadecimal too
    else:
        fastest = pa.float64() if all(map(_PLAIN.fullmatch, sample)) else usual
    return fastest, usual, pa.string()


class DelimitedParser(Parser):
    """Parses CSV or TSV, having learnt from its first rows how they are written."""

    def __init__(self, form: Header, body: str, options: Options) -> None:
        super().__init__(form.names, options)
        self.form, self.separator, n_names = form, form.separator, len(form.names)
        if body and form.separator not in body:  # a conversion skipped the comments
            self.separator = max(form.separator + SEPARATORS, key=body.count)
        if form.other_separator:
            body = body.replace(form.other_separator, self.separator)
        sample = body.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
        rows = [split_line(line, self.separator) for line in sample]
        rows = [row for row in rows if len(row) >= n_names and not any(row[n_names:])]
        # Rows may end in empty columns that the header lacks.
        widths = Counter(map(len, filter(any, rows))).most_common(1)
        self.width = widths[0][0] if widths else n_names
        columns = list(zip(*rows, strict=False)) or [()] * n_names
        self.types, numbers = {}, set()
        for name, position in self.positions.items():
            kind, cells = self.schema.kind(name), set(columns[position])
            self.types[position] = _arrow_types(kind, cells - form.missing)
            if kind in NUMBER_KINDS + TIME_KINDS:
                numbers |= cells
        self.decimal = options.decimal or find_decimal(numbers, self.separator)
        self.first_attempt = _FASTEST

        places = [
            at
            for name, at in self.positions.items()
            if self.schema.kind(name) == "byte"
        ]
        self.n_leading_bytes = len(places) if places == list(range(len(places))) else 0

    @classmethod
    def of_file(
        cls, head: bytes, rest: Iterator[bytes], options: Options
    ) -> "DelimitedParser":
        """Return the parser of a file's first header."""
        form, body = find_header(decode(head), options)
        (_, sample), *later = split_sections(body, form, options)
        if not sample:
            body += decode(next(rest, b""))
            (_, sample), *later = split_sections(body, form, options)
        parser = cls(form, sample, options)

        def blocks() -> Iterator[bytes]:
            yield (body if later else sample).encode() + next(rest, b"")
            yield from rest

        parser.blocks = blocks()
        return parser

    def _read(self, text: bytes, first: int, attempt: int) -> Columns:
        """Parse lines that hold the columns from position ``first`` on."""
        types = {str(first): pa.string()}  # always read, since totals are named there
        types |= {
            str(at): ways[attempt] for at, ways in self.types.items() if at >= first
        }
        in_pieces = attempt == _FASTEST and self.width > _WIDE
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text or b"\n"),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(first, self.width))),
                use_threads=False,
                block_size=_PIECE_SIZE if in_pieces else len(text) + 1,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator, quote_char='"' if b'"' in text else False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[*_NULLS, *self.form.missing],
                decimal_point=self.decimal,
                check_utf8=not text.isascii(),
            ),
        )
        columns = map(one_array, table.combine_chunks().columns)
        return dict(zip(map(int, types), columns, strict=True))

    def _read_typed(self, text: bytes, first: int = 0) -> Columns | None:
        """Parse typed columns, if all is well with the lines."""
        for attempt in range(self.first_attempt, _TEXT):
            with suppress(pa.ArrowInvalid):
                columns = self._read(text, first, attempt)
                self.first_attempt = attempt
                # A stray quote would have swallowed the lines after it.
                if b'"' not in text or len(columns[first]) == text.count(b"\n"):
                    return columns
        return None

    def _rows(self, columns: Columns, faults: dict[str, Mask]) -> Rows:
        if 0 in columns and not pa.types.is_primitive(columns[0].type):
            faults[TOTALS_ROW] = is_in(columns[0], _TOTALS)
        cells = {
            name: columns[at] for name, at in self.positions.items() if at in columns
        }
        if marks := sorted(self.form.missing.difference(MISSING)):
            for name, one in cells.items():
                if not pa.types.is_primitive(one.type):
                    unset = is_in(one, marks)
                    cells[name] = pc.if_else(unset, "", one.cast(pa.string()))
        return Rows(self, cells, faults)

    def _parse_sound(self, text: bytes) -> Rows | None:
        """Parse lines that are all rows, and all sound, if these are such."""
        if self.form.other_separator:
            text = text.replace(
                self.form.other_separator.encode(), self.separator.encode()
            )
        first = self.n_leading_bytes
        if first and (split := split_bytes(text, self.separator, first, self.width)):
            payloads, others = split
            if first == self.width:
                return Rows(self, {BYTES: payloads}, {})
            columns = self._read_typed(others, first)
            if columns is not None and len(columns[first]) == len(payloads):
                return Rows(self, self._rows(columns, {}).cells | {BYTES: payloads}, {})
        columns = self._read_typed(text)
        return None if columns is None else self._rows(columns, {})

    def _parse_broken(self, text: str) -> Rows:
        """Parse lines of any kind, with an empty row in the place of a broken one."""
        mark = self.separator
        if self.form.other_separator:
            text = text.replace(self.form.other_separator, mark)
        if has_quotes := '"' in text:
            two_lines = rf'"(?<=[{mark}]")[^"\n{mark}]*\n[^"{mark}]*"'
            text = re.sub(two_lines, lambda cell: cell[0].replace("\n", " "), text)
        lines = bare = pa.array(text.split("\n")[:-1], pa.string())
        unclosed = np.zeros(len(lines), dtype=bool)
        if has_quotes:
            bare = pc.replace_substring_regex(
                lines, rf'(^|[{mark}])"([^"]|"")*"', r"\1_"
            )
            unclosed = np.asarray(pc.match_substring_regex(bare, rf'(^|[{mark}])_?"'))
        misfit = np.asarray(pc.count_substring(bare, mark)) != self.width - 1
        lines = pc.if_else(unclosed | misfit, mark * (self.width - 1), lines)
        whole = "\n".join([*lines.to_pylist(), ""]).encode()
        columns = self._read_typed(whole) or self._read(whole, 0, _TEXT)
        return self._rows(
            columns, {"unclosed quote": unclosed, "wrong number of fields": misfit}
        )

    def parse(self, block: Any) -> list[Rows]:
        """Return the records of a block of lines, split where another header begins."""
        if b"#" not in block and (rows := self._parse_sound(block)):
            return [rows]
        parser, sections = self, []
        for form, text in split_sections(decode(block), self.form, self.options):
            if form != parser.form:
                parser = DelimitedParser(form, text, self.options)
            if parser.schema is not self.schema:
                raise FileError(
                    f"begins as {self.schema.name} and goes on as "
                    f"{parser.schema.name}. Split it where the second header begins."
                )
            sections.append(
                parser._parse_sound(text.encode()) or parser._parse_broken(text)
            )
        return sections
