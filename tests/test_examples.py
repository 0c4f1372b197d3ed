"""The examples run on synthetic traffic, and the guides' code runs as written."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

from benchmarks._captures import sessions, write_capture

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block that needs the reader's own files or cluster is fenced as ```py.
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def detects(detected, false_alarms):
    return detected > 0.8 and false_alarms < 0.1


# What each example must print: lines, with # for a number, and what must hold of those.
PRINTS = {
    "classify_capture.py": {
        r"\nBENIGN######": lambda *n: n[0] > 0.7 * sum(n) and n[-1] < 0.1 * sum(n),
        r"\nDoS######": lambda *n: n[-1] > 0.5 * sum(n),
    },
    "find_incidents.py": {
        r"incidents\n\n.*203.0.113.9  flows:#.*\n  dsport 23, never": lambda n: n > 190,
    },
    "flow_paper.py": {
        r"(?s)Table 2.*?Naive Bayes +T1######": lambda *row: detects(*row[-2:]),
    },
    "follow_zeek_log.py": {r"source 203.0.113.9 .*peers:#": lambda n: n > 190},
    "harden_detector.py": {
        "The paper's stack########": lambda *row: row[1] > 0.8 and row[-2] < 0.1,
        "RobustFlowClassifier########": lambda *row: (
            detects(row[1], row[0]) and row[-2] >= row[-1] > 0.5
        ),
    },
    "midas_features.py": {"flow features##": detects, "with MIDAS##": detects},
    "payload_paper.py": {
        r"rule='paper' +alpha=0.05###": lambda *row: row[0] > 0.5 and row[-1] > 0.5,
        r"rule='calibrated' +alpha=0.05# +-#": lambda _, alarms: alarms < 0.15,
    },
    "quickstart.py": {
        "after LDAFGSMPerturber##": detects,
        "after FeatureMeanPerturber##": detects,
        "SoftStackingClassifier##": detects,
        "never sees:#": lambda auc: auc > 0.6,
        r"when wrong#\s+certainty when right#": lambda wrong, right: wrong < right,
        "rule='calibrated'##": lambda _, alarms: alarms < 0.1,
    },
    "tune_detector.py": {
        r"\n0\.5###": lambda _, *rates: detects(*rates),
        r"(?s)prior_scale.*Best:#": lambda best: best in (0.1, 1, 10),
    },
}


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
    report = capsys.readouterr().out
    assert "synthetic" in report.lower()
    for line, is_right in PRINTS[name].items():
        found = re.search(line.replace("#", r" +([\d.]+)"), report)
        assert found, line
        assert is_right(*map(float, found.groups())), found[0]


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


@pytest.mark.filterwarnings("ignore:The training traffic looks too short")
@pytest.mark.parametrize("rate", ["0.01", "0.0"], ids=["alerts", "a quiet day"])
def test_the_readmes_first_example(rate):
    for day in ("monday", "tuesday"):
        write_capture(Path(f"{day}.pcap"), sessions, 30_000)
    code = (ROOT / "README.md").read_text("utf-8").split("```py\n")[1].split("```")[0]
    alerts = f"model[1].p_values(model[0].transform(X)) <= {rate}"
    names = {}
    exec(code.replace("model.predict(X) == -1", alerts), names)
    assert names["incidents"]["reason"].str.contains("usually|seen").all()
    assert names["incidents"].empty == (rate == "0.0")
