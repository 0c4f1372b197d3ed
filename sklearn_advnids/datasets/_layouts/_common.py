"""The common features, which have one meaning whatever the sensor."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sklearn_advnids.datasets._layouts._layout import COMMON, Formula, Layout
from sklearn_advnids.datasets._tables._values import PROTOCOLS

ETHERNET, IP, TCP, UDP = 14, 20, 20, 8  # the least size of each header
_WITH_PORTS = ["tcp", "udp", "sctp", "dccp", "udplite"]
# Sensors that name an application, or spell a protocol their own way.
_SYNONYMS = {
    **dict.fromkeys(["icmp6", "icmpv6", "icmp-v6"], "ipv6-icmp"),
    **dict.fromkeys(["rtp", "rtcp", "udt"], "udp"),
    "ospfigp": "ospf",
}


def inputs(formula: Formula, optional: bool = True) -> list[str]:
    """Return the columns that a formula reads, with or without the optional ones."""
    if isinstance(formula, str):
        return [formula]
    parameters = inspect.signature(formula).parameters.values()
    return [one.name for one in parameters if optional or one.default is one.empty]


def ways(layout: Layout, name: str) -> tuple[Formula, ...]:
    """Return the formulas that give a common feature, the best first."""
    formulas = layout.common.get(name, name)
    return formulas if isinstance(formulas, tuple) else (formulas,)


def choose_formulas(layout: Layout, columns: Collection[str]) -> dict[str, Formula]:
    """Return a formula for each common feature that these columns can give."""
    chosen: dict[str, Formula] = {}
    for name in ("source_port", *COMMON):
        known = {*columns, *chosen}
        for formula in ways(layout, name):
            if known.issuperset(inputs(formula, optional=False)):
                chosen.setdefault(name, formula)
    return chosen


def evaluate(formula: Formula, columns: Mapping[str, Any]) -> Any:
    """Return a formula's value for each row."""
    if isinstance(formula, str):
        return columns[formula]
    return formula(**{key: columns[key] for key in inputs(formula) if key in columns})


def _rename(values: Any, spell: Callable[[Any], str]) -> pd.Categorical:
    """Spell each distinct value anew; several may get one name."""
    if isinstance(values, pd.Categorical):
        codes, distinct = values.codes, values.categories
    else:
        codes, distinct = pd.factorize(values)
    names = pd.Categorical(pd.array(list(map(spell, distinct)), dtype=str))
    return names.take(codes, allow_fill=True)


def _protocol_name(protocol: Any) -> str:
    name = str(protocol).lower().removesuffix(".0")
    if name.isdecimal():
        return PROTOCOLS.get(int(name), name)
    return _SYNONYMS.get(name, name)


def name_protocols(protocols: Any) -> pd.Categorical:
    """Return protocols, given by number or by name, under IANA's names."""
    return _rename(protocols, _protocol_name)


def common_features(
    formulas: Mapping[str, Formula], columns: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the common features of some rows."""
    found: dict[str, Any] = {}
    for name in COMMON:  # a formula may read the features before it
        found[name] = evaluate(formulas[name], found | dict(columns))
    # Zeek doesn't tell the two versions of ICMP apart.
    protocol = _rename(
        found.pop("protocol"),
        lambda one: _protocol_name(one).replace("ipv6-icmp", "icmp"),
    )
    numbers = {name: np.array(values, np.float64) for name, values in found.items()}
    # Sensors put ICMP's code there, or leave it blank.
    numbers["destination_port"][~protocol.isin(_WITH_PORTS) & protocol.notna()] = 0
    # Packets a little out of order make a duration negative, and so do broken clocks.
    duration = numbers["duration"]
    duration[duration < -1] = np.nan
    duration[duration < 0] = 0
    return {"protocol": protocol, **numbers}
