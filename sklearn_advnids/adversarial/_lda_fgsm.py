"""Algorithm 1 of the flow paper."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np

from sklearn_advnids._estimator._sklearn import Interval
from sklearn_advnids._table._cells import Indices, Matrix, Table
from sklearn_advnids.adversarial._base import BasePerturber
from sklearn_advnids.adversarial._rules import Mask
from sklearn_advnids.adversarial._threat_model import ThreatModel


class LDAFGSMPerturber(BasePerturber):
    """Step rows towards the other side of a linear discriminant.

    This is Algorithm 1 of Bierbrauer et al.: the fast gradient sign method, with the
    direction taken from linear discriminant analysis. Rows that look malicious step
    towards benign and the others towards malicious, by ``epsilon`` in every column.

    Parameters
    ----------
    epsilon : float, default=0.5
        The step, in standard deviations of each column.
    fraction : float, default=0.2
        About the share of rows that change. 1 gives the algorithm as printed.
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
    >>> from sklearn_advnids import LDAFGSMPerturber
    >>> X, y = [[0.0], [2.0], [6.0], [8.0]], [0, 0, 1, 1]
    >>> perturber = LDAFGSMPerturber(fraction=1)
    >>> perturber.fit_transform(X, y).ravel().round(2)
    array([1.58, 3.58, 4.42, 6.42])
    >>> perturber.perturb(X, y).ravel().round(2)
    array([0.  , 2.  , 4.42, 6.42])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BasePerturber._parameter_constraints,
        "epsilon": [Interval(Real, 0, None, closed="left")],
    }

    def __init__(
        self,
        epsilon: float = 0.5,
        fraction: float = 0.2,
        threat_model: ThreatModel | None = None,
        apply_to: str = "auto",
        benign_label: Any = None,
        random_state: Any = None,
    ) -> None:
        self.epsilon = epsilon
        self.fraction = fraction
        self.threat_model = threat_model
        self.apply_to = apply_to
        self.benign_label = benign_label
        self.random_state = random_state

    def _fit_step(self, table: Table, malicious: Mask, allowed: Indices) -> None:
        self.features_ = allowed

    def _choose(self, lots: Matrix, table: Table, malicious: Mask | None) -> Mask:
        return lots < self.fraction

    def _move(self, rows: Matrix, all_malicious: bool) -> Matrix:
        step = np.zeros(self.n_features_in_)
        step[self.features_] = self.epsilon
        step *= self.scale_ * np.sign(self.coef_)
        if all_malicious:
            return rows - step
        direction = np.where(self._looks_malicious(rows), -1.0, 1.0)
        return rows + np.outer(direction, step)
