"""Coordinate assignment for ordered layers.

In this module x is the direction of the edges, and y is the direction within a layer.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import inf

from dagselect.rendering.graph_layout.geometry import CLEARANCE, Point
from dagselect.rendering.graph_layout.layering import LayeredGraph

type Portal = tuple[float, float, float]
"""`(x, min_y, max_y)`: an interval that an edge must pass through."""
type WeightedVertex = tuple[int, float, float, list[tuple[int, float]]]
"""A vertex, its y offset in a tightly packed layer, and the result of `_weigh_neighbors`."""

LAYER_GAP = 48
_NODE_GAP = 36
_NODE_EDGE_GAP = 34
_EDGE_GAP = 12
# A layer with more nodes than this uses `_DENSE_NODE_GAP`, which still admits one edge.
_DENSE_LAYER_SIZE = 10
_DENSE_NODE_GAP = 2 * CLEARANCE + 3
_EDGE_SEPARATION = 4
_VERTEX_UPDATE_BUDGET = 700
_MAX_ROUNDS = 12
# Over-relaxation converges in fewer rounds.
_RELAXATION_FACTOR = 1.5
# Dummy vertices have a larger weight, so that long edges are straight.
_DUMMY_WEIGHT = 3.0


def assign_coordinates(
    graph: LayeredGraph, sizes: Sequence[Point]
) -> tuple[list[Point], list[list[Point]]]:
    """Return the center of each node and the waypoints of each directed edge."""
    node_count = graph.node_count
    half_heights = [size[1] / 2 for size in sizes] + [0.0] * (len(graph.rank) - node_count)
    vertex_y = _compute_vertex_y(graph, half_heights)
    layer_widths = [
        max(sizes[vertex][0] for vertex in layer if vertex < node_count) for layer in graph.layers
    ]
    layer_x = _compute_layer_x(graph, vertex_y, layer_widths)
    centers = [(layer_x[graph.rank[node]], vertex_y[node]) for node in range(node_count)]
    portals = _compute_portals(graph, vertex_y, half_heights, layer_x, layer_widths)
    waypoints = []
    for source, *dummies, target in graph.chains:
        corridor = [
            portals[source][-1],
            *(portal for dummy in dummies for portal in portals[dummy]),
            portals[target][0],
        ]
        waypoints.append(_find_shortest_polyline(centers[source], corridor, centers[target]))
    return centers, waypoints


def _compute_vertex_y(graph: LayeredGraph, half_heights: list[float]) -> list[float]:
    """Move each vertex toward its neighbors, layer by layer, preserving the order and the gaps."""
    node_count = graph.node_count
    vertex_y = [0.0] * len(half_heights)
    layers: list[list[WeightedVertex]] = []
    for layer in graph.layers:
        is_dense = sum(vertex < node_count for vertex in layer) > _DENSE_LAYER_SIZE
        gaps = (_EDGE_GAP, _NODE_EDGE_GAP, _DENSE_NODE_GAP if is_dense else _NODE_GAP)
        offsets = [0.0]
        for a, b in pairwise(layer):
            gap = gaps[(a < node_count) + (b < node_count)]
            offsets.append(offsets[-1] + half_heights[a] + half_heights[b] + gap)
        layers.append([])
        for vertex, offset in zip(layer, offsets, strict=True):
            vertex_y[vertex] = offset - offsets[-1] / 2
            layers[-1].append((vertex, offset, *_weigh_neighbors(graph, vertex)))
    rounds = max(3, min(_MAX_ROUNDS, _VERTEX_UPDATE_BUDGET // len(half_heights)))
    for remaining_rounds in reversed(range(rounds)):
        _relax_layers(layers, vertex_y, _RELAXATION_FACTOR if remaining_rounds > 1 else 1.0)
        layers.reverse()
    return vertex_y


def _weigh_neighbors(graph: LayeredGraph, vertex: int) -> tuple[float, list[tuple[int, float]]]:
    """Return the total weight of `vertex`, and each neighbor's fraction of it."""
    neighbors = graph.predecessors[vertex] + graph.successors[vertex]
    if vertex >= graph.node_count:
        return 2 * _DUMMY_WEIGHT, [(neighbors[0], 0.5), (neighbors[1], 0.5)]
    weights = [_DUMMY_WEIGHT if neighbor >= graph.node_count else 1.0 for neighbor in neighbors]
    total = sum(weights) or 0.01
    return total, list(zip(neighbors, [weight / total for weight in weights], strict=True))


def _relax_layers(layers: list[list[WeightedVertex]], vertex_y: list[float], factor: float) -> None:
    """Update `vertex_y` by isotonic regression (pool adjacent violators) in each layer."""
    for layer in layers:
        pools: list[tuple[float, float, int]] = []
        for pool_start, (vertex, offset, weight, neighbors) in enumerate(layer):
            target = 0.0
            for neighbor, fraction in neighbors:
                target += vertex_y[neighbor] * fraction
            target = vertex_y[vertex] + (target - vertex_y[vertex]) * factor - offset
            while pools and pools[-1][0] > target:
                pool_target, pool_weight, pool_start = pools.pop()
                target = (target * weight + pool_target * pool_weight) / (weight + pool_weight)
                weight += pool_weight
            pools.append((target, weight, pool_start))
        shift, _, pool_start = pools.pop()
        for index in range(len(layer) - 1, -1, -1):
            if index < pool_start:
                shift, _, pool_start = pools.pop()
            vertex_y[layer[index][0]] = shift + layer[index][1]


def _compute_layer_x(
    graph: LayeredGraph, vertex_y: list[float], layer_widths: list[float]
) -> list[float]:
    """Return the x of each layer. The gap between layers grows with the slope of their edges."""
    layer_x = [0.0]
    for layer, (width, next_width) in zip(graph.layers, pairwise(layer_widths), strict=False):
        spans = [abs(vertex_y[a] - vertex_y[b]) for a in layer for b in graph.successors[a]]
        gap = max(LAYER_GAP, min(max(spans, default=0) / 3, 5 * LAYER_GAP))
        layer_x.append(layer_x[-1] + width / 2 + gap + next_width / 2)
    return layer_x


def _compute_portals(
    graph: LayeredGraph,
    vertex_y: list[float],
    half_heights: list[float],
    layer_x: list[float],
    layer_widths: list[float],
) -> list[tuple[Portal, ...]]:
    """Return, for each vertex, its portals at the entry, the center and the exit of its layer."""
    portals: list[tuple[Portal, ...]] = [()] * len(vertex_y)
    for layer, x, width in zip(graph.layers, layer_x, layer_widths, strict=True):
        entry_x, exit_x = x - width / 2 - CLEARANCE, x + width / 2 + CLEARANCE
        lower = _compute_y_bounds(layer, graph.node_count, vertex_y, half_heights, 1)
        upper = _compute_y_bounds(layer[::-1], graph.node_count, vertex_y, half_heights, -1)[::-1]
        for vertex, (low, inner_low), (high, inner_high) in zip(layer, lower, upper, strict=True):
            portals[vertex] = (entry_x, low, high), (x, inner_low, inner_high), (exit_x, low, high)
    return portals


def _compute_y_bounds(
    layer: list[int], node_count: int, vertex_y: list[float], half_heights: list[float], sign: int
) -> list[tuple[float, float]]:
    """Return, for each vertex, the bounds that the previous node and the previous vertex impose."""
    bounds = []
    node_bound, previous = -sign * inf, -1
    for vertex in layer:
        vertex_bound = node_bound
        if previous >= node_count:
            vertex_bound = (vertex_y[previous] + vertex_y[vertex] + sign * _EDGE_SEPARATION) / 2
        bounds.append((node_bound, vertex_bound))
        if vertex < node_count:
            margin = half_heights[vertex] + CLEARANCE + _EDGE_SEPARATION
            node_bound = vertex_y[vertex] + sign * margin
        else:
            node_bound += sign * _EDGE_SEPARATION
        previous = vertex
    return bounds


def _find_shortest_polyline(start: Point, portals: list[Portal], end: Point) -> list[Point]:
    """Return the corners of the shortest line through `portals`, by the funnel algorithm."""
    portals = [*portals, (end[0], end[1], end[1])]
    corners: list[Point] = []
    x, y = start
    min_slope, max_slope = -inf, inf
    min_index = max_index = index = 0
    while index < len(portals):
        portal_x, low, high = portals[index]
        low_slope, high_slope = (low - y) / (portal_x - x), (high - y) / (portal_x - x)
        if low_slope > max_slope + 1e-9 or high_slope < min_slope - 1e-9:
            index, side = (max_index, 2) if low_slope > max_slope + 1e-9 else (min_index, 1)
            x, y = portals[index][0], portals[index][side]
            corners.append((x, y))
            min_slope, max_slope = -inf, inf
        else:
            if low_slope >= min_slope:
                min_slope, min_index = low_slope, index
            if high_slope <= max_slope:
                max_slope, max_index = high_slope, index
        index += 1
    return corners
