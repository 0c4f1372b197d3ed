"""Synthetic flows with the columns of UNSW-NB15."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Bunch

from sklearn_advnids._estimator._sklearn import Interval, checks_arguments
from sklearn_advnids.datasets._layouts._sensors._unsw_nb15 import LAYOUT
from sklearn_advnids.datasets._synthetic import _random

Columns = dict[str, NDArray[Any]]

# Kinds of flow. Port 0 stands for any; counts, sizes and the duration are medians; and
# bursty is the share that arrives in bursts.
_FIELDS = "attack weight proto service port spkts dpkts smean dmean dur bursty"
_PROFILES = (
    ("Normal", 30, "tcp", "http", 80, 14, 18, 110, 600, 0.9, 0.01),
    ("Normal", 22, "udp", "dns", 53, 2, 2, 68, 85, 0.002, 0.03),
    ("Normal", 22, "tcp", "-", 0, 40, 42, 65, 520, 0.08, 0),
    ("Normal", 6, "tcp", "smtp", 25, 50, 40, 700, 80, 0.5, 0),
    ("Normal", 5, "tcp", "ftp", 21, 50, 52, 58, 70, 1.5, 0),
    ("Normal", 5, "tcp", "ssh", 22, 90, 100, 110, 170, 0.4, 0),
    ("Normal", 8, "udp", "-", 0, 4, 4, 130, 78, 0.03, 0),
    ("Normal", 2, "udp", "dns", 53, 2, 0, 70, 0, 0.0001, 0),
    ("Generic", 28, "udp", "dns", 53, 2, 0, 57, 0, 0.00001, 0.7),
    ("Exploits", 18, "tcp", "http", 80, 12, 8, 260, 130, 0.6, 0.1),
    ("Exploits", 7, "tcp", "smtp", 25, 60, 20, 950, 60, 1.0, 0.1),
    ("Fuzzers", 11, "tcp", "-", 0, 12, 7, 150, 48, 0.9, 0.3),
    ("Fuzzers", 4, "udp", "-", 0, 2, 0, 400, 0, 0.00001, 0.3),
    ("DoS", 14, "tcp", "http", 80, 10, 6, 85, 50, 0.25, 0.9),
    ("Reconnaissance", 12, "tcp", "-", 111, 10, 8, 56, 45, 0.6, 0.6),
    ("Backdoor", 6, "tcp", "ssh", 22, 30, 24, 190, 90, 3.0, 0),
)
_MIMICS = 0.06  # the share of attacks that look like some kind of benign flow
_FLOWS_PER_SECOND = 25
_BURST_SIZE = 40
_N_CLIENTS, _N_SERVERS = 40, 12
_CLIENTS = [f"192.0.2.{host + 1}" for host in range(_N_CLIENTS)]
_SERVERS = [f"198.51.100.{host + 1}" for host in range(_N_SERVERS)]
_WINDOWS = {
    "ct_srv_src": ("service", "source"),
    "ct_srv_dst": ("service", "dest"),
    "ct_dst_ltm": ("dest",),
    "ct_src_ltm": ("source",),
    "ct_src_dport_ltm": ("source", "dsport"),
    "ct_dst_sport_ltm": ("dest", "sport"),
    "ct_dst_src_ltm": ("source", "dest"),
}
_DESCR = f"Synthetic flows with the columns of UNSW-NB15.\n\n{_random.CAVEAT}"


def _profiles(kinds: Any) -> Bunch:
    """Return each field of the profiles at some positions."""
    table = pd.DataFrame(_PROFILES, columns=_FIELDS.split())
    table = table.astype(dict.fromkeys(["attack", "proto", "service"], "category"))
    return Bunch(**{name: column.values[kinds] for name, column in table.items()})


def _draw_stream(rng: np.random.Generator, kind: Any) -> tuple[NDArray[Any], ...]:
    """Return each flow's kind, second, client and server, in time order.

    The flows of a burst share their second and their hosts.
    """
    size = len(kind)
    seconds = rng.uniform(0, size / _FLOWS_PER_SECOND, size)
    source = rng.integers(_N_CLIENTS, size=size)
    destination = rng.integers(_N_SERVERS, size=size)
    bursty = np.flatnonzero(rng.random(size) < _profiles(kind).bursty)
    bursty = bursty[np.argsort(kind[bursty], kind="stable")]
    first = bursty[np.arange(len(bursty)) // _BURST_SIZE * _BURST_SIZE]
    seconds[bursty] = seconds[first] + rng.exponential(0.3, len(bursty))
    source[bursty], destination[bursty] = source[first], destination[first]
    order = np.argsort(seconds)
    return kind[order], seconds[order], source[order], destination[order]


def _draw_direction(
    rng: np.random.Generator, side: str, profile: Bunch, scale: Any, dur: Any
) -> Columns:
    """Draw the columns of the source (``"s"``) or of the destination (``"d"``)."""
    size, tcp = len(dur), profile.proto == "tcp"
    packets = np.ceil(profile[f"{side}pkts"] * scale * rng.lognormal(-0.1, 0.25, size))
    mean = profile[f"{side}mean"] * rng.lognormal(0, 0.35, size)
    n_bytes = np.rint(packets * np.clip(mean, 46, 1500))
    divisor, gaps = np.maximum(packets, 1), np.maximum(packets - 1, 0)
    gap = 1000 * dur / np.maximum(gaps, 1) * (gaps > 0)
    return {
        f"{side}pkts": packets,
        f"{side}bytes": n_bytes,
        f"{side}mean": np.rint(n_bytes / divisor),
        f"{side}load": 8 * n_bytes / dur * gaps / divisor,
        f"{side}inpkt": gap,
        f"{side}jit": gap * rng.lognormal(3, 0.8, size) * (packets > 2),
        f"{side}loss": np.floor(gaps * rng.uniform(0, 0.4, size)) * tcp,
        f"{side}win": 255.0 * tcp,
        f"{side}tcpb": rng.integers(2**32, size=size) * tcp,
    }


def _draw_features(rng: np.random.Generator, profile: Bunch, malicious: Any) -> Columns:
    """Draw the numeric columns that describe a flow on its own."""
    size, tcp = len(malicious), profile.proto == "tcp"
    http, ftp = profile.service == "http", profile.service == "ftp"
    remote = rng.random(size) < np.where(malicious, 0.9, 0.15)
    synack, ackdat = rng.lognormal(np.where(remote, -4.0, -6.5), 1.0, (2, size)) * tcp
    scale = rng.lognormal(0, np.where(tcp, 0.6, 0.1))
    dur = profile.dur * scale * rng.lognormal(0, 1, size) + synack + ackdat
    dur = np.ceil(dur * 1e6) / 1e6
    columns = {
        **_draw_direction(rng, "s", profile, scale, dur),
        **_draw_direction(rng, "d", profile, scale, dur),
        "sport": rng.integers(1024, 2**16, size),
        "dsport": np.where(profile.port, profile.port, rng.integers(1024, 2**16, size)),
        "dur": dur,
        "sttl": np.where(remote, rng.choice([62, 254], size, p=[0.25, 0.75]), 31),
        "synack": synack,
        "ackdat": ackdat,
        "tcprtt": synack + ackdat,
        "trans_depth": http,
        "ct_flw_http_mthd": http * rng.geometric(0.8, size),
        "is_ftp_login": ftp,
        "ct_ftp_cmd": ftp,
        "is_sm_ips_ports": np.zeros(size),
    }
    answered = columns["dpkts"] > 0
    return columns | {
        "rate": (columns["spkts"] + columns["dpkts"] - 1) / dur,
        "dttl": np.where(remote, 252, 29) * answered,
        "ct_state_ttl": remote * np.where(answered, 1, 2),
        "response_body_len": np.floor(columns["dbytes"] * rng.random(size)) * http,
    }


def _count_recent(keys: list[NDArray[Any]]) -> NDArray[np.int64]:
    """Count the flows with each flow's keys among the last 100, itself included."""
    size = len(keys[0])
    key = np.ravel_multi_index(keys, [part.max() + 1 for part in keys])
    ranked = np.sort(key * (size + 100) + np.arange(size))
    counts = np.empty(size, dtype=np.int64)
    recent = np.arange(1, size + 1) - np.searchsorted(ranked, ranked - 99)
    counts[ranked % (size + 100)] = recent
    return counts


@checks_arguments(
    n_samples=[Interval(Integral, 1, None, closed="left")],
    attack_fraction=[Interval(Real, 0, 1, closed="both")],
    random_state=["random_state"],
)
def make_flows(
    n_samples: int = 5000, *, attack_fraction: float = 0.3, random_state: Any = None
) -> Bunch:
    """Generate synthetic flows with the columns of UNSW-NB15.

    Benign and malicious flows overlap, derived columns such as ``sload`` agree with
    their parts, and some attacks arrive in bursts between one pair of hosts.

    Parameters
    ----------
    n_samples : int, default=5000
        The number of flows.
    attack_fraction : float, default=0.3
        The share of flows that are malicious.
    random_state : int, RandomState instance or None, default=None
        Fixes the result.

    Returns
    -------
    flows : Bunch
        The fields that :func:`read_flows` returns, in time order, and ``DESCR``,
        which says that they are synthetic. ``data`` has 44 columns: those of the
        UNSW-NB15 partition, and the two ports of the raw files.

    Examples
    --------
    >>> from sklearn_advnids.datasets import make_flows
    >>> flows = make_flows(1000, random_state=0)
    >>> flows.data.shape, int(flows.target.sum())
    ((1000, 44), 300)
    >>> list(flows.edges)
    ['source', 'destination', 'time']
    """
    rng = _random.make_generator(random_state)
    every = _profiles(slice(None))
    is_attack, weights = every.attack != "Normal", every.weight.astype(float)
    shares = np.where(is_attack, attack_fraction, 1 - attack_fraction) * weights
    shares /= np.where(is_attack, weights[is_attack].sum(), weights[~is_attack].sum())
    kind = _random.draw_in_shares(rng, shares, n_samples)
    kind, seconds, source, destination = _draw_stream(rng, kind)

    malicious = is_attack[kind]
    disguise = _random.draw_in_shares(rng, weights * ~is_attack, n_samples)
    is_mimic = malicious & (rng.random(n_samples) < _MIMICS)
    profile = _profiles(np.where(is_mimic, disguise, kind))
    numbers = _draw_features(rng, profile, malicious)
    keys = dict(numbers, source=source, dest=destination, service=profile.service.codes)
    for name, parts in _WINDOWS.items():
        numbers[name] = _count_recent([keys[part] for part in parts])
    state = np.where(numbers["dpkts"] == 0, 2, profile.proto == "tcp")
    columns = {name: np.asarray(values, float) for name, values in numbers.items()}
    columns |= {"proto": profile.proto, "service": profile.service}
    columns["state"] = pd.Categorical.from_codes(state, ["CON", "FIN", "INT"])
    connections = pd.DataFrame(
        {
            "source": pd.Categorical.from_codes(source, _CLIENTS),
            "source_port": pd.array(numbers["sport"], dtype="Int32"),
            "destination": pd.Categorical.from_codes(destination, _SERVERS),
            "destination_port": pd.array(numbers["dsport"], dtype="Int32"),
            "protocol": profile.proto,
            "time": _random.after_start(seconds),
            "end": _random.after_start(seconds + numbers["dur"]),
            "id": np.arange(len(seconds)),
        }
    )
    return Bunch(
        data=pd.DataFrame({name: columns[name] for name in LAYOUT.features}),
        target=malicious.astype(np.int64),
        attack=np.asarray(every.attack, object)[kind],
        edges=connections[["source", "destination", "time"]].copy(),
        connections=connections,
        skipped={},
        ignored_columns=[],
        DESCR=_DESCR,
    )
