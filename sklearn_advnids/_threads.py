"""Keep the threads of OpenMP and BLAS from hanging, crashing or slowing a process."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController, threadpool_limits

_LIMITING = Lock()
_thread_pools = cache(ThreadpoolController)  # finding them takes milliseconds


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


@contextmanager
def one_blas_thread(is_worthwhile: bool = True) -> Iterator[None]:
    """Keep BLAS's threads from fighting with torch's, or ours, over the cores."""
    # Two threads that set the limit at once would never lift it.
    if not (is_worthwhile and _LIMITING.acquire(blocking=False)):
        yield
        return
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _LIMITING.release()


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
