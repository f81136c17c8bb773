"""The site lists every page, and its API reference matches the imported package."""

import inspect
import pkgutil
import re

import pytest

import dagselect as ds
from tests.test_docs import ROOT

DOCS_DIRECTORY = ROOT / "docs"


def test_navigation_lists_every_page():
    configuration = (ROOT / "mkdocs.yml").read_text(encoding="utf-8")
    listed_pages = set(re.findall(r"[\w/-]+\.md$", configuration, re.MULTILINE))
    pages = {path.relative_to(DOCS_DIRECTORY).as_posix() for path in DOCS_DIRECTORY.rglob("*.md")}
    assert listed_pages == pages


@pytest.mark.slow
def test_reference_covers_every_exported_name():
    documented_objects = []
    for page in (DOCS_DIRECTORY / "reference").glob("*.md"):
        for path in re.findall(r"^::: (\S+)", page.read_text(encoding="utf-8"), re.MULTILINE):
            target = pkgutil.resolve_name(path)
            documented_objects.append(target)
            if inspect.ismodule(target):
                names = getattr(target, "__all__", dir(target))
                documented_objects += [getattr(target, name) for name in names]
    assert [name for name in ds.__all__ if getattr(ds, name) not in documented_objects] == []


@pytest.mark.slow
def test_reference_expands_shared_options():
    griffe = pytest.importorskip("griffe")
    extensions = griffe.load_extensions(str(DOCS_DIRECTORY / "reference" / "runtime_signatures.py"))
    package = griffe.load("dagselect", extensions=extensions, search_paths=[ROOT])
    for path in ["ols", "Study.estimate", "Study.__init__"]:
        expected_names = list(
            inspect.signature(pkgutil.resolve_name(f"dagselect:{path}")).parameters
        )
        assert [parameter.name for parameter in package[path].parameters] == expected_names
    for name in ["ols", "Study"]:
        assert "cluster : str or list of str" in package[name].docstring.value
