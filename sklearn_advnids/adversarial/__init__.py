"""Threat models, perturbers, evasion search and adversarial training."""

from sklearn_advnids.adversarial._perturbers import (
    FeatureMeanPerturber,
    LDAFGSMPerturber,
)
from sklearn_advnids.adversarial._search import EvasionSearch
from sklearn_advnids.adversarial._threat_model import ThreatModel
from sklearn_advnids.adversarial._training import AdversarialTrainingClassifier

__all__ = [
    "AdversarialTrainingClassifier",
    "EvasionSearch",
    "FeatureMeanPerturber",
    "LDAFGSMPerturber",
    "ThreatModel",
]
