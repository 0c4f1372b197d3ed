"""A synthetic office of 30 PCs, and cases of its traffic: history, a day, and tags."""

import numpy as np
import pandas as pd

PCS = [f"192.0.2.{n}" for n in range(10, 40)]
DNS, NTP, FILES = "192.0.2.2", "192.0.2.3", "192.0.2.4"
WEB = np.array([f"198.51.100.{n}" for n in range(1, 201)])
H = 3600


def flows(t, source, destination, protocol, port, duration, sent, got, tag=""):
    """Rows at the seconds t. Packets follow from the bytes."""
    t = np.asarray(t, float)
    sent, got = (
        np.broadcast_to(np.round(x), t.shape).astype(float) for x in (sent, got)
    )
    tcp = protocol == "tcp"

    def count(x, y):
        return np.where(x > 0, np.ceil(x / 1400) + tcp * (x > 100) * (4 + y // 5600), 0)

    out, back = count(sent, got), count(got, sent)
    return pd.DataFrame(
        {
            "protocol": protocol,
            "destination_port": port,
            "duration": duration,
            "source_packets": out,
            "destination_packets": back,
            "source_bytes": sent + tcp * 52 * (out - 1),
            "destination_bytes": got + tcp * 52 * (back - 1).clip(0),
            "source": source,
            "destination": destination,
            "time": t,
            "tag": tag,
        }
    )


def web(r, t, source, destination, tag=""):
    n = len(t)
    return flows(
        t,
        source,
        destination,
        "tcp",
        443,
        r.lognormal(0.7, 1.4, n),
        500 + r.lognormal(7, 1, n),
        2000 + r.lognormal(9, 1.6, n),
        tag,
    )


def lookups(r, t, source, destination=DNS, tag=""):
    n = len(t)
    return flows(
        t,
        source,
        destination,
        "udp",
        53,
        r.lognormal(-4.5, 1, n),
        r.integers(56, 90, n),
        r.integers(90, 300, n),
        tag,
    )


def probes(t, source, destination, port, tag):
    return flows(t, source, destination, "tcp", port, 0.0, 60, 0, tag)


def day(r, pcs=PCS, work=1.0, noon=13):
    parts = []
    for pc in pcs:
        n = r.poisson(70 * work * r.uniform(0.5, 1.5))
        pages = np.r_[r.normal(noon * H, 2.5 * H, n), r.uniform(0, 24 * H, 12)] % (
            24 * H
        )
        t = np.repeat(pages, r.geometric(0.2, len(pages)))
        t = t + r.exponential(1, len(t))
        asked = t[r.random(len(t)) < 0.6]
        share = r.normal(noon * H, 2.5 * H, r.poisson(25 * work)) % (24 * H)
        k = len(share)
        clock, hello = (
            np.arange(r.uniform(0, 1024), 24 * H, 1024),
            r.uniform(0, 24 * H, 30),
        )
        parts += [
            web(r, t, pc, WEB[r.zipf(1.3, len(t)) % 200]),
            lookups(r, asked - 0.02, pc),
            flows(
                share,
                pc,
                FILES,
                "tcp",
                445,
                r.lognormal(2, 1, k),
                r.lognormal(9, 1.5, k) + 900,
                r.lognormal(10, 2, k) + 900,
            ),
            flows(
                clock,
                pc,
                NTP,
                "udp",
                123,
                r.uniform(4e-4, 2e-3, len(clock)),
                76,
                76,
                "ntp",
            ),
            flows(
                hello,
                pc,
                "224.0.0.251",
                "udp",
                5353,
                r.uniform(0, 3, 30),
                r.integers(70, 400, 30),
                0,
                "multicast",
            ),
        ]
    return pd.concat(parts)


def join(number, *parts):
    """One day's log in time order; day 0 is a Monday."""
    X = pd.concat(parts).sort_values("time", kind="stable", ignore_index=True)
    return X.assign(
        time=pd.Timestamp("2024-03-04")
        + pd.to_timedelta(X.time + number * 24 * H, unit="s")
    )


def mail(r, who, t, tag):
    n = len(t)
    return flows(
        t,
        who,
        [f"203.0.113.{k}" for k in r.integers(100, 250, n)],
        "tcp",
        25,
        r.lognormal(0, 0.6, n),
        r.lognormal(9.5, 1, n) + 500,
        r.integers(600, 900, n),
        tag,
    )


def new_sender(r):
    """A quiet printer sends 1,000 mails, in an office whose relay sends more."""

    def usual():
        return [
            day(r),
            lookups(r, r.uniform(0, 24 * H, 20), "192.0.2.7"),
            mail(r, "192.0.2.6", r.normal(13 * H, 3 * H, 5000) % (24 * H), "relay"),
        ]

    return (
        join(0, *usual()),
        join(
            1,
            *usual(),
            mail(r, "192.0.2.7", r.uniform(10 * H, 12 * H, 1000), "printer"),
        ),
        "printer",
    )


def beacon(r, every, to=("203.0.113.66",), jitter=0.02):
    t = np.cumsum(every * r.uniform(1 - jitter, 1 + jitter, int(24 * H / every) - 1))
    n = len(t)
    return flows(
        t,
        PCS[9],
        r.choice(to, n),
        "tcp",
        443,
        r.uniform(0.3, 0.6, n),
        r.integers(1100, 1200, n),
        r.integers(4500, 4700, n),
        "beacon",
    )


def slow_beacon(r):
    return join(0, day(r)), join(1, day(r), beacon(r, 1800)), "beacon"


def spread_beacon(r):
    return (
        join(0, day(r)),
        join(1, day(r), beacon(r, 60, [f"203.0.113.{k}" for k in range(60, 64)])),
        "beacon",
    )


def sunday_training(r):
    return join(6, day(r, work=0.03)), join(7, day(r))


def leak():
    return flows([15 * H], PCS[5], "203.0.113.99", "tcp", 443, 200.0, 3e8, 2e4, "leak")


def nightly_backup(r):
    def backup():
        return flows(
            [2 * H + r.uniform(0, 60)],
            FILES,
            "203.0.113.20",
            "tcp",
            22,
            r.uniform(1500, 1700),
            r.uniform(4.8e9, 5.2e9),
            2e5,
            "backup",
        )

    return (
        pd.concat([join(k, day(r), backup()) for k in range(7)]),
        join(7, day(r), backup(), leak()),
        "backup",
        "leak",
    )


def passive_ftp(r):
    def ftp():
        t = np.repeat(r.normal(13 * H, 2 * H, 12), 20) + np.tile(
            np.arange(20) * 1.5, 12
        )
        return pd.concat(
            [
                flows(
                    t,
                    PCS[7],
                    "203.0.113.21",
                    "tcp",
                    r.integers(49152, 65535, 240),
                    r.lognormal(-1, 0.5, 240),
                    200,
                    r.lognormal(11, 1, 240),
                    "ftp",
                ),
                flows(
                    t[::20] - 1,
                    PCS[7],
                    "203.0.113.21",
                    "tcp",
                    21,
                    35.0,
                    1500,
                    3000,
                    "ftp",
                ),
            ]
        )

    return (
        pd.concat([join(k, day(r), ftp()) for k in range(3)]),
        join(3, day(r), ftp()),
        "ftp",
    )


def sweep(who, hour, tag):
    ports = [
        21,
        22,
        23,
        25,
        53,
        80,
        110,
        111,
        135,
        139,
        143,
        443,
        445,
        993,
        995,
        1433,
        1521,
        1723,
        2049,
        3306,
        3389,
        5432,
        5900,
        5985,
        6379,
        8000,
        8080,
        8443,
        9200,
        27017,
    ]
    return probes(
        hour * H + np.arange(990) * 0.3,
        who,
        np.repeat([DNS, NTP, FILES, *PCS], 30),
        np.tile(ports, 33),
        tag,
    )


def own_scanner(r):
    """The office's scanner runs each night, and then an unknown device does too."""
    own = sweep("192.0.2.5", 3, "scanner")
    return (
        pd.concat([join(k, day(r), own) for k in range(3)]),
        join(3, day(r), own, sweep("192.0.2.200", 14, "intruder")),
        "scanner",
        "intruder",
    )


def rotating_ipv6(r):
    sources, targets = (
        [f"2001:db8:{net}:1::{k + 1:x}" for k in range(500)] for net in ("bad", "0")
    )
    return (
        join(0, day(r)),
        join(
            1,
            day(r),
            probes(14 * H + np.arange(500) * 0.2, sources, targets, 22, "scan"),
            leak(),
        ),
        "scan",
        "leak",
    )


def long_upload(r):
    """One eight-hour connection, in the rows that read_flows cuts it into."""
    return (
        join(0, day(r)),
        join(
            1,
            day(r),
            flows(
                9 * H + np.arange(16) * 1800.0,
                "192.0.2.50",
                "203.0.113.99",
                "tcp",
                443,
                1800.0,
                1e9,
                2e4,
                "upload",
            ),
        ),
        "upload",
    )


def update_day(r):
    """Every PC downloads an update, and one sends 300 MB out."""
    return (
        join(0, day(r)),
        join(
            1,
            day(r),
            leak(),
            flows(
                r.uniform(9 * H, 17 * H, 30),
                PCS,
                WEB[3],
                "tcp",
                443,
                120.0,
                2000,
                r.uniform(5e8, 9e8, 30),
                "update",
            ),
        ),
        "update",
        "leak",
    )
