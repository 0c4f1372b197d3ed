"""What the parsers of every file format share, and what they ask of a schema."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from sklearn_advnids.datasets._tables._files import FileError
from sklearn_advnids.datasets._tables._values import Mask

TEXT_KINDS = ("text", "lower", "upper", "verbatim", "address")
TIME_KINDS = ("time", "milliseconds", "date", "day-first date")
ID_KINDS = ("id", "numeric id")
NUMBER_KINDS = ("number", "count", "port", "port or -1", "hex", "flag", "byte")


class Quirks(NamedTuple):
    """The ways in which some program's files depart from a plain table."""

    # Whether a column that a file lacks is unset in every row, and not unknown.
    omits_unset: bool = False
    # A pattern for the column "event", in the records that are rows of this table.
    event: str = ""
    # A pattern that finds, above the header, how the file marks a missing value.
    missing_mark: str = ""
    # What stands between some of the columns, in place of the separator.
    other_separator: str = ""
    # By column, a text that is a category there, though elsewhere it means missing.
    categories: Mapping[str, str] = {}


class Schema(Protocol):
    """A kind of table: how to recognise it, and what its columns hold."""

    name: str
    features: tuple[str, ...]
    quirks: Quirks

    def score(self, header: Sequence[str]) -> tuple[Any, ...] | None:
        """Return how well a header fits, to compare schemas by; None if it doesn't."""

    def match(self, header: Sequence[str]) -> dict[str, int]:
        """Return the position in a header of each known column, by our name for it."""

    def spellings(self) -> Mapping[str, Sequence[str]]:
        """Return what files call each column. A slash leads into a JSON object."""

    def kind(self, name: str) -> str:
        """Return the kind of value that a column holds."""

    def header_for(self, row: Sequence[str]) -> list[str] | None:
        """Return the header that a file lacks, if it begins with such a row."""


class Options(NamedTuple):
    """The tables to expect, and what a user has said about ambiguous spellings."""

    schemas: Sequence[Schema]
    decimal: str | None = None
    day_first: bool | None = None
    # The columns to parse. None means all that the schema knows.
    wanted: Collection[str] | None = None

    def recognise(self, header: Sequence[str]) -> Schema | None:
        """Return the schema that fits a header best, if any fits."""
        scores = {schema.score(header): schema for schema in self.schemas}
        return scores.get(max(filter(None, scores), default=()))

    def header_for(self, row: Sequence[str]) -> list[str] | None:
        """Return the header that some schema has for a file that lacks one."""
        headers = (schema.header_for(row) for schema in self.schemas)
        return next(filter(None, headers), None)


class UnknownTableError(FileError):
    """No schema fits. The argument is the text with which the file begins."""


class Rows(NamedTuple):
    """Some records, as a parser found them."""

    parser: "Parser"
    cells: dict[str, Any]  # Arrow arrays, under our names for the columns
    faults: dict[str, Mask]  # the records that aren't sound rows, by reason


def one_array(cells: Any) -> Any:
    """Return a column in one piece, without copying one that is."""
    if not isinstance(cells, pa.ChunkedArray):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


class Parser(ABC):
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
        self.ignored = [
            name for at, name in enumerate(header) if name and at not in used
        ]
        self.positions = {name: at for name, at in found.items() if self.wants(name)}

    def wants(self, name: str) -> bool:
        """Tell whether a column is to be parsed."""
        return self.options.wanted is None or name in self.options.wanted

    @abstractmethod
    def parse(self, block: Any) -> list[Rows]:
        """Return the records of a block, split wherever another header begins.

        Several threads call this at once.
        """
