"""Readers for flow tables and captures, a downloader, and synthetic traffic."""

from sklearn_advnids.datasets._fetch import fetch_unsw_nb15
from sklearn_advnids.datasets._label_payloads import label_flows, label_payloads
from sklearn_advnids.datasets._layout import Layout
from sklearn_advnids.datasets._read_flows import iter_flows, read_flows
from sklearn_advnids.datasets._read_payloads import iter_payloads, read_payloads
from sklearn_advnids.datasets._synthetic._flows import make_flows
from sklearn_advnids.datasets._synthetic._network import make_network_log
from sklearn_advnids.datasets._synthetic._payloads import make_payloads

__all__ = [
    "Layout",
    "fetch_unsw_nb15",
    "iter_flows",
    "iter_payloads",
    "label_flows",
    "label_payloads",
    "make_flows",
    "make_network_log",
    "make_payloads",
    "read_flows",
    "read_payloads",
]
