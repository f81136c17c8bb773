import pytest
from playwright.sync_api import expect

import dagselect as ds
from dagselect.utils.formatting import format_number
from tests.widgets.studies import attendance

pytestmark = pytest.mark.browser

STUDY = "attendance().widget()"


def format_ols_coef(*controls):
    fit = ds.ols(attendance().source, outcome="stndfnl", treatment="atndrte", controls=controls)
    return format_number(fit.coef, signed=True)


def pin_controls(widget, name):
    widget.root.get_by_label("Name of the specification").fill(name)
    widget.press_keys("Enter")


def test_estimate_updates_on_node_and_checkbox_clicks(lab, show_widget):
    widget = show_widget(STUDY)
    value, validity_label = widget(".ds-estimate .ds-value"), widget(".ds-validity-label")
    widget.toggle_control("ACT")
    expect(value).to_have_text(format_ols_coef("ACT"))
    expect(validity_label).to_have_text("biased")
    with widget.expect_scene():
        widget.root.get_by_label("Control for priGPA").click()
    expect(value).to_have_text("+0.00533")
    expect(validity_label).to_have_text("valid controls")
    expect(widget(".ds-banner")).to_contain_text("Valid.")
    widget.toggle_control("ACT")
    expect(widget.root.get_by_label("Control for ACT")).not_to_be_checked()
    expect(value).to_have_text(format_ols_coef("priGPA"))
    widget.press_keys("ArrowLeft", "Space")
    expect(widget(".ds-edit-error")).to_contain_text("ability is unobserved")
    widget.press_keys(".", "Space")
    assert lab.evaluate("widget.controls") == ("ACT", "priGPA")


def test_verdicts_and_paths_are_displayed(show_widget):
    widget = show_widget(STUDY)
    expect(widget.get_node("hwrte").locator(".ds-verdict-symbol")).to_have_attribute(
        "data-verdict", "bad"
    )
    expect(widget(".ds-legend")).to_contain_text("good")
    assert widget.get_edges(".ds-causal") == {
        "atndrte -> stndfnl",
        "atndrte -> hwrte",
        "hwrte -> stndfnl",
    }
    widget.toggle_control("priGPA")
    back_door = {"ACT -> atndrte", "ability -> ACT", "ability -> stndfnl"}
    assert widget.get_edges(".ds-biasing") == back_door
    widget(".ds-reasons > div").first.hover()
    assert widget.get_edges(".ds-highlighted") == back_door
    widget("[data-row=hwrte]").hover()
    assert widget.get_edges(".ds-highlighted") == {"atndrte -> hwrte", "hwrte -> stndfnl"}
    widget(".ds-legend").hover()
    assert widget.get_edges(".ds-highlighted") == set()


def test_presets_apply_valid_sets_for_total_and_direct_effects(lab, show_widget):
    widget = show_widget(
        'ds.Study("z -> {x y}; p -> y; x -> {m y}; m -> y", treatment="x", outcome="y").widget()'
    )
    widget.toggle_control("m")
    widget.click_button("Repair: drop m; add z")
    assert lab.evaluate("widget.controls") == ("z",)
    widget.click_button("Optimal set")
    assert lab.evaluate("widget.controls") == ("z", "p")
    widget.click_button("Direct effect")
    expect(widget(".ds-banner")).to_contain_text("Not valid.")
    widget.click_button("Minimal set")
    assert lab.evaluate("widget.effect, widget.controls") == ("direct", ("z", "m"))
    widget.click_button("Clear")
    expect(widget(".ds-adjusted")).to_have_count(0)


def test_exact_bias_is_displayed_without_data(show_widget):
    graph = "z -> x [beta=1]; z -> y [beta=1]; x -> y [beta=1]"
    widget = show_widget(f'ds.Study("{graph}", treatment="x", outcome="y").widget()')
    expect(widget(".ds-estimate .ds-value")).to_have_text("+0.500")
    expect(widget(".ds-estimate")).to_contain_text("Every coefficient was given")
    widget.toggle_control("z")
    expect(widget(".ds-estimate .ds-value")).to_have_text("0")


def test_missing_estimate_is_explained(lab, show_widget):
    widget = show_widget(STUDY)
    widget.get_button("Edit graph").click()
    widget.get_button("+ Variable").click()
    widget.type_name("motivation")
    expect(widget(".ds-estimate")).to_contain_text("no column 'motivation'")
    expect(widget(".ds-value")).to_have_count(0)
    expect(widget.get_node("motivation").locator(".ds-no-column")).to_be_visible()
    widget.click_button("Latent")
    expect(widget(".ds-no-column")).to_have_count(0)
    expect(widget(".ds-value")).to_have_text(format_ols_coef())
    widget.click_node("stndfnl")
    widget.click_button("Outcome")
    expect(widget(".ds-estimate")).to_contain_text("Mark an outcome")


def test_pinned_rows_are_compared_and_rechecked_after_edits(lab, show_widget):
    widget = show_widget(STUDY)
    pin_controls(widget, "naive")
    widget.click_button("Minimal set")
    pin_controls(widget, "adjusted")
    naive, adjusted = widget("[data-specification=naive]"), widget("[data-specification=adjusted]")
    expect(naive).to_contain_text("biased")
    expect(naive.locator(".ds-value")).to_have_text(format_ols_coef())
    expect(adjusted.locator(".ds-value")).to_have_text("+0.00533")
    expect(adjusted.locator(".ds-error-bar")).to_be_visible()
    with widget.expect_scene():
        widget.root.get_by_label("Estimator").select_option("double_selection")
    selected = lab.evaluate(
        "float(widget.study.compare(widget.specifications, method=widget.method)['adjusted'].coef)"
    )
    expect(adjusted.locator(".ds-value")).to_have_text(format_number(selected, signed=True))
    widget.get_button("Edit graph").click()
    with widget.expect_scene():
        widget.drag(widget.get_handle_center("ability"), widget.get_node_center("atndrte"))
    expect(adjusted).to_contain_text("biased")
    widget.click_button("naive")
    assert lab.evaluate("widget.controls, widget.method") == ((), "double_selection")
    widget.click_button("Unpin naive")
    expect(widget("[data-specification]")).to_have_count(1)


def test_click_on_the_curve_loads_the_specification(lab, show_widget):
    widget = show_widget(STUDY)
    widget.click_button("Specification curve")
    curve, control_sets = widget(".ds-curve > svg"), attendance().curve().to_frame()["controls"]
    with widget.expect_scene():
        curve.click(position={"x": 3, "y": 50})
    assert set(lab.evaluate("widget.controls")) == set(control_sets.iloc[0])
    widget.press_keys("ArrowRight", "Enter")
    assert set(lab.evaluate("widget.controls")) == set(control_sets.iloc[1])
    expect(widget(".ds-curve-status")).to_contain_text("Biased:")


def test_click_at_a_fractional_coordinate_loads_the_highlighted_point(lab, show_widget):
    widget = show_widget("create_large_study(11, 200).widget()")
    widget.click_button("Specification curve")
    curve, status = widget(".ds-curve > svg"), widget(".ds-curve-status")
    curve.scroll_into_view_if_needed()
    box, point_count = (
        curve.bounding_box(),
        lab.evaluate("len(widget.scene['panels']['curve']['points'])"),
    )
    for index in range(100, 108):
        with widget.expect_scene():
            # Just past the left edge of a point, where rounding down gives its neighbor.
            x = box["x"] + (index + 0.1) * box["width"] / point_count
            lab.page.mouse.click(x, box["y"] + 50.5)
        highlighted = status.inner_text().rpartition(" with ")[2].rstrip(".").split(", ")
        assert set(lab.evaluate("widget.controls")) == set(highlighted)
        box = curve.bounding_box()


def test_curve_buttons_step_through_the_valid_points(lab, show_widget):
    widget = show_widget("create_large_study(7, 200).widget()")
    widget.click_button("Specification curve")
    expected = lab.evaluate(
        "[set(c) for c in widget.study.curve().only_valid().to_frame().controls]"
    )
    widget.click_button("Next valid specification")
    start = expected.index(set(lab.evaluate("widget.controls")))
    widget.click_button("Next valid specification")
    assert (
        set(lab.evaluate("widget.controls"))
        == expected[(start + 1) % len(expected)]
        != expected[start]
    )
    widget.click_button("Previous valid specification")
    assert set(lab.evaluate("widget.controls")) == expected[start]


def test_unfittable_pinned_row_leaves_the_others(lab, show_widget):
    widget = show_widget(
        "ds.widgets.StudyWidget(study, specifications=pins)",
        "study = attendance(); study = study.with_data(study.source.assign(hwrte=float('nan')))\n"
        "pins = {'valid': ['ACT', 'priGPA'], 'empty': ['ACT', 'priGPA', 'hwrte']}",
    )
    expect(widget(".ds-forest .ds-value")).to_have_text("+0.00533")
    expect(widget("[data-specification=empty]")).to_contain_text("as valid, plus hwrte")
    expect(widget(".ds-tabs")).to_contain_text('"empty" could not be fitted')


@pytest.mark.parametrize(("node_count", "min_font_size"), [(7, 12), (25, 11), (60, 9)])
def test_long_names_are_legible_on_a_small_screen(lab, show_widget, node_count, min_font_size):
    original_size = lab.page.viewport_size
    lab.page.set_viewport_size({"width": 1280, "height": 720})
    try:
        widget = show_widget(f"create_large_study({node_count}, 200, has_long_names=True).widget()")
        widget.root.evaluate("root => root.scrollIntoView()")
        labels = widget(".ds-label text")
        font_sizes = labels.evaluate_all("labels => labels.map(t => 13 * t.getScreenCTM().a)")
        assert min(font_sizes) >= min_font_size
        for node in widget(".ds-node").all():
            expect(node).to_be_in_viewport(ratio=0.99)
        if node_count > 7:
            expect(widget(".ds-row").nth(9)).to_be_in_viewport(ratio=0.99)
    finally:
        lab.page.set_viewport_size(original_size)


def test_slow_fit_shows_progress_and_does_not_replace_a_newer_result(lab, show_widget):
    widget = show_widget("study.widget()", "study, release = create_blocking_study(attendance())")
    pin_controls(widget, "naive")
    estimator = widget.root.get_by_label("Estimator")
    with widget.expect_scene(wait_for_jobs=False):
        estimator.select_option("dml")
    expect(widget(".ds-tabs progress")).to_be_visible()
    expect(widget(".ds-forest .ds-value")).to_have_count(0)
    widget.click_node("ACT")
    expect(widget(".ds-estimate .ds-value")).to_have_text(format_ols_coef("ACT"))
    estimator.select_option("ols")
    expect(widget(".ds-forest .ds-value")).to_have_text(format_ols_coef())
    lab.evaluate("release.set()")
    widget.toggle_control("ACT")
    expect(widget(".ds-forest .ds-value")).to_have_text(format_ols_coef())
