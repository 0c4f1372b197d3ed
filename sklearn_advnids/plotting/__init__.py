"""Displays of evaluation results. They need matplotlib, which loads on first use."""

from sklearn_advnids.plotting._robustness import RobustnessDisplay

__all__ = ["RobustnessDisplay"]
