"""examples/follow_zeek_log.py takes each finished log once."""

import gzip
import runpy
from pathlib import Path

import joblib

from tests.test_examples import write_zeek_log

EXAMPLE = Path(__file__).parents[2] / "examples" / "follow_zeek_log.py"


def test_each_log_is_taken_once_and_a_damaged_one_waits(tmp_path, capsys):
    follow, state = runpy.run_path(str(EXAMPLE))["follow"], tmp_path / "state"
    logs = [tmp_path / f"day{k}" / "conn.00:00:00-00:00:00.log" for k in range(2)]
    for day, log in enumerate(logs):
        log.parent.mkdir()
        write_zeek_log(log, day, attacks=day == 1)
    (tmp_path / "day1" / "conn.log").write_text("still being written")

    def archive(log):
        packed = gzip.compress(log.read_bytes(), 1)
        log.unlink()
        log.with_suffix(".log.gz").write_bytes(packed)
        return packed

    packed = archive(logs[1])
    logs[1].with_suffix(".log.gz").write_bytes(packed[: len(packed) // 2])
    assert follow(tmp_path, state) == 1
    assert "day1" in capsys.readouterr().err

    archive(logs[0])
    logs[1].with_suffix(".log.gz").write_bytes(packed)
    assert follow(tmp_path, state) == 0
    assert capsys.readouterr().out.count("203.0.113.50") == 1
    incidents = joblib.load(state)[0].incidents_.set_index("destination")
    assert incidents.loc["203.0.113.50", "n_flows"] == 240

    assert follow(tmp_path, state) == 0
    assert capsys.readouterr().out == ""
