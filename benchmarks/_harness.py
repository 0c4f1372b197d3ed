"""What every benchmark needs: the data, a clock, a memory gauge and a table."""

import os
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tabulate import tabulate


def data_dir() -> Path:
    if not os.environ.get("ADVNIDS_DATA"):
        raise SystemExit("Set ADVNIDS_DATA to the folder of real traffic.")
    return Path(os.environ["ADVNIDS_DATA"])


def best_seconds(call: Callable[[], Any], repeats: int = 3) -> float:
    """Return the shortest wall time of several calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_bytes(call: Callable[[], Any]) -> int:
    """Return the peak of what Python and numpy allocate during one call."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def show(title: str, rows: Any) -> None:
    """Print a DataFrame or a list of dicts as a Markdown table."""
    table = tabulate(rows, headers="keys", tablefmt="github", floatfmt=".4g")
    print(f"\n### {title}\n\n{table}", flush=True)
