"""Time and peak memory of the file readers, beside pandas, polars, pyarrow and dpkt.

    python -m benchmarks.readers [TOPIC ...] [--scale 0.1] [--folder KEEP_FILES_HERE]

The large files repeat the real samples, but for the synthetic flood.
Each reader runs in a process of its own, so that the peak of its resident memory
can be told (on Linux).
"""

import argparse
import importlib.util
import itertools
import multiprocessing
import re
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.json

from benchmarks._harness import best_seconds, data_dir, show


def write_lines(path, pattern, n_rows, n_header_lines=1, keep_header=True):
    rows = []
    for sample in sorted(data_dir().glob(pattern)):
        lines = sample.read_bytes().splitlines()
        header = lines[:n_header_lines] if keep_header else []
        rows += [line for line in lines[n_header_lines:] if not line.startswith(b"#")]
    with path.open("wb") as file:
        lines = itertools.chain(header, itertools.islice(itertools.cycle(rows), n_rows))
        file.writelines(line + b"\n" for line in lines)


def write_capture(path, n_packets):
    sample = (data_dir() / "captures/dpkt_http.pcap").read_bytes()
    records, at = [], 24
    while at < len(sample):
        size = 16 + int.from_bytes(sample[at + 8 : at + 12], "little")
        records.append(sample[at : at + size])
        at += size
    with path.open("wb") as file:
        file.write(sample[:24])
        file.writelines(itertools.islice(itertools.cycle(records), n_packets))


def write_flood(path, n_packets):
    """Write synthetic UDP packets, each from a random address and port."""
    record = bytes.fromhex(
        "00000000 00000000 3e000000 3e000000 020202020202 040404040404 0800"
        "45000030 00000000 40110000 00000000 c6336407 00000035 001c0000"
    )
    records = np.tile(np.frombuffer(record + b"x" * 20, np.uint8), (n_packets, 1))
    varied = [42, 43, 44, 45, 50, 51]
    records[:, varied] = np.random.default_rng(0).integers(256, size=(n_packets, 6))
    header = bytes.fromhex("d4c3b2a1 02000400 00000000 00000000 ffff0000 01000000")
    path.write_bytes(header + records.tobytes())


def dpkt_read(path):
    import dpkt

    with path.open("rb") as file:
        return [
            dpkt.ethernet.Ethernet(frame).data.data.data
            for _, frame in dpkt.pcap.Reader(file)
        ]


def polars_read_csv(path, **options):
    import polars

    return polars.read_csv(path, **options)


def ours(name, path):
    from sklearn_advnids import datasets

    result = getattr(datasets, name)(path)
    return sum(len(chunk.data) for chunk in result) if "iter" in name else result


def our_readers(kind):
    return {
        name: lambda path, name=name: ours(name, path)
        for name in (f"read_{kind}", f"iter_{kind}")
    }


# A topic has a number of rows, a writer and its readers; the first is the base.
TOPICS = {
    "unsw": (
        2_500_000,
        lambda path, n: write_lines(path, "flows/unsw_raw_*", n, keep_header=False),
        {
            "pandas.read_csv": lambda path: pd.read_csv(path, header=None),
            "polars.read_csv": lambda path: polars_read_csv(
                path, has_header=False, infer_schema_length=70_000
            ),
            "pyarrow.csv.read_csv": lambda path: pyarrow.csv.read_csv(
                path, pyarrow.csv.ReadOptions(autogenerate_column_names=True)
            ),
            **our_readers("flows"),
        },
    ),
    "cicids": (
        500_000,
        lambda path, n: write_lines(path, "flows/cicids2017_flows_*", n),
        {"pandas.read_csv": pd.read_csv, **our_readers("flows")},
    ),
    "zeek": (
        1_000_000,
        lambda path, n: write_lines(path, "flows/zeek_conn_zat_tsv.log", n, 8),
        {
            "pandas.read_csv": lambda path: pd.read_csv(
                path, sep="\t", comment="#", header=None, na_values="-"
            ),
            **our_readers("flows"),
        },
    ),
    "suricata": (
        200_000,
        lambda path, n: write_lines(path, "flows/suricata_*", n, 0),
        {
            "pandas.read_json": lambda path: pd.read_json(path, lines=True),
            "pyarrow.json.read_json": pyarrow.json.read_json,
            **our_readers("flows"),
        },
    ),
    "payload-byte": (
        50_000,
        lambda path, n: write_lines(path, "payloads/payload_byte_csv/*", n),
        {
            "pandas.read_csv": lambda path: (
                pd.read_csv(path).iloc[:, :1500].to_numpy(np.uint8)
            ),
            "polars.read_csv": lambda path: polars_read_csv(
                path, infer_schema_length=1500
            ),
            **our_readers("payloads"),
        },
    ),
    "capture": (
        1_000_000,
        write_capture,
        {"dpkt": dpkt_read, **our_readers("payloads")},
    ),
    "flood": (300_000, write_flood, {"dpkt": dpkt_read, **our_readers("payloads")}),
}


def memory(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


def measure(topic, reader, path):
    """Return the first call's time, the best later one's, and the process's peak."""
    warnings.simplefilter("ignore", pd.errors.DtypeWarning)
    if reader.startswith(("read_", "iter_")):
        importlib.import_module("sklearn_advnids.datasets")
    read = TOPICS[topic][2][reader]
    start = time.perf_counter()
    read(path)
    first, peak = time.perf_counter() - start, memory("VmHWM")
    repeats = 1 if first > 8 else 3
    return first, best_seconds(lambda: read(path), repeats), peak


def run(topic, scale, folder):
    n_rows, write, readers = TOPICS[topic]
    n_rows = round(n_rows * scale)
    path = Path(folder, f"{topic}-{n_rows}")
    if not path.exists():
        write(path, n_rows)
    rows, context = [], multiprocessing.get_context("spawn")
    for reader in readers:
        peer = reader.partition(".")[0]
        if peer in ("dpkt", "polars") and not importlib.util.find_spec(peer):
            print(f"{peer} is not installed, and is left out.")
            continue
        with ProcessPoolExecutor(1, context) as process:
            first, warm, peak = process.submit(measure, topic, reader, path).result()
        rows.append(
            {
                "reader": reader,
                "first call, s": first,
                "warm, s": warm,
                "thousand rows/s": n_rows / warm / 1000,
                "speed-up": rows[0]["warm, s"] / warm if rows else 1.0,
                "peak MiB": round(peak),
            }
        )
    show(f"{topic}: {n_rows:,} rows, {path.stat().st_size / 2**20:,.0f} MiB", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("topics", nargs="*", help=", ".join(TOPICS))
    parser.add_argument("--scale", type=float, default=1, help="of the files' rows")
    parser.add_argument("--folder", help="where to keep the files between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for topic in arguments.topics or TOPICS:
            run(topic, arguments.scale, arguments.folder or temporary)


if __name__ == "__main__":
    main()
