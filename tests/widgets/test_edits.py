import random
import subprocess
import sys

import pytest
import traitlets

import dagselect as ds
from tests.widgets.drivers import send_request

NAMES = ["a", "b c", 'say "x"', "back\\slash", '"""', "größe", "<b>", "x -> y", "new\nline"]


def draw_request(rng, dag):
    name, second = rng.choice(NAMES), rng.choice(NAMES)
    edge = [name, rng.choice(["->", "->", "<->"]), second]
    existing_edge = rng.choice([[a, "->", b] for a, b in dag.edges] or [edge])
    position = {"x": rng.uniform(-300, 300), "y": rng.uniform(-200, 200)}
    role = rng.choice(["treatment", "outcome"] * 2 + ["latent", "selected"])
    return rng.choice(
        [
            *[("add_node", {"name": name, **position}), ("add_edges", {"edges": [edge]})] * 4,
            *[("toggle_role", {"names": [name], "role": role}), ("toggle_control", {"name": name})]
            * 2,
            ("move_nodes", {"positions": {name: list(position.values())}}),
            ("rename_node", {"old": name, "new": second}),
            ("remove_nodes", {"names": [name]}),
            ("remove_edge", {"edge": existing_edge}),
            ("replace_edge", {"edge": existing_edge, "replacement": existing_edge[::-1]}),
            ("set_effect", {"effect": rng.choice(["total", "direct"])}),
            ("pin_specification", {}),
            ("reset_layout", {}),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_random_edits_preserve_validity_generated_code_and_undo(seed):
    rng, widget = random.Random(seed), ds.widgets.StudyWidget()
    for _ in range(120):
        action, parameters = draw_request(rng, widget.dag)
        scene = send_request(widget, action, **parameters)
        assert "unexpected" not in str(scene)
        assert ds.DAG(scene["text"] or ()) == widget.dag.without_positions()
        if (valid := scene["panels"]["validity"]["valid"]) is not None:
            assert valid == widget.dag.query(effect=widget.effect).is_valid(widget.controls)
    namespace = {}
    exec(widget.to_code(), namespace)
    for trait in ("dag", "effect", "specifications"):
        assert getattr(namespace["widget"], trait) == getattr(widget, trait)
    final_dag = widget.dag
    while widget.scene["can_undo"]:
        widget.undo()
    assert widget.dag == ds.DAG()
    while widget.scene["can_redo"]:
        widget.redo()
    assert widget.dag == final_dag


def test_opening_does_not_modify_the_graph():
    dag = ds.DAG("x [exposure]; z -> {x y}; x <-> y")
    assert ds.edit(dag).dag == dag


def test_set_text_preserves_positions_and_control_points():
    editor = ds.edit('a [pos="0,0"]; b [pos="2,1"]; a -> b [pos="1,2"]')
    send_request(editor, "set_text", text="a -> b -> c")
    assert dict(editor.dag.positions) == {"a": (0, 0), "b": (2, 1)}
    assert editor.dag.edge_attributes["a", "b"]["pos"] == (1, 2)


def test_new_treatment_replaces_the_previous_if_exclusive():
    editor = ds.edit("a [exposure]; b [latent]; c")
    send_request(editor, "toggle_role", names=["b"], role="treatment")
    assert (editor.dag.treatments, editor.dag.latent) == (("b",), frozenset())
    send_request(editor, "toggle_role", names=["c"], role="treatment", exclusive=False)
    assert editor.dag.treatments == ("b", "c")


def test_traits_link_and_invalid_values_leave_the_state_unchanged():
    first, second = ds.edit("x -> y"), ds.edit()
    traitlets.link((first, "dag"), (second, "dag"))
    send_request(second, "remove_nodes", names=["y"])
    assert first.dag.nodes == ("x",)
    with pytest.raises(ds.UnknownNameError):
        first.controls = ["unknown"]
    with pytest.raises(ds.LimitError):
        first.dag = ds.DAG({f"v{index}": () for index in range(1001)})
    assert first.dag.nodes == ("x",)


@pytest.mark.slow
def test_editor_does_not_load_pandas():
    code = "import sys, dagselect; dagselect.edit('x -> y'); assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
