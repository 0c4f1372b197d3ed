"""Tables of delimited text, as programs write them and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sklearn_advnids._vocabulary import MISSING
from sklearn_advnids.datasets._layout import NUMBER_KINDS, TEXT_KINDS, TIME_KINDS
from sklearn_advnids.datasets._tables import _parser as base
from sklearn_advnids.datasets._tables._byte_columns import BYTES, split_bytes
from sklearn_advnids.datasets._tables._files import FileError
from sklearn_advnids.datasets._tables._parser import TOTALS_ROW, Options, Records
from sklearn_advnids.datasets._tables._values import Mask, find_decimal, is_in

_Cells = dict[int, Any]  # Arrow arrays, by position

_SEPARATORS = ",;\t| "
_MAX_TITLE_LINES = 100
# Spreadsheet errors, such as #N/A, aren't comments.
_COMMENT = r'"?#(?!N/A|[A-Z/0]+[!?]|#)'
_NO_NUMBER = r'(?![^\n]*?[,;\t|][ "]*-?\d+\b|[^\n]*? \d+ \d+ )'
_PERHAPS_NO_ROW = re.compile(rf"\n((?:{_COMMENT}|{_NO_NUMBER})[^\n]*)")
_SAMPLE_LINES = 200
_SUMS = ("total", "total:", "totals", "grand total", "sum", "average")
_TOTALS = [*_SUMS, *map(str.upper, _SUMS), *map(str.title, _SUMS), "Grand total"]
_NULLS = [" ", "NaN", "NA", "N/A", *MISSING]
_TYPES = dict.fromkeys((*TEXT_KINDS, "flag"), pa.dictionary(pa.int32(), pa.string()))
_TYPES["number"] = pa.float64()


class _Header(NamedTuple):
    """The names of a table's columns, and how its rows are written."""

    names: list[str]
    separator: str
    # What else stands between cells, and what else marks a missing value.
    other_separator: str = ""
    missing: frozenset[str] = frozenset()
    event: str = ""  # what the lines above the header say that every row is


def _split_line(line: str, separator: str) -> list[str]:
    """Return the cells of one line."""
    with suppress(csv.Error):
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        return list(map(str.strip, cells))
    return []


def _filled(cells: list[str]) -> list[str]:
    """Return cells up to the last one that isn't empty."""
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)]


def _as_header(line: str, title: list[str], options: Options) -> _Header | None:
    """Return the header that a line holds, if it is one of a known table."""
    for separator in filter(line.__contains__, _SEPARATORS):
        names = _filled(_split_line(line, separator))
        schema = options.recognise(names)
        if schema is None:
            continue
        if re.fullmatch(r"#\w+", names[0]) and 0 not in schema.match(names).values():
            del names[0]  # a tag, such as #fields
        other = schema.other_separator
        apart = [part for name in names for part in name.split(other or separator)]
        if len(schema.match(apart)) <= len(schema.match(names)):
            apart, other = names, ""
        above = "\n".join(title)
        marks = frozenset(re.findall(schema.missing_mark, above))
        event = "".join(re.findall(schema.title_event, above))
        return _Header(apart, separator, other, marks, event)
    return None


def _find_header(head: str, options: Options) -> tuple[_Header, str]:
    """Return the header at the top of a file, and the text below it."""
    lines = head.split("\n")
    for number, line in enumerate(lines[:_MAX_TITLE_LINES]):
        if header := _as_header(line, lines[:number], options):
            return header, "\n".join(lines[number + 1 :])
        for separator in filter(line.__contains__, _SEPARATORS):
            cells = _filled(_split_line(line, separator))
            if names := options.header_for(cells):
                # Lines with numbers above this one may be broken rows.
                rows = _PERHAPS_NO_ROW.sub("", "\n".join(["", *lines[:number]]))
                is_numbered = all(cell.isdigit() for cell in cells if cell)
                below = "\n".join(lines[number + is_numbered :])
                return _Header(names, separator), f"{rows}\n{below}".lstrip("\n")
    raise base.UnknownTableError(head)


def _split_sections(
    text: str, header: _Header, options: Options
) -> Iterator[tuple[_Header, str]]:
    """Yield the lines under each header, without comments and empty rows."""
    first, *pieces = _PERHAPS_NO_ROW.split("\n" + text)
    rows = [first]
    title: list[str] = []
    for line, below in zip(pieces[::2], pieces[1::2], strict=True):
        if found := _as_header(line, title, options):
            found = found._replace(missing=found.missing | header.missing)
            if found != header:
                yield header, "".join([*rows, "\n"])[1:]
                header, rows = found, []
            title = []
        elif re.match(_COMMENT, line):
            title = [*title[-_MAX_TITLE_LINES:], line]
        elif line.strip('"\x1a' + _SEPARATORS):
            rows.append("\n" + line)
        rows.append(below)
    yield header, "".join([*rows, "\n"])[1:]


class DelimitedParser(base.Parser):
    """Parses CSV or TSV, having learnt from its first rows how they are written."""

    def __init__(self, form: _Header, body: str, options: Options) -> None:
        super().__init__(form.names, options)
        self.form, self.separator, n_names = form, form.separator, len(form.names)
        if body and form.separator not in body:  # a conversion skipped the comments
            self.separator = max(form.separator + _SEPARATORS[:-1], key=body.count)
        sample = self._evened(body).split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
        rows = [_split_line(line, self.separator) for line in sample]
        rows = [row for row in rows if len(row) >= n_names and not any(row[n_names:])]
        # Rows may end in empty columns that the header lacks.
        widths = Counter(map(len, filter(any, rows))).most_common(1)
        self.width = widths[0][0] if widths else n_names
        kinds = {at: self.schema.kind(name) for name, at in self.positions.items()}
        self.types = {at: _TYPES.get(kind, pa.string()) for at, kind in kinds.items()}
        numeric = [at for at in kinds if kinds[at] in NUMBER_KINDS + TIME_KINDS]
        numbers = {row[at] for row in rows for at in numeric}
        self.decimal = options.decimal or find_decimal(numbers, self.separator)
        self.names |= {"event"} if form.event else set()
        places = [at for at in kinds if kinds[at] == "byte"]
        self.n_leading_bytes = len(places) if places == list(range(len(places))) else 0

    def _evened(self, text: str) -> str:
        """Return lines with the same separator between all of their cells."""
        other = self.form.other_separator
        return text.replace(other, self.separator) if other else text

    def _read(self, text: bytes, first: int, typed: bool) -> _Cells:
        """Parse lines that hold the columns from position ``first`` on."""
        types = {str(first): pa.string()}  # always read, since totals are named there
        for at in filter(first.__le__, self.types):
            types[str(at)] = self.types[at] if typed else pa.string()
        quote = '"' if b'"' in text else False
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text or b"\n"),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(first, self.width))),
                use_threads=False,
                block_size=len(text) + 1,
            ),
            pyarrow.csv.ParseOptions(delimiter=self.separator, quote_char=quote),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[*_NULLS, *self.form.missing],
                decimal_point=self.decimal,
                check_utf8=False,
            ),
        )
        columns = map(base.one_array, table.columns)
        return dict(zip(map(int, types), columns, strict=True))

    def _read_typed(self, text: bytes, first: int = 0) -> _Cells | None:
        """Parse typed columns, if all is well with the lines."""
        with suppress(pa.ArrowInvalid):
            columns = self._read(text, first, typed=True)
            # A stray quote would have swallowed the lines after it.
            if b'"' not in text or len(columns[first]) == text.count(b"\n"):
                return columns
        return None

    def _rows(self, columns: _Cells, faults: dict[str, Mask]) -> Records:
        if 0 in columns and not pa.types.is_primitive(columns[0].type):
            faults[TOTALS_ROW] = is_in(columns[0], _TOTALS)
        cells = {n: columns[at] for n, at in self.positions.items() if at in columns}
        if self.form.event:
            cells["event"] = pa.repeat(self.form.event, len(columns[0]))
        if marks := sorted(self.form.missing.difference(MISSING)):
            for name, one in cells.items():
                if not pa.types.is_primitive(one.type):
                    unset = is_in(one, marks)
                    cells[name] = pc.if_else(unset, "", one.cast(pa.string()))
        return Records(self, cells, faults)

    def _parse_sound(self, lines: str) -> Records | None:
        """Parse lines that are all rows, and all sound, if these are such."""
        text, first = self._evened(lines).encode(), self.n_leading_bytes
        if first and (split := split_bytes(text, self.separator, first, self.width)):
            payloads, others = split
            if first == self.width:
                return Records(self, {BYTES: payloads}, {})
            columns = self._read_typed(others, first)
            if columns is not None and len(columns[first]) == len(payloads):
                cells = self._rows(columns, {}).cells
                return Records(self, cells | {BYTES: payloads}, {})
        columns = self._read_typed(text)
        return None if columns is None else self._rows(columns, {})

    def _parse_broken(self, text: str) -> Records:
        """Parse lines of any kind, with an empty row in the place of a broken one."""
        mark, text = self.separator, self._evened(text)
        text = re.sub(rf"(?m)^(?:{self.schema.summary})\W*?\n", "", text)
        two_lines = rf'"(?<=[{mark}]")[^"\n{mark}]*\n[^"{mark}]*"'
        text = re.sub(two_lines, lambda cell: cell[0].replace("\n", " "), text)
        lines = pa.array(text.split("\n")[:-1], pa.string())
        bare = pc.replace_substring_regex(lines, rf'(^|[{mark}])"([^"]|"")*"', r"\1_")
        unclosed = np.asarray(pc.match_substring_regex(bare, rf'(^|[{mark}])_?"'))
        misfit = np.asarray(pc.count_substring(bare, mark)) != self.width - 1
        lines = pc.if_else(unclosed | misfit, mark * (self.width - 1), lines)
        whole = "\n".join([*lines.to_pylist(), ""]).encode()
        columns = self._read_typed(whole) or self._read(whole, 0, typed=False)
        faults = {"unclosed quote": unclosed, "wrong number of fields": misfit}
        return self._rows(columns, faults)

    def parse(self, block: Any) -> list[Records]:
        """Return the records of a block of lines, split where another header begins."""
        if "#" not in block and (rows := self._parse_sound(block)):
            return [rows]
        parser, sections = self, []
        for form, text in _split_sections(block, self.form, self.options):
            if form != parser.form:
                parser = DelimitedParser(form, text, self.options)
            if parser.schema is not self.schema:
                raise FileError(
                    f"begins as {self.schema.name} and goes on as "
                    f"{parser.schema.name}. Split it where the second header begins."
                )
            sections.append(parser._parse_sound(text) or parser._parse_broken(text))
        return sections


def open_delimited(head: str, rest: Iterator[str], options: Options) -> DelimitedParser:
    """Return the parser of a file's first header."""
    form, body = _find_header(head, options)
    (_, sample), *later = _split_sections(body, form, options)
    if not sample:
        body += next(rest, "")
        (_, sample), *later = _split_sections(body, form, options)
    parser = DelimitedParser(form, sample, options)
    # Sensors' constants are told from the first block, so it must be a full one.
    firsts = (start + next(rest, "") for start in [body if later else sample])
    parser.blocks = chain(firsts, rest)
    return parser
