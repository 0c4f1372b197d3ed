"""How numba kernels are compiled."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock

_PATIENCE = 120  # seconds to wait for another process, which may have been stopped
# Taken before any file's lock. Otherwise one thread could hold a file's lock and wait
# for numba's own, while another held numba's and waited for the file's.
_COMPILING = threading.RLock()


def kernel(function: Callable[..., Any], signature: Any = None) -> Any:
    """Compile ``function``, and keep the code on disk between runs."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        compiled = numba.njit(cache=True, **options)(function)
        lock = Path(compiled.stats.cache_path, f"{function.__name__}.lock")
        compiled.compile = partial(_compile_alone, compiled.compile, lock)
    except (RuntimeError, AttributeError):  # no writable folder, or a changed numba
        compiled = numba.njit(**options)(function)
    if signature is not None:
        compiled.compile(signature)
        compiled.disable_compile()
    return compiled


def _compile_alone(compile_: Callable[[Any], Any], lock: Path, signature: Any) -> Any:
    """Let one process at a time load, or compile and save, a kernel.

    numba numbers a kernel's files. Two processes that save different signatures at once
    can pick the same number, and every later run then loads the wrong code.
    """
    with _COMPILING, ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # a file system without locks
            held.enter_context(FileLock(lock, timeout=_PATIENCE))
        return compile_(signature)


def inline(function: Callable[..., Any]) -> Any:
    """Paste ``function`` into the kernels that call it, so their loops vectorize."""
    return numba.njit(function, inline="always")
