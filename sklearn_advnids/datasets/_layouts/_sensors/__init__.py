"""One module for each sensor or data set, whose ``LAYOUT`` describes its tables."""

import importlib
import pkgutil
from functools import cache

from sklearn_advnids.datasets._layout import Sensor


@cache
def all_sensors() -> tuple[Sensor, ...]:
    """Return the layout of every module in this folder."""
    modules = pkgutil.iter_modules(__path__, f"{__name__}.")
    return tuple(importlib.import_module(module.name).LAYOUT for module in modules)
