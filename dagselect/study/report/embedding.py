"""Conversion of a result's display to report content, for a reader who runs no code."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from dagselect.effects.estimand import ESTIMAND_OPTION_NAMES
from dagselect.effects.options import SHARED_OPTION_NAMES
from dagselect.rendering.blocks import Block, Bullets, Heading, Paragraph
from dagselect.rendering.result import Result
from dagselect.study.missing_data import is_missing_data_warning

_KEYWORDS = (
    *SHARED_OPTION_NAMES,
    *ESTIMAND_OPTION_NAMES,
    *("exclude", "keep", "extra", "controls", "method", "benchmark", "instrument", "mediator"),
    *("learner", "best_available", "constant_within", "columns", "target", "repeats", "folds"),
)
# A keyword argument, an attribute in backticks, or a call without arguments.
_API_REFERENCE = re.compile(rf"(?<![\w(])(?:{'|'.join(_KEYWORDS)})=(?!=)|`\.\w+`|\w\(\)")
_SENTENCE_BOUNDARY = re.compile(r"(?<=\.) (?=[A-Za-z])")
_CLAUSE_BOUNDARY = re.compile(r", (?:and|so|or) |; |: ")


def remove_api_references(text: str) -> str:
    """Truncate each sentence before its first clause that refers to the Python API.

    >>> remove_api_references("It is valid without z, and exclude= helps. Pass cov='HC3'.")
    'It is valid without z.'
    """
    sentences = []
    for sentence in _SENTENCE_BOUNDARY.split(text.replace("are in to_frame()", "are not shown")):
        if (reference := _API_REFERENCE.search(sentence)) is None:
            sentences.append(sentence)
        elif boundaries := list(_CLAUSE_BOUNDARY.finditer(sentence, endpos=reference.start())):
            sentences.append(f"{sentence[: boundaries[-1].start()]}.")
    return " ".join(sentences)


def embed_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield `blocks` without API references and missing-data warnings, which have one section."""
    for block in blocks:
        match block:
            case Paragraph(text) if is_missing_data_warning(text):
                continue
            case Paragraph(text, severity):
                # A warning is retained even if all of it refers to the API.
                fallback = text if severity in ("warning", "bad") else ""
                if text := remove_api_references(text) or fallback:
                    yield Paragraph(text, severity)
            case Bullets(items):
                yield Bullets([remove_api_references(item) or item for item in items])
            case _:
                yield block


def embed_result(result: Result | str | None) -> list[Block]:
    """Return the blocks of `result` without their title, or a paragraph for an error message."""
    if result is None:
        return []
    if isinstance(result, str):
        text = f"This could not be computed. {remove_api_references(result)}"
        return [Paragraph(text.strip(), "warning")]
    blocks = list(embed_blocks(result.to_blocks()))
    blocks = blocks[1:] if blocks and isinstance(blocks[0], Heading) else blocks
    if any(isinstance(block, Heading) and block.level == 3 for block in blocks):
        return blocks
    return [replace(block, level=3) if isinstance(block, Heading) else block for block in blocks]
