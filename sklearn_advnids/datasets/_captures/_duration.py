"""Durations as users give them."""

from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd


def to_duration(value: Any) -> np.timedelta64:
    """Read a number of seconds, a timedelta, or text such as ``"2min"``."""
    if isinstance(value, str):
        with suppress(ValueError):  # pandas would take "60" for nanoseconds
            value = float(value)
    is_number = isinstance(value, Real) and not isinstance(value, np.timedelta64)
    duration = pd.Timedelta(value, "s" if is_number else None)
    return np.timedelta64("NaT", "ns") if duration is pd.NaT else duration.to_numpy()
