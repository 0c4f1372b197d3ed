"""Readers for flow tables and captures, a downloader, and synthetic traffic."""

from sklearn_advnids.datasets._make_flows import make_flows
from sklearn_advnids.datasets._make_payloads import make_payloads

__all__ = ["make_flows", "make_payloads"]
