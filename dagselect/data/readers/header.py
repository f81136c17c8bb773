"""Detection of the header row, and matching of variable names to its cells."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from dagselect.errors import DataError
from dagselect.utils.formatting import format_list

MAX_SEARCHED_ROWS = 100
MAX_SUBHEADER_ROWS = 2
MIN_WIDTH_FRACTION = 0.6
_NUMBER = re.compile(r"[-+−(]?[\d.,]*\d(?:e[-+]?\d+)?\)?", re.IGNORECASE)


class Header:
    """The column names of a file, in order.

    >>> Header("a.csv", ["id", " Wage "]).locate_columns(["wage", "age"])
    {'wage': 1}
    """

    def __init__(self, file_name: str, cells: Sequence[str]) -> None:
        self.file_name = file_name
        self.cells = [_normalize_name(cell) for cell in cells]
        self._positions_by_casefold = defaultdict(list)
        for position, cell in enumerate(self.cells):
            if cell:
                self._positions_by_casefold[cell.casefold()].append(position)

    def locate_columns(self, names: Collection[str]) -> dict[str, int]:
        """Return the position of each name that is present, preferring an exact match."""
        exact_names = set(map(_normalize_name, names))
        names_by_position: dict[int, str] = {}
        for name in names:
            candidates = self._positions_by_casefold.get(fold_name(name), [])
            matches = [index for index in candidates if self.cells[index] == _normalize_name(name)]
            if not matches:
                matches = [index for index in candidates if self.cells[index] not in exact_names]
            if len(matches) > 1:
                columns = format_list(f"{index + 1} ({self.cells[index]!r})" for index in matches)
                raise DataError(
                    f"{self.file_name} has more than one column for {name!r}: columns {columns}. "
                    "Rename or delete all but one."
                )
            if matches and names_by_position.setdefault(matches[0], name) != name:
                raise DataError(
                    f"The column {self.cells[matches[0]]!r} of {self.file_name} could be "
                    f"{names_by_position[matches[0]]!r} or {name!r}. Spell it exactly as one."
                )
        return {name: position for position, name in names_by_position.items()}

    def respell_cells(self, positions: Mapping[str, int]) -> list[str]:
        """Return every cell, with those at `positions` in the caller's spelling."""
        spellings = {position: name for name, position in positions.items()}
        return [spellings.get(position, cell) for position, cell in enumerate(self.cells)]

    def get_names(self, positions: Mapping[str, int]) -> list[str]:
        """Return the non-empty cells, with those at `positions` in the caller's spelling."""
        return [name for name in self.respell_cells(positions) if name]


class HeaderMatch(NamedTuple):
    """A candidate header row: how many requested names and non-empty cells it has."""

    name_count: int
    cell_count: int
    row_index: int


def find_header_row(rows: Sequence[Sequence[str]], requested: Collection[str]) -> HeaderMatch:
    """Find the row with the most `requested` names, or else the first row of nearly full width.

    >>> find_header_row([["Wages"], [], ["id", "wage"], ["1", "9.5"]], ["wage"])
    HeaderMatch(name_count=1, cell_count=2, row_index=2)
    """
    names = set(map(fold_name, requested))
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows[:MAX_SEARCHED_ROWS]]
    min_width = MIN_WIDTH_FRACTION * max(widths, default=0)
    best_score, best_index = (0, False), 0
    for index, width in enumerate(widths):
        score = len(names.intersection(map(fold_name, rows[index]))), width > min_width
        if score > best_score:
            best_score, best_index = score, index
        if best_score == (len(names), True):
            break
    return HeaderMatch(best_score[0], widths[best_index] if widths else 0, best_index)


def count_subheader_rows(rows: Sequence[Sequence[str]]) -> int:
    """Count the rows below the header that describe the columns, as in a survey export.

    Such a row has a description, or nothing, in every column that is numeric further down.

    >>> count_subheader_rows([["Your age?", "Your wage?"], *[["30", "9.5"]] * 3])
    1
    """
    body = rows[MAX_SUBHEADER_ROWS:]
    numeric_positions = []
    for position in range(max(map(len, body), default=0)):
        cells = [cell for row in body if position < len(row) and (cell := row[position].strip())]
        if sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells) / 2:
            numeric_positions.append(position)
    for index, row in enumerate(rows[:MAX_SUBHEADER_ROWS]):
        cells = [row[position].strip() for position in numeric_positions if position < len(row)]
        descriptions = set(filter(None, cells))
        # One repeated word, such as NA or "refused", is an observation with missing values.
        if len(descriptions) < 2 or not all(map(_is_description, descriptions)):
            return index
    return min(MAX_SUBHEADER_ROWS, len(rows))


def _is_description(cell: str) -> bool:
    return sum(map(str.isalpha, cell)) >= sum(map(str.isdigit, cell)) or cell.startswith("{")


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def fold_name(name: str) -> str:
    """Normalize `name` for comparison regardless of letter case and whitespace."""
    return _normalize_name(name).casefold()
