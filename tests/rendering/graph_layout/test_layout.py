import random
from itertools import combinations

import numpy as np
import pytest

from dagselect.errors import LimitError
from dagselect.graph.dag import DAG
from dagselect.rendering.graph_layout import compute_layout
from tests.reference import load_answers

CASES = load_answers("graphs/published.json")["graphs"] + load_answers("graphs/random.jsonl")[::3]


def create_arguments(case, rng):
    labels = {name: "word " * rng.choice((1, 1, 2, 5, 12)) for name in case["nodes"]}
    edges, bidirected = (list(map(tuple, case[key])) for key in ("edges", "bidirected"))
    return {"nodes": case["nodes"], "edges": edges, "bidirected": bidirected, "labels": labels}


def sample_points(link):
    t, current, pieces = np.linspace(0, 1, 120)[:, None], np.array(link.start), []
    for step in link.steps:
        control, end = np.array(step[0]), np.array(step[-1])
        pieces.append((1 - t) ** 2 * current + 2 * t * (1 - t) * control + t**2 * end)
        current = end
    return np.vstack(pieces)


def get_midpoint(link):
    points = sample_points(link)
    return points[len(points) // 2]


def assert_no_overlap(layout):
    """Assert that boxes are disjoint, edges meet only their endpoints, and all is in bounds."""
    names = list(layout.boxes)
    centers = np.array([(box.x, box.y) for box in layout.boxes.values()])
    half_sizes = np.array([(box.width, box.height) for box in layout.boxes.values()]) / 2
    overlaps = (abs(centers - centers[:, None]) < half_sizes + half_sizes[:, None]).all(axis=2)
    assert overlaps.sum() == len(names)
    corner = np.array([layout.left, layout.top])
    for link in layout.links:
        points = sample_points(link)
        inside = (abs(points[:, None] - centers) < half_sizes + 1).all(axis=2).any(axis=0)
        assert {names[i] for i in np.flatnonzero(inside)} <= {link.source, link.target}, link.key
        assert (points >= corner).all()
        assert (points <= corner + np.array([layout.width, layout.height])).all()
        for head, end in zip(link.heads, (link.target, link.source), strict=False):
            gap = (abs(head[0] - centers[names.index(end)]) - half_sizes[names.index(end)]).max()
            assert 0 <= gap <= 3, link.key


@pytest.mark.parametrize("direction", ["right", "down"])
@pytest.mark.slow
def test_layered_edges_do_not_intersect_nodes(direction):
    rng, axis = random.Random(0), "x" if direction == "right" else "y"
    for case in CASES:
        layout = compute_layout(**create_arguments(case, rng), direction=direction)
        assert_no_overlap(layout)
        for a, b in case["edges"]:
            assert getattr(layout.boxes[a], axis) < getattr(layout.boxes[b], axis)


@pytest.mark.parametrize("distribution", ["scattered", "grid", "line", "coincident", "partial"])
@pytest.mark.slow
def test_edges_do_not_intersect_nodes_at_saved_positions(distribution):
    rng = random.Random(1)
    draw_position = {
        "grid": lambda: (rng.randrange(5), rng.randrange(5)),
        "line": lambda: (rng.uniform(-900, 900), 0),
        "coincident": lambda: (1, 1),
    }.get(distribution, lambda: (rng.random(), rng.random()))
    for case in CASES[::2]:
        positioned = case["nodes"][:: 3 if distribution == "partial" else 1]
        assert_no_overlap(
            compute_layout(
                **create_arguments(case, rng), positions={n: draw_position() for n in positioned}
            )
        )


def test_moving_one_node_leaves_the_others_fixed():
    dag = DAG(CASES[4]["dagitty"])
    before, name = dag.layout(), dag.nodes[0]
    saved = dag.with_positions(before.positions | {name: before.to_position(-300, 40)})
    for after in (saved.layout(scale=before.scale), saved.layout()):
        for other, box in before.boxes.items():
            expected = (-300, 40) if other == name else (box.x, box.y)
            assert (after.boxes[other].x, after.boxes[other].y) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("unit", [1e-3, 1, 500])
def test_saved_positions_are_scale_invariant(unit):
    positions = {"a": (0, 0), "b": (unit, 0), "c": (3 * unit, 2 * unit)}
    a, b, c = compute_layout("abc", positions=positions).boxes.values()
    assert 60 <= b.x - a.x <= 300 and a.y == b.y
    assert (c.x - a.x, c.y - a.y) == pytest.approx((3 * (b.x - a.x), 2 * (b.x - a.x)))


def test_directed_and_bidirected_edges_on_one_pair_are_separated():
    straight, curved = DAG("x -> y; x <-> y").layout().links
    assert abs(get_midpoint(straight)[1] - get_midpoint(curved)[1]) > 10


def test_saved_control_point_is_used():
    (link,) = DAG('a [pos="0,0"]; b [pos="2,0"]; a -> b [pos="1,1"]').layout().links
    assert get_midpoint(link)[1] > 40


def test_shuffled_tree_has_no_crossing():
    edges = [(f"v{(i - 1) // 3}", f"v{i}") for i in range(1, 40)]
    random.Random(0).shuffle(edges)
    boxes = DAG(edges).layout(direction="right").boxes
    for (a, b), (c, d) in combinations(edges, 2):
        if boxes[a].x == boxes[c].x and a != c:
            assert (boxes[a].y < boxes[c].y) == (boxes[b].y < boxes[d].y)


def test_layout_is_deterministic():
    assert DAG(CASES[5]["dagitty"]).layout() == DAG(CASES[5]["dagitty"]).layout()


@pytest.mark.slow
def test_large_graphs_are_laid_out_or_rejected():
    chain = [(f"v{i}", f"v{i + 1}") for i in range(9_999)]
    assert len(DAG(chain).layout().links) == 9_999
    assert DAG(chain)._repr_svg_() is None
    with pytest.raises(LimitError, match="bends"):
        DAG(chain + [(f"v{i}", "v9999") for i in range(100)]).layout()
    with pytest.raises(LimitError, match="at most"):
        compute_layout(list(map(str, range(50_001))))


@pytest.mark.parametrize("seed", range(3))
def test_routes_do_not_depend_on_the_previous_layout(seed):
    rng = random.Random(seed)
    nodes = [f"v{index}" for index in range(20)]
    positions = {name: (rng.uniform(0, 6), rng.uniform(0, 4)) for name in nodes}
    edges = rng.sample(list(combinations(nodes, 2)), 45)
    arguments = {"edges": edges, "bidirected": edges[:5], "positions": positions}
    previous_changes = [
        {},
        {"edges": edges[:20] + edges[21:]},
        {"bidirected": []},
        {"positions": positions | {"v0": (3.0, 2.0)}},
        {"labels": {"v1": "a much longer label"}},
    ]
    compute_layout(["unrelated"])
    expected = compute_layout(nodes, **arguments)
    for change in previous_changes:
        compute_layout(["unrelated"])
        compute_layout(nodes, **arguments | change)
        assert compute_layout(nodes, **arguments) == expected
