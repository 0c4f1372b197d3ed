"""Threat models, perturbers, evasion search and adversarial training."""

from sklearn_advnids.adversarial._feature_mean import FeatureMeanPerturber
from sklearn_advnids.adversarial._lda_fgsm import LDAFGSMPerturber
from sklearn_advnids.adversarial._threat_model import ThreatModel

__all__ = ["FeatureMeanPerturber", "LDAFGSMPerturber", "ThreatModel"]
