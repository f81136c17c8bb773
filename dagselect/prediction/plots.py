"""Plot elements shared by the prediction results."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import MaxNLocator

from dagselect.rendering.palette import BLUE, GRAY
lazy from dagselect.rendering.plots import escape_label

MAX_MARKED_POINTS = 40


def plot_error_curves(
    axes: Axes,
    x: ArrayLike,
    training_mse: ArrayLike,
    validation_mse: ArrayLike,
    standard_errors: ArrayLike,
) -> None:
    """Plot the training error, and the validation error with a band of one standard error."""
    training, validation = np.asarray(training_mse), np.asarray(validation_mse)
    marker = "o" if len(training) <= MAX_MARKED_POINTS else None
    axes.plot(x, training, color=GRAY, label="Training", marker=marker, markersize=4)
    axes.plot(x, validation, color=BLUE, label="Validation", marker=marker, markersize=4)
    margin = np.asarray(standard_errors)
    axes.fill_between(
        x, validation - margin, validation + margin, color=BLUE, alpha=0.15, linewidth=0
    )
    axes.set_ylabel("Mean squared error")
    axes.legend(frameon=False)
    # Clip the axis, so that one overfitted model does not compress the region of the minimum.
    lower, upper = training.min(), 3 * max(training.max(), np.nanmin(validation))
    if np.nanmax(validation) > upper:
        axes.set_ylim(lower - 0.05 * (upper - lower), upper)


def configure_time_axis(axes: Axes, periods: pd.Index) -> pd.Index | list[str]:
    """Label the x axis after `periods`, and return them as matplotlib coordinates."""
    axes.set_xlabel(escape_label(str(periods.name or "Row")))
    if periods.inferred_type == "string":
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        return [escape_label(period) for period in periods]
    return periods
