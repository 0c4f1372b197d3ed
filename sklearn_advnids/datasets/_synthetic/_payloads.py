"""Synthetic packet payloads."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Bunch

from sklearn_advnids._estimator._sklearn import Interval, checks_arguments
from sklearn_advnids.datasets._synthetic import _random

_WORDS = b"etaoinshrdlucmfwypvbgk   /=&.-0123456789"
_ANY = bytes(range(256))
_TLS = b"\x17\x03\x03"

# A kind of payload has a fixed start, then bytes of an alphabet, and a median length.
_FIELDS = ("label", "weight", "protocol", "port", "start", "alphabet", "length")
_PROFILES = (
    ("BENIGN", 14, "tcp", 80, b"GET /index.html?q=", _WORDS, 300),
    ("BENIGN", 8, "tcp", 80, b"HTTP/1.1 200 OK\r\nServer: ", _WORDS, 800),
    ("BENIGN", 12, "tcp", 443, _TLS, _ANY, 450),
    ("BENIGN", 8, "udp", 53, b"\x5a\x17\x01\0\0\x01\0\0\0\0\0\0", _WORDS, 45),
    ("BENIGN", 2, "tcp", 21, b"USER ", _WORDS, 18),
    ("DoS", 10, "tcp", 80, b"GET /?", b"ABCDEFGHIJKLMNOPQRSTUVWXYZ=&", 380),
    ("DoS", 4, "tcp", 80, b"X-a: ", b"0123456789", 14),
    ("PortScan", 7, "tcp", 111, b"\x80\0\0\x28", b"\0\0\0\0\x01\x02\x86", 44),
    ("PortScan", 3, "tcp", 80, b"OPTIONS / HTTP/1.0\r\n", b"\r\n", 24),
    ("Brute Force", 7, "tcp", 21, b"PASS ", _WORDS, 16),
    ("Brute Force", 4, "tcp", 22, b"SSH-2.0-", _ANY, 90),
    ("Web Attack", 11, "tcp", 80, b"GET /item.php?id=", _WORDS + b"%27'<>", 420),
    ("Bot", 7, "tcp", 8080, b"POST /api/report ", b"0123456789abcdef", 190),
    ("Bot", 3, "tcp", 443, _TLS + b"\0\x70", _ANY, 110),
)
_MIMICS = 0.05  # the share of attacks that look like some kind of benign payload
_STRAYS = 0.02  # the share of benign payloads that look like some kind of attack
_NOISE = 0.1  # the share of a fixed start's bytes that vary
_DUPLICATES = 0.15
_PACKETS_PER_SECOND = 200
_COUNT = [Interval(Integral, 1, None, closed="left")]
_DESCR = f"Synthetic packet payloads in the layout of Payload-Byte.\n\n{_random.CAVEAT}"


def _draw_payloads(
    rng: np.random.Generator, profile: Any, size: int, n_bytes: int
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return ``size`` zero-padded payloads and their lengths before any cut."""
    drawn = profile.length * rng.lognormal(0, 0.4, size)
    lengths = np.clip(drawn, len(profile.start) + 1, 1460).astype(np.int64)
    width = min(n_bytes, lengths.max(initial=0))
    alphabet = np.resize(np.frombuffer(profile.alphabet, np.uint8), 256)
    payloads = alphabet[rng.integers(256, size=(size, width), dtype=np.uint8)]
    start = np.frombuffer(profile.start[:width], np.uint8)
    fixed = rng.random((size, len(start))) > _NOISE
    np.copyto(payloads[:, : len(start)], start, where=fixed)
    payloads *= np.arange(width) < lengths[:, None]
    return payloads, lengths


@checks_arguments(n_samples=_COUNT, n_bytes=_COUNT, random_state=["random_state"])
def make_payloads(
    n_samples: int = 2000, *, n_bytes: int = 1500, random_state: Any = None
) -> Bunch:
    """Generate synthetic packet payloads of benign traffic and five attacks.

    The classes are ``"BENIGN"`` (44% of rows), ``"Bot"``, ``"Brute Force"``,
    ``"DoS"``, ``"PortScan"`` and ``"Web Attack"``. They overlap, and about 15% of
    rows repeat another, as real payloads do.

    Parameters
    ----------
    n_samples : int, default=2000
        The number of packets.
    n_bytes : int, default=1500
        The width of a row. Longer payloads are cut, shorter ones padded with zeros.
    random_state : int, RandomState instance or None, default=None
        Fixes the result.

    Returns
    -------
    payloads : Bunch
        The fields that :func:`read_payloads` returns for a capture, with text labels
        in ``target``, and ``DESCR``, which says that they are synthetic.

    Examples
    --------
    >>> from sklearn_advnids.datasets import make_payloads
    >>> payloads = make_payloads(100, random_state=0)
    >>> payloads.data.shape, payloads.data.dtype
    ((100, 1500), dtype('uint8'))
    >>> sorted(set(payloads.target))
    ['BENIGN', 'Bot', 'Brute Force', 'DoS', 'PortScan', 'Web Attack']
    """
    rng = _random.make_generator(random_state)
    table = pd.DataFrame(_PROFILES, columns=_FIELDS)
    weights, benign = table["weight"].to_numpy(), table["label"].to_numpy() == "BENIGN"
    kind = _random.draw_in_shares(rng, weights, n_samples)
    attack_looks = _random.draw_in_shares(rng, weights * ~benign, n_samples)
    benign_looks = _random.draw_in_shares(rng, weights * benign, n_samples)
    disguise = np.where(benign[kind], attack_looks, benign_looks)
    disguised = rng.random(n_samples) < np.where(benign[kind], _STRAYS, _MIMICS)
    looks = np.where(disguised, disguise, kind)

    data = np.zeros((n_samples, n_bytes), dtype=np.uint8)
    lengths = np.zeros(n_samples, dtype=np.int64)
    for position, profile in enumerate(table.itertuples()):
        rows = np.flatnonzero(looks == position)
        n_distinct = int(np.ceil(len(rows) * (1 - _DUPLICATES)))
        payloads, sizes = _draw_payloads(rng, profile, n_distinct, n_bytes)
        repeats = rng.integers(n_distinct // 4 + 1, size=len(rows) - n_distinct)
        picks = rng.permutation(np.append(np.arange(n_distinct), repeats))
        data[rows, : payloads.shape[1]], lengths[rows] = payloads[picks], sizes[picks]

    def hosts(network: str, count: int) -> pd.Categorical:
        names = [f"{network}.{host + 1}" for host in range(count)]
        return pd.Categorical.from_codes(rng.integers(count, size=n_samples), names)

    gaps = rng.exponential(1 / _PACKETS_PER_SECOND, n_samples)
    columns = {
        "source": hosts("192.0.2", 40),
        "source_port": pd.array(rng.integers(1024, 2**16, n_samples), "Int32"),
        "destination": hosts("198.51.100", 12),
        "destination_port": pd.array(table["port"].to_numpy()[looks], "Int32"),
        "protocol": pd.Categorical(table["protocol"]).take(looks),
        "time": _random.after_start(np.cumsum(gaps)),
        "length": lengths,
        "frame": np.arange(1, n_samples + 1),
        "flow": np.arange(n_samples),
    }
    target = table["label"].to_numpy(dtype=object)[kind]
    packets = pd.DataFrame(columns)
    return Bunch(data=data, target=target, packets=packets, skipped={}, DESCR=_DESCR)
