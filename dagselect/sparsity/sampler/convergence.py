"""MCMC convergence diagnostics. Arrays are chains by draws by quantities."""

import numpy as np

MAX_BATCHES = 128
# Added to both variances in R-hat, so that rare spikes in a near-constant probability are ignored.
VARIANCE_FLOOR = 1e-6


def compute_split_rhat(draws: np.ndarray) -> np.ndarray:
    """Return Gelman and Rubin's R-hat, with each chain split in two."""
    within, total = _compute_variances(_split_chains(draws))
    return np.sqrt((total + VARIANCE_FLOOR) / (within + VARIANCE_FLOOR))


def compute_mcse(draws: np.ndarray) -> np.ndarray:
    """Return the Monte Carlo standard error of the mean.

    It applies Geyer's initial monotone sequence to batch means. Differences between chains count as
    autocorrelation.

    >>> white_noise = np.random.default_rng(0).normal(size=(4, 2500, 1))
    >>> compute_mcse(white_noise).round(2)
    array([0.01])
    """
    chain_count, draw_count, quantity_count = draws.shape
    batch_size = max(draw_count // MAX_BATCHES, 1)
    batches = draws[:, draw_count % batch_size :].reshape(
        chain_count, -1, batch_size, quantity_count
    )
    means = _split_chains(batches.mean(axis=2))
    length = means.shape[1]
    within, total = _compute_variances(means)
    spectrum = np.fft.rfft(means - means.mean(axis=1, keepdims=True), 2 * length, axis=1)
    autocovariances = np.fft.irfft((np.abs(spectrum) ** 2).mean(axis=0), axis=0)[:length] / length
    autocovariances += total - within
    autocovariances[0] = total
    pair_sums = autocovariances[: length - 1 : 2] + autocovariances[1::2]
    long_run_variance = 2 * np.minimum.accumulate(pair_sums.clip(0), axis=0).sum(axis=0) - total
    return np.sqrt(np.maximum(long_run_variance, total) / (2 * chain_count * length))


def _split_chains(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _compute_variances(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the within-chain variance and the estimate of the total variance."""
    within = draws.var(axis=1, ddof=1).mean(axis=0)
    return within, within * (1 - 1 / draws.shape[1]) + draws.mean(axis=1).var(axis=0, ddof=1)
