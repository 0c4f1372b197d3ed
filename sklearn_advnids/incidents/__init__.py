"""Find the incidents in a network's flows, without labels."""

from sklearn_advnids.incidents._detector import IncidentDetector

__all__ = ["IncidentDetector"]
