"""What every ``fit`` does around its own work."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from sklearn_advnids._estimator._sklearn import _fit_context
from sklearn_advnids._threads import survive_forks

Method = TypeVar("Method", bound=Callable[..., Any])


def fit_method(method: Method) -> Method:
    """Validate the parameters first, and undo a fit that fails or is interrupted.

    The estimator's attributes are put back as they were, so it is either unfitted or
    still the model of its last complete fit. Arrays changed in place are not restored.
    """
    validated = _fit_context(prefer_skip_nested_validation=False)(method)

    @wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        survive_forks()
        before = vars(self).copy()
        try:
            return validated(self, *args, **kwargs)
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise

    return cast(Method, wrapper)


def draw_seed(random_state: Any) -> int:
    """Return an integer seed. None takes fresh entropy, not the global generator."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31 - 1))
    return int(check_random_state(random_state).randint(2**31 - 1))


def configured_clone(estimator: Any, rng: np.random.Generator, benign: Any) -> Any:
    """Clone an estimator, filling in each unset ``random_state`` and benign label."""
    estimator = clone(estimator)
    updates = {}
    for key, value in sorted(estimator.get_params().items()):
        name = key.rpartition("__")[2]
        if value is None and name == "random_state":
            updates[key] = int(rng.integers(2**31))
        elif value is None and name == "benign_label" and benign is not None:
            updates[key] = benign
    return estimator.set_params(**updates) if updates else estimator
