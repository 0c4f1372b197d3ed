"""Conformal detection of novel attacks, on several kinds of evidence."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from scipy.special import entr
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, normalize

from sklearn_advnids._sklearn import Interval, StrOptions
from sklearn_advnids.ood._base import BaseDetector
from sklearn_advnids.ood._evidence import (
    Array,
    Indices,
    count_strings,
    find_neighbors,
    half_squares,
    rare_strings,
    surprise,
    to_points,
)
from sklearn_advnids.ood._wrapped import batches, probability_draws, steady, unwrap
from sklearn_advnids.preprocessing._flow import FlowPreprocessor
from sklearn_advnids.preprocessing._flow_table import check_predict_input, take_rows
from sklearn_advnids.preprocessing._payload import PayloadVectorizer

_MIN_PAYLOAD_BYTES = 32
_TEMPLATE_BYTES = 256
_MAX_LEVELS = 20  # of the text columns that the classifier is given


def _holds_payloads(X: Any) -> bool:
    """Tell whether a table is wide, and of bytes that are more than small counts."""
    values = np.asarray(X)
    return bool(
        values.dtype.kind in "iuf"
        and values.shape[1] >= _MIN_PAYLOAD_BYTES
        and values.min() >= 0
        and 32 <= values.max() <= 255
        and (values.dtype.kind != "f" or (values == values.round()).all())
    )


def _as_bytes(X: Any) -> NDArray[np.uint8]:
    return np.ascontiguousarray(X, dtype=np.uint8)


def _dense(X: Any) -> Any:
    return X.toarray() if issparse(X) else X


class NovelAttackDetector(BaseDetector):
    r"""Name a row's class or call it unknown, at a false-alarm rate that you choose.

    Several kinds of evidence are each ranked among held-out known rows, and the
    geometric mean of the ranks is calibrated to a conformal p-value. Rows are compared
    by their columns, or their byte frequencies if they are payloads, and by the first
    layer of the classifier's ``hidden_activations`` if it has them.

    Parameters
    ----------
    estimator : classifier, default=None
        Any with ``predict_proba``, or a Pipeline that ends in one. None means
        :class:`HMCBayesianClassifier`, which takes numbers only: put
        :class:`FlowPreprocessor` before it for flows with text columns. Wrap a fitted
        one in ``FrozenEstimator``, and give :meth:`fit` rows it was not trained on.
    alpha : float, default=0.05
        The false-alarm rate on known rows that training lacks.
    random_state : int, RandomState instance or None, default=None
        Fixes the split, and seeds a classifier that has no seed of its own.
    evidence : "auto" or list of str, default="auto"
        Any of these:

        - ``"distance"``: the mean distance to the nearest known rows.
        - ``"isolation"``: that distance, over those rows' own.
        - ``"template"``: the bytes that those rows share and this payload lacks.
        - ``"strings"``: text and fields that are new to the payload's predicted class.
        - ``"entropy"``: that of the class probabilities.
        - ``"disagreement"``: the mutual information across ``predict_proba_samples``.

        ``"auto"`` takes the first four for payloads. For other tables it takes the
        first two, the entropy and, if the classifier has draws, the disagreement.
    payloads : "auto" or bool, default="auto"
        Whether the rows are payload bytes, padded with zeros. ``"auto"`` says so of 32
        or more columns of whole numbers from 0 to 255, the largest at least 32.
    n_neighbors : int, default=10
        How many known rows a row is compared with.
    max_reference : int, default=20_000
        The most distinct training rows that are kept to compare with, taken from each
        class in turn. It bounds the size of the model and the time to score a row.
    calibration_size : float or "auto", default="auto"
        The share of distinct rows, or of groups, held out from training. ``"auto"`` is
        a quarter, up to half if ``alpha`` needs it, and at most ``400 / alpha`` rows.

    Attributes
    ----------
    estimator_ : classifier
        The fitted classifier.
    classes_ : ndarray of shape (n_classes,)
        The known classes.
    payloads_ : bool
        Whether the rows are read as payloads.
    evidence_ : list of str
        The kinds of evidence in use.
    encoder_ : transformer
        Gives the byte frequencies, or the scaled columns, by which rows are compared.
    reference_ : ndarray of shape (n_reference, n_dimensions)
        The known rows, as points.
    reference_halves_ : ndarray of shape (n_reference,)
        Half their squared norms.
    reference_spacing_ : ndarray of shape (n_reference,)
        Their mean distances to their own neighbours.
    reference_bytes_ : ndarray of shape (n_reference, n_bytes) or None
        The first 256 bytes of the known payloads.
    strings_ : (ndarray, ndarray) or None
        The 4-grams of each class's payloads, and how many of them hold each.
    known_evidence_ : ndarray of shape (n_held_out, n_evidence)
        The evidence against the held-out rows, each column sorted.
    calibration_indices_ : ndarray of shape (n_held_out,)
        The rows that :meth:`fit` held out, one for each distinct row.
    calibration_scores_ : ndarray of shape (n_calibration_rows,)
        The sorted scores of the calibration rows.
    offset_ : float
        A row that scores below this is novel.
    n_features_in_ : int
        The number of columns seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, where ``X`` had names that are all strings.

    See Also
    --------
    MannWhitneyOODDetector : The test of Wong et al., with the same calibration.
    sklearn_advnids.model_selection.leave_one_attack_out : Measures a detector.

    Examples
    --------
    >>> from sklearn_advnids import NeuralClassifier, NovelAttackDetector
    >>> from sklearn_advnids.datasets import make_payloads
    >>> packets = make_payloads(600, n_bytes=128, random_state=0)
    >>> detector = NovelAttackDetector(NeuralClassifier(max_epochs=20), random_state=0)
    >>> detector = detector.fit(packets.data, packets.target)
    >>> request = b"*3\r\n$3\r\nSET\r\n$4\r\ncron\r\n$9\r\n* * * * *\r\n"
    >>> detector.classify([list(request.ljust(128, b"\0"))]).tolist()
    ['unknown']
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseDetector._parameter_constraints,
        "evidence": [StrOptions({"auto"}), list, tuple],
        "payloads": [StrOptions({"auto"}), "boolean"],
        "n_neighbors": [Interval(Integral, 2, None, closed="left")],
        "max_reference": [Interval(Integral, 2, None, closed="left")],
    }

    def __init__(
        self,
        estimator: Any = None,
        alpha: float = 0.05,
        random_state: Any = None,
        *,
        evidence: str | list[str] = "auto",
        payloads: str | bool = "auto",
        n_neighbors: int = 10,
        max_reference: int = 20_000,
        calibration_size: float | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.random_state = random_state
        self.evidence = evidence
        self.payloads = payloads
        self.n_neighbors = n_neighbors
        self.max_reference = max_reference
        self.calibration_size = calibration_size

    def _chosen_evidence(self, classifier: Any) -> list[str]:
        of_payloads = ["template", "strings"] if self.payloads_ else []
        of_classifier = ["entropy"]
        if hasattr(classifier, "predict_proba_samples"):
            of_classifier.append("disagreement")
        if self.evidence == "auto":
            return ["distance", "isolation", *(of_payloads or of_classifier)]
        offered = ["distance", "isolation", *of_payloads, *of_classifier]
        if not self.evidence or any(name not in offered for name in self.evidence):
            raise ValueError(
                f"evidence must name some of {offered}, not {self.evidence!r}. "
                "'template' and 'strings' need payloads, and 'disagreement' needs a "
                "classifier with predict_proba_samples."
            )
        return list(dict.fromkeys(self.evidence))

    def _fit_reference(
        self, X: Any, y: NDArray[Any], rows: Indices, held: Indices
    ) -> None:
        if len(rows) < 2:
            raise ValueError("Every training row of X is the same.")
        codes = self._codes(y[rows])
        turns = pd.Series(codes).groupby(codes).cumcount().to_numpy()
        kept = np.sort(turns.argsort(kind="stable")[: self.max_reference])
        known, codes = take_rows(X, rows[kept]), codes[kept]
        classifier, inputs = unwrap(self.estimator_, known)
        self.payloads_ = bool(
            _holds_payloads(known) if self.payloads == "auto" else self.payloads
        )
        self.evidence_ = self._chosen_evidence(classifier)

        self.reference_bytes_ = self.strings_ = None
        if self.payloads_:
            self.encoder_ = PayloadVectorizer(
                n_header_bytes=0, ngram_sizes=(1,), n_raw_bytes=0
            ).fit(known)
            payloads = _as_bytes(known)
            self.reference_bytes_ = payloads[:, :_TEMPLATE_BYTES].copy()
            self.strings_ = count_strings(payloads, codes)
        else:
            self.encoder_ = make_pipeline(
                FlowPreprocessor(n_levels=_MAX_LEVELS, max_correlation=None),
                FunctionTransformer(np.arcsinh),
                StandardScaler(),
            ).fit(_dense(inputs))

        self.reference_ = self._points(known, classifier, inputs)
        self.reference_halves_ = half_squares(self.reference_)
        # Each is its own nearest.
        spacing = self._neighbors(self.reference_, extra=1)[1][:, 1:].mean(axis=1)
        self.reference_spacing_ = spacing

    def _points(self, X: Any, classifier: Any, inputs: Any) -> NDArray[np.float32]:
        if self.payloads_:
            views = [np.asarray(self.encoder_.transform(X))[:, 1:]]  # less the length
        else:
            columns = np.asarray(self.encoder_.transform(_dense(inputs)))
            views = [columns / np.sqrt(columns.shape[1])]
        if hasattr(classifier, "hidden_activations"):
            views += map(normalize, classifier.hidden_activations(inputs)[:1])
        return to_points(views)

    def _neighbors(
        self, points: NDArray[np.float32], extra: int = 0
    ) -> tuple[Indices, Array]:
        return find_neighbors(
            points, self.reference_, self.reference_halves_, self.n_neighbors + extra
        )

    def _measure(self, X: Any) -> Array:
        """Return a column for each of ``evidence_``, higher for novel rows."""
        from sklearn_advnids.ood._kernels import template_breaks

        classifier, inputs = unwrap(self.estimator_, X)
        neighbors, distances = self._neighbors(self._points(X, classifier, inputs))
        distance = distances.mean(axis=1)
        spacing = self.reference_spacing_[neighbors].mean(axis=1)
        floor = self.reference_spacing_.mean() / 2 or 1.0  # near copies have no spacing
        found = {
            "distance": distance,
            "isolation": (distance + floor) / (spacing + floor),
        }
        draws = probability_draws(classifier, inputs)
        proba = draws.mean(axis=0)
        found["entropy"] = entr(proba.clip(0, 1)).sum(axis=1)
        if "disagreement" in self.evidence_:
            within = entr(draws).sum(axis=2).mean(axis=0)
            # A difference of near equals, whose last digits are noise.
            found["disagreement"] = (found["entropy"] - within).round(9).clip(min=0)
        if self.strings_ is not None:
            payloads, codes = _as_bytes(X), proba.argmax(axis=1)
            heads = self.reference_bytes_
            found["template"] = template_breaks(payloads, heads, neighbors)
            found["strings"] = rare_strings(payloads, codes, *self.strings_)
        return steady(np.column_stack([found[name] for name in self.evidence_]))

    def _held_out_scores(self, X: Any) -> Array:
        none = np.empty((0, len(self.evidence_)))
        measured = np.vstack([none, *map(self._measure, batches(X))])
        self.known_evidence_ = np.sort(measured, axis=0)
        # The ranks are among these same rows. Ranking each among the others keeps the
        # p-values valid without a second set of held-out rows.
        surprises = surprise(measured, self.known_evidence_, leave_one_out=True)
        return steady(np.exp(-surprises.mean(axis=1)))

    def _surprises(self, X: Any) -> Array:
        return surprise(self._measure(X), self.known_evidence_)

    def _score_batch(self, X: Any) -> Array:
        return steady(np.exp(-self._surprises(X).mean(axis=1)))

    def explain(self, X: ArrayLike) -> pd.DataFrame:
        """Return how unusual each row is by each kind of evidence.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to explain.

        Returns
        -------
        shares : DataFrame of shape (n_samples, n_evidence)
            The share of known rows against which that evidence is as strong,
            extrapolated beyond the strongest. :meth:`score_samples` is the geometric
            mean of a row.
        """
        rows = check_predict_input(self, X)
        surprises = np.vstack([self._surprises(batch) for batch in batches(rows)])
        index = rows.index if isinstance(rows, pd.DataFrame) else None
        return pd.DataFrame(np.exp(-surprises), index=index, columns=self.evidence_)
