"""Omitted-variable bias as a function of a confounder's strength."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import brentq

type FloatOrArray = float | np.ndarray

MAX_R2 = 1 - 1e-12


class AdjustedEstimate[T](NamedTuple):
    """A bias-adjusted estimate with its standard error and interval."""

    estimate: T
    se: T
    ci_low: T
    ci_high: T


def compute_bias_factor(treatment_r2: FloatOrArray, outcome_r2: FloatOrArray) -> np.ndarray:
    """Return the factor of the bias that depends on the confounder's partial R² values."""
    return np.asarray(np.sqrt(outcome_r2 * treatment_r2 / (1 - treatment_r2)))


def solve_equal_r2(bias_factor: float) -> float:
    """Return the partial R² that gives `bias_factor` if treatment and outcome share it.

    >>> r2 = solve_equal_r2(0.4)
    >>> round(float(compute_bias_factor(r2, r2)), 12)
    0.4
    """
    return 0.0 if bias_factor <= 0 else 2 / (1 + math.sqrt(1 + 4 / bias_factor**2))


@dataclass(frozen=True, eq=False, kw_only=True)
class BiasModel(ABC):
    """The worst-case bias of `coef`, in the direction of zero."""

    coef: float
    critical_value: float

    @property
    def sign(self) -> float:
        return 1.0 if self.coef >= 0 else -1.0

    @abstractmethod
    def adjust_estimate(
        self, treatment_r2: FloatOrArray, outcome_r2: FloatOrArray
    ) -> AdjustedEstimate[np.ndarray]:
        """Remove the bias of a confounder with these partial R² values."""

    @abstractmethod
    def solve_bias_factor(self, q: float) -> float:
        """Return the bias factor that removes the fraction `q` of the estimate."""

    @abstractmethod
    def solve_interval_r2(self, q: float) -> float:
        """Return the smallest common partial R² at which the interval contains (1 - q) * coef."""


@dataclass(frozen=True, eq=False, kw_only=True)
class RegressionBias(BiasModel):
    """The bias of a regression coefficient (Cinelli and Hazlett, 2020).

    The bias is a multiple of `classical_se`. Intervals rescale `se`, which may be clustered.
    `long_critical_value` is that of the regression that includes the confounder.
    """

    classical_se: float
    se: float
    df: int
    long_critical_value: float

    def adjust_estimate(
        self, treatment_r2: FloatOrArray, outcome_r2: FloatOrArray
    ) -> AdjustedEstimate[np.ndarray]:
        bias_factor = compute_bias_factor(treatment_r2, outcome_r2)
        estimate = self.coef - self.sign * bias_factor * self.classical_se * math.sqrt(self.df)
        se = self.se * np.sqrt((1 - outcome_r2) / (1 - treatment_r2) * self.df / (self.df - 1))
        margin = self.critical_value * se
        return AdjustedEstimate(estimate, se, estimate - margin, estimate + margin)

    def solve_bias_factor(self, q: float) -> float:
        return q * abs(self.coef) / (self.classical_se * math.sqrt(self.df))

    def solve_interval_r2(self, q: float) -> float:
        bias_factor = self.solve_bias_factor(q)
        margin = self.long_critical_value * self.se / self.classical_se / math.sqrt(self.df - 1)
        if bias_factor > margin and bias_factor * margin > 1:
            # The worst case has a smaller R² with the outcome, which keeps the interval wide.
            return (bias_factor**2 - margin**2) / (1 + bias_factor**2)
        return solve_equal_r2(bias_factor - margin)


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossFittedBias(BiasModel):
    """The bound of Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, as a median over splits.

    Each array has one entry per split: the estimate, its bias at a bias factor of 1, and the
    2 x 2 covariance of those two.
    """

    coefs: np.ndarray
    bias_scales: np.ndarray
    covariances: np.ndarray

    def adjust_estimate(
        self, treatment_r2: FloatOrArray, outcome_r2: FloatOrArray
    ) -> AdjustedEstimate[np.ndarray]:
        shift = -self.sign * compute_bias_factor(treatment_r2, outcome_r2)[..., None]
        (coef_variance, covariance), (_, scale_variance) = self.covariances.transpose(1, 2, 0)
        estimates = self.coefs + shift * self.bias_scales
        variances = coef_variance + 2 * shift * covariance + shift**2 * scale_variance
        standard_errors = np.sqrt(np.maximum(variances, 0))
        margins = self.critical_value * standard_errors
        by_split = (estimates, standard_errors, estimates - margins, estimates + margins)
        return AdjustedEstimate(*np.median(by_split, axis=-1))

    def solve_bias_factor(self, q: float) -> float:
        r2 = self._solve_r2(q, "estimate")
        return float(compute_bias_factor(r2, r2))

    def solve_interval_r2(self, q: float) -> float:
        return self._solve_r2(q, "ci_low" if self.sign > 0 else "ci_high")

    def _solve_r2(self, q: float, statistic: str) -> float:
        def compute_distance(r2: float) -> float:
            value = getattr(self.adjust_estimate(r2, r2), statistic)
            return self.sign * (value - (1 - q) * self.coef)

        if compute_distance(0.0) <= 0:
            return 0.0
        if compute_distance(MAX_R2) > 0:
            return MAX_R2
        return brentq(compute_distance, 0.0, MAX_R2, xtol=1e-14)
