"""Evaluate detectors under evasion and against attacks they have not seen."""

from sklearn_advnids.model_selection._evaluation import (
    evaluate_robustness,
    leave_one_attack_out,
)
from sklearn_advnids.model_selection._split import (
    DuplicateAwareSplit,
    LeaveOneAttackOut,
)

__all__ = [
    "DuplicateAwareSplit",
    "LeaveOneAttackOut",
    "evaluate_robustness",
    "leave_one_attack_out",
]
