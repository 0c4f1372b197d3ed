"""Labelling the packets or flows of a capture from a flow table."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Bunch

from sklearn_advnids._estimator._sklearn import checks_arguments
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._vocabulary import DURATION, parse_address, to_seconds
from sklearn_advnids.datasets._tables._values import PROTOCOLS

_CLOCKS: dict[str, Any] = {"clock_offset": DURATION, "tolerance": [*DURATION, None]}
_KEYS = {"source", "source_port", "destination", "destination_port", "protocol"}
_NAMED_ALIKE = {*PROTOCOLS.values(), "arp", "rarp"}
_ROUNDING = np.timedelta64(1, "ms")

Indices = NDArray[np.intp]


def _canonical(address: str) -> str:
    return str(parse_address(address) or address) if ":" in address else address


def _family(protocol: str) -> str:
    """Merge the protocols that sensors name differently, such as 253 and "unas"."""
    if protocol == "ipv6-icmp":
        return "icmp"
    return protocol if protocol in _NAMED_ALIKE else "other"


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
    protocols = [table["protocol"] for table in tables]
    # For other protocols, sensors give zeros, blanks or ICMP's type as the ports.
    has_ports = np.concatenate([names.isin(["tcp", "udp"]) for names in protocols])
    sides = ("source", "destination")
    hosts = _codes([table[side] for side in sides for table in tables], _canonical)
    columns = [table[f"{side}_port"] for side in sides for table in tables]
    ports = [column.to_numpy(np.int64, na_value=1 << 16) for column in columns]
    ends = np.concatenate(hosts).reshape(2, -1) << 17
    ends += np.concatenate(ports).reshape(2, -1) * has_ports
    keys = np.concatenate(_codes(protocols, _family))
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


def _duration(length: Any, parameter: str) -> np.timedelta64:
    return np.timedelta64(round(to_seconds(length, parameter, signed=True) * 1e9), "ns")


def _find_flows(packets: pd.DataFrame, flows: pd.DataFrame) -> Indices:
    """Return a flow that was under way between each ``first`` and ``time``, or -1.

    Both tables are in time order. The flow that began last is taken or, if that has
    ended, the one that ends last.
    """
    flows = flows.assign(last_end=flows.groupby("key")["end"].cummax())
    longest = flows["flow"].where(flows["end"] == flows["last_end"])
    flows["longest"] = longest.groupby(flows["key"]).ffill()
    found = pd.merge_asof(packets, flows, on="time", by="key")
    under_way = [found["first"] <= found["end"], found["first"] <= found["last_end"]]
    return np.select(under_way, [found["flow"], found["longest"]], -1).astype(np.intp)


def _warn_of_clock(
    packets: pd.DataFrame, flows: pd.DataFrame, offset: Any, noun: str
) -> None:
    starts = flows.assign(start=flows["time"])
    near = pd.merge_asof(packets, starts, on="time", by="key", direction="nearest")
    guess = (near["start"] - near["time"]).median() + offset
    warn(
        f"Most {noun} whose five-tuple is in the flow table fall outside their flows' "
        "times. The two clocks may differ: the times suggest "
        f"clock_offset={round(guess.total_seconds())}.",
    )


def _match(
    seen: pd.DataFrame, flows: Bunch, clock_offset: Any, tolerance: Any, noun: str
) -> tuple[Indices, dict[str, int]]:
    """Return the labelled flow that was under way at each row of ``seen``, or -1.

    The rows without one are counted by reason. The rows are packets or flows, as
    ``noun`` says.
    """
    table = flows.get("connections")
    if table is None or (len(table) and table["time"].isna().all()):
        raise ValueError(
            "flows has no addresses, ports or times. Raw UNSW-NB15, the 85-column form "
            "of CICIDS2017 and sensor logs have them."
        )
    if flows.target is None:
        raise ValueError("flows has no labels.")
    offset = _duration(clock_offset, "clock_offset")
    starts, ends = (table[name].to_numpy("M8[ns]") for name in ("time", "end"))
    slack = _resolution(starts)
    if tolerance is not None:
        slack = _duration(tolerance, "tolerance")
    if slack < np.timedelta64(0, "s"):
        raise ValueError(f"tolerance={tolerance!r} is negative.")

    keys, flow_keys = _conversations(seen, table)
    spans = pd.DataFrame({"key": flow_keys, "time": starts - _ROUNDING})
    spans = spans.assign(end=np.fmax(starts, ends) + slack, flow=spans.index)
    spans = spans[np.isin(flow_keys, keys) & ~np.isnat(starts)]
    spans = spans.sort_values("time", kind="stable")
    known = np.isin(keys, spans["key"])
    first = seen["time"].to_numpy("M8[ns]") + offset
    last = seen["end"].to_numpy("M8[ns]") + offset if noun == "flows" else first
    moments = pd.DataFrame({"key": keys, "first": first, "time": last})
    moments = moments[known & ~np.isnat(last)].sort_values("time", kind="stable")

    verdicts = np.asarray(flows.target, dtype=float)[spans["flow"]]
    found = np.full((3, len(seen)), -1)
    for kind, is_kind in enumerate([verdicts == 0, verdicts == 1, np.isnan(verdicts)]):
        found[kind, moments.index] = _find_flows(moments, spans[is_kind])
    benign, malicious, unlabelled = found
    flow, disputed = np.maximum(benign, malicious), np.minimum(benign, malicious) >= 0
    in_time = found.max(axis=0) >= 0
    if 2 * np.count_nonzero(in_time) < len(moments):
        beginnings = moments.assign(time=moments["first"]).sort_values("time")
        _warn_of_clock(beginnings, spans, offset, noun)

    unmatched = {
        "no flow with its five-tuple": ~known,
        "outside its flows' times": known & ~in_time,
        "its flow has no label": (flow < 0) & (unlabelled >= 0),
        "flows disagree": disputed,
    }
    counts = {reason: int(rows.sum()) for reason, rows in unmatched.items()}
    return np.where(disputed, -1, flow), dict(+Counter(counts))


@checks_arguments(payloads=[Bunch], flows=[Bunch], **_CLOCKS)
def label_payloads(
    payloads: Bunch, flows: Bunch, *, clock_offset: Any = 0, tolerance: Any = None
) -> Bunch:
    """Give each packet the label of the flow that it belongs to.

    A packet belongs to a flow if it has the flow's protocol, addresses and ports, in
    either direction, and its time lies between the flow's start and end. Packets in
    no labelled flow, or in both a benign and a malicious one, are left out and
    counted.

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
            With the index of ``payloads.packets``. ``flow`` is now the position of the
            row of ``flows`` that gave the label.
        skipped : dict
            ``payloads.skipped``, and the packets left out here: ``"no flow with its
            five-tuple"``, ``"outside its flows' times"``, ``"its flow has no label"``
            and ``"flows disagree"``.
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
    if not {*_KEYS, "time"}.issubset(payloads.get("packets", ())):
        raise ValueError(
            "payloads has no addresses or times. It must come from a capture, not from "
            "a Payload-Byte table."
        )
    packets = payloads.packets
    flow, unmatched = _match(packets, flows, clock_offset, tolerance, "packets")
    rows = np.flatnonzero(flow >= 0)
    labels = flows.target if flows.attack is None else flows.attack
    target = np.asarray(labels)[flow[rows]]
    return Bunch(
        data=payloads.data[rows],
        target=target.astype(np.int64) if flows.attack is None else target,
        packets=packets.iloc[rows].assign(flow=flow[rows]),
        skipped=dict(Counter(payloads.skipped) + Counter(unmatched)),
        n_unmatched=sum(unmatched.values()),
    )


@checks_arguments(metered=[Bunch], flows=[Bunch], **_CLOCKS)
def label_flows(
    metered: Bunch, flows: Bunch, *, clock_offset: Any = 0, tolerance: Any = None
) -> Bunch:
    """Give the flows of a capture the labels of a data set's own table.

    A flow takes the label of a row that has its protocol, addresses and ports, in
    either direction, and overlaps it in time. So the two meters may cut a connection
    in different places. A flow that overlaps no labelled row, or both a benign and a
    malicious one, is kept with NaN for its labels. Ports count only in TCP and UDP.
    Rare protocols, which each sensor names in its own way, match one another.

    Parameters
    ----------
    metered : Bunch
        A capture from :func:`read_flows`, or a chunk from :func:`iter_flows`. A
        sensor's log of the same traffic will do as well.
    flows : Bunch
        Labelled flows with addresses and times, from :func:`read_flows`.
    clock_offset : float, str or timedelta, default=0
        As in :func:`label_payloads`.
    tolerance : float, str or timedelta, default=None
        As in :func:`label_payloads`.

    Returns
    -------
    labelled : Bunch
        The fields of ``metered``, with these:

        target : ndarray of shape (n_flows,)
            1 for malicious flows, 0 for benign ones, and NaN for the rest.
        attack : ndarray of shape (n_flows,) or None
            The attack's name. None if ``flows`` has no names.
        unmatched : dict
            The number of flows without a label, by the reasons that
            :func:`label_payloads` gives.
        n_unmatched : int
            Their sum.

    See Also
    --------
    label_payloads : The same for a capture's packets.

    Examples
    --------
    >>> from sklearn.utils import Bunch
    >>> from sklearn_advnids.datasets import label_flows, make_flows
    >>> flows = make_flows(50, random_state=0)
    >>> metered = Bunch(connections=flows.connections[10:20])  # as if from a capture
    >>> labelled = label_flows(metered, flows)
    >>> bool((labelled.attack == flows.attack[10:20]).all()), labelled.n_unmatched
    (True, 0)
    """
    seen = metered.get("connections")
    if seen is None:
        raise ValueError(
            "metered has no addresses or times. It must come from read_flows, on a "
            "capture or a sensor's log."
        )
    flow, unmatched = _match(seen, flows, clock_offset, tolerance, "flows")
    take = partial(pd.api.extensions.take, indices=flow, allow_fill=True)  # NaN for -1
    labelled = Bunch(**metered | {"target": take(np.asarray(flows.target) * 1)})
    labelled.attack = None if flows.attack is None else take(np.asarray(flows.attack))
    labelled.unmatched, labelled.n_unmatched = unmatched, sum(unmatched.values())
    return labelled
