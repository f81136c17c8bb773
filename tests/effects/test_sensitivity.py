from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import dagselect as ds
from tests.reference import approx_reference, list_cases, load_case_data

SPEC = dict(outcome="y", treatment="d", controls=["a", "b", "g"])


def simulate_confounded(n=400, effect=0.5, seed=0):
    rng = np.random.default_rng(seed)
    a, b, z, v, u = rng.normal(size=(5, n))
    g = rng.integers(3, size=n)
    d = 0.4 * a + 0.2 * b + 0.2 * g + 0.5 * z + v
    y = effect * d + 0.5 * a + 0.3 * (g == 1) + np.sign(effect) * 0.6 * z + u
    labels = np.array(["p", "q", "r"])[g]
    return pd.DataFrame(dict(y=y, d=d, a=a, b=b, z=z, g=labels, site=np.arange(n) // 10))


def compute_partial_r2(data, short, extra):
    return 1 - smf.ols(f"{short} + {extra}", data).fit().ssr / smf.ols(short, data).fit().ssr


@pytest.mark.parametrize("case", list_cases("sensitivity"))
def test_regression_sensitivity_matches_sensemakr(case):
    spec, expected = dict(case["spec"]), dict(case["expected"])
    options = {key: spec.pop(key) for key in ("benchmark", "kd", "ky", "q", "alpha")}
    fit = ds.ols(load_case_data(case), **spec)
    result = fit.sensitivity(**options)
    assert (fit.n, result.df) == (expected.pop("n"), expected.pop("df_resid"))
    bounds = result.bounds.rename(
        columns={"ci_low": "adjusted_lower_CI", "ci_high": "adjusted_upper_CI"}
    )
    for row, expected_values in zip(bounds.to_dict("records"), expected.pop("bounds"), strict=True):
        assert {key: row[key] for key in expected_values} == approx_reference(expected_values, case)
    assert result.to_frame().iloc[0].to_dict() == approx_reference(expected, case)


@pytest.mark.parametrize("effect", [0.5, -0.5])
def test_true_partial_r2_recovers_the_long_regression(effect):
    data = simulate_confounded(effect=effect)
    r2d, r2y = (compute_partial_r2(data, f"{left} a + b + g", "z") for left in ("d ~", "y ~ d +"))
    adjusted = ds.ols(data, **SPEC).sensitivity().adjusted(r2d, r2y)
    long = smf.ols("y ~ d + a + b + g + z", data).fit()
    assert adjusted[:2] == pytest.approx((long.params["d"], long.bse["d"]))


@pytest.mark.parametrize(
    ("benchmark", "rest", "extra"), [("g", "a + b", "g"), ({"both": ["a", "g"]}, "b", "a + g")]
)
def test_categorical_control_or_group_is_one_benchmark(benchmark, rest, extra):
    data = simulate_confounded()
    r2d, r2y = (compute_partial_r2(data, f"{left} {rest}", extra) for left in ("d ~", "y ~ d +"))
    (row,) = ds.ols(data, **SPEC).sensitivity(benchmark).bounds.itertuples()
    induced = (r2d / (1 - r2d)) ** 2
    assert row.r2dz_x == pytest.approx(r2d / (1 - r2d))
    assert row.r2yz_dx == pytest.approx((1 + induced**0.5) ** 2 / (1 - induced) * r2y / (1 - r2y))


@pytest.mark.parametrize("others", [[], ["ward"]])
def test_high_cardinality_control_is_a_valid_benchmark(others):
    data = simulate_confounded(1200).assign(ward=np.arange(1200) % 53)
    spec = SPEC | dict(controls=["a", "site", *others], categorical=["site", *others])
    rest = " + ".join(["a", *(f"C({name})" for name in others)])
    r2d = compute_partial_r2(data, f"d ~ {rest}", "C(site)")
    assert ds.ols(data, **spec).sensitivity("site").scenarios[0].r2dz_x == pytest.approx(
        r2d / (1 - r2d)
    )


def test_benchmark_includes_its_spline_terms():
    data = simulate_confounded().assign(d=lambda frame: frame["d"] + 0.5 * frame["b"] ** 2)
    assert ds.ols(data, **SPEC).sensitivity("b").scenarios[0].r2dz_x < 0.1
    assert ds.double_selection(data, **SPEC).sensitivity("b").scenarios[0].r2dz_x > 0.25


@pytest.mark.parametrize("method", ["ols", "dml"])
def test_multi_column_node_is_one_benchmark(method):
    dag = ds.DAG("home -> {d y}; g -> {d y}; d -> y")
    study = ds.Study(
        dag, simulate_confounded(), treatment="d", outcome="y", columns={"home": ["a", "b"]}
    )
    fit = study.estimate(method)
    assert fit.sensitivity("home").bounds.equals(fit.sensitivity({"home": ["a", "b"]}).bounds)


@pytest.mark.parametrize("estimator", [ds.ols, ds.double_selection, ds.partial_out, ds.dml])
@pytest.mark.parametrize(("effect", "q"), [(0.5, 1), (-0.5, 0.5)])
@pytest.mark.parametrize("options", [{}, {"cluster": "site"}])
def test_robustness_values_bring_the_estimate_and_interval_to_the_threshold(
    estimator, effect, q, options
):
    fit = estimator(simulate_confounded(effect=effect), **SPEC, **options)
    result = fit.sensitivity(q=q)
    rv, rv_alpha = result.robustness_value, result.robustness_value_alpha
    assert result.adjusted(rv, rv).estimate == pytest.approx((1 - q) * fit.coef, abs=1e-9)
    nearest_end = min(result.adjusted(rv_alpha, rv_alpha)[2:], key=abs)
    assert nearest_end == pytest.approx((1 - q) * fit.coef, abs=1e-5)
    assert result.adjusted(result.partial_r2, 1).estimate == pytest.approx(0, abs=1e-9)


def test_zero_confounding_reproduces_the_clustered_interval():
    fit = ds.ols(simulate_confounded(), **SPEC, cluster="site")
    assert fit.sensitivity().adjusted(0, 0)[2:] == pytest.approx(fit.ci, rel=1e-3)


def test_each_treatment_level_has_a_separate_analysis():
    data = simulate_confounded()
    fit = ds.ols(data, outcome="y", treatment="g", controls=["a", "d"], baseline="p")
    with pytest.raises(ds.OptionError, match="Pick one"):
        fit.sensitivity()
    classical = smf.ols("y ~ g + a + d", data).fit()
    assert fit["r"].sensitivity("a").t == pytest.approx(classical.tvalues["g[T.r]"])


@pytest.mark.parametrize("model", ["plr", "ate", "att"])
@pytest.mark.slow
def test_dml_bounds_match_doubleml(model):
    doubleml = pytest.importorskip("doubleml")
    from sklearn.linear_model import LinearRegression, LogisticRegression

    data = simulate_confounded(600).assign(d=lambda frame: 1.0 * (frame["d"] > 0))[
        ["y", "d", "a", "b"]
    ]
    labels = np.arange(600) % 4
    fit = ds.dml(
        data, **SPEC | {"controls": ["a", "b"]}, model=model, learner="linear", folds=labels
    )
    peer_data = doubleml.DoubleMLData(data, "y", "d")
    if model == "plr":
        peer = doubleml.DoubleMLPLR(peer_data, LinearRegression(), LinearRegression())
    else:
        logit = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12)
        score = "ATE" if model == "ate" else "ATTE"
        peer = doubleml.DoubleMLIRM(peer_data, LinearRegression(), logit, score=score)
    peer.set_sample_splitting(
        [(np.where(labels != k)[0], np.where(labels == k)[0]) for k in range(4)]
    )
    peer_bounds = (
        peer.fit().sensitivity_analysis(0.04, 0.03, rho=0.8, level=0.975).sensitivity_params
    )
    result = fit.sensitivity("a", rho=0.8)
    # DoubleML's scaled score is minus the influence, which swaps the two bounds' errors. The
    # jackknife below shows which is which.
    expected_values = peer_bounds["theta"]["lower"][0], peer_bounds["se"]["upper"][0]
    assert result.adjusted(0.03, 0.04)[:2] == pytest.approx(expected_values, rel=1e-6)
    assert result.robustness_value == pytest.approx(peer_bounds["rv"][0], abs=1e-5)
    gains = peer.sensitivity_benchmark(["a"]).iloc[0]
    assert result.bounds.iloc[0][["r2dz_x", "r2yz_dx"]].tolist() == pytest.approx(
        [gains["cf_d"], gains["cf_y"]], rel=1e-6
    )


@pytest.mark.slow
def test_dml_bound_standard_error_matches_jackknife():
    rng = np.random.default_rng(1)
    d = rng.exponential(size=3000)
    y = 2 * d + rng.exponential(size=3000) * d
    fit = ds.dml({"y": y, "d": d}, outcome="y", treatment="d", learner="linear")

    def compute_bound(mask):
        (dd, dy), (_, yy) = np.cov(d[mask], y[mask])
        return dy / dd - np.sqrt(0.3 * 0.3 / 0.7 * (yy - dy**2 / dd) / dd)

    jackknife = np.std([compute_bound(np.arange(3000) != i) for i in range(3000)]) * np.sqrt(2999)
    assert fit.sensitivity().adjusted(0.3, 0.3).se == pytest.approx(jackknife, rel=0.06)
    assert jackknife < 0.85 * fit.se


@pytest.mark.parametrize("estimator", [ds.ols, ds.dml])
@pytest.mark.slow
def test_every_display_marks_an_unidentified_effect(estimator):
    result = replace(estimator(simulate_confounded(), **SPEC), identified=False).sensitivity("a")
    titles = [result.plot(of).axes[0].get_title() for of in ("estimate", "interval")]
    assert all("not identified" in t.lower() for t in [repr(result), result._repr_html_(), *titles])
    assert not result.to_frame()["identified"].any()
    assert not result.bounds["identified"].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(benchmark="aa"), "Did you mean 'a'"),
        (dict(benchmark="a", kd=100), "Use kd below"),
        (dict(benchmark="a", kd=[1, 2], ky=[1, 2, 3]), "one length"),
        (dict(benchmark="a", kd=-1), "0 or more"),
        (dict(benchmark="site"), "absorbed"),
        (dict(q=0), "fraction of the estimate"),
        (dict(alpha=5), "between 0 and 1"),
        (dict(rho=2), "not a correlation"),
        (dict(rho=0.5), "only to cross-fitted"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ds.DagselectError, match=message):
        ds.ols(simulate_confounded(), **SPEC, absorb="site").sensitivity(**options)


def test_instrumental_estimate_raises_and_names_the_reduced_form():
    fit = ds.dml(simulate_confounded(), **SPEC, model="pliv", instrument="z", learner="lasso")
    with pytest.raises(ds.OptionError, match="treatment='z'"):
        fit.sensitivity()


@pytest.mark.parametrize("noise_column_count", [0, 8])
def test_benchmarks_are_unaffected_by_later_frame_mutation(noise_column_count):
    noise = pd.DataFrame(
        np.random.default_rng(1).normal(size=(400, noise_column_count))
    ).add_prefix("n")
    data = simulate_confounded()[["y", "d", "a"]].join(noise).copy()
    fit = ds.dml(data, outcome="y", treatment="d", controls=data.columns[2:], learner="linear")
    before = fit.sensitivity("a").bounds
    data.loc[:100, "d"] = 0.0
    assert fit.sensitivity("a").bounds.equals(before)
