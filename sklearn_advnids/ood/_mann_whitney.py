"""The out-of-distribution test of Wong et al."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from sklearn_advnids._calibration import Indices
from sklearn_advnids._estimator._sklearn import Interval, StrOptions
from sklearn_advnids._table._rows import take_rows
from sklearn_advnids._table._validation import check_predict_input
from sklearn_advnids.metrics import certainty_score
from sklearn_advnids.ood._clusters import Centers, median_centers, to_points
from sklearn_advnids.ood._credentials import as_bytes
from sklearn_advnids.ood._evidence import Array, Batch, Points, drop_batch_noise
from sklearn_advnids.ood._labelled import MIN_FLOWS, LabelledDetector
from sklearn_advnids.ood._split import Split
from sklearn_advnids.preprocessing._payload import PayloadVectorizer

_POOL_ROWS = 2000  # a larger pool changes U little, and slows every test
_CLUSTERED_ROWS = 4000
_SMOOTHED_ROWS = 5
_LEAST_POOL = 10_000  # in a smaller pool U ties often, and tied rows go unflagged
_POWERS = {"hidden": 4, "bytes": 8}  # how fast certainty falls with each isolation


def _smooth_for_privacy(pool: Array, n_draws: int) -> Array:
    """Smooth sorted values over five rows' draws, which keeps their distribution.

    A row's exact certainties would confirm a guess at that row.
    """
    starts = np.arange(0, len(pool), _SMOOTHED_ROWS * n_draws)
    ends = np.append(starts[1:], len(pool)) - 1
    middles = (pool[starts] + pool[ends]) / 2
    places = np.linspace(0, len(pool), max(len(pool), _LEAST_POOL))
    return np.interp(places, [0, *(starts + ends + 1) / 2], [0, *middles])


@dataclass(eq=False, repr=False)
class MannWhitneyOODDetector(LabelledDetector):
    """Flag rows whose certainty is unlike that of a classifier's true positives.

    A Bayesian classifier gives a row one certainty for each posterior draw. The
    Mann-Whitney U test compares them with the pooled certainties of right predictions
    on up to 2,000 known rows. A network can be sure of a row that is like none it has
    seen, so by default each certainty first fades with the distance from known rows.

    Parameters
    ----------
    estimator : classifier, default=None
        One with ``predict_proba_samples``, alone or at the end of a Pipeline. With only
        ``predict_proba`` it counts as a single draw. None means
        :class:`HMCBayesianClassifier`, after :class:`FlowPreprocessor` unless ``X``
        holds payloads. Wrap a fitted one in ``FrozenEstimator``, and give :meth:`fit`
        rows that it was not trained on.
    alpha : float, default=0.05
        The false-alarm rate. With ``rule="paper"``, the level of each test, which is
        far below the false-alarm rate.
    rule : {"calibrated", "paper"}, default="calibrated"
        ``"calibrated"`` flags a row whose U is lower than that of all but ``alpha`` of
        the held-out known rows. ``"paper"`` flags a row if the test rejects against
        all true positives, or if the draws that predict a class pass for that class's
        true positives in two classes or more. One row's draws are seldom distributed
        like a pool of many rows, so that rule flags most known traffic too.
    calibration_size : float or "auto", default="auto"
        The share of distinct rows, or of groups, held out from training. ``"auto"`` is
        a quarter, up to half if ``alpha`` needs it, and at most ``400 / alpha`` rows.
    fading : float, default=1.0
        How fast certainty falls away from the training rows; see Notes. With 0, or with
        ``rule="paper"``, the test takes the classifier's certainties as they are.
    random_state : int, RandomState instance or None, default=None
        Fixes the split, and seeds a classifier that has no seed of its own.

    Attributes
    ----------
    estimator_ : classifier
        The fitted classifier.
    classes_ : ndarray of shape (n_classes,)
        The known classes.
    pool_ : ndarray of shape (n_true_positives,)
        The sorted certainties of right predictions on training rows, smoothed so that
        none is a row's own. With ``rule="paper"``, the exact ones of the held-out rows.
    pool_ties_ : float
        The pool's part in the test's correction for ties.
    class_pools_ : dict of int to (ndarray, float)
        The same two for each position in ``classes_`` that has right predictions.
        Empty unless ``rule="paper"``.
    calibration_indices_ : ndarray of shape (n_held_out,)
        The rows that :meth:`fit` held out, one for each distinct row.
    calibration_scores_ : ndarray of shape (n_calibration_rows,)
        The sorted scores of the calibration rows. Empty with ``rule="paper"``.
    offset_ : float
        A row that scores below this is novel.
    n_features_in_ : int
        The number of columns seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, where ``X`` had names that are all strings.

    See Also
    --------
    NovelAttackDetector : The same calibration, on stronger evidence.

    Notes
    -----
    A row's *isolation* is its distance to the three nearest clusters of training rows,
    over those clusters' distance to their own nearest. Let ``h`` be the isolation in
    the first of any ``hidden_activations``, and ``b`` that by a payload's byte
    frequencies and first 16 bytes. Each certainty is divided by
    ``1 + (h**4 * b**8) ** fading``, which is what mixing the draw with equal
    probabilities does. Of a cluster only medians are kept, each reached by five flows.

    References
    ----------
    .. [1] J. A. Wong, A. M. Berenbeim, D. A. Bierbrauer and N. D. Bastian,
       "Uncertainty-Quantified, Robust Deep Learning for Network Intrusion Detection".

    Examples
    --------
    >>> from sklearn_advnids import HMCBayesianClassifier, MannWhitneyOODDetector
    >>> from sklearn_advnids.datasets import make_payloads
    >>> packets = make_payloads(300, n_bytes=64, random_state=0)
    >>> net = HMCBayesianClassifier(max_epochs=10, n_samples=20)
    >>> detector = MannWhitneyOODDetector(net, random_state=0)
    >>> detector.fit(packets.data, packets.target).p_values(packets.data[:5]).shape
    (5,)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **LabelledDetector._parameter_constraints,
        "rule": [StrOptions({"calibrated", "paper"})],
        "fading": [Interval(Real, 0, 10, closed="both")],
    }

    estimator: Any = None
    alpha: float = 0.05
    rule: str = "calibrated"
    random_state: Any = None
    _: KW_ONLY
    calibration_size: float | str = "auto"
    fading: float = 1.0

    def _points(self, rows: Batch) -> dict[str, Points]:
        """Return the rows in each space in which their isolation is measured."""
        spaces = {} if rows.hidden is None else {"hidden": to_points([rows.hidden])}
        if self._masks_credentials:  # so the rows may be payloads
            encode = PayloadVectorizer(ngram_sizes=(1,), n_raw_bytes=0)
            values = np.asarray(encode.fit_transform(as_bytes(np.asarray(rows.X))))
            # The head has 32 ones, and the byte frequencies have unit norm.
            spaces["bytes"] = to_points([values[:, :-256] / 32**0.5, values[:, -256:]])
        return spaces

    def _learn_clusters(self, X: Any, split: Split) -> None:
        # With their copies, so that a payload which many flows repeat has a cluster.
        rows = split.train[:_CLUSTERED_ROWS]
        flows = split.flows[rows] if self._masks_credentials else rows
        if len(set(flows)) < 2 * MIN_FLOWS - 1:
            return  # even one cluster's medians would be those of too few flows
        known = Batch(take_rows(X, rows), self.estimator_)
        for space, points in self._points(known).items():
            centers = median_centers(points, flows, MIN_FLOWS)
            self._known[space] = centers, self.fading * _POWERS[space]

    def _draws(self, rows: Batch) -> tuple[Array, Indices]:
        """Return each draw's certainty and predicted class, both as (rows, draws)."""
        # Rounding the doubt keeps certainties apart as they approach 1.
        certainty = 1 - drop_batch_noise(1 - certainty_score(rows.draws))
        if self._known:
            points = self._points(rows)
            odds: Any = 1.0
            for space, (centers, power) in self._known.items():
                odds *= centers.compare(points[space])[1] ** power
            certainty /= 1 + odds
        return certainty.T, rows.draws.argmax(axis=2).T

    def _fit_reference(
        self, X: Any, classes: Indices, split: Split, rng: np.random.Generator
    ) -> None:
        is_paper = self.rule == "paper"
        self._known: dict[str, tuple[Centers, float]] = {}  # with a power, by space
        if self.fading and not is_paper:
            self._learn_clusters(X, split)
        rows = split.held if is_paper and len(split.held) else split.distinct()
        rows = rows[:_POOL_ROWS]
        certainty, predicted = self._draws(Batch(take_rows(X, rows), self.estimator_))
        is_right = predicted == classes[rows, None]
        if not is_right.any():
            raise ValueError(
                f"The classifier is right on none of {len(rows)} rows, so there are no "
                "true positives to compare with. Check y, or fit on more rows."
            )
        self.pool_ = np.sort(certainty[is_right])
        if not is_paper:
            self.pool_ = _smooth_for_privacy(self.pool_, certainty.shape[1])
        self.pool_ties_ = tie_term(self.pool_)
        self.class_pools_ = {}
        for code in np.unique(predicted[is_right]).tolist() if is_paper else ():
            pool = np.sort(certainty[is_right & (predicted == code)])
            self.class_pools_[code] = pool, tie_term(pool)

    def _held_out_scores(self, X: Any) -> Array:
        return np.empty(0) if self.rule == "paper" else self._scores(X)

    @property
    def offset_(self) -> float:
        """The score below which a row is flagged, at the current ``alpha``."""
        offset = super().offset_
        return float(np.nextafter(self.alpha, 1)) if self.rule == "paper" else offset

    def _shortage(self, n_rows: int) -> str | None:
        return None if self.rule == "paper" else super()._shortage(n_rows)

    def _set_calibration(self, scores: Array) -> None:
        if self.rule == "paper" and len(scores):
            raise ValueError("rule='paper' has no calibration; use rule='calibrated'.")
        super()._set_calibration(scores)

    def _score_batch(self, X: Any) -> Array:
        certainty, predicted = self._draws(Batch(X, self.estimator_))
        u, p_values = u_test(certainty, self.pool_, self.pool_ties_)
        if self.rule == "calibrated":
            return u / (certainty.shape[1] * len(self.pool_))
        n_alike = np.zeros(len(u), dtype=np.intp)
        for code, pool in self.class_pools_.items():
            rows = (predicted == code).any(axis=1)
            draws = np.where(predicted[rows] == code, certainty[rows], np.nan)
            n_alike[rows] += u_test(draws, *pool)[1] > self.alpha
        return np.where(n_alike > 1, 0.0, p_values)

    def p_values(self, X: ArrayLike) -> Array:
        """Return the p-value of each row under the hypothesis that it is known.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to test.

        Returns
        -------
        p_values : ndarray of shape (n_samples,)
            Conformal p-values: a row is novel where this is at most ``alpha``. With
            ``rule="paper"``, those of the two-sided U test against all true positives,
            which is the first part of that rule.
        """
        if self.rule == "calibrated":
            return super().p_values(X)
        batches = self._batches(check_predict_input(self, X))
        draws = (self._draws(Batch(batch, self.estimator_))[0] for batch in batches)
        tests = [u_test(some, self.pool_, self.pool_ties_) for some in draws]
        return np.concatenate([p_values for _, p_values in tests])


def tie_term(pool: Array) -> float:
    """Return the sum of ``t**3 - t`` over the sizes ``t`` of the pool's ties."""
    sizes = np.unique(pool, return_counts=True)[1].astype(np.float64)
    return float((sizes**3 - sizes).sum())


def u_test(samples: Array, pool: Array, pool_ties: float) -> tuple[Array, Array]:
    """Return U and the two-sided p-value of each row of ``samples`` against ``pool``.

    NaN marks an absent value. ``pool`` is sorted and ``pool_ties`` is its
    :func:`tie_term`, so a test takes one short search for each value and no ranking.
    The p-value is the normal approximation, corrected for ties and continuity.
    """
    ordered, places = np.sort(samples, axis=1), np.arange(samples.shape[1])
    is_present = ~np.isnan(ordered)
    below, above = pool.searchsorted(ordered), pool.searchsorted(ordered, "right")
    n_sample, u = is_present.sum(axis=1), np.sum((below + above) * is_present, 1) / 2
    # A value that joins a tie of t values adds 3t(t + 1) to the sum of t**3 - t.
    starts_tie = np.diff(ordered, axis=1, prepend=np.nan) != 0
    t = above - below + places - np.maximum.accumulate(places * starts_tie, axis=1)
    ties = pool_ties + np.sum(3.0 * t * (t + 1), axis=1)
    n_pairs, n_all = n_sample * len(pool), n_sample + len(pool)
    variance = n_pairs / 12 * (n_all + 1 - ties / np.maximum(n_all * (n_all - 1), 1))
    excess = np.maximum(np.abs(u - n_pairs / 2) - 0.5, 0)
    z = excess / np.sqrt(np.where(excess > 0, variance, 1))
    return u, 2 * ndtr(-z)
