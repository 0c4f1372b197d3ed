"""Follow a Zeek conn log and print MIDAS alerts, keeping state across restarts.

python examples/follow_zeek_log.py                # a short run on synthetic traffic
python examples/follow_zeek_log.py conn.log --quiet last_week/conn.*.log.gz

The first run calibrates on the quiet logs, which must precede the followed one. Later
runs need only the log. The state file is a pickle: load only your own.
"""

import argparse
import os
import tempfile
import time
from itertools import takewhile
from pathlib import Path

import joblib

from sklearn_advnids import MIDASScorer
from sklearn_advnids.datasets import make_flows, read_flows


def edges_of(flows):
    """Zeek logs a connection when it ends, so end times arrive more nearly in order."""
    return flows.connections[["source", "destination", "end"]]


def calibrate(quiet_logs, tick, false_alarm_rate):
    scorer = MIDASScorer("filtering", tick=tick)
    scorer.calibrate(edges_of(read_flows(quiet_logs)), false_alarm_rate)
    return {"scorer": scorer, "first_line": None, "offset": 0}


def read_more(log, state):
    """Return the header and the next complete records, and move the offset on."""
    log.seek(0)
    header = b"".join(takewhile(lambda line: line.startswith(b"#"), log))
    log.seek(len(header))
    first_line = log.readline()
    if not first_line.endswith(b"\n"):
        return header, []
    if first_line != state["first_line"]:  # a new log has taken the old one's place
        state.update(first_line=first_line, offset=len(header))
    log.seek(state["offset"])
    lines = list(takewhile(lambda line: line.endswith(b"\n"), log.readlines(2**24)))
    state["offset"] += sum(map(len, lines))
    return header, [line for line in lines if not line.startswith(b"#")]


def catch_up(log, state, state_path):
    """Score what the open log has gained, saving the state after each batch."""
    while (more := read_more(log, state))[1]:
        with tempfile.TemporaryDirectory() as folder:
            batch = Path(folder, "conn.log")
            batch.write_bytes(more[0] + b"".join(more[1]))
            flows = read_flows(batch)
        edges = edges_of(flows)
        alerts = edges[state["scorer"].alert_stream(edges)]
        print(f"{len(edges)} flows, {len(alerts)} alerts", flush=True)
        if flows.skipped:
            print(f"  unreadable: {flows.skipped}")
        pairs = alerts.groupby(["source", "destination"], observed=True)["end"]
        for (source, destination), times in pairs:
            print(f"  {times.min()} {source} > {destination} x{len(times)}", flush=True)
        draft = state_path.with_name(state_path.name + ".new")
        joblib.dump(state, draft)
        draft.replace(state_path)  # a crash leaves either the old state or the new


def is_replaced(path, log):
    try:
        return not os.path.samestat(path.stat(), os.fstat(log.fileno()))
    except FileNotFoundError:  # rotated away, and the next log is still to come
        return False


def follow(path, state, state_path):
    while True:
        with path.open("rb") as log:
            while not is_replaced(path, log):
                catch_up(log, state, state_path)
                time.sleep(1)
            catch_up(log, state, state_path)  # the last lines of the rotated log


def demonstrate(folder):
    print("Synthetic traffic: a quiet period, a flood, and a restart before each part.")
    edges = make_flows(6000, attack_fraction=0, random_state=0).edges
    edges["time"] = edges["time"].dt.as_unit("ns").astype("int64") / 1e9
    edges.columns = ["id.orig_h", "id.resp_h", "ts"]
    edges = edges.assign(proto="tcp", conn_state="SF", orig_pkts=1, resp_pkts=1)
    edges[["id.orig_p", "id.resp_p"]] = 50000, 443
    flood = edges.iloc[[-1] * 200].assign(**{"id.orig_h": "203.0.113.9"})
    quiet, path, state_path = (folder / name for name in ("quiet", "conn.log", "state"))
    edges[:-400].to_json(quiet, orient="records", lines=True)
    joblib.dump(calibrate(quiet, "1s", 0.001), state_path)
    for part in edges[-400:], flood:
        part.to_json(path, orient="records", lines=True, mode="a")
        with path.open("rb") as log:
            catch_up(log, joblib.load(state_path), state_path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", nargs="?", type=Path, help="TSV or JSON, uncompressed")
    parser.add_argument("--state", type=Path, default=Path("midas_state.joblib"))
    parser.add_argument("--quiet", nargs="+", help="logs to calibrate afresh on")
    parser.add_argument("--tick", default="1min", help="used with --quiet")
    parser.add_argument("--rate", type=float, default=0.001, help="of false alarms")
    arguments = parser.parse_args()
    if arguments.log is None:
        with tempfile.TemporaryDirectory() as folder:
            demonstrate(Path(folder))
    elif arguments.quiet:
        state = calibrate(arguments.quiet, arguments.tick, arguments.rate)
        follow(arguments.log, state, arguments.state)
    elif arguments.state.exists():
        follow(arguments.log, joblib.load(arguments.state), arguments.state)
    else:
        parser.error(f"there is no {arguments.state} yet, so --quiet is needed")
