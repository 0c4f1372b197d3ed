"""The payload sets that the neural benchmarks share."""

import numpy as np

from benchmarks._harness import data_dir

FILES = {
    "CICIDS2017": "cicids2017",
    "CICIoT2023": "ciciot2023_20k",
    "ISCX": "iscx_vpn_784",
}


def load_payloads(name: str, n_rows: int | None = None):
    """Return bytes and integer labels; with ``n_rows``, a seeded random sample."""
    with np.load(data_dir() / "payloads" / f"{FILES[name]}.npz") as data:
        X = np.ascontiguousarray(data["X"])
        y = np.unique(data["y"], return_inverse=True)[1]
    if n_rows is not None and n_rows < len(X):
        rows = np.random.default_rng(0).choice(len(X), n_rows, replace=False)
        X, y = X[rows], y[rows]
    return X, y
