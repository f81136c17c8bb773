"""Rubin's rules, with the degrees of freedom of Barnard and Rubin (1999)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class PooledStatistics:
    """k statistics, pooled over imputations. `within` and `between` are covariance matrices.

    >>> pooled = PooledStatistics.from_imputations([[1.0], [3.0]], [[[1.0]], [[1.0]]], np.inf)
    >>> pooled.estimates, pooled.covariance
    (array([2.]), array([[4.]]))
    """

    estimates: np.ndarray
    within: np.ndarray
    between: np.ndarray
    complete_df: np.ndarray
    imputation_count: int

    @classmethod
    def from_imputations(
        cls, estimates: ArrayLike, covariances: ArrayLike, complete_df: ArrayLike
    ) -> Self:
        """Pool an (m, k) array of estimates and an (m, k, k) array of their covariances."""
        values = np.asarray(estimates, dtype=float)
        between = np.atleast_2d(np.cov(values, rowvar=False))
        within = np.asarray(covariances, dtype=float).mean(axis=0)
        return cls(values.mean(axis=0), within, between, np.asarray(complete_df), len(values))

    @property
    def covariance(self) -> np.ndarray:
        return self.within + (1 + 1 / self.imputation_count) * self.between

    @property
    def standard_errors(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal())

    @property
    def missing_variance_fraction(self) -> np.ndarray:
        """The fraction of each total variance that is due to the missing values."""
        total = self.covariance.diagonal()
        return (total - self.within.diagonal()) / np.where(total > 0, total, 1)

    @property
    def df(self) -> np.ndarray:
        fraction, complete_df = self.missing_variance_fraction, self.complete_df
        observed_df = (1 - 2 / (complete_df + 3)) * complete_df * (1 - fraction)
        with np.errstate(divide="ignore"):
            return 1 / (fraction**2 / (self.imputation_count - 1) + 1 / observed_df)

    @property
    def missing_information(self) -> np.ndarray:
        """The fraction of missing information of each statistic."""
        fraction = self.missing_variance_fraction
        return fraction + (1 - fraction) * 2 / (self.df + 3)
