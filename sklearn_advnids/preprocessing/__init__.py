"""Turn flow tables and payloads into features."""

from sklearn_advnids.preprocessing._flow import FlowPreprocessor
from sklearn_advnids.preprocessing._payload import PayloadVectorizer

__all__ = ["FlowPreprocessor", "PayloadVectorizer"]
