"""The private parts of scikit-learn that the package uses, imported in one place."""

# ruff: noqa: F401

from typing import Any

from sklearn.base import _fit_context
from sklearn.metrics._scorer import _Scorer
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    StrOptions,
    validate_parameter_constraints,
    validate_params,
)
from sklearn.utils._repr_html.estimator import _VisualBlock
from sklearn.utils._set_output import _wrap_data_with_container as wrap_output
from sklearn.utils.validation import _check_feature_names_in as input_names
from sklearn.utils.validation import _check_sample_weight as check_weights


def checks_arguments(**constraints: list[Any]) -> Any:
    """Return a decorator that checks a function's arguments, as ``fit`` does."""
    return validate_params(constraints, prefer_skip_nested_validation=True)
