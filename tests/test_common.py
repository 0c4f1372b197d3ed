"""Checks that every public estimator passes as built by default."""

import inspect

import pytest
from sklearn.base import BaseEstimator
from sklearn.utils import estimator_checks

import sklearn_advnids
from sklearn_advnids.datasets import make_flows

# IncidentDetector alone needs named columns, which the checks don't give.
NAMES = [
    name
    for name, public in inspect.getmembers(sklearn_advnids, inspect.isclass)
    if issubclass(public, BaseEstimator) and name != "IncidentDetector"
]

# The checks fit a few random rows with arbitrary labels, which earns these warnings.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Cannot tell which of the labels",
    "ignore:.*calibration rows",
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore::sklearn.exceptions.SkipTestWarning",
)

TRANSFORMER_CHECKS = [
    estimator_checks.check_get_feature_names_out_error,
    estimator_checks.check_transformer_get_feature_names_out,
    estimator_checks.check_transformer_get_feature_names_out_pandas,
    estimator_checks.check_set_output_transform,
    estimator_checks.check_set_output_transform_pandas,
    estimator_checks.check_global_output_transform_pandas,
    estimator_checks.check_set_output_transform_polars,
    estimator_checks.check_global_set_output_transform_polars,
]


@pytest.fixture(params=NAMES)
def estimator(request):
    return getattr(sklearn_advnids, request.param)()


def test_check_estimator(estimator):
    estimator_checks.check_estimator(estimator)


def test_column_names(estimator):
    estimator_checks.check_dataframe_column_names_consistency(
        type(estimator).__name__, estimator
    )


def test_parameter_validation(estimator):
    estimator_checks.check_param_validation(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("check", TRANSFORMER_CHECKS)
def test_transformer_output(estimator, check):
    if not hasattr(estimator, "transform"):
        pytest.skip("not a transformer")
    check(type(estimator).__name__, estimator)


@pytest.mark.parametrize("name", ["RobustFlowClassifier", "FlowAnomalyDetector"])
def test_no_alerts_get_an_empty_explanation(name):
    flows = make_flows(600, random_state=0)
    detector = getattr(sklearn_advnids, name)().fit(flows.data, flows.target)
    explained = detector.explain(flows.data[:0])
    assert (len(explained), list(explained)) == (0, list(flows.data))
