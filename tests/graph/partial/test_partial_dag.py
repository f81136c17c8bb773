"""Construction, editing, serialization and explanations of partially oriented graphs."""

import pickle
from itertools import combinations, pairwise
from xml.etree import ElementTree

import pytest

from dagselect import DAG, CycleError, GraphError, LimitError, NotIdentifiedError
from dagselect.graph.partial import PartialDAG, read_graph

TEXTS = [
    "x [exposure]; u [latent]; u -> x; x -- w [label=unclear]; w -> y; x <-> y",
    "pdag { a -- b -- c; c -> d; e -> d }",
    "mag { i -> x -> y; y <-> z }",
    "pag { a @-> x; b @-> x; x -> y; a @-@ c; y <-> z; d @-> z }",
]


@pytest.mark.parametrize("text", TEXTS)
def test_text_file_and_pickle_round_trips_preserve_graph(text, tmp_path):
    graph = PartialDAG(text)
    assert PartialDAG(graph.to_dagitty()) == graph
    assert read_graph(graph.save(tmp_path / "graph.dag")) == graph
    assert pickle.loads(pickle.dumps(graph)) == graph
    if graph.kind in ("dag", "pag"):
        assert read_graph(graph.save(tmp_path / "graph.dot")) == graph
    else:
        with pytest.raises(GraphError, match="DOT cannot record"):
            graph.to_dot()


@pytest.mark.parametrize("text", TEXTS)
def test_dag_rejects_partial_graph_and_names_partial_dag(text):
    for source in (text, PartialDAG(text)):
        with pytest.raises(GraphError, match="PartialDAG"):
            DAG(source)


@pytest.mark.parametrize("text", TEXTS)
def test_drawing_has_one_mark_per_arrowhead_or_circle(text):
    graph = PartialDAG(text)
    links = graph.layout().links
    assert {link.key for link in links} >= set(graph.partial_edges)
    for link in links:
        assert len(link.heads) == sum(mark in "<>@" for mark in link.key[1])
    assert ElementTree.fromstring(graph.to_svg()).tag.endswith("svg")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a -- b; a -> b", "both"),
        ("a -- a", "itself"),
        ("pdag { a -- b -- c -- d -- a }", "represents no graph"),
        ("pdag { a -> b -- c <- d }", "represents no graph"),
        ("pdag { a <-> b }", "hidden common causes"),
        ("pag { a -- b }", "selection bias"),
        ("mag { a -> b -> c; a <-> c }", "a is an ancestor of c"),
        ("mag { a <-> b <-> c <-> d; b -> d; c -> a }", "no set separates a and d"),
    ],
)
def test_inconsistent_graph_is_rejected(text, message):
    with pytest.raises(GraphError, match=message):
        PartialDAG(text)


def test_directed_cycle_is_rejected():
    with pytest.raises(CycleError):
        PartialDAG("a -> b -> c -> a; c -- d")


def test_header_decides_whether_new_colliders_are_allowed():
    text = "i -> x -- y"
    assert not PartialDAG(text).query("x", "y").identifiable
    assert PartialDAG(text, kind="pdag").query("x", "y").is_valid([])


def test_orient_rejects_direction_that_contradicts_implied_one():
    with pytest.raises(GraphError, match="allow only b -> c"):
        PartialDAG("pdag { a -- b -- c }").orient("a -> b; c -> b")


def test_check_names_direction_under_which_set_fails():
    query = PartialDAG("x -- w; {x w} -> y").query("x", "y")
    assert query.check([]).reason == "The back-door path x <- w -> y is open (if w -> x)."
    assert query.check("w").reason.endswith("x -> w -> y (if x -> w).")
    assert query.classify()["w"].role == "depends on direction"


def test_only_relevant_edge_is_decisive():
    query = PartialDAG("x -- w; {x w} -> y; w -- a -- b; p -- q; {p q} -> y").query("x", "y")
    assert query.decisive_edges == (("w", "--", "x"),)
    assert "If x -> w, control for nothing." in query.identification().message


def test_reverse_direction_implies_zero_effect():
    answers = PartialDAG("pdag { x -- y }").query("x", "y").answers()
    assert {answer.label: answer.implies_zero_effect for answer in answers} == {
        "x -> y": False,
        "y -> x": True,
    }


def test_invisible_edge_is_explained_and_has_no_decisive_edge():
    query = PartialDAG("mag { x -> y }").query("x", "y")
    assert "x -> y is not visible" in query.check([]).reason
    assert query.decisive_edges == query.answers() == ()


def test_circle_edge_of_pag_is_decisive():
    query = PartialDAG("pag { w @-@ x; x @-@ y }").query("x", "y")
    assert {answer.label for answer in query.answers() if answer.query.identifiable}
    assert not any(answer.query.decisive_edges for answer in query.answers())


def test_collider_is_risky_if_members_have_different_optimal_sets():
    graph = PartialDAG("pag { a <-> d; e @-> a; y <-> d; y @-@ f; e -> x; f @-> d }")
    query = graph.query("x", "y")
    assert query.are_valid([["a"], ["a", "d"]]) == [True, False]
    assert query.classify()["d"].verdict == "risky"


def test_direct_effect_is_valid_under_both_directions():
    query = PartialDAG("x -- w; {x w} -> y").query("x", "y", effect="direct")
    assert list(query.minimal_sets()) == [{"w"}]
    with pytest.raises(GraphError, match="no direct effects"):
        PartialDAG("mag { x -> y }").query("x", "y", effect="direct")


def test_constraints_apply_to_every_orientation():
    query = PartialDAG("a -> x -> y; a -- b; b -> y; y -- d").query("x", "y")
    assert list(query.minimal_sets(exclude="b")) == [{"a"}]
    assert query.cheapest_set({"b": 3}) == {"a"}
    with pytest.raises(NotIdentifiedError, match="No valid set contains d"):
        query.pool(include="d")
    with pytest.raises(GraphError, match="d cannot be optional"):
        query.pool(extra="d")


@pytest.mark.parametrize("method", ["instruments", "front_door_sets", "causal_paths", "fragility"])
def test_analysis_of_one_dag_is_rejected(method):
    query = PartialDAG("pdag { i -> x -> y; i -- j }").query("x", "y")
    with pytest.raises(GraphError, match="needs one DAG"):
        getattr(query, method)()


def test_edges_between_confounders_are_not_enumerated():
    names = [f"c{index}" for index in range(30)]
    edges = "; ".join(f"{a} -- {b}" for a, b in combinations(names, 2))
    query = PartialDAG(f"{edges}; {{{' '.join(names)}}} -> {{x y}}; x -> y").query("x", "y")
    assert list(query.minimal_sets()) == [set(names)]


@pytest.mark.slow
def test_large_class_needs_criterion():
    text = "; ".join(f"v{a} -- v{b}" for a, b in pairwise(range(40)))
    with pytest.raises(LimitError, match="too many orientations"):
        PartialDAG(text).query("v0", "v39")
    assert PartialDAG(text, kind="pdag").query("v0", "v39").decisive_edges == (("v0", "--", "v1"),)
