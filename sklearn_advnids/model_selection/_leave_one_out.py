"""Measure a novelty detector by hiding each family of attacks from it in turn."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length, check_scalar, column_or_1d
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from sklearn_advnids._calibration import hold_out, number_groups
from sklearn_advnids._estimator._fitting import configured_clone, draw_seed
from sklearn_advnids._estimator._labels import (
    BENIGN_LABEL_CONSTRAINT,
    benign_index,
    encode_labels,
    find_benign,
)
from sklearn_advnids._estimator._sklearn import HasMethods, Interval, validate_params
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._estimator._wrappers import fit_parameter
from sklearn_advnids._table._rows import duplicate_groups, take_rows
from sklearn_advnids._table._validation import check_table
from sklearn_advnids.metrics._scorers import detection_at

Indices = NDArray[np.intp]
Families = Mapping[Any, Sequence[Any]] | Sequence[Any] | None

_COLUMNS = [
    "detection_rate",
    "false_alarm_rate",
    "auroc",
    "detection_at_alpha",
    "n_novel",
    "n_copies",
    "n_known",
]


class LeaveOneAttackOut(BaseCrossValidator):
    """Folds that each hide one family of attacks from training.

    A test fold holds some distinct rows of the known classes, and the rows of the
    hidden family. None of them is a copy of a training row.

    Parameters
    ----------
    families : list or dict, default=None
        The labels to hide, one at a time, or a dict from each family's name to its
        labels. None takes every label but the benign one.
    test_size : float, default=0.3
        The share of distinct known rows, or of their groups, to test on.
    benign_label : str, int or bool, default=None
        The label that is never hidden. None means 0, False, or the one text label that
        reads normal or benign. Where there is none, every label is hidden in turn.
    random_state : int, RandomState instance or None, default=None
        Fixes which known rows are tested.

    See Also
    --------
    leave_one_attack_out : Detection and false alarms on these folds.

    Examples
    --------
    >>> from sklearn_advnids.datasets import make_payloads
    >>> from sklearn_advnids.model_selection import LeaveOneAttackOut
    >>> packets = make_payloads(300, random_state=0)
    >>> cv = LeaveOneAttackOut(["DoS"], random_state=0)
    >>> train, test = next(cv.split(packets.data, packets.target))
    >>> "DoS" in packets.target[train], "DoS" in packets.target[test]
    (False, True)
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(
        self,
        families: Families = None,
        *,
        test_size: float = 0.3,
        benign_label: Any = None,
        random_state: Any = None,
    ) -> None:
        self.families = families
        self.test_size = test_size
        self.benign_label = benign_label
        self.random_state = random_state

    def _hidden_rows(self, y: ArrayLike | None) -> dict[Any, NDArray[np.bool_]]:
        if y is None:
            raise ValueError("LeaveOneAttackOut needs the labels y.")
        classes, codes = encode_labels(column_or_1d(y))
        labels, families = classes.tolist(), self.families
        if families is None:
            benign = find_benign(classes, self.benign_label)
            if benign is not None or self.benign_label is not None:
                benign = benign_index(classes, self.benign_label, y)
            families = [label for code, label in enumerate(labels) if code != benign]
        if isinstance(families, str) or not len(families):
            raise ValueError(f"families must list some of {labels}; got {families!r}.")
        if not isinstance(families, Mapping):
            families = {label: [label] for label in families}
        hidden = {}
        for name, members in families.items():
            members = np.atleast_1d(members).tolist()
            if not members or not set(members) <= set(labels):
                raise ValueError(
                    f"The family {name!r} must name some of the labels {labels}; got "
                    f"{members}."
                )
            hidden[name] = np.isin(codes, [labels.index(label) for label in members])
            if hidden[name].all():
                raise ValueError(f"The family {name!r} leaves no rows to train on.")
        return hidden

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of families.

        Parameters
        ----------
        X : None
            Ignored.
        y : array-like of shape (n_samples,)
            Labels.
        groups : None
            Ignored.

        Returns
        -------
        n_splits : int
            One for each family.
        """
        return len(self._hidden_rows(y))

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Indices, Indices]]:
        """Yield the training and test rows for each family.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, compared to find copies.
        y : array-like of shape (n_samples,)
            Labels.
        groups : array-like of shape (n_samples,), default=None
            The flow, session or host of each row. A group's known rows stay on one
            side.

        Yields
        ------
        train, test : ndarray
            Row numbers.
        """
        bounds = {"min_val": 0, "max_val": 1, "include_boundaries": "neither"}
        check_scalar(self.test_size, "test_size", Real, **bounds)
        check_consistent_length(X, y, groups)
        hidden = self._hidden_rows(y)
        copies = duplicate_groups(check_table(X))
        codes = pd.factorize(column_or_1d(y))[0]
        units = number_groups(groups, len(codes))
        seed = draw_seed(self.random_state)
        for is_hidden in hidden.values():
            known = np.flatnonzero(~is_hidden)
            train, test = hold_out(
                len(known),
                self.test_size,
                np.random.default_rng(seed),
                classes=codes[known],
                groups=None if units is None else units[known],
                copies=copies[known],
            )
            novel = np.flatnonzero(is_hidden & ~np.isin(copies, copies[known[train]]))
            yield known[train], np.union1d(known[test], novel)


def _evaluate(
    detector: Any,
    X: Any,
    y: NDArray[Any],
    groups: NDArray[Any] | None,
    fold: tuple[Indices, Indices],
    is_hidden: NDArray[np.bool_],
    alpha: float,
) -> dict[str, float]:
    train, test = fold
    is_novel = is_hidden[test]
    if is_novel.all():
        raise ValueError("There are too few distinct known rows to test on any.")
    key = fit_parameter(detector, "groups")
    options = {key: groups[train]} if key and groups is not None else {}
    with config_context(enable_metadata_routing=False):
        detector.fit(take_rows(X, train), y[train], **options)
    rows = take_rows(X, test)
    predicted = detector.predict(rows)
    if not np.isin(predicted, [-1, 1]).all():
        raise ValueError(
            "detector.predict must give +1 for known rows and -1 for novel ones, as "
            f"scikit-learn's detectors do; it gave {np.unique(predicted)[:5].tolist()}."
        )
    scores = detector.decision_function(rows)
    n_novel = is_novel.sum()
    result = {
        "n_novel": n_novel,
        "n_copies": is_hidden.sum() - n_novel,
        "n_known": len(test) - n_novel,
        "false_alarm_rate": np.mean(predicted[~is_novel] == -1),
    }
    if n_novel:
        result["detection_rate"] = np.mean(predicted[is_novel] == -1)
        result["detection_at_alpha"] = detection_at(is_novel, -scores, alpha)
        result["auroc"] = roc_auc_score(~is_novel, scores)
    return result


@validate_params(
    {
        "detector": [HasMethods(["fit", "predict", "decision_function"])],
        "families": [Mapping, "array-like", None],
        "alpha": [Interval(Real, 0, 1, closed="neither")],
        "benign_label": BENIGN_LABEL_CONSTRAINT,
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=False,
)
def leave_one_attack_out(
    detector: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    families: Families = None,
    groups: ArrayLike | None = None,
    alpha: float = 0.05,
    test_size: float = 0.3,
    benign_label: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    random_state: Any = None,
) -> pd.DataFrame:
    """Fit a detector without each family of attacks, and see if it flags that family.

    Parameters
    ----------
    detector : estimator
        One whose ``predict`` is -1 for novel rows and +1 for known ones, and whose
        ``decision_function`` is higher for known ones: either of this package's,
        ``IsolationForest``, or a Pipeline that ends in such a detector.
    X : array-like of shape (n_samples, n_features)
        Labelled traffic.
    y : array-like of shape (n_samples,)
        Its classes, benign included.
    families : list or dict, default=None
        The labels to hide, one at a time, or a dict from each family's name to its
        labels. None takes every label but the benign one.
    groups : array-like of shape (n_samples,), default=None
        The flow, session or host of each row. A group's known rows stay on one side,
        and a detector whose ``fit`` takes ``groups`` is given them.
    alpha : float, default=0.05
        The false-alarm rate of ``detection_at_alpha``. The detector keeps its own.
    test_size : float, default=0.3
        The share of distinct known rows, or of their groups, to test on.
    benign_label : str, int or bool, default=None
        The label that is never hidden, as in :class:`LeaveOneAttackOut`.
    n_jobs : int, default=None
        How many families are fitted at once, through joblib.
    verbose : int or bool, default=0
        Whether to show progress.
    random_state : int, RandomState instance or None, default=None
        Fixes the splits, and seeds a detector that has no seed of its own.

    Returns
    -------
    results : DataFrame
        A row for each ``family``. ``detection_rate`` and ``false_alarm_rate`` are the
        shares that ``predict`` flags of its ``n_novel`` rows, and of ``n_known``
        distinct known rows that training lacks. ``detection_at_alpha`` sets the
        threshold on those known rows instead, to compare detectors at equal false
        alarms, and ``auroc`` takes every threshold. ``n_copies`` of the family's rows
        equal a training row, which no detector can tell apart, and are left out.

    See Also
    --------
    LeaveOneAttackOut : The same folds, for ``GridSearchCV``.
    sklearn_advnids.plotting.NoveltyDisplay : Plots the results.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_advnids import NovelAttackDetector
    >>> from sklearn_advnids.datasets import make_payloads
    >>> from sklearn_advnids.model_selection import leave_one_attack_out
    >>> packets = make_payloads(400, n_bytes=64, random_state=0)
    >>> results = leave_one_attack_out(
    ...     NovelAttackDetector(GaussianNB()), packets.data, packets.target
    ... )
    >>> results["family"].tolist()
    ['Bot', 'Brute Force', 'DoS', 'PortScan', 'Web Attack']
    """
    table, labels = check_table(X), column_or_1d(y)
    cv = LeaveOneAttackOut(
        families,
        test_size=test_size,
        benign_label=benign_label,
        random_state=random_state,
    )
    hidden, units = cv._hidden_rows(labels), number_groups(groups, len(labels))
    rng = np.random.default_rng(draw_seed(random_state))
    seeded = configured_clone(detector, rng, benign_label)
    records = Parallel(n_jobs=n_jobs, return_as="generator")(
        delayed(_evaluate)(clone(seeded), table, labels, units, fold, rows, alpha)
        for fold, rows in zip(
            cv.split(table, labels, units), hidden.values(), strict=True
        )
    )
    progress = tqdm(records, total=len(hidden), unit="family", disable=not verbose)
    results = pd.DataFrame(list(progress), columns=_COLUMNS)
    results.insert(0, "family", list(hidden))
    if empty := results["family"][results["n_novel"] == 0].tolist():
        warn(
            f"Every row of {empty} equals a training row of another class, so the "
            "detection rates are NaN.",
        )
    return results
