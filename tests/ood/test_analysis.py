import numpy as np
import pytest
from scipy.stats import mannwhitneyu
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB

from sklearn_advnids.ood import certainty_tests


def test_tables_equal_scipy_overall_and_by_class():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=400)
    X = (rng.normal(size=400) + np.array([0, 1, 40, 0.5])[y])[:, None]
    model = GaussianNB().fit(X[y < 3], y[y < 3])
    table = certainty_tests(model, X, y).set_index("predicted")
    proba, predicted = np.sort(model.predict_proba(X)), model.predict(X)
    certainty, right = proba[:, -1] - proba[:, -2], predicted == y

    assert table.index.tolist() == ["all", 0, 1, 2]
    assert table.loc["all", "n_novel"] == np.sum(y == 3)
    for label in ("all", 0, 1):
        rows = (y < 3) & ((predicted == label) if label != "all" else True)
        true, false = certainty[rows & right], certainty[rows & ~right]
        expected = {
            "n_false": len(false),
            "median_true": np.median(true),
            "auroc": roc_auc_score(right[rows], certainty[rows]),
            "p_value": mannwhitneyu(true, false, alternative="greater").pvalue,
        }
        assert table.loc[label, list(expected)].to_dict() == pytest.approx(expected)
    assert table.loc[2, "n_false"] == 0
    assert np.isnan(table.loc[2, "p_value"])
