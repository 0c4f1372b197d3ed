"""The flow paper's stack."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, TransformerMixin, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import Bunch, Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from sklearn_advnids._calibration import number_groups
from sklearn_advnids._estimator._defaults import TunableDefaults
from sklearn_advnids._estimator._fitting import configured_clone, draw_seed, fit_method
from sklearn_advnids._estimator._labels import LABEL, encode_labels
from sklearn_advnids._estimator._sklearn import (
    HasMethods,
    StrOptions,
    _VisualBlock,
    check_weights,
    input_names,
)
from sklearn_advnids._estimator._wrappers import fit_arguments, fit_classifier
from sklearn_advnids._saving import SavedState
from sklearn_advnids._table._cells import Indices, Matrix, Table, check_numbers
from sklearn_advnids._table._rows import hash_rows, take_rows
from sklearn_advnids._table._validation import check_fit_input, check_predict_input
from sklearn_advnids.adversarial import FeatureMeanPerturber, LDAFGSMPerturber

_MOST_COPIES = 10  # of each row on average, in a resampled set


def _paper_members() -> list[tuple[str, Any]]:
    logistic = LogisticRegression(max_iter=1000)
    # The paper tunes its members; this light pruning was best on validation rows.
    tree = DecisionTreeClassifier(min_impurity_decrease=5e-5)
    lda = LinearDiscriminantAnalysis()
    return [
        ("logistic", make_pipeline(StandardScaler(), logistic)),
        ("tree", make_pipeline(LDAFGSMPerturber(), StandardScaler(), tree)),
        ("lda", make_pipeline(FeatureMeanPerturber(), StandardScaler(), lda)),
    ]


def _vote(member: Any, X: Any, classes: NDArray[Any], voting: str) -> Matrix:
    """Return a member's vote for each class; with two, for the second only."""
    if voting == "hard":
        votes = (np.asarray(member.predict(X))[:, None] == classes).astype(np.float64)
    else:  # a fold can lack a rare class
        votes = np.zeros((len(X), len(classes)))
        votes[:, np.searchsorted(classes, member.classes_)] = member.predict_proba(X)
    return votes[:, 1:] if len(classes) == 2 else votes


def _resample(weights: Matrix, seed: int) -> Indices:
    """Repeat each row in proportion to its weight; whole weights are met exactly."""
    n_rows = np.clip(weights.sum(), np.sum(weights > 0), _MOST_COPIES * len(weights))
    ends = np.cumsum(weights * (n_rows / weights.sum()))
    counts = np.diff(np.floor(ends + np.random.default_rng(seed).random()), prepend=0)
    return np.arange(len(weights)).repeat(counts.astype(np.intp))


def _fit_rows(
    model: Any, X: Any, rows: Indices, y: Any, weights: Any, groups: Any, seed: int
) -> Any:
    """Fit a clone on some rows, with their weights and groups where there are any."""
    params = {}
    if weights is not None:
        rows = rows[weights[rows] > 0]
        if not (params := fit_arguments(model, "sample_weight", weights[rows])):
            rows = rows[_resample(weights[rows], seed)]
    if groups is not None:
        params |= fit_arguments(model, "groups", groups[rows])
    is_whole = np.array_equal(rows, np.arange(len(y)))
    X = X if is_whole else take_rows(X, rows)
    return fit_classifier(clone(model), X, y[rows], **params)


@dataclass(eq=False, repr=False)
class SoftStackingClassifier(
    SavedState, ClassifierMixin, TransformerMixin, TunableDefaults
):
    """Stack classifiers that are each trained on their own adversarial set.

    This is the ensemble of Bierbrauer et al. The members vote on the untouched rows,
    and a final classifier learns from the votes. A member's parameters are reached
    through its name, as in ``tree__ldafgsmperturber__epsilon``.

    It does not withstand an attacker who adapts to it; see
    :class:`RobustFlowClassifier` for a detector that does.

    Parameters
    ----------
    estimators : list of (str, estimator), default=None
        The members: any classifiers or Pipelines. None is the paper's three, each
        standardized on its own set: ``"logistic"`` regression on the original rows, a
        decision ``"tree"`` after :class:`LDAFGSMPerturber`, and ``"lda"`` after
        :class:`FeatureMeanPerturber`.
    final_estimator : estimator, default=None
        The classifier above them. None is logistic regression, which names such as
        ``final_estimator__class_weight`` tune. The paper's ``GaussianNB()`` gives
        probabilities that round to 0 or 1. Another stack gives three levels.
    voting : {"soft", "hard"}, default="soft"
        Whether members pass on their probabilities or their predicted classes.
    cv : int, cross-validation splitter or iterable, default=None
        None trains the final estimator on in-sample votes, as the paper does.
        Otherwise it gets out-of-fold votes, and every row must be in one test fold.
    n_jobs : int, default=None
        Number of members and folds fitted in parallel.
    random_state : int, RandomState instance or None, default=None
        Seeds every member and step whose own ``random_state`` is None.
    benign_label : int, str or bool, default=None
        Given to every member and step whose own ``benign_label`` is None.
    passthrough : bool, default=False
        Whether the final estimator sees ``X`` as well as the votes. ``X`` must then be
        finite numbers, which are standardized for the default final estimator.

    Attributes
    ----------
    estimators_ : list of estimators
        The members, fitted on all rows.
    named_estimators_ : Bunch
        The same, by name.
    member_names_ : list of str
        Their names.
    final_estimator_ : estimator
        The fitted final classifier.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_features_in_ : int
        Number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had any.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn_advnids import SoftStackingClassifier
    >>> X, y = make_classification(class_sep=3, random_state=0)
    >>> stack = SoftStackingClassifier(random_state=0)
    >>> stack = stack.set_params(tree__ldafgsmperturber__epsilon=0.25)
    >>> stack.fit(X[:80], y[:80]).score(X[80:], y[80:]) > 0.9
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimators": [list, tuple, None],
        "final_estimator": [HasMethods(["fit", "predict"]), None],
        "voting": [StrOptions({"soft", "hard"})],
        "cv": ["cv_object"],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
        "benign_label": LABEL,
        "passthrough": ["boolean"],
    }
    _fit_takes = ("sample_weight", "groups")
    __metadata_request__fit: ClassVar = dict.fromkeys(_fit_takes, True)

    estimators: Sequence[tuple[str, Any]] | None = None
    final_estimator: Any = None
    voting: str = "soft"
    cv: Any = None
    n_jobs: int | None = None
    random_state: Any = None
    _: KW_ONLY
    benign_label: Any = None
    passthrough: bool = False

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the members, the default ones too, and their parameters.

        Returns
        -------
        params : dict
            Values by name.
        """
        params = super().get_params(deep)
        for name, member in self._members().items() if deep else ():
            params[name] = member
            if hasattr(member, "get_params"):
                params |= {f"{name}__{k}": v for k, v in member.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, replace members by name, or set the members' parameters.

        Parameters
        ----------
        **params : dict
            Values by name. A member set to ``"drop"`` is left out.

        Returns
        -------
        self : object
            This estimator.
        """
        self.estimators = params.pop("estimators", self.estimators)
        members = self._members()
        if any(key.partition("__")[0] in members for key in params):
            self.estimators = [(k, params.pop(k, v)) for k, v in members.items()]
        return super().set_params(**params)

    @fit_method
    def fit(self, X: ArrayLike, y: ArrayLike, **fit_params: Any) -> Self:
        """Fit the members, then the final estimator on their votes.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows. Members of your own get them as they are. The default members need
            finite numbers, which :class:`FlowPreprocessor` gives.
        y : array-like of shape (n_samples,)
            Class labels, passed to the members as they are. One that takes only 0 to
            k - 1, as XGBoost does, is wrapped in :class:`EncodedLabelClassifier`.
        **fit_params : dict
            ``sample_weight`` and ``groups``, each of shape (n_samples,). They go to
            every member, step and final estimator that takes them and has not declined
            them with ``set_fit_request``, whether metadata routing is on or off. A
            classifier that takes no weights is fitted on rows resampled by them.
            ``groups`` also go to ``cv``, and a number of folds keeps each group whole.

        Returns
        -------
        self : object
            The fitted stack.
        """
        if unknown := fit_params.keys() - set(self._fit_takes):
            raise TypeError(f"fit takes sample_weight and groups, not {unknown}.")
        table, labels = check_fit_input(self, X, y)
        self.classes_, _ = encode_labels(labels)
        groups = number_groups(fit_params.get("groups"), len(labels))
        if (weights := fit_params.get("sample_weight")) is not None:
            weights = check_weights(weights, labels, ensure_non_negative=True)
            if len(set(labels[weights > 0])) < 2:
                raise ValueError("sample_weight must be above zero in two classes.")
        every = np.arange(len(labels))
        head = take_rows(table, every[:100])
        if not any(np.ptp(hash_rows(Table.read(x).values)) for x in (head, table)):
            raise ValueError("Every column of X is constant.")
        # Each default member would otherwise convert the same frame again.
        self._as_array = self.estimators is None
        table = check_numbers(self, table) if self._as_array else table
        rng = np.random.default_rng(seed := draw_seed(self.random_state))
        named = self._checked_members()
        members = [configured_clone(m, rng, self.benign_label) for m in named.values()]
        folds = self._folds(table, labels, groups)
        targets = labels, weights, groups, seed
        fitted = Parallel(n_jobs=self.n_jobs, prefer="threads")(
            delayed(_fit_rows)(member, table, rows, *targets)
            for rows in [every, *(train for train, _ in folds)]
            for member in members
        )
        n = len(members)
        self.estimators_, self.member_names_ = fitted[:n], list(named)
        stacked = self._stack(self.estimators_, table)
        if not self.passthrough and not np.ptp(stacked, axis=0).any():
            raise ValueError(
                "Every member votes the same on all rows, so there is nothing to "
                "stack. The columns may say nothing about y."
            )
        for i, (_, test) in enumerate(folds, start=1):
            stacked[test] = self._stack(fitted[i * n :][:n], take_rows(table, test))
        final = self._given_or_default("final_estimator")
        if self.passthrough and self.final_estimator is None:
            final = make_pipeline(StandardScaler(), final)
        final = configured_clone(final, rng, self.benign_label)
        self.final_estimator_ = _fit_rows(final, stacked, every, *targets)
        return self

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted members, by name."""
        return Bunch(**dict(zip(self.member_names_, self.estimators_, strict=True)))

    def transform(self, X: ArrayLike) -> Matrix:
        """Return the members' votes, which the final estimator sees.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.

        Returns
        -------
        votes : ndarray of shape (n_samples, n_members * n_classes)
            A column for each member and class. With two classes, only the second
            class has columns. With ``passthrough``, the columns of ``X`` follow.
        """
        return self._votes(X)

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
        votes = self._votes(X)
        return self.final_estimator_.predict(votes)

    @available_if(lambda self: hasattr(self._final(), "predict_proba"))
    def predict_proba(self, X: ArrayLike) -> Matrix:
        """Return the final estimator's class probabilities.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            Probabilities in the order of ``classes_``.
        """
        votes = self._votes(X)
        return self.final_estimator_.predict_proba(votes)

    @available_if(lambda self: hasattr(self._final(), "decision_function"))
    def decision_function(self, X: ArrayLike) -> Matrix:
        """Return the final estimator's decision function.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            Higher means more likely; with two classes, the second.
        """
        votes = self._votes(X)
        return self.final_estimator_.decision_function(votes)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the names of the votes.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the columns of ``X``, if ``fit`` saw none.

        Returns
        -------
        names : ndarray of str
            ``<member>_<class>`` for each vote, and then any columns passed through.
        """
        check_is_fitted(self)
        columns = input_names(self, input_features)
        classes = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        names = [f"{name}_{label}" for name in self.member_names_ for label in classes]
        return np.array([*names, *(columns if self.passthrough else ())], dtype=object)

    def _defaults(self) -> dict[str, Any]:
        return {"final_estimator": LogisticRegression(max_iter=1000)}

    def _final(self) -> Any:
        if hasattr(self, "final_estimator_"):
            return self.final_estimator_
        return self._given_or_default("final_estimator")

    def _members(self) -> dict[str, Any]:
        """Return the members by name; none if ``estimators`` is malformed."""
        given = _paper_members() if self.estimators is None else self.estimators
        try:
            return dict(given)
        except (TypeError, ValueError):
            return {}

    def _checked_members(self) -> dict[str, Any]:
        members, taken = self._members(), self.get_params(deep=False)
        valid = [k for k in members if isinstance(k, str) and "__" not in k]
        if len(set(valid) - set(taken)) != len(self.estimators or members):
            raise ValueError(
                "estimators must be (name, classifier) pairs. Names must be distinct, "
                f"have no '__', and not be among {list(taken)}."
            )
        members = {name: m for name, m in members.items() if m != "drop"}
        if not members:
            raise ValueError("estimators must hold at least one classifier.")
        method = "predict_proba" if self.voting == "soft" else "predict"
        for name, member in members.items():
            if not hasattr(member, method):
                raise ValueError(f"Member {name!r} has no {method} to vote with.")
        return members

    def _folds(self, X: Any, y: Any, groups: Any) -> list[tuple[Indices, Indices]]:
        if self.cv is None:
            return []
        by_group = groups is not None and isinstance(self.cv, Integral)
        cv = StratifiedGroupKFold(self.cv) if by_group else self.cv
        folds = list(check_cv(cv, y, classifier=True).split(X, y, groups))
        tested = np.sort(np.concatenate([test for _, test in folds]))
        if not np.array_equal(tested, np.arange(len(y))):
            raise ValueError("cv must put every row in exactly one test fold.")
        return folds

    def _votes(self, X: Any) -> Matrix:
        X = check_predict_input(self, X)
        X = check_numbers(self, X) if self._as_array else X
        return self._stack(self.estimators_, X)

    def _stack(self, members: list[Any], X: Any) -> Matrix:
        votes = [_vote(member, X, self.classes_, self.voting) for member in members]
        passed = [check_numbers(self, X)] if self.passthrough else []
        return np.hstack(votes + passed)

    def _sk_visual_block_(self) -> Any:
        members = {name: m for name, m in self._members().items() if m != "drop"}
        levels = [
            _VisualBlock("parallel", [*row.values()], names=[*row], dash_wrapped=False)
            for row in (members, {"final_estimator": self._final()})
        ]
        return _VisualBlock("serial", levels, dash_wrapped=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        members = [m for m in self._members().values() if hasattr(m, "fit")]
        tags.input_tags.allow_nan = not self.passthrough and all(
            get_tags(member).input_tags.allow_nan for member in members
        )
        return tags
