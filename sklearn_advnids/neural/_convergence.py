"""Judge a network's chains by their predictions, since weights are not identifiable."""

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids.neural._mcmc._diagnostics import effective_sample_size, split_r_hat

_STUCK = 0.2  # a chain that accepts less than this is stuck
_DIVERGENT = 0.1  # the share of divergent transitions that earns a warning
_UNMIXED = 1.2  # the R-hat that earns a warning
_ENOUGH_DRAWS = 200  # with fewer, chance alone can reach that R-hat


def diagnose(proba: NDArray[np.float64], n_chains: int) -> dict[str, float]:
    """Return R-hat and ESS of (draws, rows, classes), for the worst and median rows."""
    n_rows, n_classes = proba.shape[1:]
    # The mass outside the predicted class keeps its digits as a row becomes sure.
    is_other = np.arange(n_classes) != proba.mean(axis=0).argmax(axis=1)[:, None]
    doubt = (proba * is_other).sum(axis=2).reshape(n_chains, -1, n_rows)
    moved = np.ptp(doubt, axis=(0, 1)) > 0
    if doubt.shape[1] < 4 or not moved.any():
        r_hat, ess = np.array([np.inf]), np.array([1.0])
    else:
        r_hat = split_r_hat(doubt[..., moved])
        ess = effective_sample_size(doubt[..., moved])
    return {
        "r_hat": float(r_hat.max()),
        "ess": float(ess.min()),
        "median_r_hat": float(np.median(r_hat)),
        "median_ess": float(np.median(ess)),
    }


def warn_of_failure(found: Bunch, n_draws: int, thin: int) -> None:
    """Warn if the diagnostics show chains that are stuck, diverge or have not mixed."""
    lowest = found.chain_acceptance_rates.min()
    advice = "Raise n_warmup or target_acceptance, and leave step_size at 'auto'."
    if lowest < _STUCK:
        problem = f"A chain is stuck: it accepted {lowest:.0%} of its proposals"
    elif found.n_divergences > _DIVERGENT * n_draws * thin:
        problem = f"{found.n_divergences} transitions diverged"
    elif found.r_hat > _UNMIXED and n_draws >= _ENOUGH_DRAWS:
        problem = f"The worst R-hat is {found.r_hat:.2f}"
        advice = "Raise n_warmup and thin, or lower prior_scale."
    else:
        return
    warn(
        f"{problem}, so the draws do not represent the posterior. {advice}",
        ConvergenceWarning,
    )
