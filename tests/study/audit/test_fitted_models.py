import linearmodels as lm
import numpy as np
import pandas as pd
import pyfixest as pf
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from linearmodels.iv import AbsorbingLS
from statsmodels.sandbox.regression.gmm import IV2SLS

from dagselect import Study
from dagselect.errors import OptionError

pytestmark = pytest.mark.slow

GRAPH = "firm -> {x y}; z -> {x y}; i -> x -> {m y}; m -> y; y -> w; year"


def simulate_panel():
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(400), 8)
    z, i, noise = rng.normal(size=(3, 400))
    x = z + i + firm / 20 + noise
    m = x + rng.normal(size=400)
    y = x + m + z + firm / 20 + rng.normal(size=400)
    w = np.exp(y / 10 + rng.normal(size=400) / 10)
    return pd.DataFrame(dict(firm=firm, year=year, z=z, i=i, x=x, m=m, y=y, w=w))


DATA = simulate_panel()
PANEL = DATA.set_index(["firm", "year"])
STUDY = Study(GRAPH, DATA, treatment="x", outcome="y")
VALID_FORMULA = "y ~ x + z + firm"
REGRESSORS = DATA[["x", "z", "firm"]]
FIRMS = DATA[["firm"]].astype("category")


def halve(values):
    return values / 2


MODELS = {
    "formula": (lambda: smf.ols(VALID_FORMULA, DATA).fit(cov_type="HC1"), True),
    "frames": (lambda: sm.OLS(DATA.y, sm.add_constant(REGRESSORS)).fit(), True),
    "shuffled": (lambda: smf.ols(VALID_FORMULA, DATA.sample(frac=1, random_state=0)).fit(), True),
    "dummies": (lambda: smf.ols("y ~ x + z + C(firm) - 1", DATA).fit(), True),
    "glm": (lambda: smf.glm(VALID_FORMULA, DATA).fit(), True),
    "no constant": (lambda: sm.OLS(DATA.y, REGRESSORS).fit(), None),
    "weights": (lambda: smf.wls(VALID_FORMULA, DATA, weights=2 * DATA.w).fit(), False),
    "glm weights": (lambda: smf.glm(VALID_FORMULA, DATA, var_weights=DATA.w).fit(), False),
    "unknown weights": (lambda: smf.wls(VALID_FORMULA, DATA, weights=1 / DATA.w).fit(), None),
    "offset": (lambda: smf.glm(VALID_FORMULA, DATA, offset=DATA.m).fit(), None),
    "fewer rows": (lambda: smf.ols(VALID_FORMULA, DATA[DATA.w > 1]).fit(), None),
    "subset": (lambda: smf.ols(VALID_FORMULA, DATA, subset=DATA.w > 1).fit(), None),
    "fewer rows, glm": (lambda: smf.glm(VALID_FORMULA, DATA[DATA.w > 1]).fit(), None),
    "other column": (lambda: smf.ols(VALID_FORMULA, DATA.assign(z=DATA.m)).fit(), None),
    "own function": (lambda: smf.ols(f"{VALID_FORMULA} + halve(m)", DATA).fit(), None),
    "mixed": (lambda: smf.mixedlm(VALID_FORMULA, DATA, groups=DATA.year).fit(), None),
    "panel": (lambda: lm.PanelOLS.from_formula("y ~ x + z + EntityEffects", PANEL).fit(), True),
    "panel frames": (
        lambda: lm.PanelOLS(PANEL.y, PANEL[["x", "z"]], entity_effects=True).fit(),
        True,
    ),
    "time only": (lambda: lm.PanelOLS.from_formula("y ~ x + z + TimeEffects", PANEL).fit(), False),
    "panel weights": (
        lambda: lm.PanelOLS(PANEL.y, PANEL[["x", "z"]], entity_effects=True, weights=PANEL.w).fit(),
        False,
    ),
    "random effects": (lambda: lm.RandomEffects.from_formula("y ~ 1 + x + z", PANEL).fit(), None),
    "lm ols": (lambda: lm.IV2SLS.from_formula("y ~ 1 + x + z + firm", DATA).fit(), True),
    "lm no constant": (lambda: lm.IV2SLS(DATA.y, REGRESSORS, None, None).fit(), None),
    "lm iv": (lambda: lm.IV2SLS.from_formula("y ~ 1 + z + firm + [x ~ i]", DATA).fit(), True),
    "lm iv frames": (
        lambda: lm.IV2SLS(DATA.y, sm.add_constant(DATA[["z", "firm"]]), DATA.x, DATA.i).fit(),
        True,
    ),
    "absorbing": (lambda: AbsorbingLS(DATA.y, DATA[["x", "z"]], absorb=FIRMS).fit(), True),
    "fixest": (lambda: pf.feols("y ~ x + z | firm + year", DATA, vcov={"CRV1": "firm"}), True),
    "fixest mediator": (lambda: pf.feols("y ~ x + z + I(m**2) | firm", DATA), False),
    "fixest weights": (lambda: pf.feols("y ~ x + z | firm", DATA, weights="w"), False),
    "fixest iv": (lambda: pf.feols("y ~ z | firm | x ~ i", DATA), True),
    "fixest fewer rows": (lambda: pf.feols("y ~ x + z | firm", DATA[DATA.w > 1]), None),
    "fixest no constant": (lambda: pf.feols(VALID_FORMULA, DATA, drop_intercept=True), None),
    "fixest split": (lambda: pf.feols(VALID_FORMULA, DATA, split="year").fetch_model(1), True),
    "fixest full split": (
        lambda: pf.feols(VALID_FORMULA, DATA, fsplit="year").fetch_model(0),
        True,
    ),
    "fixest crossed": (lambda: pf.feols("y ~ x + z | firm:half", DATA.assign(half=0)), None),
    "fixest no data": (lambda: pf.feols("y ~ x + z | firm", DATA, store_data=False), True),
    "fixest lean": (lambda: pf.feols("y ~ x + z | firm", DATA, lean=True), True),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_fitted_model_validity_and_reported_coefficient(name):
    fit_model, valid = MODELS[name]
    model = fit_model()
    result = STUDY.audit(model)
    assert result.valid is valid, result
    if hasattr(model, "params"):
        coefs, standard_errors = model.params, getattr(model, "bse", None)
        standard_errors = model.std_errors if standard_errors is None else standard_errors
    else:
        coefs, standard_errors = model.coef(), model.se()
    assert (result.before.coef, result.before.se) == (coefs["x"], standard_errors["x"])
    assert result.status in repr(result)
    if valid is False:
        assert STUDY.audit(result.repair.specification).valid is True
        assert result.after is None if "glm" in name else result.after.n == len(DATA)


def test_model_fitted_on_subsample_cannot_be_judged():
    result = STUDY.audit(smf.ols(VALID_FORMULA, DATA[:300]).fit())
    assert "300 rows, fewer than the 400" in result.reason
    assert result.after.coef == pytest.approx(smf.ols(VALID_FORMULA, DATA).fit().params["x"])


def test_rows_dropped_for_missing_values_give_only_a_warning():
    data = DATA.assign(z=DATA.z.where(DATA.index >= 5))
    result = Study(GRAPH, data, treatment="x", outcome="y").audit(
        smf.ols(VALID_FORMULA, data).fit()
    )
    assert result.valid is True
    assert "395 rows, fewer than the study's 400" in result.warnings[0]


def test_generated_column_names_cannot_be_judged():
    study = Study("x2 -> {x1 y}; x1 -> y", treatment="x1", outcome="y")
    model = sm.OLS(DATA.y.to_numpy(), sm.add_constant(DATA[["x", "m"]].to_numpy())).fit()
    assert study.audit(model).valid is None


def test_instrumented_constrained_and_penalized_fits_are_not_valid():
    study = Study(GRAPH, treatment="x", outcome="y")
    instruments = sm.add_constant(DATA[["i", "z", "firm"]])
    assert study.audit(IV2SLS(DATA.y, sm.add_constant(REGRESSORS), instruments).fit()).valid is None
    assert study.audit(smf.glm(VALID_FORMULA, DATA).fit_constrained("z = 0")).valid is None
    with pytest.raises(OptionError, match="Audit its formula"):
        study.audit(smf.ols(VALID_FORMULA, DATA).fit_regularized(alpha=1.0))


def test_repair_preserves_clusters():
    clustered = dict(cov_type="cluster", cov_kwds={"groups": DATA.firm})
    result = STUDY.audit(smf.ols(f"{VALID_FORMULA} + m", DATA).fit(**clustered))
    assert str(result.repair.specification) == "y ~ x + z + C(firm)"
    expected = smf.ols("y ~ x + z + C(firm)", DATA).fit(**clustered)
    assert result.after.se == pytest.approx(expected.bse["x"])


def test_instrument_is_checked_against_graph():
    assert STUDY.audit("ivregress 2sls y z (x = i)").valid is True
    assert "z violates the exclusion" in STUDY.audit("ivregress 2sls y (x = z)").reason


CLUSTERED_FITS = {
    "entity": lambda formula: lm.PanelOLS.from_formula(formula, PANEL).fit(
        cov_type="clustered", cluster_entity=True
    ),
    "column": lambda formula: lm.IV2SLS.from_formula(formula, DATA).fit(
        cov_type="clustered", clusters=DATA.firm
    ),
    "codes": lambda formula: smf.ols(formula, DATA).fit(
        cov_type="cluster", cov_kwds={"groups": 99 - DATA.firm}
    ),
}


@pytest.mark.parametrize("name", CLUSTERED_FITS)
def test_repair_recovers_cluster_column_from_labels(name):
    study = Study("z -> {x y}; x -> m -> y", DATA, treatment="x", outcome="y")
    after = study.audit(CLUSTERED_FITS[name]("y ~ 1 + x + z + m")).after
    assert after.model.cluster == ("firm",)
    assert after.se == pytest.approx(CLUSTERED_FITS["codes"]("y ~ x + z").bse["x"])


def test_unsupported_covariance_type_is_noted():
    model = smf.ols(f"{VALID_FORMULA} + m", DATA).fit(cov_type="HAC", cov_kwds={"maxlags": 2})
    assert "(HAC) cannot be recomputed" in STUDY.audit(model).after.notes[0]


def test_clusters_and_weights_are_recovered_with_duplicate_index():
    data = DATA.set_axis(DATA.year.to_numpy()).assign(k=1.0 + DATA.firm.to_numpy() % 3)
    clustered = dict(cov_type="cluster", cov_kwds={"groups": data.firm})
    model = smf.wls("y ~ x + z + m", data, weights=data.k).fit(**clustered)
    study = Study("{z k} -> x; z -> y; x -> m -> y", data, treatment="x", outcome="y")
    expected = smf.wls("y ~ x + z", data, weights=data.k).fit(**clustered)
    assert study.audit(model).after.se == pytest.approx(expected.bse["x"])


def add_singletons(data):
    """Make rows 0 to 2 singleton firms. Row 3 becomes one when row 4 is dropped."""
    data = data.copy()
    data.loc[:4, "firm"] = [100, 101, 102, 103, 103]
    data.loc[4, "year"] = 100
    return data


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("lean", [False, True])
@pytest.mark.parametrize("terms", ["x + z", "x*z"])
def test_dropped_singletons_are_not_sample_selection(terms, lean):
    data = add_singletons(DATA)
    model = pf.feols(f"y ~ {terms} | firm + year", data, lean=lean)
    assert model.sample_info.dropped_by_stage.singleton == 5
    result = Study(GRAPH, data, treatment="x", outcome="y").audit(model)
    assert (result.valid, result.warnings, result.before.n) == (True, (), 395)
    assert "dropped 5 rows in singleton" in result.notes[0]
    coefficients = model.coef()
    expected = coefficients["x"] + coefficients.get("x:z", 0) * data.z[5:].mean()
    assert result.before.coef == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:Dropped")
def test_singletons_of_poisson_model_are_not_sample_selection():
    data = add_singletons(DATA).assign(y=lambda frame: np.ceil(frame.w))
    study = Study(GRAPH, data, treatment="x", outcome="y")
    assert study.audit(pf.fepois("y ~ x + z | firm + year", data)).valid is True
    assert study.audit(pf.fepois("y ~ x + z | firm + year", data[:-1])).valid is None


@pytest.mark.filterwarnings("ignore:Dropped")
def test_subsample_is_detected_beside_dropped_singletons():
    data = add_singletons(DATA)
    model = pf.feols("y ~ x + z | firm + year", data[:-2])
    result = Study(GRAPH, data, treatment="x", outcome="y").audit(model)
    assert result.valid is None
    assert "393 rows, fewer than the 395" in result.reason
