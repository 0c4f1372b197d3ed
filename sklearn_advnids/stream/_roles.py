"""Find the columns that hold a flow's ends, its time, its port and its reply."""

import re
from ipaddress import ip_address
from typing import Any

import numpy as np

from sklearn_advnids._table._columns import column_index, find_columns, plain_name

EDGE_ROLES = ("source", "destination", "time")

# The readers' own name comes first. Letter case and punctuation don't count.
_NAMES = {
    "source": "source src source_ip src_ip src_addr id.orig_h ipv4_src_addr",
    "destination": """
        destination dst destination_ip dst_ip dest_ip dst_addr id.resp_h ipv4_dst_addr
    """,
    "time": "time timestamp ts stime start_time",
    "port": """
        destination_port dst_port dest_port dport dsport resp_p id.resp_p l4_dst_port
    """,
    "reply": """
        destination_packets resp_pkts pkts_toclient dpkts out_pkts dst2src_packets
        total_backward_packets total_bwd_packets tot_bwd_pkts
        destination_bytes resp_ip_bytes bytes_toclient dbytes out_bytes dst_bytes
    """,
}
_EDGE_POSITIONS = {"source": 0, "destination": 1, "time": -1}
_MEASUREMENT = re.compile(
    "port|origp|respp|proto|service|state|bytes|pkts|packets|^dur|duration"
)
_WIDEST_EDGE_LIST = 16  # columns


def find_roles(
    estimator: Any, roles: tuple[str, ...], table: Any = None
) -> dict[str, int]:
    """Return the position of each role's column in the table being fitted.

    The estimator's parameter of the same name chooses it. With None it is found by
    its name. Failing that the ends and the time go by position, and others are left
    out. A position is refused if the names, or an array's IP addresses, belie it.
    """
    names = list(getattr(estimator, "feature_names_in_", ()))
    found = {}
    for role in roles:
        if (chosen := getattr(estimator, role)) is not None:
            found[role] = column_index(estimator, chosen, role)
        elif named := [
            at for name in _NAMES[role].split() for at in find_columns(names, name)
        ]:
            found[role] = named[0]
    guessed = {
        role: column_index(estimator, position, role)
        for role, position in _EDGE_POSITIONS.items()
        if role not in found
    }
    first_row = table[0] if isinstance(table, np.ndarray) else ()
    addresses = [at for at, cell in enumerate(first_row) if _is_ip_address(cell)]
    for role, at in guessed.items():
        if (
            estimator.n_features_in_ > _WIDEST_EDGE_LIST
            or at in found.values()
            or (names and _MEASUREMENT.search(plain_name(names[at])))
            or (role != "time" and len(addresses) > 1 and at not in addresses)
        ):
            raise ValueError(
                f"X is not a table of edges: it has no column named {role!r}. Pass "
                "flows.edges or flows.data.join(flows.edges), name the columns source, "
                "destination and time, or choose them with the transformer's source=, "
                "destination= and time=."
            )
    return found | guessed


def _is_ip_address(cell: Any) -> bool:
    try:
        return isinstance(cell, str) and bool(ip_address(cell))
    except ValueError:
        return False
