"""What the deterministic and the Bayesian classifier share.

Modules that import torch are imported inside methods, so that it loads on first use.
"""

import re
import threading
from collections.abc import Callable
from contextlib import nullcontext
from inspect import signature
from numbers import Integral, Real
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_scalar
from sklearn.utils.class_weight import compute_class_weight

from sklearn_advnids._estimator._labels import encode_labels
from sklearn_advnids._estimator._sklearn import Interval, StrOptions, check_weights
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._saving import SavedState
from sklearn_advnids._table._cells import Matrix, check_numbers
from sklearn_advnids._table._validation import check_fit_input, check_predict_input
from sklearn_advnids.metrics import certainty_score
from sklearn_advnids.neural._inputs import Inputs, fit_scaling, merge_duplicates

if TYPE_CHECKING:
    from torch import nn

    from sklearn_advnids.neural._network import Network


COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
AUTO = StrOptions({"auto"})

_THREAD = threading.local()


class BaseNetworkClassifier(SavedState, ClassifierMixin, BaseEstimator):
    """Trains a network, and predicts with its weights or with draws of them."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "architecture": [StrOptions({"fcnn", "cnn1d", "cnn1d-paper"}), callable],
        "hidden_size": [COUNT, AUTO],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "scaling": [StrOptions({"auto", "standard", "none"})],
        "max_epochs": [COUNT, AUTO],
        "batch_size": [COUNT],
        "learning_rate": [POSITIVE],
        "weight_decay": [Interval(Real, 0, None, closed="left"), AUTO],
        "device": [str],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    def _settings(self, auto: dict[str, Any]) -> SimpleNamespace:
        """Return the parameters, with the values of ``auto`` in place of "auto"."""
        given = {name: getattr(self, name) for name in self._parameter_constraints}
        given |= {name: value for name, value in auto.items() if given[name] == "auto"}
        return SimpleNamespace(**given)

    def _warn_if_set(self, name: str, reason: str) -> None:
        """Warn of a parameter that has no effect, lest a search over it tie unseen."""
        value = getattr(self, name)
        parameter = signature(type(self)).parameters.get(name)  # a subclass may lack it
        if parameter and value != parameter.default:
            warn(f"{name}={value!r} has no effect {reason}.")

    def _validate_training(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[NDArray[Any], NDArray[np.intp], Matrix]:
        from sklearn_advnids.neural._network import available_device

        if not re.fullmatch(r"cpu|cuda(:\d+)?", self.device):
            raise ValueError(
                f"device must be 'cpu', 'cuda' or 'cuda:N', not {self.device!r}."
            )
        if available_device(self.device) != self.device:
            raise ValueError(f"device={self.device!r}, but torch finds no such GPU.")
        if callable(self.architecture):
            self._warn_if_set("hidden_size", "on a module of your own")
        table, labels = check_fit_input(self, X, y)
        rows = check_numbers(self, table, order="C")
        self.classes_, codes = encode_labels(labels)
        weights = check_weights(
            sample_weight, rows, dtype=np.float64, ensure_non_negative=True
        )
        if self.class_weight is not None:
            given = {"classes": self.classes_, "y": labels, "sample_weight": weights}
            with np.errstate(divide="ignore"):  # a class may have no weight at all
                by_class = compute_class_weight(self.class_weight, **given)
            weights = weights * np.where(weights > 0, by_class[codes], 0)
        if not weights.any() or weights.min() < 0:
            raise ValueError("Weights must not be negative, and not all be zero.")
        return rows, codes, weights

    def _outline(self, seed: int = 0) -> "nn.Module":
        from sklearn_advnids.neural._architectures import outline

        sizes = self.n_features_in_, len(self.classes_), self.hidden_size
        return outline(self.architecture, *sizes, seed)

    def _train(
        self, X: NDArray[Any], codes: NDArray[np.intp], weights: Matrix, seed: int
    ) -> tuple["nn.Module", Inputs, Matrix]:
        """Train the network. Return it, the distinct rows and their counts by class."""
        from sklearn_advnids.neural._architectures import initialize, takes_integers
        from sklearn_advnids.neural._globals import seeded_global_generator
        from sklearn_advnids.neural._training import Batches, train

        rows, counts = merge_duplicates(X, codes, weights, len(self.classes_))
        module, scaling = self._outline(seed), self.scaling
        is_ours = isinstance(self.architecture, str)
        if scaling == "auto" and not is_ours and takes_integers(module, X.shape[1]):
            scaling = "none"
        self.offset_, self.scale_ = fit_scaling(X, rows, scaling)
        inputs = self._inputs(X).subset(rows)
        n_weights = sum(parameter.numel() for parameter in module.parameters())
        self.weight_share_ = n_weights / (n_weights + len(rows))
        settings = self._settings({"weight_decay": 0.2 * self.weight_share_})
        batches = Batches(inputs, counts, self.batch_size, seed)
        module = initialize(module, seed) if is_ours else module
        with nullcontext() if is_ours else seeded_global_generator(seed):
            self.loss_curve_ = train(module, batches, settings)
        module.cpu().zero_grad()
        self.state_dict_ = {
            name: values.numpy().copy() for name, values in module.state_dict().items()
        }
        return module, inputs, counts

    def _inputs(self, X: NDArray[Any], trim: bool = True) -> Inputs:
        is_ours = isinstance(self.architecture, str)
        return Inputs.of(X, (self.offset_, self.scale_), trim and is_ours)

    def _validated(self, X: ArrayLike, trim: bool = True) -> Inputs:
        return self._inputs(check_numbers(self, check_predict_input(self, X)), trim)

    def _network(self, **options: Any) -> "Network":
        """Return this thread's network, which takes longer to build than a row does.

        It is built again after any change, and freed when the classifier is.
        """
        from sklearn_advnids.neural._network import Network

        kept = vars(_THREAD).setdefault("kept", WeakKeyDictionary())
        state = self.state_dict_
        # The network holds on to its options, so no other object can take their ids.
        given = [(name, id(value)) for name, value in options.items()]
        key = (self.architecture, self.hidden_size, self.device, *given, *state)
        old_key, old_arrays, network = kept.get(self, (None, None, None))
        if key != old_key or not all(map(np.array_equal, state.values(), old_arrays)):
            network = Network(self._outline(), state, self.device, **options)
            kept[self] = key, [values.copy() for values in state.values()], network
        return network

    def _summarize(
        self, inputs: Inputs, summary: Callable[[Matrix], Matrix], axis: int = 0
    ) -> Matrix:
        """Reduce (draws, rows, classes), by blocks, to an array with rows on axis."""
        result = None
        for rows, proba in self._network().probabilities(inputs):
            block = summary(proba)
            if result is None:
                shape = (*block.shape[:axis], len(inputs), *block.shape[axis + 1 :])
                result = np.empty(shape)
            result.swapaxes(0, axis)[rows] = block.swapaxes(0, axis)
        assert result is not None
        return result

    def predict_proba(self, X: ArrayLike) -> Matrix:
        """Return class probabilities: for a Bayesian network, the posterior mean.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            Probabilities, in the order of ``classes_``.
        """
        return self._summarize(self._validated(X), lambda proba: proba.mean(axis=0))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            Labels.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def certainty(self, X: ArrayLike) -> Matrix:
        """Return the top probability of :meth:`predict_proba` less the runner-up.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        certainty : ndarray of shape (n_samples,)
            From 0, a tie, to 1.
        """
        return certainty_score(self.predict_proba(X))

    def hidden_activations(self, X: ArrayLike) -> list[Matrix]:
        """Return the trained network's features, layer by layer.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to describe.

        Returns
        -------
        activations : list of ndarray of shape (n_samples, n_units)
            What each dense layer receives, other than the input itself, in order.
        """
        inputs = self._validated(X)
        return self._network().activations(inputs)

    def input_gradient(self, X: ArrayLike, class_index: int) -> Matrix:
        """Differentiate the log-odds of one class by the input.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows at which to differentiate.
        class_index : int
            The class's position in ``classes_``.

        Returns
        -------
        gradient : ndarray of shape (n_samples, n_features)
            Of ``log(p / (1 - p))``, with ``p`` from :meth:`predict_proba`, in the
            units of ``X``.
        """
        inputs = self._validated(X, trim=False)
        last = len(self.classes_) - 1
        check_scalar(class_index, "class_index", Integral, min_val=0, max_val=last)
        return self._network().log_odds_gradient(inputs, class_index)
