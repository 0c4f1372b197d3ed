"""Follow a Zeek conn log, and print incidents with the reason for each.

python examples/follow_zeek_log.py                # a short run on synthetic traffic
python examples/follow_zeek_log.py conn.log --quiet last_week/conn.*.log.gz

The first run learns from the quiet logs. Later runs need only the log: they go on where
the last one stopped, and first read the logs that were rotated in the meantime. The
state file is a pickle, so load only your own.
"""

import argparse
import gzip
import io
import os
import tempfile
import time
from itertools import takewhile
from pathlib import Path

import joblib
from sklearn.pipeline import make_pipeline

from sklearn_advnids import FlowAnomalyDetector, HostContext, MIDASScorer
from sklearn_advnids.datasets import make_flows, read_flows
from sklearn_advnids.stream import group_alerts

FINISHED = -1  # in place of the offset of a log that will not grow again


def read_log(log):
    """Read flows, and skip those without the addresses and time that a stream needs."""
    flows = read_flows(log, features="common")
    is_whole = flows.edges.notna().all(axis=1)
    for part in "data", "edges", "connections":
        flows[part] = flows[part][is_whole]
    if not is_whole.all():
        flows.skipped["no address or time"] = int((~is_whole).sum())
    return flows


def learn(quiet_logs, rate, tick=None):
    flows = read_log(quiet_logs)
    if tick:
        # Zeek logs a connection when it ends, so end times come more nearly in order.
        edges = flows.connections[["source", "destination", "end"]]
        return {"scorer": MIDASScorer("filtering", tick=tick).calibrate(edges, rate)}
    detector = FlowAnomalyDetector(false_alarm_rate=rate, random_state=0)
    model = make_pipeline(HostContext(), detector)
    return {"model": model.fit(flows.data.join(flows.edges))}


def find_incidents(state, flows):
    """Score the next flows, learning as it goes, and return their incidents."""
    if "scorer" in state:
        edges = flows.connections[["source", "destination", "end"]]
        incidents = group_alerts(edges, state["scorer"].alert_stream(edges))
        return incidents.assign(reason="a sudden rise in traffic")
    context, detector = state["model"]
    X = context.transform_stream(flows.data.join(flows.edges))
    scores = detector.decision_function(X)
    incidents = group_alerts(flows.edges, scores < 0, -scores)
    if incidents.empty:
        return incidents
    return incidents.assign(reason=detector.describe(X.iloc[incidents.worst_row]))


def report(state, text):
    try:
        flows = read_log(io.BytesIO(text))
        incidents = find_incidents(state, flows)
    except ValueError as error:  # else these lines would stop every later run too
        print(f"Unreadable lines: {error}", flush=True)
        return
    print(f"{len(flows.data)} flows, {incidents.n_flows.sum()} alerts", flush=True)
    if flows.skipped:
        print(f"  unreadable: {flows.skipped}", flush=True)
    for it in incidents.itertuples():
        size = f"flows: {it.n_flows}, peers: {it.n_peers}"
        print(
            f"  {it.first_time} {it.role} {it.host} ({size}): {it.reason}", flush=True
        )


def open_log(path):
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def read_start(log):
    """Return a log's header, and its first record, which no rotation changes."""
    log.seek(0)
    header = b"".join(takewhile(lambda line: line.startswith(b"#"), log))
    log.seek(len(header))
    return header, log.readline()


class Follower:
    """Reads each line of a log and its rotations once, and saves after each batch."""

    def __init__(self, path, state_path, archive=None):
        self.path, self.state_path = path.absolute(), state_path.absolute()
        self.archive = archive or self.path.parent.parent  # where zeekctl keeps logs
        self.state = joblib.load(state_path) if state_path.exists() else {}
        if "offsets" not in self.state:
            self.state["offsets"] = self.first_offsets()
        self.offsets = self.state["offsets"]

    def first_offsets(self):
        """Pass over the logs from before the state, or from before now."""
        since = self.state_path.stat().st_mtime if self.state else time.time()
        old = [path for path in self.rotated_logs() if path.stat().st_mtime < since]
        offsets = dict.fromkeys(map(first_record, old), FINISHED)
        if self.state.get("first_line"):  # saved by release 0.1
            offsets[self.state.pop("first_line")] = self.state.pop("offset")
        return offsets

    def rotated_logs(self):
        """Return the logs beside this one and in the archive, oldest first."""
        stem = self.path.stem
        found = {
            path
            for name in (f"{stem}.*log*", f"{stem}-[0-9]*")
            for path in (
                *self.path.parent.glob(name),
                *self.archive.glob(f"????-??-??/{name}"),
            )
            if path != self.path and not path.name.startswith(self.state_path.name)
        }
        return sorted(found, key=lambda path: (path.stat().st_mtime, path))

    def save(self):
        draft = self.state_path.with_name(self.state_path.name + ".new")
        joblib.dump(self.state, draft)
        draft.replace(self.state_path)  # a crash leaves the old state or the new

    def read(self, log, is_finished=False):
        """Report the complete lines that an open log has gained."""
        header, name = read_start(log)
        if not name.endswith(b"\n") or self.offsets.get(name) == FINISHED:
            return
        log.seek(self.offsets.setdefault(name, len(header)))
        while lines := list(takewhile(is_complete, log.readlines(2**24))):
            if records := [line for line in lines if not line.startswith(b"#")]:
                report(self.state, header + b"".join(records))
            self.offsets[name] += sum(map(len, lines))
            self.save()
            log.seek(self.offsets[name])
        if is_finished:
            self.offsets[name] = FINISHED
            self.save()

    def read_rotated(self, current):
        """Read what was rotated unread. ``current`` is the live log's first record."""
        for path in self.rotated_logs():
            try:
                with open_log(path) as log:
                    self.read(log, is_finished=read_start(log)[1] != current)
            except (EOFError, FileNotFoundError):
                print(f"{path} is being archived; it will be read later.", flush=True)
        if any(at != FINISHED and name != current for name, at in self.offsets.items()):
            print(
                "The end of a rotated log is still unread; see --archive.", flush=True
            )

    def is_replaced(self, log):
        try:
            return not os.path.samestat(self.path.stat(), os.fstat(log.fileno()))
        except FileNotFoundError:  # rotated away, and the next log is still to come
            return False

    def follow(self, pause=None):
        """Catch up, and then look again after each ``pause``, if one is given."""
        while True:
            while pause and not self.path.exists():
                print(f"Waiting for {self.path}.", flush=True)
                time.sleep(pause)
            with self.path.open("rb") if self.path.exists() else io.BytesIO() as log:
                self.read_rotated(read_start(log)[1])
                self.read(log)
                if pause is None:
                    return
                while not self.is_replaced(log):
                    time.sleep(pause)
                    self.read(log)
                self.read(log, is_finished=True)


def is_complete(line):
    return line.endswith(b"\n")


def first_record(path):
    with open_log(path) as log:
        return read_start(log)[1]


def synthetic_log(n_flows):
    flows = make_flows(n_flows, attack_fraction=0, random_state=0)
    names = {
        "source": "id.orig_h",
        "destination": "id.resp_h",
        "source_port": "id.orig_p",
        "destination_port": "id.resp_p",
        "protocol": "proto",
    }
    return (
        flows.connections[list(names)]
        .rename(columns=names)
        .assign(
            ts=flows.edges["time"].dt.as_unit("ns").astype("int64") / 1e9,
            duration=flows.data["dur"],
            orig_pkts=flows.data["spkts"],
            resp_pkts=flows.data["dpkts"],
            orig_ip_bytes=flows.data["sbytes"],
            resp_ip_bytes=flows.data["dbytes"],
            conn_state="SF",
        )
    )


def demonstrate(folder):
    print("Synthetic traffic. Between two runs, a scan comes and the log rotates.")
    log = synthetic_log(12_000)
    scan = log.iloc[[-101] * 200].assign(resp_pkts=0, resp_ip_bytes=0)
    scan["id.orig_h"], scan["id.resp_h"] = (
        "203.0.113.9",
        [f"10.9.0.{n}" for n in range(200)],
    )
    quiet, path, state_path = (folder / name for name in ("quiet", "conn.log", "state"))

    def write(rows, path):
        rows.to_json(path, orient="records", lines=True, mode="a")

    write(log[:-400], quiet)
    write(log[-400:-100], path)
    follower = Follower(path, state_path)
    follower.state |= learn(quiet, 0.001)
    follower.follow()

    write(scan, path)
    path.rename(folder / "conn.1.log")
    write(log[-100:], path)
    Follower(path, state_path).follow()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", nargs="?", type=Path, help="TSV or JSON, uncompressed")
    parser.add_argument("--state", type=Path, default=Path("midas_state.joblib"))
    parser.add_argument("--quiet", nargs="+", help="logs to learn afresh from")
    parser.add_argument("--rate", type=float, default=0.001, help="of false alarms")
    parser.add_argument("--tick", help="such as 10s: look only for bursts, with MIDAS")
    parser.add_argument("--archive", type=Path, help="holds a folder of logs a day")
    parser.add_argument("--pause", type=float, default=5, help="seconds between reads")
    parser.add_argument("--once", action="store_true", help="catch up, and stop")
    arguments = parser.parse_args()
    if arguments.log is None:
        with tempfile.TemporaryDirectory() as folder:
            return demonstrate(Path(folder))
    if not arguments.quiet and not arguments.state.exists():
        parser.error(f"there is no {arguments.state} yet, so --quiet is needed")
    follower = Follower(arguments.log, arguments.state, arguments.archive)
    if arguments.quiet:
        learned = learn(arguments.quiet, arguments.rate, arguments.tick)
        follower.state = learned | {"offsets": follower.offsets}
        follower.save()
    return follower.follow(None if arguments.once else arguments.pause)


if __name__ == "__main__":
    main()
