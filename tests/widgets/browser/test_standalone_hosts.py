import pytest
from playwright.sync_api import expect

from tests.widgets import servers
from tests.widgets.drivers import NotebookDriver, WidgetDriver

pytestmark = pytest.mark.browser

CELL = "from tests.widgets.studies import attendance; widget = attendance().widget()"
MARIMO_NOTEBOOK = f"""
import marimo

app = marimo.App(width="medium")


@app.cell
def _():
    import marimo as mo

    {CELL}
    element = mo.ui.anywidget(widget)
    element
    return element, mo


@app.cell
def _(element, mo):
    mo.md("Read in another cell: " + " and ".join(element.controls))
    return
"""


def exercise_widget(widget):
    widget.toggle_control("ACT")
    widget.page.keyboard.type("dd")
    widget.click_button("Repair: add priGPA")
    expect(widget(".ds-estimate .ds-value")).to_have_text("+0.00533")
    widget.click_button("Pin these controls")
    expect(widget(".ds-forest .ds-value")).to_have_text("+0.00533")
    widget.get_button("Edit graph").click()
    with widget.expect_scene():
        widget.drag(widget.get_handle_center("ability"), widget.get_node_center("atndrte"))
    expect(widget(".ds-banner")).to_contain_text("Not identified.")
    widget.click_node("hwrte")
    widget.press_keys("Delete")
    expect(widget.get_node("hwrte")).to_have_count(0)


def test_widget_works_in_notebook_7(page, server):
    notebook = NotebookDriver(page, *server, name="seven.ipynb", interface="notebooks")
    exercise_widget(notebook.show_widget(f"{CELL}\nwidget"))
    assert page.external_requests == []


def test_widget_works_in_marimo(page, tmp_path):
    (tmp_path / "app.py").write_text(MARIMO_NOTEBOOK)
    with servers.serve_marimo(tmp_path, "app.py") as url:
        page.goto(url)
        exercise_widget(WidgetDriver(page))
        expect(page.get_by_text("Read in another cell: ACT and priGPA")).to_be_visible()
    assert page.external_requests == []
