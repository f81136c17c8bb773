"""Blocks as plain text, for a terminal or a `repr`."""

import itertools
import re
import textwrap
from collections.abc import Iterable

from dagselect.rendering.blocks import Block, Bullets, Code, Heading, Paragraph, Picture, Table

_LINE_WIDTH = 100
_MIN_WRAP_WIDTH = 30
_MIN_CENTERED_WIDTH = 14
_JUSTIFIERS = {"r": str.rjust, "c": str.center, "m": str.center}
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def to_text(blocks: Iterable[Block]) -> str:
    text = "\n\n".join(filter(None, map(_render_block, blocks)))
    # A variable name must not inject terminal escape sequences.
    return _CONTROL_CHARACTERS.sub(" ", text)


def _render_block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{text}\n{('=' if level < 3 else '-') * min(len(text), _LINE_WIDTH)}"
        case Paragraph(text):
            return "\n".join(_wrap_text(text, _LINE_WIDTH))
        case Bullets(items):
            return "\n".join(
                "- " + "\n  ".join(_wrap_text(item, _LINE_WIDTH - 2)) for item in items
            )
        case Code(text):
            return textwrap.indent(text.rstrip(), "    ")
        case Table():
            return _render_table(block)
        case Picture():
            return ""


def _wrap_text(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) or [""]


def pad_cells(cells: Iterable[str], widths: Iterable[int], alignment: str) -> list[str]:
    """Pad each cell to the width of its column, as its letter in `alignment` specifies."""
    return [
        _JUSTIFIERS.get(letter, str.ljust)(cell, width)
        for cell, width, letter in zip(cells, widths, alignment, strict=True)
    ]


def _render_table(table: Table) -> str:
    alignment = table.alignment
    rows = [table.header, *table.rows]
    wraps = [letter in "wm" for letter in alignment]
    columns = range(len(alignment))
    fixed_width = sum(max(len(row[j]) for row in rows) for j in columns if not wraps[j])
    free_width = _LINE_WIDTH - fixed_width - 2 * (len(alignment) - 1)
    wrap_width = max(free_width // max(sum(wraps), 1), _MIN_WRAP_WIDTH)
    if "m" in alignment:
        wrap_width = max(free_width // sum(wraps), _MIN_CENTERED_WIDTH)
    wrapped_rows = [
        [
            _wrap_text(cell, wrap_width) if wrap else [cell]
            for cell, wrap in zip(row, wraps, strict=True)
        ]
        for row in rows
    ]
    widths = [max(len(line) for row in wrapped_rows for line in row[j]) for j in columns]
    lines = []
    for row_index, row in enumerate(wrapped_rows, start=-1):
        if row_index == 0 or row_index in table.rules:
            lines.append("  ".join("-" * width for width in widths))
        for cells in itertools.zip_longest(*row, fillvalue=""):
            lines.append("  ".join(pad_cells(cells, widths, alignment)).rstrip())
    return "\n".join(lines)
