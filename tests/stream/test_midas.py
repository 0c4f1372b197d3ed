"""The scores, against a version that counts exactly and sweeps at every tick."""

import pickle
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_advnids import MIDASScorer

VARIANTS = ["basic", "relational", "filtering"]
WIDE = 2**14
every_variant = pytest.mark.parametrize("variant", VARIANTS)


def plain_scores(keys, ticks, variant, decay=0.5, threshold=1000):
    current, total, last = defaultdict(float), defaultdict(float), defaultdict(float)
    t, scores = 1, []
    for key, tick in zip(keys, ticks, strict=True):
        if tick > t:
            for k in current:
                if variant == "filtering":
                    total[k] += (
                        current[k] if last[k] < threshold else total[k] / (t - 1)
                    )
                current[k] *= 0 if variant == "basic" else decay
            t = tick
        current[key] += 1
        if variant != "filtering":
            total[key] += 1
        a, s = current[key], total[key]
        if t == 1 or s == 0:
            last[key] = 0
        elif variant == "filtering":
            last[key] = (a + s - a * t) ** 2 / (s * (t - 1))
        else:
            last[key] = (a - s / t) ** 2 * t**2 / (s * (t - 1))
        scores.append(last[key])
    return scores


def plain_midas(X, variant, **parameters):
    """Edge, source and destination scores. Any middle columns belong to the edge."""
    ticks = (X[:, -1] - X[0, -1] + 1).tolist()
    keys = [map(tuple, X[:, :-1].tolist()), X[:, 0].tolist(), X[:, 1].tolist()]
    return np.transpose([plain_scores(k, ticks, variant, **parameters) for k in keys])


def random_stream(n_rows=3000, n_hosts=8, seed=0):
    random = np.random.default_rng(seed)
    hosts = random.integers(n_hosts, size=(n_rows, 2))
    times = 1000 + random.choice([0, 1, 7], n_rows, p=[0.8, 0.17, 0.03]).cumsum()
    repeats = random.choice([1, 2, 40], n_rows, p=[0.8, 0.19, 0.01])
    return np.column_stack([hosts, times]).repeat(repeats, axis=0)[:n_rows]


@st.composite
def streams(draw):
    host, gap = st.integers(0, 3), st.sampled_from([0, 0, 0, 1, 1, 2, 50])
    rows = st.tuples(host, host, gap, st.sampled_from([1, 1, 2, 11]))
    runs = np.array(draw(st.lists(rows, min_size=1, max_size=40)))
    runs[:, 2] = draw(st.integers(-5, 2 * 10**9)) + runs[:, 2].cumsum()
    return runs[:, :3].repeat(runs[:, 3], axis=0)


@every_variant
@given(
    X=streams(),
    decay=st.sampled_from([0, 0.3, 0.5, 0.9]),
    threshold=st.sampled_from([0.137, 3.137, 1000.137]),
)
def test_wide_sketches_equal_exact_counts(variant, X, decay, threshold):
    parameters = {"decay": decay, "threshold": threshold}
    parts = plain_midas(X, variant, **parameters)
    expected = parts[:, 0] if variant == "basic" else parts.max(axis=1)
    scores = MIDASScorer(variant, n_buckets=WIDE, **parameters).fit_transform(X)
    assert_allclose(scores, expected[:, None], rtol=1e-10, atol=1e-12)


@every_variant
def test_separate_scores_and_extra_keys(variant):
    X = random_stream()
    X = np.insert(X, 2, np.arange(len(X)) // 3 % 2, axis=1)
    scorer = MIDASScorer(
        variant, n_buckets=WIDE, threshold=30.1, extra_keys=[2], separate_scores=True
    )
    expected = plain_midas(X, variant, threshold=30.1)
    assert_allclose(scorer.fit_transform(X), expected, rtol=1e-9, atol=1e-12)
    names = ["midas_edge", "midas_source", "midas_destination"]
    assert scorer.get_feature_names_out().tolist() == names


@pytest.mark.parametrize("decay", [0.5, 0.999])
def test_a_cell_catches_up_after_thousands_of_ticks(decay):
    X = np.column_stack([np.zeros((3000, 2), int), np.arange(3000)])
    X[[0, 5, 2999], :2] = 1
    scores = MIDASScorer("filtering", decay=decay).fit_transform(X)
    assert_allclose(
        scores[:, 0], plain_midas(X, "filtering", decay=decay).max(axis=1), rtol=1e-9
    )


def test_one_bucket_counts_all_edges_together():
    X = random_stream()
    expected = plain_scores([0] * len(X), X[:, 2] - X[0, 2] + 1, "basic")
    assert_allclose(MIDASScorer(n_buckets=1).score_stream(X), expected, atol=1e-12)


@pytest.mark.parametrize("n_hashes", [1, 2, 3])
def test_hashes_collide_as_independent_ones_would(n_hashes):
    X = np.column_stack([*np.divmod(np.arange(10_000), 100), np.full(10_000, 2)])
    scorer = MIDASScorer(n_hashes=n_hashes, n_buckets=5000).fit([[-1, -1, 1]])
    collided = scorer.score_stream(X) != 1  # a first edge scores t - 1
    expected = (1 - np.exp(-np.arange(10_000) / 5000)) ** n_hashes
    assert collided.mean() == pytest.approx(expected.mean(), abs=0.015)


@every_variant
@given(cuts=st.lists(st.integers(0, 3000), max_size=30))
def test_any_chunking_equals_one_pass(variant, cuts):
    X = random_stream()
    parameters = {"decay": 0.7, "n_buckets": 16, "threshold": 20}
    scorer = MIDASScorer(variant, **parameters)
    chunks = [scorer.score_stream(chunk) for chunk in np.split(X, sorted(cuts))]
    expected = MIDASScorer(variant, **parameters).fit_transform(X)
    assert_array_equal(np.concatenate(chunks), expected[:, 0])


def test_a_stream_resumes_in_a_new_process(tmp_path):
    X = pd.DataFrame(random_stream()).astype({0: str, 1: str})
    X[0] = "2001:db8::" + X[0]
    saved = tmp_path / "saved.joblib"
    joblib.dump((MIDASScorer("filtering").fit(X[:1500]), X[1500:]), saved)
    program = (
        "import joblib, sys; scorer, X = joblib.load(sys.argv[1]);"
        "joblib.dump(scorer.score_stream(X), sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", program, saved], check=True)
    expected = MIDASScorer("filtering").score_stream(X)[1500:]
    assert_array_equal(joblib.load(saved), expected)


def test_a_stream_resumes_from_a_memory_map(tmp_path):
    X = random_stream()
    joblib.dump(MIDASScorer().fit(X[:1500]), tmp_path / "saved")
    scorer = joblib.load(tmp_path / "saved", mmap_mode="r")
    expected = MIDASScorer().score_stream(X)[1500:]
    assert_array_equal(scorer.score_stream(X[1500:]), expected)


@every_variant
@given(X=streams(), data=st.data())
def test_no_score_depends_on_a_later_tick(variant, X, data):
    early = X[:, 2] <= data.draw(st.sampled_from(X[:, 2]))
    scores = MIDASScorer(variant, n_buckets=4).fit_transform(X)
    assert_array_equal(
        MIDASScorer(variant, n_buckets=4).fit_transform(X[early]), scores[early]
    )


@every_variant
@given(X=streams())
def test_transform_replays_the_fitted_stream(variant, X):
    expected = MIDASScorer(variant).fit_transform(X)
    assert_array_equal(MIDASScorer(variant).fit(X).transform(X), expected)


@every_variant
@given(cut=st.integers(1, 2900))
def test_transform_continues_and_changes_no_state(variant, cut):
    X = random_stream()
    scorer = MIDASScorer(variant).fit(X[:cut])
    before = pickle.dumps(scorer)
    expected = MIDASScorer(variant).fit_transform(X)[cut:]
    assert_array_equal(scorer.transform(X[cut:]), expected)
    assert pickle.dumps(scorer) == before


def test_transform_continues_within_the_last_tick():
    X = [["a", "b", time] for time in (0.0, 5.1, 5.2, 5.3, 5.4)]
    expected = MIDASScorer().fit_transform(X)[3:]
    assert_array_equal(MIDASScorer().fit(X[:3]).transform(X[3:]), expected)


def test_a_replay_keeps_the_fitted_origin():
    scorer = MIDASScorer().fit([[1, 2, 100], [1, 2, 120]])
    assert scorer.transform([[1, 2, 110]]).item() == 10  # a first edge scores t - 1


def test_transform_from_several_threads():
    X = random_stream()
    scorer = MIDASScorer("filtering").fit(X[:500])
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(scorer.transform, [X[500:]] * 8):
            assert_array_equal(scores, scorer.transform(X[500:]))


@every_variant
def test_unsorted_rows_are_scored_in_time_order(variant):
    X = random_stream().astype(float)
    X[:, 2] += np.linspace(0, 0.5, len(X))
    order = np.random.default_rng(0).permutation(len(X))
    scores = MIDASScorer(variant).fit_transform(X[order])
    assert_array_equal(scores, MIDASScorer(variant).fit_transform(X)[order])


@every_variant
@pytest.mark.parametrize("method", ["transform", "score_stream"])
def test_late_rows_count_in_the_current_tick(variant, method):
    X = random_stream()
    X[1500:1520, 2] = X[1499, 2] - np.arange(2000, 0, -100)  # some precede the origin
    scorer = MIDASScorer(variant, n_buckets=WIDE).fit(X[:1500])
    parts = plain_midas(X, variant)[1500:]
    expected = parts[:, 0] if variant == "basic" else parts.max(axis=1)
    assert_allclose(getattr(scorer, method)(X[1500:]).ravel(), expected, atol=1e-12)
    assert scorer.n_late_ == (20 if method == "score_stream" else 0)


def test_mostly_late_rows_warn():
    scorer = MIDASScorer().fit([[1, 2, 0], [1, 2, 30]])
    with pytest.warns(UserWarning, match="Most rows are late: their ticks"):
        scorer.partial_fit([[1, 2, time] for time in range(10, 25)])


def test_a_long_stream_in_one_tick_warns():
    with pytest.warns(UserWarning, match="one tick"):
        MIDASScorer(tick="1D").fit(random_stream())


def test_counts_are_exact_past_float32():
    scorer = MIDASScorer().fit([[1, 2, 1]])
    for _ in range(17):
        scores = scorer.score_stream(np.broadcast_to([1, 2, 2], (2**20, 3)))
    a = 17 * 2**20
    assert scorer.sketches_["total"].max() == a + 1 > 2**24
    assert scores[-1] == (2 * a - (a + 1)) ** 2 / (a + 1)


def test_random_state_chooses_the_hashes():
    X = random_stream(n_hosts=50)
    default, zero, one = (
        MIDASScorer(random_state=seed).score_stream(X) for seed in (None, 0, 1)
    )
    assert_array_equal(default, zero)
    assert not np.array_equal(zero, one)


def test_changing_the_variant_needs_a_new_fit():
    scorer = MIDASScorer().fit(random_stream()).set_params(variant="relational")
    with pytest.raises(ValueError, match="fit again"):
        scorer.transform(random_stream())


def test_grid_search_finds_the_tick_that_shows_the_bursts():
    X = random_stream(n_rows=4000)
    y = pd.DataFrame(X).groupby([0, 1, 2]).transform("size").to_numpy() > 20
    model = make_pipeline(
        MIDASScorer(), FunctionTransformer(np.log1p), LogisticRegression()
    )
    grid = {"midasscorer__tick": [200, 1]}
    search = GridSearchCV(
        model, grid, scoring="roc_auc", cv=TimeSeriesSplit(3), n_jobs=2
    ).fit(X, y)
    assert search.best_params_ == {"midasscorer__tick": 1}
    assert search.best_score_ > 0.9


def test_importing_does_not_load_numba():
    program = (
        "import sys; from sklearn_advnids import MIDASScorer; MIDASScorer();"
        "sys.exit('numba' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_compiled_code_is_reused_by_the_next_process():
    MIDASScorer().fit(random_stream())
    program = (
        "import sys; from sklearn_advnids.stream import MIDASScorer, _sketch;"
        "MIDASScorer().fit([[1, 2, 3]]); (code,) = _sketch._COMPILED.values();"
        "sys.exit(not code.stats.cache_hits)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_darpa(data_dir):
    path = data_dir / "edges" / "darpa_original.zip"
    frame = pd.read_csv(path, header=None, dtype="category")
    attack = frame.pop(3) != "-"
    frame[2] = (
        frame[2].cat.reorder_categories(sorted(frame[2].cat.categories)).cat.codes
    )
    for variant, least in zip(VARIANTS, [0.88, 0.945, 0.98], strict=True):
        scores = MIDASScorer(variant).score_stream(frame)
        assert roc_auc_score(attack[::5], scores[::5]) >= least
