"""The layout of a delimited file: the encoding, delimiter and header that yield the most names."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

lazy import chardet

from dagselect.data.readers.base import ReadOptions
from dagselect.data.readers.header import (
    MAX_SEARCHED_ROWS,
    count_subheader_rows,
    find_header_row,
    fold_name,
)
from dagselect.data.readers.text_columns import infer_decimal_marks
from dagselect.errors import DataError

DELIMITERS = ",;\t| "
ENCODINGS = [
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "cp1252",
    "cp1250",
    "iso8859-2",
    "cp1251",
    "cp932",
    "gb18030",
]
MAX_SAMPLE_CHARACTERS = 2**16
MAX_LINE_CHARACTERS = 2**23

type NumberedRows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class TextLayout:
    """How to parse a delimited file. `sample` holds the first rows of data.

    In a padded file, spaces that are not part of a value precede the cells.
    """

    encoding: str
    delimiter: str
    header: list[str]
    variable_labels: list[str]
    header_line_count: int
    sample: list[list[str]]
    column_count: int
    decimal_mark: str | None
    is_padded: bool


def detect_layout(path: Path, requested: Collection[str], options: ReadOptions) -> TextLayout:
    """Detect the layout of the file at `path` from its first lines."""
    encoding = options.encoding or _detect_encoding(path, requested)
    with path.open(encoding=encoding, newline="") as stream:
        for _ in islice(stream, leading_count := _count_leading_rows(options)):
            pass
        text = stream.read(MAX_SAMPLE_CHARACTERS) + stream.readline(MAX_LINE_CHARACTERS)
    if "\0" in text or not text.strip():
        problem = "is not text" if text.strip() else "is empty"
        raise DataError(f"{path.name} {problem}. Save the data as CSV, with a header row.")
    _check_alphabet(path, text, requested, encoding)
    lines = [
        "\n" if number in options.skipped_rows else line
        for number, line in enumerate(io.StringIO(text, newline=""), start=leading_count + 1)
    ]
    delimiter, rows = _detect_delimiter(lines, requested)
    if not rows:
        raise DataError(f"{path.name} has no header row. Save the data as CSV, with one.")
    header, *body = (row for _, row in rows)
    subheader_count = count_subheader_rows(body)
    header_line_count = rows[subheader_count][0]
    sample = [row for row in body[subheader_count:] if any(map(str.strip, row))]
    widths = Counter(map(len, sample))
    if _has_row_names(header, sample, delimiter, "".join(lines[header_line_count:][:1])):
        header = ["", *header]
    return TextLayout(
        encoding=encoding,
        delimiter=delimiter,
        header=header,
        variable_labels=body[0] if subheader_count else [],
        header_line_count=leading_count + header_line_count,
        sample=sample,
        column_count=widths.most_common(1)[0][0] if widths else len(header),
        decimal_mark=options.decimal or _infer_decimal_mark(sample, delimiter),
        is_padded=delimiter == " " or f'{delimiter} "' in text,
    )


def _count_leading_rows(options: ReadOptions) -> int:
    return options.skip_rows if isinstance(options.skip_rows, int) else 0


def _detect_encoding(path: Path, requested: Collection[str]) -> str:
    """Return the most probable of the encodings under which the most `requested` names appear."""
    with path.open("rb") as stream:
        blocks = iter(lambda: stream.read(MAX_SAMPLE_CHARACTERS) + stream.readline(), b"")
        sample = next((block for block in blocks if not block.isascii()), b"")
    if not sample:
        return "utf-8"
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=ENCODINGS)

    def count_names(encoding: str) -> int:
        text = fold_name(sample.decode(encoding, errors="replace"))
        return sum(fold_name(name) in text for name in requested if not name.isascii())

    return max((guess["encoding"] or "utf-8" for guess in guesses), key=count_names)


def _check_alphabet(path: Path, text: str, requested: Collection[str], encoding: str) -> None:
    """Raise `DataError` if a requested name is absent because of a wrong legacy encoding."""
    if encoding.lower().startswith("utf") or text.isascii():
        return
    characters = set(fold_name(text))
    for name in requested:
        if not characters.issuperset(char for char in fold_name(name) if not char.isascii()):
            raise DataError(
                f"{path.name} has no column {name!r} when decoded as {encoding}. If that encoding "
                "is wrong, name the right one, as in DataFile(path, encoding='euc-kr')."
            )


def _detect_delimiter(lines: Sequence[str], requested: Collection[str]) -> tuple[str, NumberedRows]:
    """Return the delimiter that yields the best header, and the rows from that header on."""
    first_lines = "".join(lines[:5])
    scores, rows_by_delimiter = {}, {}
    for delimiter in sorted(DELIMITERS, key=lambda char: (char == " ", -first_lines.count(char))):
        rows = _split_rows(lines, delimiter)
        match = find_header_row([row for _, row in rows], requested)
        rows_by_delimiter[delimiter] = rows[match.row_index :]
        # Titles and names contain spaces too, so a space wins only by yielding more names.
        is_plausible = match.cell_count > 1 and delimiter != " "
        scores[delimiter] = match.name_count, is_plausible, match.cell_count
        if match.name_count == len(requested) > 1:
            break
    delimiter = max(scores, key=scores.__getitem__)
    return delimiter, rows_by_delimiter[delimiter]


def _split_rows(lines: Sequence[str], delimiter: str) -> NumberedRows:
    """Split the first rows, each paired with the number of its last line."""
    if delimiter == " ":
        lines = [line.strip() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):
        for row in islice(reader, MAX_SEARCHED_ROWS):
            rows.append((reader.line_num, row))
    return rows


def _has_row_names(
    header: Sequence[str], sample: Sequence[Sequence[str]], delimiter: str, first_line: str
) -> bool:
    """Return whether rows start with a name that has no header cell, as R's write.table saves."""
    if not sample or any(len(row) != len(header) + 1 for row in sample):
        return False
    is_r_style = first_line.startswith('"') or delimiter in " \t"
    is_unique = len({row[0] for row in sample}) == len(sample)
    return is_r_style and is_unique and any(row[-1].strip() for row in sample)


def _infer_decimal_mark(sample: Sequence[Sequence[str]], delimiter: str) -> str | None:
    """Return the decimal mark for ambiguous cells such as 1.250, or None if it is unknown."""
    cells = list(chain.from_iterable(sample))
    if delimiter != ";" and "," not in "".join(cells):
        return "."
    implied_marks = infer_decimal_marks(cells)
    if delimiter == ";":
        return min(implied_marks) if len(implied_marks) == 1 else None
    has_commas = any(re.fullmatch(r"\s*-?\d+,\d+\s*", cell) for cell in cells)
    return "." if implied_marks == {"."} or not has_commas else None
