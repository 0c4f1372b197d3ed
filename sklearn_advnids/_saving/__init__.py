"""How estimators are saved, and how those of earlier releases are opened."""

from sklearn_advnids._saving import _old_names  # noqa: F401
from sklearn_advnids._saving._state import Part, SavedState

__all__ = ["Part", "SavedState"]
