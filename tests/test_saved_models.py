"""Fitted estimators survive saving, and those saved by earlier releases still open.

``python tests/test_saved_models.py FOLDER`` writes the fixtures of a new format.
Those already in tests/saved are never rewritten.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import cache
from pathlib import Path
from zipfile import ZIP_DEFLATED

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
from sklearn_advnids.datasets import make_flows, make_payloads

THREAT = nids.ThreatModel.unsw_nb15()
NET = {"hidden_size": 8, "max_epochs": 5}
CHAIN = {**NET, "n_samples": 8, "n_warmup": 20, "max_tree_depth": 3, "n_steps": 3}
BAYES = nids.HMCBayesianClassifier(**CHAIN)
MODELS = {
    "FlowPreprocessor": ("flows", nids.FlowPreprocessor()),
    "LDAFGSMPerturber": ("flows", nids.LDAFGSMPerturber(threat_model=THREAT)),
    "FeatureMeanPerturber": ("flows", nids.FeatureMeanPerturber(threat_model=THREAT)),
    "SoftStackingClassifier": ("numbers", nids.SoftStackingClassifier()),
    "RobustFlowClassifier": ("flows", nids.RobustFlowClassifier(threat_model=THREAT)),
    "AdversarialTrainingClassifier": (
        "numbers",
        nids.AdversarialTrainingClassifier(nids.NeuralClassifier(**NET)),
    ),
    "MIDASScorer": ("edges", nids.MIDASScorer("filtering", n_buckets=32)),
    "MIDASScorer-calibrated": ("edges", nids.MIDASScorer(n_buckets=32, tick=0.1)),
    "HostContext": ("edges", nids.HostContext()),
    "FlowAnomalyDetector": ("flows", nids.FlowAnomalyDetector(0.05)),
    "PayloadVectorizer": ("bytes", nids.PayloadVectorizer(n_buckets=8)),
    "NeuralClassifier": ("bytes", nids.NeuralClassifier(**NET)),
    "NeuralClassifier-cnn": ("bytes", nids.NeuralClassifier("cnn1d", max_epochs=1)),
    "HMCBayesianClassifier": ("bytes", BAYES),
    "HMCBayesianClassifier-all": (
        "numbers",
        nids.HMCBayesianClassifier(weights="all", **CHAIN),
    ),
    "MannWhitneyOODDetector": ("bytes", nids.MannWhitneyOODDetector(BAYES)),
    "NovelAttackDetector": ("bytes", nids.NovelAttackDetector(BAYES, max_reference=30)),
    "NovelAttackDetector-flows": (
        "numbers",
        nids.NovelAttackDetector(BAYES, max_reference=30),
    ),
}
METHODS = ("transform", "predict_proba", "score_samples", "certified", "score_stream")
SAVED = sorted((Path(__file__).parent / "saved").glob("*/*.skops"))


@cache
def synthetic_inputs():
    flows = make_flows(320, random_state=0)
    packets = make_payloads(320, n_bytes=32, random_state=0)
    return {
        "flows": (flows.data, flows.target),
        "numbers": (flows.data.select_dtypes("number"), flows.target),
        "edges": (flows.edges, flows.target),
        "bytes": (pd.DataFrame(packets.data).add_prefix("b"), packets.target),
    }


def outputs(model, X):
    """Return every number that the model gives for X, on a copy if it learns."""
    found = []
    for name in filter(lambda name: hasattr(model, name), METHODS):
        result = getattr(deepcopy(model) if name == "score_stream" else model, name)(X)
        found.append(pd.DataFrame(result).select_dtypes(["number", "bool"]))
    return np.concatenate([table.to_numpy(dtype=float).ravel() for table in found])


def seeded(name):
    model = sklearn.clone(MODELS[name][1])
    return model.set_params(
        **{"random_state": 0} if "random_state" in vars(model) else {}
    )


@cache
def fitted(name):
    """Return a fitted model, 20 later rows, and its outputs for them."""
    X, y = synthetic_inputs()[MODELS[name][0]]
    model = seeded(name).fit(X[:300], y[:300])
    if name.endswith("calibrated"):
        model.calibrate(X[:300], false_alarm_rate=0.05)
    return model, X[300:], outputs(model, X[300:])


def fit_all():
    return {name: fitted(name) for name in MODELS}


def load_without_running_code(path):
    unknown = skops.io.get_untrusted_types(file=path)
    allowed = ("sklearn_advnids.", "sklearn.", "numpy.")
    assert [name for name in unknown if not name.startswith(allowed)] == []
    return skops.io.load(path, trusted=unknown)


def test_every_estimator_is_covered():
    public = (getattr(nids, name) for name in nids.__all__)
    classes = {
        c for c in public if isinstance(c, type) and issubclass(c, BaseEstimator)
    }
    assert {type(model) for _, model in MODELS.values()} >= {
        c for c in classes if hasattr(c, "fit")
    }
    assert {path.stem for path in SAVED} == set(MODELS)


def test_joblib_into_a_new_process(tmp_path):
    joblib.dump(fit_all(), tmp_path / "models.joblib")
    program = f"""
import runpy, joblib, numpy
outputs = runpy.run_path({__file__!r})["outputs"]
for name, (model, X, expected) in joblib.load("models.joblib", mmap_mode="r").items():
    numpy.testing.assert_allclose(outputs(model, X), expected, 1e-12, err_msg=name)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize("name", MODELS)
def test_skops(name, tmp_path):
    model, X, expected = fitted(name)
    skops.io.dump(model, tmp_path / "model.skops")
    loaded = load_without_running_code(tmp_path / "model.skops")
    np.testing.assert_allclose(outputs(loaded, X), expected, rtol=1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_saved_state_is_plain(name):
    model = fitted(name)[0]
    if not isinstance(model, SavedState):
        pytest.xfail("not converted yet")
    named = skops.io.get_untrusted_types(data=skops.io.dumps(model))
    ours = {path.rpartition(".")[2] for path in named if "sklearn_advnids" in path}
    assert type(model).__name__ in ours
    assert ours <= set(nids.__all__)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", SAVED, ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_saved_by_an_earlier_release(path):
    with np.load(path.parent / "expected.npz") as stored:
        expected, writer = stored[path.stem], str(stored["scikit-learn"])
    if parse_version(sklearn.__version__) < parse_version(writer):
        pytest.skip(f"saved with a later scikit-learn, {writer}")
    X = pd.read_parquet(path.parent / f"{MODELS[path.stem][0]}.parquet")
    pickled = joblib.load(path.with_suffix(".joblib"))
    for model in (load_without_running_code(path), pickled):
        np.testing.assert_allclose(outputs(model, X), expected, rtol=1e-5, atol=1e-9)
        assert set(model.get_params(deep=False)) <= set(vars(model))


@pytest.mark.parametrize("name", MODELS)
def test_predicting_from_several_threads(name):
    model, X, _ = fitted(name)
    batches = [X[start : start + 5] for start in range(12)]
    expected = [outputs(model, batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda batch: outputs(model, batch), batches))
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected))


@pytest.mark.parametrize("name", MODELS)
def test_an_interrupted_fit_does_not_look_fitted(name, monkeypatch):
    model = seeded(name)

    def set_then_interrupt(self, attribute, value):
        object.__setattr__(self, attribute, value)
        if self is model and attribute == "n_features_in_":
            raise KeyboardInterrupt

    monkeypatch.setattr(type(model), "__setattr__", set_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*synthetic_inputs()[MODELS[name][0]])
    with pytest.raises(NotFittedError):
        check_is_fitted(model)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    results = {"scikit-learn": sklearn.__version__}
    for name, (model, X, expected) in fit_all().items():
        results[name] = expected
        skops.io.dump(model, folder / f"{name}.skops", compression=ZIP_DEFLATED)
        joblib.dump(model, folder / f"{name}.joblib", compress=3)
        X.to_parquet(folder / f"{MODELS[name][0]}.parquet")
    np.savez_compressed(folder / "expected.npz", **results)
