"""Turn times into ticks."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids.stream._keys import warn_if_rounded

Times = NDArray[Any]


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
        return pd.array(times, copy=False).as_unit("ns").asi8, True
    if kind == "f" and times.itemsize < 8:
        warn_if_rounded(times, "time")
    whole = kind == "i" or (kind == "u" and times.max() < 2**63)
    return times.astype(np.int64 if whole else np.float64, copy=False), False


def _parse(values: Times) -> Times:
    """Read objects or text as numbers, or else as dates."""
    try:
        return pd.to_numeric(values)
    except (TypeError, ValueError):
        pass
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


def tick_length(tick: Any, dated: bool, origin: float) -> float:
    """Return the length of a tick in the unit of :func:`read_times`."""
    if isinstance(tick, Real) and not isinstance(tick, np.timedelta64):
        length = round(float(tick) * 10**9) if dated else float(tick)
    else:
        nanoseconds = 10**9 if tick is None else _nanoseconds(tick)
        length = nanoseconds if dated else nanoseconds / 10**9
        if not dated and abs(origin) >= 1e11:
            _warn_of_unit(origin)
    if not length > 0:
        raise ValueError(f"tick={tick!r} must be at least a nanosecond long.")
    return int(length) if length == int(length) < 2**63 else length


def _nanoseconds(tick: Any) -> int:
    message = f"tick={tick!r} is not a duration such as '500ms', '10s' or '1min'."
    if isinstance(tick, str) and not tick.strip()[-1:].isalpha() and ":" not in tick:
        raise ValueError(message)  # pandas would read "60" as nanoseconds
    try:
        return pd.Timedelta(tick).value
    except ValueError as error:
        raise ValueError(message) from error


def _warn_of_unit(origin: float) -> None:
    scale = 1 + (abs(origin) >= 1e14) + (abs(origin) >= 1e17)
    unit = ("milliseconds", "microseconds", "nanoseconds")[scale - 1]
    warn(
        f"Times such as {origin} look like epoch {unit}, but are read as seconds or "
        f"ticks. Give tick in their unit: tick={1000**scale:_} is a second.",
    )


def to_ticks(
    times: Times, origin: float, length: float
) -> tuple[NDArray[np.int64], int]:
    """Return the tick of each of the sorted times, and the tick of ``origin``."""
    span = max(times[-1].item() - origin, origin - times[0].item())
    if span >= 2**62 * length:
        raise ValueError(
            f"The times lie up to {span} from the stream's start, which is too many "
            f"ticks of length {length}. Check the time column, and tick."
        )
    if times.dtype.kind == "i" and all(
        isinstance(x, int) and abs(x) < 2**63 for x in (origin, length, span)
    ):
        if length == 1:
            return times, int(origin)
        ticks = times - int(origin)
        ticks //= int(length)
        return ticks, 0
    elapsed = np.subtract(times, origin, dtype=np.float64)
    elapsed /= length
    return np.floor(elapsed, out=elapsed).astype(np.int64), 0
