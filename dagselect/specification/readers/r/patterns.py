"""The regular expressions of a script that can be matched in bounded time."""

import math
import re

from dagselect.specification.readers.frames import UnknownValueError

_MAX_ALTERNATIVES = 60
_MAX_SEARCH_PATHS = 10_000_000
_CHARACTER_CLASSES = {
    "digit": "0-9", "alpha": "A-Za-z", "alnum": "A-Za-z0-9", "upper": "A-Z", "lower": "a-z",
    "space": r"\s", "blank": r" \t", "punct": r"!-/:-@\[-`{-~",
}  # fmt: skip
BARE_CLASS = re.compile(r"^([^[]*)(\[:[a-z]+:\])")
"""A class such as `[:digit:]` outside brackets, which stringr reads as `[[:digit:]]`."""
# Alternatives of single characters with anchors and one quantifier, which bounds backtracking.
_ATOM = (
    r"[\w\s|^$.~:,=/%&#@<>-]|\\[^\w\s<>]|\\[sdw]"
    r"|\[(?:[^][\\]|\\[sdwt\[.]){1,60}+\]|(?<=[^|^$(*+?}])\{\d\}"
)
_ATOMS = rf"(?:{_ATOM}){{0,500}}+"
_GROUPED_ATOMS = rf"{_ATOMS}(?:\({_ATOMS}\){_ATOMS}){{0,2}}+"
_SIMPLE_PATTERN = re.compile(rf"{_GROUPED_ATOMS}(?:(?<=[^|^$)}}])[*+?]{_GROUPED_ATOMS})?")


def _expand_classes(pattern: str) -> str:
    pattern = BARE_CLASS.sub(r"\1[\2]", pattern)
    for name, characters in _CHARACTER_CLASSES.items():
        pattern = pattern.replace(f"[:{name}:]", characters)
    return pattern


def compile_search(pattern: str, text_length: int) -> re.Pattern[str]:
    """Compile, with its groups, a regular expression for texts of at most `text_length`."""
    pattern = _expand_classes(pattern)
    syntax = re.sub(r"\\[^\w<>]|\\[sdwbSDW]|\[\^?(?:[^][\\]|\\[sdw\W])++\]", "a", pattern)
    syntax = re.sub(r"\(\?(?::|<?[=!])", "(", syntax)
    repetition_count = len(re.findall(r"[*+{]", syntax))
    path_count = text_length ** (repetition_count + 1) * 2 ** len(re.findall(r"[|?]", syntax))
    if re.search(r"[][\\]|\)[*+{]|\(\?|\{(?!\d\d?(?:,\d{0,2})?\})", syntax) or (
        path_count > _MAX_SEARCH_PATHS
    ):
        raise UnknownValueError
    try:
        return re.compile(pattern)
    except re.PatternError:
        raise UnknownValueError from None


def compile_pattern(pattern: str, *, is_fixed: bool = False) -> re.Pattern[str]:
    """Compile a regular expression that has at most one repetition, which is not of a group."""
    pattern = pattern if is_fixed else _expand_classes(pattern)
    if not is_fixed and not _has_bounded_backtracking(pattern):
        raise UnknownValueError
    try:
        return re.compile(
            re.escape(pattern)
            if is_fixed
            else re.sub(r"(\\.|\[(?:[^]\\]|\\.)++\])|\(", lambda match: match[1] or "(?:", pattern)
        )
    except re.PatternError:
        raise UnknownValueError from None


def _has_bounded_backtracking(pattern: str) -> bool:
    if not _SIMPLE_PATTERN.fullmatch(pattern):
        return False
    syntax = re.sub(r"\\.", "", pattern)
    path_count = math.prod(group.count("|") + 1 for group in re.findall(r"\(.*?\)", syntax))
    return path_count <= (2 if {*"*+"} & {*syntax} else _MAX_ALTERNATIVES)
