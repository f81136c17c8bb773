"""The parser for the grammar that dagitty text, DOT and bare edge lists share.

document   graph_type { body }, or body alone
body       statements and settings, optionally separated by ; or ,
statement  operand (operator operand)* [ options ]*
operand    name, name:port, or { body }; in DOT, also a comma-separated list of operands
setting    name = value
"""

from dagselect.errors import LimitError
from dagselect.graph.core.builder import GraphBuilder
from dagselect.graph.core.errors import GraphSyntaxError
from dagselect.graph.formats.interpreter import StatementInterpreter
from dagselect.graph.formats.lexer import (
    QUOTES,
    GraphTokens,
    Option,
    describe_unexpected_character,
)

MAX_NESTING_DEPTH = 100

_SEPARATORS = (";", ",")
_DOT_KEYWORDS = ("graph", "node", "edge")

type StatementShape = tuple[bool, bool]
"""Whether a statement has edges, and whether it has options."""


def parse_graph(text: str, *, allow_partial: bool = False) -> GraphBuilder:
    """Parse `text`, or raise a `GraphSyntaxError` with the location of the first error."""
    return _GraphParser(GraphTokens(text), allow_partial).parse_document()


class _GraphParser:
    """A recursive-descent parser. Each rule takes a token index and returns the next one."""

    def __init__(self, tokens: GraphTokens, allow_partial: bool) -> None:
        self.tokens, self.is_dot = tokens, tokens.is_dot
        self.interpreter = StatementInterpreter(tokens, allow_partial)
        self.identifiers, self.values = tokens.identifiers, tokens.values
        self.operators, self.symbols = tokens.operators, tokens.symbols
        self.open_brackets: list[int] = []

    def parse_document(self) -> GraphBuilder:
        graph_type = self.tokens.graph_type
        index = self._parse_group(0, []) if graph_type else self._parse_body(0, [])
        while self.symbols[index] in _SEPARATORS:
            index += 1
        if self.symbols[index] != "":
            message = "The graph has already ended. Move this inside its braces."
            raise self._create_unexpected_token_error(index, message if graph_type else "")
        return self.interpreter.get_result()

    def _parse_group(self, index: int, names: list[str]) -> int:
        self.open_brackets.append(index)
        if len(self.open_brackets) > MAX_NESTING_DEPTH:
            line = self.tokens.create_error("", index).line
            raise LimitError(
                f"Line {line}: braces nest more than {MAX_NESTING_DEPTH} deep, which is the "
                "limit. Write one edge per line."
            )
        outer_defaults = self.interpreter.defaults
        index = self._parse_body(index + 1, names)
        if self.symbols[index] != "}":
            raise self._create_unexpected_token_error(index)
        self.interpreter.defaults = outer_defaults
        self.open_brackets.pop()
        return index + 1

    def _parse_body(self, index: int, names: list[str]) -> int:
        """Parse up to a closing brace or the end, and append each node name to `names`."""
        identifiers, symbols, graph_type = self.identifiers, self.symbols, self.tokens.graph_type
        is_top_level = len(self.open_brackets) == bool(graph_type)
        is_bare_list = is_top_level and not graph_type
        previous_end, previous_shape = -2, (False, False)
        while True:
            if self.values[index]:
                options = [self.tokens.get_option(index)]
                self.interpreter.set_scope_options("graph", options, is_top_level)
                index += 1
            elif identifiers[index] or symbols[index] == "{":
                follows_name = index == previous_end and identifiers[index - 1]
                if follows_name and (symbols[index] or is_bare_list):
                    self._check_missing_separator(index)
                end, shape = self._parse_statement(index, names, is_top_level)
                if index == previous_end + 1 and symbols[previous_end] == ",":
                    self._check_ambiguous_comma(previous_shape, previous_end, shape)
                index, previous_end, previous_shape = end, end, shape
            elif symbols[index] in _SEPARATORS:
                index += 1
            else:
                return index

    def _parse_statement(
        self, index: int, names: list[str], is_top_level: bool
    ) -> tuple[int, StatementShape]:
        options: list[Option] = []
        may_be_keyword = self.is_dot or self.identifiers[index] == "graph"
        if may_be_keyword and (keyword := self._get_keyword(index)):
            index = self._parse_options(index + 1, options)
            self.interpreter.set_scope_options(keyword, options, is_top_level)
            return index, (False, True)
        left, index = self._parse_operand(index)
        names += left
        links = []
        while self.operators[index]:
            right, end = self._parse_operand(index + 1)
            names += right
            links.append((index, right))
            index = end
        if self.symbols[index] == "[":
            index = self._parse_options(index, options)
        if links:
            self.interpreter.add_edge_chain(left, links, options)
        elif options:
            self.interpreter.set_node_options(left, options)
        return index, (bool(links), bool(options))

    def _get_keyword(self, index: int) -> str | None:
        """Return the identifier if it starts graph options or, in DOT, node or edge defaults."""
        keyword = (self.identifiers[index] or "").lower()
        if self.is_dot:
            if keyword not in _DOT_KEYWORDS:
                return None
            is_node_name = self.operators[index + 1] or self.tokens.is_port(index + 1)
            return None if is_node_name else keyword
        has_options = self.symbols[index + 1] == "[" and self.symbols[index + 2] != "]"
        return keyword if self.tokens.graph_type and has_options else None

    def _parse_operand(self, index: int) -> tuple[list[str], int]:
        names: list[str] = []
        while True:
            if self.identifiers[index]:
                if self.values[index]:
                    raise self.tokens.create_unexpected_value_error(index)
                names.append(self.interpreter.declare_node(index))
                index += 1
                symbol = self.symbols[index]
                if symbol and symbol[0] == ":" and self.tokens.is_port(index):
                    index = self._parse_port(index)
            elif self.symbols[index] == "{":
                index = self._parse_group(index, names)
            else:
                message = "Expected a variable's name after the arrow."
                raise self._find_lexical_error(index) or self.tokens.create_error(message, index)
            if not (self.is_dot and self._is_list_comma(index)):
                return names if len(names) == 1 else list(dict.fromkeys(names)), index
            index += 1

    def _is_list_comma(self, index: int) -> bool:
        """Return whether a comma continues an operand: DOT reads `a -> b, c` as `a -> {b c}`."""
        if self.symbols[index] != "," or self.values[index + 1] or self._get_keyword(index + 1):
            return False
        return bool(self.identifiers[index + 1]) or self.symbols[index + 1] == "{"

    def _parse_options(self, index: int, options: list[Option]) -> int:
        identifiers, symbols = self.identifiers, self.symbols
        while symbols[index] == "[":
            bracket_index, index = index, index + 1
            while symbols[index] != "]":
                if identifiers[index]:
                    options.append(self.tokens.get_option(index))
                elif symbols[index] not in _SEPARATORS:
                    self.open_brackets.append(bracket_index)
                    raise self._create_unexpected_token_error(index)
                index += 1
            index += 1
        return index

    def _parse_port(self, index: int) -> int:
        if not self.is_dot:
            message = 'A name with a colon goes in double quotes: "a:b".'
            self.interpreter.record_error(message, index)
        return index + 1

    def _check_ambiguous_comma(
        self, before: StatementShape, comma_index: int, after: StatementShape
    ) -> None:
        """Reject `a -> b, c` and `a, b [latent]`, which each have two interpretations."""
        has_ambiguous_target = before[0] and not any(after)
        has_ambiguous_source = any(after) and not any(before)
        if (has_ambiguous_target or has_ambiguous_source) and not self.is_dot:
            self.interpreter.record_error(
                "Put a list in braces, as in a -> {b, c} or {a, b} [latent], or write ; between "
                "two statements.",
                comma_index,
            )

    def _check_missing_separator(self, index: int) -> None:
        """Check a statement that starts directly after the name that ends the previous one."""
        trivia = self.tokens.trivia[index]
        first, second = self.identifiers[index - 1 : index + 1]
        if "\n" in trivia or self.is_dot or first[0] in QUOTES:
            return
        if not second and not trivia:
            message = 'A name with braces goes in double quotes: "x_{t-1}".'
            self.interpreter.record_error(message, index - 1)
        elif second and trivia.isspace() and second[0] not in QUOTES:
            message = (
                f'Is "{first} {second}" one variable or two? Put one name in double quotes, a '
                f"list in braces, {{{first} {second}}}, or ; between two statements."
            )
            self.interpreter.record_error(message, index)

    def _find_lexical_error(self, index: int) -> GraphSyntaxError | None:
        symbol = self.symbols[index]
        if symbol and symbol[0] in QUOTES + "<>":
            return self.tokens.create_error(describe_unexpected_character(symbol[0]), index)
        return None

    def _create_unexpected_token_error(
        self, index: int, default_message: str = ""
    ) -> GraphSyntaxError:
        operator = self.operators[index]
        token = self.identifiers[index] or operator or self.symbols[index]
        bracket = self.symbols[self.open_brackets[-1]] if self.open_brackets else None
        if bracket and (token == "" or (bracket == "[" and (operator or token in ("}", "[")))):
            message, index = f"This {bracket!r} is never closed.", self.open_brackets[-1]
        elif operator:
            message = (
                "Expected a variable's name before the arrow. Roles go on a line of their own: "
                "u [latent], then u -> x."
            )
        elif token in ("}", "]"):
            message = f"This {token!r} has no matching opening bracket."
        elif token[0] == "=" and self.identifiers[index - 1] and not self.values[index - 1]:
            return self.tokens.create_missing_value_error(index)
        elif error := self._find_lexical_error(index):
            return error
        else:
            message = default_message or describe_unexpected_character(token[0])
        return self.tokens.create_error(message, index)
