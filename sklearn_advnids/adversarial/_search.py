"""Measure how easily a detector is evaded."""

from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch
from tqdm.auto import tqdm

from sklearn_advnids._estimator import _sklearn
from sklearn_advnids._estimator._fitting import draw_seed
from sklearn_advnids._estimator._labels import LABEL
from sklearn_advnids._estimator._sklearn import HasMethods, Interval, StrOptions
from sklearn_advnids._saving import SavedState
from sklearn_advnids._table._cells import Indices, Matrix, Table
from sklearn_advnids._table._columns import column_names
from sklearn_advnids._table._rows import duplicate_groups
from sklearn_advnids._table._validation import check_table
from sklearn_advnids.adversarial import _attacks
from sklearn_advnids.adversarial._attacks import Attempts, change
from sklearn_advnids.adversarial._rules import Rules, has_level
from sklearn_advnids.adversarial._threat_model import ThreatModel
from sklearn_advnids.metrics._detector import Detector, split_context

_MAX_DONORS = 5000
_CONSTRAINTS = {
    "estimator": [HasMethods(["predict"]), None],
    "threat_model": [ThreatModel, None],
    "n_queries": [Interval(Integral, 1, None, closed="left")],
    "method": [StrOptions({"query", "pgd", "cw"})],
    "reference": ["array-like", None],
    "benign_label": LABEL,
    "random_state": ["random_state"],
    "verbose": ["verbose"],
}


@dataclass(eq=False)
class EvasionSearch(SavedState):
    """Search for changes that make a detector pass malicious flows as benign.

    Use it to measure, and then harden, a detector of your own. Every row that it
    returns is valid under the threat model. A search that fails proves nothing, so the
    recall that it leaves is an upper bound. Values that worked for one row are tried on
    the others, so a row's result depends on its batch.

    Parameters
    ----------
    estimator : fitted classifier, outlier detector or Pipeline, default=None
        The detector; an outlier detector predicts -1 for an alert. It may be None
        inside :class:`AdversarialTrainingClassifier`, which supplies the current model.
        If a Pipeline starts with :class:`HostContext`, each flow keeps the context that
        it has in ``X``. To move that too, attack the later steps on its output.
    threat_model : ThreatModel, default=None
        What the attacker may change. None takes the detector's own.
    n_queries : int, default=200
        The most rows shown to the detector for each malicious row, the row itself
        included. A gradient counts as one query.
    method : {"query", "pgd", "cw"}, default="query"
        ``"query"`` copies values from benign flows and then climbs greedily; it works
        on any detector. ``"pgd"`` is projected gradient ascent with restarts.
        ``"cw"`` goes on to make each change as small as it can, in the style of
        Carlini and Wagner. Both need a last step that is linear or has
        ``input_gradient``, and change numeric columns only.
    reference : array-like or DataFrame of shape (n_reference, n_features), default=None
        Benign flows to imitate, besides those among the rows searched.
    benign_label : int, str or bool, default=None
        The detector's benign class. None means its own ``benign_label``, or else 0,
        False, or the one text label that reads normal or benign. For an outlier
        detector it is the benign label in ``y``, which may also hold +1 and -1.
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

    estimator: Any = None
    threat_model: ThreatModel | None = None
    n_queries: int = 200
    _: KW_ONLY
    method: str = "query"
    reference: Any = field(default=None, repr=False)
    benign_label: Any = None
    random_state: Any = None
    verbose: bool = False

    def __post_init__(self) -> None:
        _sklearn.validate_parameter_constraints(
            _CONSTRAINTS, vars(self), "EvasionSearch"
        )

    def __sklearn_clone__(self) -> Self:
        return copy(self)  # the detector stays fitted

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters of the search.

        Parameters
        ----------
        deep : bool, default=True
            Ignored, since the parameters of a fitted detector are not for tuning.

        Returns
        -------
        params : dict
            The value of each parameter.
        """
        return dict(vars(self))

    def set_params(self, **params: Any) -> Self:
        """Set some parameters of the search.

        Parameters
        ----------
        **params : dict
            The new values.

        Returns
        -------
        self : object
            The search.
        """
        if unknown := params.keys() - vars(self).keys():
            raise ValueError(f"Invalid parameters {sorted(unknown)} for EvasionSearch.")
        vars(self).update(vars(type(self)(**vars(self) | params)))
        return self

    def perturb(self, X: ArrayLike, y: ArrayLike | None = None) -> Any:
        """Change each malicious row so that it evades the detector, if it can.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows, as the detector takes them. The benign ones serve for imitation.
        y : array-like of shape (n_samples,), default=None
            Their labels, with NaN for none. None means that every row is malicious.

        Returns
        -------
        X_adv : ndarray or DataFrame of shape (n_samples, n_features)
            Valid rows. Benign rows, unlabelled ones and those that the detector misses
            anyway are unchanged, and a row that did not evade is its best attempt.
        """
        return self.search(X, y).data

    def search(self, X: ArrayLike, y: ArrayLike | None = None) -> Bunch:
        """Do as :meth:`perturb`, and say how each row fared.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows, as the detector takes them. The benign ones serve for imitation.
        y : array-like of shape (n_samples,), default=None
            Their labels, with NaN for none. None means that every row is malicious.

        Returns
        -------
        result : Bunch
            ``data`` is what :meth:`perturb` returns. The rest have shape (n_samples,):
            ``evaded`` marks the malicious rows that now pass as benign;
            ``n_queries`` is what that took, and infinite for all other rows;
            ``distance`` is the Euclidean size of the change to the numeric columns
            that the attacker sets, in their standard deviations.
        """
        X = check_table(X)
        context, model = split_context(self.estimator)
        detector = Detector(model, self.benign_label, y)
        threat_model = detector.threat_model(self.threat_model)
        table = Table.read(X if context is None else context.transform(X))
        rules = Rules(threat_model, table)
        rules.check_unscaled(table)
        if context is not None:  # the columns that it has added are fixed
            given = np.isin(column_names(table.native) or [], column_names(X) or [])
            rules.settable = rules.settable[given[rules.settable]]
        malicious, benign = np.ones(len(X), dtype=bool), np.zeros(len(X), dtype=bool)
        if y is not None:
            malicious, benign = detector.read_labels(X, y)
        if not malicious.any():
            raise ValueError("y marks no row as malicious, so none can be attacked.")

        # Equal rows fare alike, so each is attacked once.
        attacked = np.flatnonzero(malicious)
        groups = duplicate_groups(table.values[attacked])
        distinct = attacked[np.unique(groups, return_index=True)[1]]
        target = Attempts(detector, table, distinct, rules)
        scale = self._attack(target, np.flatnonzero(benign))

        values = table.values.copy(order="F")
        values[attacked] = target.repair(groups, target.best[groups])
        n_queries, distance = np.full(len(values), np.inf), np.zeros(len(values))
        n_queries[attacked] = target.evaded_at[groups]
        moves = change(target.original, target.best, scale)[:, target.numeric]
        distance[attacked] = np.linalg.norm(moves, axis=1)[groups]
        data = table.write(values, rules.movable)
        data = data if context is None else _with_columns_of(X, data)
        evaded = np.isfinite(n_queries)
        return Bunch(data=data, evaded=evaded, n_queries=n_queries, distance=distance)

    def _attack(self, target: Attempts, benign_rows: Indices) -> Matrix:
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
        budget, title = self.n_queries, f"Evasion ({self.method})"
        if self.method == "query":
            rounds = _attacks.query_attack(target, donors, seen, budget, rng)
        else:
            starts = imitated if len(donors) else _attacks.invent(target, seen, rng)
            rounds = _attacks.projected_gradient(target, starts, scale, budget, rng)
        with tqdm(None, title, budget, unit="query", disable=not self.verbose) as bar:
            for spent in rounds:
                bar.set_postfix(detected=len(target.detected()), refresh=False)
                bar.update(spent - bar.n)
        if self.method == "cw":
            _attacks.shrink_evasions(target, scale, budget)
        return scale

    def _donors(self, target: Attempts, benign: Indices, rng: Any) -> Matrix:
        """Return a sample of distinct benign rows."""
        table = target.table
        donors = table.values[benign]
        if self.reference is not None:
            extra = table.read_alike(self.reference, "reference").values.copy()
            for column in set(table.levels) & set(target.rules.settable):
                lacking = ~has_level(table, column, extra[:, column])
                cells = table.values[:, column]
                extra[lacking, column] = rng.choice(cells, lacking.sum())
            donors = np.vstack([donors, extra])
        distinct = np.unique(duplicate_groups(donors), return_index=True)[1]
        return donors[rng.permutation(distinct)[:_MAX_DONORS]]


def _with_columns_of(X: Any, changed: Any) -> Any:
    """Return ``X``, with each column that ``changed`` also has taken from there."""
    frame, changed = nw.from_native(X), nw.from_native(changed)
    shared = [changed[name] for name in changed.columns if name in frame.columns]
    return frame.with_columns(shared).to_native()
