"""Tables with one JSON object on each line."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.json

from sklearn_advnids.datasets._layouts._layout import recognise
from sklearn_advnids.datasets._tables._table import Cells, Table, unknown_table

_Path = tuple[str, ...]


def _records(text: str, skipped: Counter[str]) -> Iterator[dict[_Path, Any]]:
    """Yield each line's values by their key, or by their two keys if nested."""
    for line in text.split("\n"):
        if not (line := line.strip(" \t,[]\0\ufeff")):
            continue
        try:
            items = json.loads(line).items()
        except (ValueError, AttributeError, RecursionError):
            skipped["invalid JSON"] += 1
            continue
        record: dict[_Path, Any] = {}
        for key, value in items:
            if isinstance(value, dict):
                record |= {(key, inner): item for inner, item in value.items()}
            else:
                record[key,] = value
        yield record


def is_json(head: str) -> bool:
    """Tell whether a line near the top of a file begins a JSON object."""
    return any(line.lstrip(" \t[")[:1] == "{" for line in head.split("\n", 10)[:10])


def _arrow_type(example: Any) -> pa.DataType:
    if isinstance(example, bool):
        return pa.bool_()
    return pa.float64() if isinstance(example, int | float) else pa.string()


class JsonTable(Table):
    """A log of JSON lines, whose first lines show how it spells and types its keys."""

    def __init__(self, head: str, rest: Iterator[str]) -> None:
        examples: dict[_Path, Any] = {}
        for record in _records(head, Counter()):
            examples |= {
                path: item for path, item in record.items() if item is not None
            }
        layout = recognise(["/".join(path) for path in examples])
        if layout is None:
            raise unknown_table(head)
        seen = layout.match("/".join(path) for path in examples)
        if layout.sensor:  # later lines may have keys that these lack
            keys = {name: name for name in layout.features}
            keys |= {name: key for key, name in layout.spellings.items()}
            for name in keys.keys() - seen.keys() - {"attack"}:
                example = {"number": 0, "port": 0, "flag": True}.get(layout.kind(name))
                examples[tuple(keys[name].split("/"))] = example
        paths = list(examples)
        super().__init__(["/".join(path) for path in paths], chain([head], rest))
        self.paths = {name: paths[at] for name, at in self.positions.items()}

        fields: dict[str, Any] = {}
        for path in self.paths.values():
            parent = fields.setdefault(path[0], {}) if len(path) > 1 else fields
            parent[path[-1]] = _arrow_type(examples[path])
        self.schema = pa.schema(
            (key, pa.struct(value) if isinstance(value, dict) else value)
            for key, value in fields.items()
        )

    def _parse_typed(self, text: bytes) -> Cells:
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(self.schema, False, "ignore"),
        ).flatten()
        return {name: table[".".join(path)] for name, path in self.paths.items()}

    def parse(self, block: Any, skipped: Counter[str]) -> Cells:
        """Return the known columns of a block of lines."""
        if block.startswith("{"):  # some releases of Arrow crash on a leading null
            with suppress(pa.ArrowInvalid):
                return self._parse_typed(block.encode())
        # Some line is broken, or some value has another type than the first had.
        records = list(_records(block, skipped))
        return {
            name: pa.array(
                [str(record.get(path)).encode(errors="replace") for record in records],
                pa.string(),
            )
            for name, path in self.paths.items()
        }
