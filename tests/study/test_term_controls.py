"""Formula terms as controls, which the graph judges through their source variables."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import dagselect as ds
from dagselect.study.conditioning import build_conditioning
from dagselect.study.identification import StrategyRequest, identify_pool
from tests.methods import CONTINUOUS_TREATMENT_METHODS

GRAPH = "{z a b} -> {x y}; i -> x -> m -> y; {p g} -> y"
CONFOUNDERS = ["z", "a", "b"]


@pytest.fixture(scope="module")
def data():
    """The effect is 1. z, i, m and p are positive, and g holds numeric codes."""
    rng = np.random.default_rng(0)
    log_z, a, b, log_i, log_p, u, v, w = rng.normal(size=(8, 400))
    g = rng.integers(0, 4, 400)
    x = log_z + a + b + a * b + log_i + u
    m = x + v + 20
    y = m + 2 * log_z + a - b + a * b + log_p + (g == 2) + w
    positive = {"z": np.exp(log_z), "i": np.exp(log_i), "p": np.exp(log_p)}
    return pd.DataFrame({"a": a, "b": b, "g": g, "x": x, "m": m, "y": y, **positive})


@pytest.fixture
def study(data):
    return ds.Study(GRAPH, data, treatment="x", outcome="y")


def fit_reference(data, controls):
    formula = " + ".join(["y ~ x", *controls]).replace("log(", "np.log(")
    fit = smf.ols(formula, data).fit(cov_type="HC3")
    return pytest.approx((fit.params["x"], fit.bse["x"]))


def test_explicit_terms_match_statsmodels(study, data):
    controls = ["log(z)", "a*b", "C(g)"]
    fit = study.estimate("ols", controls=controls)
    assert (fit.coef, fit.se) == fit_reference(data, controls)
    assert set(fit.kept_out) == {"i", "m", "p"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"keep": "log(z)"}, {"log(z)", *CONFOUNDERS, "p", "g"}),
        ({"keep": "log(z)", "exclude": "z"}, {"log(z)", "a", "b", "p", "g"}),
        ({"keep": "log(i)"}, {"log(i)", *CONFOUNDERS, "p", "g"}),
        ({"keep": "i:p"}, {"i:p", "i", *CONFOUNDERS, "p", "g"}),
        ({"extra": "log(i)"}, {"log(i)", *CONFOUNDERS, "p", "g"}),
        ({"extra": ["a:b", "log(p)"]}, {"a:b", "log(p)", *CONFOUNDERS, "p", "g"}),
        ({"extra": "log(p)", "exclude": "p"}, {"log(p)", *CONFOUNDERS, "g"}),
    ],
)
def test_keep_and_extra_add_terms_to_the_pool(study, data, options, expected):
    fit = study.estimate("ols", **options)
    assert set(fit.controls) == expected
    assert (fit.coef, fit.se) == fit_reference(data, sorted(expected))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"controls": [*CONFOUNDERS, "log(m)"]}, "blocks the causal path"),
        ({"controls": [*CONFOUNDERS, "m:p"]}, "term m:p conditions on m"),
        ({"controls": ["z", "a:b"]}, "term a:b does not control for a or b"),
        ({"controls": ["z", "b", "I(a**2)"]}, "does not control for a"),
        ({"controls": ["z", "b", "I(a > 0)"]}, "does not control for a"),
        ({"keep": "log(m)"}, "blocks the causal path"),
        ({"extra": "m:p"}, "blocks the causal path"),
        ({"extra": "log(z)", "exclude": "z"}, "pass the term in keep="),
        ({"keep": "x:z"}, "depends on 'x'"),
        ({"keep": "log(zz)"}, "No variable 'zz' in the graph"),
    ],
    ids=str,
)
def test_invalid_terms_raise(study, options, message):
    with pytest.raises(ds.DagselectError, match=message):
        study.estimate("ols", **options)


def test_column_named_like_a_term_is_not_judged_as_that_term(data):
    study = ds.Study(GRAPH, data.assign(**{"log(z)": data["m"]}), treatment="x", outcome="y")
    with pytest.raises(ds.UnknownNameError, match="in the graph"):
        study.estimate("ols", keep="log(z)")


@pytest.mark.parametrize("options", [{"weights": "log(m)"}, {"absorb": "g^m"}], ids=str)
def test_expressions_as_weights_or_fixed_effects_raise(study, options):
    with pytest.raises(ds.UnknownNameError, match="No column"):
        study.estimate("ols", **options)


def test_node_name_in_a_term_refers_to_its_column(data):
    renamed = data.rename(columns={"z": "income"})
    study = ds.Study(GRAPH, renamed, treatment="x", outcome="y", columns={"z": "income"})
    fit = study.estimate("ols", controls=["log(z)", "a", "b"])
    assert (fit.coef, fit.se) == fit_reference(data, ["log(z)", "a", "b"])


def test_categorical_term_conditions_on_nodes_constant_within_its_levels(data):
    study = ds.Study(GRAPH, data.assign(m=np.cos(data["g"])), treatment="x", outcome="y")
    for options in ({"controls": [*CONFOUNDERS, "C(g)"]}, {"keep": "C(g)"}, {"extra": "C(g)"}):
        with pytest.raises(ds.DagselectError, match="hold m constant"):
            study.estimate("ols", **options)


def test_interaction_that_opens_a_path_invalidates_an_instrument(data):
    graph = "a -> i -> x -> y; b -> y; x <-> y"
    study = ds.Study(graph, data, treatment="x", outcome="y")
    options = {"instrument": "i", "learner": "linear"}
    assert set(study.estimate(keep="a:b", **options).controls) == {"a", "b", "a:b"}
    with pytest.raises(ds.NotIdentifiedError, match="not an instrument"):
        study.estimate(controls="a:b", **options)


@pytest.mark.parametrize("method", CONTINUOUS_TREATMENT_METHODS)
def test_every_method_accepts_terms_in_estimate_and_compare(study, data, method):
    controls = ["log(z)", "a*b"]
    options = {"learner": "linear"} if method == "dml" else {}
    fit = study.estimate(method, controls=controls, **options)
    assert abs(fit.coef - 1) < 3 * fit.se
    (row,) = study.compare(controls, method=method, **options)
    expected = ds.estimate_effect(
        data, method=method, outcome="y", treatment="x", controls=controls, **options
    )
    assert (row.valid, row.method) == (True, expected.method)
    assert (row.coef, row.se) == pytest.approx((expected.coef, expected.se))


def test_curve_of_terms_matches_audits_and_statsmodels(study, data):
    variables = ["log(z)", "z", "a", "a:b", "log(m)"]
    frame = study.curve(variables, keep=["b", "C(g)"]).to_frame()
    assert len(frame) == 32
    for row in frame.itertuples():
        assert row.valid == bool(study.audit(list(row.controls)).valid)
    for row in frame.iloc[::6].itertuples():
        assert (row.coef, row.se) == fit_reference(data, row.controls)
    valid_only = study.curve(variables, keep=["b", "C(g)"], valid_only=True).to_frame()
    assert set(valid_only["controls"]) == set(frame.query("valid")["controls"])


def test_selection_among_terms_matches_brute_force(study, data):
    extra = ["log(z)", "a:b", "log(p)", "C(g)"]
    selection = study.select("aic", extra=extra, exclude="g")
    assert set(selection.optional) == {"p", *extra}

    def compute_aic(controls):
        formula = " + ".join(["y ~ x", *controls]).replace("log(", "np.log(")
        return smf.ols(formula, data).fit().aic

    subsets = (
        subset for size in range(6) for subset in itertools.combinations(selection.optional, size)
    )
    min_aic = min(compute_aic({*CONFOUNDERS, *selection.optional} - set(drop)) for drop in subsets)
    assert compute_aic(selection.selected) == pytest.approx(min_aic)
    assert (selection.coef, selection.se) == fit_reference(data, selection.selected)


@pytest.mark.slow
def test_sparsity_check_accepts_terms(study):
    check = study.sparsity(keep="log(z)", extra="a:b", tolerance=0.05, repeats=5)
    assert "a:b" in check.equations["y"].fit.standouts
    assert "log(z)" not in check.equations["y"].fit.inclusion


def test_every_selection_from_a_pool_with_terms_passes_the_audit():
    rng = np.random.default_rng(0)
    covariates, checked_count = list("abcde"), 0
    for _ in range(60):
        order = list(rng.permutation([*covariates, "x", "y"]))
        edges = [f"{u} -> {v}" for u, v in itertools.combinations(order, 2) if rng.random() < 0.3]
        edges += [
            f"{u} <-> {v}" for u, v in itertools.combinations(order, 2) if rng.random() < 0.05
        ]
        study = ds.Study("; ".join([*order, *edges]), treatment="x", outcome="y")
        a, b, c, d, _ = rng.permutation(covariates)
        request = StrategyRequest.from_options(
            study, keep=f"log({a})", extra=[f"log({b})", f"{c}:{d}"][: rng.integers(1, 3)]
        )
        try:
            pool = identify_pool(build_conditioning(study), request)
        except ds.DagselectError:
            continue
        checked_count += 1
        for size in range(len(pool.optional) + 1):
            for subset in itertools.combinations(pool.optional, size):
                assert study.audit([*pool.core, *subset]).valid, (study.dag, pool.core, subset)
    assert checked_count >= 10
