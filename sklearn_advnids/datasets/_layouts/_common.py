"""The common features, which have one meaning whatever the sensor."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_advnids.datasets._layout import COMMON, Formula, Layout
from sklearn_advnids.datasets._tables._parts import Columns, Text, to_categorical
from sklearn_advnids.datasets._tables._values import PROTOCOLS

_WITH_PORTS = ("tcp", "udp", "sctp", "dccp", "udplite")
_OTHERS = "|".join({*PROTOCOLS.values(), r"\d+", "r?arp"} - {*_WITH_PORTS})
WITHOUT_PORTS = f"^({_OTHERS})$"
# Sensors that name an application, or spell a protocol their own way.
_SYNONYMS = {
    **dict.fromkeys(["icmp6", "icmpv6", "icmp-v6"], "ipv6-icmp"),
    **dict.fromkeys(["rtp", "rtcp", "udt"], "udp"),
    **{"ospfigp": "ospf", "rte6": "43", "frag6": "44", "nohe6": "59", "opts6": "60"},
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


def choose_formulas(
    layout: Layout, names: Iterable[str], columns: Collection[str]
) -> dict[str, Formula]:
    """Return a formula for each of ``names`` that these columns can give."""
    chosen: dict[str, Formula] = {}
    for name in names:
        known = {*columns, *chosen}  # a formula may read the features before it
        for formula in ways(layout, name):
            if known.issuperset(inputs(formula, optional=False)):
                chosen.setdefault(name, formula)
    return chosen


def evaluate(formula: Formula, columns: Mapping[str, Any]) -> Any:
    """Return a formula's value for each row."""
    if isinstance(formula, str):
        return columns[formula]
    given = {key: columns[key] for key in inputs(formula) if key in columns}
    texts = [key for key in given if isinstance(given[key], Text)]
    return formula(**given | {key: to_categorical(given[key]) for key in texts})


def rename(values: Any, spell: Callable[[Any], str]) -> Text:
    """Spell each distinct value anew; several may get one name."""
    if isinstance(values, Text):
        codes, distinct = values.codes, values.names.to_pylist()
    else:
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
    names = [None if pd.isna(one) else spell(one) for one in distinct]
    return Text(pa.array(names, pa.string()), codes)


def protocol_name(protocol: Any) -> str:
    """Return IANA's name for a protocol such as ``6``, ``tcp6`` or ``TCP (6)``."""
    name = str(protocol).lower().removesuffix(".0")
    if number := re.search(r"^\d+(?= ?\(|$)|(?<=\()\d+(?=\))", name):
        return PROTOCOLS.get(int(number[0]), number[0])
    name = re.sub(r"^(tcp|udp|sctp)[-_ ]?v?[46]$", r"\1", name)
    return _SYNONYMS.get(name, name)


def common_features(flows: Columns) -> Columns:
    """Return the common features, with the marks that sensors differ in made alike."""
    # Zeek doesn't tell the two versions of ICMP apart.
    protocol = rename(flows["protocol"], lambda one: one.replace("ipv6-icmp", "icmp"))
    numbers = {name: np.array(flows[name], np.float64) for name in COMMON[1:]}
    # Sensors put ICMP's code there, or leave it blank.
    ports = numbers["destination_port"]
    ports[np.isnan(ports) & ~protocol.holds(*_WITH_PORTS, None)] = 0
    ports[protocol.matches(WITHOUT_PORTS)] = 0
    # Packets a little out of order make a duration negative, and so do broken clocks.
    duration = numbers["duration"]
    duration[duration < -1] = np.nan
    duration[duration < 0] = 0
    return {"protocol": protocol, **numbers}
