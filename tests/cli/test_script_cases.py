"""Small scripts of each kind, audited from the command line against independent estimates."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from dagselect.cli import main

ANSWERS = Path(__file__).parents[1] / "answers"
CASES = json.loads((ANSWERS / "script_cases.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_audit_of_script_matches_reference(name, tmp_path, monkeypatch):
    case = CASES[name]
    monkeypatch.chdir(tmp_path)
    files = {case["file"]: case["text"], "graph.dag": case["graph"], **case.get("other_files", {})}
    for file_name, text in files.items():
        Path(file_name).write_text(text)
    data = [str(ANSWERS / "stores.csv")] if case["use_data"] else []
    arguments = ["audit", "graph.dag", *data, "--models", case["file"], "--json"]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == (0 if all(model["valid"] for model in case["models"]) else 1)
    for actual, expected in zip(json.loads(result.stdout)["models"], case["models"], strict=True):
        assert actual["valid"] is expected["valid"]
        if expected.get("coef") is not None:
            assert actual["before"]["coef"] == pytest.approx(expected["coef"], rel=1e-8)
            assert actual["before"]["n"] == expected["n"]
        elif "coef" in expected:
            assert actual["before"] is None
        if "se" in expected:
            assert actual["before"]["se"] == pytest.approx(expected["se"], rel=expected["se_rtol"])
