"""Scores, context and incidents for streams of network flows."""

from sklearn_advnids.stream._context import HostContext
from sklearn_advnids.stream._incidents import group_alerts
from sklearn_advnids.stream._midas import MIDASScorer

__all__ = ["HostContext", "MIDASScorer", "group_alerts"]
