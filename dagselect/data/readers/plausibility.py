"""Detection of numbers that are not observations: summary rows and missing-value codes."""

import re
from itertools import product

import numpy as np
import pandas as pd

from dagselect.data.provenance import Provenance
from dagselect.errors import DataError

MIN_OBSERVATION_COUNT = 9
MAX_SUMMARY_ROWS = 6
MIN_DISTINCT_VALUES = 10
_MISSING_CODE = re.compile(r"-?(?:9+[6-9]?|8{2,}|7{2,}|9{2,}\.9+|9{3,}0)|-[178]")


def check_summary_rows(frame: pd.DataFrame, provenance: Provenance) -> None:
    """Raise `DataError` if a row at either end summarizes every numeric column of the others."""
    columns = [
        column.to_numpy(dtype=float, na_value=np.nan)
        for _, column in frame.items()
        if column.dtype.kind in "fi"
    ]
    edge_count = min(MAX_SUMMARY_ROWS, (len(frame) - MIN_OBSERVATION_COUNT + 1) // 2)
    if len(columns) < 2 or edge_count < 1:
        return
    summaries = [_EdgeStatistics(values, edge_count) for values in columns]
    for head_count, tail_count in product(range(edge_count + 1), repeat=2):
        statistics = [summary.compute_statistics(head_count, tail_count) for summary in summaries]
        # Other summary rows may lie beyond the one that matches.
        for row in (*range(head_count), *range(-tail_count, 0)):
            matches = [
                (values, _match_statistic(values[row], candidates))
                for values, candidates in zip(columns, statistics, strict=True)
                if np.isfinite(values[row])
            ]
            if len(matches) < 2 or not all(name for _, name in matches):
                continue
            for values, name in matches:
                if values[row] not in values[head_count : len(values) - tail_count]:
                    raise DataError(
                        f"{provenance.row_unit} {frame.index[row]} of {provenance.file_name} holds "
                        f"the {name} of each column, so it is not an observation. Delete it and "
                        "any other summary row, or list them all: "
                        f"DataFile(path, skip_rows=[{frame.index[row]}])."
                    )


class _EdgeStatistics:
    """Statistics of a column without some of its first and last `edge_count` rows."""

    def __init__(self, values: np.ndarray, edge_count: int) -> None:
        self.head = values[:edge_count]
        self.tail = values[-edge_count:]
        self.interior_sums = _sum_powers(values[edge_count:-edge_count])

    def compute_statistics(self, head_count: int, tail_count: int) -> dict[str, float]:
        edges = np.concatenate([self.head[head_count:], self.tail[: len(self.tail) - tail_count]])
        count, total, squares = (self.interior_sums + _sum_powers(edges)).tolist()
        if count < 2:
            return {}
        deviations = max(squares - total * total / count, 0.0)
        return {
            "sum": total,
            "mean": total / count,
            "standard deviation": (deviations / (count - 1)) ** 0.5,
            "population standard deviation": (deviations / count) ** 0.5,
        }


def _sum_powers(values: np.ndarray) -> np.ndarray:
    finite = values[np.abs(values) < 1e100]
    return np.array([len(finite), finite.sum(), finite @ finite])


def _match_statistic(value: float, statistics: dict[str, float]) -> str | None:
    """Return the name of the statistic that equals `value`, allowing for rounding on display."""
    decimal_count = len(f"{value:.10f}".rstrip("0").partition(".")[2])
    rounding = 0.5 * 10.0**-decimal_count if decimal_count else 0.0
    # The cap keeps an observation from matching by chance in coarsely rounded data.
    rounding = min(rounding, 0.01 * statistics.get("standard deviation", 0.0))
    for name, statistic in statistics.items():
        if abs(statistic - value) <= 1e-9 + max(rounding, 1e-5 * abs(value)):
            return name
    return None


def find_missing_code(column: pd.Series) -> float | None:
    """Return an extreme value, such as -99 or 999, that is isolated from the rest of `column`."""
    if column.dtype.kind not in "fiu" or column.count() < MIN_OBSERVATION_COUNT:
        return None
    if not (is_missing_code(column.min()) or is_missing_code(column.max())):
        return None
    values = np.unique(column.dropna().to_numpy(dtype=float))
    start, stop = 0, len(values)
    while start < stop and values[start] < 0 and is_missing_code(values[start]):
        start += 1
    while start < stop and is_missing_code(values[stop - 1]):
        stop -= 1
    others = values[start:stop]
    if len(others) < 2:
        return None
    low, high = others[0], others[-1]
    if start > 0:
        code = values[0]
        is_only_negative = low >= 0 and (code < -1 or len(others) >= MIN_DISTINCT_VALUES)
        if is_only_negative or (code < -1 and low - code > (high - low) / 2 + 1):
            return float(code)
    code = values[-1]
    min_gap = max(high - low, 2) if code < 100 else (high - low) / 2
    return float(code) if stop < len(values) and code - high >= min_gap else None


def is_missing_code(value: float) -> bool:
    """Return whether `value` is a conventional code for a missing value, such as -99."""
    return bool(_MISSING_CODE.fullmatch(f"{value:.15g}"))
