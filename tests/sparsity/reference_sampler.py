"""Unoptimized reference implementations of the spike-and-slab posterior, for uniform priors."""

import itertools

import numpy as np
from scipy.special import expit, softmax, stdtr

EDGES = np.concatenate([np.arange(0, 100), np.arange(100, 900, 10), np.arange(900, 1001)]) / 1000
MIDPOINTS = (EDGES[1:] + EDGES[:-1]) / 2
Q, R2 = np.meshgrid(MIDPOINTS, MIDPOINTS, indexing="ij")
LOG_AREA = np.log(np.outer(np.diff(EDGES), np.diff(EDGES)))


def standardize(values):
    values = np.asarray(values, dtype=float)
    return (values - values.mean(axis=0)) / values.std(axis=0, ddof=1)


def compute_conditional(gram, xy, yy, dof, variances):
    """The log marginal likelihood, W, the mean of beta and S, for one model's columns."""
    w = gram + np.diag(1 / variances)
    mean = np.linalg.solve(w, xy)
    s = yy - xy @ mean
    return -(np.log(variances).sum() + np.linalg.slogdet(w)[1] + dof * np.log(s)) / 2, w, mean, s


def run_gibbs(x, y, sweeps, *, slab_df=None, seed=0):
    """Draws of q and of the indicators: each conditional in turn, with q and R² on a grid."""
    rng, x, y = np.random.default_rng(seed), standardize(x), standardize(y)
    (n, k), gram, xy, yy = x.shape, x.T @ x, x.T @ y, y @ y
    grid_g = R2 / ((1 - R2) * k * Q * (slab_df / (slab_df - 2) if slab_df else 1))
    log_q, log_complement, log_g = np.log(Q), np.log(1 - Q), np.log(grid_g)
    z, scales, q, g = rng.random(k) < 0.5, np.ones(k), 0.5, 2 / k
    qs, zs = np.empty(sweeps), np.empty((sweeps, k))

    def evaluate_model():
        return compute_conditional(gram[np.ix_(z, z)], xy[z], yy, n - 1, g * scales[z])

    for sweep in range(sweeps):
        for j in range(k):
            z[j] = False
            log_excluded = evaluate_model()[0]
            z[j] = True
            z[j] = rng.random() < expit(np.log(q / (1 - q)) + evaluate_model()[0] - log_excluded)
        _, w, mean, s = evaluate_model()
        error_variance = s / 2 / rng.gamma((n - 1) / 2)
        beta = np.zeros(k)
        beta[z] = mean + np.linalg.cholesky(error_variance * np.linalg.inv(w)) @ rng.normal(
            size=z.sum()
        )
        if slab_df:
            scales = (slab_df + beta**2 / (error_variance * g)) / 2 / rng.gamma((slab_df + z) / 2)
        size, total = z.sum(), (beta**2 / scales).sum()
        log_density = (
            size * (log_q - log_g / 2)
            + (k - size) * log_complement
            - total / (2 * error_variance * grid_g)
        )
        cell = rng.choice(Q.size, p=softmax(log_density + LOG_AREA).ravel())
        q, g = Q.flat[cell], grid_g.flat[cell]
        qs[sweep], zs[sweep] = q, z
    return qs, zs


def enumerate_models(blocks, y, *, q_prior=(1, 1), r2_prior=(1, 1)):
    """Every model of the normal slab, by quadrature. `blocks` holds each predictor's columns.

    Returns the inclusions, the mean of q, and each column's mean and probability of being positive.
    A factor's effects are taken as deviations from their mean.
    """
    x, k, dof = np.column_stack(blocks), len(blocks), len(y) - 1
    predictor_index = np.repeat(range(k), [np.column_stack([block]).shape[1] for block in blocks])
    same_predictor = predictor_index[:, None] == predictor_index
    centering = np.eye(len(predictor_index)) - same_predictor / same_predictor.sum(axis=0) * (
        same_predictor.sum(axis=0) > 1
    )
    q, g = MIDPOINTS[:, None], np.geomspace(1e-8, 1e10, 100)
    r2 = k * q * g / (1 + k * q * g)
    prior = np.diff(EDGES)[:, None] * q ** (q_prior[0] - 1) * (1 - q) ** (q_prior[1] - 1)
    prior = prior * r2 ** r2_prior[0] * (1 - r2) ** r2_prior[1]
    logs, values = [], []
    for z in map(np.array, itertools.product([False, True], repeat=k)):
        mask, weight = z[predictor_index], prior * q ** z.sum() * (1 - q) ** (k - z.sum())
        gram, xy, c = x[:, mask].T @ x[:, mask], x[:, mask].T @ y, centering[np.ix_(mask, mask)]
        for g_value, mass, q_mass in zip(g, weight.sum(0), (q * weight).sum(0), strict=True):
            log_m, w, mean, s = compute_conditional(
                gram, xy, y @ y, dof, np.full(mask.sum(), g_value)
            )
            beta, positive = np.zeros((2, len(mask)))
            beta[mask], variances = c @ mean, (c @ np.linalg.inv(w) @ c).diagonal() * s / dof
            positive[mask] = stdtr(dof, beta[mask] / np.sqrt(variances))
            logs.append(log_m + np.log(mass))
            values.append([*z, q_mass / mass, *beta, *positive])
    means = softmax(logs) @ np.array(values)
    beta, positive = means[k + 1 :].reshape(2, -1)
    return means[:k], means[k], beta, positive / means[predictor_index]
