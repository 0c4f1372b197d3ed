"""Tune a sub-estimator that was left at None, without spelling it out."""

from typing import Any, Self

from sklearn.base import BaseEstimator, clone


class TunableDefaults(BaseEstimator):
    """Lets ``estimator__depth`` reach the default that ``estimator=None`` stands for.

    The parameter itself stays None, since a default may depend on other parameters or
    on the data. What was set waits in ``_default_params``, which ``clone`` keeps.
    """

    _default_params: dict[str, dict[str, Any]]

    def _defaults(self) -> dict[str, Any]:
        """Return a new default for each parameter that has one."""
        raise NotImplementedError

    def _given_or_default(self, name: str, default: Any = None) -> Any:
        """Return a parameter or, for None, its tuned default or this ``default``."""
        if (given := getattr(self, name)) is not None:
            return given
        default = self._defaults()[name] if default is None else default
        return default.set_params(**getattr(self, "_default_params", {}).get(name, {}))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include those of sub-estimators, the default ones too.

        Returns
        -------
        params : dict
            Values by name.
        """
        params = super().get_params(deep)
        for name in self._defaults() if deep else ():
            if params[name] is None:
                nested = self._given_or_default(name).get_params()
                params |= {f"{name}__{key}": value for key, value in nested.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, including those of a sub-estimator left at its default.

        Parameters
        ----------
        **params : dict
            Values by name.

        Returns
        -------
        self : object
            This estimator.
        """
        own = params.keys() & self.get_params(deep=False).keys()
        self.__dict__.update({name: params.pop(name) for name in own})
        tuned = vars(self).get("_default_params", {})
        for name in own & tuned.keys():
            del tuned[name]
        for name, default in self._defaults().items():
            keys = [key for key in params if key.startswith(f"{name}__")]
            if keys and getattr(self, name) is None:
                new = {key.partition("__")[2]: params.pop(key) for key in keys}
                nested = tuned.get(name, {}) | new
                default.set_params(**nested)  # an unknown name raises here
                self._default_params = tuned = tuned | {name: nested}
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        copy = super().__sklearn_clone__()
        if hasattr(self, "_default_params"):
            copy._default_params = clone(self._default_params, safe=False)
        return copy
