"""How numba kernels are compiled."""

import hashlib
from collections.abc import Callable
from typing import Any

import numba
from numba.core.caching import IndexDataCacheFile


class _CacheFiles(IndexDataCacheFile):
    """Name each file of compiled code after its signature.

    numba numbers them instead. Two processes that compile different signatures at once
    can then pick the same number, and every later run loads the wrong code.
    """

    def save(self, key: Any, data: Any) -> None:
        digest = hashlib.sha256(repr(key).encode()).hexdigest()
        name = self._data_name(int(digest[:12], 16))
        self._save_data(name, data)
        self._save_index(self._load_index() | {key: name})


def kernel(function: Callable[..., Any], signature: Any = None) -> Any:
    """Compile ``function``, and keep the code on disk between runs."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        compiled = numba.njit(cache=True, **options)(function)
        compiled._cache._cache_file.__class__ = _CacheFiles
    except (RuntimeError, AttributeError):  # no writable folder, or a changed numba
        compiled = numba.njit(**options)(function)
    if signature is not None:
        compiled.compile(signature)
        compiled.disable_compile()
    return compiled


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
