"""The timeline of scores and incidents."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_advnids.plotting import TimelineDisplay
from sklearn_advnids.stream import HostContext

EDGES = pd.DataFrame(
    {
        "source": ["a"] * 40 + [r"_$\bad$"] * 10,
        "destination": ["b"] * 40 + list("0123456789"),
        "time": pd.date_range("2024-01-01", periods=50, freq="s", tz="Asia/Tokyo"),
    }
)
SCORES = np.arange(50.0)


def test_incidents_are_drawn_on_top_and_named_as_text():
    ax = Figure().subplots()
    TimelineDisplay.from_predictions(EDGES, SCORES >= 39, -SCORES, ax=ax)
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        "39 flows without an alert",
        "11 alerts in 2 incidents",
        r"From _$\bad$: 10 flows, 10 peers",
        "From a: 1 flow, 1 peer",
    ]
    assert_array_equal(ax.lines[2].get_ydata(), -SCORES[40:])
    assert ax.lines[2].get_xdata()[0] == np.datetime64("2024-01-01T00:00:40")
    assert ax.yaxis_inverted()


def test_without_alerts():
    ax = Figure().subplots()
    TimelineDisplay.from_predictions(EDGES, SCORES < 0, SCORES, ax=ax)
    assert [len(line.get_xdata()) for line in ax.lines] == [50, 0]


def test_from_an_outlier_detector():
    forest = IsolationForest(n_estimators=5, contamination=0.1, random_state=0)
    model = make_pipeline(HostContext(), forest).fit(EDGES)
    display = TimelineDisplay.from_estimator(model, EDGES, ax=Figure().subplots())
    rows = np.sort(np.concatenate(display.incidents.rows))
    assert_array_equal(rows, np.flatnonzero(model.predict(EDGES) == -1))
    with pytest.raises(ValueError, match="outlier detector"):
        TimelineDisplay.from_estimator(LogisticRegression(), EDGES)


def test_scores_that_are_higher_for_worse_are_refused():
    with pytest.raises(ValueError, match="Negate them"):
        TimelineDisplay.from_predictions(EDGES, SCORES > 39, SCORES)


def test_scores_are_needed():
    with pytest.raises(ValueError, match="scores are needed"):
        TimelineDisplay.from_predictions(EDGES, SCORES > 39, None)
