"""Check the tables that estimators are given, and leave their types as they are."""

from typing import Any

import numpy as np
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_advnids._estimator._labels import check_labelled
from sklearn_advnids._table._columns import column_names, is_frame


def check_table(X: Any) -> Any:
    """Return ``X`` as a frame or a 2-D array, with at least one cell."""
    if not is_frame(X):
        if type(X) is np.ndarray and X.dtype.kind in "iuf" and X.ndim == 2 and X.size:
            return X
        array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
        # numpy makes text of the numbers in a mixed list.
        return np.array(X, dtype=object) if array.dtype.kind == "U" else array
    if 0 in X.shape:
        raise ValueError(f"X has shape {X.shape}; at least one cell is needed.")
    return X


def _as_fitted(estimator: Any, X: Any) -> Any:
    """Keep a frame only for an estimator that knows its columns by name."""
    return X if hasattr(estimator, "feature_names_in_") else np.asarray(X)


def is_empty(X: Any) -> bool:
    """Tell whether a table has no rows."""
    return X == [] if isinstance(X, list) else getattr(X, "shape", ())[:1] == (0,)


def check_fit_input(estimator: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """Check a table and its labels, and record the table's columns."""
    X = check_table(X)
    validate_data(estimator, X, y, skip_check_array=True)
    if y is not None:
        y = column_or_1d(y, warn=True)
        check_consistent_length(X, y)
        check_labelled(y)
        if y.dtype.kind == "f" and np.isinf(y).any():
            raise ValueError("y contains infinity.")
    return _as_fitted(estimator, X), y


def check_predict_input(estimator: Any, X: Any, may_be_empty: bool = False) -> Any:
    """Check that a table has the columns that ``estimator`` was fitted on.

    ``may_be_empty`` is for the methods that users call on a selection of alerts.
    """
    if not hasattr(estimator, "n_features_in_"):
        check_is_fitted(estimator)
    if may_be_empty and is_empty(X):
        return np.empty((0, estimator.n_features_in_))
    X = check_table(X)
    fitted = getattr(estimator, "feature_names_in_", None)
    names = None if fitted is None else fitted.tolist()
    # validate_data takes longer than scoring a row, so it only explains mismatches.
    if column_names(X) != names or X.shape[1] != estimator.n_features_in_:
        validate_data(estimator, X, reset=False, skip_check_array=True)
    return _as_fitted(estimator, X)
