"""The performance of estimators over many simulated samples."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy from scipy.stats import gaussian_kde

from dagselect.rendering.blocks import Block, Paragraph, Table
from dagselect.rendering.result import Result
from dagselect.study.simulation.bias import build_model_notes
from dagselect.utils.formatting import format_count, format_number
lazy from dagselect.rendering.plots import Plot, create_figure, escape_label

STATISTIC_NAMES = ("coef", "se", "ci_low", "ci_high")

_DENSITY_GRID_SIZE = 300
_MAX_LEGEND_CHARACTERS = 90
_LEGEND_HANDLE_CHARACTERS = 8


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MonteCarlo(Result):
    """The estimates of each estimator on each simulated sample. `monte_carlo` returns it.

    Attributes
    ----------
    labels : tuple of str
        The estimators' labels.
    statistics : numpy.ndarray
        For each draw and estimator: the coefficient, standard error and 95% interval.
    truth : float
        The true effect.
    n : int
        The number of rows in each sample.
    failures : mapping
        The first error message of each estimator that failed on some sample.
    drawn : int
        The number of coefficients that were drawn at random.
    selected : tuple of str
        The selection nodes. The true effect is that among the selected units.

    Examples
    --------
    >>> from dagselect import examples, monte_carlo
    >>> monte_carlo(examples.fork(), draws=20).estimates.shape
    (20, 2)
    """

    labels: tuple[str, ...]
    statistics: np.ndarray
    truth: float
    n: int
    failures: Mapping[str, str]
    drawn: int
    selected: tuple[str, ...] = ()

    @property
    def estimates(self) -> pd.DataFrame:
        """The coefficients, with one row per draw and one column per estimator."""
        return self._get_statistic("coef")

    def to_frame(self) -> pd.DataFrame:
        """Summarize the performance of each estimator.

        Returns
        -------
        pandas.DataFrame
            One row per estimator: `mean`, `bias`, its simulation error `bias_se`, `sd`, the mean
            reported `se`, `rmse`, `coverage`, and the number of `failed` samples.

        Examples
        --------
        >>> from dagselect import examples, monte_carlo
        >>> monte_carlo(examples.fork(), draws=20).to_frame()["failed"].tolist()
        [0, 0]
        """
        coef, se, low, high = map(self._get_statistic, STATISTIC_NAMES)
        is_covered = ((low <= self.truth) & (self.truth <= high)).astype(float)
        return pd.DataFrame(
            {
                "mean": coef.mean(),
                "bias": coef.mean() - self.truth,
                "bias_se": coef.sem(),
                "sd": coef.std(),
                "se": se.mean(),
                "rmse": ((coef - self.truth) ** 2).mean() ** 0.5,
                "coverage": is_covered.where(low.notna()).mean(),
                "failed": coef.isna().sum(),
            }
        ).rename_axis("estimator")

    def plot(self) -> Plot:
        """Plot the sampling distribution of each estimator, and the true effect.

        Returns
        -------
        matplotlib.figure.Figure
            One kernel density per estimator.

        Examples
        --------
        >>> from dagselect import examples, monte_carlo
        >>> len(monte_carlo(examples.fork(), draws=20).plot().axes[0].lines)
        3
        """
        figure, axes = create_figure()
        lines = []
        for _, column in self.estimates.items():
            values = column[np.isfinite(column)].to_numpy()
            if len(values) > 1 and np.ptp(values) > 1e-9 * abs(values).max():
                grid, density = _estimate_density(values)
                (line,) = axes.plot(grid, density)
                axes.fill_between(grid, density, color=line.get_color(), alpha=0.15, linewidth=0)
            else:
                (line,) = axes.plot(values[:1], np.zeros(len(values[:1])), "^", clip_on=False)
            lines.append(line)
        lines.append(axes.axvline(self.truth, color="0.25", linestyle="--", linewidth=1))
        truth_label = "true effect among the selected" if self.selected else "true effect"
        labels = [*map(escape_label, self.labels), truth_label]
        legend_width = sum(len(label) + _LEGEND_HANDLE_CHARACTERS for label in labels)
        column_count = len(labels) if legend_width <= _MAX_LEGEND_CHARACTERS else 2
        figure.legend(
            lines, labels, loc="outside upper center", ncols=column_count, frameon=False, fontsize=9
        )
        axes.set_ylim(bottom=0)
        axes.set(xlabel=f"Estimate, in {self._describe_samples()}", ylabel="Density", yticks=[])
        return figure

    def to_blocks(self) -> list[Block]:
        frame = self.to_frame()
        rows = [
            [
                str(label),
                _format_with_error(row["bias"], row["bias_se"]),
                *(format_number(row[name]) for name in ("sd", "se", "rmse")),
                "" if math.isnan(row["coverage"]) else f"{row['coverage']:.1%}",
            ]
            for label, row in frame.iterrows()
        ]
        warnings = [
            f"{label} gave no estimate in {format_count(int(failure_count), 'sample')}, which its "
            f"row leaves out. {self.failures.get(str(label), '')}"
            for label, failure_count in frame["failed"].items()
            if failure_count
        ]
        truth = format_number(self.truth, signed=True)
        return [
            Paragraph(f"The true effect is {truth}. In {self._describe_samples()}:"),
            Table(["", "bias", "sd", "mean se", "RMSE", "95% coverage"], rows),
            Paragraph("± is the standard error of the simulated bias.", "note"),
            *(Paragraph(text.strip(), "warning") for text in warnings),
            *build_model_notes(self.drawn, self.selected),
        ]

    def _get_statistic(self, name: str) -> pd.DataFrame:
        values = self.statistics[:, :, STATISTIC_NAMES.index(name)]
        return pd.DataFrame(values, columns=list(self.labels), copy=True)

    def _describe_samples(self) -> str:
        return f"{format_count(len(self.statistics), 'sample')} of {format_count(self.n, 'row')}"


def _estimate_density(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid that covers `values`, and their kernel density on it."""
    kernel = gaussian_kde(values)
    margin = 2 * math.sqrt(kernel.covariance[0, 0])
    grid = np.linspace(values.min() - margin, values.max() + margin, _DENSITY_GRID_SIZE)
    return grid, kernel(grid)


def _format_with_error(value: float, standard_error: float) -> str:
    """Round both numbers to the first significant digit of `standard_error`."""
    if not standard_error > 1e-9:
        return format_number(value, digits=2, signed=True)
    decimals = max(-math.floor(math.log10(standard_error)), 0)
    return f"{value:+z,.{decimals}f} ± {standard_error:,.{decimals}f}"
