from contextlib import ExitStack

import nbformat
import pytest

from tests.widgets.firefox import FIREFOX, launch_firefox

pytestmark = pytest.mark.browser

DELETE_KEY = "\ue017"
PANEL = "window.jupyterapp?.shell.currentWidget"


@pytest.fixture
def firefox(tmp_path):
    if FIREFOX is None:
        pytest.skip("This test needs `firefox-esr` or `firefox` on PATH.")
    with ExitStack() as stack:
        try:
            driver = stack.enter_context(launch_firefox(tmp_path))
        except (AssertionError, OSError) as error:
            pytest.skip(f"Firefox cannot be driven by WebDriver BiDi: {error}")
        yield driver


def test_widget_works_in_firefox(firefox, server):
    directory, get_url = server
    cell = nbformat.v4.new_code_cell("import dagselect as ds; ds.examples.attendance().widget()")
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[cell], metadata=metadata)
    nbformat.write(notebook, directory / "firefox.ipynb")
    firefox.open_url(get_url("notebooks/firefox.ipynb"))
    firefox.wait_until(f"{PANEL}?.sessionContext?.session?.kernel?.status === 'idle'")
    firefox.evaluate("jupyterapp.commands.execute('notebook:run-cell')")
    firefox.wait_for_text(".ds-estimate", "biased")

    firefox.drag("[data-node=ACT] .ds-box")
    firefox.wait_for_text(".ds-repair", "Repair: add priGPA")
    firefox.drag(".ds-repair")
    firefox.wait_for_text(".ds-estimate .ds-value", "+0.00533")

    firefox.drag("[aria-label=Mode] button:last-child")
    firefox.drag("[data-node=ability] .ds-handle circle", "[data-node=atndrte] .ds-box")
    firefox.wait_for_text(".ds-banner", "Not identified.")
    firefox.drag("[data-node=hwrte] .ds-box")
    firefox.press_key(DELETE_KEY)
    firefox.wait_until("!document.querySelector('.ds-widget [data-node=hwrte]')")
    assert firefox.evaluate("document.querySelectorAll('.ds-widget [data-node]').length") == 6
