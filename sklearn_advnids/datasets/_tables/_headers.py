"""Finding the header of delimited text: below a title, or again in mid-file."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from sklearn_advnids.datasets._tables._parser import Options, UnknownTableError

SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 100
# Spreadsheet errors, such as #N/A, aren't comments.
_COMMENT = r'"?#(?!N/A|[A-Z/0]+[!?]|#)'
_NO_NUMBER = r'(?![^\n]*?[,;\t|][ "]*-?\d+\b)'
_PERHAPS_NO_ROW = re.compile(rf"\n((?:{_COMMENT}|{_NO_NUMBER})[^\n]*)")


class Header(NamedTuple):
    """The names of a table's columns, and how its rows are written."""

    names: list[str]
    separator: str
    # What else stands between cells, and what else marks a missing value.
    other_separator: str = ""
    missing: frozenset[str] = frozenset()


def split_line(line: str, separator: str) -> list[str]:
    """Return the cells of one line."""
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return list(map(str.strip, cells))


def filled(cells: list[str]) -> list[str]:
    """Return cells up to the last one that isn't empty."""
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)]


def _as_header(line: str, title: list[str], options: Options) -> Header | None:
    """Return the header that a line holds, if it is one of a known table."""
    for separator in filter(line.__contains__, SEPARATORS):
        names = filled(split_line(line, separator))
        schema = options.recognise(names)
        if schema is None:
            continue
        if re.fullmatch(r"#\w+", names[0]) and 0 not in schema.match(names).values():
            del names[0]  # a tag, such as #fields
        other = schema.quirks.other_separator
        apart = [part for name in names for part in name.split(other or separator)]
        if len(schema.match(apart)) <= len(schema.match(names)):
            apart, other = names, ""
        pattern = schema.quirks.missing_mark
        marks = re.findall(pattern, "\n".join(title)) if pattern else []
        return Header(apart, separator, other, frozenset(marks))
    return None


def find_header(head: str, options: Options) -> tuple[Header, str]:
    """Return the header at the top of a file, and the text below it."""
    lines = head.split("\n")
    for number, line in enumerate(lines[:_MAX_TITLE_LINES]):
        if header := _as_header(line, lines[:number], options):
            return header, "\n".join(lines[number + 1 :])
        for separator in filter(line.__contains__, SEPARATORS):
            cells = filled(split_line(line, separator))
            if names := options.header_for(cells):
                # Lines with numbers above this one may be broken rows.
                rows = _PERHAPS_NO_ROW.sub("", "\n".join(["", *lines[:number]]))
                is_numbered = all(cell.isdigit() for cell in cells if cell)
                below = "\n".join(lines[number + is_numbered :])
                return Header(names, separator), f"{rows}\n{below}".lstrip("\n")
    raise UnknownTableError(head)


def split_sections(
    text: str, header: Header, options: Options
) -> Iterator[tuple[Header, str]]:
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
        elif line.strip(' "\x1a' + SEPARATORS):
            rows.append("\n" + line)
        rows.append(below)
    yield header, "".join([*rows, "\n"])[1:]
