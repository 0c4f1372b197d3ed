"""The examples run on synthetic traffic, and the guides' code runs as written."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block that needs the reader's own files or cluster is fenced as ```py.
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@pytest.mark.parametrize("name", sorted(p.name for p in ROOT.glob("examples/*.py")))
def test_example(name, monkeypatch, capsys):
    run_example(name, monkeypatch)
    assert "synthetic" in capsys.readouterr().out.lower()


def test_quickstart_on_real_files(data_dir, monkeypatch, capsys):
    flows = data_dir / "flows" / "unsw_raw_day1_4500.csv"
    payloads = sorted((data_dir / "payloads" / "payload_byte_csv").iterdir())
    run_example("quickstart.py", monkeypatch, "--flows", flows, "--payloads", *payloads)
    report = capsys.readouterr().out
    assert "4,500 flows" in report
    assert "1,412 packets" in report
    assert "synthetic" not in report
    assert "nan" not in report.lower()


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_guide(page):
    code = "\n".join(BLOCK.findall(page.read_text("utf-8")))
    exec(compile(code, page.name, "exec"), {"__name__": "guide"})
