"""The exact posterior distribution of the number and positions of breaks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import gammaln, softmax

from dagselect.data.sample_summary import FittedResult, SampleSummary
from dagselect.data.sources import Data
from dagselect.errors import OptionError
from dagselect.prediction.plots import configure_time_axis
from dagselect.prediction.structural_breaks.time_series import (
    SegmentCost,
    TimeSeriesRegression,
    accumulate_partition_costs,
    compute_pivots,
)
from dagselect.rendering.blocks import Block, Heading, Paragraph, Table
from dagselect.utils.formatting import format_count, format_list
from dagselect.utils.names import Names
lazy from dagselect.rendering.plots import Plot, create_figure

# Degrees of freedom of the inverse-gamma prior on each segment's variance.
PRIOR_DF = 2


@dataclass(frozen=True, repr=False, eq=False)
class BreakPosterior(FittedResult):
    """Posterior probabilities of structural breaks.

    Attributes
    ----------
    number : Series
        The probability of each number of breaks.
    place : Series
        The probability of a break after each period.
    spread : float
        The prior scale of the coefficients.

    Examples
    --------
    >>> y = np.repeat([0.0, 4.0], 40) + np.sin(np.arange(80) ** 2)
    >>> print(break_posterior({"y": y}, outcome="y").place.idxmax())
    40
    """

    outcome: str
    number: pd.Series
    place: pd.Series
    spread: float
    min_segment_length: int
    rows: SampleSummary

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the probability of a break after each period.

        Returns
        -------
        DataFrame
            One row per candidate period.
        """
        return self.place.to_frame()

    def plot(self) -> Plot:
        """Plot the probabilities of each number of breaks, and of each position.

        Returns
        -------
        Plot
            A matplotlib figure.
        """
        plot, (left, right) = create_figure(width=9, height=3.4, ncols=2, width_ratios=[1, 2.5])
        left.bar(self.number.index, self.number)
        left.set(xlabel="Number of breaks", ylabel="Probability", xticks=self.number.index)
        periods = configure_time_axis(right, self.place.index)
        right.vlines(periods, 0, self.place.to_numpy(), linewidth=2)
        right.set(ylabel="Probability of a break after here", ylim=(0, None))
        return plot

    def to_blocks(self) -> list[Block]:
        mode = format_count(int(self.number.idxmax()), "break")
        unit = self.place.index.name or "row"
        periods = format_list(f"{period} ({p:.2f})" for period, p in self.place.nlargest(3).items())
        cells = [[str(count), f"{probability:.3f}"] for count, probability in self.number.items()]
        note = f"Each segment has at least {self.min_segment_length:,} rows. {self.rows}"
        return [
            Heading(f"The posterior of breaks in {self.outcome}"),
            Paragraph(f"Most probable: {mode}. Most probable positions: after {unit} {periods}."),
            Table(["Breaks", "Probability"], cells, "rr"),
            Paragraph(note, "note"),
        ]


def break_posterior(
    data: Data,
    *,
    outcome: str,
    predictors: Names | None = None,
    order: str | None = None,
    max_breaks: int | None = 5,
    trim: float = 0.15,
    spread: float | None = None,
    categorical: Names | None = None,
    progress: bool = True,
) -> BreakPosterior:
    """Compute the posterior distribution of breaks by summing over every partition.

    Each segment has its own coefficients and error variance. The prior is uniform over the number
    of breaks, and over the partitions with each number.

    Parameters
    ----------
    data : DataFrame, mapping or path
        The data. Rows with a missing value in a column that is used are dropped.
    outcome : str
        The outcome column, or an expression such as ``"log(wage)"``.
    predictors : str or list of str, optional
        Columns or formula terms. With none, only the mean can change.
    order : str, optional
        Column of periods. By default each row is a period, in the order of the data.
    max_breaks : int or None, default 5
        Maximum number of breaks. None means 10.
    trim : float or int, default 0.15
        Minimum segment length: a fraction of the rows, or a number of rows.
    spread : float, optional
        Prior standard deviation of a segment's standardised coefficients about the full-sample
        ones, in error standard deviations. The default is the ratio of the full-sample residual
        standard deviation to its first-difference estimate, and at least 1.
    categorical : str or list of str, optional
        Numeric columns to treat as categorical.
    progress : bool, default True
        Show a progress bar if the computation is slow.

    Returns
    -------
    BreakPosterior
        The probabilities of each number of breaks and of each position.

    Examples
    --------
    >>> y = np.repeat([0.0, 4.0], 40) + np.sin(np.arange(80) ** 2)
    >>> print(break_posterior({"y": y}, outcome="y").number.idxmax())
    1
    """
    if spread is not None and not 0 < spread < np.inf:
        raise OptionError(f"spread={spread!r} cannot be used. Give a positive number.")
    series = TimeSeriesRegression.from_data(data, outcome, predictors, order, categorical)
    n, min_length = series.n, series.resolve_trim(trim)
    positions = np.array([0, *series.get_candidate_positions(min_length), n])
    series.check_partition_cost(2 * len(positions))
    break_limit = series.resolve_max_breaks(min_length, max_breaks)
    noise_variance = max(np.mean(np.diff(series.values[:, -1]) ** 2) / 2, 1e-8)
    spread = spread or max(noise_variance**-0.5, 1.0)
    cost = _create_marginal_cost(series, noise_variance, spread)

    def sum_partitions(positions: np.ndarray, cost: SegmentCost) -> np.ndarray:
        return -accumulate_partition_costs(
            positions, min_length, break_limit, cost, _marginalize_costs, progress
        )

    # All three tables are on the log scale.
    forward = sum_partitions(positions, cost)
    backward = sum_partitions(n - positions[::-1], lambda starts, ends: cost(n - ends, n - starts))
    backward = backward[:, ::-1]
    partition_counts = sum_partitions(positions, lambda starts, ends: 0.0 * (ends - starts))[:, -1]

    counts = np.flatnonzero(np.isfinite(partition_counts))
    by_count = softmax(forward[counts, -1] - partition_counts[counts])
    by_position = np.zeros(len(positions))
    for count, probability in zip(counts[1:], by_count[1:], strict=True):
        conditional = np.exp(forward[:count] + backward[count - 1 :: -1] - forward[count, -1])
        by_position += probability * conditional.sum(axis=0)
    return BreakPosterior(
        outcome=series.design.outcome,
        number=pd.Series(by_count, pd.Index(counts, name="breaks"), name="probability"),
        place=pd.Series(by_position[1:-1], series.periods[positions[1:-1] - 1], name="probability"),
        spread=float(spread),
        min_segment_length=min_length,
        rows=series.design.dataset.summary,
    )


def _create_marginal_cost(
    series: TimeSeriesRegression, noise_variance: float, prior_scale: float
) -> SegmentCost:
    """Return the negative log marginal likelihood under a normal-inverse-gamma prior."""
    shape, scale = PRIOR_DF / 2, PRIOR_DF * noise_variance / 2
    constant = gammaln(shape) - shape * np.log(scale) + series.k * np.log(prior_scale)
    shape_by_length = shape + np.arange(series.n + 1) / 2
    constant_by_length = constant - gammaln(shape_by_length)
    diagonal = np.arange(series.k)

    def compute_cost(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        cross_products = series.compute_cross_products(starts, ends)
        cross_products[diagonal, diagonal] += prior_scale**-2
        *precisions, rss = compute_pivots(cross_products, 0.0)
        misfit = shape_by_length[ends - starts] * np.log(scale + rss / 2)
        return constant_by_length[ends - starts] + np.log(precisions).sum(axis=0) / 2 + misfit

    return compute_cost


def _marginalize_costs(costs: np.ndarray) -> np.ndarray:
    """Compute -logsumexp(-costs) for each row, with less overhead per call than SciPy."""
    minimum = np.minimum(costs.min(axis=1), 1e300)
    with np.errstate(divide="ignore"):
        return minimum - np.log(np.exp(minimum[:, None] - costs).sum(axis=1))
