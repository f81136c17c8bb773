"""Justifications of edges that a graph omits. Having no edge, they are graph attributes.

absent_1="training <-> wage: Places were assigned by lottery."
"""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

from dagselect.graph.core.attributes import sanitize_text
from dagselect.graph.core.builder import GraphBuilder, MarkedEdge

_KEY_PATTERN = re.compile(r"absent_\d+")
_VALUE_PATTERN = re.compile(r"(\S+) (->|<->) ([^\s:]+): ?(.*)")


def get_absent_edges(builder: GraphBuilder) -> dict[MarkedEdge, str]:
    """Return the justification of each omitted edge, unless the graph now has the edge."""
    justifications = {}
    for key, value in builder.attributes.items():
        if not (_KEY_PATTERN.fullmatch(key) and (match := _VALUE_PATTERN.fullmatch(value))):
            continue
        first, operator, second = unquote(match[1]), match[2], unquote(match[3])
        if operator == "->":
            is_present = (first, second) in builder.edges
        else:
            is_present = builder.get_bidirected_key(first, second) in builder.bidirected
        if first in builder.nodes and second in builder.nodes and not is_present:
            justifications[first, operator, second] = match[4]
    return justifications


def set_absent_edges(builder: GraphBuilder, justifications: Mapping[MarkedEdge, str]) -> None:
    """Replace the justifications of omitted edges in `builder`."""
    for key in list(filter(_KEY_PATTERN.fullmatch, builder.attributes)):
        del builder.attributes[key]
    for number, ((first, operator, second), text) in enumerate(justifications.items(), start=1):
        value = f"{quote(first)} {operator} {quote(second)}: {text}"
        builder.attributes[f"absent_{number}"] = sanitize_text(value)
