"""Drafts, saved files, generated code and the text pane keep the user's work."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import dagselect as ds
from dagselect.widgets import snapshot
from tests.widgets.drivers import send_request
from tests.widgets.studies import DAGITTY_EXPORT, attendance


@pytest.fixture
def user_namespace(monkeypatch):
    namespace = {}
    monkeypatch.setattr(snapshot, "get_ipython", lambda: SimpleNamespace(user_ns=namespace))
    return namespace


def rebuild_widget(widget, namespace=()):
    namespace = dict(namespace)
    exec(widget.to_code(), namespace)
    return namespace["widget"]


def get_centers(widget):
    nodes = widget.scene["panels"]["graph"]["nodes"]
    return {node["name"]: (node["x"], node["y"]) for node in nodes}


def test_draft_is_offered_and_applied_only_on_request():
    first = attendance().widget()
    send_request(first, "set_controls", controls=["ACT"])
    send_request(first, "pin_specification", name='a "quoted" 100% größe')
    send_request(first, "set_effect", effect="direct")
    send_request(first, "set_text", text="ACT -> ]")
    second = attendance().widget()
    assert "1 control and 1 pinned" in second.scene["draft"]
    assert (second.controls, second.specifications, second.effect) == ((), {}, "total")
    scene = send_request(second, "restore_draft")
    assert (second.dag, second.specifications) == (first.dag, first.specifications)
    assert (scene["effect"], scene["text"], scene["draft"]) == ("direct", "ACT -> ]", None)
    assert attendance().widget().scene["draft"]
    second.undo()
    assert second.controls == ()


def test_new_work_does_not_overwrite_an_offered_draft():
    send_request(ds.edit("x -> y"), "set_text", text="first -> y")
    send_request(ds.edit("x -> y"), "set_text", text="second -> y")
    send_request(ds.edit("x -> y"), "discard_draft")
    editor = ds.edit("x -> y")
    send_request(editor, "restore_draft")
    assert editor.dag.nodes == ("first", "y")
    assert ds.edit("a -> b").scene["draft"] is None


def test_python_edits_write_no_draft_and_a_damaged_draft_is_ignored(draft_directory):
    ds.edit("x -> y").effect = "direct"
    assert not list(draft_directory.rglob("*.json"))
    send_request(ds.edit("x -> y"), "set_effect", effect="direct")
    next(draft_directory.rglob("*.json")).write_text("{")
    assert ds.edit("x -> y").scene["draft"] is None


@pytest.mark.parametrize("file_exists", [True, False])
def test_scene_and_draft_hold_no_directory_and_no_data(tmp_path, draft_directory, file_exists):
    path = tmp_path / "private directory" / "rows.csv"
    path.parent.mkdir()
    if file_exists:
        path.write_text("x,y,z\n" + "".join(f"{i % 3},{i % 5},98765{i}\n" for i in range(20)))
    widget = ds.Study("z -> {x y}; x -> y", path, treatment="x", outcome="y").widget()
    scene = send_request(widget, "toggle_control", name="z")
    (draft,) = draft_directory.rglob("*.json")
    stored = json.dumps(scene) + draft.read_text() + str(draft)
    assert "rows.csv" in stored and "private directory" not in stored and "98765" not in stored
    with pytest.raises(ds.DataError):
        rebuild_widget(widget)


def test_code_for_an_unnamed_frame_cannot_run(user_namespace):
    study = attendance()
    data = user_namespace["data"] = study.source
    widget = study.with_data(data[data.frosh == 1]).widget()
    assert "# Replace ... by the data of this widget, which has 158 rows" in widget.to_code()
    with pytest.raises(ds.DataError):
        rebuild_widget(widget, user_namespace)


def test_code_takes_the_frame_from_a_named_study_unless_it_was_modified(user_namespace):
    study = user_namespace["study"] = attendance()
    widget = study.widget()
    assert rebuild_widget(widget, user_namespace).estimate.coef == widget.estimate.coef
    study.source.loc[3, "stndfnl"] = 100.0
    with pytest.raises(ds.DataError):
        rebuild_widget(widget, user_namespace)


def test_code_keeps_the_data_and_options_before_and_after_roles_are_marked(user_namespace):
    frame = user_namespace["frame"] = attendance().source
    widget = ds.edit(frame)
    assert rebuild_widget(widget, user_namespace).workspace.data.source is frame
    widget.dag = "atndrte [treatment]; stndfnl [outcome]; atndrte -> stndfnl"
    assert rebuild_widget(widget, user_namespace).estimate.coef == widget.estimate.coef

    editor = ds.edit(ds.Study(widget.dag, frame, cluster="ACT"))
    send_request(editor, "toggle_role", names=["stndfnl"], role="outcome")
    rebuilt = rebuild_widget(editor, user_namespace)
    assert rebuilt.dag == editor.dag and rebuilt.workspace.base_study.options == {"cluster": "ACT"}


@pytest.mark.slow
def test_code_reproduces_the_default_estimate_of_a_panel_with_lags(user_namespace):
    values = np.random.default_rng(0).normal(size=(300, 2))
    panel = user_namespace["panel"] = pd.DataFrame(values, columns=["x", "y"])
    panel["id"], panel["t"] = divmod(np.arange(300), 6)
    study = ds.Study("L.y -> {x y}; x -> y", panel, treatment="x", outcome="y", unit="id", time="t")
    widget = study.widget()
    assert not any(node["lacks_column"] for node in widget.scene["panels"]["graph"]["nodes"])
    expected = study.estimate(progress=False).coef
    assert rebuild_widget(widget, user_namespace).default_estimate.coef == expected


@pytest.mark.parametrize("name", ["study.dag", "study.dot"])
def test_file_keeps_the_effect_pins_and_comments(tmp_path, name):
    study = ds.Study("x -> m -> y; x -> y", treatment="x", outcome="y")
    widget = study.widget(tmp_path / name)
    text = "# Pilot\nx [exposure]; y [outcome]\nx -> m  # lagged\nm -> y; x -> y"
    send_request(widget, "set_text", text=text)
    widget.controls = "m"
    widget.pin("direct")
    widget.effect = "direct"
    for reopened in (study.widget(tmp_path / name), ds.widgets.StudyWidget(tmp_path / name)):
        assert reopened.check.valid and reopened.specifications == {"direct": ("m",)}
        assert reopened.dag == widget.dag
        assert "# Pilot\nx [" in reopened.scene["text"]
        assert "# lagged\nx -> m" in reopened.scene["text"]
    assert not list(tmp_path.glob("*.bak"))


def test_study_widget_refuses_to_save_to_a_data_file(tmp_path):
    with pytest.raises(ds.OptionError, match="not a graph file"):
        attendance().widget(tmp_path / "rows.csv")


def test_layout_with_close_nodes_reopens_unchanged(tmp_path):
    path = tmp_path / "study.dag"
    path.write_text(DAGITTY_EXPORT)
    editor = ds.edit(path)
    x, y = get_centers(editor)["diet"]
    send_request(editor, "move_nodes", positions={"tar": [x + 41.3, y + 7.7]})
    for reopened in (ds.edit(path), ds.edit(ds.read_dag(path)), rebuild_widget(editor)):
        assert get_centers(reopened) == get_centers(editor)


def test_invalid_settings_attribute_is_reported():
    with pytest.raises(ds.GraphError, match="widget_settings is not valid"):
        ds.edit("widget_settings=\"{'scale': (0, 1)}\"; x -> y")


def test_text_with_an_error_survives_an_edit_of_the_graph():
    editor, text = ds.edit("x -> y"), "x -> y\na -> b\nb -> ]"
    assert "Line 3" in send_request(editor, "set_text", text=text)["text_error"]
    assert send_request(editor, "move_nodes", positions={"x": [0, 90]})["text"] == text
    assert send_request(editor, "remove_nodes", names=["y"])["has_replaced_text"]
    assert send_request(editor, "restore_text")["text"] == text
    editor.undo()
    editor.undo()
    assert editor.scene["text"] == text
    scene = send_request(editor, "set_text", text=text[:-1] + "c")
    assert not (scene["text_error"] or scene["has_replaced_text"])


def test_cut_and_paste_keeps_positions():
    editor = ds.edit(DAGITTY_EXPORT)
    centers, text = get_centers(editor), editor.scene["text"]
    send_request(editor, "set_text", text="")
    send_request(editor, "set_text", text=text)
    assert get_centers(editor) == centers


@pytest.mark.parametrize("source", [DAGITTY_EXPORT, "z -> {x y}; x -> y"])
def test_one_typed_position_moves_no_other_node(source):
    editor = ds.edit(source)
    centers, name = get_centers(editor), editor.dag.nodes[0]
    text = editor.scene["text"] + f'\n{name} [pos="9.5,9.25"]'
    assert send_request(editor, "set_text", text=text)["text"] == text
    assert editor.dag.positions[name] == (9.5, 9.25)
    assert get_centers(editor) | {name: centers[name]} == centers


def test_rename_and_edge_conversion_keep_attributes():
    editor = ds.edit('x [label="Dose"]; x -> y [beta=0.4]')
    send_request(editor, "rename_node", old="x", new="dose")
    assert editor.dag.node_attributes["dose"]["label"] == "Dose"
    edge = ["dose", "->", "y"]
    for replacement in (["dose", "<->", "y"], ["dose", "--", "y"], ["y", "->", "dose"]):
        assert not send_request(editor, "replace_edge", edge=edge, replacement=replacement)[
            "edit_error"
        ]
        edge = replacement
    assert dict(editor.dag.edge_attributes) == {("y", "dose"): {"beta": 0.4}}
