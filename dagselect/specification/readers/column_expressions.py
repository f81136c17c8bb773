"""Lags, statistics and conjunctions of symbolic columns, shared by the readers of R and Python."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce

from dagselect.formula.expressions import Call, Column, Expression, make_call
from dagselect.specification.lineage import make_opaque
from dagselect.specification.readers.frames import SymbolicColumn
from dagselect.specification.readers.graph_checks import LEAD_OPTIONS

ORDER_FUNCTIONS = (
    "row_number", "duplicated", "cumsum", "cumprod", "cummax", "cummin", "cummean", "cumcount",
    "seq_along", "rleid", "rowid", "first", "last", "nth", "head", "tail", "rev", "na.locf",
    "na.locf0", "na_locf", "nafill", "na.approx", "na.spline", "na_interpolation", "rollmean",
    "rollmeanr", "rollsum", "rollsumr", "rollapply", "rollapplyr", "frollmean", "frollsum",
    "consecutive_id", "cur_group_rows", "slide_dbl", "roll_mean", "roll_meanr", "roll_sum",
    "roll_sumr", "rollmax", "rollmedian", "frollapply", "na_kalman", "na_ma", "rle", "hpfilter",
    "ffill", "bfill", "interpolate", "rolling", "expanding", "ewm",
)  # fmt: skip
"""The functions of R and pandas whose result depends on the order of the rows."""


def make_lag(column: SymbolicColumn, offset: object = 1) -> SymbolicColumn:
    """Return the column's value `offset` rows earlier, which cannot be rebuilt."""
    options = () if isinstance(offset, int | float) and offset > 0 else LEAD_OPTIONS
    return SymbolicColumn(Call("lag", (column.expression, make_opaque([])), options), column.frame)


def make_group_statistic(function: str, column: SymbolicColumn, groups: Sequence[str]) -> Call:
    """Return a statistic of the column's observed values within `groups`."""
    return make_call(f"group_{function}", column.expression, *map(Column, groups))


def make_conjunction(conditions: Iterable[Expression]) -> Expression:
    """Combine at least one condition with `&`."""
    return reduce(partial(make_call, "&"), conditions)
