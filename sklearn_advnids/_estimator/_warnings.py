"""Warnings that point at the user's own line."""

import re
import sys
import warnings

_LIBRARIES = re.compile(r"(sklearn_advnids|sklearn|joblib|contextlib)\b")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the nearest caller outside this package and scikit-learn.

    No fixed ``stacklevel`` will do, since decorators and Pipelines add frames.
    """
    frame, level = sys._getframe(), 1
    while frame.f_back and _LIBRARIES.match(frame.f_globals.get("__name__", "")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
