"""Time and peak memory of the table readers, beside pandas and pyarrow.

    python -m benchmarks.readers [TOPIC ...] [--scale 0.1] [--folder KEEP_FILES_HERE]

The large files draw rows from the real samples. Each row gets a new id and a later
time, and its addresses come from a pool of one for every ten rows. Each reader runs in
a process of its own, so that the peak of its resident memory can be told (on Linux).
"""

import argparse
import gzip
import multiprocessing
import re
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.json

from benchmarks._harness import best_seconds, data_dir, show
from sklearn_advnids.datasets import iter_flows, read_flows, read_payloads

START = 1.5e9


class Topic(NamedTuple):
    sample: str
    n_rows: int
    renewed: dict[int, str]  # the cells to write anew, by position
    separator: str = ","


TOPICS = {
    "unsw": Topic(
        "flows/unsw_raw_1_rows00001-10000.csv",
        600_000,
        {0: "{source}", 2: "{destination}", 28: "{time:.0f}", 29: "{time:.0f}"},
    ),
    "cicids2017": Topic("flows/cicids2017_ml_sample12k.csv", 400_000, {}),
    "cicflowmeter": Topic(
        "flows/cicids2017_corrected.csv.gz",
        250_000,
        {
            0: "{id}",
            1: "{source}-{destination}-{id}-6",
            2: "{source}",
            4: "{destination}",
            7: "{date:%Y-%m-%d %H:%M:%S.%f}",
        },
    ),
    "cse2018": Topic(
        "flows/cse_cic_ids2018_renamed.csv.gz",
        350_000,
        {0: "{id}", 3: "{date:%d/%m/%Y %H:%M:%S}"},
    ),
    "netflow": Topic(
        "flows/netflow_v2_ton_iot_addresses.csv.gz",
        800_000,
        {0: "{source}", 2: "{destination}"},
    ),
    "argus": Topic(
        "flows/argus_ctu13_head.binetflow.gz",
        800_000,
        {0: "{date:%Y/%m/%d %H:%M:%S.%f}", 3: "{source}", 6: "{destination}"},
    ),
    "nfstream": Topic(
        "metered/nmap.nfstream.csv.gz",
        350_000,
        {0: "{id}", 2: "{source}", 6: "{destination}", 14: "{time:.0f}123"},
    ),
    "zeek": Topic(
        "flows/zeek_conn_ctu_011.log.labeled.gz",
        800_000,
        {0: "{time:.6f}", 1: "C{id:017x}", 2: "{source}", 4: "{destination}"},
        "\t",
    ),
    "suricata": Topic(
        "flows/suricata_eve_slips_test6.json", 100_000, {1: '"flow_id":{id}'}
    ),
    "payload-byte": Topic("payloads/payload_byte_csv/chunkBot0.csv", 30_000, {}),
}


def write(path, topic, n_rows):
    sample = data_dir() / topic.sample
    with (gzip.open if sample.suffix == ".gz" else open)(sample, "rt") as file:
        lines = file.read().splitlines()
    n_above = {".json": 0}.get(sample.suffix, 8 if lines[0][0] == "#" else 1)
    templates = []
    for line in lines[n_above:-1]:
        cells = line.replace("{", "{{").replace("}", "}}").split(topic.separator)
        cells = [topic.renewed.get(at, cell) for at, cell in enumerate(cells)]
        templates.append(topic.separator.join(cells) + "\n")
    rng = np.random.default_rng(0)
    pool = [
        ".".join(map(str, four)) for four in rng.integers(256, size=(n_rows // 10, 4))
    ]
    times = START + np.arange(n_rows) / 30 + rng.random(n_rows)
    rows = zip(
        rng.integers(len(templates), size=n_rows).tolist(),
        times.tolist(),
        (times * 1e6).astype("M8[us]").tolist(),
        *rng.choice(pool, (2, n_rows)).tolist(),
        strict=True,
    )
    with path.open("w") as file:
        file.writelines(line + "\n" for line in lines[:n_above])
        for id, (at, seconds, date, source, destination) in enumerate(rows):
            cells = {"source": source, "destination": destination}
            file.write(templates[at].format(id=id, time=seconds, date=date, **cells))


def with_categories(read, topic, path):
    """Read with pandas, and make categories of all text but ids and dates."""
    frame = read(path)
    unique = [at for at, cell in topic.renewed.items() if re.search("{(id|date)", cell)]
    text = frame.drop(columns=frame.columns[unique]).select_dtypes(exclude="number")
    return frame.astype(dict.fromkeys(text, "category"))


def count_chunks(path):
    return sum(len(chunk.data) for chunk in iter_flows(path))


def readers(name):
    """Return a topic's readers. The first is the one to compare with."""
    ours = {
        "read_flows": read_flows,
        "read_flows, common": partial(read_flows, features="common"),
        "iter_flows": count_chunks,
    }
    peers = {"pandas": pd.read_csv, "pyarrow": pyarrow.csv.read_csv}
    if name == "suricata":
        peers = {
            "pandas": partial(pd.read_json, lines=True),
            "pyarrow": pyarrow.json.read_json,
        }
    if name == "zeek":
        peers = {
            "pandas": partial(
                pd.read_csv, sep="\t", skiprows=8, header=None, na_values="-"
            ),
            "pyarrow": partial(
                pyarrow.csv.read_csv,
                read_options=pyarrow.csv.ReadOptions(skip_rows=8),
                parse_options=pyarrow.csv.ParseOptions(delimiter="\t"),
            ),
        }
    if name in ("argus", "zeek"):
        peers["pandas, categories"] = partial(
            with_categories, peers["pandas"], TOPICS[name]
        )
    if name == "argus":  # CTU-13 lacks the common features' packet counts
        del ours["read_flows, common"]
    return peers | (
        {"read_payloads": read_payloads} if name == "payload-byte" else ours
    )


def memory(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


def measure(name, reader, path):
    """Return the first call's time, the best later one's, and the process's peak."""
    warnings.simplefilter("ignore", pd.errors.DtypeWarning)
    read = partial(readers(name)[reader], path)
    start = time.perf_counter()
    read()
    first, peak = time.perf_counter() - start, memory("VmHWM")
    return first, best_seconds(read, 1 if first > 1 else 2), round(peak)


def measure_apart(name, reader, path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(measure, name, reader, path).result()


def run(name, scale, folder):
    n_rows = round(TOPICS[name].n_rows * scale)
    path = Path(folder, f"{name}-{n_rows}")
    if not path.exists():
        write(path, TOPICS[name], n_rows)
    rows = []
    for reader in readers(name):
        first, warm, peak = measure_apart(name, reader, path)
        rows.append(
            {
                "reader": reader,
                "first call, s": first,
                "warm, s": warm,
                "speed-up": rows[0]["warm, s"] / warm if rows else 1.0,
                "peak MiB": peak,
            }
        )
    show(f"{name}: {n_rows:,} rows, {path.stat().st_size / 2**20:,.0f} MiB", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("topics", nargs="*", help=", ".join(TOPICS))
    parser.add_argument("--scale", type=float, default=1, help="of the files' rows")
    parser.add_argument("--folder", help="where to keep the files between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in arguments.topics or TOPICS:
            run(name, arguments.scale, arguments.folder or temporary)


if __name__ == "__main__":
    main()
