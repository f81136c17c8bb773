import html
import json
import math
import re

import numpy as np
import pytest

from dagselect.rendering.blocks import Bullets, Code, Heading, Paragraph, Table
from dagselect.rendering.html import to_html
from dagselect.rendering.latex import to_latex
from dagselect.rendering.result import Result, to_json_dict
from dagselect.rendering.text import to_text
from dagselect.utils.formatting import format_list, format_number


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.0053337, "0.00533"),
        (5901.35, "5,901"),
        (0.99996, "1.00"),
        (-0.0, "0"),
        (2e-9, "2.00e-09"),
    ],
)
def test_format_number_keeps_three_significant_digits(value, expected):
    assert format_number(value) == expected


def test_format_list_counts_omitted_items():
    assert format_list("abcdef", max_items=2) == "a, b and 4 more"


def test_renderers_escape_html_and_control_characters():
    name = "<b>\x1b[31m"
    blocks = [Heading(name), Paragraph(name), Bullets([name]), Code(name), Table([name], [[name]])]
    assert "<b>" not in to_html(blocks)
    assert "\x1b" not in to_text(blocks)


def test_text_columns_wrap_to_the_line_width():
    text = to_text([Table(["name", "reason"], [["x", "word " * 60]], align="lw")])
    assert max(map(len, text.splitlines())) <= 100
    assert text.count("word") == 60


def test_arrows_are_not_split_across_lines():
    blocks = [Paragraph("a -> b <-> c"), Bullets(["a <- b"]), Table(["why"], [["a -> b"]])]
    unbroken = re.findall('nowrap">([^<]*)</span>', to_html(blocks))
    assert list(map(html.unescape, unbroken)) == ["->", "<->", "<-", "->"]
    assert to_latex(blocks).count(r"\mbox") == 4


def test_default_dictionary_lists_the_blocks():
    class TableResult(Result):
        def to_blocks(self):
            return [Table(("name",), [("x",)])]

    (block,) = TableResult().to_dict()["blocks"]
    assert (block["type"], block["header"], block["rows"]) == ("table", ["name"], [["x"]])


def test_json_conversion_handles_numpy_sets_and_non_finite_values():
    record = {"n": np.int64(3), "ci": np.array([0.5, math.inf]), "sets": [frozenset("ba")]}
    text = json.dumps(to_json_dict(record), allow_nan=False)
    assert json.loads(text) == {"n": 3, "ci": [0.5, None], "sets": [["a", "b"]]}
