"""The file that a frame was read from, for error messages that name a cell."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import pandas as pd

PROVENANCE_KEY = "dagselect"


@dataclass(eq=False)
class Provenance:
    """Metadata of a frame's source file, stored in `frame.attrs[PROVENANCE_KEY]`.

    `column_errors` holds, for each ambiguous column, the message to raise if the column is used.
    """

    file_name: str
    row_unit: str = "Row"
    column_letters: dict[str, str] = field(default_factory=dict)
    column_errors: dict[str, str] = field(default_factory=dict)
    variable_labels: dict[str, str] = field(default_factory=dict)

    def __deepcopy__(self, memo: object) -> Self:
        """Share the instance: pandas deep-copies `attrs` in every operation."""
        return self

    def describe_cell(self, name: str, row: object) -> str:
        """Describe the location of the cell in column `name` and file row `row`."""
        if letters := self.column_letters.get(name):
            return f"Cell {letters}{row} of {self.file_name} ({name!r})"
        return f"{self.row_unit} {row} of {self.file_name}, column {name!r},"


def get_provenance(data: pd.DataFrame | pd.Series) -> Provenance | None:
    """Return the provenance of `data`, or None if it was not read from a file."""
    return data.attrs.get(PROVENANCE_KEY)


def get_variable_labels(data: object, names: Iterable[str]) -> dict[str, str]:
    """Return the source file's label of each of `names` that has one, if `data` is a frame."""
    provenance = get_provenance(data) if isinstance(data, pd.DataFrame) else None
    labels = provenance.variable_labels if provenance else {}
    return {name: labels[name] for name in names if name in labels}


def describe_cell(name: str, column: pd.Series, position: int) -> str:
    """Describe a cell by its location in the source file, or else by its index label."""
    row = column.index[position]
    provenance = get_provenance(column)
    return provenance.describe_cell(name, row) if provenance else f"Row {row} of {name!r}"
