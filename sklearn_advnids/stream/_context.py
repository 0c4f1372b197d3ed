"""What each end of a flow has done lately, as a scikit-learn transformer."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from numbers import Integral
from typing import Any, ClassVar

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from sklearn_advnids._estimator._sklearn import Interval, input_names, wrap_output
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._table._columns import is_frame
from sklearn_advnids._table._validation import is_empty
from sklearn_advnids._vocabulary import DURATION, to_seconds
from sklearn_advnids.stream._base import COLUMN, BaseStream, Floats, Updates
from sklearn_advnids.stream._context_names import REGULARITY, context_name
from sklearn_advnids.stream._edges import EDGE_ROLES, Columns, Edges, read_column
from sklearn_advnids.stream._keys import combined_keys, value_keys
from sklearn_advnids.stream._times import check_seconds

_ENDS = ("source", "destination")
# Each measure, and the role of the column without which it is left out.
_MEASURES = {"flows": "time", "peers": "time", "ports": "port", "unanswered": "reply"}
_REGULARITY_SECONDS = 3600


@dataclass(eq=False, repr=False)
class HostContext(BaseStream):
    """Replace the addresses and time of each flow with what its ends have done lately.

    A single flow of a scan, a flood or a beacon looks ordinary; its neighbours give it
    away. For each window, and for both the source and the destination, this adds:

    - ``flows``: how many flows the source opened, or the destination received;
    - ``peers``: how many distinct hosts were at the other end of those;
    - ``ports``: how many distinct destination ports they had;
    - ``unanswered``: the share of them that got no packet back.

    They have names such as ``source_peers_10s``. A last column, ``pair_regularity``, is
    the shortest of the last four gaps between flows from this source to this
    destination, as a share of the longest. It is near 1 for a beacon, and 0 unless the
    pair has had five flows within an hour. The other columns of ``X`` come first,
    unchanged, and the result is the same kind of frame as ``X``.

    Counts are exact. A row's window holds the row itself, and the rows before it that
    are less than the window's length older. A row that arrives late is counted at its
    own time. Validate with :class:`~sklearn.model_selection.TimeSeriesSplit`, since
    shuffled folds thin every window.

    Parameters
    ----------
    windows : float, str, timedelta or a sequence of them, default=(10, 300)
        The lengths of the windows, in seconds or as durations such as ``"5min"``.
        Counts rise until a window has filled, so train a model on a longer period.

    max_flows : int, default=250_000
        How many of the latest flows are remembered, at 33 bytes each. No window holds
        more, nor does the hour behind ``pair_regularity``. With more traffic than that,
        a warning says that they are cut short: values are then too low, never too high.

    source, destination : int or str, default=None
        The columns of addresses: text, integers of any size or categories. None finds
        them by name, and otherwise takes the first two columns.

    time : int or str, default=None
        The column of times: datetimes, ISO 8601 text or seconds. None finds it by name,
        and otherwise takes the last column.

    port : int or str, default=None
        The column of destination ports. None finds it under any name that the readers
        give it. Without one, the ``ports`` columns are left out.

    reply : int or str, default=None
        The column that counts the packets or bytes from the destination. A flow is
        unanswered if that is zero. None finds it under any name that the readers give
        it. Without one, the ``unanswered`` columns are left out.

    Attributes
    ----------
    columns_ : dict
        The positions of the ``"source"``, ``"destination"`` and ``"time"`` columns, and
        of ``"port"`` and ``"reply"`` if there are any.

    windows_ : ndarray of shape (n_windows,)
        The lengths of the windows in seconds.

    recent_ : dict of ndarray
        The times, hashed addresses, ports and replies of the flows remembered.

    dated_ : bool
        Whether the times are datetimes. If so the next two are in nanoseconds.

    origin_, end_ : int or float
        The earliest time of the first batch, and the latest time learned.

    n_samples_seen_ : int
        The number of rows learned.

    n_late_ : int
        How many of those were older than a row of an earlier batch.

    n_cut_short_ : int
        How many had a window, or their pair's history, cut short by ``max_flows``.

    n_set_back_ : int
        How often the clock was set back, because rows kept coming from long before it.

    n_features_in_ : int
        The number of columns seen during :meth:`fit`.

    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they are all strings.

    See Also
    --------
    MIDASScorer : Scores for sudden growth, against the whole history of the stream.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_advnids.stream import HostContext
    >>> scan = pd.DataFrame(
    ...     {"source": "10.0.0.9", "destination": list("abcd"), "time": [0, 1, 2, 11]}
    ... )
    >>> HostContext(windows=10).fit_transform(scan)["source_peers_10s"].tolist()
    [1.0, 2.0, 3.0, 2.0]
    """

    _roles = (*EDGE_ROLES, "port", "reply")
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "windows": ["array-like", *DURATION],
        "max_flows": [Interval(Integral, 1, 2**30, closed="both")],
        **dict.fromkeys(_roles, COLUMN),
    }

    windows: float | str | timedelta | Sequence[Any] = (10, 300)
    _: KW_ONLY
    max_flows: int = 250_000
    source: int | str | None = None
    destination: int | str | None = None
    time: int | str | None = None
    port: int | str | None = None
    reply: int | str | None = None

    def fit_transform(self, X: ArrayLike, y: Any = None) -> Any:
        """Start a new stream, and add context to the flows of ``X`` and learn them.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The flows, with their addresses and times, in any order.

        y : None
            Ignored.

        Returns
        -------
        flows : ndarray or DataFrame of shape (n_samples, n_features_out)
            The flows with their context, in the order of ``X``.
        """
        return self._join(X, self._fit(X))

    def transform(self, X: ArrayLike) -> Any:
        """Add context to flows without learning them.

        The context comes from ``X`` and from the flows learned before, so
        ``fit(past).transform(future)`` is the tail of one pass. A flow of ``X`` with
        the time, ends and port of a learned one is that flow, and is counted once.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The flows.

        Returns
        -------
        flows : ndarray or DataFrame of shape (n_samples, n_features_out)
            The flows with their context, in the order of ``X``.
        """
        check_is_fitted(self)
        if is_empty(X):
            return self._no_flows(X)
        edges = self._read(X)
        return self._join(X, self._count(edges, self._past_of(edges))[0])

    def transform_stream(self, X: ArrayLike) -> Any:
        """Add context to the next flows and learn them. No ``fit`` need come first.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The flows; there may be none.

        Returns
        -------
        flows : ndarray or DataFrame of shape (n_samples, n_features_out)
            The flows with their context, in the order of ``X``.
        """
        if is_empty(X):
            return self._no_flows(X)
        flows = self._join(X, self._stream(X))
        return wrap_output("transform", flows, X, self)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """Return the names of the columns that :meth:`transform` gives.

        Parameters
        ----------
        input_features : array-like of str or None, default=None
            The names of the input's columns, if :meth:`fit` saw none.

        Returns
        -------
        feature_names_out : ndarray of str objects
            The names of the columns that pass through, and then of the context.
        """
        check_is_fitted(self)
        passed = input_names(self, input_features)[self._passed()]
        return np.array([*passed, *self._context_names()], dtype=object)

    def _set_up(self) -> None:
        given: Any = self.windows
        given = given if np.ndim(given) else [given]
        seconds = [to_seconds(w, "windows") for w in given]
        if not 0 < len(seconds) == len(set(seconds)):
            raise ValueError(f"windows={self.windows!r} must be distinct lengths.")
        self.windows_ = np.array(seconds)
        names = getattr(self, "feature_names_in_", ())
        if taken := sorted(set(names) & set(self._context_names())):
            raise ValueError(f"X already has context columns, such as {taken[0]!r}.")
        self.recent_: Columns = {}
        self.n_cut_short_ = 0

    def _read_other_columns(self, table: Any) -> Columns:
        ports = np.zeros(len(table), np.int64)
        unanswered = np.zeros(len(table), bool)
        if "port" in self.columns_:
            ports = value_keys(read_column(table, self.columns_["port"]), "port")
        if "reply" in self.columns_:
            unanswered = _is_zero(read_column(table, self.columns_["reply"]))
        return {"port": ports, "unanswered": unanswered}

    def _advance(self, edges: Edges) -> tuple[Floats, Updates]:
        if not self.dated_:
            check_seconds(self.origin_)
        context, n_cut_short = self._count(edges, self.recent_)
        set_back, state = self._move_clock(edges.times, self._span(self.windows_.max()))
        n_late = 0 if set_back else int(np.searchsorted(edges.times, self.end_))
        # Flows are forgotten in the order that they came, whatever their times claim.
        n_kept = max(self.max_flows - len(edges.times), 0)
        recent = {}
        for name, new in self._flows(edges).items():
            old = self.recent_.get(name, new[:0])
            kept = old[max(len(old) - n_kept, 0) :]
            recent[name] = np.concatenate([kept, new[-self.max_flows :]])
        return context, state | {
            "recent_": recent,
            "n_late_": self.n_late_ + n_late,
            "n_cut_short_": self.n_cut_short_ + n_cut_short,
        }

    def _flows(self, edges: Edges) -> Columns:
        """Return a batch in the form in which it is remembered."""
        times = edges.times if self.dated_ else edges.times.astype(np.float64)
        return {"time": times, **edges.columns}

    def _span(self, seconds: float) -> float:
        """Return a length of time in the unit of the time column."""
        return round(seconds * 10**9) if self.dated_ else float(seconds)

    def _past_of(self, edges: Edges) -> Columns:
        """Return the remembered flows, less those that the batch holds again."""
        times, recent = edges.times, self.recent_
        if times[0] > self.end_:
            return recent
        # Where times are so coarse that different flows look equal, a batch that begins
        # at the stream's last time continues it.
        if times[0] == self.end_ < times[-1] and not _fingerprints(recent).is_unique:
            return recent
        is_kept = recent["time"] <= times[-1]
        rows = np.flatnonzero(is_kept & (recent["time"] >= times[0]))
        known = _fingerprints({name: values[rows] for name, values in recent.items()})
        n_copies = known.map(_fingerprints(self._flows(edges)).value_counts())
        repeated = (known.groupby(known).cumcount() < n_copies).to_numpy()
        # A batch may end among flows of one time, and the rest of those come after it.
        tied = recent["time"][rows] == times[-1]
        is_kept[rows] = ~(repeated | tied & np.logical_or.accumulate(repeated & tied))
        return {name: values[is_kept] for name, values in recent.items()}

    def _count(self, edges: Edges, past: Columns) -> tuple[Floats, int]:
        """Return the context of a batch, and how many of its rows were cut short."""
        from sklearn_advnids.stream._windows import measure_context

        lengths = [self._span(s) for s in (*self.windows_, _REGULARITY_SECONDS)]
        # Up to this time, flows that the batch doesn't bring again are forgotten.
        forgotten = -np.inf
        if self.n_samples_seen_ > self.max_flows and edges.times[0] > self.origin_:
            forgotten = min(self.recent_["time"][0], edges.times[0])
        context, n_cut_short = measure_context(
            past, self._flows(edges), edges.order, lengths, self.max_flows, forgotten
        )
        if n_cut_short:
            warn(
                f"Some rows have more than max_flows={self.max_flows:,} flows between "
                "them and the start of a window, or of the hour behind "
                "pair_regularity, so their context is too low. Raise max_flows."
            )
        wanted = [role in self.columns_ for role in _MEASURES.values()]
        if not all(wanted):
            context = context[[*wanted * 2 * len(self.windows_), True]]
        return context.T, n_cut_short

    def _context_names(self) -> list[str]:
        names = [
            context_name(end, measure, seconds)
            for end in _ENDS
            for seconds in self.windows_
            for measure, role in _MEASURES.items()
            if role in self.columns_
        ]
        return [*names, REGULARITY]

    def _passed(self) -> list[int]:
        """Return the positions of the columns that pass through."""
        replaced = [self.columns_[role] for role in EDGE_ROLES]
        return [at for at in range(self.n_features_in_) if at not in replaced]

    def _no_flows(self, X: Any) -> Any:
        """Return the output for a batch without rows, which may be a stream's first."""
        stream = self
        if not hasattr(self, "recent_"):
            stream = clone(self)
            stream._find_columns(X)
            stream._set_up()
        X = np.empty((0, stream.n_features_in_)) if isinstance(X, list) else X
        flows = stream._join(X, np.empty((0, len(stream._context_names()))))
        return wrap_output("transform", flows, X, stream)

    def _join(self, X: Any, context: Floats) -> Any:
        """Return the columns that pass through and the context, in the type of X."""
        passed, names = self._passed(), self._context_names()
        if isinstance(X, pd.DataFrame):
            added = pd.DataFrame(context, X.index, names, copy=False)
            joined = pd.concat([X.iloc[:, passed], added], axis=1)
            return joined.set_axis(self.get_feature_names_out(), axis=1)
        if is_frame(X):
            frame = nw.from_native(X, eager_only=True)
            columns = {frame.columns[at]: frame[:, at] for at in passed}
            columns |= dict(zip(names, context.T, strict=True))
            return nw.from_dict(columns, backend=frame.implementation).to_native()
        if not passed:
            return context
        table = np.array(X, object) if isinstance(X, list | tuple) else np.asarray(X)
        return np.hstack([table[:, passed], context])


def _is_zero(replies: Any) -> NDArray[np.bool_]:
    try:
        counts = pd.to_numeric(pd.Series(replies, copy=False))
    except (TypeError, ValueError) as error:
        raise ValueError("The reply column must count packets or bytes.") from error
    return counts.to_numpy(np.float64, na_value=np.nan) == 0


def _fingerprints(flows: Columns) -> pd.Series:
    """Return a number for each flow, which is the same for equal flows."""
    columns = [flows[name].view(np.int64) for name in ("time", *_ENDS, "port")]
    return pd.Series(combined_keys(columns))
