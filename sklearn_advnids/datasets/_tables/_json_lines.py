"""Tables with a JSON object for each record."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from sklearn_advnids.datasets._tables import _parser as base
from sklearn_advnids.datasets._tables._files import MAX_LINE, FileError
from sklearn_advnids.datasets._tables._parser import OTHER_EVENT, Options, Records

_Path = tuple[str, ...]
_Record = dict[_Path, Any]
# A log shipper may put a time and a host in front of each record.
_PREFIX = re.compile(r"\n[^{\n]+(?=\{)")
# Matches where a JSON object begins near the top of a file.
BEGINNING = re.compile(r'(.*\n){0,9}[ \t\[]*+\{|\s*+[^{\n]*+\{\s*+".*\} *+\n')
_INDENTED = re.compile(r"\[?\s*?([ \t]*)\{\n")
_MAX_BLOCKS_TO_FIRST_ROW = 8
_TYPES = {
    "number": pa.float64(),
    "port": pa.float64(),
    "flag": pa.bool_(),
    "numeric id": pa.uint64(),
}


def _one_on_each_line(blocks: Iterator[str], indent: str) -> Iterator[str]:
    """Yield records that were printed over several lines, each on one."""
    rest = ""
    for block in blocks:
        *records, rest = (rest + block).split("\n" + indent + "}")
        if len(rest) > MAX_LINE:
            raise FileError(f"has a record longer than {MAX_LINE:,} characters.")
        lines = (one[one.find("{") :].replace("\n", "") for one in records)
        yield "}\n".join([*lines, ""])
    if "{" in rest:  # the last record is cut off
        yield "{\n"


def _record(items: dict[str, Any]) -> _Record:
    """Return an object's values by their key, or by their two keys if nested."""
    record: _Record = {}
    for key, value in items.items():
        if isinstance(value, dict):
            record |= {(key, inner): item for inner, item in value.items()}
        else:
            record[key,] = value
    return {path: item for path, item in record.items() if item is not None}


def _records(text: str) -> list[_Record]:
    """Return the records on each line, with an empty one for a line that is broken."""
    records: list[_Record] = []
    for line in (line.strip(" \t,[]\0\ufeff") for line in text.split("\n")):
        try:
            if line and not line.startswith("#"):
                records += map(_record, json.loads(f"[{line[line.index('{') :]}]"))
        except (ValueError, RecursionError, AttributeError):
            records.append({})
    return records


def _arrow_type(kind: str, example: Any) -> pa.DataType:
    if isinstance(example, bool):
        return pa.bool_()
    if isinstance(example, int | float):
        return pa.uint64() if kind == "numeric id" else pa.float64()
    return _TYPES.get(kind, pa.string()) if example is None else pa.string()


def _first_set(table: pa.Table, paths: list[_Path]) -> pa.Array:
    """Return each row's first value among the spellings of one key."""
    columns = [reduce(pc.struct_field, inner, table[key]) for key, *inner in paths]
    if len({column.type for column in columns}) > 1:
        columns = [column.cast(pa.string()) for column in columns]
    return base.one_array(pc.coalesce(*columns))


def _examples(records: list[_Record]) -> _Record:
    """Return the last value under each key, but for keys that also hold objects."""
    found = {path: item for record in records for path, item in record.items()}
    objects = {path[:1] for path in found if path[1:]}
    return {path: item for path, item in found.items() if path not in objects}


class JsonParser(base.Parser):
    """Parses a log whose first lines show how it spells and types its keys."""

    def __init__(self, head: str, rest: Iterator[str], options: Options) -> None:
        blocks: Iterator[str] = chain([head], rest)
        if indented := _INDENTED.match(head):
            blocks = _one_on_each_line(blocks, indented[1])
        read, examples, header, schema = [], _Record(), [], None
        # A log of many kinds of event may run for a while before its first row.
        for block in islice(blocks, _MAX_BLOCKS_TO_FIRST_ROW):
            read.append(block)
            examples = _examples([examples, *_records(block)])
            header = ["/".join(path) for path in examples]
            if schema := options.recognise(header):
                keys = schema.row_keys
                if not keys or schema.match(header).keys() & keys:
                    break
        if schema is None:
            raise base.UnknownTableError(head)
        super().__init__(header, options)
        self.blocks = chain(read, blocks)
        seen = list(examples)
        self.paths = {name: [seen[at]] for name, at in self.positions.items()}
        self._expect_later_keys(seen)
        self._learn_types(examples)

    def _expect_later_keys(self, seen: list[_Path]) -> None:
        """Add the paths of labels, and of unset fields, that the first lines lack."""
        is_object = {path[0]: len(path) > 1 for path in seen}
        for name, keys in self.schema.spellings().items():
            is_label = name in ("label", "attack")
            if name in self.names or not (is_label or self.schema.omits_unset):
                continue
            flat = [key.replace("/", ".") for key in keys if "/" in key]
            paths = [tuple(key.split("/")) for key in (*keys, *flat)]
            for path in paths if self.wants(name) else ():
                # A key can't hold both an object and a plain value.
                fits = is_object.setdefault(path[0], len(path) > 1) == (len(path) > 1)
                if fits and path not in seen:
                    self.paths.setdefault(name, []).append(path)
            if not is_label and name != "id":
                self.names.add(name)

    def _learn_types(self, examples: _Record) -> None:
        fields: dict[str, Any] = {}
        for name, paths in self.paths.items():
            for path in paths:
                parent = fields.setdefault(path[0], {}) if path[1:] else fields
                kind = self.schema.kind(name)
                parent[path[-1]] = _arrow_type(kind, examples.get(path))
        self.types = pa.schema(
            (key, pa.struct(value) if isinstance(value, dict) else value)
            for key, value in fields.items()
        )

    def _parse_typed(self, text: bytes) -> dict[str, Any]:
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(self.types, False, "ignore"),
        )
        return {name: _first_set(table, paths) for name, paths in self.paths.items()}

    def _rows(self, cells: dict[str, Any], faults: dict[str, Any]) -> list[Records]:
        if keys := cells.keys() & self.schema.row_keys:
            unset = [np.asarray(cells[key].is_null()) for key in keys]
            faults[OTHER_EVENT] = np.all(unset, axis=0)
        return [Records(self, cells, faults)]

    def parse(self, block: str) -> list[Records]:
        """Return the known columns of a block of lines."""
        text = block if block[:1] == "{" else _PREFIX.sub("\n", "\n" + block).lstrip()
        if text[:1] == "{":  # some releases of Arrow crash on a leading null
            with suppress(pa.ArrowInvalid):
                return self._rows(self._parse_typed(text.encode()), {})
        # Some line is broken, or some value has another type than the first had.
        records, cells = _records(block), {}
        self._learn_types(_examples(records))
        for name, paths in self.paths.items():
            values = (
                next((str(record[path]) for path in paths if path in record), None)
                for record in records
            )
            texts = [value and value.encode(errors="replace") for value in values]
            cells[name] = pa.array(texts, pa.string())
        broken = np.array([not record for record in records], dtype=bool)
        return self._rows(cells, {"invalid JSON": broken})
