"""Measure how easily a detector is evaded."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from sklearn_advnids._estimator._fitting import draw_seed
from sklearn_advnids._estimator._labels import (
    BENIGN_LABEL_CONSTRAINT,
    benign_index,
    malicious_rows,
)
from sklearn_advnids._estimator._sklearn import (
    HasMethods,
    Interval,
    StrOptions,
    validate_params,
)
from sklearn_advnids._estimator._wrappers import split_steps
from sklearn_advnids._table._cells import Indices, Matrix, Table
from sklearn_advnids._table._rows import duplicate_groups
from sklearn_advnids._table._validation import check_table
from sklearn_advnids.adversarial._gradient_attacks import (
    change_size,
    projected_gradient,
    shrink_evasions,
)
from sklearn_advnids.adversarial._query_attack import invent_values, query_attack
from sklearn_advnids.adversarial._rules import has_level
from sklearn_advnids.adversarial._target import Target
from sklearn_advnids.adversarial._threat_model import ThreatModel

_MAX_DONORS = 5000


def benign_class(model: Any, benign_label: Any) -> int:
    """Return the position of a fitted model's benign class, which it may know."""
    if not hasattr(model, "classes_"):
        if hasattr(model, "fit"):
            check_is_fitted(model)
        raise TypeError(f"estimator must be a fitted classifier; got {model!r}.")
    if benign_label is None:
        benign_label = getattr(split_steps(model)[1], "benign_label", None)
    return benign_index(model.classes_, benign_label)


class EvasionSearch:
    """Search for changes that make a detector pass malicious flows as benign.

    Use it to measure, and then harden, a detector of your own. Every row that it
    returns is valid under the threat model. A search that fails proves nothing, so the
    recall that it leaves is an upper bound.

    Parameters
    ----------
    estimator : fitted classifier or Pipeline
        The detector. It may be None inside :class:`AdversarialTrainingClassifier`,
        which supplies the current model.
    threat_model : ThreatModel
        What the attacker may change.
    n_queries : int, default=200
        The most rows shown to the detector for each malicious row, the row itself
        included. A gradient counts as one query.
    method : {"query", "pgd", "cw"}, default="query"
        ``"query"`` copies values from benign flows and then climbs greedily; it works
        on any classifier. ``"pgd"`` is projected gradient ascent with restarts.
        ``"cw"`` goes on to make each change as small as it can, in the style of
        Carlini and Wagner. Both need a last step that is linear or has
        ``input_gradient``, and change numeric columns only.
    reference : array-like or DataFrame of shape (n_reference, n_features), default=None
        Benign flows to imitate, besides those among the rows searched.
    benign_label : int, str or bool, default=None
        The detector's benign class. None means its own ``benign_label``, or else 0,
        False, or the one text label that reads normal or benign.
    random_state : int, RandomState instance or None, default=None
        Fixes the result.
    verbose : bool, default=False
        Whether to show progress.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_advnids import EvasionSearch, FlowPreprocessor, ThreatModel
    >>> from sklearn_advnids.datasets import make_flows
    >>> flows = make_flows(500, random_state=0)
    >>> X, y = flows.data, flows.target
    >>> tree = DecisionTreeClassifier(random_state=0)
    >>> detector = make_pipeline(FlowPreprocessor(), tree).fit(X, y)
    >>> threat_model = ThreatModel.unsw_nb15()
    >>> X_adv = EvasionSearch(detector, threat_model, random_state=0).perturb(X, y)
    >>> bool(threat_model.is_valid(X, X_adv).all())
    True
    >>> bool(detector.predict(X_adv)[y == 1].mean() < 0.5)
    True
    """

    @validate_params(
        {
            "estimator": [HasMethods(["predict"]), None],
            "threat_model": [ThreatModel],
            "n_queries": [Interval(Integral, 1, None, closed="left")],
            "method": [StrOptions({"query", "pgd", "cw"})],
            "reference": ["array-like", None],
            "benign_label": BENIGN_LABEL_CONSTRAINT,
            "random_state": ["random_state"],
            "verbose": ["verbose"],
        },
        prefer_skip_nested_validation=True,
    )
    def __init__(
        self,
        estimator: Any,
        threat_model: ThreatModel,
        n_queries: int = 200,
        *,
        method: str = "query",
        reference: Any = None,
        benign_label: Any = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.threat_model = threat_model
        self.n_queries = n_queries
        self.method = method
        self.reference = reference
        self.benign_label = benign_label
        self.random_state = random_state
        self.verbose = verbose

    def __repr__(self) -> str:
        return (
            f"EvasionSearch({self.estimator!r}, {self.threat_model!r}, "
            f"n_queries={self.n_queries}, method={self.method!r})"
        )

    def perturb(self, X: ArrayLike, y: ArrayLike | None = None) -> Any:
        """Change each malicious row so that it evades the detector, if it can.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows, as the detector takes them. The benign ones serve for imitation.
        y : array-like of shape (n_samples,), default=None
            Their labels. None means that every row is malicious.

        Returns
        -------
        X_adv : ndarray or DataFrame of shape (n_samples, n_features)
            Valid rows. Benign rows and those that the detector misses anyway are
            unchanged, and a row that did not evade is its best attempt.
        """
        return self.search(X, y).data

    def search(self, X: ArrayLike, y: ArrayLike | None = None) -> Bunch:
        """Do as :meth:`perturb`, and say how each row fared.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows, as the detector takes them. The benign ones serve for imitation.
        y : array-like of shape (n_samples,), default=None
            Their labels. None means that every row is malicious.

        Returns
        -------
        result : Bunch
            ``data`` is what :meth:`perturb` returns. The rest have shape (n_samples,):
            ``evaded`` marks the malicious rows that now pass as benign;
            ``n_queries`` is what that took, and infinite for all other rows;
            ``distance`` is the Euclidean size of the change to the numeric columns
            that the attacker sets, in their standard deviations.
        """
        benign = benign_class(self.estimator, self.benign_label)
        table = Table.read(check_table(X))
        rules = self.threat_model._rules(table)
        rules.check_unscaled(table)
        malicious = np.ones(len(table.values), dtype=bool)
        if y is not None:
            classes = np.asarray(self.estimator.classes_)
            malicious = malicious_rows(X, y, classes.tolist()[benign], classes)
        if not malicious.any():
            raise ValueError("y marks no row as malicious, so none can be attacked.")

        # Equal rows fare alike, so each is attacked once.
        attacked = np.flatnonzero(malicious)
        groups = duplicate_groups(table.values[attacked])
        distinct = attacked[np.unique(groups, return_index=True)[1]]
        target = Target(self.estimator, benign, table, distinct, rules)
        scale = self._attack(target, np.flatnonzero(~malicious))

        values = table.values.copy(order="F")
        values[attacked] = target.repair(groups, target.best[groups])
        n_queries, distance = np.full(len(values), np.inf), np.zeros(len(values))
        n_queries[attacked] = target.evaded_at[groups]
        distance[attacked] = change_size(
            target.original, np.where(target.numeric, target.best, np.nan), scale
        )[groups]
        return Bunch(
            data=table.write(values, rules.movable),
            evaded=np.isfinite(n_queries),
            n_queries=n_queries,
            distance=distance,
        )

    def _attack(self, target: Target, benign_rows: Indices) -> Matrix:
        """Run the attack, and return the scale of each settable column."""
        if self.method != "query" and target.input_gradient is None:
            raise ValueError(
                f"method={self.method!r} needs a model that is linear or has "
                "input_gradient, alone or at the end of a Pipeline. Use "
                "method='query' for others."
            )
        rng = np.random.default_rng(draw_seed(self.random_state))
        donors = self._donors(target, benign_rows, rng)
        imitated = donors[:, target.rules.settable]
        seen = np.vstack([imitated, target.original])
        scale = np.ma.masked_invalid(seen).std(axis=0).filled(0)
        scale = np.where(scale > 0, scale, np.abs(np.nan_to_num(seen[0], posinf=1)))
        scale[scale == 0] = 1

        target.look(with_scores=self.n_queries > 1)
        if not len(target.rules.settable):
            return scale
        if self.method == "query":
            rounds = query_attack(target, donors, seen, self.n_queries, rng)
        else:
            starts = imitated if len(donors) else invent_values(target, seen, rng)
            rounds = projected_gradient(target, starts, scale, self.n_queries, rng)
        self._run(rounds, target)
        if self.method == "cw":
            shrink_evasions(target, scale, self.n_queries)
        return scale

    def _donors(
        self, target: Target, benign_rows: Indices, rng: np.random.Generator
    ) -> Matrix:
        """Return a sample of distinct benign rows."""
        table = target.table
        donors = table.values[benign_rows]
        if self.reference is not None:
            extra = table.read_alike(self.reference, "reference").values.copy()
            for column in set(table.levels) & set(target.rules.settable):
                lacking = ~has_level(table, column, extra[:, column])
                extra[lacking, column] = rng.choice(
                    table.values[:, column], lacking.sum()
                )
            donors = np.vstack([donors, extra])
        distinct = np.unique(duplicate_groups(donors), return_index=True)[1]
        return donors[rng.permutation(distinct)[:_MAX_DONORS]]

    def _run(self, rounds: Iterable[int], target: Target) -> None:
        with tqdm(
            total=self.n_queries,
            desc=f"Evasion ({self.method})",
            unit="query",
            disable=not self.verbose,
        ) as bar:
            for spent in rounds:
                bar.set_postfix(detected=len(target.detected()), refresh=False)
                bar.update(spent - bar.n)
