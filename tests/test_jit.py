"""The cache of compiled code."""

import os
import subprocess
import sys

from sklearn_advnids._estimator._jit import kernel

# Each process waits a while for the other between reading numba's index and writing it,
# and the second writes the index last but its code first. Unlocked, that mixes them up.
SCRIPT = """
import os, sys, time
from pathlib import Path
from sklearn_advnids._estimator._jit import kernel

@kernel
def halve(number):
    return number / 2

def wait_for(name):
    deadline = time.monotonic() + 3
    while not Path(name).exists() and time.monotonic() < deadline:
        time.sleep(0.01)

def replace(source, target, replace=os.replace):
    step = f"{sys.argv[1]} {Path(target).suffix}"
    Path(f"before {step}").touch()
    waits = {"int .nbi": "before float .nbi", "float .nbi": "after int .nbi"}
    wait_for((waits | {"int .nbc": "after float .nbc"}).get(step, "."))
    replace(source, target)
    Path(f"after {step}").touch()

if sys.argv[1] == "check":
    assert (halve(3.5), halve(3)) == (1.75, 1.5)
    assert not halve.stats.cache_misses
else:
    os.replace = replace
    Path(f"ready {sys.argv[1]}").touch()
    while len(list(Path().glob("ready *"))) < 2:
        time.sleep(0.01)
    halve(3 if sys.argv[1] == "int" else 3.0)
"""


def halve(number):
    return number / 2


def test_two_processes_fill_the_cache_at_once(tmp_path, pytestconfig):
    (tmp_path / "script.py").write_text(SCRIPT)
    paths = {"PYTHONPATH": str(pytestconfig.rootpath), "NUMBA_CACHE_DIR": str(tmp_path)}

    def start(role):
        command = [sys.executable, "script.py", role]
        return subprocess.Popen(command, cwd=tmp_path, env=os.environ | paths)

    assert [process.wait() for process in (start("int"), start("float"))] == [0, 0]
    assert start("check").wait() == 0


def test_a_folder_that_takes_no_lock_still_compiles(tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    assert kernel(halve)(3) == 1.5
