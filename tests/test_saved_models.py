"""Fitted estimators survive saving, and those saved by earlier releases still open."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path
from zipfile import ZipFile

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
import skops.io
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.fixes import parse_version
from sklearn.utils.validation import check_is_fitted

import sklearn_advnids as nids
from sklearn_advnids._saving import SavedState
from tests.saved.write import MODELS, answers, fitted, inputs, seeded

FOLDER = Path(__file__).parent / "saved"
SAVED = [path for path in sorted(FOLDER.glob("*/*.skops")) if path.stem != "unfitted"]
# The earliest fixtures have the answers of these methods, joined in expected.npz.
JOINED = ("transform", "predict_proba", "score_samples", "certified", "score_stream")

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning",
    "ignore:Nothing is certified",
)


def assert_same(found, expected, rtol):
    assert expected
    for method, answer in expected.items():
        if answer.dtype.kind == "U":
            np.testing.assert_array_equal(found[method], answer, method)
        else:
            np.testing.assert_allclose(
                found[method], answer, rtol, 1e-9, err_msg=method
            )


def load_without_running_code(path):
    unknown = skops.io.get_untrusted_types(file=path)
    allowed = ("sklearn_advnids.", "sklearn.", "numpy.")
    assert [name for name in unknown if not name.startswith(allowed)] == []
    return skops.io.load(path, trusted=unknown)


def both_copies(path):
    return load_without_running_code(path), joblib.load(path.with_suffix(".joblib"))


def assert_has_every_parameter(model):
    for part in (model, *model.get_params().values()):
        if isinstance(part, BaseEstimator):
            assert set(part.get_params(deep=False)) <= set(vars(part))


def skip_what_scikit_learn_cannot_open(path, writer):
    ours, theirs = (
        parse_version(str(v)).release for v in (sklearn.__version__, writer)
    )
    if ours < theirs:
        pytest.skip(f"saved with a later scikit-learn, {writer}")
    # The constructor of its trees changes, as in 1.10, and fails before our code runs.
    with ZipFile(path) as archive:
        if ours[:2] != theirs[:2] and b"sklearn.tree" in archive.read("schema.json"):
            pytest.skip(f"holds a decision tree of scikit-learn {writer}")


def test_every_estimator_is_covered():
    public = (getattr(nids, name) for name in nids.__all__)
    assert {c.__name__ for c in public if hasattr(c, "fit")} <= set(MODELS)


@pytest.mark.parametrize("name", MODELS)
def test_saved_state_is_plain_and_whole(name, tmp_path):
    model, X, expected = fitted(name)
    skops.io.dump(model, path := tmp_path / "model.skops")
    for copy in (load_without_running_code(path), deepcopy(model)):
        assert_same(answers(copy, X), expected, 1e-12)
    named = skops.io.get_untrusted_types(file=path)
    ours = {some.rpartition(".")[2] for some in named if "sklearn_advnids" in some}
    assert name.partition("-")[0] in ours
    assert ours <= set(nids.__all__)
    assert all(issubclass(getattr(nids, public), SavedState) for public in ours)


def test_joblib_into_a_new_process(tmp_path):
    joblib.dump([fitted(name) for name in MODELS], tmp_path / "models")
    program = """
import sys, joblib
cases = joblib.load(sys.argv[1], mmap_mode="r")
assert not {"torch", "numba", "lightgbm"} & set(sys.modules)
from tests.test_saved_models import answers, assert_same
for model, X, expected in cases:
    assert_same(answers(model, X), expected, 1e-12)
"""
    command = [sys.executable, "-c", program, tmp_path / "models"]
    subprocess.run(command, cwd=FOLDER.parent.parent, check=True)


@pytest.mark.parametrize("path", SAVED, ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_saved_by_an_earlier_release(path):
    is_joined = not path.with_suffix(".npz").exists()
    if is_joined:
        with np.load(path.parent / "expected.npz") as stored:
            expected, writer = {"all": stored[path.stem]}, stored["scikit-learn"]
        kind = MODELS[path.stem][0]
    else:
        with np.load(path.with_suffix(".npz")) as stored:
            expected = dict(stored)
        kind, writer = expected.pop("input"), expected.pop("sklearn")
    skip_what_scikit_learn_cannot_open(path, writer)
    X = pd.read_parquet(path.parent / f"{kind}.parquet")
    for model in both_copies(path):
        assert_has_every_parameter(model)
        # What was upgraded must also survive being saved again.
        found = answers(deepcopy(model), X, JOINED if is_joined else expected)
        if is_joined:
            if "score_stream" in found:  # MIDASScorer had no score_samples then
                found.pop("score_samples", None)
            found = {"all": np.concatenate([some.ravel() for some in found.values()])}
        assert_same(found, expected, 1e-5)


@pytest.mark.parametrize("name", ["1/LDAFGSMPerturber", "2/FlowAnomalyDetector"])
def test_modules_that_are_gone_in_a_new_process(name):
    """The first file begins with such a module, before anything of ours is imported."""
    program = "import sys, joblib; print(joblib.load(sys.argv[1]).__class__.__name__)"
    command = [sys.executable, "-c", program, FOLDER / f"{name}.joblib"]
    printed = subprocess.check_output(command, cwd=FOLDER.parent.parent, text=True)
    assert printed.strip() == Path(name).name


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*/unfitted.skops")), ids=lambda p: p.parent.name
)
def test_saved_unfitted_by_an_earlier_release(path):
    for models in both_copies(path):
        for model in models:
            assert_has_every_parameter(model)
            assert repr(sklearn.clone(model)) == repr(model)
            assert not [name for name in vars(model) if name.endswith("_")]


@pytest.mark.parametrize("name", MODELS)
def test_predicting_from_several_threads(name):
    model, X, _ = fitted(name)
    batches = [X[start : start + 5] for start in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda batch: answers(model, batch, JOINED), batches))
    for batch, some in zip(batches, found, strict=True):
        assert_same(some, answers(model, batch, JOINED), 1e-7)


@pytest.mark.parametrize("name", [name for name in MODELS if "-" not in name])
def test_an_interrupted_fit_does_not_look_fitted(name, monkeypatch):
    model = seeded(name)

    def set_then_interrupt(self, attribute, value):
        object.__setattr__(self, attribute, value)
        if self is model and attribute == "n_features_in_":
            raise KeyboardInterrupt

    monkeypatch.setattr(type(model), "__setattr__", set_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*inputs()[MODELS[name][0]])
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
