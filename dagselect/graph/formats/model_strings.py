"""The text that structure-learning programs print: Tetrad, causal-learn and bnlearn."""

import re

from dagselect.graph.core.builder import GraphBuilder
from dagselect.graph.core.errors import GraphSyntaxError
from dagselect.graph.formats.lexer import format_operator

_TETRAD_NODES = re.compile(r"^[ \t]*Graph Nodes:\s*+(?!Graph Edges:)(.+)$", re.MULTILINE)
_TETRAD_EDGES = re.compile(r"^[ \t]*Graph Edges:[ \t]*$", re.MULTILINE)
_TETRAD_EDGE = re.compile(r"\s*\d+\.\s+(.+?)\s+([-<o])-([->o])\s+(.+?)\s*")
_TETRAD_ITEM = re.compile(r"^[ \t]*\d+\.\s|\s[-<o]-[->o]\s", re.MULTILINE)
# Edge properties and bootstrap frequencies follow the second name.
_TETRAD_SUFFIX = re.compile(r"(?:\s(?:dd|nl|pd|pl))*+(?:\s+\[.*)?$")
_TETRAD_MARKS = {"-": "", "o": "@", "<": "<", ">": ">"}
_BNLEARN_NODE = re.compile(r"\[([^\[\]|]+)(?:\|([^\[\]|]+))?\]\s*+")
_BNLEARN_MODEL = re.compile(rf"\s*+(?:{_BNLEARN_NODE.pattern})++")


def is_tetrad_format(text: str) -> bool:
    return "Graph Edges:" in text and _TETRAD_EDGES.search(text) is not None


def parse_tetrad(text: str) -> GraphBuilder:
    """Parse the sections "Graph Nodes" and "Graph Edges". A name in parentheses is latent."""
    builder = GraphBuilder()
    section, *others = _TETRAD_EDGES.finditer(text)
    if others:
        message = "This is a second graph. Copy each graph to a file of its own."
        raise GraphSyntaxError(message, text, others[0].start())
    if nodes := _TETRAD_NODES.search(text):
        separator = next((mark for mark in ";," if mark in nodes[1]), None)
        for entry in filter(None, map(str.strip, nodes[1].split(separator))):
            is_latent = entry.startswith("(") and entry.endswith(")")
            builder.add_node(entry[1:-1] if is_latent else entry, [("latent", is_latent)])
    has_pag_properties = False
    for line in re.compile(r"^.*\S.*$", re.MULTILINE).finditer(text, section.end()):
        if not (edge := _TETRAD_EDGE.fullmatch(line[0])):
            # A heading starts another section, and anything may follow the last edge.
            is_heading = line[0].rstrip().endswith(":")
            if is_heading or not _TETRAD_ITEM.search(text, line.start()):
                break
            raise GraphSyntaxError("Expected an edge such as 1. a --> b.", text, line.start())
        first, second = edge[1], _TETRAD_SUFFIX.sub("", edge[4])
        has_pag_properties |= bool(re.match(r"\s(dd|nl|pd|pl)", edge[4][len(second) :]))
        for name in (first, second) if nodes else ():
            if name not in builder.nodes:
                message = f"{name!r} is not listed under Graph Nodes. Add it."
                raise GraphSyntaxError(message, text, line.start())
        operator = format_operator(_TETRAD_MARKS[edge[2]], _TETRAD_MARKS[edge[3]])
        builder.add_marked_edge(first, operator, second)
    builder.graph_type = "pag" if has_pag_properties else infer_graph_type(builder)
    return builder


def infer_graph_type(builder: GraphBuilder) -> str:
    """Return the class of a graph that a search algorithm produced, judging by its marks."""
    if any("@" in operator for _, operator, _ in builder.partial_edges):
        return "pag"
    return "pdag" if builder.partial_edges else ""


def is_bnlearn_format(text: str) -> bool:
    return _BNLEARN_MODEL.fullmatch(text) is not None


def parse_bnlearn(text: str) -> GraphBuilder:
    """Parse a model string such as `[a][b|a][c|a:b]`."""
    builder, matches = GraphBuilder(), list(_BNLEARN_NODE.finditer(text))
    for match in matches:
        builder.add_node(match[1].strip())
    for match in matches:
        for parent in map(str.strip, match[2].split(":") if match[2] else ()):
            if parent not in builder.nodes:
                message = f"{parent!r} is a parent but has no brackets of its own. Add [{parent}]."
                raise GraphSyntaxError(message, text, match.start(2))
            builder.add_edge(parent, match[1].strip())
    return builder
