"""Bayesian networks sampled by Hamiltonian Monte Carlo."""

import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import psutil
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from sklearn_advnids._fitting import draw_seed, fit_method
from sklearn_advnids._sklearn import Interval, StrOptions
from sklearn_advnids.metrics import certainty_score
from sklearn_advnids.neural._base import (
    AUTO,
    COUNT,
    POSITIVE,
    Array,
    BaseNetworkClassifier,
)
from sklearn_advnids.neural._inputs import Inputs
from sklearn_advnids.neural._mcmc._diagnostics import effective_sample_size, split_r_hat

if TYPE_CHECKING:
    from sklearn_advnids.neural._network import Network

# What "auto" stands for, by the value of `weights`.
_AUTO: dict[str, dict[str, Any]] = {
    "last_layer": {
        "sampler": "nuts",
        "n_samples": 100,
        "prior_center": 0.5,
        "prior_scale": 0.1,
    },
    "all": {"sampler": "hmc", "n_samples": 50, "prior_center": 0.8, "prior_scale": 0.3},
}
_N_MONITORED = 100  # training rows whose predictions the diagnostics follow
_STUCK = 0.2  # a chain that accepts less than this is stuck
_DIVERGENT = 0.1  # the share of divergent transitions that earns a warning


class HMCBayesianClassifier(BaseNetworkClassifier):
    """A Bayesian network, sampled by Hamiltonian Monte Carlo from its trained weights.

    @@DOC@@
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseNetworkClassifier._parameter_constraints,
        "weights": [StrOptions({"all", "last_layer"})],
        "sampler": [StrOptions({"auto", "nuts", "hmc", "split", "hamiltorch"})],
        "n_samples": [COUNT, AUTO],
        "n_warmup": [Interval(Integral, 0, None, closed="left")],
        "n_steps": [COUNT],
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

    def __init__(
        self,
        architecture: str | Callable[[int, int], Any] = "fcnn",
        *,
        hidden_size: int = 128,
        weights: str = "last_layer",
        sampler: str = "auto",
        n_samples: int | str = "auto",
        n_warmup: int = 60,
        n_steps: int = 16,
        n_chains: int = 1,
        thin: int = 1,
        max_tree_depth: int = 6,
        n_splits: int = 4,
        step_size: float | str = "auto",
        target_acceptance: float = 0.8,
        prior_scale: float | str = "auto",
        prior_center: float | str = "auto",
        scaling: str = "auto",
        max_epochs: int | str = "auto",
        batch_size: int = 128,
        learning_rate: float = 0.003,
        weight_decay: float = 0.2,
        device: str = "cpu",
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.architecture = architecture
        self.hidden_size = hidden_size
        self.weights = weights
        self.sampler = sampler
        self.n_samples = n_samples
        self.n_warmup = n_warmup
        self.n_steps = n_steps
        self.n_chains = n_chains
        self.thin = thin
        self.max_tree_depth = max_tree_depth
        self.n_splits = n_splits
        self.step_size = step_size
        self.target_acceptance = target_acceptance
        self.prior_scale = prior_scale
        self.prior_center = prior_center
        self.scaling = scaling
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def _setting(self, name: str) -> Any:
        value = getattr(self, name)
        return _AUTO[self.weights][name] if value == "auto" else value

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
        from sklearn_advnids.neural._mcmc._chain import Schedule
        from sklearn_advnids.neural._network import last_layer, sampled_parameters
        from sklearn_advnids.neural._posterior import make_model
        from sklearn_advnids.neural._sampling import make_step, sample

        data = self._validate_training(X, y, sample_weight)
        sampler, n_samples = self._setting("sampler"), self._setting("n_samples")
        step = make_step(sampler, self.n_steps, self.max_tree_depth)
        module = self._outline()
        layer = (
            None if self.weights == "all" else last_layer(module, self.n_features_in_)
        )
        self._check_memory(
            sum(p.numel() for p in sampled_parameters(module, layer).values())
        )

        seed = draw_seed(self.random_state)
        module, inputs, counts = self._train(*data, seed=seed)
        monitored = inputs.subset(slice(_N_MONITORED))
        if layer is not None:
            (features,) = super()._network(dtype=np.float32).activations(inputs, layer)
            inputs = Inputs.of(features, (None, np.ones(features.shape[1])), trim=False)
            module = module.get_submodule(layer).requires_grad_()
        prior = self._setting("prior_center"), self._setting("prior_scale")
        self.draws_, self.diagnostics_ = sample(
            make_model(module, inputs, counts, *prior),
            step,
            Schedule(
                self.n_warmup,
                n_samples * self.thin,
                None if isinstance(self.step_size, str) else self.step_size,
                self.target_acceptance,
            ),
            seeds=np.random.SeedSequence(seed).generate_state(self.n_chains).tolist(),
            n_jobs=self.n_jobs,
            thin=self.thin,
            n_parts=self.n_splits if sampler == "split" else 1,
            device=self.device,
            verbose=bool(self.verbose),
        )
        self.sampled_layer_ = layer
        self._diagnose(monitored)
        return self

    def _check_memory(self, n_weights: int) -> None:
        n_draws = self.n_chains * self._setting("n_samples")
        needed = 2 * n_draws * n_weights * 4  # twice, while the chains are joined
        available = psutil.virtual_memory().available
        if needed > available:
            raise ValueError(
                f"{n_draws:,} draws of {n_weights:,} weights need {needed / 1e9:.1f} GB "
                f"of memory, and {available / 1e9:.1f} GB is available. Lower n_samples "
                "(thin keeps the chain as long), n_chains or hidden_size, or set "
                "weights='last_layer'."
            )

    def _diagnose(self, monitored: Inputs) -> None:
        """Add R-hat and ESS to ``diagnostics_``, and warn of a chain that failed."""
        found = self.diagnostics_
        proba = self._summarize(monitored, lambda proba: proba, axis=1)
        # The mass outside the predicted class keeps its digits as a row becomes sure.
        proba[:, np.arange(len(monitored)), proba.mean(axis=0).argmax(axis=1)] = 0
        doubt = proba.sum(axis=2).reshape(self.n_chains, -1, len(monitored))
        moved = np.ptp(doubt, axis=(0, 1)) > 0
        if doubt.shape[1] < 4 or not moved.any():
            r_hat, ess = np.array([np.inf]), np.array([1.0])
        else:
            r_hat = split_r_hat(doubt[..., moved])
            ess = effective_sample_size(doubt[..., moved])
        found.update(
            r_hat=float(r_hat.max()),
            ess=float(ess.min()),
            median_r_hat=float(np.median(r_hat)),
            median_ess=float(np.median(ess)),
        )
        lowest = found.chain_acceptance_rates.min()
        if lowest < _STUCK:
            problem = f"A chain is stuck: it accepted {lowest:.0%} of its proposals"
        elif found.n_divergences > _DIVERGENT * len(self.draws_) * self.thin:
            problem = f"{found.n_divergences} transitions diverged"
        else:
            return
        warnings.warn(
            f"{problem}, so the draws do not represent the posterior. Raise n_warmup or "
            "target_acceptance, and leave step_size at 'auto'.",
            ConvergenceWarning,
            stacklevel=2,
        )

    def _network(self, **options: Any) -> "Network":
        return super()._network(draws=self.draws_, layer=self.sampled_layer_, **options)

    def predict_proba_samples(self, X: ArrayLike) -> Array:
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

    def certainty_samples(self, X: ArrayLike) -> Array:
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
