"""Read times and lengths of time."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_advnids.stream._keys import warn_if_rounded

Times = NDArray[Any]

_YEARS = np.array(["1700", "2250"], "datetime64[s]")  # nanoseconds reach no further


def read_times(column: Any) -> tuple[Times, bool]:
    """Return a column as int64 or float64, and whether it held dates or durations.

    Dates are given as nanoseconds since 1970 in UTC, and durations as nanoseconds.
    """
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.tz_convert(None)
    times = np.asarray(column)
    if times.dtype.kind not in "iufMm":
        times = _parse(times.astype(object))
    kind = times.dtype.kind
    if kind in "fMm" and not np.isfinite(times).all():
        rows = np.flatnonzero(~np.isfinite(times))
        raise ValueError(
            f"The time column lacks a time (NaN, NaT, inf or None) in {len(rows)} of "
            f"{len(times)} rows, first in row {rows[0]}. Drop or fill those rows."
        )
    if kind in "Mm":
        return _nanoseconds(times), True
    if kind == "f" and times.itemsize < 8:
        warn_if_rounded(times, "time")
    whole = kind == "i" or (kind == "u" and times.max() < 2**63)
    return times.astype(np.int64 if whole else np.float64, copy=False), False


def _nanoseconds(times: Times) -> Times:
    try:
        is_done = np.datetime_data(times.dtype) == ("ns", 1)  # as_unit would copy
        return times.view(np.int64) if is_done else pd.array(times).as_unit("ns").asi8
    except pd.errors.OutOfBoundsDatetime:  # a broken clock must not stop the stream
        return _nanoseconds(times.clip(*_YEARS))


def _parse(values: Times) -> Times:
    """Read objects or text as numbers, or else as dates."""
    with suppress(TypeError, ValueError):
        return pd.to_numeric(values)
    try:
        dates = pd.to_datetime(values, utc=True, format="ISO8601")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The time column, which starts with {values[0]!r}, must hold numbers, "
            "datetimes or ISO 8601 text. Choose another with time=, or convert it "
            "with pandas.to_datetime."
        ) from error
    return dates.tz_convert(None).to_numpy()


def time_order(times: Times) -> NDArray[np.intp] | None:
    """Return the order that sorts the times and keeps ties as they are, if needed."""
    if (times[1:] >= times[:-1]).all():
        return None
    shift = len(times).bit_length()
    span = times.max().item() - times.min().item()
    if times.dtype.kind == "f" or span << shift >= 2**63:
        return np.argsort(times, kind="stable")
    # Sorting words that hold both time and row is several times as fast.
    words = (times - times.min()) << shift | np.arange(len(times))
    words.sort()
    return words & (2**shift - 1)


def check_seconds(time: float) -> None:
    """Refuse a numeric time that cannot be in seconds."""
    if scale := sum(abs(time) >= limit for limit in (1e11, 1e14, 1e17)):
        unit = ("milliseconds", "microseconds", "nanoseconds")[scale - 1]
        raise ValueError(
            f"Times such as {time} look like epoch {unit}, but numbers are read as "
            f"seconds. Divide them by {1000**scale:_}, or convert them to datetimes."
        )
