"""How fast IncidentDetector is, on a synthetic office.

python -m benchmarks.incidents_speed           # in memory, beside plain pandas
python -m benchmarks.incidents_speed FOLDER    # from Zeek logs, which it writes there
"""

import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import polars as pl

from benchmarks._harness import best_seconds, show
from benchmarks._incident_baselines import by_sums
from sklearn_advnids import IncidentDetector
from sklearn_advnids.datasets import make_network_log

FROM_A_LOG = """
import resource, sys, time
start = time.perf_counter()
from sklearn_advnids import IncidentDetector
from sklearn_advnids.datasets import read_flows
flows = read_flows(sys.argv[1], features="common")
incidents = IncidentDetector().fit(flows.data.join(flows.edges)).incidents_
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
print(f"{len(flows.data):,} flows, {time.perf_counter() - start:.1f} s, {peak:.2f} GiB")
"""


def log(n_days, n_hosts):
    flows = make_network_log(n_days, n_hosts, random_state=0)
    return flows.data.join(flows.edges)


def write_zeek_log(X, path):
    """Write flows as a conn.log with Zeek's usual columns."""
    column = pl.col
    table = pl.from_pandas(X).select(
        ts=column("time").dt.epoch("us") / 1e6,
        uid=pl.format("C{}", pl.int_range(pl.len()) + 10**16),
        **{
            "id.orig_h": column("source"),
            "id.orig_p": pl.int_range(pl.len()) % 16_000 + 49_152,
            "id.resp_h": column("destination"),
            "id.resp_p": column("destination_port").cast(int),
        },
        proto=column("protocol"),
        service=pl.lit("-"),
        duration=column("duration"),
        orig_bytes=column("source_bytes").cast(int),
        resp_bytes=column("destination_bytes").cast(int),
        conn_state=pl.lit("SF"),
        local_orig=pl.lit("T"),
        local_resp=pl.lit("F"),
        missed_bytes=pl.lit(0),
        history=pl.lit("ShADadFf"),
        orig_pkts=column("source_packets").cast(int),
        orig_ip_bytes=column("source_bytes").cast(int),
        resp_pkts=column("destination_packets").cast(int),
        resp_ip_bytes=column("destination_bytes").cast(int),
        tunnel_parents=pl.lit("-"),
    )
    with path.open("wb") as file:
        fields = "\t".join(table.columns)
        file.write(f"#separator \\x09\n#path\tconn\n#fields\t{fields}\n".encode())
        table.write_csv(file, separator="\t", include_header=False, float_precision=6)


def from_logs(folder):
    for n_hosts in 30, 1000, 10_000:
        if not (path := folder / f"conn_{n_hosts}.log").exists():
            # In another process, since a child inherits its parent's peak of memory.
            code = f"write_zeek_log(log(1, {n_hosts}), Path({str(path)!r}))"
            code = f"from benchmarks.incidents_speed import *; {code}"
            subprocess.run([sys.executable, "-c", code], check=True)
        subprocess.run([sys.executable, "-c", FROM_A_LOG, path], check=True)


def in_memory(n_hosts):
    X = log(2, n_hosts)
    is_later = X["time"] >= "2024-01-02 09:00"
    history, X = X[~is_later], X[is_later]
    detector = IncidentDetector().fit(history)
    as_text = X.astype(dict.fromkeys(["source", "destination", "protocol"], str))
    as_polars = pl.from_pandas(as_text)
    stream = deepcopy(detector).partial_fit(X[:-1000])
    chunks = (X[k : k + 100] for k in range(len(X) - 1000, len(X), 100))
    return {
        "flows": len(X),
        "fit": best_seconds(lambda: IncidentDetector().fit(X)),
        "find_incidents": best_seconds(lambda: detector.find_incidents(X)),
        "with addresses as text": best_seconds(
            lambda: detector.find_incidents(as_text)
        ),
        "with polars": best_seconds(lambda: detector.find_incidents(as_polars)),
        "partial_fit, 100 more": best_seconds(lambda: stream.partial_fit(next(chunks))),
        "plain pandas": best_seconds(lambda: list(by_sums(history, X)), 1),
    }


if __name__ == "__main__":
    if sys.argv[1:]:
        from_logs(Path(sys.argv[1]))
    else:
        show("Seconds", [in_memory(n_hosts) for n_hosts in (100, 1000)])
