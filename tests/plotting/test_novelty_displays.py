import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.naive_bayes import GaussianNB

from sklearn_advnids import NovelAttackDetector
from sklearn_advnids.ood import certainty_tests
from sklearn_advnids.plotting import CertaintyDisplay, NoveltyDisplay

y = np.arange(600) % 4
X = np.random.default_rng(0).normal(size=(600, 2)) + np.c_[[0, 1, 30, 4]][y]


def test_novelty_display_draws_the_table_best_family_first():
    display = NoveltyDisplay.from_estimator(
        NovelAttackDetector(GaussianNB()), X, y, ax=Figure().subplots(), random_state=0
    )
    results, ax = display.results[::-1].iloc[[1, 0, 2]], display.ax_
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == ["2 (150)", "3 (150)", "1 (150)"]
    detected, alarms = (bars.datavalues for bars in ax.containers)
    np.testing.assert_array_equal(detected, results["detection_rate"])
    np.testing.assert_array_equal(alarms, results["false_alarm_rate"])
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), results["auroc"])


def test_certainty_display_draws_the_tables_counts_and_medians():
    model = GaussianNB().fit(X[y < 3], y[y < 3])
    display = CertaintyDisplay.from_estimator(
        model, X, y, classes=["all", 2], ax=Figure().subplots()
    )
    table = certainty_tests(model, X, y).set_index("predicted").loc[["all", 2]]
    counts = [int(text.get_text()) for text in display.ax_.texts]
    assert counts == table.filter(regex="^n_").unstack().tolist()
    medians = [x.get_xdata()[0] for x in display.ax_.lines if x.get_linewidth() == 2]
    np.testing.assert_allclose(medians, table.filter(like="median").unstack())
    with pytest.raises(ValueError, match="classes must list some of"):
        display.plot(classes=["worm"])
