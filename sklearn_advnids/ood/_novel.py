"""Conformal detection of novel attacks, on several kinds of evidence."""

import math
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from scipy.special import entr
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, normalize

from sklearn_advnids._estimator._sklearn import Interval, StrOptions
from sklearn_advnids._estimator._wrappers import last_step
from sklearn_advnids._table._rows import take_rows
from sklearn_advnids._table._validation import check_predict_input
from sklearn_advnids.ood._draws import probability_draws, steady
from sklearn_advnids.ood._evidence._base import Array, Indices, Points
from sklearn_advnids.ood._evidence._neighbors import (
    find_neighbors,
    half_squares,
    isolation,
    to_points,
)
from sklearn_advnids.ood._evidence._strings import count_strings, rare_strings
from sklearn_advnids.ood._evidence._surprise import surprise
from sklearn_advnids.ood._labelled import LabelledDetector, holds_payloads
from sklearn_advnids.preprocessing._flow import FlowPreprocessor
from sklearn_advnids.preprocessing._payload import PayloadVectorizer

_N_NEAREST = 10
_MIN_BROAD = 2500  # on fewer payloads, and on flows, broad isolation only adds noise
_TEMPLATE_BYTES = 256
_MAX_LEVELS = 20  # of the text columns that the classifier is given


def _as_bytes(X: Any) -> NDArray[np.uint8]:
    return np.ascontiguousarray(X, dtype=np.uint8)


def _dense(X: Any) -> Any:
    return X.toarray() if issparse(X) else X


def _score(surprises: Array) -> Array:
    return steady(np.exp(-surprises.mean(axis=1)))


class NovelAttackDetector(LabelledDetector):
    r"""Name a row's class or call it unknown, at a false-alarm rate that you choose.

    Several kinds of evidence are each ranked among held-out known rows, and the
    geometric mean of the ranks is calibrated to a conformal p-value. Rows are compared
    by their columns, or their byte frequencies if they are payloads, and by the first
    layer of the classifier's ``hidden_activations`` if it has them.

    Parameters
    ----------
    estimator : classifier, default=None
        Any with ``predict_proba``, or a Pipeline that ends in one. None means
        :class:`HMCBayesianClassifier`, after :class:`FlowPreprocessor` if ``X`` is a
        DataFrame of anything but payloads. Wrap a fitted one in
        ``FrozenEstimator``, and give :meth:`fit` rows that it was not trained on.
    alpha : float, default=0.05
        The false-alarm rate on known rows that training lacks.
    random_state : int, RandomState instance or None, default=None
        Fixes the split, and seeds a classifier that has no seed of its own.
    evidence : "auto" or list of str, default="auto"
        Any of these:

        - ``"distance"``: that to the nearest known row.
        - ``"isolation"``: the mean distance to the nearest ten, over those rows' own.
        - ``"broad_isolation"``: the same for the nearest ``sqrt(n)`` of ``n`` known
          rows, in the hidden layer alone if there is one.
        - ``"template"``: the bytes that the nearest ten share and this payload lacks.
        - ``"strings"``: text and fields that are new to the payload's predicted class.
        - ``"entropy"``: that of the class probabilities.
        - ``"disagreement"``: the mutual information across ``predict_proba_samples``.

        ``"auto"`` takes the first five for payloads, less broad isolation below 2,500
        known rows. For other tables it takes the first two, the entropy and, if the
        classifier has draws, the disagreement.
    payloads : "auto" or bool, default="auto"
        Whether the rows are payload bytes, padded with zeros. ``"auto"`` says so of 32
        or more columns of whole numbers from 0 to 255, the largest at least 32.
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
    n_learned_ : int
        How many of the last dimensions broad isolation is measured in.
    reference_halves_ : list of two ndarray of shape (n_reference,)
        Half their squared norms, in all dimensions and in those.
    reference_spacings_ : list of ndarray of shape (n_reference,)
        Their mean distances to their own neighbours: the nearest ten and, for broad
        isolation, the many.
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
    feature_names_in_ : ndarray of shape (n_features,)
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
        **LabelledDetector._parameter_constraints,
        "evidence": [StrOptions({"auto"}), list, tuple],
        "payloads": [StrOptions({"auto"}), "boolean"],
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
        max_reference: int = 20_000,
        calibration_size: float | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.random_state = random_state
        self.evidence = evidence
        self.payloads = payloads
        self.max_reference = max_reference
        self.calibration_size = calibration_size

    def _chosen_evidence(self, classifier: Any, n_reference: int) -> list[str]:
        of_payloads = ["template", "strings"] if self.payloads_ else []
        of_classifier = ["entropy"]
        if hasattr(classifier, "predict_proba_samples"):
            of_classifier.append("disagreement")
        of_neighbors = ["distance", "isolation", "broad_isolation"]
        if self.evidence == "auto":
            n_useful = 3 if self.payloads_ and n_reference >= _MIN_BROAD else 2
            return of_neighbors[:n_useful] + (of_payloads or of_classifier)
        offered = of_neighbors + of_payloads + of_classifier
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
        classifier, inputs = last_step(self.estimator_, known)
        self.payloads_ = bool(
            holds_payloads(known) if self.payloads == "auto" else self.payloads
        )
        self.evidence_ = self._chosen_evidence(classifier, len(kept))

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
            ).set_output(transform="default")
            self.encoder_.fit(_dense(inputs))

        views = self._views(known, classifier, inputs)
        self.reference_, self.n_learned_ = to_points(views), views[-1].shape[1]
        self.reference_halves_ = [*map(half_squares, self._spaces(self.reference_))]
        self.reference_spacings_ = [
            distances[:, 1:].mean(axis=1)  # the nearest is the row itself
            for _, distances in self._neighbors(self.reference_, n_extra=1)
        ]

    def _views(self, X: Any, classifier: Any, inputs: Any) -> list[NDArray[Any]]:
        """Describe rows by their input and, if there is one, the first hidden layer."""
        if self.payloads_:
            views = [np.asarray(self.encoder_.transform(X))[:, 1:]]  # less the length
        else:
            columns = np.asarray(self.encoder_.transform(_dense(inputs)))
            views = [columns / np.sqrt(columns.shape[1])]
        if hasattr(classifier, "hidden_activations"):
            views += map(normalize, classifier.hidden_activations(inputs)[:1])
        return views

    def _spaces(self, points: Points) -> tuple[Points, Points]:
        return points, points[:, -self.n_learned_ :]

    def _neighbors(
        self, points: Points, n_extra: int = 0
    ) -> list[tuple[Indices, Array]]:
        """Find a few nearest known rows by every view, and perhaps many by the last.

        A handful of known rows that resemble a novel family can vouch for it among the
        few, but not among the many.
        """
        counts = [_N_NEAREST]
        if "broad_isolation" in self.evidence_:
            counts.append(max(math.isqrt(len(self.reference_)), _N_NEAREST))
        return [
            find_neighbors(new, known, halves, count + n_extra)
            for new, known, halves, count in zip(
                self._spaces(points),
                self._spaces(self.reference_),
                self.reference_halves_,
                counts,
                strict=False,
            )
        ]

    def _measure(self, X: Any) -> Array:
        """Return a column for each of ``evidence_``, higher for novel rows."""
        from sklearn_advnids.ood._kernels import template_breaks

        classifier, inputs = last_step(self.estimator_, X)
        few, *many = self._neighbors(to_points(self._views(X, classifier, inputs)))
        nearest, distances = few
        found = {
            "distance": distances[:, 0],
            "isolation": isolation(*few, self.reference_spacings_[0]),
        }
        if many:
            found["broad_isolation"] = isolation(*many[0], self.reference_spacings_[1])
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
            found["template"] = template_breaks(payloads, heads, nearest)
            found["strings"] = rare_strings(payloads, codes, *self.strings_)
        return steady(np.column_stack([found[name] for name in self.evidence_]))

    def _calibrate_in_fit(self, X: Any) -> None:
        none = np.empty((0, len(self.evidence_)))
        measured = np.vstack([none, *map(self._measure, self._batches(X))])
        self.known_evidence_ = np.sort(measured, axis=0)
        # The ranks are among these same rows. Ranking each among the others keeps the
        # p-values valid without a second set of held-out rows.
        surprises = surprise(measured, self.known_evidence_, leave_one_out=True)
        self._set_calibration(_score(surprises))

    def _surprises(self, X: Any) -> Array:
        return surprise(self._measure(X), self.known_evidence_)

    def _score_batch(self, X: Any) -> Array:
        return _score(self._surprises(X))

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
        surprises = np.vstack([self._surprises(batch) for batch in self._batches(rows)])
        index = rows.index if isinstance(rows, pd.DataFrame) else None
        return pd.DataFrame(np.exp(-surprises), index=index, columns=self.evidence_)
