"""Number the ticks of a MIDAS stream."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._vocabulary import is_number, to_seconds
from sklearn_advnids.stream._times import Times, epoch_unit

Ticks = NDArray[np.int64]


def tick_length(tick: Any, dated: bool, origin: float) -> float:
    """Return the length of a tick in nanoseconds, or in the unit of numeric times."""
    length = to_seconds(1 if tick is None else tick, "tick")
    if dated:
        length = round(length * 10**9)
    elif not is_number(tick) and (found := epoch_unit(origin)):
        unit, per_second = found
        warn(
            f"Times such as {origin} look like epoch {unit}, but are read as seconds "
            f"or ticks. Give tick in their unit: tick={per_second:_} is a second.",
        )
    if not length > 0:
        raise ValueError(f"tick={tick!r} must be at least a nanosecond long.")
    return int(length) if length == int(length) < 2**63 else length


def to_ticks(times: Times, origin: float, length: float) -> tuple[Ticks, int]:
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


def longest_usual_silence(ticks: Ticks) -> int:
    """Return the step between ticks with traffic beyond which a sensor must be down."""
    steps = np.diff(ticks)
    steps = steps[steps > 0]
    return 3 * int(np.quantile(steps, 0.99, method="lower")) if len(steps) else 1


def skip_outages(ticks: Ticks, now: int, max_silence: float) -> Ticks:
    """Renumber sorted ticks so that each longer silence after ``now`` is one step."""
    steps = np.diff(np.maximum(ticks, now), prepend=now)
    is_outage = steps > max_silence
    return ticks - ((steps - 1) * is_outage).cumsum() if is_outage.any() else ticks


def turn_back(clock: Any, tick: int, tick_one: int, is_calibrated: bool) -> int:
    """Make the earlier ``tick`` the clock's next, and return what is then tick 1.

    An uncalibrated clock has counted any jump ahead in full. It takes that back, unless
    ``tick`` is too early for the ticks with traffic that it has seen. Any other clock
    counts on from where it is.
    """
    number = tick - tick_one + 1
    if not is_calibrated and 2 * number > max(clock["epoch"][0], 2):
        clock["tick"] = number - 1
    return tick - int(clock["tick"][0])
