"""A document as one LaTeX file, figures included, for pdfLaTeX, XeLaTeX or LuaLaTeX."""

from dagselect.rendering.blocks import Code, Table
from dagselect.rendering.documents.document import (
    Document,
    DocumentElement,
    Illustration,
    compute_column_widths,
)
from dagselect.rendering.latex import PREAMBLE, escape, render_table_lines, to_latex
lazy from dagselect.rendering.documents.pgf import render_pgf

_HEADER = rf"""\documentclass{{article}}
\usepackage[margin=22mm]{{geometry}}
\usepackage{{array, longtable, tikz}}
{PREAMBLE}
\setlength{{\parindent}}{{0pt}}
\setlength{{\parskip}}{{5pt}}
\setlength{{\tabcolsep}}{{4pt}}
\setlength{{\LTpre}}{{4pt}}
\setlength{{\LTpost}}{{4pt}}
\sloppy
\raggedbottom
\begin{{document}}
"""
_CHARACTERS_PER_LINE = 100
_ALIGNMENT_COMMANDS = {"l": "raggedright", "w": "raggedright", "r": "raggedleft"} | dict.fromkeys(
    "cm", "centering"
)


def render_latex(document: Document) -> str:
    title = f"{{\\LARGE\\bfseries\\raggedright {escape(document.title)}\\par}}\n"
    return "\n".join(
        [_HEADER, title, *map(_render_element, document.elements), "\\end{document}\n"]
    )


def _render_element(element: DocumentElement) -> str:
    match element:
        case Illustration():
            return (
                f"\\begin{{minipage}}{{\\linewidth}}\\centering\n{_render_illustration(element)}\\par\\smallskip\n"
                f"\\raggedright\\footnotesize {escape(element.caption)}\n\\end{{minipage}}\n"
            )
        case Table():
            return _render_long_table(element)
        case Code():
            return f"{{\\small\n{to_latex([element])}}}\n"
    return to_latex([element])


def _render_illustration(illustration: Illustration) -> str:
    if illustration.render_tikz:
        return illustration.render_tikz()
    return render_pgf(illustration.create_figure())


def _render_long_table(table: Table) -> str:
    """Render a `longtable`, which fits the line width and can span pages."""
    widths = compute_column_widths(table, _CHARACTERS_PER_LINE - 3 * len(table.header))
    columns = "".join(
        f">{{\\{_ALIGNMENT_COMMANDS[alignment]}\\arraybackslash}}"
        f"p{{{(width + 1) / _CHARACTERS_PER_LINE:.3f}\\linewidth}}"
        for alignment, width in zip(table.alignment, widths, strict=True)
    )
    head, body = render_table_lines(table)
    if len(table.rows) <= 10:
        body = [line + "*" * line.endswith("\\\\") for line in body]
    lines = [*head, "\\endhead", *body]
    return "\n".join(
        [f"{{\\footnotesize\\begin{{longtable}}{{{columns}}}", *lines, "\\end{longtable}}\n"]
    )
