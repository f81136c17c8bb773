"""The tokenizer for dagitty text and DOT: one regular expression, applied in one pass."""

import re
from functools import cached_property

from dagselect.graph.core.errors import GraphSyntaxError

QUOTES = "\"'`“\u2018"
HTML_PATTERN = r"<(?:[^<>]|<[^<>]*>)*>"
DOT_GRAPH_TYPES = ("digraph", "graph")

# A name may contain any non-ASCII character except spaces, dashes, curly quotes and arrows.
_SPACES = r"\s\u200b\u200e\u200f\u2060\ufeff"
_LETTER = "[^" + _SPACES + r"\x00-,\-/:-@\[-^`{-\x7f\u2010-\u201f\u2190-\u21ff\u2212\u27f5-\u27ff]"
# The idiom `(?:(?=x)...|)` skips a repeated group cheaply when the next character is not x.
_NAME = rf"{_LETTER}++(?:(?=[-'\u2019])(?:-?{_LETTER}|['\u2019])*+|)"
_QUOTED = r""""[^"\\]*(?:\\.[^"\\]*)*"|'[^'\n]*'|`[^`\n]*`|“[^”\n]*”|\u2018[^\u2019\n]*\u2019"""
_OPERATOR = r"[<@]?[-\u2013\u2014\u2212]{1,3}[>@]|[<@][-\u2013\u2014\u2212]{1,3}|---?|[→←↔⟶⟵⟷]"
_PORT = r""":(?:\w+|"[^"\n]*")(?::\w+)?"""
_BARE_VALUE = r"""[^\s,;\[\]{}="'`“\u2018<>#]+|#[0-9a-fA-F]{3,8}\b"""
_VALUE = rf"{_BARE_VALUE}|{_QUOTED}|{HTML_PATTERN}"
_EQUALS = rf"=\s*+(?:(?=#)(?:(?!{_BARE_VALUE})#[^\n]*\s*)++|)"
_TITLE = rf"(?:\s+{_NAME}|\s*(?:{_QUOTED}))?(?=(?:\s|(?:#|//)[^\n]*\n)*\{{)"
# Trivia is whitespace and comments.
_TRIVIA = rf"[{_SPACES}]*+(?:(?=[#/])(?:#[^\n]*|//[^\n]*|/\*.*?\*/|[{_SPACES}]+)++|)"
# `subgraph title` adds no information to its opening brace, so it is skipped as trivia.
_SUBGRAPH = rf"[sS](?i:ubgraph){_TITLE}(?:\s|#[^\n]*|//[^\n]*)*"

_HEADER = re.compile(
    rf"{_TRIVIA}(?i:(?:strict\s+)?(dag|digraph|graph|pdag|mag|pag)){_TITLE}", re.DOTALL
)
# A character that starts no token consumes the remaining text, because parsing stops there.
_TOKEN = re.compile(
    rf"({_TRIVIA}(?:{_SUBGRAPH}|))(?:({_NAME}|{_QUOTED})(?:{_TRIVIA}{_EQUALS}({_VALUE})|)"
    rf"|({_OPERATOR})|([][{{}};,]|{_PORT}|.*))",
    re.DOTALL,
)

type Option = tuple[str, str | bool, int]
"""A key, its value (True if it has none) and the token index of the key."""


class GraphTokens:
    """The tokens of a graph text, as parallel lists. The last token has the symbol "".

    Each token is in exactly one of `identifiers`, `operators` and `symbols`, and is None in the
    others. `names` has the unquoted identifiers, `values` the right-hand side of `identifier=`,
    and `trivia` the text skipped before each token. `graph_type` is the header keyword, if any.
    """

    def __init__(self, text: str) -> None:
        header = _HEADER.match(text)
        self.text = text
        self.graph_type, self._body_offset = (
            (header[1].lower(), header.end()) if header else ("", 0)
        )
        self.is_dot = self.graph_type in DOT_GRAPH_TYPES
        groups = _TOKEN.split(text[self._body_offset :])
        self.trivia, self.identifiers, self.values, self.operators, self.symbols = (
            groups[column::6] for column in range(1, 6)
        )
        self.names = [
            identifier and (unquote_literal(identifier) if identifier[0] in QUOTES else identifier)
            for identifier in self.identifiers
        ]

    def get_option(self, index: int) -> Option:
        value = self.values[index]
        if value is None:
            return self.names[index], True, index
        return self.names[index], unquote_literal(value) if value[0] in QUOTES else value, index

    def is_port(self, index: int) -> bool:
        return re.fullmatch(_PORT, self.symbols[index] or "") is not None

    def create_error(self, message: str, index: int) -> GraphSyntaxError:
        """Create an error at token `index`. End of input is located after the last token."""
        match = self._match_at(_TOKEN.pattern, self._offsets[index])
        offset = match.start() if self.symbols[index] == "" else match.end(1)
        return GraphSyntaxError(message, self.text, offset)

    def create_unexpected_value_error(self, index: int) -> GraphSyntaxError:
        """Create the error for an identifier that has a value where none is allowed."""
        pattern = f"{_TRIVIA}(?:{_NAME}|{_QUOTED}){_TRIVIA}"
        equals_offset = self._match_at(pattern, self._offsets[index]).end()
        return GraphSyntaxError(describe_unexpected_character("="), self.text, equals_offset)

    def create_missing_value_error(self, index: int) -> GraphSyntaxError:
        """Create the error for the `=` at token `index`, which no value follows."""
        start = self._match_at(_TRIVIA, self._offsets[index]).end()
        end = self._match_at(_EQUALS, start).end()
        if self.text.startswith('"', end):
            return GraphSyntaxError(describe_unexpected_character('"'), self.text, end)
        message = "Expected a value after '='. An arrow is written ->."
        return GraphSyntaxError(message, self.text, end if end < len(self.text) else start + 1)

    def _match_at(self, pattern: str, offset: int) -> re.Match[str]:
        match = re.compile(pattern, re.DOTALL).match(self.text, offset)
        assert match
        return match

    @cached_property
    def _offsets(self) -> list[int]:
        """The offset of each token's leading trivia, computed only to report an error."""
        return [match.start() for match in _TOKEN.finditer(self.text, self._body_offset)]


def get_graph_type(text: str) -> str:
    """Return the keyword of the header, such as "dag" or "digraph", or "" if there is none."""
    header = _HEADER.match(text)
    return header[1].lower() if header else ""


def format_operator(left_mark: str, right_mark: str) -> str:
    """Return the edge operator with these marks: "<" or ">", "@" for a circle, "" for a tail."""
    operator = f"{left_mark}-{right_mark}"
    return {"-": "--", "@-": "@--", "-@": "--@"}.get(operator, operator)


def unquote_literal(literal: str) -> str:
    content = literal[1:-1]
    if "\\" in content and literal[0] == '"':
        return content.replace("\\\n", "").replace(r"\"", '"')
    return content


def describe_unexpected_character(character: str) -> str:
    if character in QUOTES:
        return "This quotation mark is never closed."
    return (
        f"Unexpected character {character!r}. Arrows are ->, <- and <->, and a name with spaces "
        'or punctuation goes in double quotes: "income ($)".'
    )
