"""How much a column says about the label, from contingency tables."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from sklearn_advnids._table._cells import Indices, Matrix
from sklearn_advnids._vocabulary import reads_benign

_MAX_ROWS = 100_000
_N_BINS = 32


def sample_rows(n_rows: int, most: int = _MAX_ROWS) -> Indices:
    """Return enough rows to estimate quantiles from, the same ones every time."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, most, replace=False))


def is_a_label(codes: Matrix, levels: dict[str, int], y: Indices) -> bool:
    """Tell whether a nominal column reads as benign in exactly one class."""
    marked = np.isin(codes, [levels[text] for text in levels if reads_benign(text)])
    return np.array_equal(marked, y == y[marked.argmax()])


def _contingency(bins: Indices, labels: Indices) -> Indices:
    """Count the rows in each bin and class, as shape (n_bins, n_classes)."""
    n_bins, n_classes = int(bins.max()) + 1, int(labels.max()) + 1
    counts = np.bincount(bins * n_classes + labels, minlength=n_bins * n_classes)
    return counts.reshape(n_bins, n_classes)


def _mutual_information(counts: NDArray[Any]) -> Any:
    """Return the mutual information of each table in the last two axes, in nats."""
    joint = counts / counts.sum(axis=(-2, -1), keepdims=True)
    independent = joint.sum(axis=-1, keepdims=True) * joint.sum(axis=-2, keepdims=True)
    # Rounding keeps ties tied whatever the order of the classes.
    return rel_entr(joint, independent).sum(axis=(-2, -1)).round(12)


def binned_information(values: Matrix, labels: Indices) -> NDArray[np.float64]:
    """Return each column's mutual information with the label, on quantile bins."""
    rows = sample_rows(len(values))
    labels = labels[rows]
    information = np.empty(values.shape[1])
    for position, whole_column in enumerate(values.T):
        column = whole_column[rows]
        ranks = np.arange(_N_BINS) * len(column) // _N_BINS
        edges = np.unique(np.sort(column)[ranks])
        # A value on an edge is often a common one, and gets a bin to itself.
        bins = edges.searchsorted(column, "left") + edges.searchsorted(column, "right")
        information[position] = _mutual_information(_contingency(bins, labels))
    return information


def best_levels(columns: list[Matrix], labels: Indices | None, n_best: int) -> Indices:
    """Return the levels among the best by chi-squared or by mutual information.

    The levels of all the columns, whose cells are their codes, are numbered one column
    after another. Without labels, the best are the commonest.
    """
    classes = np.zeros(len(columns[0]), int) if labels is None else labels
    bins = (np.nan_to_num(column + 1).astype(np.intp) for column in columns)
    # The first bin holds the missing cells.
    counts = np.vstack([_contingency(some, classes)[1:] for some in bins])
    totals = np.bincount(classes)
    rankings = [counts[:, 0]]
    if labels is not None:
        expected = np.outer(counts.sum(axis=1), totals / totals.sum())
        chi_squared = ((counts - expected) ** 2 / expected).sum(axis=1).round(6)
        with_and_without = np.stack([counts, totals - counts], axis=1)
        rankings = [chi_squared, _mutual_information(with_and_without)]
    return np.argsort(np.negative(rankings), kind="stable")[:, :n_best].ravel()
