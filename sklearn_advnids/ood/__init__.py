"""Detectors of attacks that a classifier was never trained on."""

from sklearn_advnids.ood._analysis import certainty_outcomes, certainty_tests
from sklearn_advnids.ood._anomaly import FlowAnomalyDetector
from sklearn_advnids.ood._mann_whitney import MannWhitneyOODDetector
from sklearn_advnids.ood._novel import NovelAttackDetector

__all__ = [
    "FlowAnomalyDetector",
    "MannWhitneyOODDetector",
    "NovelAttackDetector",
    "certainty_outcomes",
    "certainty_tests",
]
