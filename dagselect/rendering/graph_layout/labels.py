"""Line wrapping and size estimates of node labels, without font metrics."""

import re
import unicodedata
from functools import lru_cache

from dagselect.utils.formatting import replace_control_characters

FONT_FAMILY = "Helvetica, Arial, sans-serif"
FONT_SIZE = 13
LINE_HEIGHT = 16

_MAX_LINE_WIDTH = 150
_MAX_LINES = 6
_MAX_CLUSTER_LINE_WIDTH = 250
_MAX_CLUSTER_LINES = 40
_BOLD_WIDTH_RATIO = 1.1
_MAX_CHARACTERS = 1000
_PADDING_X, _PADDING_Y = 22, 14
_MIN_BOX_WIDTH = 36
# Widths in ems. They are overestimates, since the viewer selects the font.
_CHARACTER_WIDTHS = (
    dict.fromkeys("ijl.,:;'|! ", 0.3)
    | dict.fromkeys("ftrI()[]-/", 0.4)
    | dict.fromkeys("mwMW@%", 0.95)
)


@lru_cache(maxsize=4096)
def measure_label(label: str) -> tuple[tuple[str, ...], int, int]:
    """Return the wrapped lines of `label`, and the width and height of the box around them."""
    text = replace_control_characters(label[:_MAX_CHARACTERS], keep="\n")
    return _measure_lines(_wrap_text(text, " _./-", _MAX_LINE_WIDTH), _MAX_LINES, title_ratio=1)


def measure_cluster_label(label: str) -> tuple[tuple[str, ...], int, int]:
    """Measure the label of a tier or group: a bold title, then names, which are not split."""
    text = replace_control_characters(label[: 4 * _MAX_CHARACTERS], keep="\n")
    lines = _wrap_text(text, " ", _MAX_CLUSTER_LINE_WIDTH)
    return _measure_lines(lines, _MAX_CLUSTER_LINES, _BOLD_WIDTH_RATIO)


def _measure_lines(
    lines: list[str], max_lines: int, title_ratio: float
) -> tuple[tuple[str, ...], int, int]:
    if len(lines) > max_lines:
        lines[max_lines - 1 :] = [lines[max_lines - 1] + "…"]
    text_width = max(title_ratio * measure_text_width(lines[0]), *map(measure_text_width, lines))
    width = max(_MIN_BOX_WIDTH, round(text_width) + _PADDING_X)
    return tuple(lines), width, len(lines) * LINE_HEIGHT + _PADDING_Y


def measure_text_width(text: str) -> float:
    return FONT_SIZE * sum(map(_get_character_width, text))


def _get_character_width(character: str) -> float:
    if character in _CHARACTER_WIDTHS:
        return _CHARACTER_WIDTHS[character]
    if unicodedata.combining(character):
        return 0
    if unicodedata.east_asian_width(character) in "WF":
        return 1.05
    return 0.72 if character.isupper() else 0.59


def _wrap_text(text: str, separators: str, max_width: int) -> list[str]:
    paragraphs = (_wrap_paragraph(part, separators, max_width) for part in text.split("\n"))
    return [line for lines in paragraphs for line in lines] or [""]


def _wrap_paragraph(text: str, separators: str, max_width: int) -> list[str]:
    lines, line = [], ""
    for word in re.findall(f"[^{separators}]*[{separators}]|[^{separators}]+", text):
        for token in [word] if measure_text_width(word) <= 1.5 * max_width else word:
            if line and measure_text_width(line + token.rstrip()) > max_width:
                lines.append(line)
                line = ""
            line += token
    return list(filter(None, map(str.strip, [*lines, line])))
