"""A synthetic office's log, with planted attacks."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from sklearn_advnids._estimator._sklearn import Interval, checks_arguments
from sklearn_advnids.datasets._synthetic._random import after_start, make_generator

_HOUR, _DAY = 3600, 86_400
_EDGES = ["source", "destination", "time"]


@checks_arguments(
    n_days=[Interval(Integral, 1, None, closed="left")],
    n_hosts=[Interval(Integral, 10, 50_000, closed="both")],
    attacks=["boolean"],
    random_state=["random_state"],
)
def make_network_log(
    n_days: int = 1,
    n_hosts: int = 30,
    *,
    attacks: bool = True,
    random_state: Any = None,
) -> Bunch:
    """Generate a synthetic office's flows, as ``read_flows(features="common")`` would.

    Each host browses, looks up names, uses a file server and asks for the time, which
    comes to about 1,000 flows a day. Results on them say nothing about real traffic.

    Parameters
    ----------
    n_days : int, default=1
        Number of days.
    n_hosts : int, default=30
        Number of hosts.
    attacks : bool, default=True
        Whether the last day has five planted attacks: a beacon, a slow scan, lateral
        movement, an upload and a reverse shell.
    random_state : int, RandomState instance or None, default=None
        Pass an int for the same flows in every call.

    Returns
    -------
    flows : Bunch
        With ``data``, ``edges``, ``target`` and ``attack``, in time order.

    Examples
    --------
    >>> from sklearn_advnids.datasets import make_network_log
    >>> flows = make_network_log(random_state=0)
    >>> sorted(set(flows.attack))
    ['Beacon', 'Lateral movement', 'Normal', 'Reverse shell', 'Scan', 'Upload']
    """
    rng = make_generator(random_state)
    local = [f"10.0.{n // 250}.{n % 250 + 1}" for n in range(n_hosts + 250)]
    outside = [
        f"{net}.{n}" for net in ("198.51.100", "203.0.113") for n in range(1, 251)
    ]
    server, far, parts = n_hosts, len(local), []

    def add(attack: str, time: Any, ends: Any, port: int, *medians: float) -> None:
        """Add flows whose duration, and bytes each way, vary about their medians."""
        spread = 1.2 if attack == "Normal" and port in (443, 445) else 0.03
        amounts = np.c_[list(medians)] * rng.lognormal(0, spread, (3, len(time)))
        sizes = np.rint(amounts[1:])
        columns = {
            "protocol": "udp" if port in (53, 123) else "tcp",
            "destination_port": float(port),
            "duration": amounts[0],
            "source_packets": np.ceil(sizes[0] / 1000),
            "destination_packets": np.ceil(sizes[1] / 1000),
            "source_bytes": sizes[0],
            "destination_bytes": sizes[1],
            **dict(zip(_EDGES, [*ends, after_start(time)], strict=True)),
        }
        parts.append(pd.DataFrame(columns).assign(attack=attack))

    def at_work(per_day: int) -> tuple[Any, Any]:
        size = per_day * n_days * n_hosts
        time = rng.normal(4 * _HOUR, 2.5 * _HOUR, size) % _DAY
        time += _DAY * rng.integers(n_days, size=size)
        return time, rng.integers(n_hosts, size=size)

    time, host = at_work(550)
    site = far + rng.zipf(1.3, len(time)) % 250
    add("Normal", time, (host, site), 443, 2, 1500, 9000)
    add("Normal", time[::2], (host[::2], server), 53, 0.01, 70, 180)
    time, host = at_work(90)
    add("Normal", time, (host, server + 1), 445, 7, 9000, 30_000)
    polls = np.arange(0, n_days * _DAY - 1024, 1024)
    time = np.add.outer(polls, rng.uniform(0, 1024, n_hosts)).ravel()
    add("Normal", time, (np.arange(len(time)) % n_hosts, server), 123, 0.001, 76, 76)
    if attacks:
        hour = (n_days - 1) * _DAY + _HOUR * np.c_[:24]  # when each of the last begins
        time = hour[2] + rng.uniform(270, 330, 240).cumsum()
        add("Beacon", time, (1, far + 299), 443, 0.5, 1400, 4600)
        time = hour[9] + 180 * np.arange(120)
        add("Scan", time, (3, server + np.arange(2, 122)), 445, 0, 52, 0)
        time = hour[14] + rng.uniform(0, 3 * _HOUR, 6)
        add("Lateral movement", time, (3, np.arange(4, 10)), 3389, 90, 40_000, 2e5)
        add("Upload", hour[19], (5, far + 329), 443, 900, 2e9, 4e7)
        add("Reverse shell", hour[6], (7, far + 315), 8443, 4e4, 3e5, 9e4)
    flows = pd.concat(parts).sort_values("time", ignore_index=True)
    for end in _EDGES[:2]:
        flows[end] = pd.Categorical.from_codes(flows[end], local + outside)
    attack = flows.pop("attack").to_numpy(object)
    return Bunch(
        data=flows.drop(columns=_EDGES).astype({"protocol": "category"}),
        edges=flows[_EDGES],
        target=(attack != "Normal").astype(np.int64),
        attack=attack,
        skipped={},
    )
