"""Planted attacks besides those of the test bed, from inside and from outside."""

import numpy as np

from benchmarks._intrusions import HOUR, OUTSIDE, flows, ticks


def about(rng, size, times, spread=0.05):
    return size * rng.uniform(1 - spread, 1 + spread, len(times))


def strangers(n, net="198.18"):
    return [f"{net}.{k // 250}.{k % 250 + 1}" for k in range(n)]


def development(rng, span, victim, server):
    """Yield the attacks that informed the design."""
    midway, near = 0.3 * span, victim.rsplit(".", 2)[0]

    def made(t, source, to, port, duration, sent, got, spread=0.05, protocol="tcp"):
        sizes = (about(rng, size, t, spread) for size in (sent, got))
        return flows(t, source, to, protocol, port, duration, *sizes)

    t = midway + np.sort(rng.uniform(0, 300, 3000))
    yield "SYN flood from outside", made(t, strangers(3000), server, 80, 0.0, 60, 0, 0)
    t = ticks(rng, midway, midway + HOUR, 10, 0.5)
    yield "guessing from outside", made(t, OUTSIDE, server, 3389, 2.0, 1800, 2200)
    t = midway + np.arange(200) / 5
    targets = [f"{near}.3.{k + 1}" for k in range(200)]
    yield "scan from outside", made(t, OUTSIDE, targets, 23, 0.0, 44, 0, 0)
    yield "ping sweep", made(t, victim, targets, 0, 0.0, 84, 0, 0, "icmp")
    t = rng.uniform(0, span, int(span / 600))
    yield "beacon at random times", made(t, victim, OUTSIDE, 443, 0.5, 900, 1500)
    t = ticks(rng, midway, midway + 2 * HOUR, 30, 0.2)
    yield "beacon for two hours", made(t, victim, OUTSIDE, 80, 0.2, 700, 500)
    t = ticks(rng, 0, span, 300, 0.2)
    yield (
        "beacon to a new address each time",
        made(t, victim, strangers(len(t)), 443, 0.5, 1200, 3900),
    )
    t = rng.uniform(midway, midway + HOUR, 40)
    yield (
        "upload to 40 addresses",
        made(t, victim, strangers(40), 443, 20.0, 1e7, 2e5, 0.5),
    )
    t = rng.uniform(midway, midway + 2 * HOUR, 600)
    yield (
        "spam",
        made(t, victim, rng.choice(strangers(200), 600), 25, 1.0, 9000, 800, 0.9),
    )
    t = np.concatenate([ticks(rng, 0, span, 300, 0.2) for _ in range(5)])
    bots = [f"{near}.5.{1 + 5 * k // len(t)}" for k in range(len(t))]
    yield "botnet of five hosts", made(t, bots, OUTSIDE, 8080, 0.3, 600, 400)
    t = midway + rng.uniform(0, 600, 3)
    yield (
        "remote desktop to three peers",
        made(t, victim, targets[:3], 3389, 400.0, 9e4, 8e5, 0.5),
    )


def held_back(rng, span, victim, server):
    """Yield the attacks that were first run after the design was fixed."""
    midway, near = 0.45 * span, victim.rsplit(".", 2)[0]

    def made(t, source, to, port, duration, sent, got, spread=0.05, protocol="tcp"):
        sizes = (about(rng, size, t, spread) for size in (sent, got))
        return flows(t, source, to, protocol, port, duration, *sizes)

    t = ticks(rng, 0, span, 20, 0.3)
    yield "ICMP tunnel", made(t, victim, OUTSIDE, 0, 0.1, 900, 900, 0.6, "icmp")
    t = np.repeat(ticks(rng, 0, span, 900, 0.3), 3)
    t = t + rng.uniform(0, 8, len(t))
    yield "beacon of three flows", made(t, victim, OUTSIDE, 443, 0.7, 2000, 6000, 0.7)
    t = ticks(rng, 0, span, 3600, 0.1)
    yield (
        "hourly beacon by DNS",
        made(t, victim, OUTSIDE, 53, 0.1, 110, 160, 0.1, "udp"),
    )
    t = rng.uniform(0, span, 300)
    yield (
        "guessing from 300 addresses",
        made(t, strangers(300), server, 22, 2.0, 1700, 2600),
    )
    t = midway + np.sort(rng.uniform(0, 600, 8000))
    yield (
        "HTTP flood from 40 addresses",
        made(t, rng.choice(strangers(40), 8000), server, 80, 0.1, 500, 3000),
    )
    t = midway + 20 * np.arange(60)
    peers = [f"{near}.4.{k % 30 + 1}" for k in range(60)]
    yield "password spraying", made(t, victim, peers, 5985, 1.0, 2500, 1500)
    t = midway + np.arange(600) / 2
    ports = np.tile([22, 80, 135, 139, 443, 445, 3389, 8080, 161, 1433], 60)
    yield (
        "scan of ten ports",
        made(t, victim, np.repeat(peers, 10), ports, 0.0, 44, 40, 0),
    )
    yield (
        "download by an outsider",
        made([midway], OUTSIDE, server, 3306, 800.0, 4e6, 6e8),
    )
    t = midway + 300 * np.arange(12)
    yield (
        "collection from the server",
        made(t, victim, server, 445, 250.0, 4e6, 4e8, 0.5),
    )
    t = HOUR + 1800 * np.arange(int(span / 1800) - 4)
    yield "mining", made(t, victim, OUTSIDE, 3333, 1800.0, 3e4, 5e4, 0.2)
    yield "short shell", made([midway], victim, OUTSIDE, 4444, 900.0, 2e5, 3e4)
    t = ticks(rng, midway, midway + 3 * HOUR, 120, 0.8)
    yield "upload of 90 MB in pieces", made(t, victim, OUTSIDE, 443, 5.0, 6e5, 2e4, 0.8)
