"""Two-class linear discriminant analysis from moments, in one pass over the rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids._table._cells import Matrix

_BLOCK_ROWS = 1024  # a block stays in the L2 cache
_RANK_TOLERANCE = 1e-8  # scikit-learn's bound on singular values, squared


class Discriminant(NamedTuple):
    """Moments of the columns, and the log-odds of malicious as a linear function."""

    counts: NDArray[np.intp]
    means: Matrix
    scale: Matrix
    coef: Matrix
    intercept: float


def _filled(block: Matrix, fill: Matrix) -> Matrix:
    finite = np.isfinite(block)
    return block if finite.all() else np.where(finite, block, fill)


def _moments(
    values: Matrix, malicious: NDArray[np.bool_], origin: Matrix
) -> tuple[Matrix, Matrix, Matrix]:
    """Sum the rows less ``origin`` by class, with non-finite cells as ``origin``."""
    n_columns = values.shape[1]
    sums, missing = np.zeros((2, n_columns)), np.zeros((2, n_columns))
    products = np.zeros((n_columns, n_columns))
    # Subtracting an array of the block's own shape and order is faster than a row.
    origins = np.full_like(values[:_BLOCK_ROWS], origin)
    for start in range(0, len(values), _BLOCK_ROWS):
        block = values[start : start + _BLOCK_ROWS]
        block = block - origins[: len(block)]
        flags = malicious[start : start + _BLOCK_ROWS]
        classes = np.array([~flags, flags], dtype=np.float64)
        finite = np.isfinite(block)
        if not finite.all():
            block[~finite] = 0
            missing += classes @ ~finite
        sums += classes @ block
        products += block.T @ block
    return sums, missing, products


def fit_discriminant(
    values: Matrix, malicious: NDArray[np.bool_], used: NDArray[np.bool_]
) -> Discriminant:
    """Fit on the ``used`` columns. Non-finite cells count as their column's mean.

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
    eigenvalues, vectors = np.linalg.eigh(correlation)
    vectors = vectors[:, eigenvalues > _RANK_TOLERANCE]
    gap = (centres[1] - centres[0])[varies] / spread
    coef = np.zeros(values.shape[1])
    coef[varies] = (
        vectors @ (gap @ vectors / eigenvalues[eigenvalues > _RANK_TOLERANCE]) / spread
    )
    return Discriminant(
        counts=counts,
        means=origin + sums / np.maximum(counts[:, None] - missing, 1),
        scale=np.sqrt(variance.clip(0)),
        coef=coef,
        intercept=np.log(counts[1] / counts[0]) - (origin + centres.mean(0)) @ coef,
    )


def log_odds(values: Matrix, coef: Matrix, intercept: float, mean: Matrix) -> Matrix:
    """Return the discriminant of each row, with non-finite cells as ``mean``."""
    return _filled(values, mean) @ coef + intercept
