"""Flow classifiers that join several models."""

from sklearn_advnids._estimator._wrappers import EncodedLabelClassifier
from sklearn_advnids.ensemble._robust import RobustFlowClassifier
from sklearn_advnids.ensemble._stacking import SoftStackingClassifier

__all__ = ["EncodedLabelClassifier", "RobustFlowClassifier", "SoftStackingClassifier"]
