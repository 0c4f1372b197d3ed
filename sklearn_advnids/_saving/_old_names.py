"""The modules that saved models name, but that no longer exist.

Each gets a stub. A public class in it resolves to today's class, and a private one to
a bare :class:`Part`, which reaches the upgrades as a dict of kind ``module.Class``.
"""

import sys
from functools import partial
from types import ModuleType

import sklearn_advnids
from sklearn_advnids._saving._state import Part

_CLASSES: dict[str, str] = {
    "adversarial._feature_mean": "FeatureMeanPerturber",
    "adversarial._lda_fgsm": "LDAFGSMPerturber",
}


def _find(module: str, name: str) -> type:
    if name not in _CLASSES[module].split():
        raise AttributeError(name)
    if name in sklearn_advnids.__all__:
        return getattr(sklearn_advnids, name)
    return type(name, (Part,), {}, saved_as=f"{module}.{name}")


# An estimator's own class is loaded before its parts, and that imports this module.
for _module in _CLASSES:
    _stub = ModuleType(f"sklearn_advnids.{_module}")
    vars(_stub)["__getattr__"] = partial(_find, _module)
    sys.modules[_stub.__name__] = _stub
