import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

TRIANGLE = 'ds.edit("z -> {x y}; x -> y")'
MARKUP = "<img src=x onerror=window.injected=1>"


def test_graph_is_drawn_on_an_empty_canvas(lab, show_widget):
    widget = show_widget("ds.edit()")
    lab.page.mouse.dblclick(*widget.get_canvas_point(0.25, 0.6))
    widget.type_name("school")
    widget.drag(widget.get_handle_center("school"), widget.get_canvas_point(0.75, 0.6))
    widget.type_name("wage")
    widget.get_button("+ Variable").click()
    widget.type_name("ability")
    with widget.expect_scene():
        widget.drag(widget.get_handle_center("ability"), widget.get_node_center("school"))
    with widget.expect_scene():
        widget.drag(
            widget.get_node_center("ability"), widget.get_node_center("wage"), modifier="Shift"
        )
    with widget.expect_scene():
        widget.drag(
            widget.get_node_center("school"), widget.get_node_center("wage"), modifier="Alt"
        )
    assert widget.get_node_center("school") == pytest.approx(
        widget.get_canvas_point(0.25, 0.6), abs=2
    )
    assert lab.evaluate("widget.dag.edges") == (
        ("school", "wage"),
        ("ability", "school"),
        ("ability", "wage"),
    )
    assert lab.evaluate("widget.dag.bidirected") == (("school", "wage"),)
    assert len(widget.get_edges()) == 4


def test_drag_moves_only_the_dragged_node(lab, show_widget):
    widget = show_widget(TRIANGLE)
    original_centers, target = (
        [widget.get_node_center(name) for name in "zy"],
        widget.get_canvas_point(0.5, 0.15),
    )
    with widget.expect_scene():
        widget.drag(widget.get_node_center("x"), target)
    assert widget.get_node_center("x") == pytest.approx(target, abs=2)
    assert sum(map(widget.get_node_center, "zy"), ()) == pytest.approx(
        sum(original_centers, ()), abs=1
    )
    assert (
        lab.evaluate("min(widget.dag.positions, key=lambda name: widget.dag.positions[name][1])")
        == "x"
    )
    widget.click_button("Lay out")
    assert lab.evaluate("dict(widget.dag.positions)") == {}
    assert widget.get_node_center("z") == pytest.approx(original_centers[0], abs=1)


def test_nodes_are_renamed_and_deleted(lab, show_widget):
    widget = show_widget(TRIANGLE)
    lab.page.mouse.dblclick(*widget.get_node_center("z"))
    widget.type_name("x")
    expect(widget(".ds-edit-error")).to_contain_text("already has a variable 'x'")
    lab.page.mouse.dblclick(*widget.get_node_center("z"))
    widget.type_name("family income")
    assert widget.get_edges() == {"family income -> x", "family income -> y", "x -> y"}
    expect(widget(".ds-edit-error")).to_have_count(0)
    widget.click_node("x")
    widget.click_button("Delete")
    expect(widget("[data-node]")).to_have_count(2)
    assert widget.get_edges() == {"family income -> y"}
    assert lab.evaluate("widget.dag.edges") == (("family income", "y"),)


def test_edges_are_reversed_converted_and_deleted(lab, show_widget):
    widget = show_widget(TRIANGLE)
    widget.click_edge("x -> y")
    widget.click_button("Reverse")
    assert widget.get_edges() == {"z -> x", "z -> y", "y -> x"}
    widget.click_button("Make ↔")
    assert lab.evaluate("widget.dag.bidirected") == (("y", "x"),)
    widget.click_button("Delete")
    widget.click_edge("z -> x")
    widget.press_keys("Delete")
    assert widget.get_edges() == {"z -> y"}
    assert lab.evaluate("widget.dag.edges, widget.dag.bidirected") == ((("z", "y"),), ())


def test_roles_are_toggled(lab, show_widget):
    widget = show_widget('ds.edit("u -> {x y}; x -> {y s}")')
    for name, role in zip("xyus", ["Treatment", "Outcome", "Latent", "Selected"], strict=True):
        widget.click_node(name)
        widget.click_button(role)
        expect(widget.get_node(name)).to_contain_class(f"ds-{role.lower()}")
    assert lab.evaluate("widget.dag.treatments, widget.dag.outcomes") == (("x",), ("y",))
    assert lab.evaluate("set(widget.dag.latent), set(widget.dag.selected)") == ({"u"}, {"s"})
    expect(widget(".ds-banner")).to_contain_text("No set of controls identifies")
    widget.click_node("u")
    widget.click_button("Latent")
    expect(widget(".ds-banner")).to_contain_text("Controlling for u is enough")


def test_cycle_is_rejected_and_highlighted(lab, show_widget):
    widget = show_widget('ds.edit("a -> b -> c -> d")')
    with widget.expect_scene():
        widget.drag(widget.get_handle_center("c"), widget.get_node_center("a"))
    expect(widget(".ds-edit-error")).to_contain_text("a → b → c → a")
    assert widget.get_edges(".ds-cycle") == {"a -> b", "b -> c", "c -> a"}
    assert lab.evaluate("len(widget.dag.edges)") == 3
    expect(widget.get_button("Undo")).to_be_disabled()


def test_undo_and_redo(lab, show_widget):
    widget = show_widget(TRIANGLE)
    widget.click_node("z")
    widget.press_keys("Delete")
    widget.click_button("Undo")
    assert len(widget.get_edges()) == 3
    widget.click_button("Redo")
    assert widget.get_edges() == {"x -> y"}
    widget.press_keys("Control+z")
    assert len(widget.get_edges()) == 3
    widget.press_keys("Control+Shift+z")
    assert lab.evaluate("widget.dag.nodes") == ("x", "y")


def test_zoom_and_pan(lab, show_widget):
    widget = show_widget(TRIANGLE)

    def measure_distance():
        return widget.get_node_center("y")[0] - widget.get_node_center("z")[0]

    start, before = widget.get_node_center("x"), measure_distance()
    widget.get_button("Zoom in").click()
    assert measure_distance() == pytest.approx(1.25 * before, rel=0.01)
    widget.get_button("Zoom out").click()
    corner = widget.get_canvas_point(0.1, 0.1)
    widget.drag(corner, (corner[0] + 60, corner[1] + 30))
    assert widget.get_node_center("x") == pytest.approx((start[0] + 60, start[1] + 30), abs=1)
    transform = widget(".ds-transform").get_attribute("transform")
    lab.page.keyboard.down("Control")
    lab.page.mouse.wheel(0, 100)
    lab.page.keyboard.up("Control")
    expect(widget(".ds-transform")).not_to_have_attribute("transform", transform)
    assert measure_distance() < before
    widget.get_button("Fit the graph").click()
    assert widget.get_node_center("x") == pytest.approx(start, abs=1)


def test_text_pane_and_canvas_stay_synchronized(lab, show_widget):
    widget = show_widget(TRIANGLE)
    text = widget("textarea")
    with widget.expect_scene():
        text.fill("# comment\na -> b -> c")
    assert widget.get_edges() == {"a -> b", "b -> c"}
    expect(text).to_have_value("# comment\na -> b -> c")
    with widget.expect_scene():
        text.fill("a -> b -> c\nc -> ]")
    expect(widget(".ds-text-error")).to_contain_text("Line 2")
    expect(text).to_have_value("a -> b -> c\nc -> ]")
    assert lab.evaluate("widget.dag.nodes") == ("a", "b", "c")
    widget.click_node("a")
    widget.press_keys("Delete")
    expect(text).to_have_value("# comment\nb\nc\nb -> c\n")
    expect(widget(".ds-text-error")).to_have_count(0)
    text.press("Control+End")
    lab.page.keyboard.type("c -> d\nd -> e")
    expect(widget.get_node("e")).to_be_visible()
    expect(text).to_have_value("# comment\nb\nc\nb -> c\nc -> d\nd -> e")
    widget.click_button("Show the text")
    expect(text).to_have_value("a -> b -> c\nc -> ]")


def test_graph_is_editable_by_keyboard(lab, show_widget):
    widget = show_widget('ds.edit("x -> y")')
    widget.get_button("Help").focus()
    widget.press_keys("Tab", "ArrowRight", "t")
    widget.press_keys("ArrowRight", "o")
    lab.page.keyboard.press("n")
    widget.type_name("z")
    widget.press_keys("Shift+ArrowUp")
    widget.press_keys("a", ".", "Enter")
    widget.press_keys("b", ".", "Enter")
    assert widget.get_edges() == {"x -> y", "z -> x", "x <-> y"}
    widget.press_keys("e", "r")
    widget.press_keys("Backspace")
    lab.page.keyboard.press("F2")
    widget.type_name("wage")
    assert widget.get_edges() == {"z -> x", "x <-> wage"}
    assert lab.evaluate("widget.dag.treatments, widget.dag.outcomes") == (("x",), ("wage",))


def test_keys_do_not_reach_the_notebook(lab, show_widget):
    widget = show_widget("attendance().widget()")
    for focus in (
        lambda: widget.click_button("Repair: add ACT and priGPA"),
        lambda: widget.toggle_control("ACT"),
        lambda: widget.click_button("Clear"),
    ):
        focus()
        lab.page.keyboard.type("ddabx")
        assert lab.evaluate("1") == lab.run_script("return panel.content.widgets.length")
        assert widget.root.is_visible()


def test_markup_in_a_name_is_escaped(lab, show_widget):
    widget = show_widget("attendance().widget()")
    widget.get_button("Edit graph").click()
    lab.page.mouse.dblclick(*widget.get_node_center("hwrte"))
    widget.type_name(MARKUP)
    widget.get_button("Choose controls").click()
    widget.toggle_control(MARKUP)
    widget.root.get_by_label("Name of the specification").fill(MARKUP)
    widget.click_button("Pin these controls")
    for part in (".ds-banner", ".ds-rows", ".ds-reasons", ".ds-forest", ".ds-estimate"):
        expect(widget(part)).to_contain_text(MARKUP)
    expect(lab.page.locator("[class^=dagselect-snapshot] table").last).to_contain_text(MARKUP)
    expect(lab.page.locator("img[src=x]")).to_have_count(0)
    assert lab.page.evaluate("window.injected") is None
    assert lab.evaluate("widget.controls") == (MARKUP,)


def test_cut_paste_and_a_typed_position_keep_a_dagitty_layout(lab, show_widget):
    widget = show_widget("ds.edit(DAGITTY_EXPORT)")
    positions, text = lab.evaluate("dict(widget.dag.positions)"), widget("textarea")
    center = widget.get_node_center("tar")
    text.focus()
    widget.press_keys("Control+a", "Control+x")
    expect(widget("[data-node]")).to_have_count(0)
    widget.press_keys("Control+v")
    assert lab.evaluate("dict(widget.dag.positions)") == positions
    assert widget.get_node_center("tar") == pytest.approx(center, abs=1)
    with widget.expect_scene():
        lab.page.keyboard.insert_text('genes [pos="-2.5,2.25"]')
    assert lab.evaluate("dict(widget.dag.positions)") == positions | {"genes": (-2.5, 2.25)}


def test_label_and_beta_survive_renaming_and_edge_conversion(lab, show_widget):
    widget = show_widget("""ds.edit('x [label="Dose"]; x -> y [beta=0.4]')""")
    lab.page.mouse.dblclick(*widget.get_node_center("x"))
    widget.type_name("dose")
    expect(widget.get_node("dose").locator(".ds-label")).to_have_text("Dose")
    widget.click_edge("dose -> y")
    for label in ("Make ↔", "Make →", "Unknown direction"):
        widget.click_button(label)
    assert widget.get_edges() == {"dose -- y"}
    widget.click_button("y → dose")
    widget.get_button("Justify…").click()
    widget.type_name("Measured first.")
    expected = {"beta": 0.4, "justification": "Measured first."}
    assert lab.evaluate("dict(widget.dag.edge_attributes['y', 'dose'])") == expected


def test_selection_is_moved_grouped_and_deleted_as_a_unit(lab, show_widget):
    widget = show_widget('ds.edit("{a b c} -> x -> y")')
    widget.click_node("a")
    lab.page.keyboard.down("Control")
    widget.click_node("b")
    lab.page.keyboard.up("Control")
    (x, y), (b_x, b_y) = widget.get_node_center("a"), widget.get_node_center("b")
    with widget.expect_scene():
        widget.drag((x, y), (x - 120.5, y + 10.25))
    assert widget.get_node_center("b") == pytest.approx((b_x - 120.5, b_y + 10.25), abs=1)
    widget.get_button("Group…").click()
    widget.type_name("family")
    assert widget.get_edges() == {"family -> x", "c -> x", "x -> y"}
    widget.click_button("Expand")
    expect(widget.get_node("a")).to_contain_text("family")
    corners = widget.get_canvas_point(0.01, 0.01), widget.get_canvas_point(0.99, 0.9)
    widget.drag(*corners, modifier="Shift")
    widget.press_keys("Delete")
    expect(widget("[data-node]")).to_have_count(0)


def test_escape_cancels_an_edge_and_then_leaves_the_canvas(lab, show_widget):
    widget = show_widget(TRIANGLE)
    widget.click_node("z")
    lab.page.keyboard.press("a")
    lab.page.keyboard.press("Escape")
    expect(widget(".ds-drawing:not(.ds-connecting)")).to_be_focused()
    lab.page.keyboard.press("Escape")
    expect(lab.page.locator(".jp-Cell").first).to_be_focused()


def test_linked_widgets_synchronize_and_notify_observers(lab, show_widget):
    setup_code = """
import ipywidgets
editor = ds.edit(attendance())
chooser, pinned = ds.widgets.ControlChooser(editor), ds.widgets.SpecificationComparison(editor)
observed = []
chooser.observe(lambda change: observed.append(change.new), "controls")
"""
    editor = show_widget("ipywidgets.VBox([editor, ipywidgets.Tab([chooser, pinned])])", setup_code)
    chooser = type(editor)(lab.page, 1)
    chooser.toggle_control("ACT")
    expect(editor.get_node("ACT")).to_contain_class("ds-adjusted")
    editor.click_node("ACT")
    editor.press_keys("Delete")
    expect(chooser.get_node("ACT")).to_have_count(0)
    assert lab.evaluate("observed") == [("ACT",), ()]
    lab.evaluate("setattr(chooser, 'controls', 'priGPA')")
    expect(chooser(".ds-banner")).to_contain_text("Valid.")
