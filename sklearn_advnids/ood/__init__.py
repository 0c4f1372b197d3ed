"""Detectors of attacks that a classifier was never trained on."""

from sklearn_advnids.ood._mann_whitney import MannWhitneyOODDetector

__all__ = ["MannWhitneyOODDetector"]
