"""Displays of evaluation results. They need matplotlib, which loads on first use."""

from sklearn_advnids.plotting._certainty import CertaintyDisplay
from sklearn_advnids.plotting._evaluation import NoveltyDisplay, RobustnessDisplay
from sklearn_advnids.plotting._incidents import IncidentDisplay
from sklearn_advnids.plotting._timeline import TimelineDisplay

__all__ = [
    "CertaintyDisplay",
    "IncidentDisplay",
    "NoveltyDisplay",
    "RobustnessDisplay",
    "TimelineDisplay",
]
