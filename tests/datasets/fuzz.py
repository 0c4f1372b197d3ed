"""Read mutated copies of the files in a folder: fuzz.py FOLDER ROUNDS [SEED].

Anything but a result or a ValueError that names the file, or the parameter to set, is a
failure. Run it with NUMBA_BOUNDSCHECK=1 and an empty NUMBA_CACHE_DIR, so that a read
out of bounds raises.
"""

import random
import resource
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from sklearn_advnids.datasets import read_flows, read_payloads
from sklearn_advnids.datasets._captures._dissect import dissect
from sklearn_advnids.datasets._captures._frames import END, START, STOP, Walker
from sklearn_advnids.datasets._captures._packet import FRAGMENT, PACKET

TOKENS = [
    *(
        b"\0\0\0\0",
        b"\xff\xff\xff\xff",
        b"\xff\xff\xff\x7f",
        b"\x0c\0\0\0",
        b"\n\r\r\n",
    ),
    *(
        b"\x81\0",
        b"\x88\x47",
        b"\x88\x64",
        b"\x86\xdd",
        b"\x45",
        b"\x60",
        b"\x2f",
        b"\x2c",
    ),
    *(b'"', b",", b";", b"\t", b"\n", b"#", b"{", b"[", b"null", b"1e999", b"-", b"0x"),
]


def mutate(rng, content):
    content = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(content) + 1)
        new = rng.choice([rng.choice(TOKENS), rng.randbytes(1), b""])
        content[at : at + rng.choice([len(new), len(new), rng.randrange(9)])] = new
    return bytes(content[: rng.choice([None, None, rng.randrange(len(content) + 1)])])


def fuzz_frames(rng, capture, rounds):
    """Dissect each frame in an array of its own, whose end is the frame's."""
    with capture.open("rb") as stream:
        data, rows = next(Walker().frames(stream))
    for _ in range(rounds if len(rows) else 0):
        row = rows[[rng.randrange(len(rows))]]
        frame = mutate(rng, data[row[0, START] : row[0, STOP]].data)
        row[0, [START, STOP, END]] = 0, len(frame), len(frame) + rng.randrange(2)
        (packet,) = packets = np.zeros(1, PACKET)
        dissect(np.frombuffer(bytearray(frame), np.uint8), row, packets, True, True)
        if packet["has_flow"] or packet["outcome"] <= FRAGMENT:
            assert 0 < packet["body_start"] <= packet["body_stop"] <= len(frame)
        if packet["outcome"] <= FRAGMENT:
            assert packet["body_start"] + packet["payload_at"] < packet["body_stop"]


def read_capture(rng, path):
    """Read payloads and flows, which must account for the same number of frames."""
    payloads = read_payloads(path, later_fragments=rng.random() < 0.5)
    flows = read_flows(
        path, max_open_flows=rng.choice([1, 3, 99]), drop_duplicates=rng.random() < 0.5
    )
    n_metered = flows.data[["source_packets", "destination_packets"]].to_numpy().sum()
    n_frames = len(payloads.data) + sum(payloads.skipped.values())
    assert n_metered + sum(flows.skipped.values()) == n_frames
    assert not (flows.data.select_dtypes("number").to_numpy() < 0).any()


def main(folder, rounds, seed=0):
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", UserWarning)
    rng, n_read, n_refused = random.Random(seed), 0, 0
    with tempfile.TemporaryDirectory() as temporary:
        path = Path(temporary, "mutant")
        for sample in sorted(Path(folder).iterdir()):
            is_capture = sample.suffix.startswith(".pcap")
            read = read_payloads if "payload" in sample.name else read_flows
            if is_capture:
                read = partial(read_capture, rng)
                fuzz_frames(rng, sample, 300 * int(rounds))
            for _ in range(int(rounds) * (2 if is_capture else 1)):
                path.write_bytes(mutant := mutate(rng, sample.read_bytes()))
                try:
                    read(path)
                    n_read += 1
                except Exception as error:
                    n_refused += 1
                    is_clear = path.name in str(error) or "benign_label" in str(error)
                    if type(error) is not ValueError or not is_clear:
                        raise AssertionError(mutant) from error
    print(n_read, n_refused)


if __name__ == "__main__":
    main(*sys.argv[1:])
