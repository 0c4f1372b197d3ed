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
    "ood._evidence._clusters": "Centers",
    "ood._evidence._flows._activity": "Activity Surplus Unfamiliarity",
    "ood._evidence._flows._columns": "HostMeasure Magnitude Nominal",
    "ood._evidence._flows._encoder": "FlowEncoder",
    "ood._evidence._flows._index": "FlowIndex",
    "ood._evidence._flows._isolation": "Isolation",
    "ood._evidence._flows._profile": "FlowProfile",
    "ood._evidence._flows._rarity": "Rarity",
    "ood._evidence._flows._remoteness": "Remoteness",
    "ood._evidence._format1": "Format1Profile",
    "ood._evidence._labelled_flows._ambiguity": "Ambiguity",
    "ood._evidence._labelled_flows._conflict": "Conflict",
    "ood._evidence._labelled_flows._mahalanobis": "Mahalanobis",
    "ood._evidence._labelled_flows._profile": "LabelledFlowProfile",
    "ood._evidence._payloads._alphabet": "Alphabet",
    "ood._evidence._payloads._isolation": "BroadIsolation Isolation",
    "ood._evidence._payloads._profile": "PayloadProfile",
    "ood._evidence._payloads._strings": "Strings",
    "ood._evidence._payloads._template": "Template",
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
