"""The deterministic networks of Wong et al."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from numpy.typing import ArrayLike

from sklearn_advnids._estimator._fitting import draw_seed, fit_method
from sklearn_advnids.neural._base import BaseNetworkClassifier


@dataclass(eq=False, repr=False)
class NeuralClassifier(BaseNetworkClassifier):
    """A dense or convolutional network for payload bytes or flow columns.

    It is trained by skorch with AdamW, at a learning rate that rises over the first
    tenth of training and then falls to zero. Equal rows are merged into counts, so the
    order of the rows changes nothing. An epoch holds each row as often as it occurs, up
    to ten times the number of distinct rows in all.

    Parameters
    ----------
    architecture : {"fcnn", "cnn1d", "cnn1d-paper"} or callable, default="fcnn"
        ``"fcnn"`` has three dense hidden layers. ``"cnn1d"`` has three convolutions,
        each with strided max pooling. ``"cnn1d-paper"`` pools with a stride of 1, as
        published, which gives about 14 million weights on 1,500 bytes. A callable
        ``(n_features, n_classes)`` returns a ``torch.nn.Module`` that gives logits.
    hidden_size : int or "auto", default="auto"
        The width ``h`` of the first dense layer. ``"auto"`` is 128 for the FcNN, and
        five times the number of classes for the CNNs. The FcNN's other widths are
        ``h // 2`` and ``h // n_classes``, the latter raised to 32 or to ``h // 2``,
        whichever is less.
    class_weight : dict, "balanced" or None, default=None
        A weight for each label, which multiplies ``sample_weight``.
        ``"balanced"`` gives every class the same total weight.
    scaling : {"auto", "standard", "none"}, default="auto"
        ``"standard"`` takes the inverse hyperbolic sine, which tames the heavy tails of
        flow columns, and then standardizes. ``"auto"`` does the same, unless the values
        are all bytes or all between 0 and 1. It divides those by the largest, so that
        zero padding stays zero and can be skipped. A module of your own that takes its
        input as integers, as an embedding of bytes does, gets it unscaled.
    max_epochs : int or "auto", default="auto"
        Passes over the data. ``"auto"`` takes enough for 4,000 batches, from 5 to 100.
    batch_size : int, default=128
        The most rows in a batch.
    learning_rate : float, default=0.003
        The peak learning rate.
    weight_decay : float or "auto", default="auto"
        AdamW's decoupled weight decay. ``"auto"`` is ``0.2 * weight_share_``.
    device : str, default="cpu"
        ``"cpu"``, ``"cuda"`` or ``"cuda:N"``. A fitted model predicts on the CPU of a
        machine that lacks the GPU.
    verbose : int or bool, default=0
        Whether to show progress, with the time left.
    random_state : int, RandomState instance or None, default=None
        Fixes the initial weights and the order of the batches.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    state_dict_ : dict of str to ndarray
        The trained module's weights and buffers.
    loss_curve_ : list of float
        The mean training loss of each epoch.
    weight_share_ : float
        The number of weights, over that number plus the number of distinct training
        rows. Near 1 the network can memorize its rows, and is regularized most.
    offset_ : ndarray of shape (n_features,) or None
        The network receives ``(arcsinh(X) - offset_) / scale_`` or, where this is None,
        ``X / scale_``.
    scale_ : ndarray of shape (n_features,)
        See ``offset_``.
    n_features_in_ : int
        The number of columns seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, where ``X`` had names that are all strings.

    See Also
    --------
    HMCBayesianClassifier : The same networks, with a posterior over their weights.

    Notes
    -----
    Rows are scaled a block at a time, so bytes stay bytes in memory. Prediction is in
    float64, so that a row's result does not depend on its batch. Between calls, each
    thread keeps a copy of the network, at 12 bytes a weight, until the model is freed.

    References
    ----------
    .. [1] J. A. Wong, A. M. Berenbeim, D. A. Bierbrauer and N. D. Bastian,
       "Uncertainty-Quantified, Robust Deep Learning for Network Intrusion Detection".

    Examples
    --------
    >>> from sklearn_advnids import NeuralClassifier
    >>> from sklearn_advnids.datasets import make_payloads
    >>> packets = make_payloads(300, random_state=0)
    >>> net = NeuralClassifier(max_epochs=20, random_state=0)
    >>> net.fit(packets.data, packets.target).certainty(packets.data[:5]).shape
    (5,)
    """

    architecture: str | Callable[[int, int], Any] = "fcnn"
    _: KW_ONLY
    hidden_size: int | str = "auto"
    class_weight: dict[Any, float] | str | None = None
    scaling: str = "auto"
    max_epochs: int | str = "auto"
    batch_size: int = 128
    learning_rate: float = 0.003
    weight_decay: float | str = "auto"
    device: str = "cpu"
    verbose: int = 0
    random_state: Any = None

    @fit_method
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Payload bytes, or numeric columns on any scale.
        y : array-like of shape (n_samples,)
            Labels.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of ``k`` counts as ``k`` copies of the row.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        data = self._validate_training(X, y, sample_weight)
        self._train(*data, seed=draw_seed(self.random_state))
        return self
