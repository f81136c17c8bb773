"""The examples of the released manual and notebooks run on the current code."""

import json
import subprocess
from pathlib import PurePosixPath

import pytest

from tests.test_docs import ROOT, extract_python_blocks, run_blocks

RELEASE_COMMIT = "4f95d18"
# For each intended change of a default, the released code and the changelog's upgrade of it.
UPGRADE_STEPS = {
    "docs/estimators.md": [('"year"], cluster="nr",', '"year"], cluster="nr", cov="HC1",')],
}


def run_git(*arguments):
    """Return git's output, which is empty outside a full clone."""
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout


def list_released_files():
    paths = run_git("ls-tree", "-r", "--name-only", RELEASE_COMMIT).splitlines()
    # The architecture page shows internal names, which carry no guarantee.
    return [p for p in paths if p.endswith((".md", ".ipynb")) and p != "docs/architecture.md"]


@pytest.mark.slow
@pytest.mark.parametrize("path", list_released_files(), ids=lambda path: PurePosixPath(path).stem)
def test_released_examples_run(path, tmp_path, monkeypatch):
    text = run_git("show", f"{RELEASE_COMMIT}:{path}")
    for released_code, upgraded_code in UPGRADE_STEPS.get(path, []):
        assert released_code in text
        text = text.replace(released_code, upgraded_code)
    if path.endswith(".ipynb"):
        cells = json.loads(text)["cells"]
        blocks = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    else:
        blocks = extract_python_blocks(text)
    monkeypatch.chdir(tmp_path)
    run_blocks(blocks, path)
