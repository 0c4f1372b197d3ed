"""Tables with one JSON object on each line."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from sklearn_advnids.datasets._tables._files import decode
from sklearn_advnids.datasets._tables._parser import (
    Options,
    Parser,
    Rows,
    UnknownTableError,
)

_Path = tuple[str, ...]
# A log shipper may put a time and a host in front of each record.
_PREFIX = re.compile(rb"\n[^{\n]+(?=\{)")
_BEGINNING = re.compile(r'(.*\n){0,9}[ \t\[]*+\{|\s*+[^{\n]*+\{\s*+".*\} *+\n')
_TYPES = {
    "number": pa.float64(),
    "port": pa.float64(),
    "flag": pa.bool_(),
    "numeric id": pa.uint64(),
}


def is_json(head: str) -> bool:
    """Tell whether a JSON object begins near the top of a file."""
    return _BEGINNING.match(head) is not None


def _record(line: str) -> dict[_Path, Any]:
    """Return a line's values by their key, or by their two keys if nested."""
    try:
        items = json.loads(line[line.index("{") :]).items()
    except (ValueError, RecursionError):
        return {}
    record: dict[_Path, Any] = {}
    for key, value in items:
        if isinstance(value, dict):
            record |= {(key, inner): item for inner, item in value.items()}
        else:
            record[key,] = value
    return {path: item for path, item in record.items() if item is not None}


def _records(text: str) -> list[dict[_Path, Any]]:
    """Return the record on each line that isn't blank; an empty one if it's broken."""
    lines = (line.strip(" \t,[]\0\ufeff") for line in text.split("\n"))
    return [_record(line) for line in lines if line and not line.startswith("#")]


def _arrow_type(kind: str, example: Any) -> pa.DataType:
    if isinstance(example, bool):
        return pa.bool_()
    if isinstance(example, int | float):
        return pa.uint64() if kind == "numeric id" else pa.float64()
    return _TYPES.get(kind, pa.string()) if example is None else pa.string()


class JsonParser(Parser):
    """Parses a log whose first lines show how it spells and types its keys."""

    def __init__(self, head: bytes, rest: Iterator[bytes], options: Options) -> None:
        examples: dict[_Path, Any] = {}
        for record in _records(decode(head)):
            examples |= record
        header = ["/".join(path) for path in examples]
        if options.recognise(header) is None:
            raise UnknownTableError(decode(head))
        super().__init__(header, options)
        self.blocks = chain([head], rest)
        seen = list(examples)
        self.paths = {name: [seen[at]] for name, at in self.positions.items()}
        # Later lines may have keys that these lack.
        for name, keys in self.schema.spellings().items():
            is_feature = name in self.schema.features
            if self.schema.quirks.omits_unset or not is_feature:
                paths = [tuple(key.split("/")) for key in keys]
                paths = [path for path in paths if path[:1] not in examples]
                if paths and self.wants(name):
                    self.paths.setdefault(name, paths)
                if self.schema.quirks.omits_unset and name not in ("label", "attack"):
                    self.names.add(name)

        fields: dict[str, Any] = {}
        objects = {path[0] for path in chain(seen, *self.paths.values()) if path[1:]}
        for name, paths in self.paths.items():
            paths[:] = [path for path in paths if path[1:] or path[0] not in objects]
            for path in paths:
                parent = fields.setdefault(path[0], {}) if path[1:] else fields
                parent[path[-1]] = _arrow_type(
                    self.schema.kind(name), examples.get(path)
                )
        self.paths = {name: paths for name, paths in self.paths.items() if paths}
        self.types = pa.schema(
            (key, pa.struct(value) if isinstance(value, dict) else value)
            for key, value in fields.items()
        )

    def _parse_typed(self, text: bytes) -> dict[str, Any]:
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(self.types, False, "ignore"),
        ).flatten()
        table.validate(full=True)  # Arrow doesn't check the encoding as it reads
        return {
            name: pc.coalesce(*(table[".".join(path)] for path in paths))
            for name, paths in self.paths.items()
        }

    def parse(self, block: bytes) -> list[Rows]:
        """Return the known columns of a block of lines."""
        text = (
            block if block[:1] == b"{" else _PREFIX.sub(b"\n", b"\n" + block).lstrip()
        )
        if text[:1] == b"{":  # some releases of Arrow crash on a leading null
            with suppress(pa.ArrowInvalid):
                return [Rows(self, self._parse_typed(text), {})]
        # Some line is broken, or some value has another type than the first had.
        records, cells = _records(decode(block)), {}
        for name, paths in self.paths.items():
            values = (
                next((str(record[path]) for path in paths if path in record), "")
                for record in records
            )
            texts = [value.encode(errors="replace") for value in values]
            cells[name] = pa.array(texts, pa.string())
        broken = np.array([not record for record in records], dtype=bool)
        return [Rows(self, cells, {"invalid JSON": broken})]
