import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real traffic that ADVNIDS_DATA names; skips the test without it."""
    if not os.environ.get("ADVNIDS_DATA"):
        pytest.skip("ADVNIDS_DATA is not set")
    return Path(os.environ["ADVNIDS_DATA"])
