"""Outages, wrong clocks, older rows and interrupts."""

import pickle
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_advnids.stream import HostContext, MIDASScorer, _sketch, _windows

every_variant = pytest.mark.parametrize("variant", ["basic", "relational", "filtering"])

RANDOM = np.random.default_rng(1)
STREAM = np.column_stack(
    [RANDOM.zipf(1.5, (40_000, 2)) % 10, np.sort(RANDOM.integers(4000, size=40_000))]
)
QUIET, LATER = np.split(STREAM, [np.searchsorted(STREAM[:, 2], 2000)])


def delayed(X, n_ticks):
    return X + np.array([0, 0, n_ticks])


def with_stray(X, row, n_ticks):
    return np.insert(X, row, delayed(X[row], n_ticks), axis=0)


def in_batches(method, X, size):
    return np.concatenate([method(X[i : i + size]) for i in range(0, len(X), size)])


def set_back():
    return pytest.warns(UserWarning, match="clock was set back")


@every_variant
@pytest.mark.parametrize("n_ticks", [10, 3600, 10**7])
@pytest.mark.parametrize("size", [777, 10**5])
def test_an_outage_changes_no_calibrated_score(variant, n_ticks, size):
    expected = MIDASScorer(variant).calibrate(QUIET).score_stream(LATER)
    X = delayed(LATER, n_ticks)
    X[X[:, 2] >= 3000 + n_ticks, 2] += n_ticks
    scorer = MIDASScorer(variant).calibrate(QUIET)
    assert_array_equal(scorer.transform(X)[:, 0], expected)
    assert_array_equal(in_batches(scorer.score_stream, X, size), expected)
    assert 0.005 < (expected > scorer.alert_threshold_).mean() < 0.02


@every_variant
@pytest.mark.parametrize("n_ticks", [200, 10**9])
@pytest.mark.parametrize(("n_rows", "size"), [(1500, 1), (20_000, 500)])
def test_a_row_from_the_future_raises_few_alerts(variant, n_ticks, n_rows, size):
    expected = MIDASScorer(variant).calibrate(QUIET).alert_stream(LATER[:n_rows])
    scorer = MIDASScorer(variant).calibrate(QUIET)
    with set_back():
        alerts = in_batches(
            scorer.alert_stream, with_stray(LATER[:n_rows], 99, n_ticks), size
        )
    assert alerts.mean() < expected.mean() + 0.007
    assert scorer.n_set_back_ == 1


@every_variant
@pytest.mark.parametrize("n_ticks", [-(10**9), 10**9])
def test_a_wrong_clock_in_the_quiet_period(variant, n_ticks):
    scorer = MIDASScorer(variant).calibrate(with_stray(QUIET, 99, n_ticks))
    assert scorer.horizon_ == pytest.approx(2000 / 8, rel=0.01)
    scores = scorer.transform(LATER)[:, 0]
    with set_back() if n_ticks > 0 else nullcontext():
        assert_array_equal(scorer.score_stream(LATER), scores)
    assert 0.005 < (scores > scorer.alert_threshold_).mean() < 0.02


def test_an_uncalibrated_clock_takes_a_jump_back():
    stray = [[77, 78, 10**9]]
    scorer = MIDASScorer().fit(QUIET).partial_fit(stray)
    with set_back():
        scores = scorer.score_stream(LATER)
    assert_allclose(scores, MIDASScorer().fit(QUIET).score_stream(LATER))


@every_variant
def test_an_older_day_is_scored_as_a_stream_of_its_own(variant):
    scores = MIDASScorer(variant).fit(LATER).transform(QUIET)
    assert_array_equal(scores, MIDASScorer(variant).fit_transform(QUIET))


@every_variant
def test_a_calibrated_stream_goes_on_into_an_older_day(variant):
    expected = MIDASScorer(variant).calibrate(QUIET).score_stream(LATER)
    scorer = MIDASScorer(variant).calibrate(QUIET)
    with set_back():
        scores = in_batches(scorer.score_stream, delayed(LATER, -86_400), 5000)
    assert_array_equal(scores, expected)


@pytest.mark.parametrize("size", [1, 100])
def test_ordinary_lateness_does_not_set_the_clock_back(size):
    X = LATER[:3000].copy()
    X[::3, 2] -= np.arange(1000) % 300
    scorer = MIDASScorer().calibrate(QUIET)
    in_batches(scorer.score_stream, X, size)
    assert scorer.n_late_ > 900
    assert scorer.n_set_back_ == 0


@pytest.mark.parametrize(
    ("stream", "module", "kernel"),
    [
        (MIDASScorer("filtering"), _sketch, "count_and_score"),
        (HostContext(), _windows, "measure_context"),
    ],
)
def test_an_interrupted_batch_leaves_no_trace(stream, module, kernel, monkeypatch):
    before, count = pickle.dumps(stream.fit(QUIET)), getattr(module, kernel)

    def count_then_interrupt(*args, **kwargs):
        count(*args, **kwargs)
        raise KeyboardInterrupt

    monkeypatch.setattr(module, kernel, count_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        stream.partial_fit(LATER)
    assert pickle.dumps(stream) == before


def test_a_calibrated_stream_of_format_1_goes_on():
    scorer = MIDASScorer(source=0, destination=1, time=-1)
    scorer.calibrate(pd.DataFrame(QUIET))
    scorer.burst_horizon_ = np.inf
    added = {"_format", "burst_horizon_", "false_alarm_rate", "_late_streak"}
    added |= {"columns_", "max_silence_", "n_set_back_", "_n_skipped", "_trusted_end"}
    old = MIDASScorer.__new__(MIDASScorer)
    old.__setstate__({k: v for k, v in scorer.__getstate__().items() if k not in added})
    X = delayed(LATER, 86_400)
    assert_array_equal(old.score_stream(X), scorer.score_stream(X))
