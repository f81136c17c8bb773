import json
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import dagselect as ds
from dagselect.cli.main import main
from tests.incomplete_samples import (
    GRAPH,
    remove_values,
    simulate_censored_outcome,
    simulate_missing_control,
    simulate_sample,
)


def create_study(statements="", data=None, graph=GRAPH):
    return ds.Study(f"{graph}\n{statements}", data, treatment="x", outcome="y")


@pytest.mark.parametrize(
    ("statements", "verdict", "complete_case_path", "imputation_path"),
    [
        ("missing.z", "both", None, None),
        ("{x w} -> missing.z", "both", None, None),
        ("z -> missing.z", "complete cases", None, "z -> missing.z"),
        ("y -> missing.z", "imputation", "y -> missing.z", None),
        ("y -> missing.y", "neither", "y -> missing.y", "y -> missing.y"),
        ("y <-> missing.z", "neither", "y <-> missing.z", "z -> y <-> missing.z"),
        ("x -> m -> {y missing.y}", "imputation", "y <- m -> missing.y", None),
        ("y <-> c; c <-> missing.y", "both", None, None),
    ],
)
def test_verdicts_name_the_open_path(statements, verdict, complete_case_path, imputation_path):
    result = create_study(statements).check_missingness(["z", "w"]).to_dict()
    assert result["verdict"] == verdict
    assert result["complete_case_path"] == complete_case_path
    assert result["imputation_path"] == imputation_path
    assert result["auxiliaries"] == (["m"] if "m ->" in statements else [])


def test_missingness_by_treatment_shifts_the_ate_but_not_the_att():
    verdict = create_study("x -> missing.y").check_missingness()
    assert verdict.population_path.arrows == "w -> x -> missing.y"
    assert verdict.arm_population_path is None


@pytest.mark.parametrize("suffix", ["dag", "dot", "mmd"])
def test_indicator_is_latent_and_survives_saving(tmp_path, suffix):
    dag = ds.DAG(f"{GRAPH}; y -> missing.z")
    restored = ds.read_dag(dag.save(tmp_path / f"graph.{suffix}"))
    assert restored.latent == dag.latent == {"missing.z"}
    assert ("y", "missing.z") in restored.edges


def test_indicator_is_renamed_with_its_variable():
    assert ("y", "missing.age") in ds.DAG("z -> y -> missing.z").rename_node("z", "age").edges


def test_members_of_a_tier_may_be_related():
    tiers = "tier: z w\ntier: x\ntier: y"
    assert create_study("w -> missing.z", graph=tiers).check_missingness().verdict == "both"
    verdict = create_study("w -> missing.z; missing.w", graph=tiers).check_missingness()
    assert verdict.verdict == "complete cases"


def test_unknown_directions_refuse_indicators_but_allow_the_default():
    frame, graph = simulate_missing_control(500), f"{GRAPH}; z -- w"
    fit = create_study(data=frame, graph=graph).estimate("ols", imputations=2)
    assert fit.missing_data.action == "impute"
    with pytest.raises(ds.GraphError, match="missingness indicator"):
        create_study("y -> missing.z", frame, graph).estimate("ols")


def test_graph_overrides_the_test_if_a_control_causes_its_own_missingness():
    frame = simulate_sample()
    study = create_study("z -> missing.z", remove_values(frame, "z", 2 * frame.z))
    fit = study.estimate("ols")
    assert (fit.missing_data.action, fit.warnings) == ("drop", ())
    assert "complete rows only" in " ".join(study.estimate("standardization").warnings)
    assert "expect bias" in " ".join(study.estimate("ols", missing="impute").warnings)


def test_unidentified_missingness_is_refused_unless_a_treatment_is_named():
    study = create_study("y -> missing.y", simulate_censored_outcome(500))
    with pytest.raises(ds.NotIdentifiedError, match=r"y -> missing\.y"):
        study.estimate("ols")
    assert "expect bias" in " ".join(study.estimate("ols", missing="drop").warnings)


@pytest.mark.parametrize("indicator", ["", "m -> missing.y"])
@pytest.mark.parametrize("missing", [None, "weight"])
def test_mediator_of_censoring_is_an_auxiliary(indicator, missing):
    frame = simulate_sample(4000)
    frame["m"] = frame.x + np.random.default_rng(1).normal(size=4000)
    frame = remove_values(frame.assign(y=frame.y + 2 * frame.m), "y", frame.m - 1.5)
    study = create_study(f"x -> m -> y\n{indicator}", frame)
    fit = study.estimate("ols", missing=missing, imputations=10)
    assert fit.missing_data.auxiliaries == ("m",)
    assert abs(fit.coef - 3) < 3 * fit.se
    assert fit.complete_cases.ci[1] < 2.9


def test_comparison_rejects_imputation():
    with pytest.raises(ds.OptionError, match="uses complete cases"):
        create_study(data=simulate_sample(50)).compare(missing="impute")


@pytest.mark.slow
def test_command_line_and_report_show_both_estimates(tmp_path):
    simulate_missing_control(400).to_csv(tmp_path / "data.csv", index=False)
    graph = ds.DAG(f"{GRAPH}; x [treatment]; y [outcome]; y -> missing.z").save(tmp_path / "g.dag")
    arguments = ["estimate", graph, tmp_path / "data.csv", "--method", "ols", "--json"]
    options = ["--missing", "impute", "--imputations", "3", "--report", tmp_path / "report.md"]
    result = CliRunner().invoke(main, list(map(str, arguments + options)))
    record = json.loads(result.stdout)["missing_data"]
    assert (record["imputation_count"], record["verdict"]["verdict"]) == (3, "imputation")
    report = " ".join((tmp_path / "report.md").read_text(encoding="utf-8").split())
    assert "missing at random" in report
    assert "complete cases" in report


def simulate_random_study(seed, row_count):
    """Return a study of a random linear model with random indicators, and its complete data."""
    rng = np.random.default_rng(seed)
    order = ["u", "a", "b", "x", "m", "y", "c"]
    frame, edges = pd.DataFrame(index=range(row_count)), []
    for index, node in enumerate(order):
        parents = [name for name in order[:index] if rng.random() < 0.5 or name + node == "xy"]
        parents = [name for name in parents if name + node != "ux"]
        values = frame[parents] @ rng.uniform(0.5, 1, len(parents)) + rng.normal(size=row_count)
        frame[node] = values / values.std()
        edges += [f"{name} -> {node}" for name in parents]
    data = frame.drop(columns="u")
    for index, node in enumerate(
        rng.choice(["a", "b", "x", "y"], rng.integers(1, 3), replace=False)
    ):
        cause = rng.choice(order)
        data = remove_values(data, node, 2.5 * frame[cause] - 0.7, seed=2 * seed + index)
        edges.append(f"{cause} -> missing.{node}")
    graph = "; ".join([*order, *edges, "u [latent]"])
    return ds.Study(graph, data, treatment="x", outcome="y"), frame


@pytest.mark.slow
def test_verdicts_agree_with_simulation_on_random_graphs():
    deviations = defaultdict(list)
    for seed in range(48):
        study, frame = simulate_random_study(seed, 20_000)
        if not study.query.is_valid(["a", "b"]):
            continue
        truth = ds.ols(frame, outcome="y", treatment="x", controls=["a", "b"]).coef
        verdict = study.check_missingness(["a", "b"])
        paths = {"drop": verdict.complete_case_path, "impute": verdict.imputation_path}
        for missing, path in paths.items():
            fit = study.estimate("ols", controls=["a", "b"], missing=missing, imputations=4)
            deviations[missing, path is None].append(abs(fit.coef - truth) / fit.se)
    for missing in ("drop", "impute"):
        assert len(deviations[missing, True]) >= 10
        assert max(deviations[missing, True]) < 4
        # A criterion covers the whole distribution, and one coefficient can escape the bias.
        assert np.mean(np.array(deviations[missing, False]) > 3) > 0.4


def test_audit_and_comparison_do_not_validate_biased_complete_cases():
    study = create_study("y -> missing.z", simulate_missing_control(600))
    audit = study.audit("y ~ x + z + w")
    assert audit.valid is None and "y -> missing.z" in audit.reason
    assert any("may still be biased" in text for text in study.audit("y ~ x + z").warnings)
    imputed = study.estimate("ols", imputations=2)
    table = study.compare({"nodes": ["z", "w"], "formula": "y ~ x + z + w", "short": ["z"]})
    assert [row.valid for row in table] == [None, None, False]
    assert study.compare({"imputed": imputed})["imputed"].valid
    assert any("y -> missing.z" in text for text in study.curve().warnings)
    assert any("y -> missing.z" in text for text in study.select().estimate.warnings)


@pytest.mark.parametrize(
    ("statements", "create_data"),
    [("w -> missing.z", simulate_missing_control), ("y -> missing.z", simulate_sample)],
)
def test_audit_and_comparison_validate_supported_complete_cases(statements, create_data):
    study = create_study(statements, create_data(600))
    assert study.audit("y ~ x + z + w").valid
    assert study.compare({"nodes": ["z", "w"]})["nodes"].valid


@pytest.mark.parametrize(("cause", "expected"), [("x", None), ("z", True)])
def test_instrumented_complete_cases_require_independence_of_treatment(cause, expected):
    graph = f"z -> x -> y; x <-> y; {cause} -> missing.y"
    study = create_study(data=simulate_censored_outcome(600), graph=graph)
    assert study.audit("y ~ 1 | x ~ z").valid is expected
    assert study.compare({"none": []}, instrument="z")["none"].valid is expected


def test_misspelled_indicator_error_names_closest_variable():
    with pytest.raises(ds.UnknownNameError, match=r"no variable 'zz'.*'missing\.z'"):
        create_study("y -> missing.zz", simulate_sample(100)).estimate()
