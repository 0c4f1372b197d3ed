"""MIDAS as a scikit-learn transformer."""

from datetime import timedelta
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from sklearn_advnids._calibration import rows_needed, threshold
from sklearn_advnids._estimator._fitting import fit_method
from sklearn_advnids._estimator._sklearn import (
    Interval,
    StrOptions,
    _check_feature_names_in,
    validate_params,
)
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids.stream._edges import Edges, read_edges
from sklearn_advnids.stream._times import tick_length, to_ticks

Floats = NDArray[np.float64]

_LONG_STREAM = 500  # rows; fewer may well share a tick
_MANY_LATE = 10  # rows; fewer are ordinary in any log


class MIDASScorer(TransformerMixin, BaseEstimator):
    """Score each edge of a stream by how suddenly its traffic has grown.

    MIDAS [1]_ compares an edge's count in the current tick with its mean count per tick
    by a chi-squared statistic. Counts live in count-min sketches, so memory is
    constant. Higher scores are more anomalous.

    A row's score depends on the rows before it, so it depends on its batch. Validate
    with :class:`~sklearn.model_selection.TimeSeriesSplit`, not with shuffled folds.

    Parameters
    ----------
    variant : {"basic", "relational", "filtering"}, default="basic"
        ``"basic"`` scores edges on their count in the current tick. ``"relational"``
        (MIDAS-R) lets that count decay over ticks, and takes the largest of the edge,
        source and destination scores. ``"filtering"`` (MIDAS-F) also keeps anomalous
        ticks out of the history, so that a long attack does not come to look normal.

    source : int or str, default=0
        The column of source addresses: text, integers of any size or categories.

    destination : int or str, default=1
        The column of destination addresses.

    time : int or str, default=-1
        The column of times: numbers, datetimes or ISO 8601 text, in any order.

    tick : float, str or timedelta, default=None
        The length of a tick. A number is in the unit of the time column, or in seconds
        for datetimes. A duration such as ``"1min"`` takes numeric times as seconds.
        None is 1: integer times are ticks, and datetimes tick every second.

    n_hashes : int, default=2
        The number of rows in each sketch.

    n_buckets : int, default=1024
        The number of cells in each row. A cell takes 32 bytes.

    decay : float, default=0.5
        The share of the current count that is kept at each new tick, in [0, 1). The
        basic variant keeps none.

    threshold : float, default=1000
        The score from which the filtering variant keeps a tick out of the history. It
        does not decide alerts.

    random_state : int, RandomState instance or None, default=None
        Chooses the hash functions. None is the same as 0, so that addresses hash alike
        in every process.

    extra_keys : list of int or str, default=None
        Further columns that tell edges apart, such as protocol and port. Sources and
        destinations are still counted over all their traffic. A missing value is a
        value like any other.

    separate_scores : bool, default=False
        Whether to give the edge, source and destination scores as three columns.

    Attributes
    ----------
    sketches_ : structured ndarray of shape (n_sketches, n_hashes, n_buckets)
        The sketch of edges, followed by those of sources and destinations if needed.

    clock_ : structured ndarray of shape (1,)
        The stream's position. Its ``"tick"`` field is the current tick, from 1.

    salts_ : ndarray of shape (2 + n_hashes,)
        The parameters of the hash functions.

    dated_ : bool
        Whether the times are datetimes. If so the next three are in nanoseconds.

    tick_ : int or float
        The length of a tick.

    origin_ : int or float
        The earliest time of the first batch, at which tick 1 starts.

    end_ : int or float
        The latest time learned.

    alert_threshold_ : float or None
        The score above which a row raises an alert. None without :meth:`calibrate`.

    horizon_ : float
        Every edge and host counts as seen at least once in this many ticks. Infinite
        without :meth:`calibrate`.

    n_samples_seen_ : int
        The number of rows learned.

    n_late_ : int
        How many of those came after their tick had closed, and so were counted in the
        tick then current.

    n_features_in_ : int
        The number of columns seen during :meth:`fit`.

    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they are all strings.

    References
    ----------
    .. [1] S. Bhatia, B. Hooi, M. Yoon, K. Shin and C. Faloutsos, "MIDAS:
       Microcluster-Based Detector of Anomalies in Edge Streams", AAAI 2020.

    Examples
    --------
    >>> from sklearn_advnids import MIDASScorer
    >>> steady = [["10.0.0.1", "10.0.0.2", second] for second in range(9)]
    >>> burst = [["10.0.0.1", "10.0.0.2", 9]] * 4
    >>> MIDASScorer().fit(steady).score_stream(burst).round(1)
    array([0. , 0.8, 3. , 6.2])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "variant": [StrOptions({"basic", "relational", "filtering"})],
        "source": [Integral, str],
        "destination": [Integral, str],
        "time": [Integral, str],
        "tick": [
            np.timedelta64,
            timedelta,
            str,
            Interval(Real, 0, None, closed="neither"),
            None,
        ],
        "n_hashes": [Interval(Integral, 1, 32, closed="both")],
        "n_buckets": [Interval(Integral, 1, 2**32, closed="both")],
        "decay": [Interval(Real, 0, 1, closed="left")],
        "threshold": [Interval(Real, 0, None, closed="right")],
        "random_state": ["random_state"],
        "extra_keys": [list, tuple, None],
        "separate_scores": ["boolean"],
    }

    def __init__(
        self,
        variant: str = "basic",
        source: int | str = 0,
        destination: int | str = 1,
        time: int | str = -1,
        tick: float | str | timedelta | np.timedelta64 | None = None,
        n_hashes: int = 2,
        n_buckets: int = 1024,
        decay: float = 0.5,
        threshold: float = 1000,
        random_state: int | np.random.RandomState | None = None,
        *,
        extra_keys: list[int | str] | None = None,
        separate_scores: bool = False,
    ) -> None:
        self.variant = variant
        self.source = source
        self.destination = destination
        self.time = time
        self.tick = tick
        self.n_hashes = n_hashes
        self.n_buckets = n_buckets
        self.decay = decay
        self.threshold = threshold
        self.random_state = random_state
        self.extra_keys = extra_keys
        self.separate_scores = separate_scores

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Start a new stream, and learn the edges of ``X``.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The edges. Only the columns that the parameters name are read.

        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted scorer.
        """
        self._fit_and_score(X)
        return self

    def fit_transform(self, X: ArrayLike, y: Any = None) -> Floats:
        """Start a new stream, and score and learn the edges of ``X`` in one pass.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The edges.

        y : None
            Ignored.

        Returns
        -------
        scores : ndarray of shape (n_samples, 1) or (n_samples, 3)
            The scores, in the order of ``X``.
        """
        return self._fit_and_score(X)

    def partial_fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn the next edges of the stream.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The edges.

        y : None
            Ignored.

        Returns
        -------
        self : object
            The updated scorer.
        """
        self.score_stream(X)
        return self

    def score_stream(self, X: ArrayLike) -> Floats:
        """Score and learn the next edges of the stream. No ``fit`` need come first.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The edges; there may be none. A row whose tick an earlier batch has closed
            is counted and scored in the current tick.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, 3)
            The scores, in the order of ``X``.
        """
        if X == [] if isinstance(X, list) else getattr(X, "shape", ())[:1] == (0,):
            scores = np.empty((0, 3))
        elif hasattr(self, "sketches_"):
            scores = self._learn(read_edges(self, X, reset=False))
        else:
            scores = self._fit_and_score(X)
        return scores if self.separate_scores else scores[:, 0]

    def transform(self, X: ArrayLike) -> Floats:
        """Score edges without learning them.

        A batch that mostly lies at or after the end of the fitted stream, and reaches
        beyond it, continues that stream on a copy of its state. Any other batch is
        replayed from empty sketches, on the fitted time origin.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The edges.

        Returns
        -------
        scores : ndarray of shape (n_samples, 1) or (n_samples, 3)
            The scores, in the order of ``X``.
        """
        from sklearn_advnids.stream._sketch import empty_sketches

        check_is_fitted(self)
        edges = read_edges(self, X, reset=False)
        n_rows = len(edges.times)
        n_earlier = int(np.searchsorted(edges.times, self.end_))
        reaches_beyond = edges.times[-1] > self.end_
        if reaches_beyond and 2 * n_earlier < n_rows:
            return self._score(edges, self.sketches_.copy(), self.clock_.copy())[0]
        scores, n_late = self._score(edges, *empty_sketches(self.sketches_.shape))
        if 2 * n_late > n_rows and n_late >= _MANY_LATE:
            warn(
                "Most rows are late: they precede the start of the fitted stream, so "
                "they fall in tick 1 and score zero. Split with TimeSeriesSplit."
            )
        return scores

    @fit_method
    @validate_params(
        {"false_alarm_rate": [Interval(Real, 0, 1, closed="neither")]},
        prefer_skip_nested_validation=True,
    )
    def calibrate(self, X: ArrayLike, false_alarm_rate: float = 0.01) -> Self:
        """Start a new stream with quiet traffic, and set the alert threshold on it.

        The first half of the period builds a history, and the scores of the second half
        set ``alert_threshold_``. A rare edge's score grows with the age of the stream,
        and would cross any fixed threshold in the end, so from here on every edge and
        host counts as seen at least once in ``horizon_`` ticks, an eighth of the
        period.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Edges without attacks, over a period that covers the network's routine.

        false_alarm_rate : float, default=0.01
            The share of rows of such traffic that may raise an alert.

        Returns
        -------
        self : object
            The scorer, ready for :meth:`alert_stream`.
        """
        edges = self._start(X)
        span = (edges.times[-1].item() - self.origin_) / self.tick_
        if span < 16:
            raise ValueError(
                f"X spans {span:.3g} ticks, and calibration needs at least 16. Give a "
                "longer period, or a shorter tick."
            )
        self.horizon_ = span / 8
        scores = self._learn(edges).max(axis=1)
        n_early = np.searchsorted(edges.times, self.origin_ + span / 2 * self.tick_)
        settled = (
            scores[n_early:] if edges.order is None else scores[edges.order[n_early:]]
        )
        if len(settled) < rows_needed(false_alarm_rate):
            raise ValueError(
                f"The second half of the period has {len(settled)} rows, too few to "
                f"calibrate false_alarm_rate={false_alarm_rate}."
            )
        self.alert_threshold_ = threshold(settled, false_alarm_rate, clearance=1e-9)
        return self

    def alert_stream(self, X: ArrayLike) -> NDArray[np.bool_]:
        """Learn the next edges of a calibrated stream, and tell which raise an alert.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The edges, as for :meth:`score_stream`.

        Returns
        -------
        alerts : ndarray of bool of shape (n_samples,)
            Whether any score of each row exceeds ``alert_threshold_``.
        """
        if getattr(self, "alert_threshold_", None) is None:
            raise NotFittedError("Call calibrate on quiet traffic before alert_stream.")
        over = self.score_stream(X) > self.alert_threshold_
        return over.any(axis=1) if self.separate_scores else over

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """Return the names of the columns that :meth:`transform` gives.

        Parameters
        ----------
        input_features : array-like of str or None, default=None
            Only checked against the names seen in :meth:`fit`.

        Returns
        -------
        feature_names_out : ndarray of str objects
            ``midas_score``, or ``midas_edge``, ``midas_source``, ``midas_destination``.
        """
        check_is_fitted(self)
        _check_feature_names_in(self, input_features)
        parts = ["edge", "source", "destination"] if self.separate_scores else ["score"]
        return np.array([f"midas_{part}" for part in parts], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags

    @property
    def _n_sketches(self) -> int:
        return 1 if self.variant == "basic" and not self.separate_scores else 3

    @fit_method
    def _fit_and_score(self, X: Any) -> Floats:
        return self._learn(self._start(X))

    def _start(self, X: Any) -> Edges:
        """Read the first batch, and set up an empty stream that starts with it."""
        from sklearn_advnids.stream._sketch import empty_sketches

        edges = read_edges(self, X, reset=True)
        self.dated_ = edges.dated
        self.origin_ = self.end_ = edges.times[0].item()
        self.tick_ = tick_length(self.tick, self.dated_, self.origin_)
        random = check_random_state(self.random_state or 0)
        self.salts_ = random.randint(2**64, size=2 + self.n_hashes, dtype=np.uint64) | 1
        shape = (self._n_sketches, self.n_hashes, self.n_buckets)
        self.sketches_, self.clock_ = empty_sketches(shape)
        self.n_samples_seen_ = self.n_late_ = self._late_streak = 0
        self.horizon_, self.alert_threshold_ = np.inf, None
        return edges

    def _learn(self, edges: Edges) -> Floats:
        if not self.sketches_.flags.writeable:  # loaded as a memory map
            self.sketches_, self.clock_ = (
                np.array(self.sketches_),
                np.array(self.clock_),
            )
        scores, n_late = self._score(edges, self.sketches_, self.clock_)
        self.end_ = max(self.end_, edges.times[-1].item())
        self.n_samples_seen_ += len(scores)
        self.n_late_ += n_late
        self._late_streak = (
            self._late_streak + n_late if 2 * n_late > len(scores) else 0
        )
        if self._late_streak >= _MANY_LATE:
            warn(
                "Most rows are late: their ticks have closed, so they are counted in "
                "the current tick, which inflates scores. Send batches in time order, "
                "and check that no earlier row had a time far in the future."
            )
        if self.n_samples_seen_ >= _LONG_STREAM and self.clock_["tick"][0] == 1:
            warn(
                "The whole stream so far falls in one tick, where every score is zero. "
                "Choose a shorter tick, or check the time column."
            )
        return scores

    def _score(self, edges: Edges, sketches: Any, clock: Any) -> tuple[Floats, int]:
        """Count a batch into the given state; return its scores and late row count."""
        from sklearn_advnids.stream._sketch import count_and_score

        if len(sketches) != self._n_sketches:
            raise ValueError("variant or separate_scores has changed; call fit again.")
        scores, n_late = count_and_score(
            sketches,
            clock,
            self.salts_,
            edges.keys,
            *to_ticks(edges.times, self.origin_, self.tick_),
            decay=0.0 if self.variant == "basic" else float(self.decay),
            threshold=float(self.threshold) if self.variant == "filtering" else None,
            floor=1 / self.horizon_,
            separate=self.separate_scores,
        )
        if edges.order is not None:
            scores[edges.order] = scores.copy()
        return scores, n_late
