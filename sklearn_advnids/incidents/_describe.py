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


def describe(flows: Flows, kinds: list[int], remarks: list[str]) -> dict[str, Any]:
    """Return the table's fields for an incident's flows, which are in time order."""
    sources = flows.addresses[pd.unique(flows.source)]
    destinations = flows.addresses[pd.unique(flows.destination)]
    protocols, ports = flows.protocols[np.unique(flows.protocol)], np.unique(flows.port)
    source = _only(sources)
    if source is None and kinds[0] != FLOOD and ":" in sources[0]:
        source = str(ip_network(f"{sources[0]}/64", strict=False))
    start = (flows.time - flows.time[0]) / SECOND
    lasted = _amount((start + flows.duration).max(), _SECONDS)
    sent, received = flows.sent.sum(), flows.received.sum()
    n_flows, n_sources = count(len(flows), "flow"), count(len(sources), "source")
    each = _amount(np.median(flows.sent), _BYTES)
    peers = count(len(destinations), "address")
    if len(destinations) > 1:
        peers += f" ({', '.join(destinations[:2])}{', ...' * (len(destinations) > 2)})"
    gaps = np.diff(start)
    gaps = gaps[gaps > longest_call(np.ptp(flows.time) / len(flows)) / SECOND]
    low, gap, high = np.quantile(gaps, [0.25, 0.5, 0.75]) if len(gaps) else (0, 0, 0)
    every = f"{'every' if high < 1.3 * low else 'about every'} {_amount(gap, _SECONDS)}"
    on_ports = f"port {ports[0]}" if len(ports) == 1 else f"{len(ports):,} ports"
    on_ports = f"on {on_ports}" if ports.any() else f"with {protocols[0]}"
    traffic = f"sent {_amount(sent, _BYTES)} and received {_amount(received, _BYTES)}"
    said = {
        BEACON: f"{every} for {lasted}, {each} each time",
        TRANSFER: f"{traffic} in {lasted}",
        LONG: f"connected for {lasted}, {traffic}",
        MANY: f"{n_flows} in {lasted}, {each} each",
        SCAN: f"probed {peers} {on_ports} in {lasted}",
        PEERS: f"reached {peers} {on_ports}, which few hosts do; {traffic}",
        FLOOD: f"{n_flows} from {n_sources} {on_ports} in {lasted}",
    }
    clauses = [said[MANY if kinds[0] == BEACON and len(gaps) < 2 else kinds[0]]]
    if kinds[0] < SCAN and len(destinations) > 1:
        clauses.append(f"spread over {peers}")
    if BEACON in kinds[1:] and high < 2 * low:
        clauses.append(every)
    if kinds[0] != SCAN and flows.is_probe.mean() > 0.9:
        clauses.append("no data came back")
    return {
        "kind": KINDS[kinds[0]].name,
        "source": source,
        "destination": _only(destinations),
        "protocol": _only(protocols),
        "destination_port": _only(ports),
        "first_time": flows.time[0],
        "last_time": flows.time[-1],
        "n_flows": len(flows),
        "n_peers": len(sources if kinds[0] == FLOOD else destinations),
        "source_bytes": sent,
        "destination_bytes": received,
        "reason": "; ".join(clauses + remarks),
    }


def company(n_others: int) -> str:
    """Say how many other hosts talk to an incident's destination."""
    who = count(n_others, "other host") if n_others else "no other host"
    return f"{who} talk{'s' * (n_others < 2)} to this address"


def _only(values: Array) -> Any:
    return values[0].item() if len(values) == 1 else None


def count(number: int, noun: str) -> str:
    """Return a number with its noun, in the singular or the plural."""
    plural = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def _amount(value: float, units: tuple[tuple[float, str], ...]) -> str:
    size, name = max((u for u in units if value >= 0.9995 * u[0]), default=units[0])
    return f"{round(value / size, 1 if value < 10 * size else 0):,g} {name}"
