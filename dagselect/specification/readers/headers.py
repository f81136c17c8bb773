"""The column names of a data file, as the readers of R and pandas give them."""

import bz2
import csv
import gzip
import lzma
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

lazy import python_calamine

from dagselect.specification.package import MAX_FILE_BYTES, ScriptPackage
from dagselect.utils.files import decode_text
lazy from dagselect.data.readers.r_data import read_r_frames

MAX_HEADER_COLUMNS = 2_000
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
WORKBOOK_SUFFIXES = (".xlsx", ".xls")
R_SUFFIXES = (".rds", ".rda", ".rdata")
DELIMITERS = (",", ";", "\t", "|")

MAX_R_FILE_BYTES = 2_000_000
MAX_R_PACKAGE_BYTES = 3_000_000
"""The limits on R's files after decompression. Their names follow their values."""

_R_COLUMNS = "columns of R data frames by file"
_R_BYTE_COUNT = "bytes of R data files"
_HEAD_BYTES = 300_000
_SAMPLE_ROW_COUNT = 30

type NameRepair = Callable[[Sequence[str]], Sequence[str]]


class HeaderLayout(NamedTuple):
    """The options of a reader that locate the header, and how it repairs the names."""

    repair_names: NameRepair
    delimiter: str | None = ","
    """None if the reader detects it, and skips the lines before the table."""
    skipped_row_count: int = 0
    sheet: str | int = 0
    file_name: str | None = None
    """The file, if the data set's name also includes the sheet."""


def read_header(package: ScriptPackage, path: Path, layout: HeaderLayout) -> Sequence[str]:
    """Return the cells of the header row, or none if they cannot be determined."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        names = _read_workbook_header(path, layout)
    elif path.suffix.lower() in TEXT_SUFFIXES:
        names = _read_text_header(path, layout)
    elif path.suffix.lower() in R_SUFFIXES:
        return read_r_columns(package, path).get(path.stem, ())
    else:
        names = package.read_column_names(path)
    return [name.strip() for name in names] if 1 < len(names) <= MAX_HEADER_COLUMNS else []


def read_r_columns(package: ScriptPackage, path: Path) -> dict[str, tuple[str, ...]]:
    """Return the columns of each data frame in a file of `save` or `saveRDS`, if it is small.

    A frame whose names are repeated or too many has none.
    """
    cache = package.shared_state.setdefault(_R_COLUMNS, {})
    if path not in cache:
        cache[path], used = {}, package.shared_state.get(_R_BYTE_COUNT, 0)
        limit = min(MAX_R_FILE_BYTES, MAX_R_PACKAGE_BYTES - used)
        # rdata raises errors of many classes for a damaged file or an unsupported object.
        with suppress(Exception):
            if (size := _measure_content(path, limit)) <= limit:
                package.shared_state[_R_BYTE_COUNT] = used + size
                headers = {name: frame.names for name, frame in read_r_frames(path).items()}
                cache[path] = {
                    name: tuple(header) * (len(set(header)) == len(header) <= MAX_HEADER_COLUMNS)
                    for name, header in headers.items()
                }
    return cache[path]


def _measure_content(path: Path, limit: int) -> int:
    """Return the size of a file after decompression, or any larger number than `limit`."""
    if (size := path.stat().st_size) > limit:
        return size
    with path.open("rb") as file:
        openers = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
        open_compressed: Any = openers.get(file.read(2))
    if open_compressed is None:
        return size
    with open_compressed(path) as content:
        return len(content.read(limit + 1))


def read_sheet_names(path: Path) -> list[str]:
    """Return the names of a workbook's sheets, or none if it cannot be read."""
    with suppress(OSError, python_calamine.CalamineError):
        if path.stat().st_size <= MAX_FILE_BYTES:
            with python_calamine.CalamineWorkbook.from_path(path) as workbook:
                return workbook.sheet_names
    return []


def make_syntactic_name(name: str) -> str:
    """Convert a name as `make.names` does."""
    name = re.sub(r"[^\w.]", ".", name)
    return name if re.match(r"[^\W\d_]|\.(?!\d)", name) else f"X{name}"


def number_duplicates(names: Sequence[str]) -> list[str]:
    """Add `.1`, `.2` and so on to repeated names, as `make.unique` and pandas do."""
    counts: Counter[str] = Counter()
    results = []
    for name in names:
        results.append(f"{name}.{counts[name]}" if counts[name] else name)
        counts[name] += 1
    return results


def repair_base_names(names: Sequence[str]) -> list[str]:
    """Repair names as `read.csv` does."""
    return number_duplicates(list(map(make_syntactic_name, names)))


def repair_tidy_names(names: Sequence[str]) -> list[str]:
    """Add its position to each empty or repeated name, as readr and readxl do."""
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else f"{name}...{index + 1}"
        for index, name in enumerate(names)
    ]


def _read_text_header(path: Path, layout: HeaderLayout) -> list[str]:
    with suppress(OSError, csv.Error), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        lines = (head.rpartition(b"\n")[0] if len(head) == _HEAD_BYTES else head).splitlines()
        start = layout.skipped_row_count
        texts = decode_text(b"\n".join(lines[start : start + _SAMPLE_ROW_COUNT])).split("\n")
        tables = [
            list(filter(None, csv.reader(texts, delimiter=delimiter)))
            for delimiter in layout.delimiter or DELIMITERS
        ]
        if not tables[0] or b"\0" in head:
            return []
        rows = max(tables, key=lambda table: mode(map(len, table)))
        if layout.delimiter is None:
            column_count = mode(map(len, rows))
            return next(row for row in rows if len(row) == column_count)
        # A row that is longer than the header may have a row name, or unnamed columns.
        return rows[0] if len(rows[0]) == max(map(len, rows[:5])) else []
    return []


def _read_workbook_header(path: Path, layout: HeaderLayout) -> list[str]:
    with suppress(OSError, python_calamine.CalamineError):
        if path.stat().st_size > MAX_FILE_BYTES:
            return []
        with python_calamine.CalamineWorkbook.from_path(path) as workbook:
            if isinstance(layout.sheet, str):
                sheet = workbook.get_sheet_by_name(layout.sheet, load_merged_cells=False)
            else:
                sheet = workbook.get_sheet_by_index(layout.sheet, load_merged_cells=False)
        if sheet.start is None or sheet.width > MAX_HEADER_COLUMNS:
            return []
        # The rows start at the first cell that is not empty.
        index = max(layout.skipped_row_count - sheet.start[0], 0)
        cells = next(iter(sheet.to_python(nrows=index + 1)[index:]), [])
        names = [f"{cell:.15g}" if isinstance(cell, float) else str(cell) for cell in cells]
        if any(names[:1] if index else names):
            return names
    return []
