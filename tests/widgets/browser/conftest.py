"""One Chromium, one server and one notebook serve every browser test, at 150% scaling."""

import os
import shutil

import pytest

from tests.widgets import servers
from tests.widgets.drivers import NotebookDriver

SETUP = "import dagselect as ds\nfrom tests.widgets.studies import *\n"


@pytest.fixture(scope="package")
def page():
    if servers.CHROMIUM is None:
        reason = "Browser tests need `chromium` on PATH."
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with servers.launch_chromium(height=1500, device_scale_factor=1.5) as page:
        yield page


@pytest.fixture(scope="package")
def server(page, tmp_path_factory):
    directory = tmp_path_factory.mktemp("jupyter")
    with servers.serve_jupyter(directory) as get_url:
        yield directory, get_url


@pytest.fixture(scope="package")
def shared_notebook(page, server):
    return NotebookDriver(page, *server)


@pytest.fixture
def lab(shared_notebook):
    """Open JupyterLab, and afterwards assert that the page made no external request."""
    notebook = shared_notebook
    if "/lab/" not in notebook.page.url:
        notebook.open()
    shutil.rmtree(notebook.directory / ".ipython/dagselect", ignore_errors=True)
    yield notebook
    assert notebook.page.external_requests == []


@pytest.fixture
def show_widget(lab):
    """Display the widget that an expression returns, and bind it to `widget` in the kernel."""
    return lambda expression, setup_code="": lab.show_widget(
        f"{SETUP}{setup_code}\nwidget = {expression}\nwidget"
    )
