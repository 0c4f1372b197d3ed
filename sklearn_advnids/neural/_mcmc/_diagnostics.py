"""Convergence diagnostics on ranks, after Vehtari et al. (2021).

Both take draws of shape (chains, draws, quantities), and need 4 draws a chain.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import rankdata

Array = NDArray[np.float64]


def _normal_halves(draws: Array) -> Array:
    """Halve each chain, and replace values by the normal scores of their ranks."""
    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    ranks = rankdata(halves.reshape(-1, draws.shape[2]), axis=0)
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(halves.shape)


def _variances(chains: Array) -> tuple[Array, Array]:
    """Return the variance within chains, and the estimate of the whole variance."""
    n = chains.shape[1]
    within = chains.var(axis=1, ddof=1).mean(axis=0)
    return within, within * (n - 1) / n + chains.mean(axis=1).var(axis=0, ddof=1)


def split_r_hat(draws: Array) -> Array:
    """Return each quantity's split R-hat; infinity for one that never moves."""
    within, whole = _variances(_normal_halves(draws))
    ratio = np.divide(
        whole, within, out=np.full_like(whole, np.inf), where=within > 1e-20
    )
    return np.sqrt(ratio)


def effective_sample_size(draws: Array) -> Array:
    """Return each quantity's bulk ESS, by Geyer's initial monotone sequence."""
    chains = _normal_halves(draws)
    n_chains, n, _ = chains.shape
    within, whole = _variances(chains)
    spectrum = np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * n, axis=1)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, :n].mean(axis=0) / n
    correlation = 1 - (within - covariance) / np.maximum(whole, 1e-20)
    correlation[0] = 1
    pairs = correlation[: n // 2 * 2].reshape(n // 2, 2, -1).sum(axis=1)
    time = 2 * np.minimum.accumulate(pairs).clip(min=0).sum(axis=0) - 1
    size = n_chains * n
    return size / np.maximum(time, 1 / np.log10(size))
