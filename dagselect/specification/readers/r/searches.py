"""The functions of base R and of stringr that match regular expressions in constant strings."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache

from dagselect.formula.r_expressions import match_arguments
from dagselect.specification.readers.frames import UnknownValueError
from dagselect.specification.readers.r.patterns import BARE_CLASS, compile_pattern, compile_search
from dagselect.specification.readers.r.signatures import (
    ConstantFunction,
    RValues,
    ValueFunction,
    bind_parameters,
    discard_call,
    vectorize_function,
)
from dagselect.specification.readers.r.values import (
    MAX_STRING_LENGTH,
    RVector,
    get_items,
    get_names,
    get_number,
    get_scalar,
    get_string,
    get_strings,
    make_vector,
)
from dagselect.specification.readers.r.vectors import index_vector

_MAX_SEARCHED_LENGTH = 5_000
_LITERAL_ALTERNATIVES = re.compile(r"(?:^|(?<=\()(?<!\\\())(?:[\w |^$]|\\[^\w|])+(?=\)|$)")
_BASE_OPTIONS = "#ignore.case #perl #fixed"


def _escape_pattern(text: str) -> str:
    return re.sub(r"[][\\.|(){}^$*+?]", r"\\\g<0>", text)


@lru_cache(maxsize=1024)
def _compile_for_length(pattern: str, text_length: int) -> re.Pattern[str]:
    if text_length > _MAX_SEARCHED_LENGTH:
        raise UnknownValueError
    # In stringr a class needs no outer brackets, and symbols such as `+` are not punctuation.
    body = re.sub(BARE_CLASS, r"\1[\2]", pattern.removeprefix("(?i)"))
    body = body.replace("[:punct:]", r"!-#%-*,-/:;?@\[-\]_{}")
    try:
        compiled = compile_search(body, text_length)
    except UnknownValueError:
        compiled = compile_pattern(body)
    return (
        compiled if not pattern.startswith("(?i)") else re.compile(compiled.pattern, re.IGNORECASE)
    )


@lru_cache(maxsize=256)
def _convert_base_pattern(
    pattern: str, ignores_case: float, is_perl: float, is_fixed: float
) -> str:
    """Return a pattern of base R in the syntax of stringr, which Python shares."""
    if is_fixed:
        return _escape_pattern(pattern)
    # Without `perl`, a backslash in brackets is an ordinary character.
    if BARE_CLASS.search(pattern) or (not is_perl and re.search(r"(?<!\\)\[[^]]*\\\w", pattern)):
        raise UnknownValueError
    pattern = pattern.replace("[:punct:]", "[:punct:]$+<=>^`|~")
    if not is_perl:
        pattern = re.sub(r"\\.", lambda m: r"\b" if m[0][1] in "<>" else m[0], pattern)
        pattern = _LITERAL_ALTERNATIVES.sub(_sort_alternatives, pattern)
    return "(?i)" * bool(ignores_case) + pattern


def _sort_alternatives(match: re.Match[str]) -> str:
    """POSIX selects the longest alternative, and Python the first."""
    options = match[0].split("|")
    return "|".join(sorted(options, key=lambda text: -len(re.findall(r"\\.|[^$^]", text))))


def _test_text(text: str, pattern: str, is_negated: float = 0) -> bool:
    return bool(_compile_for_length(pattern, len(text)).search(text)) != bool(is_negated)


def _test_base_text(
    pattern: str, text: str, ignores_case: float = 0, is_perl: float = 0, is_fixed: float = 0
) -> bool:
    return _test_text(text, _convert_base_pattern(pattern, ignores_case, is_perl, is_fixed))


def _replace_matches(text: str, pattern: str, replacement: str, count: int) -> str:
    """Replace the first `count` matches, or all of them if `count` is 0."""
    compiled = _compile_for_length(pattern, len(text))
    # R and Python differ on a pattern that matches the empty string.
    has_empty_match = compiled.search("") and {*"*?"} & {*pattern} and pattern[0] != "^"
    if has_empty_match and replacement and not count:
        raise UnknownValueError
    if re.search(r"\\[ULE0]", replacement) or len(text) * len(replacement) > MAX_STRING_LENGTH * 10:
        raise UnknownValueError

    def expand_references(match: re.Match[str]) -> str:
        return re.sub(
            r"\\(.)", lambda m: match[int(m[1])] or "" if m[1].isdigit() else m[1], replacement
        )

    return compiled.sub(expand_references, text, count=count)


def _make_base_replacement(count: int) -> ConstantFunction:
    def replace_text(
        pattern: str,
        replacement: str,
        text: str,
        ignores_case: float = 0,
        is_perl: float = 0,
        is_fixed: float = 0,
    ) -> str:
        if is_fixed and "\\" in replacement:
            raise UnknownValueError
        pattern = _convert_base_pattern(pattern, ignores_case, is_perl, is_fixed)
        return _replace_matches(text, pattern, replacement, count)

    return vectorize_function(f"!pattern !replacement x {_BASE_OPTIONS}", replace_text)


def _replace_all(strings: object, pattern: object, replacement: object = None) -> object:
    """Evaluate `str_replace_all`, whose `pattern` may be a named vector of replacements."""
    pairs = [(pattern, replacement)]
    if replacement is None and all(get_names(pattern)):
        pairs = [*zip(get_names(pattern), get_items(pattern), strict=True)]
    replace_strings = vectorize_function(
        "string old new", lambda a, b, c: _replace_matches(a, b, c, 0)
    )
    for old, new in pairs:
        strings = replace_strings([(None, strings), (None, old), (None, new)])
    return strings


def _find_matching(arguments: RValues) -> object:
    """Evaluate `grep`."""
    values = match_arguments(arguments, ("pattern", "x", "ignore.case", "perl", "value", "fixed"))
    returns_values, is_inverted = (get_number(values.pop(k, False)) for k in ("value", "invert"))
    flags = get_items(_TEST_BASE_STRINGS([*values.items()]))
    positions = RVector(tuple(i + 1.0 for i, flag in enumerate(flags) if flag != is_inverted))
    if returns_values:
        return index_vector(values["x"], positions, is_single=False)
    return make_vector(positions.items)


def _find_positions(strings: object, pattern: object, is_negated: object = False) -> object:
    options = [("perl", True), ("invert", is_negated)]
    return _find_matching([(None, pattern), (None, strings), *options])


def _select_strings(strings: object, pattern: object, is_negated: object = False) -> object:
    positions = _find_positions(strings, pattern, is_negated)
    return index_vector(make_vector(get_strings(strings)), positions, is_single=False)


def _extract_match(text: str, pattern: str, group: float = 0) -> object:
    match = _compile_for_length(pattern, len(text)).search(text)
    return math.nan if not match or match[int(group)] is None else match[int(group)]


def _list_matches(text: str, pattern: str) -> list[re.Match[str]]:
    matches = list(_compile_for_length(pattern, len(text)).finditer(text))
    if not all(match[0] for match in matches):
        raise UnknownValueError
    return matches


def _split_text(text: str, pattern: str) -> list[str]:
    if not pattern:
        return list(text)
    bounds = [0, *(index for m in _list_matches(text, pattern) for index in m.span()), len(text)]
    return [text[start:stop] for start, stop in zip(bounds[::2], bounds[1::2], strict=True)]


def _split_base_strings(
    strings: object, pattern: object, is_fixed: object = False, is_perl: object = False
) -> RVector:
    """Evaluate `strsplit`, which omits an empty last part."""
    text = _convert_base_pattern(get_string(pattern), 0, get_number(is_perl), get_number(is_fixed))
    # R searches the rest of the string, whose start satisfies these assertions again.
    if re.search(r"(?<![\[\\])\^|\(\?<|\\b", text):
        raise UnknownValueError
    parts = (_split_text(string, text) for string in get_strings(strings))
    vectors = tuple(make_vector(items if items[-1:] != [""] else items[:-1]) for items in parts)
    return RVector(vectors, getattr(strings, "names", ()), True)


def _split_strings(strings: object, pattern: object) -> RVector:
    parts = (_split_text(string, get_string(pattern)) for string in get_strings(strings))
    return RVector(tuple(map(make_vector, parts)), (), True)


def _extract_all(strings: object, pattern: object) -> RVector:
    matches = (_list_matches(text, get_string(pattern)) for text in get_strings(strings))
    return RVector(tuple(make_vector(m[0] for m in items) for items in matches), (), True)


_TEST_BASE_STRINGS = vectorize_function(f"!pattern x {_BASE_OPTIONS}", _test_base_text, False)
SEARCH_FUNCTIONS: Mapping[str, ValueFunction] = discard_call({
    "sub": _make_base_replacement(1),
    "gsub": _make_base_replacement(0),
    "grepl": _TEST_BASE_STRINGS,
    "grep": _find_matching,
    "strsplit": bind_parameters("x split fixed perl", _split_base_strings),
    "fixed": vectorize_function("pattern", _escape_pattern),
    "regex": vectorize_function(
        "pattern #ignore_case", lambda text, flag=0: "(?i)" * bool(flag) + text
    ),
    "str_detect": vectorize_function("string pattern #negate", _test_text),
    "str_starts": vectorize_function(
        "string pattern #negate", lambda a, b, negate=0: _test_text(a, f"^(?:{b})", negate)
    ),
    "str_ends": vectorize_function(
        "string pattern #negate", lambda a, b, negate=0: _test_text(a, f"(?:{b})$", negate)
    ),
    "str_which": bind_parameters("string pattern negate", _find_positions),
    "str_subset": bind_parameters("string pattern negate", _select_strings),
    "str_replace": vectorize_function(
        "string pattern replacement", lambda a, b, c: _replace_matches(a, b, c, 1)
    ),
    "str_replace_all": bind_parameters("string pattern replacement", _replace_all),
    "str_remove": vectorize_function("string pattern", lambda a, b: _replace_matches(a, b, "", 1)),
    "str_remove_all": vectorize_function(
        "string pattern", lambda a, b: _replace_matches(a, b, "", 0)
    ),
    "str_extract": vectorize_function("string pattern #group", _extract_match),
    "str_extract_all": bind_parameters("string pattern", _extract_all),
    "str_split": bind_parameters("string pattern", _split_strings),
    "str_split_1": bind_parameters("string pattern", lambda a, b: get_scalar(_split_strings(a, b))),
})  # fmt: skip
