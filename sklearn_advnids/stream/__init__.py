"""Anomaly scores for streams of network edges."""

from sklearn_advnids.stream._midas import MIDASScorer

__all__ = ["MIDASScorer"]
