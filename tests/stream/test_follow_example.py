"""examples/follow_zeek_log.py reads every line once, whatever happens to the log."""

import gzip
import os
import re
import runpy
import sys
import time
from pathlib import Path

import joblib
import pytest

# These logs are shorter than the context's longer window.
pytestmark = pytest.mark.filterwarnings("ignore:The training traffic looks too short")

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/follow_zeek_log.py"))
LOG = EXAMPLE["synthetic_log"](2000).assign(duration=0.1).round({"ts": 6})
HEADER = "#separator \\x09\n#path\tconn\n#fields\t" + "\t".join(LOG) + "\n"


def text(start, stop):
    return LOG[start:stop].to_csv(sep="\t", header=False, index=False)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.fixture
def log(tmp_path):
    """A live log of rows 1500 to 1550, beside an archive of the rows before."""
    for folder in "current", "2024-01-01":
        (tmp_path / folder).mkdir()
    (tmp_path / "2024-01-01/conn.00.log").write_text(HEADER + text(0, 1500))
    (tmp_path / "current/conn.log").write_text(HEADER + text(1500, 1550))
    return tmp_path / "current/conn.log"


@pytest.fixture
def run(log, monkeypatch, capsys):
    def run(*options, learn=False):
        """Run the program, and return the sizes of its batches and all it printed."""
        quiet = ["--quiet", log.parents[1] / "2024-01-01/conn.00.log", "--rate", 0.01]
        arguments = ["follow", log, "--state", log.with_name("state"), *options]
        monkeypatch.setattr(sys, "argv", list(map(str, arguments + quiet * learn)))
        EXAMPLE["main"]()
        out = capsys.readouterr().out
        return list(map(int, re.findall(r"^(\d+) flows", out, re.MULTILINE))), out

    return run


@pytest.mark.parametrize("options", [["--once"], ["--once", "--tick", "1s"]])
def test_rotations_while_it_is_down(log, run, options):
    append(log, text(1550, 1551)[:9])  # a line half written
    assert run(*options, learn=True)[0] == [50]
    assert run("--once")[0] == []

    append(log, text(1550, 1570)[9:] + "#close\n")
    archived = log.parents[1] / "2024-01-01/conn.01.log.gz"
    archived.write_bytes(gzip.compress(log.read_bytes()))
    os.utime(archived, (1, 1))
    log.with_name("conn.2024-01-01-02-00-00.log").write_text(HEADER + text(1570, 1600))
    log.write_text(HEADER + text(1600, 1640))
    assert run("--once")[0] == [20, 30, 40]
    assert run("--once") == ([], "")


def test_a_rotation_while_it_runs(log, run, monkeypatch, capsys):
    def rotate():
        append(log, text(1550, 1560))
        log.rename(log.with_name("conn.log.1"))
        log.write_text(HEADER + text(1560, 1590))

    events = [rotate]
    monkeypatch.setattr(time, "sleep", lambda seconds: events.pop()())
    with pytest.raises(IndexError):  # at the second pause
        run(learn=True)
    assert re.findall(r"(?m)^(\d+) flows", capsys.readouterr().out) == [
        "50",
        "10",
        "30",
    ]


def test_a_log_that_cannot_be_found_is_reported(log, run):
    run("--once", learn=True)
    log.write_text(HEADER + text(1600, 1640))
    sizes, out = run("--once")
    assert sizes == [40]
    assert "still unread" in out


def test_the_state_of_release_0_1_goes_on(log, run):
    state = EXAMPLE["learn"](log.parents[1] / "2024-01-01/conn.00.log", 0.01, "1s")
    state |= {"first_line": text(1500, 1501).encode()}
    state |= {"offset": len(HEADER + text(1500, 1510))}
    joblib.dump(state, log.with_name("state"))
    assert run("--once")[0] == [40]


def test_the_demonstration_finds_its_scan(tmp_path, capsys):
    EXAMPLE["demonstrate"](tmp_path)
    n_peers = re.findall(
        r"source 203.0.113.9 .* peers: (\d+)\)", capsys.readouterr().out
    )
    assert len(n_peers) == 1
    assert int(n_peers[0]) > 150


@pytest.mark.parametrize("options", [["--once"], ["--once", "--tick", "1s"]])
@pytest.mark.parametrize("column", ["ts", "id.orig_h"])
def test_a_damaged_record_costs_no_other(log, run, options, column):
    damaged = LOG[1550:1551].assign(**{column: "-"})
    append(log, damaged.to_csv(sep="\t", header=False, index=False) + text(1551, 1560))
    sizes, out = run(*options, learn=True)
    assert sizes == [59]
    assert "'no address or time': 1" in out
