import numpy as np
import pandas as pd
import patsy
import pyfixest as pf
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from dagselect import Study
from dagselect.errors import DataError
from dagselect.study.specification_fitter import SpecificationFitter
from dagselect.study.specification_reader import read_specification


def simulate_data():
    rng = np.random.default_rng(0)
    n = 500
    data = pd.DataFrame(
        {
            "x": rng.uniform(1, 6, n),
            "z": rng.normal(2, 1, n),
            "d": rng.integers(0, 2, n),
            "k": rng.integers(1, 4, n),
            "g": rng.choice(list("abc"), n).astype(object),
            "firm": rng.integers(0, 40, n),
            "w": rng.uniform(0.5, 2, n),
        }
    )
    data["y"] = 40 + data.x**2 / 5 + data.x * data.z + data.d * data.k + rng.normal(size=n) * data.w
    data.loc[:9, "z"] = np.nan
    return data


DATA = simulate_data()


def create_study(treatment, data=DATA, **options):
    return Study(f"{treatment} -> y", data, treatment=treatment, outcome="y", **options)


def fit_model(model, treatment="x", original_units=False, **options):
    study = create_study(treatment)
    return (
        SpecificationFitter(study, original_units=original_units)
        .fit(read_specification(study, model, **options))
        .estimate
    )


def expect_contrast(formula, low, high, distance=1.0, weights=None, **covariance_options):
    """Return the average contrast of two counterfactuals, by statsmodels' delta method."""
    complete = DATA.dropna() if "z" in formula else DATA
    w = np.ones(len(complete)) if weights is None else complete[weights]
    y, design = patsy.dmatrices(formula, complete)
    result = sm.WLS(np.asarray(y), np.asarray(design), w).fit(
        **(covariance_options or {"cov_type": "HC3"})
    )
    low_design, high_design = (
        patsy.dmatrix(design.design_info, complete.assign(**changes)) for changes in (low, high)
    )
    test = result.t_test(
        np.average(np.asarray(high_design) - np.asarray(low_design), axis=0, weights=w) / distance
    )
    return pytest.approx((test.effect.item(), test.sd.item()), rel=1e-6)


def expect_slope(formula, **options):
    low, high = ({"x": lambda data, step=step: data.x + step} for step in (-1e-4, 1e-4))
    return expect_contrast(formula, low, high, 2e-4, **options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + np.log(w) + g*z",
        "y ~ x*z",
        "y ~ x + I(x**2) + I(x**3) + z",
        "y ~ I(x**2)",
        "y ~ x*g + z",
        "y ~ g + x:g",
        "y ~ x*z*C(k) + I(x**2):d",
        "y ~ x + np.log(x) + I(x/w)",
        "y ~ center(x)*center(w)",
        "y ~ bs(x, df=5, lower_bound=0, upper_bound=7) + w",
        "y ~ x + I(2*x) + x:z",
        "np.log(y) ~ x*z",
        "y ~ x*z - 1",
    ],
)
def test_average_marginal_effect_matches_delta_method(formula):
    estimate = fit_model(formula)
    assert (estimate.coef, estimate.se) == expect_slope(formula)


def test_average_marginal_effect_uses_weights_and_clusters():
    estimate = fit_model("reg y c.x##c.w [aw=w], cluster(firm)")
    covariance_options = dict(cov_type="cluster", cov_kwds={"groups": DATA.firm})
    assert (estimate.coef, estimate.se) == expect_slope(
        "y ~ x*w", weights="w", **covariance_options
    )


@pytest.mark.parametrize(
    "model", ["y ~ d*z", "y ~ C(d)*z", "reg y i.d##c.z", "reg y 1.d##c.z", "reg y d z 1.d#c.z"]
)
def test_binary_treatment_reports_average_contrast(model):
    estimate = fit_model(model, "d", cov="HC3")
    assert (estimate.coef, estimate.se) == expect_contrast("y ~ d*z", {"d": 0}, {"d": 1})


@pytest.mark.parametrize(
    ("model", "base"),
    [("y ~ C(k)*z", 1), ("reg y ib2.k##c.z", 2), ("y ~ C(k, Treatment(3)) + z", 3)],
)
def test_categorical_treatment_reports_contrasts_with_baseline(model, base):
    estimate = fit_model(model, "k", cov="HC3")
    formula = "y ~ C(k) + z" if base == 3 else "y ~ C(k)*z"
    assert len(estimate.effects) == 2
    for level in {1, 2, 3} - {base}:
        assert (estimate[level].coef, estimate[level].se) == expect_contrast(
            formula, {"k": base}, {"k": level}
        )


def test_text_treatment_requires_treated_level():
    data = DATA.assign(d=DATA.d.map({0: "pill", 1: "drip"}))
    with pytest.raises(DataError, match="treated="):
        SpecificationFitter(create_study("d", data)).fit(
            read_specification(create_study("d", data), "y ~ d*z")
        )
    study = create_study("d", data, treated="drip")
    estimate = SpecificationFitter(study).fit(read_specification(study, "y ~ d*z")).estimate
    assert (estimate.coef, estimate.se) == expect_contrast("y ~ d*z", {"d": 0}, {"d": 1})


def test_interacted_treatments_each_report_average_effect():
    study = Study("{x d} -> y", DATA, treatment=["x", "d"], outcome="y")
    estimate = SpecificationFitter(study).fit(read_specification(study, "y ~ x*d")).estimate
    assert (estimate["x"].coef, estimate["x"].se) == expect_slope("y ~ x*d")
    assert (estimate["d"].coef, estimate["d"].se) == expect_contrast("y ~ x*d", {"d": 0}, {"d": 1})


@pytest.mark.parametrize(("term", "name"), [("np.log(x)", "log(x)"), ("I(x > 3)", "I(x > 3)")])
def test_transformed_treatment_reports_term_coefficient(term, name):
    estimate = fit_model(f"y ~ {term} + z")
    expected = smf.ols(f"y ~ {term} + z", DATA).fit(cov_type="HC3")
    assert (estimate.coef, estimate.se) == pytest.approx(
        (expected.params.iloc[1], expected.bse.iloc[1])
    )
    assert (estimate.effect.treatment, estimate.estimand) == (name, "effect")


def test_original_units_report_average_slope_in_treatment():
    estimate = fit_model("y ~ np.log(x) + z", original_units=True)
    assert (estimate.coef, estimate.se) == expect_slope("y ~ np.log(x) + z")


def test_average_marginal_effect_is_scale_equivariant():
    study = create_study("x", DATA.assign(x=DATA.x * 1e7, z=DATA.z * 1e-6))
    estimate = (
        SpecificationFitter(study).fit(read_specification(study, "y ~ x*z + I(x**2)")).estimate
    )
    assert (estimate.coef * 1e7, estimate.se * 1e7) == expect_slope("y ~ x*z + I(x**2)")


@pytest.mark.parametrize(
    ("line", "formula"),
    [
        ("reghdfe y x z, absorb(firm k) vce(cluster firm)", "y ~ x + z | firm + k"),
        ("reghdfe y x z, a(fe=firm#d, savefe) cl(firm)", "y ~ x + z | firm^d"),
        ("reghdfe y x, absorb(firm k##c.w) cluster(firm)", "y ~ x + w + C(k):w | firm + k"),
    ],
)
@pytest.mark.slow
def test_fixed_effects_match_pyfixest(line, formula):
    expected = pf.feols(formula.replace("^", ":"), DATA, vcov={"CRV1": "firm"}, fixef_rm="none")
    for estimate in (fit_model(line), fit_model(formula, cluster="firm", cov="HC1")):
        assert (estimate.coef, estimate.se) == pytest.approx(
            (expected.coef()["x"], expected.se()["x"]), rel=1e-6
        )


@pytest.mark.parametrize(
    ("options", "cov"),
    [("", "nonrobust"), (", r", "HC1"), (", vce(robust) level(90)", "HC1"), (", vce(hc2)", "HC2")],
)
def test_stata_command_sets_covariance_type(options, cov):
    expected = smf.ols("y ~ x + z", DATA).fit(cov_type=cov)
    assert fit_model(f"reg y x z{options}").se == pytest.approx(expected.bse["x"])


@pytest.mark.parametrize(
    ("condition", "expected_mask"),
    [
        ("z > 2", ~(DATA.z <= 2)),
        ("z > 2 & z < .", DATA.z > 2),
        ("z > 2 & !mi(z)", DATA.z > 2),
        ("z <= .5 | d==1 & k~=2", (DATA.z <= 0.5) | ((DATA.d == 1) & (DATA.k != 2))),
        ('g == "a" | inlist(k, 1, 3)', (DATA.g == "a") | (DATA.k != 2)),
        ("inrange(z, 1, 3) & !d", DATA.z.between(1, 3) & (DATA.d == 0)),
        ("!(x^2 > 9)", DATA.x <= 3),
    ],
)
def test_filters_use_stata_semantics(condition, expected_mask):
    study = create_study("x")
    specification = read_specification(study, f"reg y x if {condition}, robust")
    assert (
        SpecificationFitter(study).get_usable_mask(specification).tolist() == expected_mask.tolist()
    )
    expected = smf.ols("y ~ x", DATA[expected_mask]).fit().params["x"]
    assert SpecificationFitter(study).fit(specification).estimate.coef == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("y ~ x + I(x > 3)", "discontinuous"),
        ("reg y x if x > 99", "No row meets"),
        ("y ~ x*z + twin", "perfectly collinear"),
    ],
)
def test_unidentified_effect_raises(model, message):
    study = create_study("x", DATA.assign(twin=DATA.x))
    with pytest.raises(DataError, match=message):
        SpecificationFitter(study).fit(read_specification(study, model))


def test_ambiguous_file_column_raises_beside_derived_term(tmp_path):
    lines = (f"{k % 7};{k % 5};{k + 1}.{100 + k * k};{k}" for k in range(20))
    (path := tmp_path / "data.csv").write_text("\n".join(["x;y;z;w", *lines]))
    study = Study("z -> {x y}; w; x -> y", path, treatment="x", outcome="y")
    with pytest.raises(DataError, match="decimal or a thousands mark"):
        SpecificationFitter(study).fit(read_specification(study, "y ~ x + z + I(w**2)"))


@pytest.mark.parametrize(
    "formula", ["y ~ x + C(k) + k:w", "y ~ x + k:w + C(k):g", "y ~ x + g:z + z"]
)
def test_column_can_be_both_numeric_and_categorical(formula):
    estimate = fit_model(formula, cov="HC1")
    expected = smf.ols(formula, DATA).fit(cov_type="HC1")
    assert (estimate.coef, estimate.se) == pytest.approx((expected.params["x"], expected.bse["x"]))


def test_weights_can_be_the_interacted_treatment():
    estimate = fit_model("reg y c.x##c.w c.x#c.x [aw=x]", cov="HC3")
    assert (estimate.coef, estimate.se) == expect_slope("y ~ x*w + I(x**2)", weights="x")


def test_categorical_and_numeric_treatments_have_separate_encodings():
    study = Study("{k d} -> y", DATA, treatment=["k", "d"], outcome="y")
    estimate = SpecificationFitter(study).fit(read_specification(study, "y ~ C(k) + d")).estimate
    expected = smf.ols("y ~ C(k) + d", DATA).fit().params.iloc[1:]
    assert [effect.coef for effect in estimate.effects] == pytest.approx(expected.tolist())


def test_shared_design_gives_the_same_fits_as_separate_designs():
    study = create_study("x")
    controls = ["g:w", "g:w + w", "g:w + g + d", "g:w + z"]
    specifications = [read_specification(study, f"y ~ x*k + {terms}") for terms in controls]
    fitter = SpecificationFitter(study, specifications)
    for specification in specifications:
        expected = SpecificationFitter(study).fit(specification).estimate
        actual = fitter.fit(specification).estimate
        assert (actual.coef, actual.se, actual.n) == pytest.approx(
            (expected.coef, expected.se, expected.n)
        )


def test_singletons_of_a_computed_fixed_effect_are_those_of_its_values(tmp_path):
    script = tmp_path / "analysis.R"
    script.write_text("feols(y ~ d | floor(x), read.csv('data.csv'))")
    (audit,) = create_study("d").audit(script)
    expected = smf.ols("y ~ d + C(np.floor(x))", DATA).fit().params["d"]
    assert audit.before.coef == pytest.approx(expected)
