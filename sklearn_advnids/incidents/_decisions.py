"""An analyst's decisions, and the flows that they match."""

import re
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from sklearn_advnids._table._columns import is_frame
from sklearn_advnids.incidents._flows import Flows, Hosts, check_networks
from sklearn_advnids.incidents._groups import Array
from sklearn_advnids.incidents._measures import KINDS

_ENDS = ("source", "destination")
_FIELDS = (*_ENDS, "protocol", "destination_port", "kind")
_KIND_NAMES = [kind.name for kind in KINDS]


class Decisions:
    """The flows that decisions match, marked for each kind that they give, or None."""

    def __init__(
        self, accepted: Any, confirmed: Any, flows: Flows, hosts: Hosts
    ) -> None:
        self.accepted: dict[int | None, Array] = {}
        self.confirmed: dict[int | None, Array] = {}
        # Those of confirmed decisions that are so narrow that every match is meant.
        self.named: dict[int | None, Array] = {}
        # Those of accepted rows of the table that have many destinations.
        self.accepted_if_many: dict[int | None, Array] = {}
        self.is_confirmed = np.zeros(len(flows), bool)
        for parameter, given in ("accepted", accepted), ("confirmed", confirmed):
            for row in _rows_of(given):
                decision = _read(row, parameter)
                rows, kind = _matches(decision, flows, hosts), decision.get("kind")
                marks = [getattr(self, parameter)]
                if parameter == "confirmed":
                    self.is_confirmed[rows] = True
                    if "destination" in decision and ("source" in decision or not kind):
                        marks.append(self.named)
                elif "n_peers" in row and "destination" not in decision:
                    marks = [self.accepted_if_many]
                for by_kind in marks:
                    number = kind and _KIND_NAMES.index(kind)
                    by_kind.setdefault(number, np.zeros(len(flows), bool))[rows] = True


def _rows_of(given: Any) -> Any:
    if isinstance(given, pd.DataFrame):
        return given.to_dict("records")
    if is_frame(given):
        return nw.from_native(given).rows(named=True)
    return [given] if isinstance(given, Mapping | pd.Series) else given or ()


def _read(row: Any, parameter: str) -> dict[str, str]:
    """Return the fields that a decision gives, as text."""
    if not isinstance(row, Mapping | pd.Series):
        raise ValueError(
            f"{parameter} must hold dicts or rows of a table, not {row!r}."
        )
    texts = {k: str(row[k]).strip().lower() for k in _FIELDS if pd.notna(row.get(k))}
    given, fault = {name: text for name, text in texts.items() if text}, None
    unknown = set(row.keys()) - {*_FIELDS, "note"}
    if unknown and not unknown & {"id", "score", "reason"}:  # as rows of the table have
        fault = f"has the fields {sorted(unknown)}, but may have {[*_FIELDS, 'note']}"
    elif not given.keys() & _ENDS:
        fault = "needs a source or a destination"
    elif given.get("kind", "scan") not in _KIND_NAMES:
        fault = f"has an unknown kind; the kinds are {_KIND_NAMES}"
    elif not given.get("destination_port", "0").removesuffix(".0").isdecimal():
        fault = "needs a number as its destination_port"
    if fault:
        raise ValueError(f"The decision {given} in {parameter} {fault}.")
    return given


def _matches(decision: dict[str, str], flows: Flows, hosts: Hosts) -> Array:
    """Return the rows that have the addresses and service of a decision."""
    rows = np.arange(len(flows))
    for end in decision.keys() & _ENDS:
        text = decision[end]
        if re.search(r"[/*,]|^\d+\.[\d.-]*$", text):  # meant as an address, not a name
            check_networks([text], "a decision")
        rows = rows[hosts.within([text])[getattr(flows, end)[rows]]]
    if "protocol" in decision:
        rows = rows[(flows.protocols == decision["protocol"])[flows.protocol[rows]]]
    if "destination_port" in decision:
        rows = rows[flows.port[rows] == float(decision["destination_port"])]
    return rows
