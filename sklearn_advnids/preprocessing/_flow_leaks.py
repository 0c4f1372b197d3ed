"""Columns that would let a model read the answer, or learn the test bed by heart."""

import re
from datetime import date
from itertools import islice
from typing import Any

import numpy as np

from sklearn_advnids._table._cells import as_objects, distinct_text
from sklearn_advnids._table._columns import column_names
from sklearn_advnids._table._rows import take_rows
from sklearn_advnids._vocabulary import MISSING, is_address, plain_name, role_of

_IDENTIFYING_ROLES = ("source", "destination", "time", "end")
# Each pattern is for a name without its punctuation, in lower case.
_BY_NAME = {
    "identifier": r"""
        id | uid | unnamed\d+ | (flow|pkseq|community)id | dataset
        | (s|d|source|destination|src|dst|dest|orig|resp|client|server)mac(addr(ess)?)?
        | flow(start|end)(milli)?seconds | .*(first|last)seenms
    """,
    "label": """
        .*label | label.* | target | class | (sub)?category | malicious
        | (is)?attack(cat|category|type|name|class)? | attemptedcategory
        | mitreattacktactics
    """,
    "engineered": """
        issmipsports | isftplogin | ctstatettl | ctflwhttpmthd | ctftpcmd
        | ctsrv(src|dst) | ct(src|dst|srcdport|dstsport|dstsrc)ltm
    """,
}
_PATTERNS = {why: re.compile(text, re.VERBOSE) for why, text in _BY_NAME.items()}
_SAMPLE_ROWS = 20


def leaking_columns(X: Any) -> dict[int, str]:
    """Return the position of each such column of a checked table, and what it is."""
    rows = np.linspace(0, len(X) - 1, _SAMPLE_ROWS).astype(np.intp)
    found = {}
    for at, sample in enumerate(as_objects(take_rows(X, rows)).T):
        # In a table with columns for both IPv4 and IPv6, one may be nearly empty.
        if _identifies(_present(sample) or _present(distinct_text(X, at))):
            found[at] = "identifier"
    for at, name in enumerate(column_names(X) or ()):
        if role_of(name) in _IDENTIFYING_ROLES:
            found[at] = "identifier"
        for why, pattern in _PATTERNS.items():
            if pattern.fullmatch(plain_name(name)):
                found[at] = why
    return found


def _present(cells: Any) -> list[Any]:
    """Return the first few cells that aren't missing."""
    kept = (cell for cell in cells if str(cell).strip().lower() not in MISSING)
    return list(islice(kept, _SAMPLE_ROWS))


def _identifies(cells: list[Any]) -> bool:
    """Tell whether most of the cells are addresses or dates."""
    n_found = sum(is_address(cell) or isinstance(cell, date) for cell in cells)
    return 2 * n_found > len(cells)
