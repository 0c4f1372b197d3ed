"""Durations as users give them."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd


def to_duration(value: Any) -> np.timedelta64:
    """Read a number of seconds, a timedelta, or text such as ``"2min"``."""
    is_number = isinstance(value, Real) and not isinstance(value, np.timedelta64)
    return pd.Timedelta(value, "s" if is_number else None).to_timedelta64()
