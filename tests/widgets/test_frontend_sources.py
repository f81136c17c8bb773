import re
from graphlib import TopologicalSorter
from pathlib import Path

import dagselect as ds
from tests.widgets.servers import ROOT

SOURCE_DIRECTORY = ROOT / "dagselect/widgets/frontend/src"


def find_imports(path: Path):
    specifiers = re.findall(r'from "(\.[^"]+)"', path.read_text())
    return {(path.parent / specifier).resolve() for specifier in specifiers}


def test_frontend_has_no_import_cycle():
    modules = SOURCE_DIRECTORY.resolve().rglob("*.ts*")
    imports = {path.with_suffix(""): find_imports(path) for path in modules}
    assert imports and set(TopologicalSorter(imports).static_order()) == set(imports)


def test_every_panel_has_a_registered_component():
    registry = (SOURCE_DIRECTORY / "panels/registry.ts").read_text()
    expected = {panel_type.key for panel_type in ds.widgets.StudyWidget.panel_types}
    assert set(re.findall(r"(\w+): \{\s+Body", registry)) == expected
