import re

import nbformat
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter

import dagselect as ds
from tests.widgets.servers import ROOT

CELLS = [
    "%load_ext dagselect",
    "%%dag graph\nz -> {x y}\nx -> y",
    "%%dag graph\nz -> x\nx -> ]",
    "import dagselect as ds\nw = ds.Study(graph, treatment='x', outcome='y').widget()\nw",
    "w.controls = ['z']",
]


@pytest.mark.slow
def test_exported_notebook_shows_the_final_state(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    NotebookClient(notebook, allow_errors=True, store_widget_state=False, timeout=300).execute()
    _, graph_outputs, error_outputs, widget_outputs, _ = (cell.outputs for cell in notebook.cells)
    assert 'data-node="z"' in graph_outputs[0].data["image/svg+xml"]
    assert "Line 3" in error_outputs[0].text
    assert "Controlling for z identifies" in widget_outputs[-1].data["text/html"]
    page, _ = HTMLExporter().from_notebook_node(notebook)
    assert len(re.findall(r'<img alt="The causal graph" src="data:image/svg', page)) == 1


def test_mimebundle_contains_svg():
    data, _ = ds.edit("x -> y")._repr_mimebundle_()
    assert 'data-node="y"' in data["image/svg+xml"]
