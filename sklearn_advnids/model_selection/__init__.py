"""Evaluate detectors under evasion and against attacks they have not seen."""

from sklearn_advnids.model_selection._leave_one_out import (
    LeaveOneAttackOut,
    leave_one_attack_out,
)
from sklearn_advnids.model_selection._robustness import evaluate_robustness
from sklearn_advnids.model_selection._split import DuplicateAwareSplit

__all__ = [
    "DuplicateAwareSplit",
    "LeaveOneAttackOut",
    "evaluate_robustness",
    "leave_one_attack_out",
]
