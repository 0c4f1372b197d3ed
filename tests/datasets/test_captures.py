import gzip
import json
import shutil
import struct
import subprocess
import zlib
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sklearn_advnids.datasets import iter_payloads, read_flows, read_payloads
from sklearn_advnids.datasets._captures import _frames

needs_tshark = pytest.mark.skipif(not shutil.which("tshark"), reason="no tshark")
TUNNELS = ("eth", "gtp", "gre")


def contents(payloads):
    lengths = payloads.packets["length"]
    return [bytes(row[:n]) for row, n in zip(payloads.data, lengths, strict=True)]


def numbered(net, count):
    return [net.ipv4(17, net.udp(b"packet %d" % number)) for number in range(count)]


def assert_equals_tshark(path):
    off = ["ip.defragment", "ipv6.defragment", "tcp.desegment_tcp_streams"]
    command = ["tshark", "-n", "-r", path, "-Tjson", "-x", "--no-duplicate-keys"]
    command += [f"-o{option}:FALSE" for option in off]
    frames = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    expected = []
    for frame in frames:
        layers = frame["_source"]["layers"]
        stack = layers["frame"]["frame.protocols"].split(":")
        inside = [at for at, one in enumerate(stack) if at and one in TUNNELS]
        if inside:  # only what a tunnel carries counts
            stack = stack[inside[-1] :]
            layers = {
                name: layer[-1] if name in stack and isinstance(layer, list) else layer
                for name, layer in layers.items()
            }
        name = next(
            (one for one in stack if one in ("tcp", "udp", "icmp", "icmpv6")), ""
        )
        if name not in layers:
            continue
        if name.startswith("icmp"):
            payload, ports = layers[f"{name}_raw"][0][16:], [-1, -1]
        else:
            payload = layers[name].get(f"{name}.payload", "").replace(":", "")
            ports = [int(layers[name][f"{name}.{end}port"]) for end in ("src", "dst")]
        ip = [one for one in stack[: stack.index(name)] if one in ("ip", "ipv6")][-1]
        inner = layers[ip][-1] if isinstance(layers[ip], list) else layers[ip]
        seconds = layers["frame"].get("frame.time_epoch")
        time = pd.Timestamp(seconds and int(Decimal(seconds) * 10**9)).to_datetime64()
        number = int(layers["frame"]["frame.number"])
        if payload:
            hosts = inner[f"{ip}.src"], inner[f"{ip}.dst"]
            expected.append([number, *hosts, *ports, time.view("i8"), payload])

    payloads = read_payloads(path, 2**16)
    columns = ["frame", "source", "destination", "source_port", "destination_port"]
    packets = payloads.packets[columns].fillna(dict.fromkeys(columns[3:], -1))
    packets["time"] = payloads.packets["time"].to_numpy().view("i8")
    packets["payload"] = [payload.hex() for payload in contents(payloads)]
    assert packets.to_numpy().tolist() == expected, path.name
    assert len(expected) + sum(payloads.skipped.values()) == len(frames)


@needs_tshark
def test_real_captures_equal_tshark(data_dir):
    paths = sorted(data_dir.glob("captures/*"))
    assert paths
    for path in paths:
        assert_equals_tshark(path)


@needs_tshark
def test_built_capture_equals_tshark(net, write):
    assert_equals_tshark(write(net.all_cases()))


def test_every_encapsulation(net, write):
    payloads = read_payloads(write(net.all_cases()))
    found = dict(zip(net.cases(), contents(payloads), strict=True))
    assert found == dict.fromkeys(net.cases(), b"payload")
    assert not payloads.data[:, 7:].any()
    assert set(payloads.packets["source"]) == {"192.0.2.1", "2001:db8::1"}
    assert set(payloads.packets["destination_port"]) == {40001}


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("nano", [False, True])
def test_pcap_forms(net, write, order, nano):
    capture = gzip.compress(net.pcap(numbered(net, 1), 101, order, nano))
    payloads = read_payloads(write(capture), n_bytes=3)
    time = pd.Timestamp(1700000000 * 10**9 + (123 if nano else 123000))
    assert payloads.packets.loc[0].tolist() == [
        *("192.0.2.1", 40000, "198.51.100.7", 40001, "udp", time, 8, 1, 0)
    ]
    assert (bytes(payloads.data), payloads.target) == (b"pac", None)


@pytest.mark.parametrize("codec", ["zstd", "lz4"])
def test_wiresharks_compressions(net, write, codec):
    capture = pa.compress(net.pcap(numbered(net, 2), 101), codec, asbytes=True)
    assert contents(read_payloads(write(capture))) == [b"packet 0", b"packet 1"]
    assert read_flows(write(capture)).data["source_packets"].tolist() == [2]


def test_pcapng_sections_interfaces_and_blocks(net, write):
    first, second, third, fourth = numbered(net, 4)
    old = struct.pack(">HH4I", 0, 0, 0, 1536, len(third), len(third)) + third
    capture = [
        net.section(),
        net.interface(1),
        net.interface(101, resolution=9, offset=100),
        net.packet(first, 1_000_000_007, interface=1),
        net.block(5, bytes(12)),
        net.packet(net.ethernet(0x0800, second), 2_000_001),
        net.section(">"),
        net.interface(101, ">", resolution=0x80 | 10, snap=34),
        net.block(2, old, ">"),
        net.block(3, struct.pack(">I", len(fourth)) + fourth[:34], ">"),
    ]
    payloads = read_payloads(write(b"".join(capture)))
    assert contents(payloads) == [b"packet 0", b"packet 1", b"packet 2", b"packet"]
    expected = np.array(
        [101_000_000_007, 2_000_001_000, 1_500_000_000, "NaT"], "M8[ns]"
    )
    np.testing.assert_array_equal(payloads.packets["time"], expected)


def test_icmp_fragments_and_what_is_skipped(net, write):
    packets = [
        net.ipv4(1, b"\x08\0\0\0\0\1\0\1ping"),
        net.ipv4(17, b"the rest", fragment=185),
        net.ipv4(6, net.tcp(b"")),
        net.ipv4(89, bytes(30)),
        net.ipv4(6, net.tcp(b"x")[:10]),
    ]
    frames = [net.ethernet(0x0800, packet) for packet in packets]
    frames += [net.ethernet(0x86DD, net.ipv6(44, b"\x11\0\0\x08\0\0\0\1the end"))]
    path = write(net.pcap([*frames, net.ethernet(0x0806, bytes(28))]))
    payloads = read_payloads(path)
    assert contents(payloads) == [b"ping"]
    assert payloads.skipped == {
        "later fragment": 2,
        "no payload": 1,
        "not IP": 1,
        "not TCP, UDP or ICMP": 1,
        "malformed or snapped header": 1,
    }
    payloads = read_payloads(path, later_fragments=True)
    assert contents(payloads) == [b"ping", b"the rest", b"the end"]
    assert payloads.packets["source_port"].isna().all()


@pytest.mark.parametrize("port", [4789, 6081, 2152, 4754])
def test_a_tunnels_port_alone_opens_nothing(net, write, port):
    text = b"This is no tunnel, whatever its port may say."
    capture = net.pcap([net.ipv4(17, net.udp(text, (53, port)))], 101)
    assert contents(read_payloads(write(capture))) == [text]


def test_a_tunnel_that_cannot_be_opened_is_a_flow(net, write):
    pptp = b"\x30\1\x88\x0b\0\x20\0\1\0\0\0\1\xfd" + bytes(31)
    flows = read_flows(write(net.pcap([net.ipv4(47, pptp)], 101)))
    assert flows.data[["protocol", "source_bytes"]].to_numpy().tolist() == [["gre", 64]]


def test_snapped_packets(net, write):
    capture = net.pcap(numbered(net, 2), 101, snap=31)
    assert contents(read_payloads(write(capture))) == [b"pac", b"pac"]


@pytest.mark.parametrize("block_size", [7, 100, 1 << 20])
@pytest.mark.parametrize("form", ["pcap", "pcapng"])
def test_chunks_equal_the_whole(net, write, monkeypatch, block_size, form):
    pcap = net.pcap([*numbered(net, 11), net.ipv4(6, net.tcp(b""))], 101)
    path = write(pcap if form == "pcap" else net.all_cases())
    whole = read_payloads(path)
    monkeypatch.setattr(_frames, "_BLOCK_SIZE", block_size)
    chunks = list(iter_payloads(path, 5))
    assert {len(chunk.data) for chunk in chunks[:-1]} == {5}
    np.testing.assert_array_equal(
        np.vstack([chunk.data for chunk in chunks]), whole.data
    )
    packets = pd.concat([chunk.packets for chunk in chunks])
    assert packets.to_numpy().tolist() == whole.packets.to_numpy().tolist()
    assert sum((Counter(chunk.skipped) for chunk in chunks), Counter()) == whole.skipped


@pytest.mark.parametrize("n_lost", [1, 36, 45])
@pytest.mark.parametrize("form", ["pcap", "pcapng", "gzip"])
def test_cut_off_capture(net, write, form, n_lost):
    frames = numbered(net, 3)
    pcapng = net.section() + net.interface(101) + b"".join(map(net.packet, frames))
    capture = (pcapng if form == "pcapng" else net.pcap(frames, 101))[:-n_lost]
    if form == "gzip":
        packer = zlib.compressobj(wbits=31)
        capture = packer.compress(capture) + packer.flush(zlib.Z_SYNC_FLUSH)
    with pytest.warns(UserWarning, match="cut off in mid-packet. The 2 whole packets"):
        payloads = read_payloads(write(capture))
    assert contents(payloads) == [b"packet 0", b"packet 1"]
    assert payloads.skipped == {"cut off": 1}


def test_capture_without_packets(net, write):
    payloads = read_payloads(write(net.pcap([])))
    assert (payloads.data.shape, payloads.packets.shape) == ((0, 1500), (0, 9))


def test_refusals(net, write):
    start, packet = net.section() + net.interface(101), net.packet(bytes(40))
    captures = {
        "limit of 262,144": net.pcap([]) + struct.pack("<4I", 0, 0, 2**32 - 1, 60),
        "limit of 16,777,216": start + struct.pack("<3I", 6, 2**31, 0),
        "lengths disagree": start + packet[:-4] + bytes(4),
        "at byte 72, after 0 packets": start + bytes(12),
        "interface that it doesn't describe": net.section() + packet,
        "limit of 4,096 interfaces": start + net.interface(1) * 4096,
        "link type 127": net.pcap([bytes(60)], link=127),
    }
    for message, capture in captures.items():
        with pytest.raises(ValueError, match=message):
            read_payloads(write(capture))
