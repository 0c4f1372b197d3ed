"""The steps that bring saved state from each format to the next.

A step changes a dict in place, fitted or not, in which each part is a dict too. It
describes past releases, so it calls nothing else in the package.

Formats 1 and 2 have no number. The steps to format 2 therefore see both, and tell them
apart by an attribute.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

FORMAT = 3
KIND = "__kind__"  # the key under which a part's dict says what it is

State = dict[str, Any]
Step = Callable[[State], None]

_STEPS: list[tuple[int, tuple[str, ...], Step]] = []


def upgrade(cls: type, state: State, number: int) -> None:
    """Bring the state of an instance of ``cls`` from format ``number`` to today's."""
    package = "sklearn_advnids."  # a user's subclass may have any name
    ours = {c.__name__ for c in cls.__mro__ if c.__module__.startswith(package)}
    for to, names, step in sorted(_STEPS, key=lambda entry: entry[0]):
        if to > number and ours.intersection(names):
            step(state)


def _to(number: int, *classes: str) -> Callable[[Step], None]:
    """Register the step that brings these classes' state to format ``number``."""
    return lambda step: _STEPS.append((number, classes, step))


# adversarial


@_to(2, "ThreatModel")
def _add_limits_and_reasons(state: State) -> None:
    state |= {"fixed": None, "at_least": {}, "reasons": {}} | state


# ensemble


@_to(2, "SoftStackingClassifier")
def _add_input_type(state: State) -> None:
    if "estimators_" in state:
        state.setdefault("_as_array", False)


@_to(2, "RobustFlowClassifier")
def _add_tie_breakers(state: State) -> None:
    if "limits_" in state and "typical_" not in state:
        state["threat_model_"] = state["threat_model"]
        state["learned_missing_"] = np.ones(state["n_features_in_"], dtype=bool)
        state["typical_"], state["_least_threshold"] = None, -np.inf
        state["certified_tie_breaker_"] = state["full_tie_breaker_"] = None


@_to(3, "SoftStackingClassifier")
def _add_passthrough(state: State) -> None:
    state["passthrough"] = False


@_to(3, "RobustFlowClassifier")
def _add_tie_weight(state: State) -> None:
    state["_tie_weight"] = 1e-3


# preprocessing


@_to(2, "FlowPreprocessor")
def _add_typical_rows(state: State) -> None:
    if "columns_" in state and "largest_" not in state:
        n_out = len(state["columns_"])
        state["from_similar_"] = np.zeros(n_out, dtype=bool)
        state["typical_rows_"], state["largest_"] = np.empty((0, n_out)), np.inf


# stream


@_to(2, "MIDASScorer")
def _add_columns_and_clock(state: State) -> None:
    if "sketches_" in state and "columns_" not in state:
        names, width = list(state.get("feature_names_in_", ())), state["n_features_in_"]
        chosen = {role: state[role] for role in ("source", "destination", "time")}
        state["columns_"] = {
            role: names.index(at) if isinstance(at, str) else at % width
            for role, at in chosen.items()
        }
        state["max_silence_"], state["_trusted_end"] = state["horizon_"], state["end_"]
        state["n_set_back_"] = state["_n_skipped"] = state["_late_streak"] = 0


@_to(3, "MIDASScorer")
def _add_rate_and_burst_horizon(state: State) -> None:
    state["false_alarm_rate"] = None
    if "sketches_" in state:
        state["burst_horizon_"] = np.inf


# neural


@_to(3, "BaseNetworkClassifier")
def _add_class_weight(state: State) -> None:
    state["class_weight"] = None
    if state["architecture"] != "fcnn":  # the others took no notice of it
        state["hidden_size"] = "auto"


# ood


@_to(2, "MannWhitneyOODDetector", "NovelAttackDetector")
def _keep_the_rate_in_place_of_the_offset(state: State) -> None:
    if state.pop("offset_", None) is not None:
        state["_calibrated_rate"] = state["alpha"]


@_to(2, "NovelAttackDetector")
def _gather_the_training_rows_in_a_profile(state: State) -> None:
    state.setdefault("min_flows", 5)
    if "reference_" in state:
        old = "reference_ reference_halves_ reference_spacings_ reference_bytes_"
        profile = {KIND: "ood._evidence._format1.Format1Profile", "weights": {}}
        names = zip(("points", "halves", "spacings", "heads"), old.split(), strict=True)
        profile |= {new: state.pop(name) for new, name in names}
        profile |= {k: state.pop(f"{k}_") for k in ("encoder", "strings", "n_learned")}
        state |= {"profile_": profile, "absent_classes_": [], "_coarsened": ()}


@_to(3, "MannWhitneyOODDetector")
def _add_fading(state: State) -> None:
    state |= {"fading": 1.0, "_known": {}}


@_to(3, "LabelledDetector")
def _leave_credentials_in(state: State) -> None:
    if "estimator_" in state:
        state["_masks_credentials"] = False


# What the code of format 2 held as constants, for each kind of part.
_CONSTANTS: dict[str, State] = {
    "flows.FlowIndex": {"n_neighbors": 4},
    "format1.Format1Profile": {"power": 1, "tail_power": 4},
    "labelled_flows.Ambiguity": {"least": 0.15},
    "labelled_flows.Conflict": {"least": 0.5},
    "labelled_flows.LabelledFlowProfile": {"power": 3, "tail_power": 12},
    "payloads.Alphabet": {"rates": [0.7, 1.5, 3], "radius": 0.2},
    "payloads.PayloadProfile": {"power": 1, "tail_power": 4, "centers": None},
    "payloads.Strings": {"added_bytes": 20},
    "payloads.Template": {"head_bytes": 256, "added_cost": 2},
}


@_to(3, "FlowAnomalyDetector", "NovelAttackDetector")
def _move_constants_into_the_profile(state: State) -> None:
    if "profile_" in state:
        _upgrade_part(state["profile_"])


def _upgrade_part(part: State) -> None:
    """Bring a part of a profile to format 3, after the parts that it holds."""
    for value in part.values():
        for inner in value if isinstance(value, list) else [value]:
            if isinstance(inner, dict) and KIND in inner:
                _upgrade_part(inner)
    _, _, family, *_, name = part[KIND].split(".")
    kind = part[KIND] = f"{family[1:]}.{name}"
    part |= _CONSTANTS.get(kind, {})
    if kind == "flows.FlowIndex":
        near = np.full_like(part["shares"], 0.15)
        part["weights"] = np.vstack([part["weights"], near])
    elif kind == "flows.FlowProfile":
        part["weights"] = {"isolation": 1.5, "distance": 2.0, "rarity": 1.5}
        part["weights"] |= {"activity": 2.0, "surplus": 3.0, "unfamiliarity": 2 / 3}
    elif kind == "labelled_flows.LabelledFlowProfile":
        part["evidence"] = [
            {KIND: "labelled_flows.Unlabelled", "name": name}
            for name in ("isolation", "distance", "rarity")
        ] + [*filter(None, map(part.pop, ("conflict", "ambiguity", "mahalanobis")))]
    elif kind == "payloads.PayloadProfile":
        part |= {"rates": [], "radius": 0, "frequency_norm": 1, "least_start": 5}
        for some in [e for e in part["evidence"] if e[KIND] == "payloads.Isolation"]:
            part["centers"] = some.pop("centers")
            part["evidence"].append({KIND: "payloads.Distance"})
