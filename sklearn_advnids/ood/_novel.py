"""Conformal detection of novel attacks, on several kinds of evidence."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from sklearn_advnids._calibration import Indices, even_out
from sklearn_advnids._estimator._sklearn import Interval, StrOptions
from sklearn_advnids._estimator._wrappers import split_steps
from sklearn_advnids._table._rows import take_rows
from sklearn_advnids._table._validation import check_predict_input
from sklearn_advnids.ood import _format1  # noqa: F401  (old saved models hold its class)
from sklearn_advnids.ood._clusters import median_rows
from sklearn_advnids.ood._evidence import CERTAINTY, Array, Batch, drop_batch_noise
from sklearn_advnids.ood._labelled import MIN_FLOWS, LabelledDetector, round_for_privacy
from sklearn_advnids.ood._labelled_flow_evidence import LabelledFlowProfile
from sklearn_advnids.ood._payload_evidence import PayloadProfile
from sklearn_advnids.ood._split import Split, holds_payloads, may_encode_payloads

_NOTABLE = 0.05  # evidence that is as strong against more known rows goes unmentioned
_MOST_PHRASES = 3
_NEGLIGIBLE = 1e-4  # added to both sides of a ratio of measures


class NovelAttackDetector(LabelledDetector):
    r"""Name a row's class or call it unknown, at a false-alarm rate that you choose.

    Several kinds of evidence are each ranked among held-out known rows, and a mean of
    the ranks is calibrated to a conformal p-value.

    Parameters
    ----------
    estimator : classifier, default=None
        Any with ``predict_proba``, or a Pipeline that ends in one. None means
        :class:`HMCBayesianClassifier`, after :class:`FlowPreprocessor` unless ``X``
        holds payloads. Wrap a fitted one in ``FrozenEstimator``, and give :meth:`fit`
        rows that it was not trained on. They may lack some of its classes: the surer
        it is that a row is of one of those, the less the evidence counts.
    alpha : float, default=0.05
        The false-alarm rate on known rows that training lacks.
    random_state : int, RandomState instance or None, default=None
        Fixes the split, and seeds a classifier that has no seed of its own.
    evidence : "auto" or list of str, default="auto"
        For payloads, ``"auto"`` takes all of these. The first three compare redacted
        payloads by length, byte frequencies and the first of any hidden layers.

        - ``"distance"``: that to the nearest cluster of known payloads.
        - ``"isolation"``: the distance to the nearest three, over their own.
        - ``"broad_isolation"``: the same for many, in the hidden layer if there is one.
        - ``"alphabet"``: the isolation by length and byte frequencies alone.
        - ``"header"``: the share that it lacks of the nearest clusters' first bytes.
        - ``"template"``: departures from common strings in the first 256 bytes.
        - ``"strings"``: the share of the payload's text that is in no common string.

        For flows, ``"auto"`` takes the first four of these.

        - ``"conflict"``: the probability that the flow is not of a similar known flow's
          class, as a mean over the four most similar.
        - ``"ambiguity"``: that of all classes but the commonest and the best other.
        - ``"mahalanobis"``: that distance in the first of any ``hidden_activations``.
        - ``"isolation"``, ``"distance"`` and ``"rarity"``: the evidence of
          :class:`FlowAnomalyDetector`.

        Either may also have ``"entropy"``, that of the class probabilities, and
        ``"disagreement"``, the mutual information across ``predict_proba_samples``.
    payloads : "auto" or bool, default="auto"
        Whether the rows are payload bytes, padded with zeros. ``"auto"`` says so of 32
        or more columns of whole numbers from 0 to 255, the largest at least 32.
    min_flows : int, default=5
        A string in a payload, or a level of a text column, is kept only if this many
        flows hold it; see Notes.
    max_reference : int, default=20_000
        The most training rows that the evidence learns from, taken from each class in
        turn. It bounds the time to fit it, and the size of the model.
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
    profile_ : object
        What is kept of the known rows. Its parts are private.
    absent_classes_ : ndarray of shape (n_absent,)
        The positions in ``classes_`` of those that :meth:`fit` was given no rows of.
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
    FlowAnomalyDetector : For flows that have no labels.
    sklearn_advnids.model_selection.leave_one_attack_out : Measures a detector.

    Notes
    -----
    Credentials and session tokens of HTTP, FTP, POP3, IMAP and SMTP are cut out of
    **payloads** before they are learnt or scored. Of the rest, it keeps three things:

    - Hashes of the strings of four and five bytes, and of the whole payloads, that
      occur in at least ``min_flows`` training flows. Anyone can read those strings.
    - Averages and headers of that many flows' *redacted* payloads, where a filler hides
      every byte outside such strings. A rare string affects them only by its
      length, by being text, and by any common strings in it.
    - For ``"alphabet"``, the median length and byte frequencies of clusters. At least
      ``min_flows`` flows reach each median, and none tells where a byte stood.

    A flow is one of the ``groups`` given to :meth:`fit`. Without them, a run of
    consecutive rows stands in for it, so that by default nothing is kept of a stretch
    shorter than 9% of that over which its class occurs. The packets of a longer flow,
    or of one that was shuffled among others, cannot be told from those of many.

    Of a table that looks like **scaled or vectorized payloads**, it keeps such
    medians of each column. Of **other tables** it keeps a sample of the rows, without
    their addresses, times and ids, and without any text that fewer than ``min_flows``
    rows hold. There each row is one flow, whatever the ``groups``.

    Rare text is also withheld from a Pipeline that starts with
    :class:`FlowPreprocessor`, as the default for flows does. Otherwise ``estimator_``
    is shown all but credentials. The default network keeps only weights, but
    nearest neighbours or an SVM keep rows, and other encoders keep every level.

    Examples
    --------
    >>> from sklearn_advnids import NeuralClassifier, NovelAttackDetector
    >>> from sklearn_advnids.datasets import make_payloads
    >>> packets = make_payloads(2000, n_bytes=128, random_state=0)
    >>> is_known = packets.target != "DoS"
    >>> detector = NovelAttackDetector(NeuralClassifier(max_epochs=20), random_state=0)
    >>> detector = detector.fit(packets.data[is_known], packets.target[is_known])
    >>> names = detector.classify(packets.data[~is_known])
    >>> bool((names == "unknown").mean() > 0.5)
    True
    """

    _batch_rows = 8192  # smaller batches are slower
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **LabelledDetector._parameter_constraints,
        "evidence": [StrOptions({"auto"}), list, tuple],
        "payloads": [StrOptions({"auto"}), "boolean"],
        "min_flows": [Interval(Integral, 1, None, closed="left")],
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
        min_flows: int = MIN_FLOWS,
        max_reference: int = 20_000,
        calibration_size: float | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.random_state = random_state
        self.evidence = evidence
        self.payloads = payloads
        self.min_flows = min_flows
        self.max_reference = max_reference
        self.calibration_size = calibration_size

    def _chosen_evidence(self, X: Any) -> list[str]:
        kind = PayloadProfile if self.payloads_ else LabelledFlowProfile
        offered = [*kind.offered, *CERTAINTY]
        if not hasattr(split_steps(self.estimator_)[1], "predict_proba_samples"):
            offered.remove("disagreement")
        if not self.payloads_ and Batch(X[:1], self.estimator_).hidden is None:
            offered.remove("mahalanobis")
        if self.evidence == "auto":
            return [name for name in kind.usual if name in offered]
        if not self.evidence or any(name not in offered for name in self.evidence):
            raise ValueError(
                f"evidence must name some of {offered}, not {self.evidence!r}. Those "
                f"are for {'payloads' if self.payloads_ else 'flows'} and "
                "this classifier."
            )
        return list(dict.fromkeys(self.evidence))

    def _fit_reference(
        self, X: Any, classes: Indices, split: Split, rng: np.random.Generator
    ) -> None:
        if len(split.distinct()) < 2:
            raise ValueError("Every training row of X is the same.")
        is_told = self.payloads != "auto"
        self.payloads_ = bool(self.payloads) if is_told else holds_payloads(X)
        self.evidence_ = self._chosen_evidence(X)
        self.absent_classes_ = np.setdiff1d(range(len(self.classes_)), classes)
        # These measures read a payload as it is, and the held-out rows' are stored.
        revealing = self.evidence_ if may_encode_payloads(X) else ()
        self._coarsened = tuple(CERTAINTY if self.payloads_ else revealing)
        fit_profile = self._fit_payloads if self.payloads_ else self._fit_table
        self.profile_ = fit_profile(X, classes, split, rng)

    def _fit_payloads(self, X: Any, classes: Indices, split: Split, rng: Any) -> Any:
        rows = self._rows_of_many_flows(classes, split, rng)
        known, flows = Batch(take_rows(X, rows), self.estimator_), split.flows[rows]
        whole = np.asarray(X)[split.repeated(self.min_flows)[: self.max_reference]]
        return PayloadProfile(known, flows, self.min_flows, whole, self.evidence_)

    def _fit_table(self, X: Any, classes: Indices, split: Split, rng: Any) -> Any:
        if may_encode_payloads(X):
            rows = self._rows_of_many_flows(classes, split, rng)
            values = np.asarray(take_rows(X, rows), dtype=np.float64)
            values, members = median_rows(values, split.flows[rows], self.min_flows)
            if len(members) < 2:
                raise ValueError(
                    "X looks like encoded payloads, of which only medians are kept, "
                    f"and its {len(rows)} usable rows give just one. Fit on more rows, "
                    "raise max_reference or lower min_flows."
                )
            known, rows = Batch(X, self.estimator_).with_values(values), rows[members]
        else:
            rows = in_turn(split.distinct(), classes, self.max_reference)
            known = Batch(take_rows(X, rows), self.estimator_)
        n_copies = np.bincount(split.copies[split.train])[split.copies[rows]]
        return LabelledFlowProfile(
            known, classes[rows], n_copies, classes[split.train], self.min_flows, rng
        )

    def _rows_of_many_flows(self, classes: Indices, split: Split, rng: Any) -> Indices:
        """Return training rows that no flow dominates, and of enough flows to keep."""
        rows = rng.permutation(even_out(split.distinct(), split.flows, rng))
        rows = in_turn(rows, classes, self.max_reference)
        if (n_flows := len(np.unique(split.flows[rows]))) < self.min_flows:
            raise ValueError(
                f"The distinct training rows come from only {n_flows} flows, so with "
                f"min_flows={self.min_flows} nothing may be kept of them. Give each "
                "flow or session a group of its own, fit on more, or lower min_flows."
            )
        return rows

    def _read(self, X: Any) -> Any:
        return (Batch(batch, self.estimator_) for batch in self._batches(X))

    def _ask(self, method: str, rows: Batch) -> list[Any]:
        """Return what each of ``evidence_`` gives for ``measure`` or ``describe``."""
        found = getattr(self.profile_, method)(rows)
        return [
            getattr(CERTAINTY[name], method)(rows) if name in CERTAINTY else found[name]
            for name in self.evidence_
        ]

    def _measure(self, rows: Batch) -> Array:
        """Return a column for each of ``evidence_``, higher for novel rows."""
        measured = drop_batch_noise(np.column_stack(self._ask("measure", rows)))
        is_coarse = [name in self._coarsened for name in self.evidence_]
        return np.where(is_coarse, round_for_privacy(measured), measured)

    def _held_out_scores(self, X: Any) -> Array:
        batches = list(self._read(X))
        none = np.empty((0, len(self.evidence_)))
        measured = np.vstack([none, *map(self._measure, batches)])
        self.known_evidence_ = np.sort(measured, axis=0)
        # The ranks are among these same rows. Ranking each among the others keeps the
        # p-values valid without a second set of held-out rows.
        known, tail = self.known_evidence_, self.profile_.tail_power
        surprises = surprise(measured, known, tail, leave_one_out=True)
        surprises *= np.vstack([none[:, :1], *map(self._relevance, batches)])
        return self._join(surprises)

    def _relevance(self, rows: Batch) -> Array:
        """Return the chance that each row is of a class that the evidence has seen."""
        if not len(self.absent_classes_):
            return np.ones((rows.X.shape[0], 1))
        return 1 - rows.proba[:, self.absent_classes_].sum(axis=1, keepdims=True)

    def _surprises(self, rows: Batch) -> Array:
        known, tail = self.known_evidence_, self.profile_.tail_power
        return surprise(self._measure(rows), known, tail) * self._relevance(rows)

    def _join(self, surprises: Array) -> Array:
        weights = [self.profile_.weights.get(name, 1) for name in self.evidence_]
        power = self.profile_.power
        mean = np.average(surprises**power, axis=1, weights=weights) ** (1 / power)
        return drop_batch_noise(np.exp(-mean))

    def _score_batch(self, X: Any) -> Array:
        return self._join(self._surprises(Batch(X, self.estimator_)))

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
            extrapolated beyond the strongest. :meth:`score_samples` comes from a
            weighted mean of a row's logarithms, in which the strongest lead.
        """
        table = check_predict_input(self, X, may_be_empty=True)
        none = np.empty((0, len(self.evidence_)))
        shares = np.exp(-np.vstack([none, *map(self._surprises, self._read(table))]))
        index = table.index if isinstance(table, pd.DataFrame) else None
        return pd.DataFrame(shares, index=index, columns=self.evidence_)

    def describe(self, X: ArrayLike) -> NDArray[np.object_]:
        """Say in a sentence what is strangest about each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to describe, flagged or not.

        Returns
        -------
        sentences : ndarray of str of shape (n_samples,)
            Up to three kinds of evidence, the strongest first. They quote the row's
            own cells or bytes. Evidence that is as strong against over 5% of the known
            rows is mentioned only if the row is flagged and has no other.
        """
        sentences = []
        for rows in self._read(check_predict_input(self, X, may_be_empty=True)):
            phrases = self._ask("describe", rows)
            surprises = self._surprises(rows)
            is_notable = surprises > -np.log(_NOTABLE)
            flagged = np.flatnonzero(self._join(surprises) < self.offset_)
            is_notable[flagged, surprises[flagged].argmax(axis=1)] = True
            for row, order in enumerate(np.argsort(-surprises, axis=1, kind="stable")):
                notable = order[is_notable[row, order]][:_MOST_PHRASES]
                said = dict.fromkeys(phrases[k][row] for k in notable)
                sentences.append("; ".join(said) or "nothing unusual")
        return np.array(sentences, dtype=object)


def in_turn(rows: Indices, classes: Indices, most: int) -> Indices:
    """Return at most so many of ``rows``, in order, taking from each class in turn."""
    turns = pd.Series(rows).groupby(classes[rows]).cumcount().to_numpy()
    return rows[np.sort(turns.argsort(kind="stable")[:most])]


def surprise(
    values: Array, known: Array, tail_power: float, leave_one_out: bool = False
) -> Array:
    """Return minus the log of the chance that a known row's evidence is as large.

    Both have a column for each kind of evidence, and ``known`` is sorted. The chance is
    a rank, which goes on falling at ``tail_power`` beyond the largest known value.
    ``leave_one_out`` says that ``values`` are the known rows, each of which is then
    compared with the others.
    """
    n_known = len(known)
    n_below = np.column_stack([*map(np.searchsorted, known.T, values.T)])
    rank = n_known - n_below + (not leave_one_out)
    # Left out, the largest is measured against the runner-up, which no other exceeds.
    largest = known[: n_known - leave_one_out].max(axis=0, initial=0)
    excess = np.log((values + _NEGLIGIBLE) / (largest + _NEGLIGIBLE)).clip(min=0)
    return np.log((n_known + 1) / rank) + tail_power * excess
