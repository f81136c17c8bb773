import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import lasso_path

import dagselect as ds
from dagselect.design import expansion
from dagselect.effects.model import EffectModel
from dagselect.effects.registry import fit_effect
from dagselect.numerics import chunks, plugin_lasso
from dagselect.numerics.moments import compute_moments
from dagselect.numerics.plugin_lasso import PluginLasso, ResidualizedColumns
from tests.reference import approx_reference, list_cases, load_case_data

PENALTIES = ["default", "plugin", "cv", "bic", "adaptive"]


@pytest.mark.parametrize("min_compiled_cells", [0, 2**30])
@pytest.mark.parametrize("case", list_cases("rlasso"))
@pytest.mark.slow
def test_plugin_lasso_matches_hdm(case, min_compiled_cells, monkeypatch):
    monkeypatch.setattr(plugin_lasso, "MIN_COMPILED_CELLS", min_compiled_cells)
    names, expected = [case["spec"]["outcome"], *case["spec"]["regressors"]], case["expected"]
    rows = chunks.ChunkedArray.from_array(load_case_data(case)[names].to_numpy(float))
    lasso = PluginLasso(
        ResidualizedColumns.from_rows(rows, compute_moments(rows), np.arange(len(names))),
        target_count=1,
    )
    (selected_indices,) = lasso.select_columns(np.eye(1))
    assert [names[j] for j in selected_indices] == expected["selected"]
    assert 2 * np.sqrt(rows.row_count) * lasso.critical_value == approx_reference(
        expected["lambda0"], case
    )
    residual = lasso.compute_residual_contrast(np.ones(1), selected_indices)
    loadings = lasso.compute_score_deviations(residual[:, None])[0, 1:] / np.sqrt(rows.row_count)
    assert dict(zip(names[1:], loadings, strict=True)) == approx_reference(
        expected["loadings"], case
    )
    coefs = {names[j]: -residual[j] for j in selected_indices}
    coefs["intercept"] = residual @ compute_moments(rows).mean
    assert coefs == approx_reference(expected["post_lasso_coefs"], case)


@pytest.mark.parametrize("case", list_cases("double_selection"))
def test_double_selection_matches_hdm(case):
    spec, expected, data = dict(case["spec"]), case["expected"], load_case_data(case)
    spec |= {"keep": spec.pop("always", None), "penalty": "plugin"}
    fit = ds.double_selection(data, **spec, cov="hdm")
    assert (fit.coef, fit.se, fit.pvalue) == approx_reference(
        (expected["coef"], expected["se"], expected["p_value"]), case
    )
    for field in ["selected", "selected_for_outcome", "selected_for_treatment"]:
        assert set(getattr(fit, field)) == set(expected[field])
    assert ds.double_selection(data, **spec).se == approx_reference(
        expected["se_final_ols"]["HC3"], case
    )


@pytest.mark.parametrize("case", list_cases("partialling_out"))
def test_partialling_out_matches_hdm(case):
    spec, expected, data = (
        case["spec"] | {"penalty": "plugin"},
        case["expected"],
        load_case_data(case),
    )
    fit = ds.partial_out(data, **spec, cov="hdm")
    assert (fit.coef, fit.se, fit.pvalue) == approx_reference(
        (expected["coef"], expected["se"], expected["p_value"]), case
    )
    assert set(fit.selected) == set(expected["selected"])
    assert ds.partial_out(data, **spec, cov="HC0").se == approx_reference(
        expected["se_robust_HC0"], case
    )


def simulate_confounded(n, p, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, p)), columns=[f"x{j}" for j in range(p)])
    data["region"] = rng.choice(list("nesw"), n)
    data["sex"] = rng.choice(["f", "m"], n)
    controls = list(data)
    data["firm"], data["w"] = rng.integers(35, size=n), rng.uniform(0.5, 2, n)
    f = data.x0 + data.x1**2 + data.x2 * (data.region == "n") + 2 * (data.region == "e")
    data["d"] = f + rng.normal(size=n)
    data["arm"] = pd.qcut(data.d + 2 * rng.normal(size=n), 3, labels=list("abc")).astype(str)
    data["y"] = data.d + f + data.x3 + rng.normal(size=n)
    return data, controls


@pytest.mark.parametrize("estimator", [ds.double_selection, ds.partial_out])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize(("n", "p"), [(400, 25), (120, 150)])
@pytest.mark.parametrize("options", [{}, {"cluster": "firm", "weights": "w", "absorb": "firm"}])
@pytest.mark.slow
def test_estimate_is_invariant_to_units_order_and_reference_levels(
    estimator, penalty, n, p, options
):
    data, controls = simulate_confounded(n, p)
    spec = dict(outcome="y", treatment="d", penalty=penalty, **options)
    before = estimator(data, controls=controls, **spec)
    changed = data.assign(
        x0=data.x0 * 1e7 + 3e8,
        x1=data.x1 * -1e-8,
        y=data.y * 1e-6,
        w=data.w * 1000,
        region=pd.Categorical(data.region, list("wsen")),
        sex=pd.Categorical(data.sex, ["m", "f"]),
    )
    after = estimator(changed[changed.columns[::-1]], controls=controls[::-1], **spec)
    assert (after.coef * 1e6, after.se * 1e6) == pytest.approx((before.coef, before.se), rel=1e-7)
    assert set(after.controls) == set(before.controls)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("p", [30, 150])
@pytest.mark.slow
def test_contrasts_are_invariant_to_treatment_baseline(penalty, p):
    data, controls = simulate_confounded(300, p)
    spec = dict(outcome="y", treatment="arm", controls=controls, penalty=penalty)
    from_a, from_c = (ds.double_selection(data, **spec, baseline=level) for level in "ac")
    assert (from_a["c"].coef, from_a["c"].se) == pytest.approx((-from_c["a"].coef, from_c["a"].se))


def test_default_penalty_removes_nonlinear_confounding():
    data, controls = simulate_confounded(2000, 30)
    spec = dict(outcome="y", treatment="d", controls=controls)
    fit = ds.double_selection(data, **spec)
    assert {"a spline in x1", "region times x2"} <= set(fit.selected_for_treatment)
    assert fit.controls == tuple(controls)
    assert fit.ci[0] < 1 < fit.ci[1] < ds.ols(data, **spec).ci[0]
    assert ds.double_selection(data, **spec, expand=False).coef == pytest.approx(
        ds.ols(data, **spec).coef
    )


def test_product_screening_preserves_the_estimate(monkeypatch):
    data, controls = simulate_confounded(1000, 30)
    spec = dict(outcome="y", treatment="d", controls=controls)
    screened = ds.double_selection(data, **spec)
    monkeypatch.setattr(expansion, "MAX_PRODUCT_COLUMNS", 10**6)
    full = ds.double_selection(data, **spec)
    assert screened.product_count == full.product_count
    assert abs(screened.coef - full.coef) < 0.3 * full.se


def test_final_fit_is_ols_with_all_levels_of_selected_controls():
    data, controls = simulate_confounded(120, 150)
    fit = ds.double_selection(
        data, outcome="y", treatment="d", controls=controls, keep="x9", expand=False
    )
    assert {"region", "x9"} <= set(fit.controls)
    design = pd.get_dummies(data[["d", *fit.controls]], drop_first=True, dtype=float)
    expected = sm.OLS(data.y, sm.add_constant(design)).fit(cov_type="HC3")
    assert (fit.coef, fit.se) == pytest.approx((expected.params["d"], expected.bse["d"]))
    assert fit.assumes_sparsity


def test_bic_selects_minimum_on_scikit_learn_lasso_path():
    data, controls = simulate_confounded(300, 20)
    x = data[controls[:20]].to_numpy()
    x, y = (x - x.mean(0)) / x.std(0), (data.y - data.y.mean()).to_numpy()
    penalties = np.abs(x.T @ y).max() / 300 * np.geomspace(1, 0.01, 50)
    coefs = lasso_path(x, y, alphas=penalties, tol=1e-12)[1]
    bic = 300 * np.log(((y[:, None] - x @ coefs) ** 2).sum(0)) + np.log(300) * (coefs != 0).sum(0)
    fit = ds.double_selection(
        data, outcome="y", treatment="d", controls=controls[:20], penalty="bic"
    )
    assert fit.selected_for_outcome == tuple(
        f"x{j}" for j in np.flatnonzero(coefs[:, bic.argmin()])
    )


def test_clustered_loadings_are_invariant_to_duplicated_rows():
    data, controls = simulate_confounded(150, 40)
    data["row"] = range(150)
    spec = dict(outcome="y", treatment="d", controls=controls, penalty="plugin")
    original = ds.double_selection(data, **spec)
    repeated = pd.concat([data] * 8)
    assert ds.double_selection(repeated, **spec, cluster="row").selected == original.selected
    assert len(ds.double_selection(repeated, **spec).selected) > len(original.selected)


@pytest.mark.parametrize("penalty", ["default", "cv"])
def test_estimate_is_invariant_to_chunk_size(penalty, monkeypatch):
    data, controls = simulate_confounded(500, 25)
    data["wave"] = data.index % 12
    spec = dict(outcome="y", treatment="d", controls=controls, penalty=penalty, weights="w")
    spec |= {"absorb": "firm", "cluster": ["firm", "wave"]}
    unchunked = ds.double_selection(data, **spec)
    monkeypatch.setattr(chunks, "CELLS_PER_CHUNK", 1)
    monkeypatch.setattr(chunks, "MIN_ROWS_PER_CHUNK", 97)
    monkeypatch.setattr(chunks, "MAX_CACHED_CELLS", 0)
    chunked = ds.double_selection(data, **spec)
    assert (chunked.coef, chunked.se) == pytest.approx((unchunked.coef, unchunked.se), rel=1e-9)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("p", [10, 150])
def test_collinearity_error_names_the_controls(penalty, p):
    data, controls = simulate_confounded(120, p)
    data["d"] = data.x4 - 2 * data.x7
    with pytest.raises(ds.DataError, match="perfectly collinear with 'x4' and 'x7'"):
        ds.double_selection(data, outcome="y", treatment="d", controls=controls, penalty=penalty)


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"absorb": "firm"}, {"categorical": "firm"}]
)
@pytest.mark.slow
def test_clustered_errors_match_cluster_jackknife(options):
    data, _ = simulate_confounded(300, 5)
    controls = ["x0", "x1", "region", *(["firm"] if "categorical" in options else [])]
    spec = dict(outcome="y", treatment="d", controls=controls, **options)
    fit = ds.double_selection(data, **spec, expand=False, cluster="firm", cov="HC3")
    leave_one_out_coefs = np.array(
        [ds.ols(data[data.firm != firm], **spec).coef for firm in range(35)]
    )
    assert fit.se == pytest.approx(
        np.sqrt(34 / 35 * ((leave_one_out_coefs - fit.coef) ** 2).sum()), rel=1e-7
    )
    conventional = ds.double_selection(data, **spec, expand=False, cluster="firm", cov="HC1")
    assert conventional.se == pytest.approx(ds.ols(data, **spec, cluster="firm", cov="HC1").se)


@pytest.mark.parametrize("method", ["double_selection", "partial_out"])
def test_too_many_required_controls_are_penalized_with_a_sparsity_warning(method):
    data, controls = simulate_confounded(120, 60)
    model = EffectModel.from_options("y", "d", controls, keep="x9", from_graph=True)
    fit = fit_effect(model.read_dataset(data), model, method)
    assert fit.assumes_sparsity
    assert (fit.kept, fit.adjustment_set) == (("x9",), tuple(controls))
    assert "assumes approximate sparsity" in fit.warnings[-1]
    expected = ds.ols(data, outcome="y", treatment="d", controls=controls)
    assert fit.all_controls.coef == pytest.approx(expected.coef)
