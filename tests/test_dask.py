"""Whatever takes n_jobs runs on a Dask cluster, with the results of a serial run."""

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import sklearn_advnids as nids
from sklearn_advnids.datasets import make_flows, make_payloads
from sklearn_advnids.model_selection import leave_one_attack_out

FLOWS = make_flows(600, random_state=0)
PACKETS = make_payloads(400, n_bytes=64, random_state=0)
BAYES = {"hidden_size": 16, "max_epochs": 5, "n_samples": 10, "n_warmup": 20}


def stack(n_jobs=None):
    members = nids.SoftStackingClassifier(n_jobs=n_jobs, random_state=0)
    return make_pipeline(nids.FlowPreprocessor(), members)


def stack_members(n_jobs):
    return stack(n_jobs).fit(FLOWS.data, FLOWS.target).predict_proba(FLOWS.data)


def chains(n_jobs):
    model = nids.HMCBayesianClassifier(
        n_chains=2, n_jobs=n_jobs, random_state=0, **BAYES
    )
    return model.fit(PACKETS.data, PACKETS.target).draws_


def families(n_jobs):
    return leave_one_attack_out(
        nids.NovelAttackDetector(nids.HMCBayesianClassifier(**BAYES)),
        PACKETS.data,
        PACKETS.target,
        families=["DoS", "Bot"],
        n_jobs=n_jobs,
        random_state=0,
    ).select_dtypes("number")


def grid_search(n_jobs):
    grid = {"softstackingclassifier__tree__ldafgsmperturber__epsilon": [0.1, 1.0]}
    search = GridSearchCV(stack(), grid, cv=2, n_jobs=n_jobs)
    return search.fit(FLOWS.data, FLOWS.target).cv_results_["mean_test_score"]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def count_tasks(client):
    return sum(
        client.run(lambda dask_worker: dask_worker.state.executed_count).values()
    )


@pytest.mark.parametrize("job", [stack_members, chains, families, grid_search])
def test_equals_a_serial_run(client, job):
    serial, before = job(None), count_tasks(client)
    with joblib.parallel_config(backend="dask"):
        distributed = job(-1)
    assert count_tasks(client) > before
    np.testing.assert_allclose(distributed, serial, rtol=1e-9)
