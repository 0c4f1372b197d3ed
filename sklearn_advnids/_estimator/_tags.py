"""The tags by which estimators say what tables they take."""

from typing import Any

from sklearn.utils import Tags, get_tags


class FlowTableMixin:
    """Declares that an estimator takes text and missing values."""

    def __sklearn_tags__(self) -> Tags:
        return with_input_of(None, super().__sklearn_tags__())  # type: ignore[misc]


def with_input_of(estimator: Any, tags: Tags) -> Tags:
    """Allow what a wrapped ``estimator`` does. None stands for any flow table."""
    is_default, allowed = estimator is None, tags.input_tags
    allowed.string = is_default
    allowed.allow_nan = is_default or get_tags(estimator).input_tags.allow_nan
    return tags
