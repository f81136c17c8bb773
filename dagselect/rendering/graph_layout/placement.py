"""Conversion of saved positions, on any scale, to pixels, and placement without overlap."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import product
from math import dist, floor, inf
from statistics import median

from dagselect.rendering.graph_layout.geometry import CLEARANCE, Point

DEFAULT_SCALE = 100.0
"""Pixels per unit of a saved position, unless that makes the drawing unreadable."""

_MIN_GAP = 2 * CLEARANCE + 2
_NEIGHBOR_DISTANCE = 120
_MAX_STRETCH = 3.0
_MAX_COORDINATE = 1e7
_CELL_SIZE = 256


def compute_scale(positions: Mapping[str, Point], sizes: Mapping[str, Point]) -> Point:
    """Return the pixels per unit, in x and in y, that give neighbors a readable distance."""
    points = sorted(set(positions.values()))
    sample = points[:: len(points) // 40 + 1]
    distances = [min((dist(a, b) for b in points if a != b), default=1.0) for a in sample]
    median_distance = max(median(distances), 1e-9)
    scale = DEFAULT_SCALE
    if not 50 <= median_distance * scale <= 300:
        scale = _NEIGHBOR_DISTANCE / median_distance
    extent = max(1.0, *(abs(coordinate) for point in points for coordinate in point))
    scale = min(scale, _MAX_COORDINATE / extent)
    grid = OccupancyGrid()
    stretch = [1.0, 1.0]
    for name, (x, y) in positions.items():
        center, size = (x * scale, y * scale), sizes[name]
        for neighbor, neighbor_size in grid.find_collisions(center, size):
            gaps = abs(center[0] - neighbor[0]), abs(center[1] - neighbor[1])
            required_stretch = [
                ((size[axis] + neighbor_size[axis]) / 2 + 2 * _MIN_GAP) / gap if gap else inf
                for axis, gap in enumerate(gaps)
            ]
            if min(required_stretch) <= _MAX_STRETCH:
                axis = required_stretch.index(min(required_stretch))
                stretch[axis] = max(stretch[axis], required_stretch[axis])
        grid.insert_box(center, size)
    return scale * stretch[0], scale * stretch[1]


class OccupancyGrid:
    """A spatial hash of the boxes placed so far."""

    def __init__(self) -> None:
        self._cells: defaultdict[tuple[int, int], dict[Point, Point]] = defaultdict(dict)
        self._search_radii: dict[Point, int] = {}

    def insert_box(self, center: Point, size: Point) -> None:
        for cell in _find_cells(center, size):
            self._cells[cell][center] = size

    def find_collisions(self, center: Point, size: Point) -> Iterator[tuple[Point, Point]]:
        """Yield the center and size of each box within `_MIN_GAP` of the given box."""
        for cell in _find_cells(center, size):
            for neighbor, neighbor_size in self._cells[cell].items():
                if (
                    abs(center[0] - neighbor[0]) < (size[0] + neighbor_size[0]) / 2 + _MIN_GAP
                    and abs(center[1] - neighbor[1]) < (size[1] + neighbor_size[1]) / 2 + _MIN_GAP
                ):
                    yield neighbor, neighbor_size

    def insert_nearest(self, requested: Point, size: Point) -> Point:
        """Insert a box at the free position nearest to `requested`, and return that position."""
        radius = self._search_radii.get(requested, 0)
        while True:
            for dx, dy in _list_ring_offsets(radius):
                center = requested[0] + dx * _MIN_GAP, requested[1] + dy * _MIN_GAP
                if not any(self.find_collisions(center, size)):
                    self._search_radii[requested] = radius
                    self.insert_box(center, size)
                    return center
            radius += 1


def _list_ring_offsets(radius: int) -> list[tuple[int, int]]:
    side = range(-radius, radius + 1)
    ring = {*product(side, (-radius, radius)), *product((-radius, radius), side)}
    return sorted(ring, key=lambda step: (step[0] ** 2 + step[1] ** 2, -step[1], -step[0]))


def _find_cells(center: Point, size: Point) -> Iterator[tuple[int, int]]:
    ranges = []
    for coordinate, length in zip(center, size, strict=True):
        margin = (length + _MIN_GAP) / 2
        first = floor((coordinate - margin) / _CELL_SIZE)
        ranges.append(range(first, floor((coordinate + margin) / _CELL_SIZE) + 1))
    return product(ranges[0], ranges[1])
