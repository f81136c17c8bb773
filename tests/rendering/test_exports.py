import html
import re
import shutil
import subprocess

import pytest

from dagselect.rendering.blocks import Bullets, Code, Heading, Paragraph, Table
from dagselect.rendering.latex import PREAMBLE, to_latex
from dagselect.rendering.markdown import to_markdown

NAMES = [
    "<script>alert(1)</script>",
    "R&D",
    "50% #1 $x$",
    "log_wage _a_ __b__",
    r"\input{x}",
    "[a](b) *c* `d`",
    "a|b ~~c~~ ^^41",
    '"quoted" it\'s',
    "x -> y → z ↔ β",
    "âge Größe Łódź",
    "年齢",
    "- a--b",
    "1. first",
    r"\end{verbatim} ```",
]


def create_blocks(name):
    table = Table([name, name], [[name, "-0.5"], [name, name]], align="lw", rules=[1])
    return [Heading(name), Paragraph(name), Bullets([name]), table, Code(name)]


@pytest.mark.parametrize("name", NAMES)
def test_markdown_displays_names_literally(name):
    markdown_it = pytest.importorskip("markdown_it")
    parser = markdown_it.MarkdownIt().enable(["table", "strikethrough"])
    page = parser.render(to_markdown(create_blocks(name)))
    pieces = [html.unescape(piece).strip() for piece in re.findall(">([^<]+)<", page)]
    assert pieces.count(name) == 9


@pytest.mark.parametrize("engine", ["pdflatex", "xelatex"])
@pytest.mark.slow
def test_latex_compiles_and_displays_names_literally(engine, tmp_path):
    if not (shutil.which(engine) and shutil.which("pdftotext")):
        pytest.skip(f"needs {engine} and pdftotext")
    body = to_latex(block for name in NAMES for block in create_blocks(name))
    source = f"\\documentclass{{article}}{PREAMBLE}\\begin{{document}}\n{body}\\end{{document}}"
    (tmp_path / "names.tex").write_text(source, encoding="utf-8")
    run_options = dict(cwd=tmp_path, capture_output=True, check=True)
    subprocess.run(
        [engine, "-interaction=nonstopmode", "-halt-on-error", "names.tex"], **run_options
    )
    text = subprocess.run(["pdftotext", "names.pdf", "-"], **run_options).stdout.decode()
    for expected in ["<script>alert(1)</script>", "R&D", "50% #1 $x$", r"\input{x}", "a--b", "→"]:
        assert expected in text
