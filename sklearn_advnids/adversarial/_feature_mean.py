"""Algorithm 2 of the flow paper."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from sklearn_advnids._estimator._sklearn import Interval, StrOptions
from sklearn_advnids._table._cells import Indices, Matrix, Table
from sklearn_advnids._table._columns import column_index
from sklearn_advnids.adversarial._base import BasePerturber
from sklearn_advnids.adversarial._rules import Mask
from sklearn_advnids.adversarial._threat_model import ThreatModel
from sklearn_advnids.preprocessing._flow_relevance import binned_information

# Where attacks are rare, moving them all would leave none to learn from as they are.
_MOST_OF_MALICIOUS = 0.5


class FeatureMeanPerturber(BasePerturber):
    """Move malicious rows so that their mean in some columns is the benign mean.

    This is Algorithm 2 of Bierbrauer et al. Where ``transform`` perturbs, it has no
    labels, and a linear discriminant says which rows are malicious.

    Parameters
    ----------
    features : list of str or int, default=None
        The columns to change. None takes the ``n_best`` with the most information
        about the label, among those that the threat model lets an attacker set.
    method : {"scale", "shift"}, default="scale"
        ``"scale"`` is the algorithm as printed, which also multiplies the spread by
        the ratio of malicious to benign rows. ``"shift"`` adds a fixed amount, as the
        paper's prose describes.
    fraction : float, default=0.2
        About the largest share of all rows that change. Only malicious rows do, and
        at most half of those, or ``fraction`` of them if that is more. 1 gives the
        algorithm as printed.
    threat_model : ThreatModel, default=None
        What the attacker may change; rows are repaired to fit it. The perturber must
        then come before any scaler. None lets every numeric column take any value.
    apply_to : {"auto", "train", "all"}, default="auto"
        With ``"train"`` only ``fit_transform`` perturbs, so a Pipeline trains on
        perturbed rows and predicts on untouched ones. With ``"all"``, ``transform``
        perturbs too. ``"auto"`` is ``"train"`` after ``fit_transform``, which is how
        a Pipeline fits its steps, and ``"all"`` after ``fit``.
    benign_label : int, str or bool, default=None
        The benign class; all others are malicious. None means 0, False, or the one
        text label that reads normal or benign.
    random_state : int, RandomState instance or None, default=None
        Seeds the hash of a row's content that decides whether the row changes.
    n_best : int, default=5
        The most columns that ``features=None`` takes.

    Attributes
    ----------
    features_ : ndarray of shape (n_changed,)
        Positions of the columns that are changed.
    apply_to_ : {"train", "all"}
        The role that the perturber was fitted in.
    coef_ : ndarray of shape (n_features,)
        Weights of the linear discriminant for malicious, in the units of ``X``.
    intercept_ : float
        Its intercept.
    means_ : ndarray of shape (2, n_features)
        Column means of the benign and of the malicious rows.
    scale_ : ndarray of shape (n_features,)
        Standard deviation of each column.
    class_counts_ : ndarray of shape (2,)
        Numbers of benign and of malicious rows.
    classes_ : ndarray of shape (n_classes,)
        The labels seen in ``fit``.
    benign_label_ : int, str or bool
        The benign one.
    nominal_features_ : ndarray of shape (n_nominal,)
        Positions of the columns that are not numeric.
    seed_ : int
        Seed of the hash.
    n_features_in_ : int
        Number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had any.

    Examples
    --------
    >>> from sklearn_advnids import FeatureMeanPerturber
    >>> X, y = [[30.0], [32.0], [250.0], [254.0]], [0, 0, 1, 1]
    >>> FeatureMeanPerturber(fraction=1).fit_transform(X, y).ravel()
    array([30., 32., 29., 33.])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BasePerturber._parameter_constraints,
        "features": ["array-like", None],
        "method": [StrOptions({"scale", "shift"})],
        "n_best": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        features: Sequence[str | int] | None = None,
        method: str = "scale",
        fraction: float = 0.2,
        threat_model: ThreatModel | None = None,
        apply_to: str = "auto",
        benign_label: Any = None,
        random_state: Any = None,
        *,
        n_best: int = 5,
    ) -> None:
        self.features = features
        self.method = method
        self.fraction = fraction
        self.threat_model = threat_model
        self.apply_to = apply_to
        self.benign_label = benign_label
        self.random_state = random_state
        self.n_best = n_best

    def _fit_step(self, table: Table, malicious: Mask, allowed: Indices) -> None:
        if self.features is None:
            information = binned_information(table.values, malicious.astype(np.intp))
            ranking = np.argsort(-information[allowed], kind="stable")
            self.features_ = np.sort(allowed[ranking[: self.n_best]])
            return
        columns = {column_index(self, name, "features"): name for name in self.features}
        if not columns:
            raise ValueError("features is empty; name a column, or pass None.")
        if barred := [name for j, name in columns.items() if j not in allowed]:
            raise ValueError(
                f"features asks for {barred}, which cannot be set: a column must be "
                "numeric, and free or increase-only in any threat model."
            )
        self.features_ = np.array(sorted(columns))

    def _choose(self, lots: Matrix, table: Table, malicious: Mask | None) -> Mask:
        if malicious is None:
            malicious = self._looks_malicious(table.values)
        share = self.class_counts_[1] / self.class_counts_.sum()
        most = max(self.fraction, _MOST_OF_MALICIOUS)
        return malicious & (lots < min(self.fraction / share, most))

    def _move(self, rows: Matrix, all_malicious: bool) -> Matrix:
        n_benign, n_malicious = self.class_counts_
        ratio = n_malicious / n_benign if self.method == "scale" else 1.0
        benign_mean, malicious_mean = self.means_[:, self.features_]
        moved, old = rows.copy(), rows[:, self.features_]
        moved[:, self.features_] = benign_mean + ratio * (old - malicious_mean)
        return moved
