"""Studies and commands on graphs with unknown directions."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import dagselect as ds
from dagselect.cli.main import main

UNDECIDED = "x [exposure]; y [outcome]; z -> {x y}; x -- w; {x w} -> y"
IDENTIFIED = "x [exposure]; y [outcome]; z -> x -> y; z -- w; w -> y; y -- d"


@pytest.fixture(scope="module")
def data():
    return ds.simulate(ds.DAG("{z w} -> {x y}; x -> y -> d"), 300)


def fit_slope(data, controls):
    regressors = np.column_stack([data[["x", *controls]], np.ones(len(data))])
    return np.linalg.lstsq(regressors, data["y"])[0][0]


def test_estimate_uses_set_that_is_valid_in_every_orientation(data):
    study = ds.Study(IDENTIFIED, data)
    estimate = study.estimate("ols")
    assert "d" not in estimate.controls
    assert estimate.coef == pytest.approx(fit_slope(data, estimate.controls))
    assert study.controls()["d"].verdict == "bad"
    with pytest.raises(ds.GraphError, match="if y -> d"):
        study.estimate("ols", controls=["w", "d"])


def test_estimate_by_direction_matches_least_squares(data):
    result = ds.Study(UNDECIDED, data).estimate_by_direction("ols")
    expected = {"w -> x": fit_slope(data, ["z", "w"]), "x -> w": fit_slope(data, ["z"])}
    assert result.to_frame()["coef"].to_dict() == pytest.approx(expected)


def test_estimate_error_lists_estimates_with_requested_terms(data):
    with pytest.raises(ds.NotIdentifiedError, match="estimate under each direction") as caught:
        ds.Study(UNDECIDED, data).estimate("ols", keep="I(z**2)")
    estimates = caught.value.estimates.estimates
    assert [len(estimate.controls) for estimate in estimates.values()] == [3, 2]


@pytest.mark.parametrize("model", ["y ~ x + z", "y ~ x + z + w", "y ~ x + z + z:w"])
def test_audit_rejects_model_that_is_valid_in_one_orientation(data, model):
    audit = ds.Study(UNDECIDED, data).audit(model)
    assert audit.valid is False
    assert "w -- x" in str(audit).replace("\n", " ")


def test_product_term_does_not_discard_undirected_edges():
    study = ds.Study("a -> x -> y; a -- b; b -> y; c", treatment="x", outcome="y")
    assert study.audit("y ~ x + a:c").valid is False
    assert study.audit("y ~ x + b + a:c").valid is True


@pytest.mark.parametrize("header", ["mag", "pdag"])
def test_audit_repairs_model_in_equivalence_class(data, header):
    study = ds.Study(
        f"{header} {{ z -> x -> y -> d; w -> {{x y}} }}", data, treatment="x", outcome="y"
    )
    audit = study.audit("y ~ x + d")
    assert (audit.add, audit.drop) == ({"w"}, {"d"})
    assert "drop d; add w" in str(audit).replace("\n", " ")


@pytest.mark.slow
def test_comparison_marks_only_common_sets_valid(data):
    assert not ds.Study(UNDECIDED, data).compare().to_frame()["valid"].any()
    valid = ds.Study(IDENTIFIED, data).compare().to_frame()["valid"]
    assert valid["minimal"]
    assert not valid["no controls"]
    assert not valid["all controls"]


@pytest.mark.slow
@pytest.mark.parametrize("text", [UNDECIDED, IDENTIFIED])
def test_report_describes_partial_graph(data, text, tmp_path):
    path = ds.Study(text, data).report(tmp_path / "report.md", model="y ~ x + z", method="ols")
    report = path.read_text(encoding="utf-8")
    assert ("The estimate under each direction" in report) == (text == UNDECIDED)
    assert "ds.PartialDAG(" in report


def test_analyses_of_one_dag_are_rejected(data):
    study = ds.Study(IDENTIFIED, data)
    with pytest.raises(ds.GraphError, match="needs one DAG"):
        study.test_dag()
    with pytest.raises(ds.GraphError, match="needs one DAG"):
        study.estimate(instrument="z")


def test_commands_read_partial_graph_file(data, tmp_path):
    graph_path, data_path = (
        str(ds.PartialDAG(UNDECIDED).save(tmp_path / "g.dag")),
        tmp_path / "d.csv",
    )
    data.to_csv(data_path, index=False)
    result = CliRunner().invoke(main, ["controls", graph_path, "--json"])
    assert (result.exit_code, json.loads(result.stdout)["decisive_edges"]) == (1, ["w -- x"])
    arguments = ["estimate", graph_path, str(data_path), "--method", "ols", "--json"]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 1
    answer = json.loads(result.stdout)["answers"][1]
    assert answer["directions"] == "x -> w"
    assert answer["coef"] == pytest.approx(fit_slope(data, ["z"]))
