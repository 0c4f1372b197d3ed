"""The metrics of Wong et al., section 3.5, and scorers built on them."""

from sklearn_advnids.metrics._certainty import (
    certainty,
    certainty_score,
    competence_score,
)
from sklearn_advnids.metrics._detection import (
    binary_accuracy,
    binary_f1,
    detection_rate,
    false_alarm_rate,
    false_omission_rate,
    misclassified_positive_rate,
    nids_report,
)
from sklearn_advnids.metrics._scorers import detection_scorer, nids_scorers

__all__ = [
    "binary_accuracy",
    "binary_f1",
    "certainty",
    "certainty_score",
    "competence_score",
    "detection_rate",
    "detection_scorer",
    "false_alarm_rate",
    "false_omission_rate",
    "misclassified_positive_rate",
    "nids_report",
    "nids_scorers",
]
