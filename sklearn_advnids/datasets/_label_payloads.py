"""Labelling captured packets from a flow table."""

import ipaddress
from collections import Counter
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Bunch

from sklearn_advnids._estimator._sklearn import validate_params
from sklearn_advnids._estimator._warnings import warn

_DURATION = [Real, str, timedelta, np.timedelta64]
_NEEDED = {
    "source",
    "source_port",
    "destination",
    "destination_port",
    "protocol",
    "time",
}
_ICMP = ["icmp", "ipv6-icmp"]
_ROUNDING = np.timedelta64(1, "ms")

Indices = NDArray[np.intp]


def _duration(value: Any) -> np.timedelta64:
    is_number = isinstance(value, Real) and not isinstance(value, np.timedelta64)
    return pd.Timedelta(value, "s" if is_number else None).to_timedelta64()


def _canonical(address: Any) -> str:
    """Spell an IPv6 address one way; Suricata writes out its zeros."""
    try:
        return str(ipaddress.ip_address(address)) if ":" in address else address
    except ValueError:
        return address


def _codes(columns: list[pd.Series], spell: Any) -> list[Indices]:
    """Give equal values in several columns equal numbers; missing ones get 0."""
    numbers: dict[str, int] = {}
    coded = []
    for column in map(pd.Categorical, columns):
        names = map(spell, column.categories)
        known = [numbers.setdefault(name, len(numbers) + 1) for name in names]
        coded.append(np.array([*known, 0])[column.codes])
    return coded


def _conversations(packets: pd.DataFrame, flows: pd.DataFrame) -> list[Indices]:
    """Give packets and flows a number for their five-tuple, in either direction."""
    tables = (packets, flows)
    protocol = np.concatenate(
        _codes(
            [table["protocol"] for table in tables],
            lambda name: "icmp" if name in _ICMP else name,
        )
    )
    # Sensors put ICMP's type and code where the ports would be.
    has_ports = ~np.concatenate([table["protocol"].isin(_ICMP) for table in tables])
    sides = ("source", "destination")
    hosts = _codes([table[side] for side in sides for table in tables], _canonical)
    ports = [
        table[f"{side}_port"].to_numpy(np.int64, na_value=1 << 16)
        for side in sides
        for table in tables
    ]
    ends = np.concatenate(hosts).reshape(2, -1) << 17
    ends += np.concatenate(ports).reshape(2, -1) * has_ports
    keys = protocol
    for end in (ends.min(axis=0), ends.max(axis=0)):
        codes, distinct = pd.factorize(end)
        keys = pd.factorize(keys * len(distinct) + codes)[0]
    return np.split(keys, [len(packets)])


def _resolution(times: NDArray[np.datetime64]) -> np.timedelta64:
    """Return how coarsely a table gives its times."""
    times = times[~np.isnat(times)]
    for unit in ("m", "s"):
        if (times == times.astype(f"M8[{unit}]")).all():
            return np.timedelta64(1, unit)
    return _ROUNDING


def _find_flows(packets: pd.DataFrame, flows: pd.DataFrame) -> Indices:
    """Return a flow that was under way for each packet, or -1.

    Both tables are in time order. The flow that began last is taken or, if that has
    ended, the one that ends last.
    """
    flows = flows.assign(last_end=flows.groupby("key")["end"].cummax())
    longest = flows["flow"].where(flows["end"] == flows["last_end"])
    flows["longest"] = longest.groupby(flows["key"]).ffill()
    found = pd.merge_asof(packets, flows, on="time", by="key")
    under_way = [found["time"] <= found["end"], found["time"] <= found["last_end"]]
    return np.select(under_way, [found["flow"], found["longest"]], -1).astype(np.intp)


def _warn_of_clock(packets: pd.DataFrame, flows: pd.DataFrame, offset: Any) -> None:
    starts = flows.assign(start=flows["time"])
    near = pd.merge_asof(packets, starts, on="time", by="key", direction="nearest")
    guess = (near["start"] - near["time"]).median() + offset
    warn(
        "Most packets whose five-tuple is in the flow table fall outside their flows' "
        "times. The two clocks may differ: the times suggest "
        f"clock_offset={guess.total_seconds():.0f}.",
    )


@validate_params(
    {
        "payloads": [Bunch],
        "flows": [Bunch],
        "clock_offset": _DURATION,
        "tolerance": [*_DURATION, None],
    },
    prefer_skip_nested_validation=True,
)
def label_payloads(
    payloads: Bunch, flows: Bunch, *, clock_offset: Any = 0, tolerance: Any = None
) -> Bunch:
    """Give each packet the label of the flow that it belongs to.

    A packet belongs to a flow if it has the flow's protocol, addresses and ports, in
    either direction, and its time lies between the flow's start and end. Packets in
    no flow, or in both a benign and a malicious one, are left out and counted.

    Parameters
    ----------
    payloads : Bunch
        A capture from :func:`read_payloads`, or a chunk from :func:`iter_payloads`.
    flows : Bunch
        Labelled flows with addresses and times, from :func:`read_flows`.
    clock_offset : float, str or timedelta, default=0
        What to add to a capture's times, which are UTC, to get the flow table's: a
        number of seconds, or a duration such as ``"-3h"``. It is never guessed, but a
        warning suggests a value if the clocks seem to differ.
    tolerance : float, str or timedelta, default=None
        How long after its recorded end a flow may go on. None takes the table's
        resolution: a minute or a second if all of its flows begin on one, and
        otherwise a millisecond.

    Returns
    -------
    labelled : Bunch
        data : ndarray of shape (n_labelled, n_bytes)
            The payloads of the packets that have a label.
        target : ndarray of shape (n_labelled,)
            The flow's ``attack`` or, where flows have no attack names, its ``target``.
        packets : DataFrame with n_labelled rows
            With the index of ``payloads.packets``, and the flow's position as ``flow``.
        skipped : dict
            ``payloads.skipped``, and the packets left out here: ``"no flow with its
            five-tuple"``, ``"outside its flows' times"`` and ``"flows disagree"``.
        n_unmatched : int
            The number of packets left out here.

    Examples
    --------
    >>> from sklearn_advnids.datasets import label_payloads, make_flows, make_payloads
    >>> flows = make_flows(50, random_state=0)
    >>> payloads = make_payloads(60, random_state=0)
    >>> payloads.packets = flows.connections.reindex(range(60))  # a packet a flow
    >>> labelled = label_payloads(payloads, flows)
    >>> bool((labelled.target == flows.attack).all()), labelled.n_unmatched
    (True, 10)
    """
    if not _NEEDED.issubset(payloads.get("packets", ())):
        raise ValueError(
            "payloads has no addresses or times. It must come from a capture, not from "
            "a Payload-Byte table."
        )
    if flows.get("connections") is None:
        raise ValueError(
            "flows has no addresses, ports or times. Raw UNSW-NB15, the 85-column form "
            "of CICIDS2017 and sensor logs have them."
        )
    if flows.target is None:
        raise ValueError("flows has no labels.")
    table, offset = flows.connections, _duration(clock_offset)
    starts, ends = (table[name].to_numpy("M8[ns]") for name in ("time", "end"))
    slack = _resolution(starts) if tolerance is None else _duration(tolerance)
    if np.isnat(offset) or not slack >= np.timedelta64(0, "s"):
        raise ValueError("clock_offset must be a duration, and tolerance not negative.")

    packet_keys, flow_keys = _conversations(payloads.packets, table)
    times = payloads.packets["time"].to_numpy("M8[ns]") + offset
    spans = pd.DataFrame({"key": flow_keys, "time": starts - _ROUNDING})
    spans = spans.assign(end=np.fmax(starts, ends) + slack, flow=spans.index)
    spans = spans[np.isin(flow_keys, packet_keys) & ~np.isnat(starts)]
    spans = spans.sort_values("time", kind="stable")
    known = np.isin(packet_keys, spans["key"])
    moments = pd.DataFrame({"key": packet_keys, "time": times})
    moments = moments[known & ~np.isnat(times)].sort_values("time", kind="stable")

    is_malicious = np.asarray(flows.target)[spans["flow"]] == 1
    benign, malicious = np.full((2, len(times)), -1)
    benign[moments.index] = _find_flows(moments, spans[~is_malicious])
    malicious[moments.index] = _find_flows(moments, spans[is_malicious])
    flow, disputed = np.maximum(benign, malicious), np.minimum(benign, malicious) >= 0
    if 2 * np.count_nonzero(flow >= 0) < len(moments):
        _warn_of_clock(moments, spans, offset)

    unmatched = {
        "no flow with its five-tuple": int((~known).sum()),
        "outside its flows' times": int((known & (flow < 0)).sum()),
        "flows disagree": int(disputed.sum()),
    }
    rows = np.flatnonzero((flow >= 0) & ~disputed)
    labels = flows.target if flows.attack is None else flows.attack
    return Bunch(
        data=payloads.data[rows],
        target=np.asarray(labels)[flow[rows]],
        packets=payloads.packets.iloc[rows].assign(flow=flow[rows]),
        skipped=dict(Counter(payloads.skipped) + Counter(unmatched)),
        n_unmatched=sum(unmatched.values()),
    )
