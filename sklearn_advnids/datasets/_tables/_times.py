"""Turning a column's cells into times."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sklearn_advnids.datasets._tables._files import FileError
from sklearn_advnids.datasets._tables._values import (
    Mask,
    distinct_text,
    to_numbers,
    try_cast,
)

Times = NDArray[np.datetime64]

_LAST_SECOND = 9e9  # datetime64[ns] ends in the year 2262
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](?:20)?(\d\d)\b"
_YEAR_LAST_1900S = r"^(\d\d?)[-/.](\d\d?)[-/.](19\d\d)\b"
_HAS_DATE = r"^\d{4}\D\d\d?\D\d|\d.*[A-Za-z]{3}.*\d\d|[A-Za-z]{3}.*\d\D+\d\d"
_CICIDS_WEEK = np.datetime64("2017-07-03"), np.datetime64("2017-07-08")
_SPREADSHEET_EPOCH = 25569  # 1970-01-01, as spreadsheets count days


def from_seconds(seconds: NDArray[np.float64]) -> NDArray[np.timedelta64]:
    """Return durations to the microsecond; NaT for NaN or for centuries."""
    seconds = np.where(np.abs(seconds) < _LAST_SECOND, seconds, np.nan)
    return np.rint(seconds * 1e6).astype("m8[us]").astype("m8[ns]")


def _from_numbers(numbers: NDArray[np.float64], cicids: bool) -> Times:
    """Read epoch seconds, or the smaller unit that the size of a number shows."""
    if cicids:
        from_days = np.rint((np.minimum(numbers, 1e5) - _SPREADSHEET_EPOCH) * 86400)
        numbers = np.where(numbers < 1e5, from_days, numbers)
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        numbers = np.where(numbers > 1e11, numbers / 1000, numbers)
    return np.datetime64(0, "ns") + from_seconds(numbers)


def _from_dates(cells: pa.Array, order: str) -> Times:
    """Read dates as people write them; ``order`` gives month and day from 1/2/2003."""
    cells = pc.replace_substring_regex(cells, _YEAR_LAST, rf"20\3-{order}")
    cells = pc.replace_substring_regex(cells, _YEAR_LAST_1900S, rf"\3-{order}")
    # A lenient parser would swap the month and day of 2003-13-02, or fill in today.
    dated = pc.and_not(
        pc.match_substring_regex(cells, _HAS_DATE),
        pc.match_substring_regex(cells, r"^\d{4}-(1[3-9]|[2-9]\d)"),
    )
    texts = np.asarray(pc.if_else(dated, cells, ""))
    times = pd.to_datetime(texts, format="mixed", utc=True, errors="coerce")
    times = times.where((times.year > 1700) & (times.year < 2250))
    return times.tz_localize(None).to_numpy("M8[ns]")


def _in_cicids_week(times: Times) -> Mask:
    return (times >= _CICIDS_WEEK[0]) & (times < _CICIDS_WEEK[1])


def _from_text(cells: pa.Array, day_first: bool | None) -> Times:
    day_month, month_day = _from_dates(cells, r"\2-\1"), _from_dates(cells, r"\1-\2")
    if day_first is not None:
        return day_month if day_first else month_day
    ambiguous = (day_month < month_day) | (day_month > month_day)
    if ambiguous.any():
        raise FileError(
            f"has the date {cells[ambiguous.argmax()].as_py()!r}, where either the day "
            "or the month may come first. Pass day_first=True or day_first=False."
        )
    return np.where(np.isnat(day_month), month_day, day_month)


def _from_cells(
    cells: pa.Array, cicids: bool, decimal: str, day_first: bool | None
) -> tuple[Times, Mask]:
    if not pa.types.is_primitive(cells.type) or pa.types.is_temporal(cells.type):
        for zone in ("UTC", None):
            if (times := try_cast(cells, pa.timestamp("ns", zone))) is not None:
                return times, np.zeros(len(cells), dtype=bool)
    numbers, is_text = to_numbers(cells, decimal=decimal)
    times = _from_numbers(numbers, cicids)
    if is_text.any():
        texts, codes = distinct_text(cells.filter(is_text))
        # CICFlowMeter writes the day first.
        first = True if cicids and day_first is None else day_first
        times[is_text] = _from_text(texts, first)[codes]
    return times, np.isnat(times) & (is_text | ~np.isnan(numbers))


def _mend_cicids(times: Times) -> Times:
    """Undo what is known to be wrong with times of 3 to 7 July 2017.

    A spreadsheet may have swapped day and month. The clock has twelve hours and no
    AM or PM, and the traffic lies between 8:00 and 18:00.
    """
    days = times.astype("M8[D]")
    clock = times - days
    for day in range(3, 7):
        days[days == np.datetime64(f"2017-0{day}-07")] = f"2017-07-0{day}"
    hour = np.timedelta64(1, "h")
    afternoon = _in_cicids_week(days) & (clock >= hour) & (clock < 8 * hour)
    return days + clock + afternoon * 12 * hour


def to_times(
    cells: pa.Array, kind: str, decimal: str, day_first: bool | None
) -> tuple[Times, Mask]:
    """Return times, in UTC where cells name a zone, and the unreadable rows."""
    cicids = kind == "cicids time"
    times, unreadable = _from_cells(cells, cicids, decimal, day_first)
    return _mend_cicids(times) if cicids else times, unreadable
