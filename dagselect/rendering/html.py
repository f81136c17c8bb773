"""Blocks as HTML. Styles are inline, since notebooks strip style sheets from untrusted output."""

import base64
import re
from collections.abc import Iterable, Sequence
from html import escape

from dagselect.rendering.blocks import (
    Block,
    Bullets,
    Code,
    Heading,
    Paragraph,
    Picture,
    Severity,
    Table,
)
from dagselect.rendering.palette import GRAY, SEVERITY_COLORS

_TEXT_ALIGN = {"l": "left", "w": "left", "r": "right", "c": "center", "m": "center"}
# Without these classes a notebook would typeset the text between two dollar signs as mathematics.
_ROOT_TAG = '<div class="dagselect tex2jax_ignore mathjax_ignore" style="max-width:62em">'
_ARROW_PATTERN = re.compile("&lt;-&gt;|-&gt;|&lt;-")


def to_html(blocks: Iterable[Block]) -> str:
    return "\n".join([_ROOT_TAG, *map(_render_block, blocks), "</div>"])


def _render_block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"<h{level}>{escape(text)}</h{level}>"
        case Paragraph(text, severity):
            return f'<p style="{_get_paragraph_style(severity)}">{_escape_text(text)}</p>'
        case Bullets(items):
            return "<ul>" + "".join(f"<li>{_escape_text(item)}</li>" for item in items) + "</ul>"
        case Code(text):
            style = "white-space:pre-wrap;word-break:normal;font-family:monospace"
            return f'<pre style="{style}">{escape(text)}</pre>'
        case Table():
            return _render_table(block)
        case Picture(svg, alt):
            source = "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
            return f'<img src="{source}" alt="{escape(alt)}" style="max-width:100%">'


def _escape_text(text: str) -> str:
    """Escape `text`, and prevent line breaks at the hyphen of an arrow."""
    return _ARROW_PATTERN.sub(r'<span style="white-space:nowrap">\g<0></span>', escape(text))


def _get_paragraph_style(severity: Severity) -> str:
    if severity == "plain":
        return "margin:.5em 0"
    if severity == "note":
        return "margin:.5em 0;font-size:.9em;opacity:.8"
    color = SEVERITY_COLORS[severity]
    return f"margin:.5em 0;padding:.4em .7em;border-left:4px solid {color};background:{color}1f"


def _render_table(table: Table) -> str:
    rule = f"border-top:1px solid {GRAY};"
    lines = [
        '<table style="border-collapse:collapse;margin:.6em 0;table-layout:auto">',
        f"<thead>{_render_row('th', table.header, table.alignment, '')}</thead><tbody>",
    ]
    for row_index, cells in enumerate(table.rows):
        style = rule if row_index == 0 or row_index in table.rules else ""
        if table.severities and table.severities[row_index] not in ("plain", "note"):
            style += f"background:{SEVERITY_COLORS[table.severities[row_index]]}24;"
        lines.append(_render_row("td", cells, table.alignment, style))
    return "\n".join([*lines, "</tbody></table>"])


def _render_row(tag: str, cells: Sequence[str], align: str, style: str) -> str:
    body = ""
    for cell, alignment in zip(cells, align, strict=True):
        cell_style = f"padding:.25em .6em;vertical-align:top;text-align:{_TEXT_ALIGN[alignment]}"
        if alignment == "r" and tag == "td":
            cell_style += ";white-space:nowrap"
        body += f'<{tag} style="{cell_style}">{_escape_text(cell)}</{tag}>'
    return f'<tr style="{style}">{body}</tr>'
