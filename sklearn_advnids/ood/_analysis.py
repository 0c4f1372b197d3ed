"""Whether a classifier is surer when it is right, after Wong et al., section 4."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import mannwhitneyu
from sklearn.utils import check_consistent_length, column_or_1d

from sklearn_advnids.metrics import certainty_score

OUTCOMES = ["true positive", "false positive", "novel"]


def certainty_outcomes(estimator: Any, X: ArrayLike, y: ArrayLike) -> pd.DataFrame:
    """Return each row's predicted class, its certainty and whether it is right.

    Parameters
    ----------
    estimator : fitted classifier
        Any with ``predict_proba``.
    X : array-like of shape (n_samples, n_features)
        Test rows.
    y : array-like of shape (n_samples,)
        Their classes, which may include some that the classifier lacks.

    Returns
    -------
    outcomes : DataFrame of shape (n_samples, 3)
        ``predicted``, ``certainty``, and ``outcome``: ``"true positive"`` or
        ``"false positive"`` for the predicted class, or ``"novel"`` for a row of a
        class that the classifier lacks.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_advnids.ood import certainty_outcomes
    >>> model = GaussianNB().fit([[0], [1], [4], [5]], ["dos", "dos", "scan", "scan"])
    >>> certainty_outcomes(model, [[0], [2.4], [9]], ["dos", "scan", "worm"]).round(2)
      predicted  certainty         outcome
    0       dos       1.00   true positive
    1       dos       0.66  false positive
    2      scan       1.00           novel
    """
    check_consistent_length(X, y)
    proba = np.asarray(estimator.predict_proba(X))
    truth = pd.Index(estimator.classes_).get_indexer(column_or_1d(y))
    best = proba.argmax(axis=1)
    outcome = np.where(truth < 0, 2, best != truth)
    return pd.DataFrame(
        {
            "predicted": estimator.classes_[best],
            "certainty": certainty_score(proba),
            "outcome": pd.Categorical.from_codes(outcome, OUTCOMES),
        }
    )


def by_predicted_class(outcomes: pd.DataFrame) -> list[tuple[Any, list[pd.Series]]]:
    """Return the certainties of each outcome: of all rows, then of each class."""
    return [
        (label, [rows["certainty"][rows["outcome"] == name] for name in OUTCOMES])
        for label, rows in [("all", outcomes), *outcomes.groupby("predicted")]
    ]


def certainty_tests(estimator: Any, X: ArrayLike, y: ArrayLike) -> pd.DataFrame:
    """Test that true positives are surer than false positives, overall and by class.

    Each is a one-sided Mann-Whitney U test. A row counts once, with the certainty of
    ``predict_proba``: its posterior draws are not independent observations.

    Parameters
    ----------
    estimator : fitted classifier
        Any with ``predict_proba``.
    X : array-like of shape (n_samples, n_features)
        Test rows.
    y : array-like of shape (n_samples,)
        Their classes. Rows of a class that the classifier lacks are counted, and take
        no part in the tests.

    Returns
    -------
    tests : DataFrame
        A row for ``"all"`` and for each class in the column ``predicted``, with
        ``n_true``, ``n_false`` and ``n_novel``, their ``median_true``, ``median_false``
        and ``median_novel`` certainties, ``auroc`` (U over the number of pairs) and
        ``p_value``. What needs an outcome whose count is 0 is NaN.

    See Also
    --------
    sklearn_advnids.plotting.CertaintyDisplay : The same certainties as box plots.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_advnids.ood import certainty_tests
    >>> model = GaussianNB().fit([[0], [1], [4], [5]], ["dos", "dos", "scan", "scan"])
    >>> tests = certainty_tests(model, [[0], [1], [2.4]], ["dos", "dos", "scan"])
    >>> tests[["predicted", "n_true", "n_false", "auroc"]]
      predicted  n_true  n_false  auroc
    0       all       2        1    1.0
    1       dos       2        1    1.0
    """
    records = []
    for label, samples in by_predicted_class(certainty_outcomes(estimator, X, y)):
        named = dict(zip(("true", "false", "novel"), samples, strict=True))
        u = p_value = np.nan
        if n_pairs := len(named["true"]) * len(named["false"]):
            u, p_value = mannwhitneyu(*samples[:2], alternative="greater")
        records.append(
            {"predicted": label}
            | {f"n_{name}": len(values) for name, values in named.items()}
            | {f"median_{name}": values.median() for name, values in named.items()}
            | {"auroc": u / max(n_pairs, 1), "p_value": p_value}
        )
    return pd.DataFrame(records)
