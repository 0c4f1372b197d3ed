"""Running one step of a reader beside the next."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
_END: Any = object()


def in_background(items: Iterator[Item], n_ahead: int) -> Iterator[Item]:
    """Yield the items, which a thread makes in order, up to ``n_ahead`` in advance."""
    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(next, items, _END) for _ in range(n_ahead))
        while (item := coming.popleft().result()) is not _END:
            coming.append(thread.submit(next, items, _END))
            yield item
