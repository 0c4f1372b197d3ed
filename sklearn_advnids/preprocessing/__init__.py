"""Turn flow tables and payloads into features."""

from sklearn_advnids.preprocessing._flow import FlowPreprocessor

__all__ = ["FlowPreprocessor"]
