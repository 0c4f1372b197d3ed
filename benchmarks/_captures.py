"""Synthetic captures of any length, written a piece at a time."""

import numpy as np

_FILE_HEADER = bytes.fromhex("d4c3b2a1 02000400 00000000 00000000 ffff0000 01000000")
_PIECE = 100_000
_FIN, _SYN, _PSH, _ACK = 1, 2, 8, 16
# A pcap record's header, Ethernet, IPv4 and TCP. UDP's length lies in "sequence".
_HEADERS = np.dtype(
    [
        *[(name, "<u4") for name in ("seconds", "micros", "captured", "length")],
        *[("macs", "V12"), ("ethertype", ">u2"), ("version", "u1"), ("tos", "u1")],
        *[("size", ">u2"), ("id", ">u2"), ("fragment", ">u2"), ("ttl", "u1")],
        *[("protocol", "u1"), ("checksum", ">u2"), ("hosts", ">u4", 2)],
        *[("ports", ">u2", 2), ("sequence", ">u4"), ("acknowledged", ">u4")],
        *[("words", "u1"), ("flags", "u1"), ("window", ">u2"), ("rest", "V4")],
    ]
)


def _records(micros, hosts, ports, is_tcp, flags, payload, sequence):
    """Return the bytes of packets, whose payloads are zeros."""
    headers = np.zeros(len(micros), _HEADERS)
    size = np.where(is_tcp, 40, 28) + payload
    headers["seconds"], headers["micros"] = np.divmod(micros + 17 * 10**14, 10**6)
    headers["captured"] = headers["length"] = np.maximum(size + 14, 54)
    headers["ethertype"], headers["version"], headers["ttl"] = 0x800, 0x45, 64
    headers["size"], headers["protocol"] = size, np.where(is_tcp, 6, 17)
    headers["id"], headers["hosts"], headers["ports"] = micros, hosts, ports
    headers["sequence"] = np.where(is_tcp, sequence, (size - 20) << 16)
    headers["words"], headers["flags"], headers["window"] = 0x50, flags, 64240
    stops = np.cumsum(headers["captured"] + 16, dtype=np.int64)
    content = np.zeros(stops[-1], np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(
        content, _HEADERS.itemsize, writeable=True
    )
    windows[stops - headers["captured"] - 16] = headers[:, None].view(np.uint8)
    return content


def sessions(rng, first, count):
    """Make interleaved TCP sessions and DNS look-ups, at 10,000 packets a second."""
    is_tcp = rng.random(count) < 0.4
    lengths = np.where(is_tcp, 6 + np.minimum(rng.pareto(1.3, count) * 3, 2000), 2)
    lengths = lengths.astype(int)
    flow = np.repeat(np.arange(count), lengths)[:count]
    step = np.arange(count) - (np.cumsum(lengths) - lengths)[flow]
    tcp, left = is_tcp[flow], lengths[flow] - 1 - step
    is_reply = np.where(tcp & (step > 2) & (left > 1), step % 3 != 0, step == 1)
    is_reply |= tcp & (left == 0)
    has_data = ~tcp | ((left > 1) & ((step == 3) | ((step > 3) & is_reply)))
    payload = np.where(tcp & is_reply, 1460, rng.integers(30, 300, count)) * has_data
    flags = np.select(
        [step == 0, step == 1, left < 2], [_SYN, _SYN | _ACK, _FIN | _ACK], _ACK
    )
    clients = 0x0A000000 + rng.integers(5000, size=count)
    servers = 0x40000000 + rng.zipf(1.2, count) % 100_000 * 9973
    hosts = np.stack([clients, servers], axis=1)[flow]
    services = np.where(is_tcp, rng.choice([22, 80, 443], count), 53)
    ports = np.stack([rng.integers(32768, 61000, count), services], axis=1)[flow]
    hosts[is_reply], ports[is_reply] = hosts[is_reply, ::-1], ports[is_reply, ::-1]
    order = np.argsort(rng.random(count)[flow] + step * 0.002, kind="stable")
    columns = hosts, ports, tcp, flags | _PSH * has_data, payload, step * 1460
    return _records((first + np.arange(count)) * 100, *(one[order] for one in columns))


def _syns(first, hosts, ports):
    micros = (first + np.arange(len(hosts))) * 100
    return _records(micros, hosts, ports, np.full(len(hosts), True), _SYN, 0, 1)


def scan(rng, first, count):
    """Make one host's SYNs to each port in turn of 65,536 others."""
    port, target = np.divmod(first + np.arange(count), 1 << 16)
    hosts = np.stack([np.full(count, 0xC0000201), 0x0A000000 + target], axis=1)
    return _syns(first, hosts, np.stack([np.full(count, 40000), port + 1], axis=1))


def flood(rng, first, count):
    """Make SYNs to one server, each from a random address and port."""
    hosts = np.stack([rng.integers(1 << 32, size=count), [0xC6336407] * count], axis=1)
    ports = np.stack([rng.integers(1024, 1 << 16, count), [80] * count], axis=1)
    return _syns(first, hosts, ports)


def write_capture(path, make, n_packets):
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(_FILE_HEADER)
        for first in range(0, n_packets, _PIECE):
            file.write(make(rng, first, min(_PIECE, n_packets - first)))
