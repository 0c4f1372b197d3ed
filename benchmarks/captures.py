"""Time and peak memory on synthetic captures, beside nfstream, nfpcapd and dpkt.

    python -m benchmarks.captures [TOPIC ...] [--scale 0.1] [--folder KEEP_FILES_HERE]

Each reader runs in a process of its own, on a file in the page cache. A peer that
isn't installed is left out.
"""

import argparse
import importlib.util
import multiprocessing
import os
import shutil
import subprocess
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import _captures
from benchmarks._harness import best_seconds, show
from benchmarks.readers import memory

N_PACKETS = 2_000_000
SLOW_PEERS = {"nfstream": 100_000, "dpkt": 100_000}  # they get this many packets
TOPICS = ["sessions", "scan", "flood", "payloads", "small"]


def nfstream(path):
    from nfstream import NFStreamer

    return sum(
        1 for _ in NFStreamer(str(path), n_dissections=0, statistical_analysis=True)
    )


def nfpcapd(path):
    with tempfile.TemporaryDirectory() as folder:
        command = ["nfpcapd", "-r", path, "-w", folder]
        subprocess.run(command, check=True, capture_output=True)


def dpkt(path):
    from dpkt import ethernet, pcap

    with path.open("rb") as file:
        return len([ethernet.Ethernet(f).data.data.data for _, f in pcap.Reader(file)])


def ours(name, path, **options):
    from sklearn_advnids import datasets

    warnings.filterwarnings("ignore", ".* flows were written out")
    result = getattr(datasets, name)(path, **options)
    return sum(len(chunk.data) for chunk in (result if "iter" in name else [result]))


PEERS = {"nfstream": nfstream, "nfpcapd": nfpcapd, "dpkt": dpkt}
METERS = {
    f"{name}, {features}": partial(ours, name, features=features)
    for name in ("read_flows", "iter_flows")
    for features in ("native", "common")
}
PAYLOADS = {name: partial(ours, name) for name in ("read_payloads", "iter_payloads")}
READERS = PEERS | METERS | PAYLOADS


def installed(*peers):
    found = [one for one in peers if shutil.which(one) or importlib.util.find_spec(one)]
    for peer in set(peers) - set(found):
        print(f"{peer} is not installed, and is left out.")
    return found


def capture(folder, kind, n_packets):
    path = Path(folder, f"{kind}-{n_packets}.pcap")
    if not path.exists():
        _captures.write_capture(path, getattr(_captures, kind), n_packets)
    return path


def in_a_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def measure(reader, path, small):
    """Take the memory of a first call, and the time of the better of two more."""
    READERS[reader](small)
    with path.open("rb") as file:  # into the page cache
        while file.read(1 << 20):
            pass
    result = {"rows": READERS[reader](path)}
    if reader not in PEERS:
        result["peak MiB"] = round(memory("VmHWM"))
    return result | {"seconds": best_seconds(partial(READERS[reader], path), 2)}


def compare(title, kind, readers, n_packets, folder):
    rows, paces = [], {}
    for reader in readers:
        count = min(n_packets, SLOW_PEERS.get(reader, n_packets))
        paths = capture(folder, kind, count), capture(folder, kind, 1000)
        row = {"reader": reader, "packets": count}
        row |= in_a_process(measure, reader, *paths)
        pace = row["seconds"] / count
        if reader in PEERS:
            paces[reader] = pace
        else:
            row |= {f"x {peer}": theirs / pace for peer, theirs in paces.items()}
        rows.append(row)
    show(f"{title}: {paths[0].stat().st_size / 2**20:,.0f} MiB", rows)


def first_and_warm(reader, path, cache):
    os.environ["NUMBA_CACHE_DIR"] = cache
    if reader in METERS:
        importlib.import_module("sklearn_advnids.datasets")
    read = partial(READERS[reader], path)
    return {"first call, s": best_seconds(read, 1), "warm, s": best_seconds(read, 5)}


def small(folder):
    path, native = capture(folder, "sessions", 1000), "read_flows, native"
    readers = {peer: peer for peer in installed("nfstream", "nfpcapd")}
    readers |= {"read_flows, fresh install": native, "read_flows, compiled": native}
    with tempfile.TemporaryDirectory() as cache:
        rows = [
            {"reader": name} | in_a_process(first_and_warm, reader, path, cache)
            for name, reader in readers.items()
        ]
    show("small: 1,000 packets", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("topics", nargs="*", help=", ".join(TOPICS))
    parser.add_argument("--scale", type=float, default=1, help="of the files' packets")
    parser.add_argument("--folder", help="where to keep the files between runs")
    arguments = parser.parse_args()
    n_packets = round(N_PACKETS * arguments.scale)
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.folder or temporary
        for topic in arguments.topics or TOPICS:
            if topic == "small":
                small(folder)
            elif topic == "payloads":
                readers = [*installed("dpkt"), *PAYLOADS]
                compare(topic, "sessions", readers, n_packets // 2, folder)
            else:
                readers = [*installed("nfstream", "nfpcapd"), *METERS]
                compare(topic, topic, readers, n_packets, folder)


if __name__ == "__main__":
    main()
