"""Delimited text, parsed by Arrow, with each row traced to its line."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dagselect.data.readers.base import ColumnArrays, Reader
from dagselect.data.readers.dialect import detect_layout
from dagselect.data.readers.text_columns import (
    MISSING_STRINGS,
    convert_text_columns,
    exceeds_float_precision,
)
from dagselect.errors import DataError
from dagselect.utils.formatting import format_count

MIN_BLOCK_BYTES = 2**20
BLOCK_BYTES_PER_COLUMN = 2**12
_UNCLOSED_QUOTE = "cannot be read. Look there for a quotation mark that is never closed."


class DelimitedReader(Reader):
    """A reader of CSV and other delimited text."""

    may_have_summary_rows = True

    def find_header(self, requested: Collection[str]) -> Sequence[str]:
        self.provenance.row_unit = "Line"
        self.layout = detect_layout(self.path, requested, self.options)
        self.variable_labels = self.layout.variable_labels
        return self.layout.header

    def read_columns(self, positions: Mapping[str, int]) -> tuple[pd.Index, ColumnArrays]:
        index, cells = self._read_regular_lines(positions) or self._read_checked_lines(positions)
        mark = self.layout.decimal_mark
        return index, convert_text_columns(cells, index, self.provenance, self.options, mark)

    def _read_regular_lines(
        self, positions: Mapping[str, int]
    ) -> tuple[pd.Index, ColumnArrays] | None:
        """Parse only the requested columns, or return None unless each line is one complete row."""
        layout = self.layout
        is_rectangular = layout.column_count == len(layout.header) and not layout.is_padded
        if not is_rectangular or self.options.skip_rows:
            return None
        types = {str(position): self._infer_type(position) for position in positions.values()}
        try:
            table = csv.read_csv(self.path, *self._build_arrow_options(types))
        except pa.ArrowInvalid:
            return None
        columns = [cells if cells.type == pa.string() else cells.to_numpy() for cells in table]
        first_line = layout.header_line_count + 1
        if (
            any(
                isinstance(cells, np.ndarray) and exceeds_float_precision(cells)
                for cells in columns
            )
            or reduce(np.logical_and, map(_find_blank_cells, columns)).any()
            or first_line + len(table) - 1 != _count_lines(self.path)
        ):
            return None
        index = pd.RangeIndex(first_line, first_line + len(table))
        return index, dict(zip(positions, columns, strict=True))

    def _read_checked_lines(self, positions: Mapping[str, int]) -> tuple[pd.Index, ColumnArrays]:
        """Parse every column as text, to skip blank lines and locate malformed ones."""
        layout = self.layout
        invalid_rows: dict[int, csv.InvalidRow] = {}

        def record_invalid_row(row: csv.InvalidRow) -> str:
            invalid_rows[row.number - layout.header_line_count - 1] = row
            return "skip"

        types = dict.fromkeys(map(str, range(layout.column_count)), pa.string())
        options = self._build_arrow_options(types, record_invalid_row)
        keys = [str(position) for position in positions.values() if position < layout.column_count]
        batches, summaries = [], [np.empty((4, 0), dtype=np.int64)]
        if layout.sample:
            try:
                for batch in csv.open_csv(self._open_source(), *options):
                    batches.append(batch.select(keys))
                    summaries.append(self._summarize_rows(batch))
            except pa.ArrowInvalid as error:
                if "straddl" not in str(error):
                    raise
                line = layout.header_line_count + 1 + sum(map(len, batches)) + len(invalid_rows)
                raise DataError(f"Line {line} of {self.path.name} {_UNCLOSED_QUOTE}") from None
        newline_counts, *flags = np.hstack(summaries)
        is_filled, has_wrong_width, has_embedded_row = np.array(flags, dtype=bool)

        is_valid = np.ones(len(newline_counts) + len(invalid_rows), dtype=bool)
        line_counts = np.ones(len(is_valid), dtype=np.int64)
        for index, row in invalid_rows.items():
            is_valid[index] = False
            line_counts[index] += row.text.count("\n")
        line_counts[is_valid] += newline_counts
        lines = layout.header_line_count + 1 + np.cumsum(line_counts) - line_counts
        for index, row in invalid_rows.items():
            self._check_invalid_row(row, int(lines[index]))

        lines = lines[is_valid]
        is_kept = is_filled & ~np.isin(lines, list(self.options.skipped_rows))
        for line in lines[is_kept & has_embedded_row]:
            raise DataError(f"Line {line} of {self.path.name} {_UNCLOSED_QUOTE}")
        for line in lines[is_kept & has_wrong_width]:
            raise self._create_width_error(line, layout.column_count)
        columns = {
            name: pa.chunked_array([batch[str(position)] for batch in batches], pa.string())
            for name, position in positions.items()
        }
        return pd.Index(lines[is_kept]), {name: columns[name].filter(is_kept) for name in columns}

    def _open_source(self) -> Path | pa.BufferReader:
        """Return the file, without any spaces that precede a cell outside quotation marks."""
        layout = self.layout
        if not layout.is_padded:
            return self.path
        padding = rf"(?<![^\n{re.escape(layout.delimiter)}]) +| +$"
        text = self.path.read_text(encoding=layout.encoding)
        text = re.sub(rf'("[^"]*")|{padding}', r"\1", text, flags=re.MULTILINE)
        return pa.BufferReader(text.encode(layout.encoding))

    def _summarize_rows(self, batch: pa.RecordBatch) -> np.ndarray:
        """Return each row's line breaks, and whether it is filled, too wide or hides other rows."""
        header = self.layout.header
        is_blank = np.array([_find_blank_cells(cells) for cells in batch.columns])
        # Rows and header may differ in width only by trailing delimiters.
        has_wrong_width = ~is_blank[len(header) :].all(axis=0)
        has_wrong_width |= any(map(str.strip, header[batch.num_columns :]))
        newline_counts = np.array([pc.count_substring(cells, "\n") for cells in batch.columns])
        has_embedded_row = np.zeros(len(batch), dtype=bool)
        for position, index in np.argwhere(newline_counts).tolist():
            continuations = batch[position][index].as_py().splitlines()[1:]
            has_embedded_row[index] |= any(map(self._resembles_row, continuations))
        is_filled = ~is_blank.all(axis=0)
        return np.array([newline_counts.sum(axis=0), is_filled, has_wrong_width, has_embedded_row])

    def _resembles_row(self, line: str) -> bool:
        values = line.split(self.layout.delimiter)
        has_number = any(re.fullmatch(r"-?[\d.,]*\d", value) for value in values)
        return has_number and len(values) == self.layout.column_count

    def _build_arrow_options(
        self, types: Mapping[str, pa.DataType], invalid_row_handler: Any = None
    ) -> tuple[csv.ReadOptions, csv.ParseOptions, csv.ConvertOptions]:
        layout = self.layout
        read_options = csv.ReadOptions(
            # Arrow numbers invalid rows only on a single thread.
            use_threads=invalid_row_handler is None,
            skip_rows=layout.header_line_count,
            column_names=list(map(str, range(layout.column_count))),
            encoding=layout.encoding,
            block_size=max(MIN_BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN * layout.column_count),
        )
        parse_options = csv.ParseOptions(
            delimiter=layout.delimiter,
            newlines_in_values=invalid_row_handler is not None,
            ignore_empty_lines=False,
            invalid_row_handler=invalid_row_handler,
        )
        convert_options = csv.ConvertOptions(
            include_columns=list(types),
            column_types=types,
            null_values=MISSING_STRINGS,
            decimal_point=layout.decimal_mark or ".",
        )
        return read_options, parse_options, convert_options

    def _infer_type(self, position: int) -> pa.DataType:
        """Return float64 if the sampled cells at `position` are plain numbers, or else string."""
        mark = self.layout.decimal_mark
        cells = {row[position] for row in self.layout.sample if len(row) > position}
        cells.difference_update(MISSING_STRINGS)
        pattern = re.compile(rf"-?\d*[{mark or '-'}]?\d+(e[-+]?\d+)?")
        return (
            pa.float64() if mark and cells and all(map(pattern.fullmatch, cells)) else pa.string()
        )

    def _check_invalid_row(self, row: csv.InvalidRow, line: int) -> None:
        if line in self.options.skipped_rows or not row.text.strip(
            f' \t\r\n"{self.layout.delimiter}'
        ):
            return
        if "\n" in row.text.strip():
            raise DataError(f"Line {line} of {self.path.name} {_UNCLOSED_QUOTE}")
        raise self._create_width_error(line, row.actual_columns)

    def _create_width_error(self, line: int, value_count: int) -> DataError:
        header_width = len(self.layout.header)
        remedy = (
            "Quote any value that contains the delimiter, and name every column."
            if value_count > header_width
            else "Give every line the same number of delimiters, or skip a note with "
            f"DataFile(path, skip_rows=[{line}])."
        )
        return DataError(
            f"Line {line} of {self.path.name} has {format_count(value_count, 'value')} and the "
            f"header has {header_width:,}. {remedy}"
        )


def _count_lines(path: Path) -> int:
    line_count, block = 0, b""
    with path.open("rb", buffering=0) as stream:
        for block in iter(partial(stream.read, MIN_BLOCK_BYTES), b""):
            line_count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
    return line_count + (not block.endswith(b"\n"))


def _find_blank_cells(cells: np.ndarray | pa.Array | pa.ChunkedArray) -> np.ndarray:
    if isinstance(cells, np.ndarray):
        return np.isnan(cells)
    return pc.equal(pc.utf8_trim_whitespace(cells), "").to_numpy(zero_copy_only=False)
