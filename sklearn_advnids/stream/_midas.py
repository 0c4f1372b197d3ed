"""MIDAS as a scikit-learn transformer and outlier detector."""

from copy import copy
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sklearn_advnids._calibration import hold_out, number_groups, rows_needed, threshold
from sklearn_advnids._estimator._fitting import fit_method
from sklearn_advnids._estimator._sklearn import (
    Interval,
    StrOptions,
    checks_arguments,
    input_names,
)
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._table._columns import column_index
from sklearn_advnids._table._validation import is_empty
from sklearn_advnids._vocabulary import DURATION, is_number, to_seconds
from sklearn_advnids.stream._base import COLUMN, MANY_LATE, BaseStream, Floats, Updates
from sklearn_advnids.stream._edges import EDGE_ROLES, Columns, Edges, read_column
from sklearn_advnids.stream._keys import combined_keys
from sklearn_advnids.stream._times import Times, check_seconds

Ticks = NDArray[np.int64]

# growth is the product of t / (t - 1) over the ticks that have closed. frozen is zero,
# or the growth at which the filtering variant last scored the cell over its threshold.
_CLOCK = [("tick", "i8"), ("epoch", "i8"), ("growth", "f8")]
_CELL = [("current", "f8"), ("total", "f8"), ("epoch", "i8"), ("frozen", "f8")]

_RATE = [Interval(Real, 0, 1, closed="neither"), None]
_N_PARTS = 24  # of the quiet period, none of which may alert at over twice the rate
_LONG_STREAM = 500  # rows; fewer may well share a tick
_LONG_SILENCE = 60  # ticks, until calibration has measured what is usual


def _is_detector(scorer: "MIDASScorer") -> bool:
    if scorer.false_alarm_rate is None is getattr(scorer, "alert_threshold_", None):
        raise AttributeError("Set false_alarm_rate, or call calibrate, to get alerts.")
    return True


@dataclass(eq=False, repr=False)
class MIDASScorer(BaseStream):
    """Score each edge of a stream by how suddenly its traffic has grown.

    MIDAS [1]_ compares an edge's count in the current tick with its mean count per tick
    by a chi-squared statistic. Counts live in count-min sketches, so memory is
    constant. The scores of :meth:`transform` and :meth:`score_stream` are higher for
    worse rows. With a ``false_alarm_rate`` this is an outlier detector too, whose
    :meth:`score_samples` is their negative.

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

    false_alarm_rate : float, default=None
        The share of ordinary rows that may raise an alert. With it, :meth:`fit` or a
        stream's first batch calibrates, as :meth:`calibrate` does, so it must be quiet
        traffic. None makes a transformer only.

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
        The score above which a row raises an alert. None until calibrated.

    offset_ : float
        Its negative, below which :meth:`score_samples` marks an alert.

    horizon_ : float
        Every edge and host counts as seen at least once in this many ticks. Infinite
        until calibrated.

    burst_horizon_ : float
        Each also counts as having had its current count once in this many ticks.

    max_silence_ : float
        A silence of more ticks than this is an outage, and counts as one tick. Infinite
        until calibrated.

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

    _roles = EDGE_ROLES
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "variant": [StrOptions({"basic", "relational", "filtering"})],
        **dict.fromkeys(EDGE_ROLES, COLUMN),
        "tick": [*DURATION, None],
        "n_hashes": [Interval(Integral, 1, 32, closed="both")],
        "n_buckets": [Interval(Integral, 1, 2**32, closed="both")],
        "decay": [Interval(Real, 0, 1, closed="left")],
        "threshold": [Interval(Real, 0, None, closed="right")],
        "random_state": ["random_state"],
        "extra_keys": [list, tuple, None],
        "separate_scores": ["boolean"],
        "false_alarm_rate": _RATE,
    }

    variant: str = "basic"
    source: int | str | None = None
    destination: int | str | None = None
    time: int | str | None = None
    tick: float | str | timedelta | np.timedelta64 | None = None
    n_hashes: int = 2
    n_buckets: int = 1024
    decay: float = 0.5
    threshold: float = 1000
    random_state: int | np.random.RandomState | None = None
    _: KW_ONLY
    extra_keys: list[int | str] | None = None
    separate_scores: bool = False
    false_alarm_rate: float | None = None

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
        return self._preview(X)

    @available_if(_is_detector)
    def score_samples(self, X: ArrayLike) -> Floats:
        """Score edges without learning them; lower is worse.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The edges, as for :meth:`transform`.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            The negative of each row's highest MIDAS score.
        """
        return -self._preview(X).max(axis=1)

    @available_if(_is_detector)
    def decision_function(self, X: ArrayLike) -> Floats:
        """Return :meth:`score_samples` less ``offset_``, which is negative for alerts.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The edges, as for :meth:`transform`.

        Returns
        -------
        margins : ndarray of shape (n_samples,)
            How far each row is from raising an alert.
        """
        return self.score_samples(X) - self.offset_

    @available_if(_is_detector)
    def predict(self, X: ArrayLike) -> NDArray[np.int64]:
        """Tell which edges raise an alert, without learning them.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The edges, as for :meth:`transform`.

        Returns
        -------
        answers : ndarray of shape (n_samples,)
            -1 for an alert, and +1 for any other row.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    @available_if(lambda self: self.false_alarm_rate is not None)
    def fit_predict(self, X: ArrayLike, y: Any = None) -> NDArray[np.int64]:
        """Calibrate on the edges of ``X``, and tell which of them raise an alert.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The edges.

        y : None
            Ignored.

        Returns
        -------
        answers : ndarray of shape (n_samples,)
            -1 for an alert, and +1 for any other row.
        """
        return self.fit(X).predict(X)

    @property
    def offset_(self) -> float:
        """The :meth:`score_samples` below which a row raises an alert."""
        if (limit := getattr(self, "alert_threshold_", None)) is None:
            raise NotFittedError("Fit with a false_alarm_rate, or call calibrate.")
        return -limit

    @fit_method
    @checks_arguments(false_alarm_rate=_RATE)
    def calibrate(
        self,
        X: ArrayLike,
        false_alarm_rate: float | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Set the alert threshold on quiet traffic.

        The first quarter of the period builds a history. ``alert_threshold_`` is the
        lowest score at which the other rows keep the rate, and none of 24 parts
        of them alerts at more than twice the rate. Alerts come in bursts and routines
        drift, so the more those parts differ, the more room the threshold leaves.

        Two rules keep the threshold valid. Every edge and host counts as seen once in
        an eighth of the period, and as having had its current count once in half of
        it, or a rare edge's score would grow with the age of the stream. And a silence
        three times as long as 99% of those in the period is an outage, whose ticks are
        not counted.

        A running stream is kept. It learns ``X`` only if ``X`` continues it.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Edges without attacks, over a period that covers the network's routine.

        false_alarm_rate : float, default=None
            The share of rows of such traffic that may raise an alert. None takes the
            scorer's own, or else 0.01.

        groups : array-like of shape (n_samples,), default=None
            Rows that must stay together, such as those of a day. The later three
            quarters of the groups set the threshold.

        Returns
        -------
        self : object
            The scorer, ready for :meth:`alert_stream`.
        """
        is_running = hasattr(self, "sketches_")
        edges = self._read(X) if is_running else self._start(X)
        is_repeat = is_running and not self._is_continued_by(edges.times)
        rate = false_alarm_rate or self.false_alarm_rate or 0.01
        self._calibrate(edges, rate, groups, is_repeat)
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
        limit = -self.offset_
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
        input_names(self, input_features)
        parts = ["edge", "source", "destination"] if self.separate_scores else ["score"]
        return np.array([f"midas_{part}" for part in parts], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self, "predict"):
            tags.estimator_type = "outlier_detector"
        return tags

    @property
    def _n_sketches(self) -> int:
        return 1 if self.variant == "basic" and not self.separate_scores else 3

    def _read_other_columns(self, table: Any) -> Columns:
        where = (column_index(self, key, "extra_keys") for key in self.extra_keys or ())
        columns = [read_column(table, at) for at in where]
        return {"extra": combined_keys(columns)} if columns else {}

    def _set_up(self) -> None:
        self.tick_ = _tick_length(self.tick, self.dated_, self.origin_)
        random = check_random_state(self.random_state or 0)
        self.salts_ = random.randint(2**64, size=2 + self.n_hashes, dtype=np.uint64) | 1
        self.horizon_ = self.burst_horizon_ = self.max_silence_ = np.inf
        self.alert_threshold_: float | None = None
        self._clear_sketches((self._n_sketches, self.n_hashes, self.n_buckets))

    def _clear_sketches(self, shape: tuple[int, ...]) -> None:
        self.sketches_ = np.zeros(shape, _CELL)
        self.clock_ = np.array([(1, 0, 1.0)], _CLOCK)
        self._n_skipped = 0  # the ticks since origin_ that the clock has left out

    @fit_method
    def _fit(self, X: Any) -> Floats:
        edges, rate = self._start(X), self.false_alarm_rate
        return self._learn(edges) if rate is None else self._calibrate(edges, rate)

    def _calibrate(
        self, edges: Edges, rate: float, groups: Any = None, is_repeat: bool = False
    ) -> Floats:
        """Set the threshold on a quiet period, and return the period's scores."""
        ticks, _ = _to_ticks(edges.times, self.origin_, self.tick_)
        steps = np.diff(np.unique(ticks))
        usual: Any = np.quantile(steps, 0.99, method="lower") if len(steps) else 1
        self.max_silence_ = 3 * int(usual)
        ages = _skip_outages(ticks, ticks[0], self.max_silence_) - ticks[0]
        span = int(ages[-1])
        if span < 16:
            raise ValueError(
                f"X spans {span} ticks, and calibration needs at least 16. Give a "
                "longer period, or a shorter tick."
            )
        self.horizon_, self.burst_horizon_ = span / 8, span / 2

        order = np.arange(len(ticks)) if edges.order is None else edges.order
        if (numbers := number_groups(groups, len(ticks))) is None:
            held = order[4 * ages >= span]
        else:
            held = order[hold_out(len(ticks), 0.75, None, groups=numbers[order])[1]]
        if len(held) < rows_needed(rate):
            raise ValueError(
                f"After its first quarter the period has {len(held)} rows, too few to "
                f"calibrate false_alarm_rate={rate}."
            )
        scores = self._score(edges, True)[0] if is_repeat else self._learn(edges)
        highest, twice = scores.max(axis=1)[held], min(2 * rate, 0.99)
        parts = np.array_split(highest, min(len(held) // rows_needed(twice), _N_PARTS))
        limits = [threshold(part, twice, clearance=1e-9) for part in parts]
        self.alert_threshold_ = max(threshold(highest, rate, clearance=1e-9), *limits)
        return scores

    def _preview(self, X: Any) -> Floats:
        """Do the work of ``transform``, whose output ``set_output`` may wrap."""
        check_is_fitted(self)
        if is_empty(X):
            return np.empty((0, len(self.get_feature_names_out())))
        edges = self._read(X)
        stream = self
        if not self._is_continued_by(edges.times):
            stream = copy(self)
            stream._start_clock(min(self.origin_, edges.times[0].item()))
            stream._clear_sketches(self.sketches_.shape)
        return stream._score(edges)[0]

    def _advance(self, edges: Edges) -> tuple[Floats, Updates]:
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

    def _score(self, edges: Edges, is_repeat: bool = False) -> tuple[Floats, Updates]:
        """Return the scores of the next edges, and the state after them.

        With ``is_repeat`` they go back in time, but are counted as if they came next.
        """
        from sklearn_advnids.stream._sketch import Sketches, count_and_score, powers_of

        if len(self.sketches_) != self._n_sketches:
            raise ValueError("variant or separate_scores has changed; call fit again.")
        cells, clock = np.array(self.sketches_), np.array(self.clock_)
        is_calibrated = self.max_silence_ < np.inf
        long_silence = self.max_silence_ if is_calibrated else _LONG_SILENCE
        set_back, state = self._move_clock(edges.times, long_silence * self.tick_)

        ticks, origin_tick = _to_ticks(edges.times, self.origin_, self.tick_)
        tick_one = origin_tick + self._n_skipped
        if set_back or is_repeat:
            tick_one = _turn_back(clock, int(ticks[0]), tick_one, is_calibrated)
        last_tick = int(ticks[-1])
        if is_calibrated:
            now = tick_one + int(clock["tick"][0]) - 1
            ticks = _skip_outages(ticks, now, self.max_silence_)
        decay = 0.0 if self.variant == "basic" else float(self.decay)
        limit = float(self.threshold) if self.variant == "filtering" else None
        floors = 1 / self.horizon_, 1 / self.burst_horizon_
        salts = (tuple(self.salts_),) * len(cells)
        sketches = Sketches(cells, clock, tick_one, salts, powers_of(decay), floors)
        rows = ticks, *edges.columns.values()
        scores, n_late = count_and_score(sketches, rows, limit, self.separate_scores)
        if edges.order is not None:
            scores[edges.order] = scores.copy()
        return scores, state | {
            "sketches_": cells,
            "clock_": clock,
            "n_late_": self.n_late_ + n_late,
            "_n_skipped": tick_one - origin_tick + last_tick - int(ticks[-1]),
        }


def _tick_length(tick: Any, dated: bool, origin: float) -> float:
    """Return the length of a tick in nanoseconds, or in the unit of numeric times."""
    length = to_seconds(1 if tick is None else tick, "tick")
    if dated:
        length = round(length * 10**9)
    elif not is_number(tick):
        try:
            check_seconds(origin)
        except ValueError as doubt:  # they may also be ticks
            warn(f"{doubt} Or give tick as a number in their unit.")
    if not length > 0:
        raise ValueError(f"tick={tick!r} must be at least a nanosecond long.")
    return int(length) if length == int(length) < 2**63 else length


def _to_ticks(times: Times, origin: float, length: float) -> tuple[Ticks, int]:
    """Return the tick of each of the sorted times, and the tick of ``origin``."""
    span = max(times[-1].item() - origin, origin - times[0].item())
    if span >= 2**62 * length:
        raise ValueError(
            f"The times lie up to {span} from the stream's start, which is too many "
            f"ticks of length {length}. Check the time column, and tick."
        )
    if times.dtype.kind == "i" and all(
        isinstance(x, int) and abs(x) < 2**63 for x in (origin, length, span)
    ):
        if length == 1:
            return times, int(origin)
        return (times - int(origin)) // int(length), 0
    elapsed = np.subtract(times, origin, dtype=np.float64) / length
    return np.floor(elapsed, out=elapsed).astype(np.int64), 0


def _skip_outages(ticks: Ticks, now: int, max_silence: float) -> Ticks:
    """Renumber sorted ticks so that each longer silence after ``now`` is one step."""
    steps = np.diff(np.maximum(ticks, now), prepend=now)
    is_outage = steps > max_silence
    return ticks - ((steps - 1) * is_outage).cumsum() if is_outage.any() else ticks


def _turn_back(clock: Any, tick: int, tick_one: int, is_calibrated: bool) -> int:
    """Make the earlier ``tick`` the clock's next, and return what is then tick 1.

    An uncalibrated clock has counted any jump ahead in full. It takes that back, unless
    ``tick`` is too early for the ticks with traffic that it has seen. Any other clock
    counts on from where it is.
    """
    number = tick - tick_one + 1
    if not is_calibrated and 2 * number > max(clock["epoch"][0], 2):
        clock["tick"] = number - 1
    return tick - int(clock["tick"][0])
