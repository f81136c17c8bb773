"""Missingness indicators: the node `missing.x` is the event that the variable `x` is missing."""

from collections.abc import Collection

from dagselect.graph.core.builder import GraphBuilder

INDICATOR_PREFIX = "missing."


def find_indicators(nodes: Collection[str]) -> dict[str, str]:
    """Map each variable that has a missingness indicator among `nodes` to that indicator.

    >>> find_indicators(["x", "missing.x", "missing.w"])
    {'x': 'missing.x'}
    """
    prefixed = [node for node in nodes if node.startswith(INDICATOR_PREFIX)]
    indicators = {node.removeprefix(INDICATOR_PREFIX): node for node in prefixed}
    return {variable: node for variable, node in indicators.items() if variable in nodes}


def mark_indicators_latent(builder: GraphBuilder) -> None:
    """Make each indicator that has no role latent, so that it needs no column and is no control."""
    for node in find_indicators(builder.nodes).values():
        if builder.nodes[node].keys().isdisjoint(("exposure", "outcome", "selected", "adjusted")):
            builder.add_node(node, [("latent", True)])
