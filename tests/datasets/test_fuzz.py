import gzip
import os
import subprocess
import sys
from pathlib import Path

import pytest

import sklearn_advnids


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_DATA")
def test_mutated_files_are_read_or_refused(
    tables, net, write, tmp_path, tmp_path_factory
):
    for name, rows in tables.samples.items():
        write(tables.zeek(rows) if name == "zeek" else rows, name)
    write(tables.json([tables.event()] * 3), "suricata")
    write(net.all_cases(), "all.pcapng")
    pcap = net.pcap([frame for link, frame in net.cases().values() if link == 1])
    write(pcap, "ethernet.pcap")
    segment = net.tcp(b"a segment, in pieces", options=b"\1" * 4)
    pieces = [net.ipv4(6, segment[at:][:8], fragment=0x2000 + at // 8) for at in (8, 0)]
    pieces += [net.ipv4(6, segment[16:], fragment=2), net.ipv4(1, bytes(12))]
    pieces += [net.ipv6(44, b"\6\0\0\x08\0\0\0\1" + segment[8:])]
    write(net.pcap(pieces * 2, link=101), "fragments.pcap")
    write(gzip.compress(pcap), "payloads.gz")
    environment = os.environ | {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("numba")),
        "OMP_NUM_THREADS": "1",
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        "PYTHONPATH": str(Path(sklearn_advnids.__file__).parents[1]),
    }
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), tmp_path, "50"]
    result = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=180
    )
    assert result.returncode == 0, result.stderr
    n_read, n_refused = map(int, result.stdout.split())
    assert min(n_read, n_refused) > 50
