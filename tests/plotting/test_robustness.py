import matplotlib.pyplot as plt
import pandas as pd
import pytest

from sklearn_advnids.plotting import RobustnessDisplay

RESULTS = pd.DataFrame(
    [
        (attack, category, budget, 1200, recall - drop, 0.5 - drop, 0.048)
        for category, drop in [("all", 0), ("DoS", 0.25)]
        for attack, budget, recall in [
            ("none", 0, 1),
            ("query", 10, 0.875),
            ("query", 100, 0.75),
            ("strongest", 10, 0.75),
            ("strongest", 100, 0.625),
        ]
    ],
    columns=[
        "attack",
        "category",
        "n_queries",
        "n_rows",
        "recall",
        "certified_recall",
        "false_alarm_rate",
    ],
)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_curves_show_the_results_beside_false_alarms():
    display = RobustnessDisplay(RESULTS, name="Ours")
    display.plot(category="DoS", each_attack=True)
    assert {line.get_label(): list(line.get_ydata()) for line in display.ax_.lines} == {
        "Ours (4.8% false alarms)": [0.75, 0.5, 0.375],
        "Ours: certified": [0.25, 0.25],
        "Ours: query": [0.75, 0.625, 0.5],
    }


def test_detectors_share_axes_and_no_certificate_draws_no_line():
    ax = RobustnessDisplay(RESULTS).plot().ax_
    assert RobustnessDisplay(RESULTS.assign(certified_recall=0)).plot(ax).ax_ is ax
    assert len(ax.lines) == 3


def test_bars_by_category():
    ax = RobustnessDisplay(RESULTS).plot_categories().ax_
    assert [bar.get_width() for bar in ax.patches] == [1, 0.75, 0.625, 0.375, 0.5, 0.25]
    assert ax.get_yticklabels()[1].get_text() == "DoS (1,200)"


def test_unknown_category():
    with pytest.raises(ValueError, match="DoS"):
        RobustnessDisplay(RESULTS).plot(category="Worms")
