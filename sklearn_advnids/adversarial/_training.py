"""Adversarial training."""

from copy import copy
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from tqdm.auto import trange

from sklearn_advnids._estimator._defaults import TunableDefaults
from sklearn_advnids._estimator._fitting import configured_clone, draw_seed, fit_method
from sklearn_advnids._estimator._labels import LABEL, split_labels
from sklearn_advnids._estimator._sklearn import HasMethods, Interval
from sklearn_advnids._estimator._tags import with_input_of
from sklearn_advnids._estimator._wrappers import fit_arguments, fit_classifier
from sklearn_advnids._saving import SavedState
from sklearn_advnids._table._cells import Matrix
from sklearn_advnids._table._rows import hash_rows, stack_rows, take_rows
from sklearn_advnids._table._validation import check_fit_input, check_predict_input
from sklearn_advnids.adversarial._perturbers import LDAFGSMPerturber
from sklearn_advnids.adversarial._search import EvasionSearch
from sklearn_advnids.adversarial._threat_model import ThreatModel
from sklearn_advnids.preprocessing._flow import FlowPreprocessor


def _as_list(perturbers: Any) -> list[Any]:
    return list(perturbers) if isinstance(perturbers, list | tuple) else [perturbers]


@dataclass(eq=False, repr=False)
class AdversarialTrainingClassifier(SavedState, ClassifierMixin, TunableDefaults):
    """Train a classifier on flows together with perturbed copies of the malicious ones.

    This raises the cost of evasion but guarantees nothing: a longer search finds new
    gaps. :class:`RobustFlowClassifier` gives a guarantee.

    Parameters
    ----------
    estimator : classifier or Pipeline, default=None
        The model to train. None is a :class:`FlowPreprocessor` that keeps correlated
        columns, followed by bagged trees if there is a search, and otherwise by
        :class:`~sklearn.ensemble.HistGradientBoostingClassifier`. Against a search,
        boosting is erratic: its trees add up, so an attacker can collect the most
        benign leaf of each, and one such find may clear a whole family of attacks.
    perturbers : perturber or list of perturbers, default=None
        What makes the copies. An :class:`EvasionSearch` attacks the current model in
        every round, whatever its own ``estimator``, and adds the rows that evade;
        tune its budget as ``perturbers__n_queries``.
        Any other perturber is fitted once and adds a copy of each malicious row. None
        is an ``EvasionSearch`` if there is a ``threat_model``, and otherwise an
        :class:`LDAFGSMPerturber`.
    n_rounds : int, default=5
        The most rounds of searching and refitting. They stop early once no row evades.
    threat_model : ThreatModel, default=None
        For every search or perturber that has none of its own.
    keep_balance : bool, default=True
        Whether a row shares its weight with its copies, which leaves the malicious
        share of the training set as it was; otherwise false alarms rise steeply. It has
        no effect on a model whose last step takes no ``sample_weight``.
    benign_label : int, str or bool, default=None
        The benign class; all others are malicious. None means 0, False, or the one
        text label that reads normal or benign.
    random_state : int, RandomState instance or None, default=None
        Seeds the model and the perturbers, where their own ``random_state`` is None.
    verbose : bool, default=False
        Whether to show progress.

    Attributes
    ----------
    estimator_ : classifier
        Of the models before and after each round, the one that fewest rows evaded.
    evasion_rates_ : ndarray of shape (n_rounds_run,)
        The share of malicious training rows that evaded at the start of each round.
        It is empty without a search.
    n_copies_ : int
        Number of perturbed rows that it was trained on.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_features_in_ : int
        Number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had any.

    Examples
    --------
    >>> from sklearn_advnids import AdversarialTrainingClassifier, ThreatModel
    >>> from sklearn_advnids.datasets import make_flows
    >>> flows = make_flows(400, random_state=0)
    >>> model = AdversarialTrainingClassifier(
    ...     n_rounds=2, threat_model=ThreatModel.unsw_nb15(), random_state=0
    ... )
    >>> model.fit(flows.data, flows.target).evasion_rates_.shape
    (2,)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimator": [HasMethods(["fit", "predict"]), None],
        "perturbers": [HasMethods(["perturb"]), list, tuple, None],
        "n_rounds": [Interval(Integral, 1, None, closed="left")],
        "threat_model": [ThreatModel, None],
        "keep_balance": ["boolean"],
        "benign_label": LABEL,
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    estimator: Any = None
    perturbers: Any = None
    n_rounds: int = 5
    _: KW_ONLY
    threat_model: ThreatModel | None = None
    keep_balance: bool = True
    benign_label: Any = None
    random_state: Any = None
    verbose: bool = False

    @fit_method
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on the flows and their copies, in rounds.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows, in the units of the threat model. Put any scaler in ``estimator``.
        y : array-like of shape (n_samples,)
            Class labels. A copy keeps the label of its original.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        table, labels = check_fit_input(self, X, y)
        self.classes_, codes, position = split_labels(labels, self.benign_label)
        benign, malicious = self.classes_.tolist()[position], codes != position
        rng = np.random.default_rng(draw_seed(self.random_state))
        template = configured_clone(self._given_or_default("estimator"), rng, benign)
        perturbers = _as_list(self._given_or_default("perturbers"))
        if not perturbers or not all(hasattr(p, "perturb") for p in perturbers):
            raise ValueError(f"perturbers must have a perturb method: {perturbers}.")
        searches = [p for p in perturbers if isinstance(p, EvasionSearch)]
        hashes = hash_rows(table)
        parts, origins = [table], [np.arange(len(labels))]

        def add(X_adv: Any, wanted: NDArray[np.bool_]) -> int:
            rows = np.flatnonzero(wanted & (hash_rows(X_adv) != hashes))
            parts.append(take_rows(X_adv, rows))
            origins.append(rows)
            return len(rows)

        def train() -> Any:
            rows, params = np.concatenate(origins), {}
            if self.keep_balance and len(rows) > len(labels):
                weights = 1 / np.bincount(rows)[rows]
                params = fit_arguments(template, "sample_weight", weights)
            X_all = stack_rows(parts)
            return fit_classifier(clone(template), X_all, labels[rows], **params)

        for perturber in perturbers:
            if perturber not in searches:
                if hasattr(perturber, "get_params"):
                    perturber = configured_clone(perturber, rng, benign)
                    if perturber.get_params().get("threat_model", "absent") is None:
                        perturber.set_params(threat_model=self.threat_model)
                    perturber = perturber.fit(table, labels)
                add(perturber.perturb(table, labels), malicious)
        model, rates = train(), []
        self.estimator_, self.n_copies_ = model, sum(map(len, origins[1:]))
        # A refit can open a new gap, so the last model is searched too.
        n_searches = self.n_rounds + 1 if searches else 0
        for turn in trange(n_searches, desc="Searches", disable=not self.verbose):
            aimed = [self._aimed(search, model, benign, rng) for search in searches]
            results = [search.search(table, labels) for search in aimed]
            rates.append(np.any([r.evaded for r in results], axis=0)[malicious].mean())
            if rates[-1] == min(rates):
                self.estimator_, self.n_copies_ = model, sum(map(len, origins[1:]))
            if turn == self.n_rounds or not sum(add(r.data, r.evaded) for r in results):
                break
            model = train()
        self.evasion_rates_ = np.array(rates[: self.n_rounds])
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict the class of each row.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            Class labels.
        """
        table = check_predict_input(self, X)
        return self.estimator_.predict(table)

    @available_if(lambda self: self._model_has("predict_proba"))
    def predict_proba(self, X: ArrayLike) -> Matrix:
        """Return the model's class probabilities.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            Probabilities in the order of ``classes_``.
        """
        table = check_predict_input(self, X)
        return self.estimator_.predict_proba(table)

    @available_if(lambda self: self._model_has("decision_function"))
    def decision_function(self, X: ArrayLike) -> Matrix:
        """Return the model's decision function; for the bagged trees, log-odds.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            Higher means more likely; with two classes, the second.
        """
        table = check_predict_input(self, X)
        if hasattr(self.estimator_, "decision_function"):
            return self.estimator_.decision_function(table)
        scores = np.log(self.estimator_.predict_proba(table) + 1e-3)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    @property
    def _wrapped(self) -> Any:
        """The model whose gradient an attack should follow."""
        return self.estimator_

    def _defaults(self) -> dict[str, Any]:
        perturber = LDAFGSMPerturber() if self.threat_model is None else EvasionSearch()
        given = _as_list(perturber if self.perturbers is None else self.perturbers)
        model = HistGradientBoostingClassifier()
        if any(isinstance(p, EvasionSearch) for p in given):
            # Each tree sees every column, so that it can decide on those out of reach,
            # and is pruned, so that it makes no exception for a few benign rows.
            model = RandomForestClassifier(
                n_estimators=16,
                max_features=None,
                max_samples=0.5,
                min_weight_fraction_leaf=1e-3,
                min_impurity_decrease=1e-4,
            )
        prepare = FlowPreprocessor(n_levels=20, max_correlation=None)
        return {"estimator": make_pipeline(prepare, model), "perturbers": perturber}

    def _model_has(self, method: str) -> bool:
        return self.estimator is None or hasattr(self.estimator, method)

    def _aimed(self, search: Any, model: Any, benign: Any, rng: Any) -> EvasionSearch:
        """Return a copy of a search that attacks this model."""
        search = copy(search)
        search.estimator, search.benign_label = model, benign
        search.threat_model = search.threat_model or self.threat_model
        if search.random_state is None:
            search.random_state = int(rng.integers(2**31))
        return search

    def __sklearn_tags__(self) -> Tags:
        return with_input_of(self.estimator, super().__sklearn_tags__())
