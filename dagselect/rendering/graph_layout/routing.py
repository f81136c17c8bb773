"""Edge routing between boxes at arbitrary positions: a line, else one curve, else a polyline."""

from bisect import bisect_left, bisect_right
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from heapq import heappop, heappush
from itertools import pairwise
from math import dist
from operator import itemgetter

from dagselect.rendering.graph_layout.geometry import (
    CLEARANCE,
    Box,
    Link,
    Point,
    create_curved_link,
    create_polyline_link,
    evaluate_bezier,
    find_border_point,
)

type Obstacle = tuple[float, float, float, float, str]
"""A box as `(x, y, half_width, half_height, name)`."""

_MAX_SEARCH_STEPS = 3_000
_MAX_CACHED_QUERIES = 4_096
_HEURISTIC_WEIGHT = 1.5
_EDGE_SEPARATION = 4
_MAX_RECENT_CURVES = 30
_POLYLINE_MARGIN = CLEARANCE - 1
_CURVE_MARGIN = CLEARANCE - 3


class ObstacleIndex:
    """Geometric queries on a fixed set of boxes. No result depends on the edges of the graph.

    The results are cached, so that adding or removing an edge repeats no search for the others.
    """

    def __init__(self, boxes: Sequence[Box]) -> None:
        obstacles = [(box.x, box.y, box.width / 2, box.height / 2, box.name) for box in boxes]
        self._obstacles = [sorted(obstacles, key=itemgetter(axis)) for axis in (0, 1)]
        self._sort_keys = sorted(box.x for box in boxes), sorted(box.y for box in boxes)
        self._max_half_size = (
            max((box.width / 2 for box in boxes), default=0),
            max((box.height / 2 for box in boxes), default=0),
        )
        self.centroid = [sum(keys) / max(len(keys), 1) for keys in self._sort_keys]
        memoize = lru_cache(_MAX_CACHED_QUERIES)
        self.count_obstacles = memoize(self._count_obstacles)
        self.is_curve_clear = memoize(self._is_curve_clear)
        self.find_detour = memoize(self._find_detour)
        self.create_curved_link = memoize(create_curved_link)
        self.create_polyline_link = memoize(create_polyline_link)

    def _count_obstacles(
        self, start: Point, end: Point, margin: float, ends: tuple[str, str]
    ) -> int:
        return len(self._find_obstacles(start, end, margin, ends))

    def _find_obstacles(
        self, start: Point, end: Point, margin: float, ends: tuple[str, str]
    ) -> list[Obstacle]:
        """Return the boxes, other than `ends`, within `margin` of a line segment."""
        x, y = (start[0] + end[0]) / 2, (start[1] + end[1]) / 2
        dx, dy = end[0] - x, end[1] - y
        abs_dx, abs_dy = abs(dx), abs(dy)
        extent_x, extent_y, slack = abs_dx + margin, abs_dy + margin, margin * (abs_dx + abs_dy)
        axis, center, extent = (0, x, extent_x) if abs_dx < abs_dy else (1, y, extent_y)
        keys, extent = self._sort_keys[axis], extent + self._max_half_size[axis]
        first, last = bisect_left(keys, center - extent), bisect_right(keys, center + extent)
        return [
            box
            for box in self._obstacles[axis][first:last]
            if abs((box[0] - x) * dy - (box[1] - y) * dx)
            < box[2] * abs_dy + box[3] * abs_dx + slack
            and abs(box[0] - x) < box[2] + extent_x
            and abs(box[1] - y) < box[3] + extent_y
            and box[4] not in ends
        ]

    def _is_curve_clear(self, source: Box, control: Point, target: Box, margin: float) -> bool:
        start, end = find_border_point(source, control), find_border_point(target, control)
        if min(dist(start, control), dist(end, control)) < 12:
            return False
        # This bounds the distance between the curve and a chord over one sixth of it.
        margin += dist(control, ((start[0] + end[0]) / 2, (start[1] + end[1]) / 2)) / 72 + 1
        points = (evaluate_bezier(start, control, end, step / 6) for step in range(7))
        ends = (source.name, target.name)
        return not any(self._find_obstacles(a, b, margin, ends) for a, b in pairwise(points))

    def _find_detour(self, start: Point, end: Point, ends: tuple[str, str]) -> tuple[Point, ...]:
        """Run weighted A* over box corners, adding a box's corners when it blocks a segment."""
        predecessor: dict[Point, Point] = {start: start}
        enqueued = {(start, end)}
        heap = [(0.0, 0.0, start, end)]
        for _ in range(_MAX_SEARCH_STEPS):
            if not heap or end in predecessor:
                break
            _, length, current, candidate = heappop(heap)
            if candidate in predecessor:
                continue
            if obstacles := self._find_obstacles(current, candidate, _POLYLINE_MARGIN, ends):
                successors = _list_corners(min(obstacles, key=lambda box: dist(current, box[:2])))
            else:
                predecessor[candidate] = current
                length, current, successors = length + dist(current, candidate), candidate, [end]
            for point in successors:
                if point not in predecessor and (current, point) not in enqueued:
                    enqueued.add((current, point))
                    cost = length + dist(current, point) + _HEURISTIC_WEIGHT * dist(point, end)
                    heappush(heap, (cost, length, current, point))
        route = [end]
        while end in predecessor and route[-1] != start:
            route.append(predecessor[route[-1]])
        return tuple(self._simplify_route(route[::-1], ends))

    def _simplify_route(self, route: list[Point], ends: tuple[str, str]) -> list[Point]:
        """Return the interior points of `route` that are needed to avoid an obstacle."""
        required = route[:1]
        for corner, next_point in pairwise(route[1:]):
            if self._find_obstacles(required[-1], next_point, _POLYLINE_MARGIN, ends):
                required.append(corner)
        return required[1:]


@lru_cache(maxsize=1)
def _get_obstacle_index(boxes: tuple[Box, ...]) -> ObstacleIndex:
    """Return the index of `boxes`, reusing that of the previous layout if no box has changed."""
    return ObstacleIndex(boxes)


class EdgeRouter:
    """Routes edges one at a time, avoiding the boxes and the edges already routed."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        self._index = _get_obstacle_index(tuple(boxes))
        self._corner_usage: Counter[Point] = Counter()
        self._recent_controls: deque[Point] = deque(maxlen=_MAX_RECENT_CURVES)

    def route_edge(
        self, source: Box, target: Box, *, bidirected: bool, control: Point | None
    ) -> Link:
        """Route an edge around all other boxes. `control` is its saved control point, if any."""
        ends = (source.name, target.name)
        start, end = (source.x, source.y), (target.x, target.y)
        if control and self._index.is_curve_clear(source, control, target, 2):
            return self._index.create_curved_link(source, target, control, bidirected=bidirected)
        obstacle_count = self._index.count_obstacles(start, end, _CURVE_MARGIN, ends)
        if not obstacle_count and not bidirected:
            return self._index.create_polyline_link(source, target, (), bidirected=False)
        if bidirected or obstacle_count <= 2:
            for candidate in self._generate_controls(start, end, bidirected):
                if self._index.is_curve_clear(source, candidate, target, _CURVE_MARGIN):
                    self._recent_controls.append(candidate)
                    return self._index.create_curved_link(
                        source, target, candidate, bidirected=bidirected
                    )
        if not obstacle_count:
            control = _compute_control_point(start, end, 5)
            return self._index.create_curved_link(source, target, control, bidirected=bidirected)
        detour = self._index.find_detour(start, end, ends)
        waypoints = self._separate_corners(start, detour, end, ends)
        return self._index.create_polyline_link(source, target, waypoints, bidirected=bidirected)

    def _generate_controls(self, start: Point, end: Point, bidirected: bool) -> Iterator[Point]:
        """Yield control points: low curvature first, and the less congested side first."""
        default = min(14 + dist(start, end) / 9, 60)
        for height in (default, 11, default + 18, default + 42) if bidirected else (30, 48, 72):
            sides = [_compute_control_point(start, end, offset) for offset in (height, -height)]
            yield from sorted(sides, key=self._measure_congestion)

    def _measure_congestion(self, control: Point) -> tuple[int, int]:
        nearby_count = sum([dist(control, recent) < 110 for recent in self._recent_controls])
        return nearby_count, -round(dist(control, self._index.centroid))

    def _separate_corners(
        self, start: Point, waypoints: Sequence[Point], end: Point, ends: tuple[str, str]
    ) -> tuple[Point, ...]:
        """Move outward each waypoint that earlier edges use, so that edges do not overlap."""
        route = [start, *waypoints, end]
        for index, corner in enumerate(waypoints, start=1):
            neighbors = route[index - 1], route[index + 1]
            if usage_count := self._corner_usage[corner]:
                inner = _find_bisector_point(corner, *neighbors)
                ratio = _EDGE_SEPARATION * min(usage_count, 5) / (dist(corner, inner) or 1)
                shifted = (
                    corner[0] + (corner[0] - inner[0]) * ratio,
                    corner[1] + (corner[1] - inner[1]) * ratio,
                )
                if not any(
                    self._index.count_obstacles(neighbor, shifted, _POLYLINE_MARGIN, ends)
                    for neighbor in neighbors
                ):
                    route[index] = shifted
            self._corner_usage[corner] += 1
        return tuple(route[1:-1])


def _compute_control_point(start: Point, end: Point, height: float) -> Point:
    """Return the control point of the symmetric curve that is `height` from its chord."""
    ratio = 2 * height / (dist(start, end) or 1)
    x, y = (start[0] + end[0]) / 2, (start[1] + end[1]) / 2
    return x + (end[1] - start[1]) * ratio, y - (end[0] - start[0]) * ratio


def _list_corners(box: Obstacle) -> list[Point]:
    x, y, dx, dy = box[0], box[1], box[2] + CLEARANCE, box[3] + CLEARANCE
    return [(x - dx, y - dy), (x + dx, y - dy), (x - dx, y + dy), (x + dx, y + dy)]


def _find_bisector_point(corner: Point, before: Point, after: Point) -> Point:
    """Return a point on the bisector of the angle at `corner`."""
    in_length, out_length = dist(before, corner) or 1, dist(after, corner) or 1
    x, y = corner
    return (
        x + (before[0] - x) / in_length + (after[0] - x) / out_length,
        y + (before[1] - y) / in_length + (after[1] - y) / out_length,
    )
