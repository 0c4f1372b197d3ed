"""A flow's strangest cells, in words."""

from typing import Any

import numpy as np

from sklearn_advnids._table._levels import UNSEEN, spell_level
from sklearn_advnids.ood._evidence._base import Array
from sklearn_advnids.ood._evidence._flows._columns import Nominal
from sklearn_advnids.ood._evidence._flows._encoder import MAX_NAMES, FlowEncoder
from sklearn_advnids.stream._context_names import context_phrase

SELDOM_SEEN = "seldom if ever seen"
_MOST_CELLS = 3
_LEAST_SHARE = 0.25  # of what the strangest cell adds, or a cell goes unmentioned


def describe_cells(
    encoder: FlowEncoder,
    unseen: str,
    parts: Array,
    cells: Any,
    values: Array,
    similar: Array,
) -> str:
    """Name the cells of one row that add most to its score, and say what is usual.

    ``cells`` are as the user gave them, ``values`` as the encoder read them, and
    ``similar`` holds the values of the nearest known flows.
    """
    clauses: dict[str, str] = {}
    for at in np.argsort(-parts, kind="stable"):
        if parts[at] <= _LEAST_SHARE * parts.max() or len(clauses) == _MOST_CELLS:
            break
        column, value = encoder.columns[at], values[at]
        name = str(encoder.names[encoder.positions[at]])
        name = f"column {name}" if name.isdigit() else name.strip()
        is_unnamed = encoder.positions[at] in encoder.levels and value == UNSEEN
        text = spell_level(cells[at]) if is_unnamed else column.spell(value)
        phrase = context_phrase(name)
        subject = phrase.format(text) if phrase else f"{name} {text}"

        if isinstance(column, Nominal) and column.is_new(value):
            remark = SELDOM_SEEN if len(column.names or ()) == MAX_NAMES else unseen
        elif column.is_usual(value) and (others := _unlike(value, similar[:, at])).size:
            remark = f"usually {column.spell_usual(others)} in similar flows"
        else:
            remark = f"usually {column.spell_usual()}"
        clauses.setdefault(_topic(name), f"{subject}, {remark}")
    return "; ".join(clauses.values()) or "nothing unusual"


def _topic(name: str) -> str:
    """Return what a column is about, so that a sentence doesn't say one thing twice."""
    if not (phrase := context_phrase(name)):
        return name
    return "unanswered" if "unanswered" in phrase else phrase.split(" in ")[0]


def _unlike(value: float, known: Array) -> Array:
    """Return the known values on the side of ``value`` where most of them lie."""
    sides = known[known < value], known[known > value], known[np.isnan(known)]
    return max(sides, key=len)
