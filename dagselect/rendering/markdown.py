"""Blocks as Markdown, with the pipe tables that GitHub, Jupyter, Pandoc and Quarto read."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from dagselect.rendering.blocks import Block, Bullets, Code, Heading, Paragraph, Picture, Table
from dagselect.rendering.text import pad_cells
from dagselect.utils.formatting import replace_control_characters

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# An underscore inside a word is not markup, and is common in variable names.
_MARKUP_PATTERN = re.compile(r"[\\`*\[\]|$~^#@{}&<>]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER_PATTERN = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+](?![\d.]))")
_DELIMITERS = {"l": ":--", "w": ":--", "r": "--:", "c": ":-:", "m": ":-:"}


def escape(text: str) -> str:
    r"""Escape `text` so that it displays literally, on one line.

    >>> print(escape("log_wage | <b>*"))
    log_wage \| &lt;b&gt;\*
    """
    line = replace_control_characters(text).strip()
    return _MARKUP_PATTERN.sub(lambda match: _ENTITIES.get(match[0], "\\" + match[0]), line)


def to_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_render_block, blocks)) + "\n"


def _render_block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {escape(text)}"
        case Paragraph(text, severity):
            return ("> " if severity in ("bad", "warning") else "") + _escape_line(text)
        case Bullets(items):
            return "\n".join(f"- {_escape_line(item)}" for item in items)
        case Code(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}\n{text.rstrip()}\n{fence}"
        case Table():
            return _render_table(block)
        case Picture(svg, alt):
            return f"![{escape(alt)}](data:image/svg+xml,{quote(svg)})"


def _escape_line(text: str) -> str:
    return _LIST_MARKER_PATTERN.sub(r"\1\\\2", escape(text))


def _render_table(table: Table) -> str:
    rows = [[escape(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    delimiters = [_DELIMITERS[alignment] for alignment in table.alignment]

    def format_row(cells: Sequence[str]) -> str:
        return f"| {' | '.join(pad_cells(cells, widths, table.alignment))} |"

    delimiter_row = [
        ends[0] + "-" * (width - 2) + ends[-1]
        for ends, width in zip(delimiters, widths, strict=True)
    ]
    return "\n".join(map(format_row, [rows[0], delimiter_row, *rows[1:]]))
