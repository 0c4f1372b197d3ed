"""How the stream kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    """Compile ``function`` on first use, and keep the code on disk between runs."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return numba.njit(function, **options)


def inline(function: Callable[..., Any]) -> Any:
    """Paste ``function`` into the kernels that call it, so their loops vectorize."""
    return numba.njit(function, inline="always")
