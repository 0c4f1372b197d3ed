"""The two situations in which OpenMP's threads hang or crash a process."""

import os
import sys
from functools import cache
from typing import Any

from threadpoolctl import threadpool_limits


@cache
def survive_forks() -> None:
    """Make a process that is forked from now on run OpenMP on one thread.

    The child lacks its parent's OpenMP threads, and would wait for them for ever.
    This is called when a model is fitted or loaded, so importing changes nothing.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_use_one_thread)


def import_lightgbm() -> Any:
    """Return LightGBM, limited to one thread if torch is loaded on macOS.

    There each brings its own copy of OpenMP, and threads of the two copies crash.
    """
    import lightgbm

    if sys.platform == "darwin" and "torch" in sys.modules:
        _limit_lightgbm(lightgbm)
    return lightgbm


def _use_one_thread() -> None:
    threadpool_limits(1, user_api="openmp")
    # These two keep their own count of threads.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    if lightgbm := sys.modules.get("lightgbm"):
        _limit_lightgbm(lightgbm)


def _limit_lightgbm(lightgbm: Any) -> None:
    # Only the C interface also limits calls that take no num_threads, such as loading.
    lightgbm.basic._LIB.LGBM_SetMaxThreads(1)
