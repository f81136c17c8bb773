import pickle
import random
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import norm

from dagselect.errors import GraphError, LimitError, OptionError, UnknownNameError
from dagselect.graph.dag import DAG
from dagselect.study.simulation import LinearModel, simulate
from tests.reference import load_answers

ROLES = "x [treatment]; y [outcome]; "
MODELS = load_answers("graphs/crash_course.json")["models"]
RANDOM_GRAPHS = [
    graph for graph in load_answers("graphs/random.jsonl") if len(graph["outcome"]) == 1
]


@pytest.mark.parametrize("case", MODELS, ids=lambda case: case["id"])
def test_bias_and_variance_match_crash_course_reference(case):
    model = LinearModel(case["dagitty"], beta=0.8)
    for candidate in case["candidates"]:
        limit = model.regression(candidate["z"])
        assert limit.exact
        assert (limit.bias, limit.avar) == pytest.approx(
            (candidate["bias"], candidate["avar"]), abs=5.1e-7
        )


def test_noise_stream_continues_across_batches():
    row_count, batch_size = 1_200_000, 2**19
    rng = np.random.Generator(np.random.SFC64(np.random.SeedSequence(7)))
    sizes = (batch_size, batch_size, row_count - 2 * batch_size)
    x, noise = np.hstack([rng.standard_normal((2, size)) for size in sizes])
    data = LinearModel("x -> y [beta=2]").simulate(row_count, seed=7)
    assert (data["x"] == x).all() and (data["y"] == noise + 2 * x).all()


@pytest.mark.slow
def test_bias_is_zero_iff_reference_set_is_valid():
    checked_count = 0
    for case in (graph for graph in RANDOM_GRAPHS if len(graph["exposure"]) == 1):
        model = LinearModel(case["dagitty"])
        for candidate in case["candidates"]:
            assert (model.regression(candidate["z"]).bias == 0) == candidate["valid"], case["id"]
            checked_count += 1
    assert checked_count > 1000


@pytest.mark.slow
def test_valid_sets_are_unbiased_for_several_treatments_and_for_direct_effects():
    for case in RANDOM_GRAPHS:
        model = LinearModel(case["dagitty"])
        for effect, field in (("total", "minimal_sets"), ("direct", "direct_minimal_sets")):
            for controls in case[field][:3]:
                assert model.regression(controls, effect=effect).bias == 0, case["id"]


def test_sets_that_are_valid_under_selection_are_unbiased():
    rng, valid_count = random.Random(0), 0
    for _ in range(150):
        names = rng.sample(["x", "y", "s", "a", "b", "c"], 6)
        edges = [pair for pair in combinations(names, 2) if rng.random() < 0.4]
        dag = DAG(ROLES + "s [selected]; a; b; c;" + ";".join(f"{a} -> {b}" for a, b in edges))
        query, model = dag.query(), LinearModel(dag)
        for controls in ((), "a", "b", ("a", "b"), ("a", "b", "c")):
            if query.is_valid(controls):
                valid_count += 1
                assert model.regression(controls).bias == 0, (dag, controls)
    assert valid_count > 100


@pytest.mark.parametrize(
    ("text", "controls", "exact"),
    [
        ("u [latent]; u -> {z y}; z -> x -> y", [], True),
        ("x -> y; {x y} -> z; z [eps=0.3]", ["z"], True),
        ("x -> y; x <-> y [beta=-0.6]; z -> x", ["z"], True),
        ("x -> y; y -> s [beta=3]; s [selected]", [], True),
        ("x -> y [beta=0]; {x y} -> s [beta=4]; s [selected, intercept=-6]", [], True),
        ("{x u} -> s; u -> y; x -> y; s [selected]; s -> z -> x2; u [intercept=1]", ["z"], True),
        ("x -> y -> s; z -> {x t}; w -> y; {s t} [selected]", ["w"], False),
        ("x -> y; z -> {y t}; x -> s; {s t} [selected]", [], True),
        ("x [binary]; z -> {x y}; x -> y", [], False),
    ],
)
@pytest.mark.slow
def test_asymptotics_match_large_sample(text, controls, exact):
    model, n = LinearModel(ROLES + text, beta=0.8), 300_000
    limit, data = model.regression(controls), model.simulate(n, seed=7)
    fit = sm.OLS(data["y"], sm.add_constant(data[["x", *controls]])).fit(cov_type="HC0")
    assert limit.exact == exact
    assert fit.params["x"] == pytest.approx(limit.coef, abs=4.5 * limit.se(n))
    assert n * fit.bse["x"] ** 2 == pytest.approx(limit.avar, rel=0.025)


def test_covariance_matches_dagitty_parameterization():
    text = "x [eps=2]; x -> m [beta=0.5]; m -> y [beta=0.3]; x <-> y [beta=-0.4]"
    expected = [[2.4, 1.2, -0.04], [1.2, 1.6, 0.28], [-0.04, 0.28, 1.424]]
    np.testing.assert_allclose(LinearModel(text).covariance(), expected)


@pytest.mark.parametrize("extra", ["", "a [binary]", "c [eps=0]", "c -> s; s [selected]"])
def test_toggles_match_separate_regressions(extra):
    model = LinearModel(ROLES + "a -> {x y b}; x -> m -> y -> d; b -> {c y}; x <-> b;" + extra)
    for controls in (set(), {"a"}, {"a", "b", "c", "m"}):
        expected = {name: model.regression(controls ^ {name}).bias for name in "abcdm"}
        assert model.toggles(controls) == pytest.approx(expected, abs=1e-9)


def test_effects_through_binary_variables_are_average_effects():
    risk = LinearModel(ROLES + "{x y} [binary]; x -> y", beta=0.8)
    assert risk.effect() == pytest.approx(norm.cdf(0.8) - 0.5, abs=0.003)
    mediated = LinearModel(ROLES + "{x m} [binary]; x -> m -> y; x -> y", beta=0.8)
    assert mediated.effect() == pytest.approx(0.8 + 0.8 * (norm.cdf(0.8) - 0.5), abs=0.003)
    assert mediated.effect(effect="direct") == 0.8


def test_sample_has_observed_columns_and_n_selected_rows():
    dag = DAG("u [latent]; s [selected]; d [binary]; u -> {d y}; y -> s [beta=100]")
    data = simulate(dag, 999)
    assert list(data) == ["d", "y"] and len(data) == 999
    assert set(data["d"]) == {0, 1} and data["d"].dtype == "int64"
    assert data["y"].min() > -0.05
    pd.testing.assert_frame_equal(simulate(dag, 999, latent=True)[["d", "y"]], data)


def test_simulation_seed_changes_rows_but_not_coefficients():
    first, second = (simulate("x -> y", 50_000, seed=seed) for seed in (1, 2))
    assert not first.equals(second)
    np.testing.assert_allclose(first.cov(), second.cov(), atol=0.05)
    assert LinearModel("x -> y", seed=1).betas != LinearModel("x -> y", seed=2).betas


def test_sample_is_invariant_to_statement_order():
    first, second = simulate("a -> c; b -> c; a <-> b", 9), simulate("b <-> a; c <- {b a}", 9)
    pd.testing.assert_frame_equal(first, second[list(first)])


def test_drawn_coefficient_is_invariant_to_unrelated_edges():
    assert LinearModel("x -> y").effect("x", "y") == LinearModel("z -> x -> y").effect("x", "y")


def test_coefficient_precedence_is_mapping_then_graph_then_default():
    text = "a -> b [beta=2]; b -> c"
    assert list(LinearModel(text, beta=3).betas.values()) == [2, 3]
    model = LinearModel(text, beta={("a", "b"): 5})
    assert model.betas["a", "->", "b"] == 5 and model.drawn == (("b", "->", "c"),)
    assert "1 coefficient" in repr(model)
    assert pickle.loads(pickle.dumps(model)).betas == model.betas


@pytest.mark.slow
def test_chain_of_ten_thousand_edges_has_exact_asymptotics():
    model = LinearModel([(f"v{i}", f"v{i + 1}") for i in range(10_000)], beta=1)
    limit = model.regression("v0", treatment="v1", outcome="v10000")
    assert (limit.effect, limit.bias, limit.avar) == (1, 0, pytest.approx(9999))
    assert model.simulate(3).shape == (3, 10_001)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: simulate("x -> y", 0), OptionError, "n=0"),
        (lambda: simulate("x -> y", 10**12), LimitError, "fewer rows"),
        (lambda: simulate("x -> y", beta="big"), OptionError, "not a number"),
        (lambda: simulate("x -> y", beta={("y", "x"): 1}), GraphError, "not an edge"),
        (lambda: simulate("x [eps=-1]"), GraphError, "never negative"),
        (lambda: simulate("x -> y -> z", beta=1e200), GraphError, "too large"),
        (
            lambda: LinearModel(ROLES + "z -> x -> y", beta=1e6).regression("z"),
            GraphError,
            "too large",
        ),
        (lambda: simulate("x -> s; s [selected, intercept=-50]"), LimitError, "selected by s"),
        (lambda: LinearModel(ROLES + "age").regression("ag"), UnknownNameError, "'age'"),
        (lambda: LinearModel(ROLES).regression("y"), OptionError, "no control"),
        (
            lambda: LinearModel(ROLES + "z -> x; x [eps=0]").regression("z"),
            GraphError,
            "x is perfectly collinear",
        ),
    ],
)
def test_invalid_input_raises_specific_error(call, error, message):
    with pytest.raises(error, match=message):
        call()
