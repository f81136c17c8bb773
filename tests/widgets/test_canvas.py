from itertools import combinations
from xml.etree import ElementTree

import pytest

import dagselect as ds
from tests.widgets.drivers import send_request
from tests.widgets.studies import attendance, create_large_study

TIERS = "tier before: a b c d\ntier: x [treatment]\ntier: m\ntier: y [outcome]"


def get_nodes(widget):
    return {node["name"]: node for node in widget.scene["panels"]["graph"]["nodes"]}


@pytest.mark.parametrize("node_count", [25, 60])
def test_large_graph_has_distinct_labels_and_no_overlap(node_count):
    editor = ds.edit(create_large_study(node_count, 10, has_long_names=True).dag)
    nodes = get_nodes(editor).values()
    assert len({node["lines"] for node in nodes}) == node_count
    for a, b in combinations(nodes, 2):
        x_overlap = abs(a["x"] - b["x"]) < (a["width"] + b["width"]) / 2
        assert not (x_overlap and abs(a["y"] - b["y"]) < (a["height"] + b["height"]) / 2)
    assert "household_income_wave0" in editor.to_svg()


def test_collapsed_tier_is_controlled_moved_and_expanded_as_a_unit():
    widget = ds.widgets.StudyWidget(TIERS)
    assert list(get_nodes(widget)) == ["before", "x", "m", "y"]
    assert ("before", "->", "x") in widget.scene["panels"]["validity"]["biasing_edges"]
    assert send_request(widget, "toggle_control", name="before")["panels"]["validity"]["valid"]
    assert widget.controls == ("a", "b", "c", "d")
    assert widget.scene["text"].startswith("tier before: a b c d\n")
    assert ds.DAG(widget.scene["text"]) == widget.dag
    send_request(widget, "move_nodes", positions={"before": [-300.5, 40.5]})
    assert (get_nodes(widget)["before"]["x"], get_nodes(widget)["before"]["y"]) == (-300.5, 40.5)
    send_request(widget, "remove_edge", edge=["before", "->", "m"])
    assert widget.dag.forbidden_edges == tuple((name, "m") for name in "abcd")
    send_request(widget, "set_collapsed", cluster="before", is_collapsed=False)
    assert get_nodes(widget)["a"]["cluster"] == "before"


def test_group_is_created_connected_and_dissolved():
    editor = ds.edit("a -> x; b; x -> y")
    send_request(editor, "group_nodes", group="family", names=["a", "b"])
    assert get_nodes(editor)["family"]["is_group"]
    send_request(editor, "add_edges", edges=[["family", "->", "y"]])
    assert set(editor.dag.parents("y")) == {"a", "b", "x"}
    send_request(editor, "group_nodes", group="family", names=[])
    assert set(get_nodes(editor)) == {"a", "b", "x", "y"} and not editor.dag.groups


def test_unknown_direction_is_checked_in_every_orientation():
    widget = attendance().widget()
    widget.controls = ["ACT", "priGPA"]
    edge = ["priGPA", "->", "atndrte"]
    scene = send_request(widget, "replace_edge", edge=edge, replacement=["priGPA", "--", "atndrte"])
    assert isinstance(widget.dag, ds.PartialDAG) and scene["panels"]["validity"]["valid"] is False
    for key, _ in scene["tabs"]:
        assert "unexpected" not in str(send_request(widget, "select_tab", key=key))
    send_request(widget, "replace_edge", edge=["priGPA", "--", "atndrte"], replacement=edge)
    assert isinstance(widget.dag, ds.DAG) and widget.check.valid


def test_only_observed_nodes_without_a_column_are_marked():
    widget = attendance().widget()
    send_request(widget, "rename_node", old="ACT", new="score")
    assert [name for name, node in get_nodes(widget).items() if node["lacks_column"]] == ["score"]


def test_annotated_figure_has_a_legend_entry_for_each_symbol():
    widget = attendance().widget()
    widget.controls = ["ACT"]
    annotated, plain = (ElementTree.fromstring(widget.to_svg(annotated=flag)) for flag in (1, 0))
    legend = {"treatment", "outcome", "latent", "controlled for", "good", "bad", "unobserved"}
    assert legend | {"causal path", "open biasing path"} <= set(annotated.itertext())
    assert len(annotated.findall(".//*[@data-verdict]")) == 5 + 3
    assert {text.text for text in plain.iterfind(".//{*}text")} == set(widget.dag.nodes)
