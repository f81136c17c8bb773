"""A document as a Word file."""

import io
from datetime import UTC, datetime
from functools import partial
from typing import Any

import docx
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt

from dagselect.rendering.blocks import Bullets, Code, Heading, Paragraph, Picture, Severity, Table
from dagselect.rendering.documents.document import (
    Document,
    DocumentElement,
    Illustration,
    compute_column_widths,
)
from dagselect.utils.formatting import replace_control_characters

_TEXT_AREA_INCHES = 6.5, 8.0
_CHARACTERS_PER_LINE = 104
_FILL_COLORS = {"good": "DBF1EB", "bad": "F9E8DB", "warning": "FBF2DB"}
_ALIGN = {"r": WD_ALIGN_PARAGRAPH.RIGHT} | dict.fromkeys("cm", WD_ALIGN_PARAGRAPH.CENTER)
_sanitize_text = partial(replace_control_characters, keep="\n")


def render_docx(document: Document) -> bytes:
    output = docx.Document()
    properties = output.core_properties
    properties.title = _sanitize_text(document.title)[:255]
    properties.author = properties.comments = ""
    properties.created = properties.modified = datetime.now(UTC)
    section = output.sections[0]
    section.left_margin = section.right_margin = Inches(1)
    normal = output.styles["Normal"]
    normal.font.name, normal.font.size = "Calibri", Pt(10.5)
    normal.paragraph_format.space_after = Pt(6)
    if document.title:
        output.add_heading(_sanitize_text(document.title), 0)
    for element in document.elements:
        _add_element(output, element)
    content = io.BytesIO()
    output.save(content)
    return content.getvalue()


def _add_element(output: Any, element: DocumentElement) -> None:
    match element:
        case Heading(text, level):
            output.add_heading(_sanitize_text(text), max(level - 1, 1))
        case Paragraph(text, severity):
            paragraph = output.add_paragraph()
            font = paragraph.add_run(_sanitize_text(text)).font
            font.size = Pt(9) if severity == "note" else None
            _apply_shading(paragraph._p.get_or_add_pPr(), severity)
        case Bullets(items):
            for item in items:
                output.add_paragraph(_sanitize_text(item), style="List Bullet")
        case Code(text):
            font = output.add_paragraph().add_run(_sanitize_text(text.rstrip())).font
            font.name, font.size = "Consolas", Pt(9)
        case Table():
            _add_table(output, element)
        case Picture(_, alt):
            output.add_paragraph(_sanitize_text(alt), style="Caption")
        case Illustration(caption):
            image, width, height = element.render_png()
            scale = min(1, _TEXT_AREA_INCHES[0] / width, _TEXT_AREA_INCHES[1] / height)
            paragraph = output.add_paragraph()
            shape = paragraph.add_run().add_picture(io.BytesIO(image), Inches(width * scale))
            shape._inline.docPr.set("descr", _sanitize_text(caption))
            paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
            paragraph.paragraph_format.keep_with_next = True
            output.add_paragraph(_sanitize_text(caption), style="Caption")


def _add_table(output: Any, table: Table) -> None:
    character_widths = compute_column_widths(table, _CHARACTERS_PER_LINE - 3 * len(table.header))
    widths = [
        Inches(_TEXT_AREA_INCHES[0] * (width + 3) / _CHARACTERS_PER_LINE)
        for width in character_widths
    ]
    grid = output.add_table(0, len(widths), style="Table Grid")
    grid.autofit = False
    for column, width in zip(grid.columns, widths, strict=True):
        column.width = width
    severities: list[Severity] = ["plain", *(table.severities or ["plain" for _ in table.rows])]
    for texts, severity in zip([table.header, *table.rows], severities, strict=True):
        row, is_header = grid.add_row(), texts is table.header
        row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader" if is_header else "w:cantSplit"))
        for cell, text, alignment in zip(row.cells, texts, table.alignment, strict=True):
            (paragraph,) = cell.paragraphs
            paragraph.alignment = _ALIGN.get(alignment)
            paragraph.paragraph_format.space_after = Pt(1)
            font = paragraph.add_run(_sanitize_text(text)).font
            font.size, font.bold = Pt(9), is_header
            _apply_shading(cell._tc.get_or_add_tcPr(), severity)
    output.add_paragraph().paragraph_format.space_after = Pt(0)


def _apply_shading(properties: Any, severity: Severity) -> None:
    if fill := _FILL_COLORS.get(severity):
        properties.append(OxmlElement("w:shd", {qn("w:val"): "clear", qn("w:fill"): fill}))
