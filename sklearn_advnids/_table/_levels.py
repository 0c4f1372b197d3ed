"""The levels of a nominal column, and how later cells are matched with them."""

import math
import re
from numbers import Real
from typing import Any

from sklearn_advnids._vocabulary import MISSING

UNSEEN = -1
_NUMBER = re.compile(r"-?[\d.]+")


def spell_level(level: Any) -> str:
    """Spell a level; pandas turns whole numbers into floats beside a missing one."""
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def spelled_numbers(cells: list[Any], was_numeric: bool) -> list[float] | None:
    """Return the numbers that text cells spell, or None if they are levels.

    One ``-`` in a Zeek log, or one port such as ``0x0303``, is enough for a CSV reader
    to leave a column as text. Blanks alone are numbers only if it ``was_numeric``.
    """
    try:
        numbers = [_number(cell) for cell in cells]
    except (ValueError, OverflowError):
        return None
    return numbers if was_numeric or not all(map(math.isnan, numbers)) else None


def level_codes(cells: list[Any], codes: dict[str, Any], column: Any) -> list[Any]:
    """Return the code of each cell, or ``UNSEEN``. ``column`` is named in errors."""
    found = [codes.get(spell_level(cell)) for cell in cells]
    if None not in found:
        return found
    unseen = [cell for cell, code in zip(cells, found, strict=True) if code is None]
    numbers = [cell for cell in unseen if isinstance(cell, Real)]
    if numbers and 2 * sum(map(bool, map(_NUMBER.fullmatch, codes))) < len(codes):
        raise ValueError(
            f"Column {column!r} held text such as {list(codes)[:3]}, but now holds "
            f"numbers such as {numbers[:3]}. Spell its values as in training."
        )
    by_folded = {_fold(level): level for level in codes}
    if len(by_folded) < len(codes):  # training itself tells levels apart by their case
        by_folded = {}

    def respelled(text: str) -> Any:
        if (level := by_folded.get(_fold(text))) is None:
            return UNSEEN
        # Between two mixed spellings the case has a meaning, as in Zeek's history.
        return codes[level] if _in_one_case(text) or _in_one_case(level) else UNSEEN

    return [
        respelled(spell_level(cell)) if code is None else code
        for cell, code in zip(cells, found, strict=True)
    ]


def _number(cell: Any) -> float:
    text = _fold(str(float(cell) if isinstance(cell, bool) else cell))
    if text in MISSING:
        return math.nan
    return float(int(text, 16) if text.startswith("0x") else text)


def _fold(text: str) -> str:
    return text.strip().casefold()


def _in_one_case(text: str) -> bool:
    return text in (text.lower(), text.upper())
