"""Features of packet payloads."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_non_negative

from sklearn_advnids._estimator._fitting import fit_method
from sklearn_advnids._estimator._sklearn import Interval, input_names
from sklearn_advnids._saving import SavedState
from sklearn_advnids._table._cells import check_numbers
from sklearn_advnids._table._validation import check_fit_input, check_predict_input


def check_bytes(estimator: Any, table: Any) -> NDArray[np.uint8]:
    """Return a checked table as contiguous rows of bytes, or say why it is none."""
    values = check_numbers(estimator, table)
    if values.dtype == np.uint8:
        return _by_rows(values)
    check_non_negative(values, "payloads")
    largest = values.max()
    if largest > 255:
        raise ValueError(f"X must hold bytes, from 0 to 255, but has {largest}.")
    payloads = _by_rows(values.astype(np.uint8))
    if values.dtype.kind == "f" and (payloads != values).any():
        raise ValueError("X must hold bytes, but has fractions. Pass them unscaled.")
    return payloads


def _by_rows(values: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return contiguous rows. A frame's columns are copied a cache line at a time."""
    if values.flags.c_contiguous:
        return values
    rows = np.empty(values.shape, np.uint8)
    for start in range(0, values.shape[1], 64):
        rows[:, start : start + 64] = values[:, start : start + 64]
    return rows


@dataclass(eq=False, repr=False, kw_only=True)
class PayloadVectorizer(SavedState, TransformerMixin, BaseEstimator):
    """Describe payloads by their length, header bytes, n-grams and raw bytes.

    A network that reads bytes as numbers takes 0x47 for nearly 0x48, and must learn
    anew each place at which a string can stand. One-hot header bytes mend the first and
    n-grams the second. Zeros at the end of a row count as padding.

    Every feature lies between 0 and 1, and the raw bytes come last, so the package's
    networks use the output as it is and skip its padding.

    Parameters
    ----------
    n_header_bytes : int, default=16
        How many leading bytes are one-hot encoded, as two hexadecimal digits each.
    ngram_sizes : tuple of int, default=(1, 2, 3)
        The lengths of the n-grams to count, each from 1 to 8. A feature is the square
        root of an n-gram's share of the payload.
    n_buckets : int, default=512
        The number of features that n-grams of each size above 1 are hashed to.
    n_raw_bytes : int or None, default=None
        How many leading bytes are kept, divided by 255. None keeps all.

    Attributes
    ----------
    n_features_in_ : int
        The number of byte columns seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, where ``X`` had names that are all strings.

    See Also
    --------
    sklearn_advnids.datasets.read_payloads : Reads payloads as rows of bytes.

    Examples
    --------
    >>> from sklearn_advnids import PayloadVectorizer
    >>> vectorizer = PayloadVectorizer(
    ...     n_header_bytes=1, ngram_sizes=(1,), n_raw_bytes=0
    ... )
    >>> features = vectorizer.fit_transform([[*b"GET", 0, 0]])
    >>> vectorizer.get_feature_names_out()[features[0] > 0].tolist()
    ['length', 'header0_4x', 'header0_x7', '1gram_45', '1gram_47', '1gram_54']
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_header_bytes": [Interval(Integral, 0, None, closed="left")],
        "ngram_sizes": [tuple, list],
        "n_buckets": [Interval(Integral, 1, 2**32, closed="left")],
        "n_raw_bytes": [Interval(Integral, 0, None, closed="left"), None],
    }

    n_header_bytes: int = 16
    ngram_sizes: tuple[int, ...] = (1, 2, 3)
    n_buckets: int = 512
    n_raw_bytes: int | None = None

    def _extents(self) -> tuple[int, int]:
        """Return how many header bytes and raw bytes the fitted width allows."""
        width = self.n_features_in_
        n_raw = width if self.n_raw_bytes is None else self.n_raw_bytes
        return int(min(self.n_header_bytes, width)), int(min(n_raw, width))

    @fit_method
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Check the input and note its width; nothing else is learned.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_bytes)
            Payloads, as whole numbers from 0 to 255, padded with zeros.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted vectorizer.
        """
        sizes = self.ngram_sizes
        if sum(size in sizes for size in range(1, 9)) < len(sizes):
            raise ValueError(
                f"ngram_sizes must hold distinct integers from 1 to 8, not {sizes!r}."
            )
        check_bytes(self, check_fit_input(self, X, None)[0])
        return self

    def transform(self, X: ArrayLike) -> NDArray[np.float32]:
        """Return the features of each payload.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_bytes)
            Payloads, as whole numbers from 0 to 255, padded with zeros.

        Returns
        -------
        features : ndarray of shape (n_samples, n_features_out), float32
            In the order of :meth:`get_feature_names_out`.
        """
        from sklearn_advnids.preprocessing._payload_kernel import vectorize

        table = check_predict_input(self, X)
        payloads = check_bytes(self, table)
        n_header, n_raw = self._extents()
        sizes = np.array(self.ngram_sizes, dtype=np.int64)
        n_grams = np.where(sizes == 1, 256, self.n_buckets).sum()
        out = np.zeros((len(payloads), 1 + 32 * n_header + n_grams + n_raw), np.float32)
        vectorize(payloads, n_header, sizes, int(self.n_buckets), n_raw, out)
        return out

    def get_feature_names_out(
        self, input_features: ArrayLike | None = None
    ) -> NDArray[np.object_]:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the names seen in :meth:`fit`.

        Returns
        -------
        names : ndarray of str
            ``length``; ``header3_4x`` and ``header3_x7`` for byte 3 being 0x47;
            ``1gram_47``; ``2gram_0`` and so on by bucket; ``byte0`` and so on.
        """
        check_is_fitted(self)
        input_names(self, input_features)
        n_header, n_raw = self._extents()
        digits = [f"{d:x}x" for d in range(16)] + [f"x{d:x}" for d in range(16)]
        names = ["length"]
        names += [f"header{i}_{digit}" for i in range(n_header) for digit in digits]
        for size in self.ngram_sizes:
            if size == 1:
                names += [f"1gram_{value:02x}" for value in range(256)]
            else:
                names += [f"{size}gram_{bucket}" for bucket in range(self.n_buckets)]
        names += [f"byte{i}" for i in range(n_raw)]
        return np.array(names, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
