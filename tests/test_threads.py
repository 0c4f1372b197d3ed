import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest

from sklearn_advnids import FlowPreprocessor
from sklearn_advnids._table._validation import check_table
from sklearn_advnids._threads import import_lightgbm, survive_forks

FORK = """
import multiprocessing, pickle
import numpy as np
import sklearn_advnids as nids

rng = np.random.default_rng(0)
X = rng.normal(size=(3000, 40))
y = (X[:, 0] > 0).astype(int)
models = [
    nids.RobustFlowClassifier(),
    nids.AdversarialTrainingClassifier(),
    nids.NeuralClassifier(max_epochs=1),
]
expected = [model.fit(X, y).predict(X) for model in models]
never_used = pickle.dumps(nids.RobustFlowClassifier().fit(X, 1 - y))

def work():
    pickle.loads(never_used).predict(X)
    for model, answer in zip(models, expected):
        assert (model.predict(X) == answer).all()
        model.fit(X[:600], y[:600])

child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
child.start()
child.join(60)
assert child.exitcode == 0, child.exitcode
"""


@pytest.mark.skipif(sys.platform != "linux", reason="fork is only safe on Linux")
def test_a_forked_worker_predicts_after_its_parent_has():
    threads = {"OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", FORK], env=os.environ | threads, check=True)


def test_fitting_and_loading_guard_forks_and_validating_does_not():
    saved = pickle.dumps(FlowPreprocessor().fit([[0], [1]]))
    for action, guards in [
        (lambda: check_table([[0]]), False),
        (lambda: FlowPreprocessor().fit([[0], [1]]), True),
        (lambda: pickle.loads(saved), True),
    ]:
        survive_forks.cache_clear()
        action()
        assert survive_forks.cache_info().currsize == guards


@pytest.mark.parametrize(("platform", "expected"), [("darwin", [1]), ("linux", [])])
def test_lightgbm_keeps_to_one_thread_beside_torch_on_macos(
    platform, expected, monkeypatch
):
    limits = []
    library = SimpleNamespace(LGBM_SetMaxThreads=limits.append)
    monkeypatch.setattr(import_lightgbm().basic, "_LIB", library)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace())
    monkeypatch.setattr(sys, "platform", platform)
    import_lightgbm()
    assert limits == expected
