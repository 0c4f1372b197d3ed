"""Columns that would let a model read the answer, or learn the test bed by heart."""

import re
from datetime import date
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from sklearn_advnids._estimator._labels import find_benign
from sklearn_advnids._table._cells import Indices, Matrix
from sklearn_advnids._table._columns import column_names, is_frame, plain_name

_END = "(source|destination|src|dst|dest|orig|resp|client|server)"
# Each pattern is for a name without its punctuation, in lower case.
_BY_NAME = {
    "identifier": rf"""
        id | uid | unnamed\d+ | (flow|pkseq|community)id | dataset
        | source | destination | (ipv[46])?{_END}(ip|addr|mac|ipaddr)(ess)?(zeek)?
        | [sd](addr|mac) | id(orig|resp)h
        | ts | [sl]?time | timestamp | datetime | (start|end|last)time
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
_ADDRESS = re.compile(r"\d+(\.\d+){3}|[\da-fA-F]{0,4}(:[\da-fA-F.]*){5,7}|.*::[\da-f]*")
_SAMPLE_ROWS = 20


def leaking_columns(X: Any) -> dict[int, str]:
    """Return the position of each such column of a checked table, and what it is."""
    rows = np.linspace(0, len(X) - 1, _SAMPLE_ROWS).astype(np.intp)
    if isinstance(X, pd.DataFrame):
        cells = X.take(rows).to_numpy(dtype=object)
    else:
        cells = np.array(
            nw.from_native(X)[rows].rows() if is_frame(X) else X[rows], object
        )
    found = {
        at: "identifier" for at, column in enumerate(cells.T) if _identifies(column)
    }
    for at, name in enumerate(column_names(X) or ()):
        for why, pattern in _PATTERNS.items():
            if pattern.fullmatch(plain_name(name)):
                found[at] = why
    return found


def names_the_benign_rows(codes: Matrix, levels: dict[str, int], y: Indices) -> bool:
    """Tell whether a nominal column reads normal or benign in exactly one class."""
    benign = find_benign(list(levels))
    if benign is None:
        return False
    marked = codes == benign
    return np.array_equal(marked, y == y[marked.argmax()])


def _identifies(cells: Any) -> bool:
    """Tell whether most of the cells are addresses or dates."""
    n_found = sum(
        bool(_ADDRESS.fullmatch(cell))
        if isinstance(cell, str)
        else isinstance(cell, date)
        for cell in cells
    )
    return 2 * n_found > len(cells)
