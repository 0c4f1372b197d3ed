"""The modules that saved models name, but that no longer exist.

Each gets a stub. A public class in it resolves to today's class, and a private one to
a bare :class:`Part`, which reaches the upgrades as a dict of kind ``module.Class``.
"""

import sys
from functools import partial
from types import ModuleType

import sklearn_advnids
from sklearn_advnids._saving._state import Part

# The private modules of each package, without their leading underscore.
_MODULES = {
    "adversarial": "feature_mean lda_fgsm",
    "ood._evidence": "clusters format1",
    "ood._evidence._flows": """
        activity columns encoder index isolation profile rarity remoteness
    """,
    "ood._evidence._labelled_flows": "ambiguity conflict mahalanobis profile",
    "ood._evidence._payloads": "alphabet isolation profile strings template",
}


def _find(module: str, name: str) -> type:
    if not name[:1].isupper():
        raise AttributeError(name)
    if hasattr(sklearn_advnids, name):
        return getattr(sklearn_advnids, name)
    return type(name, (Part,), {}, saved_as=f"{module}.{name}")


# An estimator's own class is loaded before its parts, and that imports this module.
for _package, _names in _MODULES.items():
    for _module in (f"{_package}._{name}" for name in _names.split()):
        _stub = ModuleType(f"sklearn_advnids.{_module}")
        vars(_stub)["__getattr__"] = partial(_find, _module)
        sys.modules[_stub.__name__] = _stub
