"""Class labels: checking them, and telling which one is benign."""

from collections import Counter
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, column_or_1d

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._vocabulary import NO, YES, reads_benign, reads_malicious

LABEL = [str, Real, "boolean", None]  # the constraint on benign_label
_MANY_CLASSES = 4
_RARE = 0.2  # of the largest class


def check_labelled(y: NDArray[Any], name: str = "y") -> None:
    """Raise if a row has no label, and say how to leave such rows out."""
    if (missing := pd.isna(y)).any():
        raise ValueError(
            f"{name} has a missing label (NaN or None) in {missing.sum():,} of "
            f"{len(y):,} rows, first in row {missing.argmax()}. Leave those rows out: "
            f"with labelled = pandas.notna({name}), pass X[labelled] and "
            f"{name}[labelled]."
        )


def encode_labels(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Return the sorted classes and each row's position among them.

    Raises unless ``y`` holds at least two classes.
    """
    # Hashing is several times as fast as the sort in np.unique, far more so on text.
    codes, seen = pd.factorize(y)
    if codes.min() < 0:
        check_labelled(y)
    seen = np.asarray(seen, dtype=y.dtype)
    if seen.dtype == object and len({isinstance(label, str) for label in seen}) > 1:
        raise ValueError(f"y mixes text and other labels: {seen[:10].tolist()}.")
    # Each label twice: scikit-learn warns of a target whose values are mostly unique.
    check_classification_targets(y if len(y) < 2 * len(seen) else seen.repeat(2))
    classes, positions = np.unique(seen, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"y holds only one class, {classes.tolist()[0]!r}; "
            "at least two classes are needed."
        )
    return classes, positions[codes]


def find_benign(classes: ArrayLike, benign_label: Any = None) -> int | None:
    """Return the position of the benign label among ``classes``, if one is there.

    ``benign_label=None`` means the one label that reads as benign.
    """
    labels = np.asarray(classes).tolist()
    if benign_label is not None:
        return labels.index(benign_label) if benign_label in labels else None
    matches = _reading_benign(labels)
    return matches[0] if len(matches) == 1 else None


def _reading_benign(labels: list[Any]) -> list[int]:
    """Return the positions of 0, of words such as normal, and of a flag's no."""
    texts = [str(label).strip().lower() for label in labels]
    noes = NO if set(texts) <= {*NO, *YES} else ("0",)
    return [
        at
        for at, text in enumerate(texts)
        if labels[at] == 0 or text in noes or reads_benign(text)
    ]


def benign_index(classes: ArrayLike, benign_label: Any = None, y: Any = None) -> int:
    """Return the position of the benign label, for a model that must have one.

    Where :func:`find_benign` finds none, a given ``benign_label`` is an error.
    Otherwise a warning says that the commonest of the rows' labels ``y`` is taken, or
    the first if ``y`` lacks a class. A word such as attack is passed over. A 0 that is
    more likely the code of an attack is an error.
    """
    position, labels = find_benign(classes, benign_label), np.asarray(classes).tolist()
    if position is not None:
        if y is not None and benign_label is None and labels[position] in (0, "0"):
            _check_zero_is_common(y)
        return position
    if benign_label is not None:
        raise ValueError(
            f"benign_label={benign_label!r} is not among the labels {labels}."
        )
    counts = {} if y is None else Counter(np.ravel(y).tolist())
    counts = counts if counts.keys() >= set(labels) else dict.fromkeys(labels, 0)
    position = max(
        _reading_benign(labels) or range(len(labels)),
        key=lambda at: (not reads_malicious(labels[at]), counts[labels[at]]),
    )
    warn(
        f"Cannot tell which of the labels {labels} is benign, so {labels[position]!r} "
        "is taken. Set benign_label to choose.",
    )
    return position


def split_labels(y: NDArray[Any], benign_label: Any) -> tuple[Any, Any, int]:
    """Return the classes, each row's position among them, and the benign class's."""
    classes, codes = encode_labels(y)
    return classes, codes, benign_index(classes, benign_label, y)


def _check_zero_is_common(y: ArrayLike) -> None:
    counts = pd.Series(np.ravel(y)).value_counts()
    n_zeros = counts[counts.index.isin([0, "0"])].sum()
    if len(counts) >= _MANY_CLASSES and 0 < n_zeros < _RARE * counts.max():
        raise ValueError(
            f"Label 0 has only {n_zeros / counts.sum():.1%} of the rows among "
            f"{len(counts)} classes, so it may be an attack: LabelEncoder numbers "
            "classes in alphabetical order. Pass benign_label, or the names as labels. "
            f"The commonest label is {counts.index[0]}."
        )


def malicious_rows(X: Any, y: Any, benign: Any, classes: Any) -> NDArray[np.bool_]:
    """Mark the rows whose label is not the one that a model knows as ``benign``.

    ``y`` may hold one class only, or be spelt otherwise than the model's ``classes``,
    as when attack categories are given to a model fitted on 0 and 1.
    """
    y = column_or_1d(y)
    check_consistent_length(X, y)
    check_labelled(y)
    labels, codes = np.unique(y, return_inverse=True)
    position = find_benign(labels, benign)
    if position is None and not set(labels.tolist()) <= set(classes.tolist()):
        position = find_benign(labels)
    return codes != position
