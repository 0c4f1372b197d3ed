"""Turning a column's cells into times."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sklearn_advnids.datasets._tables import _values as values
from sklearn_advnids.datasets._tables._files import FileError
from sklearn_advnids.datasets._tables._values import Mask, matches

Times = NDArray[np.datetime64]

SECOND = np.timedelta64(1, "s")
_LAST_SECOND = 9e9  # datetime64[ns] ends in the year 2262
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](?:20)?(\d\d)\b"
_YEAR_LAST_1900S = r"^(\d\d?)[-/.](\d\d?)[-/.](19\d\d)\b"
_YEAR_PERHAPS_FIRST = r"^(1[3-9]|[23]\d)[-/](0\d|1[0-2])[-/]([0-2]\d|3[01])\b"
_HAS_DATE = r"^\d{4}\D\d\d?\D\d|\d.*[A-Za-z]{3}.*\d\d|[A-Za-z]{3}.*\d\D+\d\d"
_ROUNDED = r"^\d([.,]\d{1,5})?[Ee]\+(0?9|1\d)$"
# The first two are many times as fast as the last, which reads anything.
_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "mixed")
_SPREADSHEET_EPOCH = 25569  # 1970-01-01, as spreadsheets count days


def from_seconds(seconds: NDArray[np.float64]) -> NDArray[np.timedelta64]:
    """Return durations to the microsecond; NaT for NaN or for centuries."""
    known = np.abs(seconds) < _LAST_SECOND
    # Whole numbers are several times as fast as numpy's conversions between units.
    ticks = np.rint(np.where(known, seconds, 0) * 1e6).astype(np.int64) * 1000
    return np.where(known, ticks.view("m8[ns]"), np.timedelta64("NaT", "ns"))


def _from_digits(numbers: NDArray[np.float64]) -> Times | None:
    """Read a column of dates that have no separators, such as 202410270230."""
    largest = f"{np.fmax.reduce(numbers, initial=0):.0f}"
    if len(largest) not in (8, 12, 14) or not "1990" < largest < "2100":
        return None
    texts = [f"{number:.0f}".ljust(14, "0") for number in numbers]
    times = pd.to_datetime(texts, format="%Y%m%d%H%M%S", errors="coerce")
    # Eight digits may also count the seconds since a sensor was switched on.
    return None if len(largest) == 8 and times.hasnans else times.to_numpy("M8[ns]")


def _from_numbers(numbers: NDArray[np.float64], kind: str) -> Times:
    """Read epoch seconds, or the smaller unit that the size of a number shows."""
    if kind == "milliseconds":
        numbers = numbers / 1000
    elif (times := _from_digits(numbers)) is not None:
        return times
    elif kind == "date":  # it was a date, so a small number is a spreadsheet's
        from_days = np.rint((np.minimum(numbers, 1e5) - _SPREADSHEET_EPOCH) * 86400)
        numbers = np.where(numbers < 1e5, from_days, numbers)
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        if (too_large := numbers > 1e11).any():
            numbers = np.where(too_large, numbers / 1000, numbers)
    return from_seconds(numbers).view("M8[ns]")


def _from_dates(cells: pa.Array, order: str) -> Times:
    """Read dates as people write them; ``order`` gives month and day from 1/2/2003."""
    cells = pc.replace_substring_regex(cells, _YEAR_LAST, rf"20\3-{order}")
    if (times := _from_iso(cells)) is not None:
        return times
    cells = pc.replace_substring_regex(cells, _YEAR_LAST_1900S, rf"\3-{order}")
    # pandas reads GMT+2 as POSIX does, with the sign reversed. Kibana writes an @.
    cells = pc.replace_substring_regex(cells, r"(?i)(?:GMT|UTC) ?([+-]\S+).*|@", r" \1")
    # A lenient parser would swap the month and day of 2003-13-02, or fill in today.
    dated = matches(cells, _HAS_DATE) & ~matches(cells, r"^\d{4}-(1[3-9]|[2-9]\d)")
    texts = np.asarray(pc.if_else(dated, cells, ""))
    times = np.full(len(texts), "NaT", "M8[ns]")
    for spelling in _FORMATS:
        left = np.isnat(times)
        found = pd.to_datetime(texts[left], format=spelling, utc=True, errors="coerce")
        found = found.where((found.year > 1700) & (found.year < 2250))
        times[left] = found.tz_localize(None).to_numpy("M8[ns]")
    return times


def _has_days_in_a_row(times: Times) -> bool:
    return bool((np.diff(np.unique(times.astype("M8[D]"))).astype(int) == 1).any())


def _from_text(cells: pa.Array, day_first: bool | None, known: str) -> Times:
    """Read dates. Those that match ``known`` were written with the day first."""
    if day_first is not None:
        return _from_dates(cells, r"\2-\1" if day_first else r"\1-\2")
    day_month, month_day = (_from_text(cells, way, known) for way in (True, False))
    ambiguous = (day_month < month_day) | (day_month > month_day)
    trusted = matches(cells, known)
    # The table may have been saved again with the month first.
    if not (trusted & np.isnat(day_month)).any() and (
        _has_days_in_a_row(day_month[ambiguous])
        or not _has_days_in_a_row(month_day[ambiguous])
    ):
        ambiguous &= ~trusted
    ambiguous |= matches(cells, _YEAR_PERHAPS_FIRST)
    if ambiguous.any():
        raise FileError(
            f"has the date {cells[ambiguous.argmax()].as_py()!r}, whose order is open. "
            "Pass day_first=True or day_first=False, or write a year that comes first "
            "with four digits."
        )
    return np.where(np.isnat(day_month), month_day, day_month)


def _from_iso(cells: pa.Array) -> Times | None:
    """Read a column in which every date begins with its year, if this is one."""
    if re.match(r"\d{4}/", "".join(map(str, cells[:1].to_pylist()))):
        cells = pc.replace_substring(cells.cast(pa.string()), "/", "-")
    for zone in ("UTC", None):
        if (times := values.try_cast(cells, pa.timestamp("ns", zone))) is not None:
            return times
    return None


def to_times(
    cells: pa.Array, kind: str, decimal: str, day_first: bool | None, known: str
) -> tuple[Times, Mask]:
    """Return times, in UTC where cells name a zone, and the unreadable rows."""
    is_number = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
    if not is_number and (times := _from_iso(cells)) is not None:
        return times, np.zeros(len(cells), dtype=bool)
    rows: Any = slice(None)
    if not is_number:  # many flows share a date, so each is read once
        cells, rows = values.distinct_text(cells)
    numbers, is_text = values.to_numbers(cells, kind, decimal)
    if not is_number and 0 < sum(matches(cells[:9], _ROUNDED)) == sum(numbers[:9] > 0):
        raise FileError("has times that a spreadsheet rounded, such as 1.70E+09.")
    times = _from_numbers(numbers, kind)
    if is_text.any():
        times[is_text] = _from_text(cells.filter(is_text), day_first, known)
    return times[rows], (np.isnat(times) & (is_text | ~np.isnan(numbers)))[rows]
