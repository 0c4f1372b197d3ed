"""Alerts at a calibrated false-alarm rate."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import is_outlier_detector
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline

from sklearn_advnids import MIDASScorer
from sklearn_advnids.metrics import detection_scorer, nids_scorers

every_variant = pytest.mark.parametrize("variant", ["basic", "relational", "filtering"])


def quiet_stream(n_hosts, n_rows=200_000):
    random = np.random.default_rng(1)
    hosts = random.zipf(1.5, size=(n_rows, 2)) % n_hosts
    return np.column_stack([hosts, np.sort(random.integers(n_rows // 10, size=n_rows))])


@every_variant
@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_false_alarms_match_the_rate(variant, rate):
    quiet, later = np.split(quiet_stream(n_hosts=10), [60_000])
    alerts = MIDASScorer(variant).calibrate(quiet, rate).alert_stream(later)
    assert alerts.mean() == pytest.approx(rate, rel=0.25)


@pytest.mark.parametrize("variant", ["relational", "filtering"])
def test_false_alarms_do_not_grow_as_new_hosts_keep_coming(variant):
    quiet, later = np.split(quiet_stream(n_hosts=10**6), [10_000])
    assert MIDASScorer(variant).calibrate(quiet).alert_stream(later).mean() < 0.015
    plain = MIDASScorer(variant)
    plain_threshold = np.quantile(plain.score_stream(quiet), 0.99)
    assert (plain.score_stream(later) > plain_threshold).mean() > 0.03


@every_variant
@pytest.mark.parametrize("separate_scores", [False, True])
def test_a_burst_raises_alerts(variant, separate_scores):
    quiet = quiet_stream(n_hosts=10, n_rows=20_000)
    scorer = MIDASScorer(variant, separate_scores=separate_scores).calibrate(quiet)
    alerts = scorer.alert_stream([[3, 4, 2001]] * 100)
    assert not alerts[0]
    assert alerts[20:].all()


def test_row_order_does_not_change_the_threshold():
    quiet = quiet_stream(n_hosts=10, n_rows=5000).astype(float)
    quiet[:, 2] += np.linspace(0, 0.5, len(quiet))
    forward, backward = (MIDASScorer().calibrate(X) for X in (quiet, quiet[::-1]))
    assert forward.alert_threshold_ == backward.alert_threshold_


def test_a_new_fit_drops_the_calibration():
    quiet = quiet_stream(n_hosts=1000, n_rows=5000)
    scorer = MIDASScorer().calibrate(quiet)
    assert_array_equal(scorer.fit_transform(quiet), MIDASScorer().fit_transform(quiet))
    with pytest.raises(NotFittedError, match="calibrate"):
        scorer.alert_stream(quiet)


@pytest.mark.parametrize(
    ("n_rows", "rate", "message"),
    [
        (100, 0.1, "at least 16"),
        (1000, 0.001, "too few"),
        (1000, 1, "false_alarm_rate"),
    ],
)
def test_what_cannot_be_calibrated(n_rows, rate, message):
    scorer = MIDASScorer()
    with pytest.raises(ValueError, match=message):
        scorer.calibrate(quiet_stream(10, n_rows), rate)
    assert not hasattr(scorer, "sketches_")


@every_variant
def test_calibrating_again_keeps_the_stream(variant):
    quiet, recent, later = np.split(quiet_stream(n_hosts=10), [40_000, 80_000])
    running = MIDASScorer(variant).calibrate(quiet).partial_fit(recent)
    sketches, clock = running.sketches_.copy(), running.clock_.copy()
    running.calibrate(recent, 0.05)
    assert_array_equal(running.sketches_, sketches)
    assert_array_equal(running.clock_, clock)
    assert running.n_samples_seen_ == 80_000
    assert running.alert_stream(later).mean() == pytest.approx(0.05, rel=0.25)


def test_calibrating_on_the_next_rows_learns_them():
    past, quiet = np.split(quiet_stream(n_hosts=10, n_rows=5000), 2)
    scorer = MIDASScorer().fit(past).calibrate(quiet)
    assert_array_equal(scorer.sketches_, MIDASScorer().fit([*past, *quiet]).sketches_)


def test_the_later_groups_set_the_threshold():
    quiet = quiet_stream(n_hosts=10, n_rows=5000)
    groups = np.arange(5000) >= 4901
    scorer = MIDASScorer().calibrate(quiet, groups=groups)
    highest = scorer.transform(quiet)[groups].max()  # 99 rows are just enough for 1%
    assert scorer.alert_threshold_ == pytest.approx(highest)


def test_the_period_after_its_first_quarter_sets_the_threshold():
    quiet = quiet_stream(n_hosts=10, n_rows=20_000)
    quiet = quiet[(quiet[:, 2] < 1000) | (quiet[:, 2] % 3 == 0)]  # it grows sparse
    scorer = MIDASScorer().calibrate(quiet, 0.05)
    late = scorer.transform(quiet)[4 * quiet[:, 2] >= quiet[-1, 2], 0]
    rules = [(late, 0.05), *((part, 0.1) for part in np.array_split(late, 24))]
    expected = max(np.sort(some)[-int(rate * (len(some) + 1))] for some, rate in rules)
    assert scorer.alert_threshold_ == pytest.approx(expected)


def test_a_busy_spell_in_the_quiet_period_may_come_back_more_often():
    def with_bursts(X, ticks):
        return np.vstack([X, *([[1, 2, tick]] * 12 for tick in ticks)])

    quiet, later = np.split(quiet_stream(n_hosts=10), [40_000])
    scorer = MIDASScorer().calibrate(with_bursts(quiet, range(3000, 3200, 5)))
    assert (
        scorer.alert_stream(with_bursts(later, range(4000, 20_000, 20))).mean() < 0.01
    )


@pytest.mark.parametrize("variant", ["basic", "relational"])
def test_a_burst_of_a_new_pair_scores_alike_at_any_age(variant):
    stream, scores = quiet_stream(n_hosts=10, n_rows=50_000), []
    for age in (2000, 50_000):
        scorer = MIDASScorer(variant).calibrate(stream[:1000])
        scorer.partial_fit(stream[1000:age])
        scores.append(scorer.score_stream([[77, 78, scorer.end_ + 1]] * 100)[-1])
    assert scores[1] == pytest.approx(scores[0], rel=0.02)


QUIET, LATER = np.split(quiet_stream(n_hosts=10, n_rows=20_000), 2)
BURST = np.tile([3, 4, 1500], (200, 1))


@pytest.mark.parametrize("separate_scores", [False, True])
def test_a_rate_makes_an_outlier_detector(separate_scores):
    X, options = np.vstack([LATER, BURST]), {"separate_scores": separate_scores}
    detector = MIDASScorer(false_alarm_rate=0.02, **options).fit(QUIET)
    detector.set_output(transform="pandas")
    calibrated = MIDASScorer(**options).calibrate(QUIET, 0.02)
    assert is_outlier_detector(detector)
    assert is_outlier_detector(calibrated)
    scores, answers = detector.score_samples(X), detector.predict(X)
    assert_array_equal(scores, -calibrated.transform(X).max(axis=1))
    assert_array_equal(detector.decision_function(X), scores - detector.offset_)
    assert_array_equal(answers, np.where(calibrated.alert_stream(X), -1, 1))
    assert (answers[-150:] == -1).all()
    assert 0.005 < (answers[:-200] == -1).mean() < 0.025
    assert detector.predict(X[:0]).shape == (0,)
    assert_array_equal(make_pipeline(detector).fit_predict(X), detector.predict(X))


def test_without_a_rate_it_is_no_detector():
    scorer = MIDASScorer().fit(QUIET)
    assert not is_outlier_detector(scorer)
    for method in "predict", "decision_function", "score_samples", "fit_predict":
        assert not hasattr(scorer, method)
    for unready in scorer, MIDASScorer():
        with pytest.raises(NotFittedError):
            unready.set_params(false_alarm_rate=0.01).predict(LATER)


@pytest.mark.parametrize("method", ["fit_transform", "partial_fit", "score_stream"])
def test_the_first_batch_calibrates_at_the_scorers_rate(method):
    detector = MIDASScorer(false_alarm_rate=0.05)
    getattr(detector, method)(QUIET)
    expected = MIDASScorer().calibrate(QUIET, 0.05).alert_threshold_
    assert detector.alert_threshold_ == expected
    assert detector.calibrate(QUIET).offset_ == pytest.approx(-expected, rel=0.3)


def test_a_search_finds_that_a_scan_needs_the_relational_variant():
    scan = np.column_stack([[99] * 200, np.arange(100, 300), [1500] * 200])
    X = pd.DataFrame(np.vstack([quiet_stream(n_hosts=1000, n_rows=20_000), scan]))
    y = np.repeat(["normal", "scan"], [20_000, 200])
    search = GridSearchCV(
        MIDASScorer(false_alarm_rate=0.01),
        {"variant": ["basic", "relational"]},
        scoring=nids_scorers() | {"at 1%": detection_scorer(0.01)},
        cv=PredefinedSplit(np.repeat([-1, 0], [10_000, 10_200])),
        refit=False,
    )
    results = search.fit(X, y).cv_results_
    for name in "at 1%", "detection_rate":
        basic, relational = results[f"mean_test_{name}"]
        assert basic < 0.5 < 0.9 < relational
