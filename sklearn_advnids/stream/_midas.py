"""MIDAS as a scikit-learn transformer."""

from copy import copy
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sklearn_advnids._calibration import hold_out, number_groups, rows_needed, threshold
from sklearn_advnids._estimator._fitting import fit_method
from sklearn_advnids._estimator._sklearn import (
    Interval,
    StrOptions,
    _check_feature_names_in,
    validate_params,
)
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._table._columns import column_index
from sklearn_advnids._table._validation import is_empty
from sklearn_advnids.stream._base import (
    COLUMN,
    MANY_LATE,
    BaseStream,
    Floats,
    State,
)
from sklearn_advnids.stream._edges import Columns, Edges, read_column
from sklearn_advnids.stream._keys import combined_keys
from sklearn_advnids.stream._roles import EDGE_ROLES, find_roles
from sklearn_advnids.stream._ticks import (
    longest_usual_silence,
    skip_outages,
    tick_length,
    to_ticks,
    turn_back,
)

_LONG_STREAM = 500  # rows; fewer may well share a tick
_LONG_SILENCE = 60  # ticks, until calibration has measured what is usual


class MIDASScorer(BaseStream):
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

    source, destination : int or str, default=None
        The columns of addresses: text, integers of any size or categories. None finds
        them by name, and otherwise takes the first two columns.

    time : int or str, default=None
        The column of times: numbers, datetimes or ISO 8601 text, in any order. None
        finds it by name, and otherwise takes the last column.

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
        in every process. In deployment, pass a secret, so that an attacker cannot look
        up addresses that collide. The hashes are not cryptographic.

    extra_keys : list of int or str, default=None
        Further columns that tell edges apart, such as protocol and port. Sources and
        destinations are still counted over all their traffic. A missing value is a
        value like any other.

    separate_scores : bool, default=False
        Whether to give the edge, source and destination scores as three columns.

    Attributes
    ----------
    columns_ : dict
        The positions of the ``"source"``, ``"destination"`` and ``"time"`` columns.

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

    origin_, end_ : int or float
        The earliest time of the first batch, and the latest time learned.

    alert_threshold_ : float or None
        The score above which a row raises an alert. None without :meth:`calibrate`.

    horizon_ : float
        Every edge and host counts as seen at least once in this many ticks. Infinite
        without :meth:`calibrate`.

    max_silence_ : float
        A silence of more ticks than this is an outage, and counts as one tick. Infinite
        without :meth:`calibrate`.

    n_samples_seen_ : int
        The number of rows learned.

    n_late_ : int
        How many of those came after their tick had closed, and so were counted in the
        tick then current.

    n_set_back_ : int
        How often the clock was set back, because rows kept coming from long before it.

    n_features_in_ : int
        The number of columns seen during :meth:`fit`.

    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they are all strings.

    Notes
    -----
    Ticks are numbered t = 1, 2, ... With a the count of an edge in this tick and s its
    total, it scores (a - s/t)² t² / (s (t - 1)), and 0 in tick 1. The filtering variant
    leaves the current tick out of s, scores (a + s - a t)² / (s (t - 1)), and gives 0
    where s is 0. Counts decay once at a new tick, however many empty ones have passed.

    Addresses are compared by spelling: ``443``, ``443.0`` and ``"443"`` are one, while
    ``"::1"`` and ``"0::1"`` are two. Datetimes without a zone are taken as UTC.

    The first call compiles for a few seconds. The code is then cached beside the
    package, or in the folder that ``NUMBA_CACHE_DIR`` names.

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

    alert_threshold_: float | None
    max_silence_: float

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "variant": [StrOptions({"basic", "relational", "filtering"})],
        **dict.fromkeys(EDGE_ROLES, COLUMN),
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
        source: int | str | None = None,
        destination: int | str | None = None,
        time: int | str | None = None,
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
        return self._fit(X)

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
        scores = np.empty((0, 3)) if is_empty(X) else self._stream(X)
        return scores if self.separate_scores else scores[:, 0]

    def transform(self, X: ArrayLike) -> Floats:
        """Score edges without learning them.

        A batch that mostly lies at or after the end of the fitted stream, and reaches
        beyond it, continues that stream on a copy of its state. Any other batch is
        replayed from empty sketches, with tick 1 at the fitted origin, or at its own
        start if that is earlier.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The edges.

        Returns
        -------
        scores : ndarray of shape (n_samples, 1) or (n_samples, 3)
            The scores, in the order of ``X``.
        """
        check_is_fitted(self)
        edges = self._read(X)
        stream = self
        if not self._is_continued_by(edges.times):
            stream = copy(self)
            stream._restart(min(self.origin_, edges.times[0].item()))
        return stream._score(edges)[0]

    @fit_method
    @validate_params(
        {"false_alarm_rate": [Interval(Real, 0, 1, closed="neither")]},
        prefer_skip_nested_validation=True,
    )
    def calibrate(
        self,
        X: ArrayLike,
        false_alarm_rate: float = 0.01,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Set the alert threshold on quiet traffic.

        The first half of the period builds a history, and the scores of the second half
        set ``alert_threshold_``. Two rules then keep that threshold valid. Every edge
        and host counts as seen at least once in ``horizon_`` ticks, an eighth of the
        period, or a rare edge's score would grow with the age of the stream. And a
        silence three times as long as 99% of those in the period is an outage, whose
        ticks are not counted.

        A running stream is kept. It learns ``X`` only if ``X`` continues it.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Edges without attacks, over a period that covers the network's routine.

        false_alarm_rate : float, default=0.01
            The share of rows of such traffic that may raise an alert.

        groups : array-like of shape (n_samples,), default=None
            Rows that must stay together, such as those of a day. The later half of the
            groups sets the threshold.

        Returns
        -------
        self : object
            The scorer, ready for :meth:`alert_stream`.
        """
        is_running = hasattr(self, "sketches_")
        edges = self._read(X) if is_running else self._start(X)
        ticks, _ = to_ticks(edges.times, self.origin_, self.tick_)
        self.max_silence_ = longest_usual_silence(ticks)
        ages = skip_outages(ticks, ticks[0], self.max_silence_) - ticks[0]
        span = int(ages[-1])
        if span < 16:
            raise ValueError(
                f"X spans {span} ticks, and calibration needs at least 16. Give a "
                "longer period, or a shorter tick."
            )
        self.horizon_ = span / 8

        order = np.arange(len(ticks)) if edges.order is None else edges.order
        numbers = number_groups(groups, len(ticks))
        units = 2 * ages >= span if numbers is None else numbers[order]
        held = order[hold_out(len(ticks), 0.5, None, groups=units)[1]]
        if len(held) < rows_needed(false_alarm_rate):
            raise ValueError(
                f"The second half of the period has {len(held)} rows, too few to "
                f"calibrate false_alarm_rate={false_alarm_rate}."
            )
        if is_running and not self._is_continued_by(edges.times):
            scores, _ = self._score(edges, is_repeat=True)
        else:
            scores = self._learn(edges)
        highest = scores[held].max(axis=1)
        self.alert_threshold_ = threshold(highest, false_alarm_rate, clearance=1e-9)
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
        limit = getattr(self, "alert_threshold_", None)
        if limit is None:
            raise NotFittedError("Call calibrate on quiet traffic before alert_stream.")
        over = self.score_stream(X) > limit
        return np.asarray(over.any(axis=1)) if self.separate_scores else over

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

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        if "sketches_" in state and "columns_" not in state:  # format 1
            self.columns_ = find_roles(self, self._roles)
            self.max_silence_, self._trusted_end = self.horizon_, self.end_
            self.n_set_back_ = self._n_skipped = self._late_streak = 0

    @property
    def _n_sketches(self) -> int:
        return 1 if self.variant == "basic" and not self.separate_scores else 3

    def _read_other_columns(self, table: Any) -> Columns:
        columns = [
            read_column(table, column_index(self, key, "extra_keys"))
            for key in self.extra_keys or ()
        ]
        return {"extra": combined_keys(columns)} if columns else {}

    def _set_up(self) -> None:
        self.tick_ = tick_length(self.tick, self.dated_, self.origin_)
        random = check_random_state(self.random_state or 0)
        self.salts_ = random.randint(2**64, size=2 + self.n_hashes, dtype=np.uint64) | 1
        self.horizon_ = self.max_silence_ = np.inf
        self.alert_threshold_ = None
        self.sketches_ = np.empty((self._n_sketches, self.n_hashes, self.n_buckets))

    def _forget(self) -> None:
        from sklearn_advnids.stream._sketch import empty_sketches

        self.sketches_, self.clock_ = empty_sketches(self.sketches_.shape)
        self._n_skipped = 0  # the ticks since origin_ that the clock has left out

    def _advance(self, edges: Edges) -> tuple[Floats, State]:
        scores, state = self._score(edges)
        if state["n_set_back_"] > self.n_set_back_:
            warn(
                "Most rows are late by so much that the clock was set back to them. An "
                "earlier row had a time far in the future, or batches are out of order."
            )
        n_late = state["n_late_"] - self.n_late_
        if n_late >= MANY_LATE and 2 * n_late > len(scores):
            warn(
                "Most rows are late: their ticks have closed, so they are counted in "
                "the current tick, which inflates scores. Send batches in time order, "
                "or choose a longer tick."
            )
        if state["n_samples_seen_"] >= _LONG_STREAM and state["clock_"]["tick"] == 1:
            warn(
                "The whole stream so far falls in one tick, where every score is zero. "
                "Choose a shorter tick, or check the time column."
            )
        return scores, state

    def _score(self, edges: Edges, is_repeat: bool = False) -> tuple[Floats, State]:
        """Return the scores of the next edges, and the state after them.

        With ``is_repeat`` they go back in time, but are counted as if they came next.
        """
        from sklearn_advnids.stream._sketch import count_and_score

        if len(self.sketches_) != self._n_sketches:
            raise ValueError("variant or separate_scores has changed; call fit again.")
        sketches, clock = np.array(self.sketches_), np.array(self.clock_)
        is_calibrated = self.max_silence_ < np.inf
        long_silence = self.max_silence_ if is_calibrated else _LONG_SILENCE
        set_back, state = self._move_clock(edges.times, long_silence * self.tick_)

        ticks, origin_tick = to_ticks(edges.times, self.origin_, self.tick_)
        tick_one = origin_tick + self._n_skipped
        if set_back or is_repeat:
            tick_one = turn_back(clock, int(ticks[0]), tick_one, is_calibrated)
        last_tick = int(ticks[-1])
        if is_calibrated:
            now = tick_one + int(clock["tick"][0]) - 1
            ticks = skip_outages(ticks, now, self.max_silence_)
        scores, n_late = count_and_score(
            sketches,
            clock,
            self.salts_,
            tuple(map(edges.columns.get, ("source", "destination", "extra"))),
            ticks,
            tick_one,
            decay=0.0 if self.variant == "basic" else float(self.decay),
            threshold=float(self.threshold) if self.variant == "filtering" else None,
            floor=1 / self.horizon_,
            separate=self.separate_scores,
        )
        if edges.order is not None:
            scores[edges.order] = scores.copy()
        return scores, state | {
            "sketches_": sketches,
            "clock_": clock,
            "n_late_": self.n_late_ + n_late,
            "_n_skipped": tick_one - origin_tick + last_tick - int(ticks[-1]),
        }
