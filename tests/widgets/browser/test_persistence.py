from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import dagselect as ds
from tests.widgets.studies import DAGITTY_EXPORT

pytestmark = pytest.mark.browser


def copy_code(widget):
    widget.get_button("Copy as code").click()
    expect(widget.get_button("Copied")).to_be_visible()
    return widget.page.evaluate("navigator.clipboard.readText()")


def test_copied_code_rebuilds_the_widget(lab, show_widget):
    widget = show_widget(
        "ds.Study(study.dag, grades, treatment='atndrte', outcome='stndfnl').widget()",
        "study = attendance(); grades = study.source",
    )
    widget.click_button("Minimal set")
    widget.click_button("Pin these controls")
    with widget.expect_scene():
        widget.drag(widget.get_node_center("hwrte"), widget.get_canvas_point(0.5, 0.9))
    lab.evaluate("globals().update(original=widget)")
    rebuilt = lab.show_widget(copy_code(widget))
    assert lab.evaluate("widget is not original and widget.dag == original.dag")
    assert lab.evaluate("widget.specifications") == {"Model 1": ("ACT", "priGPA")}
    expect(rebuilt(".ds-estimate .ds-value")).to_have_text("+0.00533")


def test_edits_are_saved_and_external_changes_preserved(lab, show_widget):
    path = ds.DAG("z -> x -> y").save(lab.directory / "study.dag")
    widget = show_widget("ds.edit('study.dag')")
    widget.click_node("z")
    widget.press_keys("Delete")
    assert ds.read_dag(path).nodes == ("x", "y")
    path.write_text("a -> b")
    widget.click_button("Undo")
    expect(widget(".ds-save-error")).to_contain_text("changed outside")
    assert path.read_text() == "a -> b"
    widget.click_button("Load the file")
    assert widget.get_edges() == {"a -> b"}
    expect(widget(".ds-save-error")).to_have_count(0)


def test_copied_code_never_substitutes_another_frame(lab, show_widget):
    widget = show_widget(
        "ds.Study(attendance().dag, data[data.frosh == 1], treatment='atndrte', outcome='stndfnl')"
        ".widget()",
        "data = attendance().source",
    )
    lab.run_cell(copy_code(widget))
    expect(lab.page.locator("[data-mime-type$=stderr]")).to_contain_text("DataError")


def test_state_holds_no_directory_of_the_data_file(lab, show_widget):
    path = str(lab.directory / "rows.csv")
    widget = show_widget(
        f"attendance().with_data({path!r}).widget()",
        f"attendance().source.to_csv({path!r}, index=False)",
    )
    widget.toggle_control("ACT")
    assert "'rows.csv'" in copy_code(widget)
    assert str(lab.directory) not in lab.evaluate("str(widget.get_state('scene'))")


def test_file_reopens_with_its_effect_comments_and_layout(lab, show_widget):
    text = DAGITTY_EXPORT.replace("diet <-> smoking\n", "").replace("tar ->", "# Lagged\ntar ->")
    (lab.directory / "diet.dag").write_text(text)
    expression = "ds.Study(DAGITTY_EXPORT).widget('diet.dag')"
    widget = show_widget(expression)
    widget.click_button("Direct effect")
    widget.click_button("Minimal set")
    x, y = widget.get_node_center("diet")
    with widget.expect_scene():
        widget.drag(widget.get_node_center("ses"), (x + 30.5, y + 4.75))
    nodes = lab.evaluate("widget.scene['panels']['graph']['nodes']")
    widget = show_widget(expression)
    expect(widget(".ds-banner")).to_contain_text("identifies the direct effect")
    assert lab.evaluate("widget.scene['panels']['graph']['nodes']") == nodes
    widget.select_mode("Edit graph")
    assert "# Lagged\ntar -> weight" in widget("textarea").input_value()


def test_draft_is_offered_after_a_rerun_and_a_restart(lab, show_widget):
    widget = show_widget("attendance().widget()")
    widget.click_button("Minimal set")
    widget.click_button("Pin these controls")
    widget = show_widget("attendance().widget()")
    expect(widget(".ds-draft")).to_contain_text("2 controls and 1 pinned specification")
    assert lab.evaluate("widget.controls") == ()

    saved = show_widget("ds.edit('restart.dag')")
    expect(saved(".ds-saving")).to_have_text("Edits are saved to restart.dag")
    lab.run_script("await panel.sessionContext.restartKernel()")
    expect(saved(".ds-saving")).to_have_text("Not saving to restart.dag")
    lab.wait_for_kernel()
    widget = show_widget("attendance().widget()")
    widget.click_button("Restore the draft")
    expect(widget(".ds-forest .ds-value")).to_have_text("+0.00533")
    expect(widget(".ds-draft")).to_have_count(0)


@pytest.mark.parametrize("label", ["Plain figure", "With verdicts and legend"])
def test_graph_is_downloaded_as_svg(lab, show_widget, label):
    widget = show_widget("attendance().widget()")
    widget.get_button("Save SVG").click()
    with lab.page.expect_download() as download:
        widget.get_button(label).click()
    svg = ElementTree.parse(download.value.path())
    assert ("causal path" in svg.getroot().itertext()) == (label != "Plain figure")
    node_names = {element.get("data-node") for element in svg.iterfind(".//*[@data-node]")}
    assert node_names == set(lab.evaluate("widget.dag.nodes"))


def test_magic_defines_and_displays_a_graph(lab):
    lab.run_cell("%load_ext dagselect")
    lab.run_cell("%%dag schooling\nability -> {school wage}")
    expect(lab.page.locator(".jp-OutputArea :is(img, svg[role=img])")).to_be_visible()
    assert lab.evaluate("schooling.nodes") == ("ability", "school", "wage")


def test_dead_kernel_shows_a_notice_and_reopened_notebook_a_snapshot(lab, show_widget):
    widget = show_widget("attendance().widget()")
    widget.click_button("Minimal set")
    widget.click_button("Specification curve")
    snapshot = lab.page.locator("[class^=dagselect-snapshot]")
    expect(snapshot).to_contain_text("The curve uses the 674 rows")
    expect(snapshot).to_be_hidden()

    lab.run_script("await panel.sessionContext.restartKernel()")
    expect(widget(".ds-timeout")).to_contain_text("The kernel is not answering")
    assert "controls = ['ACT', 'priGPA']" in copy_code(widget)

    widget.click_node("hwrte")
    with lab.page.expect_response(
        lambda response: response.request.method == "PUT" and "/contents/" in response.url
    ):
        lab.page.keyboard.press("Control+s")
    lab.run_script("await panel.sessionContext.shutdown()")
    lab.open()
    expect(snapshot).to_be_visible()
    expect(snapshot).to_contain_text("Valid.")
    expect(snapshot).to_contain_text("hwrte carries part of the effect")
    expect(snapshot.get_by_alt_text("The specification curve")).to_be_visible()
    assert (
        snapshot.locator("img").first.evaluate(
            "image => image.decode().then(() => image.naturalWidth)"
        )
        > 0
    )
