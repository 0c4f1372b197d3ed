"""How numba kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any], signature: Any = None) -> Any:
    """Compile ``function``, and keep the code on disk between runs."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(signature, cache=True, **options)(function)
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return numba.njit(signature, **options)(function)


def signature_of(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the arguments' types, with one type for all int64 vectors.

    Left to itself numba would compile again, for seconds, for each mix of contiguous,
    strided, writable and read-only columns.
    """
    column = numba.types.Array(numba.int64, 1, "A", readonly=True)
    return tuple(
        column
        if getattr(argument, "dtype", None) == "int64"
        else numba.typeof(argument)
        for argument in arguments
    )


def inline(function: Callable[..., Any]) -> Any:
    """Paste ``function`` into the kernels that call it, so their loops vectorize."""
    return numba.njit(function, inline="always")
