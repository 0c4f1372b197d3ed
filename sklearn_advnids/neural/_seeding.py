"""Make code that draws from torch's global generators repeatable and harmless."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_LOCK = threading.RLock()


@contextmanager
def seeded_global_generator(seed: int) -> Iterator[None]:
    """Seed torch's global generators for one thread at a time, then restore them."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with _LOCK, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield
