"""Conversion from and to Python objects, which are recognized without importing their library."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

lazy import networkx as nx

from dagselect.errors import GraphError
from dagselect.graph.core.attributes import (
    get_canonical_flag,
    is_described_as_latent,
    update_graph_attributes,
)
from dagselect.graph.core.builder import Edge, GraphBuilder
from dagselect.graph.formats.frames import convert_frame
from dagselect.graph.formats.lexer import format_operator
from dagselect.graph.formats.model_strings import infer_graph_type, parse_tetrad
from dagselect.utils.names import normalize_names

# The marks of causal-learn and of pgmpy, as they are written to the right of an edge.
_MARKS = {"TAIL": "", "ARROW": ">", "CIRCLE": "@", "-": "", ">": ">", "o": "@"}
_PGMPY_ROLES = {"exposures": "exposure", "outcomes": "outcome", "latents": "latent"}


def convert_object(source: object) -> GraphBuilder:
    """Convert another library's graph, a frame, a mapping from causes to effects, or pairs."""
    if (graph := _find_causal_learn_graph(source)) is not None:
        return _convert_from_causal_learn(graph)
    if hasattr(source, "getNodes") and hasattr(source, "getEdges"):
        return parse_tetrad(str(source))
    if hasattr(source, "columns") and isinstance(source, Sized):
        return convert_frame(source)
    if hasattr(source, "is_directed") and hasattr(source, "adj"):
        return convert_from_networkx(source)
    builder = GraphBuilder()
    if isinstance(source, Mapping):
        for cause, effects in source.items():
            builder.add_node(str(cause))
            for effect in normalize_names(effects):
                builder.add_edge(str(cause), effect)
        return builder
    if not isinstance(source, Iterable) or isinstance(source, bytes) or hasattr(source, "columns"):
        raise GraphError(
            f"A graph cannot be constructed from {type(source).__name__}. Pass text such as "
            "'x -> y', a networkx.DiGraph, or (cause, effect) pairs."
        )
    for pair in sorted(source, key=str) if isinstance(source, set | frozenset) else source:
        builder.add_edge(*_convert_edge(pair))
    return builder


def parse_gml(text: str) -> GraphBuilder:
    """Parse GML, the usual format of DoWhy's graphs."""
    try:
        graph = nx.parse_gml(text, label="label" if "label" in text else "id")
    except (nx.NetworkXError, RecursionError, TypeError, AttributeError) as error:
        raise GraphError(f"This GML cannot be parsed: {error}.") from None
    return convert_from_networkx(graph)


def convert_from_networkx(graph: Any) -> GraphBuilder:
    builder = GraphBuilder()
    for node, attributes in graph.nodes(data=True):
        if str(node) in builder.nodes:
            raise GraphError(f"Two nodes convert to the name {str(node)!r}. Rename one of them.")
        is_latent = is_described_as_latent(str(node), attributes.get("label"))
        builder.add_node(str(node), [("latent", is_latent), *_convert_pgmpy_roles(attributes)])
    _add_networkx_edges(builder, graph)
    for first, second, *attributes in graph.graph.get("bidirected", ()):
        builder.add_bidirected(str(first), str(second), attributes[0].items() if attributes else ())
    # pgmpy stores its latent variables in an attribute of the graph object.
    for node in getattr(graph, "latents", ()):
        builder.add_node(str(node), [("latent", True)])
    scalars = [(key, value) for key, value in graph.graph.items() if not _is_collection(value)]
    update_graph_attributes(builder.attributes, scalars)
    return builder


def convert_to_networkx(builder: GraphBuilder) -> nx.DiGraph:
    graph = nx.DiGraph()
    graph.graph.update(builder.attributes)
    graph.add_nodes_from(builder.nodes.items())
    for name, attributes in builder.nodes.items():
        if "latent" not in attributes and is_described_as_latent(name, attributes.get("label")):
            graph.nodes[name]["observed"] = True
    graph.add_edges_from((*edge, attributes) for edge, attributes in builder.edges.items())
    if builder.bidirected:
        graph.graph["bidirected"] = [
            (*pair, dict(attributes)) for pair, attributes in builder.bidirected.items()
        ]
    return graph


def _convert_pgmpy_roles(attributes: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield `attributes`, with each role that pgmpy lists under `role` or `roles` as a flag."""
    for key, value in attributes.items():
        if key not in ("role", "roles"):
            yield key, value
            continue
        names = [_PGMPY_ROLES.get(name, name) for name in normalize_names(value)]
        yield from ((name, True) for name in names if get_canonical_flag(name))
        yield key, ",".join(name for name in names if not get_canonical_flag(name)) or None


def _add_networkx_edges(builder: GraphBuilder, graph: Any) -> None:
    """Add the edges of `graph`, which may be one of pgmpy's PDAG, ADMG and MAG classes."""
    undirected = {frozenset(edge) for edge in getattr(graph, "undirected_edges", ())}
    for first, second, attributes in graph.edges(data=True):
        attributes = dict(attributes)
        operator = "->" if graph.is_directed() else "--"
        if isinstance(attributes.get("marks"), Mapping):
            marks = attributes.pop("marks")
            operator, builder.graph_type = _format_marks(marks[first], marks[second]), "mag"
        elif attributes.get("type") == "bidirected":
            operator = "<->"
            del attributes["type"]
        elif undirected and frozenset((first, second)) in undirected:
            operator, builder.graph_type = "--", "pdag"
        builder.add_marked_edge(str(first), operator, str(second), attributes.items())
    if infer_graph_type(builder) == "pag":
        builder.graph_type = "pag"


def _find_causal_learn_graph(source: object) -> Any:
    """Return the graph in what causal-learn's `pc`, `ges` or `fci` returns, or None."""
    candidates = [source, getattr(source, "G", None)]
    if isinstance(source, Mapping):
        candidates.append(source.get("G"))
    elif isinstance(source, tuple):
        candidates += source[:1]
    return next((graph for graph in candidates if hasattr(graph, "get_graph_edges")), None)


def _convert_from_causal_learn(graph: Any) -> GraphBuilder:
    builder = GraphBuilder()
    for node in graph.get_nodes():
        builder.add_node(str(node.get_name()), [("latent", str(node.get_node_type()) == "LATENT")])
    for edge in graph.get_graph_edges():
        operator = _format_marks(edge.get_endpoint1(), edge.get_endpoint2())
        first, second = edge.get_node1().get_name(), edge.get_node2().get_name()
        builder.add_marked_edge(str(first), operator, str(second))
    builder.graph_type = "pag" if getattr(graph, "pag", False) else infer_graph_type(builder)
    return builder


def _format_marks(left: object, right: object) -> str:
    if unknown := {str(left), str(right)} - _MARKS.keys():
        raise GraphError(f"An edge has the mark {min(unknown)}. Use a tail, an arrow or a circle.")
    return format_operator(_MARKS[str(left)].replace(">", "<"), _MARKS[str(right)])


def _convert_edge(pair: Any) -> Edge:
    is_ordered = _is_collection(pair) and not isinstance(pair, set | frozenset | Mapping)
    endpoints = list(pair) if is_ordered else []
    # Only NaN differs from itself.
    if len(endpoints) != 2 or any(
        node is None or node != node or _is_collection(node) for node in endpoints
    ):
        raise GraphError(f"{pair!r} is not an edge. Give each as (cause, effect): [('x', 'y')].")
    return str(endpoints[0]), str(endpoints[1])


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)
