"""The examples run on synthetic traffic, and the guides' code runs as written."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

from benchmarks._captures import sessions, write_capture
from sklearn_advnids import datasets

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block that needs the reader's own files or cluster is fenced as ```py.
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
ANY_BLOCK = re.compile(r"^```py(?:thon)?\n(.*?)^```", re.MULTILINE | re.DOTALL)
ZEEK_NAMES = {
    "time": "ts",
    "source": "id.orig_h",
    "destination": "id.resp_h",
    "protocol": "proto",
    "duration": "duration",
    "destination_port": "id.resp_p",
    "source_packets": "orig_pkts",
    "destination_packets": "resp_pkts",
    "source_bytes": "orig_ip_bytes",
    "destination_bytes": "resp_ip_bytes",
}


def detects(detected, false_alarms):
    return detected > 0.8 and false_alarms < 0.1


def chose_the_highest(*numbers):
    """Check a search's table, with three numbers a row, and then its best value."""
    scores = dict(zip((0.1, 1, 3), numbers[:-1:3], strict=True))
    return scores[numbers[-1]] == max(scores.values()) > min(scores.values())


# What each example must print: lines, with # for a number, and what must hold of those.
PRINTS = {
    "classify_capture.py": {
        r"\nBENIGN######": lambda *n: n[0] > 0.7 * sum(n) and n[-1] < 0.1 * sum(n),
        r"\nDoS######": lambda *n: n[-1] > 0.5 * sum(n),
    },
    "find_incidents.py": {
        r"beacon: 10.0.0.2 -> 203.0.113.50, port 443\n  every#": lambda n: n == 5,
    },
    "flow_paper.py": {
        r"(?s)Table 2.*?Naive Bayes +T1######": lambda *row: detects(*row[-2:]),
    },
    "follow_zeek_log.py": {r"transfer .* 203.0.113.80: sent#": lambda n: 1.8 < n < 2.2},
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
        "a label,#% are attacks. Of all flows,#": lambda top, all: top > 2.5 * all,
        r"when wrong#\s+certainty when right#": lambda wrong, right: wrong < right,
        r"known classes\)\s+detected#\s+false alarms#": lambda found, alarms: (
            found > 0.5 and alarms < 0.1
        ),
        r"beacon: 10.0.0.2 -> 203.0.113.50\s+every#": lambda minutes: minutes == 5,
    },
    "tune_detector.py": {
        r"\n0\.5###": lambda _, *rates: detects(*rates),
        r"prior_scale.*\n.*\n0.1###\n1.0###\n3.0###\nBest:#": chose_the_highest,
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


@pytest.mark.filterwarnings("ignore:.*Set local_networks")
def test_quickstart_on_real_files(data_dir, monkeypatch, capsys):
    flows = data_dir / "flows" / "unsw_raw_day1_4500.csv"
    payloads = sorted((data_dir / "payloads" / "payload_byte_csv").iterdir())
    run_example("quickstart.py", monkeypatch, "--flows", flows, "--payloads", *payloads)
    report = capsys.readouterr().out
    assert "4,500 flows" in report
    assert "1,412 packets" in report
    assert "synthetic" not in report
    assert "nan" not in report.lower()


@pytest.mark.filterwarnings("ignore:The training traffic looks too short")
@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_guide(page):
    text = page.read_text("utf-8")
    if page.name in ("README.md", "own-traffic.md"):
        run_on_the_files_it_names("\n".join(ANY_BLOCK.findall(text)))
        return
    exec(
        compile("\n".join(BLOCK.findall(text)), page.name, "exec"),
        {"__name__": "guide"},
    )


def write_zeek_log(path, day, attacks):
    """Write a synthetic office's day, and return the sources of its attacks."""
    flows = datasets.make_network_log(attacks=attacks, random_state=day)
    log = flows.data.join(flows.edges)
    seconds = (log["time"] - log["time"].min()).dt.total_seconds()
    log["time"] = 1_740_992_400 + 86_400 * day + seconds
    log = log.rename(columns=ZEEK_NAMES)[list(ZEEK_NAMES.values())]
    log = log.astype(dict.fromkeys(list(log)[5:], int))
    log = log.assign(**{"id.orig_p": 50_000, "conn_state": "SF"})
    log.to_json(path, orient="records", lines=True)
    return flows.edges["source"][flows.target == 1].unique()


def run_on_the_files_it_names(code):
    """Run a page's code unchanged, and return the hosts that attack in its logs."""
    names = dict.fromkeys(re.findall(r'"([\w.-]+\.(?:pcap|log|log\.gz))"', code))
    attackers = set()
    for day, name in enumerate(names):
        if name.endswith(".pcap"):
            write_capture(Path(name), sessions, 30_000)
        else:
            attacks = name == "conn.log" or day == len(names) - 1
            attackers.update(write_zeek_log(name, day, attacks))
    exec(compile(code, "page", "exec"), {"__name__": "guide"})
    return attackers


@pytest.mark.filterwarnings("ignore:The training traffic looks too short")
def test_the_readmes_first_example(capsys):
    first, *_ = ANY_BLOCK.findall((ROOT / "README.md").read_text("utf-8"))
    attackers = run_on_the_files_it_names(first)
    printed = capsys.readouterr().out.split()
    assert "probed" in printed
    assert attackers <= set(printed)
