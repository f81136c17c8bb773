"""The base class and options of the file readers."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import pandas as pd

from dagselect.data.provenance import PROVENANCE_KEY, Provenance
from dagselect.data.readers.header import Header
from dagselect.data.readers.plausibility import check_summary_rows, find_missing_code
from dagselect.errors import OptionError
from dagselect.utils.names import Names, normalize_names
from dagselect.utils.validation import check_choice, check_integer

type ColumnArrays = dict[str, Any]
"""A NumPy, pandas or Arrow array for each column name."""


@dataclass(frozen=True)
class ReadOptions:
    """The normalized keyword arguments of `DataFile`."""

    sheet: str | None
    decimal: str | None
    numeric: tuple[str, ...]
    encoding: str | None
    na_values: tuple[Any, ...] | dict[str, tuple[Any, ...]]
    skip_rows: int | tuple[int, ...]

    @classmethod
    def from_arguments(
        cls,
        sheet: str | None,
        decimal: str | None,
        numeric: Names,
        encoding: str | None,
        na_values: object,
        skip_rows: int | Iterable[int] | None,
    ) -> Self:
        """Validate and normalize the arguments."""
        try:
            codecs.lookup(encoding or "utf-8")
        except LookupError:
            raise OptionError(
                f"encoding={encoding!r} is not known. Use a name such as 'utf-8' or 'cp1252'."
            ) from None
        for row in _to_tuple(skip_rows):
            check_integer("skip_rows", row, 0 if isinstance(skip_rows, Integral) else 1)
        return cls(
            sheet=sheet,
            decimal=decimal and check_choice("decimal", decimal, ".,"),
            numeric=normalize_names(numeric),
            encoding=encoding,
            na_values=(
                {str(name): _to_tuple(values) for name, values in na_values.items()}
                if isinstance(na_values, Mapping)
                else _to_tuple(na_values)
            ),
            skip_rows=int(skip_rows) if isinstance(skip_rows, Integral) else _to_tuple(skip_rows),
        )

    @property
    def skipped_rows(self) -> Collection[int]:
        """The file's row numbers, counted from 1, that `skip_rows` excludes."""
        rows = self.skip_rows
        return range(1, rows + 1) if isinstance(rows, int) else rows

    def get_na_values(self, name: str) -> tuple[Any, ...]:
        """Return the user's missing values for column `name`."""
        if isinstance(self.na_values, tuple):
            return self.na_values
        by_casefold = {key.casefold(): values for key, values in self.na_values.items()}
        return self.na_values.get(name, by_casefold.get(name.casefold(), ()))

    def get_numeric_na_values(self, name: str) -> list[float]:
        """Return those of the user's missing values for column `name` that are numbers."""
        values = pd.to_numeric(pd.Series(self.get_na_values(name)), errors="coerce")
        return values.dropna().tolist()


class Reader(ABC):
    """One open file. The `requested` variable names locate its header."""

    may_have_summary_rows = False
    variable_labels: Sequence[str | None] = ()

    def __init__(self, path: Path, requested: Collection[str], options: ReadOptions) -> None:
        self.path = path
        self.options = options
        self.provenance = Provenance(path.name)
        self.header = Header(path.name, self.find_header(requested))
        self._columns: dict[tuple[str, int], Any] = {}
        self._frames: dict[tuple[tuple[str, int], ...], pd.DataFrame] = {}

    @abstractmethod
    def find_header(self, requested: Collection[str]) -> Sequence[str]:
        """Return the cells of the header row."""

    @abstractmethod
    def read_columns(self, positions: Mapping[str, int]) -> tuple[pd.Index, ColumnArrays]:
        """Return the file's row numbers, the same on every call, and the columns at `positions`."""

    def read_frame(self, positions: Mapping[str, int]) -> pd.DataFrame:
        """Return the columns at `positions`, reading each from the file only once."""
        key = tuple(positions.items())
        if key not in self._frames:
            if unread := dict(item for item in key if item not in self._columns):
                self._load_columns(unread)
            columns = {name: self._columns[name, position] for name, position in key}
            self._frames[key] = pd.DataFrame(columns, self._index, copy=False)
            labels = dict(enumerate(self.variable_labels))
            for name, position in key:
                if label := labels.get(position):
                    self.provenance.variable_labels[name] = label
        # Copy-on-write protects the cached frame from edits to this one.
        frame = self._frames[key].copy(deep=False)
        frame.attrs[PROVENANCE_KEY] = self.provenance
        return frame

    def mask_na_values(self, name: str, column: pd.Series) -> pd.Series:
        """Replace the user's `na_values` in `column` by missing values."""
        if not (values := self.options.get_na_values(name)):
            return column
        return column.mask(column.isin([*values, *self.options.get_numeric_na_values(name)]))

    def _load_columns(self, positions: Mapping[str, int]) -> None:
        index, arrays = self.read_columns(positions)
        frame = pd.DataFrame(arrays, index, copy=False)
        if skipped_rows := self.options.skipped_rows:
            frame = frame[~index.isin(skipped_rows)]
        if self.may_have_summary_rows and len(frame.columns) > 1:
            check_summary_rows(frame, self.provenance)
        self._index = frame.index
        for name, position in positions.items():
            column = self.mask_na_values(name, frame[name])
            self._record_missing_code(name, column)
            self._columns[name, position] = column.array

    def _record_missing_code(self, name: str, column: pd.Series) -> None:
        if name in self.options.numeric or (code := find_missing_code(column)) is None:
            return
        location = self.provenance.describe_cell(name, column.eq(code).idxmax())
        self.provenance.column_errors.setdefault(
            name,
            f"{location} holds {code:.15g}, which is far outside the column's other values and may "
            f"be a missing-value code. If so, pass DataFile(path, na_values={code:.15g}). If it is "
            f"a measurement, pass DataFile(path, numeric={name!r}).",
        )


def _to_tuple(values: Any) -> tuple[Any, ...]:
    if values is None:
        return ()
    is_scalar = isinstance(values, str) or not isinstance(values, Iterable)
    return (values,) if is_scalar else tuple(values)
