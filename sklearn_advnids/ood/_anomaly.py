"""The detector that needs no labels."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OutlierMixin

from sklearn_advnids._calibration import even_out, number_groups, runs_of_rows
from sklearn_advnids._estimator._fitting import draw_seed, fit_method
from sklearn_advnids._estimator._sklearn import _openmp_effective_n_threads
from sklearn_advnids._estimator._tags import FlowTableMixin
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._table._columns import column_names
from sklearn_advnids._table._rows import take_rows
from sklearn_advnids._table._validation import check_fit_input, check_predict_input
from sklearn_advnids._threads import one_blas_thread
from sklearn_advnids.ood._base import FRACTION, Array, BaseDetector
from sklearn_advnids.ood._flow_evidence import FlowProfile, Misfit
from sklearn_advnids.ood._flow_index import in_burst

_MAX_ROWS = 100_000
_MAX_THREADS = 4  # more would only wait for the interpreter
_MOST_BURST_EFFECT = 1.25  # bursts may move a threshold by this factor
_N_RUNS = 25  # of a day's traffic, a run is about an hour


@dataclass(eq=False, repr=False)
class FlowAnomalyDetector(FlowTableMixin, OutlierMixin, BaseDetector):
    """Flag the flows that are unlike a network's ordinary traffic, and say why.

    It needs no labels, and takes tables as :func:`~sklearn_advnids.datasets.read_flows`
    gives them. Put :class:`~sklearn_advnids.HostContext` before it to catch scans and
    floods, whose single flows look ordinary.

    Parameters
    ----------
    false_alarm_rate : float, default=0.01
        The share of later ordinary flows that may be flagged. It can be changed after
        ``fit``, which needs at least ``1 / false_alarm_rate`` rows.
    random_state : int, RandomState instance or None, default=None
        Fixes which training rows are remembered.

    Attributes
    ----------
    offset_ : float
        The score below which a row is flagged.
    calibration_scores_ : ndarray of shape (n_calibration_rows,)
        The sorted scores that ordinary rows are expected to get, from runs held out.
    ignored_columns_ : list
        The names or numbers of the addresses, times, ids and labels in ``X``, and of
        the columns of ``HostContext`` whose windows the training traffic didn't fill.
    profile_ : object
        What was learnt about ordinary flows.
    n_samples_seen_ : int
        Number of rows given to ``fit``.
    n_features_in_ : int
        Number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had any.

    Notes
    -----
    The score adds up how far a flow is from the most similar training flows; that
    distance beside those flows' own spacing; how badly it fits the Gaussian of its
    cluster; how rare each of its cells is; and how much busier its hosts are than any
    known ones. Lower counts of ``HostContext`` never raise it. Those columns and the
    ports are known by their names, so a frame does better than an array.

    If training has at most 20 ports and hardly any occurs just once, as on a single
    device, every new port is flagged, however odd the strangest training flows were.

    Numbers are compared on a log scale. Text, and columns whose names mark them as
    ports, protocols or TCP flags, are only equal or different. A missing cell is no
    evidence, unless 1% or more of its column was missing in training. Then it is a
    value like any other.

    Time and memory are bounded: ``fit`` reads a random sample of at most 100,000 rows,
    and remembers about 6,000 of them. A saved model therefore holds real flows, though
    not their addresses or times. Large tables are scored on up to four threads, or as
    many as ``OMP_NUM_THREADS`` allows.

    Examples
    --------
    >>> from sklearn_advnids.ood import FlowAnomalyDetector
    >>> import numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> week = pd.DataFrame({
    ...     "destination_port": rng.choice([53, 443], 1000),
    ...     "source_bytes": rng.integers(200, 900, 1000),
    ... })
    >>> detector = FlowAnomalyDetector(random_state=0).fit(week)
    >>> today = pd.DataFrame({"destination_port": [443, 23], "source_bytes": 500})
    >>> detector.predict(today)
    array([ 1, -1])
    >>> detector.describe(today)[1]
    'destination_port 23, never seen'
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "false_alarm_rate": [FRACTION],
        "random_state": ["random_state"],
    }
    _rate_parameter = "false_alarm_rate"
    _batch_rows = 2**14

    false_alarm_rate: float = 0.01
    random_state: Any = None

    @fit_method
    def fit(self, X: ArrayLike, y: Any = None, groups: ArrayLike | None = None) -> Self:
        """Learn ordinary traffic, and set the threshold on parts held out in turn.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Ordinary flows, best in the order in which the sensor wrote them. About 1%
            of them may be attacks.
        y : None
            Ignored.
        groups : array-like of shape (n_samples,), default=None
            The hour, day or host of each row. A group is held out whole, and gives the
            threshold at most ten rows, or as many as the median group. By default the
            groups are 25 runs of consecutive rows.

        Returns
        -------
        self : object
            The fitted detector.
        """
        table, _ = check_fit_input(self, X, None)
        n_rows = table.shape[0]
        rng = np.random.default_rng(draw_seed(self.random_state))
        rows = np.sort(rng.choice(n_rows, min(n_rows, _MAX_ROWS), replace=False))
        if (given := number_groups(groups, n_rows)) is None:
            runs = runs_of_rows(len(rows), _N_RUNS)
        else:
            runs = pd.factorize(given[rows])[0]
        if not runs.any():
            unit = "sample" if n_rows == 1 else "group"
            raise ValueError(f"Nothing can be held out of 1 {unit}. Fit on more.")

        self.n_samples_seen_, self.profile_ = n_rows, FlowProfile()
        sample = take_rows(table, rows)
        with one_blas_thread():  # the matrices are small
            held_out = -self.profile_.fit_score(sample, runs, rng, Misfit)
        encoder = self.profile_.encoder
        self.ignored_columns_ = encoder.ignored + encoder.unfilled
        if encoder.ignored:
            warn(
                f"The columns {encoder.ignored} hold addresses, times, ids or "
                "labels, and are ignored. Drop them, or put HostContext before the "
                "detector to learn from addresses and times."
            )
        if encoder.unfilled:
            warn(
                "The training traffic looks too short to fill the windows of "
                f"HostContext, so {len(encoder.unfilled)} of its columns are ignored "
                "(see ignored_columns_). Fit on a longer period, or give it shorter "
                "windows."
            )
        scores = np.array([held_out, self._scores(sample)])
        if given is not None:
            kept = even_out(np.arange(len(rows)), runs, rng)
            scores, runs = scores[:, kept], runs[kept]
        self._set_calibration(_ordinary_scores(scores, runs))
        # In a short log a few odd flows set the threshold, and would hide a new port.
        self.profile_.charge_new_ports(-self.calibration_scores_[0])
        return self

    def _score_batch(self, X: Any) -> Array:
        return -self.profile_.score(X)

    def _scores(self, X: Any) -> Array:
        n_threads = min(_openmp_effective_n_threads(), _MAX_THREADS)
        if X.shape[0] <= self._batch_rows or n_threads == 1:
            return super()._scores(X)
        with ThreadPoolExecutor(n_threads) as pool:
            return np.concatenate([*pool.map(self._score_batch, self._batches(X))])

    def explain(self, X: ArrayLike) -> pd.DataFrame:
        """Return how much each cell adds to its row's strangeness.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to explain.

        Returns
        -------
        parts : pandas.DataFrame of shape (n_samples, n_features)
            From 0 up, with the columns of ``X``, and its index if it has one. A row
            sums to minus its :meth:`score_samples`.
        """
        rows = check_predict_input(self, X, may_be_empty=True)
        parts = map(self.profile_.explain, self._batches(rows))
        return pd.DataFrame(
            np.vstack([np.empty((0, self.n_features_in_)), *parts]),
            index=X.index if isinstance(X, pd.DataFrame) else None,
            columns=column_names(X),
        )

    def describe(self, X: ArrayLike) -> NDArray[np.object_]:
        """Say in a sentence what is strangest about each row, and what is usual.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to describe, flagged or not.

        Returns
        -------
        sentences : ndarray of str of shape (n_samples,)
            Up to three cells of each row. "Usually" gives the middle 90% of a column's
            numbers or its commonest levels, or else those of the most similar flows.
        """
        batches = self._batches(check_predict_input(self, X, may_be_empty=True))
        is_sample = self.n_samples_seen_ > _MAX_ROWS
        unseen = f"not seen in {_MAX_ROWS:,} flows" if is_sample else "never seen"
        parts = [self.profile_.describe(batch, unseen) for batch in batches]
        return np.array([sentence for part in parts for sentence in part], dtype=object)


def _ordinary_scores(scores: Array, runs: NDArray[np.intp]) -> Array:
    """Return the sorted scores to expect of later ordinary rows.

    ``scores`` has two lines: the training rows' held-out scores, and their final ones.
    """
    # Copies of a flow tie in the final scores, though not in the held-out ones. The
    # lower of the two at each rank keeps a large tie from crossing the threshold.
    ranked = np.sort(scores).min(axis=0)
    # An attack hidden in training would set the threshold at its own scores. Benign
    # bursts must count too, so a burst's effect is limited rather than removed.
    is_calm = ~np.isin(runs, runs[in_burst(-scores[0], runs)])
    calm = np.sort(scores[:, is_calm]).min(axis=0)
    same_rank = np.arange(len(ranked)) * len(calm) // len(ranked)
    return np.maximum(ranked, _MOST_BURST_EFFECT * calm[same_rank])
