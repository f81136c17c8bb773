"""The layout of a partially oriented graph: that of one member, with the marks redrawn."""

import math
from dataclasses import dataclass, replace

from dagselect.graph.core.attributes import Point
from dagselect.graph.core.builder import MarkedEdge
from dagselect.graph.dag import DAG
from dagselect.graph.drawing import compute_graph_layout
from dagselect.graph.partial.graph_class import GraphClass
from dagselect.rendering.graph_layout import Layout
from dagselect.rendering.graph_layout.geometry import Box, EdgeKey, Link, find_border_point

_CIRCLE_RADIUS = 4.2
_CIRCLE_THICKNESS = 1.3
_CIRCLE_VERTEX_COUNT = 16


@dataclass(frozen=True, kw_only=True)
class MarkedLink(Link):
    """An edge with an unknown mark. A circle is a ring-shaped polygon among its `heads`."""

    edge: MarkedEdge

    @property
    def key(self) -> EdgeKey:
        return self.edge


def compute_partial_layout(
    graph: GraphClass, direction: str = "auto", scale: Point | None = None
) -> Layout:
    """Lay out `graph` as `compute_graph_layout` does."""
    builder = graph.to_builder()
    edges_by_direction = {}
    for edge, attributes in builder.partial_edges.items():
        first, _, second = edge
        # A member's directions are acyclic, and every `@->` is `->` or `<->` in it.
        tail, operator, head = graph.default_member.get_edge(first, second)
        if operator == "<-":
            tail, head = head, tail
        is_bidirected = operator == "<->"
        (builder.bidirected if is_bidirected else builder.edges)[tail, head] = attributes
        edges_by_direction[tail, "<->" if is_bidirected else "->", head] = edge
    builder.partial_edges, builder.graph_type = {}, ""
    layout = compute_graph_layout(DAG(builder), direction, scale)
    links = list(layout.links)
    for index, link in enumerate(links):
        if link.key in edges_by_direction:
            links[index] = _redraw_marks(link, edges_by_direction[link.key], layout)
    return replace(layout, links=tuple(links))


def _redraw_marks(link: Link, edge: MarkedEdge, layout: Layout) -> MarkedLink:
    """Replace the marks of `link`. If `edge` has an arrowhead, it is at `link.target`."""
    operator, end, heads = edge[1], link.steps[-1][-1], link.heads[:1]
    points = [link.start, *(point for segment in link.steps for point in segment)]
    start, rings = _draw_end(layout.boxes[link.source], points[1], has_circle=operator != "--")
    if operator != "@->":
        end, heads = _draw_end(layout.boxes[link.target], end, has_circle=operator != "--")
    last = link.steps[-1]
    steps = (*link.steps[:-1], (end,) if len(last) == 1 else (last[0], end))
    return MarkedLink(link.source, link.target, False, start, steps, (*heads, *rings), edge=edge)


def _draw_end(box: Box, toward: Point, *, has_circle: bool) -> tuple[Point, tuple]:
    """Return where a line that leaves `box` starts, and the polygons of its mark."""
    x, y = find_border_point(box, toward)
    if not has_circle:
        return (x, y), ()
    angle = math.atan2(toward[1] - box.y, toward[0] - box.x)
    offset = _CIRCLE_RADIUS + 1.5
    center_x, center_y = x + offset * math.cos(angle), y + offset * math.sin(angle)
    step = math.tau / _CIRCLE_VERTEX_COUNT
    angles = [angle + index * step for index in range(_CIRCLE_VERTEX_COUNT + 1)]
    outer, inner = (
        [(center_x + radius * math.cos(t), center_y + radius * math.sin(t)) for t in angles]
        for radius in (_CIRCLE_RADIUS, _CIRCLE_RADIUS - _CIRCLE_THICKNESS)
    )
    # The inner boundary runs in the opposite direction, which leaves the center unfilled.
    return outer[0], ((*outer, *reversed(inner)),)
