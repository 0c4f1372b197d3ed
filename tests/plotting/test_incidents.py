"""IncidentDisplay draws each incident's own flows."""

import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot

from sklearn_advnids import IncidentDetector
from sklearn_advnids.datasets import make_network_log
from sklearn_advnids.plotting import IncidentDisplay

FLOWS = make_network_log(n_hosts=12, random_state=0)
X = FLOWS.data.join(FLOWS.edges)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("convert", [lambda X: X, pl.from_pandas])
def test_a_row_has_the_times_of_its_flows(convert):
    incidents = IncidentDetector().fit(X).incidents_
    ax = IncidentDisplay(incidents, convert(X)).plot(n_incidents=5).ax_
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert len(names) == 5
    assert "scan: 10.0.0.4 → many, port 445" in names
    line = ax.lines[names.index("beacon: 10.0.0.2 → 203.0.113.50, port 443")]
    np.testing.assert_array_equal(line.get_xdata(), X["time"][FLOWS.attack == "Beacon"])


def test_names_stay_text():
    named = X.assign(source=X["source"].cat.rename_categories("$\\{}$".format))
    incidents = IncidentDetector(local_networks=[]).fit(named).incidents_
    display = IncidentDisplay(incidents, named).plot()
    display.figure_.canvas.draw()
    assert "$\\10.0.0." in display.ax_.get_yticklabels()[0].get_text()


def test_no_incidents_and_other_flows():
    incidents = IncidentDetector().fit(X).incidents_
    assert not IncidentDisplay(incidents[:0], X).plot().ax_.lines
    for other in X[:100], X[::-1]:
        with pytest.raises(ValueError, match="gave for this X"):
            IncidentDisplay(incidents, other).plot()
