"""A regression on time-ordered rows, with constant-time fits of any segment."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dagselect.data.sources import Data
from dagselect.design.design_matrix import OUTCOME, DesignMatrix
from dagselect.design.splitters import get_periods
from dagselect.errors import DataError, LimitError, OptionError
from dagselect.numerics.least_squares import COLLINEARITY_TOLERANCE, PivotedCholesky
from dagselect.prediction.linear_model import load_design
from dagselect.utils.names import Names, normalize_names
from dagselect.utils.progress import create_progress_bar
from dagselect.utils.validation import check_fraction, check_integer

MAX_PREFIX_SUM_CELLS = 2**27
MAX_PARTITION_OPERATIONS = 2 * 10**11
DEFAULT_MAX_BREAKS = 10

type SegmentCost = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class TimeSeriesRegression:
    """The rows of a regression in time order. A position is the number of rows before a break.

    `values` has an intercept, orthogonal predictors and the full-sample residuals, each with a mean
    square of 1. A segment has the same RSS for the residuals as for the outcome, with less
    cancellation. `row_order` and `periods` give each row's index in `design` and its period.
    """

    design: DesignMatrix
    values: np.ndarray
    residual_variance: float
    row_order: np.ndarray
    periods: pd.Index
    is_period_boundary: np.ndarray

    @classmethod
    def from_data(
        cls,
        data: Data,
        outcome: str,
        predictors: Names | None,
        order: str | None,
        categorical: Names | None,
    ) -> Self:
        terms = normalize_names(predictors)
        design = load_design(data, outcome, terms, grouping_columns=order, categorical=categorical)
        period_codes, period_labels = get_periods(design.dataset, order)
        row_order = np.argsort(period_codes, kind="stable")
        moments, n = design.check_outcome_varies(), design.row_count
        cholesky = PivotedCholesky.from_cross_products(
            moments.cross_products, design.get_indices(design.term_columns)
        )
        centered = design.to_array()[row_order] - moments.mean
        x = centered[:, cholesky.columns] @ cholesky.inverse_factor
        residuals = centered[:, OUTCOME] - x @ (x.T @ centered[:, OUTCOME])
        variance = float(residuals @ residuals) / n
        if variance * n <= COLLINEARITY_TOLERANCE * moments.sum_of_squares[OUTCOME]:
            raise DataError(f"The predictors fit {outcome!r} exactly, so it has no break to find.")
        values = np.column_stack([np.ones(n), x * np.sqrt(n), residuals / np.sqrt(variance)])
        if n * values.shape[1] ** 2 > MAX_PREFIX_SUM_CELLS:
            raise LimitError(
                f"A search for breaks in {n:,} rows and {cholesky.rank + 1} coefficients exceeds "
                "the memory limit. Use fewer predictors, or average the rows by period."
            )
        sorted_codes = period_codes[row_order]
        periods = period_labels[sorted_codes].rename(order)
        is_boundary = np.diff(sorted_codes, prepend=-1, append=-1) != 0
        return cls(design, values, variance, row_order, periods, is_boundary)

    @property
    def n(self) -> int:
        return len(self.values)

    @property
    def k(self) -> int:
        """The number of coefficients in each segment."""
        return self.values.shape[1] - 1

    @property
    def zero_threshold(self) -> float:
        """The rounding error of a sum of squares from `prefix_sums`."""
        return 1e-12 * self.n

    @cached_property
    def prefix_sums(self) -> np.ndarray:
        """The cross-products of the first 0, 1, ..., n rows, along the last axis."""
        columns = np.vstack([np.zeros(self.k + 1), self.values]).T
        return np.cumsum(columns[:, None] * columns, axis=2)

    def get_period_before(self, position: int) -> Hashable:
        return self.periods[position - 1 : position].tolist()[0]

    def resolve_trim(self, trim: float) -> int:
        """Convert `trim`, a fraction or a number of rows, to the minimum segment length."""
        if isinstance(trim, int | np.integer) and trim >= 1:
            check_integer("trim", trim, 1, self.n // 2)
            min_length = int(trim)
        else:
            check_fraction("trim", trim, 0.5)
            min_length = int(trim * self.n + 1e-9)
        if min_length <= self.k:
            raise OptionError(
                f"trim={trim} allows segments of {min_length} rows, too few for {self.k} "
                "coefficients. Raise trim=, or use fewer predictors."
            )
        return min_length

    def resolve_max_breaks(self, min_length: int, max_breaks: int | None) -> int:
        if max_breaks is None:
            max_breaks = DEFAULT_MAX_BREAKS
        check_integer("max_breaks", max_breaks, 0)
        return min(self.n // min_length - 1, max_breaks)

    def get_candidate_positions(self, min_length: int) -> np.ndarray:
        offsets = np.flatnonzero(self.is_period_boundary[min_length : self.n - min_length + 1])
        if not len(offsets):
            raise DataError(
                f"No boundary between periods has {min_length:,} rows on each side. Lower trim=."
            )
        return offsets + min_length

    def check_partition_cost(self, position_count: int) -> None:
        if position_count**2 * ((self.k + 1) ** 3 + 30) > MAX_PARTITION_OPERATIONS:
            raise LimitError(
                f"A search over every pair of {position_count:,} break positions exceeds the "
                "limit. Use fewer predictors, coarser periods in order=, or sup_wald_test."
            )

    def compute_cross_products(self, starts: ArrayLike, ends: ArrayLike) -> np.ndarray:
        """Compute the cross-products of each segment, along the last axis."""
        sums = self.prefix_sums
        return sums.take(np.atleast_1d(ends), 2) - sums.take(np.atleast_1d(starts), 2)

    def compute_rss(self, starts: ArrayLike, ends: ArrayLike) -> np.ndarray:
        """Compute the RSS of each segment's own fit, in units of `residual_variance`."""
        return compute_pivots(self.compute_cross_products(starts, ends), self.zero_threshold)[-1]


def compute_pivots(cross_products: np.ndarray, threshold: float) -> list[np.ndarray]:
    """Return the pivots of Gaussian elimination on a stack of matrices, which is overwritten.

    A column whose pivot is below `threshold` is skipped. The last pivot is the RSS.
    """
    pivots = []
    for j in range(len(cross_products) - 1):
        pivot = cross_products[j, j]
        pivots.append(pivot)
        ratios = cross_products[j, j + 1 :] / np.where(pivot > threshold, pivot, np.inf)
        for i in range(j + 1, len(cross_products)):
            cross_products[i, i:] -= ratios[i - j - 1] * cross_products[j, i:]
    return [*pivots, np.maximum(cross_products[-1, -1], threshold)]


def accumulate_partition_costs(
    positions: np.ndarray,
    min_length: int,
    max_breaks: int,
    compute_cost: SegmentCost,
    reduce_costs: Callable[[np.ndarray], np.ndarray],
    progress: bool,
) -> np.ndarray:
    """Reduce the costs of all partitions by dynamic programming.

    `positions` runs from 0 through the candidate positions to the row count. Entry (m, j) of the
    result is `reduce_costs`, over its last axis, of the partitions of the first `positions[j]` rows
    with m breaks.
    """
    table = np.full((max_breaks + 1, len(positions)), np.inf)
    table[0, 1:] = compute_cost(positions[:1], positions[1:])
    if max_breaks == 0:
        return table
    start_counts = np.searchsorted(positions, positions - min_length, side="right")
    end_indices = np.flatnonzero(start_counts > 1)
    if max_breaks == 1:
        # A second segment can only end at the last row.
        end_indices = end_indices[-1:]
    for end in create_progress_bar(end_indices, label="Segments", show=progress):
        starts = slice(1, start_counts[end])
        last_costs = compute_cost(positions[starts], positions[end : end + 1])
        table[1:, end] = reduce_costs(table[:-1, starts] + last_costs)
    return table
