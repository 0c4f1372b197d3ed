"""Measure a detector under evasion, and against families of attacks hidden from it."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from sklearn_advnids._calibration import number_groups
from sklearn_advnids._estimator._fitting import configured_clone, draw_seed
from sklearn_advnids._estimator._labels import LABEL
from sklearn_advnids._estimator._sklearn import HasMethods, Interval, validate_params
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._estimator._wrappers import fit_arguments, split_steps
from sklearn_advnids._table._cells import Mask
from sklearn_advnids._table._rows import take_rows
from sklearn_advnids._table._validation import check_table
from sklearn_advnids.adversarial._attacks import gradient_of
from sklearn_advnids.adversarial._search import EvasionSearch
from sklearn_advnids.adversarial._threat_model import ThreatModel
from sklearn_advnids.metrics._detector import Detector, read_signs, split_context
from sklearn_advnids.metrics._scorers import detection_at
from sklearn_advnids.model_selection._split import Families, LeaveOneAttackOut

_CONSTRAINTS = {
    "estimator": [HasMethods(["predict"])],
    "detector": [HasMethods(["fit", "predict", "decision_function"])],
    "X": ["array-like"],
    "y": ["array-like"],
    "threat_model": [ThreatModel, None],
    "attacks": [str, list, tuple, None],
    "n_queries": [Integral, "array-like"],
    "categories": ["array-like", None],
    "families": [Mapping, "array-like", None],
    "alpha": [Interval(Real, 0, 1, closed="neither")],
    "benign_label": LABEL,
    "n_jobs": [Integral, None],
    "random_state": ["random_state"],
    "verbose": ["verbose"],
}


@validate_params(_CONSTRAINTS, prefer_skip_nested_validation=False)
def evaluate_robustness(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    threat_model: ThreatModel | None = None,
    *,
    attacks: str | Sequence[Any] | None = None,
    n_queries: int | Iterable[int] = (10, 30, 100, 300, 1000),
    categories: ArrayLike | None = None,
    benign_label: Any = None,
    random_state: Any = None,
    verbose: bool = False,
) -> pd.DataFrame:
    """Measure a fitted detector's recall against an attacker's query budget.

    The true recall under attack lies between ``certified_recall``, which is proved,
    and ``recall``, which a better attack may lower. Certified rows are attacked like
    all others, so the two figures are independent.

    Parameters
    ----------
    estimator : fitted classifier, outlier detector or Pipeline
        The detector. Any class but the benign one is an alert, as is an outlier
        detector's -1.
    X : array-like or DataFrame of shape (n_samples, n_features)
        Test flows, benign and malicious. The attacks imitate the benign ones.
    y : array-like of shape (n_samples,)
        Their labels. A row whose label is NaN counts in no figure.
    threat_model : ThreatModel, default=None
        What the attacker may change. None takes the detector's own.
    attacks : str or list, default=None
        Methods of :class:`~sklearn_advnids.EvasionSearch`, and perturbers, which are
        fitted on ``X`` unless they are fitted already. None is ``"query"``, and also
        ``"pgd"`` if the detector has gradients.
    n_queries : int or list of int, default=(10, 30, 100, 300, 1000)
        The budgets for each row. One search at the largest gives them all.
    categories : array-like of shape (n_samples,), default=None
        The attack category of each row. None takes ``y`` if that has several.
    benign_label : int, str or bool, default=None
        The detector's benign class. None means its own ``benign_label``, or else 0,
        False, or the one text label that reads normal or benign. For an outlier
        detector it is the benign label in ``y``, which may also hold +1 and -1.
    random_state : int, RandomState instance or None, default=None
        Fixes the attacks.
    verbose : bool, default=False
        Whether to show progress.

    Returns
    -------
    results : DataFrame
        One row for each ``attack``, ``category`` and ``n_queries``. The attack
        ``"none"`` is clean traffic, and ``"strongest"`` takes for each flow whichever
        attack worked. The category ``"all"`` pools the others. ``n_rows`` counts the
        malicious flows, ``recall`` is the share that alert both as they are and as
        changed, ``certified_recall`` is the share that provably always will, and
        ``false_alarm_rate`` is the share of benign flows that alert.

    Examples
    --------
    >>> from sklearn_advnids import RobustFlowClassifier, ThreatModel
    >>> from sklearn_advnids.datasets import make_flows
    >>> from sklearn_advnids.model_selection import evaluate_robustness
    >>> train, test = make_flows(1000, random_state=0), make_flows(200, random_state=1)
    >>> detector = RobustFlowClassifier(threat_model=ThreatModel.unsw_nb15())
    >>> detector = detector.fit(train.data, train.target)
    >>> results = evaluate_robustness(detector, test.data, test.target, n_queries=50)
    >>> results[["attack", "category", "n_queries"]]
          attack category  n_queries
    0       none      all          0
    1      query      all         50
    2  strongest      all         50
    """
    budgets = np.unique(np.asarray(n_queries))
    if not budgets.size or budgets.dtype.kind not in "iu" or budgets[0] < 1:
        raise ValueError(f"n_queries must be positive integers; got {n_queries!r}.")
    detector, X = Detector(estimator, benign_label, y), check_table(X)
    threat_model = detector.threat_model(threat_model)
    malicious, benign = detector.read_labels(X, y)
    if not malicious.any() or not benign.any():
        raise ValueError(
            "y must hold both malicious and benign rows, since recall means nothing "
            "without the false-alarm rate."
        )
    if n_unlabelled := np.sum(~malicious & ~benign):
        warn(f"{n_unlabelled:,} rows have no label, and count in no figure.")
    subsets = _subsets(malicious, y, categories)
    alerts = detector.alerts(X)
    certified = _certified(estimator, X, threat_model)
    if attacks is None:
        attacks = ["query", "pgd"] if gradient_of(estimator) else ["query"]

    search = EvasionSearch(estimator, threat_model, int(budgets[-1]), verbose=verbose)
    search.set_params(benign_label=detector.label, random_state=random_state)
    detected = {("none", 0): alerts}
    for attack in [attacks] if isinstance(attacks, str) else attacks:
        if isinstance(attack, str):
            cost = search.set_params(method=attack).search(X, y).n_queries
            detected |= {(attack, int(n)): cost > n for n in budgets}
        else:
            X_adv = _perturbed(attack, X, y, malicious, benign, threat_model)
            name = type(attack).__name__
            while (name, 0) in detected:
                name += "'"
            detected[name, 0] = alerts & detector.alerts(X_adv)
    for budget in budgets.tolist():
        within = [rows for (_, n), rows in detected.items() if n <= budget]
        detected["strongest", budget] = np.logical_and.reduce(within)

    return pd.DataFrame(
        {
            "attack": attack,
            "category": category,
            "n_queries": budget,
            "n_rows": subset.sum(),
            "recall": rows[subset].mean(),
            "certified_recall": certified[subset].mean(),
            "false_alarm_rate": alerts[benign].mean(),
        }
        for category, subset in subsets.items()
        for (attack, budget), rows in detected.items()
    )


def _subsets(malicious: Mask, y: Any, categories: Any) -> dict[Any, Mask]:
    """Return the malicious rows of each category."""
    labels = column_or_1d(y if categories is None else categories)
    check_consistent_length(malicious, labels)
    labels = np.where(pd.isna(labels), "unknown", labels.astype(object))
    names = sorted(set(labels[malicious]), key=str)
    if categories is None and len(names) == 1:
        names = []
    return {"all": malicious} | {name: malicious & (labels == name) for name in names}


def _certified(estimator: Any, X: Any, threat_model: ThreatModel) -> Mask:
    """Mark the rows that are certified against this threat model."""
    context, estimator = split_context(estimator)
    front, last = split_steps(estimator)
    if hasattr(last, "certified") and last.threat_model_ is not None:
        if not front and last.threat_model_ == threat_model:
            return last.certified(X if context is None else context.transform(X))
        warn(
            "The detector's certificate is for another threat model, or for the output "
            "of earlier Pipeline steps, so certified_recall is 0.",
        )
    return np.zeros(len(X), dtype=bool)


def _perturbed(
    perturber: Any, X: Any, y: Any, malicious: Mask, benign: Mask, threat_model: Any
) -> Any:
    """Return the perturber's rows, repaired to fit the threat model."""
    if not hasattr(perturber, "perturb"):
        raise ValueError(f"attacks must hold method names or perturbers: {perturber}.")
    if hasattr(perturber, "fit") and not hasattr(perturber, "n_features_in_"):
        perturber, y = clone(perturber), malicious.astype(int)
        if getattr(perturber, "threat_model", "absent") is None:
            perturber.set_params(threat_model=threat_model)
        if getattr(perturber, "benign_label", None) is not None:
            perturber.set_params(benign_label=0)
        labelled = np.flatnonzero(malicious | benign)
        perturber.fit(take_rows(X, labelled), y[labelled])
    else:  # an unlabelled row passes as benign, and so is left alone
        y = column_or_1d(y)
        y = np.where(malicious, y, y[benign.argmax()])
    return threat_model.repair(X, perturber.perturb(X, y))


def _evaluate(
    detector: Any, X: Any, y: Any, groups: Any, fold: Any, is_hidden: Any, alpha: float
) -> dict[str, float]:
    train, test = fold
    is_novel = is_hidden[test]
    if is_novel.all():
        raise ValueError("There are too few distinct known rows to test on any.")
    options = {} if groups is None else fit_arguments(detector, "groups", groups[train])
    with config_context(enable_metadata_routing=False):
        detector.fit(take_rows(X, train), y[train], **options)
    rows = take_rows(X, test)
    alerts = read_signs(detector.predict(rows))
    scores, n_novel = detector.decision_function(rows), is_novel.sum()
    at_alpha = detection_at(is_novel, -scores, alpha) if n_novel else np.nan
    return {
        "detection_rate": alerts[is_novel].mean() if n_novel else np.nan,
        "false_alarm_rate": alerts[~is_novel].mean(),
        "auroc": roc_auc_score(~is_novel, scores) if n_novel else np.nan,
        "detection_at_alpha": at_alpha,
        "n_novel": n_novel,
        "n_copies": is_hidden.sum() - n_novel,
        "n_known": len(test) - n_novel,
    }


@validate_params(_CONSTRAINTS, prefer_skip_nested_validation=False)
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
    folds = zip(cv.split(table, labels, units), hidden.values(), strict=True)
    records = Parallel(n_jobs=n_jobs, return_as="generator")(
        delayed(_evaluate)(clone(seeded), table, labels, units, fold, rows, alpha)
        for fold, rows in folds
    )
    progress = tqdm(records, total=len(hidden), unit="family", disable=not verbose)
    results = pd.DataFrame(list(progress))
    results.insert(0, "family", list(hidden))
    if empty := results["family"][results["n_novel"] == 0].tolist():
        warn(f"Every row of {empty} equals a training row, so detection rates are NaN.")
    return results
