"""The fields of an incident, and its reason in words."""

from ipaddress import ip_network
from typing import Any

import numpy as np
import pandas as pd

from sklearn_advnids.incidents._flows import SECOND, Flows
from sklearn_advnids.incidents._groups import Array
from sklearn_advnids.incidents._measures import (
    BEACON,
    FLOOD,
    KINDS,
    LONG,
    MANY,
    PEERS,
    SCAN,
    TRANSFER,
    longest_call,
)

_BYTES = (1, "B"), (1e3, "kB"), (1e6, "MB"), (1e9, "GB"), (1e12, "TB")
_SECONDS = (1, "s"), (60, "min"), (3600, "h"), (86_400, "days")


def describe(
    flows: Flows, kinds: list[int], n_others: int | None, status: str | None
) -> dict[str, Any]:
    """Return the table's fields for an incident's flows, which are in time order."""
    sources = flows.addresses[pd.unique(flows.source)]
    destinations = flows.addresses[pd.unique(flows.destination)]
    source = _only(sources)
    if source is None and kinds[0] != FLOOD and all(":" in s for s in sources):
        networks = {ip_network(f"{s}/64", strict=False) for s in sources[[0, -1]]}
        source = _only(np.array([str(network) for network in networks]))
    clauses = _clauses(flows, kinds, destinations)
    if source is None:
        clauses.append(f"from {_some(sources, 'host')}")
    if n_others is not None and len(destinations) == 1:
        who = count(n_others, "other host") if n_others else "no other host"
        clauses.append(f"{who} talk{'s' * (n_others < 2)} to this address")
    return {
        "kind": KINDS[kinds[0]].name,
        "source": source,
        "destination": _only(destinations),
        "protocol": _only(flows.protocols[np.unique(flows.protocol)]),
        "destination_port": _only(np.unique(flows.port)),
        "first_time": flows.time[0],
        "last_time": flows.time[-1],
        "n_flows": len(flows),
        "n_peers": len(destinations if source else sources),
        "source_bytes": flows.sent.sum(),
        "destination_bytes": flows.received.sum(),
        "reason": "; ".join(filter(None, [*clauses, status])),
    }


def _clauses(flows: Flows, kinds: list[int], destinations: Array) -> list[str]:
    kind, start = kinds[0], (flows.time - flows.time[0]) / SECOND
    size = flows.sent + flows.received
    bulk = size >= (0.01 * size.max() if kind == TRANSFER else 0)
    span = (start + flows.duration)[bulk].max() - start[bulk][0]
    lasted, each = _amount(span, _SECONDS), _amount(np.median(flows.sent), _BYTES)
    is_first_host = (flows.source == flows.source[0]) | (len(destinations) > 1)
    gaps = np.diff(start[is_first_host])
    gaps = gaps[gaps > longest_call(SECOND * span / (len(gaps) + 1)) / SECOND]
    low, gap, high = np.quantile(gaps, [0.25, 0.5, 0.75]) if len(gaps) else (0, 0, 0)
    every = f"{'every' if high < 1.3 * low else 'about every'} {_amount(gap, _SECONDS)}"
    every += ", on and off," * bool(0 < 2.5 * gap * len(gaps) < span)
    sent, received = (_amount(n.sum(), _BYTES) for n in (flows.sent, flows.received))
    traffic, n_flows = f"sent {sent} and received {received}", count(len(flows), "flow")
    peers, where = _some(destinations, "address"), _service(flows)
    said = {
        BEACON: f"{every} for {lasted}, {each} each time",
        TRANSFER: f"{traffic} in {lasted}",
        LONG: f"connected for {lasted}, {traffic}",
        MANY: f"{n_flows} {where} in {lasted}, {each} each",
        SCAN: f"probed {peers} {where} in {lasted}",
        PEERS: f"reached {peers} {where}, which few hosts do; {n_flows} {traffic}",
        FLOOD: f"{n_flows} {where} in {lasted}",
    }
    clauses = [said[MANY if kind == BEACON and len(gaps) < 2 else kind]]
    if kind < SCAN and len(destinations) > 1:
        clauses.append(f"spread over {peers}")
    if BEACON in kinds[1:] and high < 2 * low:
        clauses.append(every.rstrip(","))
    if kind != SCAN and flows.is_probe.mean() > 0.9:
        clauses.append("no data came back")
    return clauses


def _service(flows: Flows) -> str:
    ports, counts = np.unique(flows.port, return_counts=True)
    if not ports.any():
        return f"with protocol {flows.protocols[flows.protocol[0]]}"
    if len(ports) == 1:
        return f"on port {ports[0]}"
    usual = (
        f" (mostly {ports[counts.argmax()]})" if 2 * counts.max() > len(flows) else ""
    )
    return f"on {len(ports):,} ports{usual}"


def _some(names: Array, noun: str) -> str:
    examples = f" ({', '.join(names[:2])}{', ...' * (len(names) > 2)})"
    return count(len(names), noun) + examples * (len(names) > 1)


def _only(values: Array) -> Any:
    return values[0].item() if len(values) == 1 else None


def count(number: int, noun: str) -> str:
    """Return a number with its noun, in the singular or the plural."""
    plural = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def _amount(value: float, units: tuple[tuple[float, str], ...]) -> str:
    size, name = max((u for u in units if value >= 0.9995 * u[0]), default=units[0])
    return f"{round(value / size, 1 if value < 10 * size else 0):,g} {name}"
