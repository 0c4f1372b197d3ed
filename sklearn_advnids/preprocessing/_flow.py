"""The flow paper's preprocessing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from sklearn_advnids._estimator._fitting import fit_method
from sklearn_advnids._estimator._labels import encode_labels
from sklearn_advnids._estimator._sklearn import Interval, StrOptions, input_names
from sklearn_advnids._estimator._tags import FlowTableMixin
from sklearn_advnids._saving import SavedState
from sklearn_advnids._table import _missing
from sklearn_advnids._table._cells import Indices, Matrix, Table
from sklearn_advnids._table._columns import column_index, column_names, is_frame
from sklearn_advnids._table._validation import check_fit_input, check_predict_input
from sklearn_advnids.preprocessing import _flow_relevance as relevance
from sklearn_advnids.preprocessing._flow_leaks import leaking_columns

_NUMERIC = -1
_LARGEST = 1e30  # sums of such numbers still fit in the float32 that many models use
_USUALLY_MISSING = 0.01  # from this share of rows, a model can learn what it means
_BLOCK_COLUMNS, _BLOCK_CELLS = 128, 1 << 24


@dataclass(eq=False, repr=False, kw_only=True)
class FlowPreprocessor(SavedState, FlowTableMixin, TransformerMixin, BaseEstimator):
    """Turn a flow table into finite numbers, as in Bierbrauer et al., section 3.2.

    It drops identifiers and engineered columns, turns the most telling levels of the
    nominal columns into 0/1 columns, and drops one of each highly correlated pair.
    Numeric columns keep their names and units, and a DataFrame comes out as a
    DataFrame, so a :class:`~sklearn_advnids.ThreatModel` applies to the output too.

    A missing cell is filled in from the training rows most like its own, so that it
    is no evidence. In a column where training often had missing cells, a model can
    learn what they mean: there a missing number becomes the median, and a missing level
    sets none of the 0/1 columns, just as an unseen one does. Infinity, and any number
    beyond 1e30, becomes the column's largest or smallest other value.

    Parameters
    ----------
    drop : "auto", list of str or int, or None, default="auto"
        Columns to drop first. ``"auto"`` drops ids, addresses, times and labels under
        their usual names, addresses, dates and attack names under any name, and the
        twelve engineered ``ct_*`` and ``is_*`` columns of UNSW-NB15.
    keep : list of str or int, default=None
        Columns that are never dropped. A nominal one keeps all its levels.
    n_levels : int or None, default=5
        A nominal level is kept if it is among this many best, over all nominal
        columns, by chi-squared or by mutual information. None keeps every level.
    max_correlation : float or None, default=0.85
        Of two columns whose absolute correlation exceeds this, the one with less
        information about the label is dropped. None drops neither.

    Attributes
    ----------
    columns_ : ndarray of shape (n_features_out,)
        The position in the input of each output column.
    codes_ : ndarray of shape (n_features_out,)
        The code of the level that each output column marks, or -1 if it is numeric.
    levels_ : dict
        For the position of each nominal column in use, the code of each level.
    fill_values_ : ndarray of shape (3, n_features_out)
        What replaces minus infinity, NaN and infinity in each output column.
    from_similar_ : ndarray of shape (n_features_out,)
        True for the columns whose missing cells are taken from similar rows instead.
    typical_rows_ : ndarray of shape (n_typical, n_features_out)
        Those rows, each the median of a cluster of training rows.
    largest_ : float
        The magnitude beyond which a number counts as infinite.
    dropped_ : dict of str to str
        The reason for each dropped column.
    n_features_in_ : int
        Number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had any.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_advnids import FlowPreprocessor
    >>> X = pd.DataFrame({
    ...     "id": [1, 2, 3, 4],
    ...     "proto": ["tcp", "udp", "tcp", "udp"],
    ...     "sttl": [31, 31, None, 254],
    ... })
    >>> preprocessor = FlowPreprocessor()
    >>> preprocessor.fit_transform(X, [0, 0, 1, 1])
       proto_tcp   sttl
    0        1.0   31.0
    1        0.0   31.0
    2        1.0   31.0
    3        0.0  254.0
    >>> preprocessor.dropped_
    {'id': 'identifier', 'proto_udp': 'correlated with proto_tcp'}
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "drop": [StrOptions({"auto"}), "array-like", None],
        "keep": ["array-like", None],
        "n_levels": [Interval(Integral, 0, None, closed="left"), None],
        "max_correlation": [Interval(Real, 0, 1, closed="right"), None],
    }

    drop: str | Sequence[str | int] | None = "auto"
    keep: Sequence[str | int] | None = None
    n_levels: int | None = 5
    max_correlation: float | None = 0.85

    @fit_method
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Choose the output columns.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows. Categories are nominal, and so is text that does not spell numbers.
        y : array-like of shape (n_samples,), default=None
            Class labels. Without them the most frequent levels are kept, and the
            first of each correlated pair.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        X, y = check_fit_input(self, X, y)
        labels = None if y is None else encode_labels(y)[1]
        names = input_names(self)
        keep = self._positions("keep")
        if is_automatic := isinstance(self.drop, str):
            reasons = leaking_columns(X)
        else:
            reasons = dict.fromkeys(self._positions("drop"), "listed in drop")
        reasons = {j: why for j, why in reasons.items() if j not in keep}
        used = [j for j in range(len(names)) if j not in reasons]
        table = Table.read(X, positions=used)
        columns = dict(zip(used, table.values.T, strict=True))
        if is_automatic and labels is not None:
            for j in sorted(set(table.levels) - set(keep)):
                if relevance.is_a_label(columns[j], table.levels[j], labels):
                    reasons[j] = "label"
                    del columns[j], table.levels[j]

        levels = [(j, code) for j in table.levels for code in table.levels[j].values()]
        if levels and self.n_levels is not None:
            nominal = [columns[j] for j in table.levels]
            best = set(relevance.best_levels(nominal, labels, self.n_levels))
            levels = [x for at, x in enumerate(levels) if at in best or x[0] in keep]
        numeric = [(j, _NUMERIC) for j in columns if j not in table.levels]
        candidates = np.array(sorted(levels + numeric), dtype=np.intp).reshape(-1, 2)
        self.columns_, self.codes_ = candidates.T
        self.levels_, self.largest_ = table.levels, _LARGEST
        self.fill_values_ = np.zeros((3, len(candidates)))
        for out in np.flatnonzero(self.codes_ == _NUMERIC):
            self.fill_values_[:, out] = _fill_values(columns[self.columns_[out]])
        for j in set(table.levels) - set(self.columns_):
            reasons[j] = "no level among the best"
        self.dropped_ = {names[j]: why for j, why in sorted(reasons.items())}

        self.from_similar_ = np.zeros(len(candidates), dtype=bool)
        values = self._encode(columns, len(X))
        sample = values[relevance.sample_rows(len(X), _missing.SAMPLE_ROWS)]
        kept = self._prune(values, labels, keep)
        if not kept.any():
            raise ValueError(
                f"No column is left of X, with n_samples={len(X)}: {self.dropped_}."
            )
        self.columns_, self.codes_ = self.columns_[kept], self.codes_[kept]
        self.fill_values_ = self.fill_values_[:, kept]
        self.levels_ = {j: self.levels_[j] for j in self.levels_ if j in self.columns_}
        self.typical_rows_ = _missing.typical_rows(sample[:, kept])
        missing = np.array([np.isnan(columns[j]).mean() for j in self.columns_])
        has_clusters = len(X) >= 2 * _missing.CLUSTER_ROWS
        self.from_similar_ = (missing < _USUALLY_MISSING) & has_clusters
        return self

    def transform(self, X: ArrayLike) -> Any:
        """Encode flows.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Flows with the columns seen in ``fit``. Those dropped as labels may be
            absent.

        Returns
        -------
        X_out : ndarray or DataFrame of shape (n_samples, n_features_out)
            Finite float64 values, in a DataFrame if ``X`` is one.
        """
        table = check_predict_input(self, self._with_label_columns(X))
        used = np.unique(self.columns_).tolist()
        read = Table.read(table, self.levels_, used).values
        columns = dict(zip(used, read.T, strict=True))
        values = self._encode(columns, len(read))
        if not is_frame(table):
            return values
        names = self.get_feature_names_out().tolist()
        if isinstance(table, pd.DataFrame):
            return pd.DataFrame(values, index=table.index, columns=names, copy=False)
        backend = nw.get_native_namespace(table)
        return nw.from_numpy(values, names, backend=backend).to_native()

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names of the input columns, if they differ from ``x0``, ``x1``, ...

        Returns
        -------
        names : ndarray of shape (n_features_out,)
            A numeric column's own name, or ``<column>_<level>``.
        """
        check_is_fitted(self)
        names = input_names(self, input_features)
        texts = {j: list(levels) for j, levels in self.levels_.items()}
        names_out = [
            names[j] if code == _NUMERIC else f"{names[j]}_{texts[j][code]}"
            for j, code in zip(self.columns_, self.codes_, strict=True)
        ]
        return np.array(names_out, dtype=object)

    def _positions(self, parameter: str) -> list[int]:
        given = () if getattr(self, parameter) is None else getattr(self, parameter)
        return [column_index(self, column, parameter) for column in given]

    def _with_label_columns(self, X: Any) -> Any:
        """Give new flows, which have no labels, the columns that training had."""
        given = column_names(X)
        fitted = list(getattr(self, "feature_names_in_", ()))
        if given is None or len(given) >= len(fitted):
            return X
        absent = {n for n in fitted if self.dropped_.get(n) == "label"} - set(given)
        if given != [name for name in fitted if name not in absent]:
            return X  # the check that follows says what differs
        frame = nw.from_native(X).with_columns(nw.lit(0).alias(n) for n in absent)
        return frame.select(fitted).to_native()

    def _encode(self, columns: dict[int, Matrix], n_rows: int) -> Matrix:
        values = np.empty((n_rows, len(self.columns_)), order="F")
        for out, j, code in zip(values.T, self.columns_, self.codes_, strict=True):
            out[:] = columns[j]
            if code != _NUMERIC:
                np.equal(out, code, out=out, where=~np.isnan(out))
        magnitudes = np.maximum(values.max(axis=0), -values.min(axis=0))
        unusual = np.flatnonzero(~(magnitudes < self.largest_))  # NaN included
        for k in unusual:
            out, (lowest, median, highest) = values[:, k], self.fill_values_[:, k]
            out[out <= -self.largest_], out[out >= self.largest_] = lowest, highest
            if not self.from_similar_[k]:
                out[np.isnan(out)] = median
        if np.isnan(magnitudes[self.from_similar_]).any():
            _missing.fill_missing(values, self.typical_rows_)
        return values

    def _prune(self, values: Matrix, labels: Any, keep: list[int]) -> NDArray[np.bool_]:
        """Mark the columns that vary and do not repeat a better one."""
        names = self.get_feature_names_out()
        protected = np.isin(self.columns_, keep)
        spans = np.ptp(values, axis=0)
        information = np.zeros(len(names))
        if labels is not None:
            information = relevance.binned_information(values, labels)
        values -= values.mean(axis=0)
        values /= np.where(spans > 0, spans, 1)
        norms = np.sqrt(np.einsum("ij,ij->j", values, values))
        limit = 2 if self.max_correlation is None else self.max_correlation + 1e-12

        kept = protected.copy()
        order = np.argsort(-information, kind="stable")
        for out, products in _products(values, order[~protected[order]]):
            twins = kept & (products > limit * norms * norms[out])
            if spans[out] == 0:
                self.dropped_[names[out]] = "constant"
            elif twins.any():
                self.dropped_[names[out]] = f"correlated with {names[twins][0]}"
            else:
                kept[out] = True
        return kept


def _products(values: Matrix, columns: Indices) -> Iterator[tuple[int, Matrix]]:
    """Yield each of ``columns`` with its absolute products with every column."""
    # A block at a time, since the whole matrix grows with the square of the width.
    size = min(_BLOCK_COLUMNS, max(_BLOCK_CELLS // len(values), 4))
    for start in range(0, len(columns), size):
        block = columns[start : start + size]
        yield from zip(block, np.abs(values[:, block].T @ values), strict=True)


def _fill_values(column: Matrix) -> tuple[float, float, float]:
    finite = column[np.abs(column) < _LARGEST]
    if not len(finite):
        return 0.0, 0.0, 0.0
    sample = finite[relevance.sample_rows(len(finite))]
    return finite.min(), np.median(sample), finite.max()
