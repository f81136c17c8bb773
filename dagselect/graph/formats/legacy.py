"""The reader for dagitty's legacy format: variables, a blank line, then the edges.

The edges are adjacency lists, or a matrix of zeros and ones whose rows are causes.
"""

import re
from itertools import compress
from urllib.parse import unquote

from dagselect.errors import GraphError
from dagselect.graph.core.builder import Edge, GraphBuilder
from dagselect.graph.core.errors import GraphSyntaxError

_VARIABLE_LINE = re.compile(r"\s*([^\s{}<>\"#]+)[ \t]+([EOAUS1]+)(?:[ \t]+@(\S+))?\s*")
_BLANK_LINE = re.compile(r"\n[ \t]*\n")

type EdgeSettings = dict[Edge, list[tuple[str, str]]]


def is_legacy_format(text: str) -> bool:
    if "->" in text or "<-" in text:
        return False
    variable_section, *edge_section = _BLANK_LINE.split(text.strip(), maxsplit=1)
    lines_match = all(_VARIABLE_LINE.fullmatch(line) for line in variable_section.split("\n"))
    return lines_match and bool(edge_section or "@" in variable_section)


def parse_legacy_format(text: str) -> GraphBuilder:
    builder = GraphBuilder()
    edges: EdgeSettings = {}
    in_edge_section = False
    variable_section, *edge_section = _BLANK_LINE.split(text.strip(), maxsplit=1)
    matrix = _parse_matrix("".join(edge_section), variable_section.count("\n") + 1)
    for line in re.finditer(r"^.*$", text, re.MULTILINE):
        try:
            if not line[0].strip():
                in_edge_section = bool(builder.nodes)
            elif not in_edge_section:
                _parse_variable_line(line[0], builder)
            elif not matrix:
                edges.update(_parse_edge_line(line[0], builder))
        except GraphError as error:
            raise GraphSyntaxError(str(error), text, line.start()) from None
    for cause, row in zip(builder.nodes, matrix, strict=False):
        edges |= {(cause, effect): [] for effect in compress(builder.nodes, row)}
    for (cause, effect), settings in edges.items():
        add_edge = builder.add_bidirected if (effect, cause) in edges else builder.add_edge
        add_edge(cause, effect, settings)
    return builder


def _parse_matrix(section: str, size: int) -> list[list[bool]]:
    """Return the rows of `section` if it is a binary matrix of `size` rows and columns, else []."""
    rows = [line.split() for line in section.split("\n") if line.strip()]
    if len(rows) != size or any(len(row) != size or set(row) - {"0", "1"} for row in rows):
        return []
    return [[entry == "1" for entry in row] for row in rows]


def _parse_variable_line(line: str, builder: GraphBuilder) -> None:
    name, flags, *positions = line.split()
    settings: list[tuple[str, object]] = [(flag, True) for flag in flags if flag != "1"]
    settings += [("pos", position[1:]) for position in positions]
    builder.add_node(unquote(name), settings)


def _parse_edge_line(line: str, builder: GraphBuilder) -> EdgeSettings:
    """Parse a cause and its effects. `@x,y` after an effect is that edge's control point."""
    cause, *fields = map(unquote, line.split())
    edges: EdgeSettings = {}
    for field in fields:
        if field.startswith("@") and edges:
            next(reversed(edges.values())).append(("pos", field[1:]))
        else:
            edges[cause, field] = []
    for name in (cause, *(effect for _, effect in edges)):
        if name not in builder.nodes:
            raise GraphError(f"{name!r} is not among the variables above the blank line. Add it.")
    return edges
