"""Borrow torch's global settings, and put them back."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# By process, since a forked one may inherit a lock that no thread is left to release.
_LOCKS: dict[int, threading.RLock] = {}


@contextmanager
def seeded_global_generator(seed: int) -> Iterator[None]:
    """Seed torch's global generators for one thread at a time, then restore them."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    lock = _LOCKS.setdefault(os.getpid(), threading.RLock())
    with lock, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield


@contextmanager
def using_threads(n_threads: int) -> Iterator[None]:
    """Fix torch's thread count, on which the rounding of sums depends."""
    before = torch.get_num_threads()
    # Setting it at all stops MKL from choosing fewer threads for small products.
    if n_threads != before:
        torch.set_num_threads(n_threads)
    try:
        yield
    finally:
        if n_threads != before:
            torch.set_num_threads(before)
