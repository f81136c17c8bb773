"""Information criteria of the best fit with each number of breaks or knots."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from dagselect.prediction.criteria import CRITERION_LABELS, aic, bic, format_criterion
from dagselect.rendering.blocks import Severity, Table
from dagselect.utils.formatting import format_number

COUNT_CRITERIA = ("bic", "aic")


def add_criteria(
    models: pd.DataFrame, rss: np.ndarray, n: int, parameter_counts: np.ndarray
) -> pd.DataFrame:
    return models.assign(
        rss=rss, aic=aic(rss, n, parameter_counts), bic=bic(rss, n, parameter_counts)
    )


def build_count_table(
    models: pd.DataFrame,
    criterion: str | None,
    selected_count: int,
    headers: tuple[str, str],
    locations: Iterable[str],
) -> Table:
    """Tabulate `models`. `headers` are those of the count and location columns."""
    criterion = criterion or "bic"
    rows = zip(models[["rss", criterion]].itertuples(), locations, strict=True)
    cells = [
        [str(count), format_number(rss, digits=4), format_criterion(criterion, score), location]
        for (count, rss, score), location in rows
    ]
    severities: list[Severity] = [
        "good" if count == selected_count else "plain" for count in models.index
    ]
    header = [headers[0], "RSS", CRITERION_LABELS[criterion], headers[1]]
    return Table(header, cells, "rrrw", severities)
