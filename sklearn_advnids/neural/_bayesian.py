"""Bayesian networks sampled by Hamiltonian Monte Carlo."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import psutil
from numpy.typing import ArrayLike

from sklearn_advnids._estimator._fitting import draw_seed, fit_method
from sklearn_advnids._estimator._sklearn import Interval, StrOptions
from sklearn_advnids._table._cells import Matrix
from sklearn_advnids.metrics import certainty_score
from sklearn_advnids.neural._base import AUTO, COUNT, POSITIVE, BaseNetworkClassifier
from sklearn_advnids.neural._inputs import Inputs

if TYPE_CHECKING:
    from sklearn_advnids.neural._network import Network

# What "auto" stands for, by the value of `weights`.
_AUTO: dict[str, dict[str, Any]] = {
    "last_layer": {"sampler": "nuts", "prior_scale": 0.1},
    "all": {"sampler": "hmc", "prior_scale": 0.3},
}
_AUTO_CELLS = 2**26  # weights in all the draws of a chain, for n_samples="auto"
_SHRINKAGE = {"last_layer": 0.5, "all": 0.2}  # of the prior's mean, at the most
_N_MONITORED = 100  # training rows whose predictions the diagnostics follow


@dataclass(eq=False, repr=False)
class HMCBayesianClassifier(BaseNetworkClassifier):
    """A Bayesian network, sampled by Hamiltonian Monte Carlo from its trained weights.

    It first trains the network that :class:`NeuralClassifier` would, then puts a normal
    prior on the weights and draws from their posterior given all the training rows.

    Most users set only the first five parameters. The rest follow in four groups:
    prior, sampling, training and running.

    Parameters
    ----------
    architecture : {"fcnn", "cnn1d", "cnn1d-paper"} or callable, default="fcnn"
        The network, as in :class:`NeuralClassifier`.
    weights : {"last_layer", "all"}, default="last_layer"
        Which weights are sampled. The paper samples all, which takes longer, and makes
        a larger model that is slower to predict.
    n_samples : int or "auto", default="auto"
        Draws kept from each chain. ``"auto"`` is 100 for the last layer. For all
        weights it is 200, falling to 50 for networks of a million weights or more.
    n_chains : int, default=1
        The number of chains. Each starts from the trained weights plus its own noise,
        so two or more make a stronger test of convergence.
    random_state : int, RandomState instance or None, default=None
        Fixes the training and the chains.
    prior_scale : float or "auto", default="auto"
        *Prior.* Its standard deviation, as a multiple of the root mean square of each
        layer's trained weights. ``"auto"`` is 0.1 for the last layer and 0.3 for all.
    prior_center : float or "auto", default="auto"
        *Prior.* Its mean, as a multiple of the trained weights. With 0, the paper's
        prior, use a ``prior_scale`` of 1 or more. ``"auto"`` is
        ``1 - 0.5 * weight_share_`` for the last layer, and ``1 - 0.2 * weight_share_``
        for all. Use 1 if you have tuned ``weight_decay``, which shrinks them already.
    sampler : {"auto", "nuts", "hmc", "split", "hamiltorch"}, default="auto"
        *Sampling.* The No-U-Turn sampler; HMC with ``n_steps`` steps; the symmetric
        split HMC of [2]_; or hamiltorch's HMC, which must be installed separately.
        ``"auto"`` is ``"nuts"`` for the last layer and ``"hmc"`` for all weights.
    n_warmup : int, default=60
        *Sampling.* Transitions that adapt the step size and the mass, and are not kept.
        With 0, the chains start from the trained weights themselves.
    thin : int, default=1
        *Sampling.* Transitions for each draw that is kept.
    n_steps : int or "auto", default="auto"
        *Sampling.* Leapfrog steps in a transition, for every sampler but ``"nuts"``.
        ``"auto"`` takes as many as give a nearly independent draw, about 64 at most.
    step_size : float or "auto", default="auto"
        *Sampling.* A number, in prior standard deviations, turns adaptation off. For
        every sampler but ``"nuts"``, it is varied at random by up to 40%.
    target_acceptance : float, default=0.8
        *Sampling.* The acceptance rate that adaptation aims for.
    max_tree_depth : int, default=6
        *Sampling.* ``"nuts"`` takes fewer than ``2 ** max_tree_depth`` steps at a time.
    n_splits : int, default=4
        *Sampling.* The number of batches into which ``"split"`` divides the rows.
    hidden_size : int or "auto", default="auto"
        *Training.* The width of the first dense layer.
    class_weight : dict, "balanced" or None, default=None
        *Training.* A weight for each label, which multiplies ``sample_weight``.
        ``"balanced"`` gives every class the same total weight.
    scaling : {"auto", "standard", "none"}, default="auto"
        *Training.* How inputs are scaled, as in :class:`NeuralClassifier`.
    max_epochs : int or "auto", default="auto"
        *Training.* Passes over the data.
    batch_size : int, default=128
        *Training.* The most rows in a batch.
    learning_rate : float, default=0.003
        *Training.* The peak learning rate.
    weight_decay : float or "auto", default="auto"
        *Training.* AdamW's decoupled weight decay.
    device : str, default="cpu"
        *Running.* ``"cpu"``, ``"cuda"`` or ``"cuda:N"``. A fitted model predicts on the
        CPU of a machine that lacks the GPU.
    n_jobs : int, default=None
        *Running.* Chains to run at once, through joblib. None is 1, and -1 is all
        processors. The draws are the same either way.
    verbose : int or bool, default=0
        *Running.* Whether to show progress, with the time left.

    Attributes
    ----------
    draws_ : ndarray of shape (n_chains * n_samples, n_sampled_weights)
        Chain by chain. A row holds the sampled parameters, flattened, in the module's
        order.
    sampled_layer_ : str or None
        The name of the layer that was sampled, or None for all.
    diagnostics_ : Bunch
        ``acceptance_rate`` and ``step_size``, as means over the chains;
        ``chain_acceptance_rates``; ``n_divergences``; ``r_hat`` and ``ess``, the worst
        rank-normalized split R-hat and effective sample size of the predictions for 100
        training rows, with ``median_r_hat`` and ``median_ess``; ``n_leapfrog_steps``
        and ``sampling_seconds``, which alone include the warm-up. With fewer than 4
        draws a chain, or none that differ, R-hat is infinite and the ESS is 1.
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
    NeuralClassifier : The same networks, with one set of weights.
    MannWhitneyOODDetector : Finds novel attacks from :meth:`certainty_samples`.

    Notes
    -----
    The last layer, if it has up to 2,500 weights, is whitened by its Hessian, and the
    warm-up then fits a diagonal mass. Over all weights, it fits a Kronecker-factored
    mass to each layer. Every sampler has a Metropolis correction, so neither changes
    the posterior.

    The logits of your own module must come from a plain ``torch.nn.Linear`` if only the
    last layer is sampled. Dropout and batch normalization are in evaluation mode
    throughout sampling. hamiltorch is installed with
    ``pip install git+https://github.com/AdamCobb/hamiltorch``.

    Sampling all weights holds the distinct rows as float32, without their padding.
    Draws take 4 bytes a weight, and more than fit in memory are refused at the start.

    References
    ----------
    .. [1] J. A. Wong, A. M. Berenbeim, D. A. Bierbrauer and N. D. Bastian,
       "Uncertainty-Quantified, Robust Deep Learning for Network Intrusion Detection".
    .. [2] A. D. Cobb and B. Jalaian, "Scaling Hamiltonian Monte Carlo Inference for
       Bayesian Neural Networks with Symmetric Splitting", arXiv:2010.06772.

    Examples
    --------
    >>> from sklearn_advnids import HMCBayesianClassifier
    >>> from sklearn_advnids.datasets import make_payloads
    >>> packets = make_payloads(300, random_state=0)
    >>> net = HMCBayesianClassifier(max_epochs=20, n_samples=40, random_state=0)
    >>> net.fit(packets.data, packets.target).certainty_samples(packets.data[:5]).shape
    (40, 5)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseNetworkClassifier._parameter_constraints,
        "weights": [StrOptions({"all", "last_layer"})],
        "sampler": [StrOptions({"auto", "nuts", "hmc", "split", "hamiltorch"})],
        "n_samples": [COUNT, AUTO],
        "n_warmup": [Interval(Integral, 0, None, closed="left")],
        "n_steps": [COUNT, AUTO],
        "n_chains": [COUNT],
        "thin": [COUNT],
        "max_tree_depth": [Interval(Integral, 1, 20, closed="both")],
        "n_splits": [Interval(Integral, 2, None, closed="left")],
        "step_size": [POSITIVE, AUTO],
        "target_acceptance": [Interval(Real, 0, 1, closed="neither")],
        "prior_scale": [POSITIVE, AUTO],
        "prior_center": [Interval(Real, 0, 1, closed="both"), AUTO],
        "n_jobs": [Integral, None],
    }

    architecture: str | Callable[[int, int], Any] = "fcnn"
    _: KW_ONLY
    hidden_size: int | str = "auto"
    class_weight: dict[Any, float] | str | None = None
    weights: str = "last_layer"
    sampler: str = "auto"
    n_samples: int | str = "auto"
    n_warmup: int = 60
    n_steps: int | str = "auto"
    n_chains: int = 1
    thin: int = 1
    max_tree_depth: int = 6
    n_splits: int = 4
    step_size: float | str = "auto"
    target_acceptance: float = 0.8
    prior_scale: float | str = "auto"
    prior_center: float | str = "auto"
    scaling: str = "auto"
    max_epochs: int | str = "auto"
    batch_size: int = 128
    learning_rate: float = 0.003
    weight_decay: float | str = "auto"
    device: str = "cpu"
    n_jobs: int | None = None
    verbose: int = 0
    random_state: Any = None

    @fit_method
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train the network, then sample its weights.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Payload bytes, or numeric columns on any scale.
        y : array-like of shape (n_samples,)
            Labels.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of ``k`` counts as ``k`` copies of the row, so weights that add up
            to less than the number of rows widen the posterior.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        from sklearn_advnids.neural._mcmc._hamiltorch import import_hamiltorch
        from sklearn_advnids.neural._network import last_layer, sampled_parameters
        from sklearn_advnids.neural._posterior import make_model
        from sklearn_advnids.neural._sampling import diagnose, sample, warn_of_failure

        data = self._validate_training(X, y, sample_weight)
        settings = self._settings(_AUTO[self.weights])
        if settings.sampler == "nuts":
            self._warn_if_set("n_steps", "on sampler='nuts'; set max_tree_depth")
        else:
            self._warn_if_set("max_tree_depth", "unless sampler='nuts'; set n_steps")
        if settings.sampler != "split":
            self._warn_if_set("n_splits", "unless sampler='split'")
        if self.step_size != "auto" or not self.n_warmup:
            self._warn_if_set("target_acceptance", "unless a warm-up adapts step_size")
        if settings.sampler == "hamiltorch":
            import_hamiltorch()  # fail now, not after training
        module, n_features = self._outline(), self.n_features_in_
        layer = None if self.weights == "all" else last_layer(module, n_features)
        sampled = sampled_parameters(module, layer).values()
        settings.n_samples = self._count_samples(sum(p.numel() for p in sampled))

        seed = draw_seed(self.random_state)
        module, inputs, counts = self._train(*data, seed=seed)
        monitored = inputs.subset(slice(_N_MONITORED))
        if layer is not None:
            (features,) = super()._network(dtype=np.float32).activations(inputs, layer)
            inputs = Inputs.of(features, (None, np.ones(features.shape[1])), trim=False)
            module = module.get_submodule(layer).requires_grad_()
        if self.prior_center == "auto":
            settings.prior_center = 1 - _SHRINKAGE[self.weights] * self.weight_share_
        model = make_model(module, inputs, counts, settings)
        self.draws_, self.diagnostics_ = sample(model, settings, seed)
        self.sampled_layer_ = layer
        proba = self._summarize(monitored, lambda proba: proba, axis=1)
        self.diagnostics_.update(diagnose(proba, self.n_chains))
        warn_of_failure(self.diagnostics_, len(self.draws_), self.thin)
        return self

    def _count_samples(self, n_weights: int) -> int:
        """Return the draws to keep from each chain, if the memory can hold them."""
        n_samples = self.n_samples
        if isinstance(n_samples, str):
            affordable = min(max(_AUTO_CELLS // n_weights, 50), 200)
            n_samples = affordable if self.weights == "all" else 100
        n_draws = self.n_chains * n_samples
        needed = 2 * n_draws * n_weights * 4  # twice, while the chains are joined
        available = psutil.virtual_memory().available
        if needed > available:
            raise ValueError(
                f"{n_draws:,} draws of {n_weights:,} weights need "
                f"{needed / 1e9:.1f} GB of memory, and {available / 1e9:.1f} GB is "
                "available. Lower n_samples (thin keeps the chain as long), n_chains "
                "or hidden_size, or set weights='last_layer'."
            )
        return n_samples

    def _network(self, **options: Any) -> "Network":
        return super()._network(draws=self.draws_, layer=self.sampled_layer_, **options)

    def predict_proba_samples(self, X: ArrayLike) -> Matrix:
        """Return the class probabilities under each draw.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        proba : ndarray of shape (n_draws, n_samples, n_classes)
            Draws come chain by chain.
        """
        return self._summarize(self._validated(X), lambda proba: proba, axis=1)

    def certainty_samples(self, X: ArrayLike) -> Matrix:
        """Return the top probability less the runner-up under each draw.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        certainty : ndarray of shape (n_draws, n_samples)
            From 0, a tie, to 1.
        """
        return self._summarize(self._validated(X), certainty_score, axis=1)
