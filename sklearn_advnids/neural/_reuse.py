"""Keep a classifier's network between calls: building it takes longer than a row."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

Built = TypeVar("Built")

_THREAD = threading.local()


def reuse(
    owner: object,
    settings: tuple[Any, ...],
    state: dict[str, NDArray[Any]],
    build: Callable[[], Built],
) -> Built:
    """Return what this thread last built for ``owner``, or ``build()`` after a change.

    Nothing is stored on ``owner``, and what is kept goes when it does.
    """
    kept = vars(_THREAD).setdefault("kept", WeakKeyDictionary())
    settings = (*settings, *state)
    old_settings, old_arrays, built = kept.get(owner, (None, None, None))
    if settings != old_settings or not all(
        map(np.array_equal, state.values(), old_arrays)
    ):
        built = build()
        kept[owner] = settings, [values.copy() for values in state.values()], built
    return built
