"""Defaults that can be tuned, and classifiers that take only the labels 0 to k - 1."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_advnids import (
    AdversarialTrainingClassifier,
    LDAFGSMPerturber,
    RobustFlowClassifier,
    SoftStackingClassifier,
    ThreatModel,
)
from sklearn_advnids._estimator._defaults import TunableDefaults
from sklearn_advnids._estimator._wrappers import fit_classifier

CODES = np.arange(300) % 3
X = np.random.default_rng(0).normal(size=(300, 3)) + 4 * np.eye(3)[CODES]
LABELS = [np.array(["Normal", "DoS", "Worm"])[CODES], np.array([0, 2, 5])[CODES]]


class Strict(GaussianNB):
    """Refuses labels as XGBoost does."""

    def fit(self, X, y, sample_weight=None):
        if np.unique(y).tolist() != list(range(len(set(y)))):
            raise ValueError("Invalid classes inferred from unique values of `y`.")
        return super().fit(X, y, sample_weight)


class Holder(TunableDefaults):
    def __init__(self, estimator=None):
        self.estimator = estimator

    def _defaults(self):
        return {"estimator": LogisticRegression()}


def test_a_tuned_default_survives_clone_and_stays_its_own():
    first = Holder().set_params(estimator__max_iter=3).set_params(estimator__tol=0.5)
    second = clone(first).set_params(estimator__max_iter=4)
    assert first.estimator is None
    for holder, n in [(first, 3), (second, 4), (Holder(), 100)]:
        assert holder.get_params()["estimator__max_iter"] == n
        assert holder._given_or_default("estimator").max_iter == n
    assert second.get_params()["estimator__tol"] == 0.5


def test_replacing_a_default_forgets_its_tuning():
    holder = Holder().set_params(estimator__max_iter=3)
    holder.set_params(estimator=GaussianNB(), estimator__var_smoothing=0.1)
    assert holder.estimator.var_smoothing == 0.1
    holder.set_params(estimator=None)
    assert holder.get_params()["estimator__max_iter"] == 100


def test_a_misspelt_parameter_of_a_default_raises_at_once():
    with pytest.raises(ValueError, match="Invalid parameter 'c'"):
        Holder().set_params(estimator__c=3)


@pytest.mark.parametrize("y", LABELS, ids=["text", "a gap"])
def test_only_the_last_step_gets_numbered_labels(y):
    steps = LDAFGSMPerturber(random_state=0), StandardScaler()
    model = fit_classifier(make_pipeline(*steps, Strict()), X, y)
    expected = make_pipeline(*steps, GaussianNB()).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X))
    assert not hasattr(model, "decision_function")


def test_weights_for_other_labels_are_not_read_as_positions():
    model = LogisticRegression(class_weight={0: 1, 1: 2, 2: 3})
    with pytest.raises(ValueError, match=r"not in class_weight|invalid literal"):
        fit_classifier(model, X, LABELS[0])


@pytest.mark.parametrize("y", LABELS, ids=["text", "a gap"])
@pytest.mark.parametrize(
    "build",
    [
        lambda model: SoftStackingClassifier([("a", model)], model, cv=2),
        lambda model: SoftStackingClassifier([("a", model)], voting="hard"),
        lambda model: RobustFlowClassifier(model),
        lambda model: AdversarialTrainingClassifier(model),
        lambda model: AdversarialTrainingClassifier(
            model, n_rounds=1, threat_model=ThreatModel(free=[1])
        ),
    ],
)
def test_every_wrapper_takes_a_strict_classifier(build, y):
    strict, lenient = (
        build(model).set_params(random_state=0).fit(X, y)
        for model in (Strict(), GaussianNB())
    )
    np.testing.assert_array_equal(strict.predict(X), lenient.predict(X))
    np.testing.assert_allclose(strict.predict_proba(X), lenient.predict_proba(X))


def test_the_defaults_of_the_hardened_classifiers_can_be_tuned():
    robust = RobustFlowClassifier().set_params(estimator__n_rounds=3)
    assert clone(robust).fit(X, CODES).full_estimator_.model_.count("Tree=") == 3
    hardened = AdversarialTrainingClassifier(threat_model=ThreatModel(free=[1]))
    hardened.set_params(
        estimator__randomforestclassifier__n_estimators=2, perturbers__n_queries=1
    )
    hardened = clone(hardened).fit(X, CODES)
    assert len(hardened.estimator_[-1]) == 2
    assert hardened.n_copies_ == 0  # one query only looks at the row
