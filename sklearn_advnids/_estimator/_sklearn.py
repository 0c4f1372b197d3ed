"""The private parts of scikit-learn that the package uses, imported in one place."""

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
from sklearn.utils._set_output import _wrap_data_with_container
from sklearn.utils.validation import _check_feature_names_in, _check_sample_weight

__all__ = [
    "HasMethods",
    "Interval",
    "StrOptions",
    "_Scorer",
    "_VisualBlock",
    "_check_feature_names_in",
    "_check_sample_weight",
    "_fit_context",
    "_openmp_effective_n_threads",
    "_wrap_data_with_container",
    "validate_parameter_constraints",
    "validate_params",
]
