"""The flow paper's two perturbers."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import pinvh
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from sklearn_advnids._estimator._fitting import draw_seed, fit_method
from sklearn_advnids._estimator._labels import LABEL, malicious_rows, split_labels
from sklearn_advnids._estimator._sklearn import Interval, StrOptions
from sklearn_advnids._estimator._tags import with_input_of
from sklearn_advnids._saving import SavedState
from sklearn_advnids._table._cells import Indices, Mask, Matrix, Table
from sklearn_advnids._table._columns import column_index, is_frame
from sklearn_advnids._table._rows import hash_rows
from sklearn_advnids._table._validation import check_fit_input, check_predict_input
from sklearn_advnids.adversarial._rules import Rules
from sklearn_advnids.adversarial._threat_model import ThreatModel
from sklearn_advnids.preprocessing._flow_relevance import binned_information

_BLOCK_ROWS = 4096
# Where attacks are rare, moving them all would leave none to learn from as they are.
_MOST_OF_MALICIOUS = 0.5
_CACHED_ROWS = 1024  # so many stay in the L2 cache
_RANK_TOLERANCE = 1e-8  # scikit-learn's bound on singular values, squared


class BasePerturber(SavedState, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """The perturbers' base, which picks rows and keeps them to the threat model.

    Each supplies ``_move(rows, all_malicious)``, which returns a copy of some rows with
    their ``features_`` changed.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "fraction": [Interval(Real, 0, 1, closed="both")],
        "threat_model": [ThreatModel, None],
        "apply_to": [StrOptions({"auto", "train", "all"})],
        "benign_label": LABEL,
        "random_state": ["random_state"],
    }

    def _pick_features(self, table: Table, malicious: Mask, allowed: Indices) -> Any:
        """Return those of the allowed columns that are to change."""
        return allowed

    def _choose(self, lots: Matrix, table: Table, malicious: Mask | None) -> Mask:
        """Mark the rows to change, given a uniform number for each."""
        return lots < self.fraction

    @fit_method
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit as a simulated adversary, whose ``transform`` perturbs rows.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows. Nominal columns and non-finite cells are never changed.
        y : array-like of shape (n_samples,)
            Class labels.

        Returns
        -------
        self : object
            The fitted perturber.
        """
        self._fit(X, y, "all")
        return self

    @fit_method
    def fit_transform(self, X: ArrayLike, y: ArrayLike) -> Any:
        """Fit as a training step, whose ``transform`` passes rows through.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows. Nominal columns and non-finite cells are never changed.
        y : array-like of shape (n_samples,)
            Class labels.

        Returns
        -------
        X_adv : ndarray or DataFrame of shape (n_samples, n_features)
            The adversarial training set.
        """
        return self._perturb_share(*self._fit(X, y, "train"))

    def transform(self, X: ArrayLike) -> Any:
        """Pass rows through, or perturb a share of them if ``apply_to_`` is "all".

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.

        Returns
        -------
        X_out : ndarray or DataFrame of shape (n_samples, n_features)
            The rows, perturbed or not.
        """
        table = check_predict_input(self, X)
        if self.apply_to_ == "train":
            return table
        return self._perturb_share(self._read(table), None)

    def perturb(self, X: ArrayLike, y: ArrayLike) -> Any:
        """Move every malicious row, and no other, towards the benign ones.

        Use it to test a detector. It ignores ``fraction`` and ``apply_to``.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows.
        y : array-like of shape (n_samples,)
            Their labels.

        Returns
        -------
        X_adv : ndarray or DataFrame of shape (n_samples, n_features)
            The rows, with the malicious ones changed.
        """
        table = self._read(check_predict_input(self, X))
        malicious = malicious_rows(table.values, y, self.benign_label_, self.classes_)
        return self._apply(table, malicious, all_malicious=True)

    def _read(self, X: Any) -> Table:
        """Read a checked table, whose nominal columns are only carried along."""
        nominal = self.nominal_features_.tolist()
        levels = Table.read(X, positions=nominal).levels if nominal else {}
        return Table.read(X, {column: levels.get(column, {}) for column in nominal})

    def _fit(self, X: Any, y: Any, role: str) -> tuple[Table, Mask]:
        X, y = check_fit_input(self, X, y)
        self.classes_, codes, benign = split_labels(y, self.benign_label)
        self.benign_label_ = self.classes_.tolist()[benign]
        self.apply_to_ = role if self.apply_to == "auto" else self.apply_to
        self.seed_ = draw_seed(self.random_state)
        table, malicious = Table.read(X), codes != benign

        self.nominal_features_ = np.array(list(table.levels), dtype=np.intp)
        numeric = ~np.isin(np.arange(self.n_features_in_), self.nominal_features_)
        allowed = np.flatnonzero(numeric)
        if rules := self._rules(table):
            rules.check_unscaled(table)
            allowed = np.intersect1d(allowed, rules.settable)
        if not len(allowed):
            raise ValueError("X has no numeric column that may be changed.")
        self.class_counts_, self.means_, self.scale_, self.coef_, self.intercept_ = (
            _discriminant(table.values, malicious, numeric)
        )
        self.features_ = self._pick_features(table, malicious, allowed)
        return table, malicious

    def _rules(self, table: Table) -> Rules | None:
        names = getattr(self, "feature_names_in_", None)
        return self.threat_model and Rules(self.threat_model, table, names)

    def _looks_malicious(self, values: Matrix) -> Mask:
        mean = np.average(self.means_, axis=0, weights=self.class_counts_)
        finite = np.isfinite(values)
        filled = values if finite.all() else np.where(finite, values, mean)
        return filled @ self.coef_ + self.intercept_ > 0

    def _perturb_share(self, table: Table, malicious: Mask | None) -> Any:
        lots = (hash_rows(table.native, self.seed_) >> np.uint64(11)) / 2.0**53
        chosen = self._choose(lots, table, malicious)
        return self._apply(table, chosen, all_malicious=False)

    def _apply(self, table: Table, chosen: Mask, all_malicious: bool) -> Any:
        rules = self._rules(table)
        # The values of a frame are a copy already.
        values = table.values if is_frame(table.native) else table.values.copy("K")
        rows = np.flatnonzero(chosen)
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = rows[start : start + _BLOCK_ROWS]
            original = table.rows(block)
            moved = self._move(original, all_malicious)
            if rules:
                moved = rules.repair(original, moved[:, rules.settable])
            values[block] = moved
        derived = list(rules.derived) if rules else []
        return table.write(values, [*self.features_, *derived])

    def __sklearn_tags__(self) -> Tags:
        tags = with_input_of(None, super().__sklearn_tags__())
        tags.target_tags.required = True
        return tags


@dataclass(eq=False, repr=False)
class LDAFGSMPerturber(BasePerturber):
    """Step rows towards the other side of a linear discriminant.

    This is Algorithm 1 of Bierbrauer et al.: the fast gradient sign method, with the
    direction taken from linear discriminant analysis. Rows that look malicious step
    towards benign and the others towards malicious, by ``epsilon`` in every column.

    Parameters
    ----------
    epsilon : float, default=0.5
        The step, in standard deviations of each column.
    fraction : float, default=0.2
        About the share of rows that change. 1 gives the algorithm as printed.
    threat_model : ThreatModel, default=None
        What the attacker may change; rows are repaired to fit it. The perturber must
        then come before any scaler. None lets every numeric column take any value.
    apply_to : {"auto", "train", "all"}, default="auto"
        With ``"train"`` only ``fit_transform`` perturbs, so a Pipeline trains on
        perturbed rows and predicts on untouched ones. With ``"all"``, ``transform``
        perturbs too. ``"auto"`` is ``"train"`` after ``fit_transform``, which is how
        a Pipeline fits all steps but its last, and ``"all"`` after ``fit``.
    benign_label : int, str or bool, default=None
        The benign class; all others are malicious. None means 0, False, or the one
        text label that reads normal or benign.
    random_state : int, RandomState instance or None, default=None
        Seeds the hash of a row's content that decides whether the row changes.

    Attributes
    ----------
    features_ : ndarray of shape (n_changed,)
        Positions of the columns that are changed.
    apply_to_ : {"train", "all"}
        The role that the perturber was fitted in.
    coef_ : ndarray of shape (n_features,)
        Weights of the linear discriminant for malicious, in the units of ``X``.
    intercept_ : float
        Its intercept.
    means_ : ndarray of shape (2, n_features)
        Column means of the benign and of the malicious rows.
    scale_ : ndarray of shape (n_features,)
        Standard deviation of each column.
    class_counts_ : ndarray of shape (2,)
        Numbers of benign and of malicious rows.
    classes_ : ndarray of shape (n_classes,)
        The labels seen in ``fit``.
    benign_label_ : int, str or bool
        The benign one.
    nominal_features_ : ndarray of shape (n_nominal,)
        Positions of the columns that are not numeric.
    seed_ : int
        Seed of the hash.
    n_features_in_ : int
        Number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had any.

    Examples
    --------
    >>> from sklearn_advnids import LDAFGSMPerturber
    >>> X, y = [[0.0], [2.0], [6.0], [8.0]], [0, 0, 1, 1]
    >>> perturber = LDAFGSMPerturber(fraction=1)
    >>> perturber.fit_transform(X, y).ravel().round(2)
    array([1.58, 3.58, 4.42, 6.42])
    >>> perturber.perturb(X, y).ravel().round(2)
    array([0.  , 2.  , 4.42, 6.42])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BasePerturber._parameter_constraints,
        "epsilon": [Interval(Real, 0, None, closed="left")],
    }

    epsilon: float = 0.5
    fraction: float = 0.2
    threat_model: ThreatModel | None = None
    apply_to: str = "auto"
    benign_label: Any = None
    random_state: Any = None

    def _move(self, rows: Matrix, all_malicious: bool) -> Matrix:
        step = np.zeros(self.n_features_in_)
        step[self.features_] = self.epsilon
        step *= self.scale_ * np.sign(self.coef_)
        direction = np.where(all_malicious or self._looks_malicious(rows), -1.0, 1.0)
        return rows + np.outer(direction, step)


@dataclass(eq=False, repr=False)
class FeatureMeanPerturber(BasePerturber):
    """Move malicious rows so that their mean in some columns is the benign mean.

    This is Algorithm 2 of Bierbrauer et al. Where ``transform`` perturbs, it has no
    labels, and a linear discriminant says which rows are malicious.

    Parameters
    ----------
    features : list of str or int, default=None
        The columns to change. None takes the ``n_best`` with the most information
        about the label, among those that the threat model lets an attacker set.
    method : {"scale", "shift"}, default="scale"
        ``"scale"`` is the algorithm as printed, which also multiplies the spread by
        the ratio of malicious to benign rows. ``"shift"`` adds a fixed amount, as the
        paper's prose describes.
    fraction : float, default=0.2
        About the largest share of all rows that change. Only malicious rows do, and
        at most half of those, or ``fraction`` of them if that is more. 1 gives the
        algorithm as printed.
    threat_model : ThreatModel, default=None
        What the attacker may change; rows are repaired to fit it. The perturber must
        then come before any scaler. None lets every numeric column take any value.
    apply_to : {"auto", "train", "all"}, default="auto"
        With ``"train"`` only ``fit_transform`` perturbs, so a Pipeline trains on
        perturbed rows and predicts on untouched ones. With ``"all"``, ``transform``
        perturbs too. ``"auto"`` is ``"train"`` after ``fit_transform``, which is how
        a Pipeline fits all steps but its last, and ``"all"`` after ``fit``.
    benign_label : int, str or bool, default=None
        The benign class; all others are malicious. None means 0, False, or the one
        text label that reads normal or benign.
    random_state : int, RandomState instance or None, default=None
        Seeds the hash of a row's content that decides whether the row changes.
    n_best : int, default=5
        The most columns that ``features=None`` takes.

    Attributes
    ----------
    features_ : ndarray of shape (n_changed,)
        Positions of the columns that are changed.
    apply_to_ : {"train", "all"}
        The role that the perturber was fitted in.
    coef_ : ndarray of shape (n_features,)
        Weights of the linear discriminant for malicious, in the units of ``X``.
    intercept_ : float
        Its intercept.
    means_ : ndarray of shape (2, n_features)
        Column means of the benign and of the malicious rows.
    scale_ : ndarray of shape (n_features,)
        Standard deviation of each column.
    class_counts_ : ndarray of shape (2,)
        Numbers of benign and of malicious rows.
    classes_ : ndarray of shape (n_classes,)
        The labels seen in ``fit``.
    benign_label_ : int, str or bool
        The benign one.
    nominal_features_ : ndarray of shape (n_nominal,)
        Positions of the columns that are not numeric.
    seed_ : int
        Seed of the hash.
    n_features_in_ : int
        Number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had any.

    Examples
    --------
    >>> from sklearn_advnids import FeatureMeanPerturber
    >>> X, y = [[30.0], [32.0], [250.0], [254.0]], [0, 0, 1, 1]
    >>> FeatureMeanPerturber(fraction=1).fit_transform(X, y).ravel()
    array([30., 32., 29., 33.])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BasePerturber._parameter_constraints,
        "features": ["array-like", None],
        "method": [StrOptions({"scale", "shift"})],
        "n_best": [Interval(Integral, 1, None, closed="left")],
    }

    features: Sequence[str | int] | None = None
    method: str = "scale"
    fraction: float = 0.2
    threat_model: ThreatModel | None = None
    apply_to: str = "auto"
    benign_label: Any = None
    random_state: Any = None
    _: KW_ONLY
    n_best: int = 5

    def _pick_features(self, table: Table, malicious: Mask, allowed: Indices) -> Any:
        if self.features is None:
            information = binned_information(table.values, malicious.astype(np.intp))
            ranking = np.argsort(-information[allowed], kind="stable")
            return np.sort(allowed[ranking[: self.n_best]])
        columns = {column_index(self, name, "features"): name for name in self.features}
        if not columns:
            raise ValueError("features is empty; name a column, or pass None.")
        if barred := [name for j, name in columns.items() if j not in allowed]:
            raise ValueError(
                f"features asks for {barred}, which cannot be set: a column must be "
                "numeric, and free or increase-only in any threat model."
            )
        return np.array(sorted(columns))

    def _choose(self, lots: Matrix, table: Table, malicious: Mask | None) -> Mask:
        if malicious is None:
            malicious = self._looks_malicious(table.values)
        share = self.class_counts_[1] / self.class_counts_.sum()
        most = max(self.fraction, _MOST_OF_MALICIOUS)
        return malicious & (lots < min(self.fraction / share, most))

    def _move(self, rows: Matrix, all_malicious: bool) -> Matrix:
        n_benign, n_malicious = self.class_counts_
        ratio = n_malicious / n_benign if self.method == "scale" else 1.0
        benign_mean, malicious_mean = self.means_[:, self.features_]
        moved, old = rows.copy(), rows[:, self.features_]
        moved[:, self.features_] = benign_mean + ratio * (old - malicious_mean)
        return moved


def _moments(values: Matrix, malicious: Mask, origin: Matrix) -> tuple[Matrix, ...]:
    """Sum the rows less ``origin`` by class, with non-finite cells as ``origin``."""
    n_columns = values.shape[1]
    sums, missing = np.zeros((2, n_columns)), np.zeros((2, n_columns))
    products = np.zeros((n_columns, n_columns))
    for start in range(0, len(values), _CACHED_ROWS):
        block = values[start : start + _CACHED_ROWS] - origin
        flags = malicious[start : start + _CACHED_ROWS]
        classes = np.array([~flags, flags], dtype=np.float64)
        finite = np.isfinite(block)
        if not finite.all():
            block[~finite] = 0
            missing += classes @ ~finite
        sums += classes @ block
        products += block.T @ block
    return sums, missing, products


def _discriminant(values: Matrix, malicious: Mask, used: Mask) -> tuple[Any, ...]:
    """Fit linear discriminant analysis on the ``used`` columns, from their moments.

    Return the two classes' sizes and means, each column's standard deviation, and the
    weights and intercept of the log-odds. Non-finite cells count as the column's mean.
    Constant and collinear columns are handled as by scikit-learn's SVD solver.
    """
    n_rows = len(values)
    counts = np.bincount(malicious, minlength=2)
    # Measuring from a typical value keeps the precision, and constants exactly zero.
    head = np.ma.masked_invalid(values[:: max(1, n_rows // 255)])
    origin = np.ma.median(head, axis=0).filled(0)
    sums, missing, products = _moments(values, malicious, origin)
    if missing.any():
        origin = origin + sums.sum(axis=0) / np.maximum(n_rows - missing.sum(axis=0), 1)
        sums, missing, products = _moments(values, malicious, origin)
    if not np.isfinite(products).all():
        raise ValueError("X holds values too large to square in float64.")

    centres = sums / counts[:, None]
    variance = np.diag(products) / n_rows - (sums.sum(axis=0) / n_rows) ** 2
    within = (products - centres.T @ sums) / n_rows
    varies = used & (np.diag(within) > 1e-12 * np.diag(products) / n_rows)
    spread = np.sqrt(np.diag(within)[varies])
    correlation = within[np.ix_(varies, varies)] / np.outer(spread, spread)
    coef = np.zeros(values.shape[1])
    if varies.any():
        gap = (centres[1] - centres[0])[varies] / spread
        coef[varies] = pinvh(correlation, atol=_RANK_TOLERANCE, rtol=0) @ gap / spread
    intercept = np.log(counts[1] / counts[0]) - (origin + centres.mean(0)) @ coef
    means = origin + sums / np.maximum(counts[:, None] - missing, 1)
    return counts, means, np.sqrt(variance.clip(0)), coef, intercept
