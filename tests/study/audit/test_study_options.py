"""A study's options apply to each of its estimates."""

import pytest
import statsmodels.formula.api as smf

from tests.study.panel_study import create_panel_study, fit_with_statsmodels, simulate_panel

DATA = simulate_panel().assign(
    x=lambda data: (data.x > 0.5).astype(int), region=lambda data: data.region.map("nsew".index)
)
CONTROLS = ["background", "region", "z"]
FORMULA = "y ~ x + z + region + b1 + b2"


@pytest.mark.parametrize(
    "options",
    [
        {"treated": 0},
        {"baseline": 1},
        {"cluster": "firm", "cov": "HC1"},
        {"weights": "w"},
        {"categorical": "region"},
        {"cov": "HC1", "level": 0.8},
        {"absorb": "firm", "weights": "w", "treated": 0},
    ],
    ids=str,
)
def test_compare_curve_and_audit_agree_with_statsmodels(options):
    study = create_panel_study(DATA, **options)
    recoded = DATA.assign(x=1 - DATA.x) if options.keys() & {"treated", "baseline"} else DATA
    controls = [f"C({name})" if name == options.get("categorical") else name for name in CONTROLS]
    shared = {
        name: options[name] for name in options.keys() & {"cov", "cluster", "weights", "absorb"}
    }
    fitted = fit_with_statsmodels(recoded, controls, **shared)
    expected = fitted.conf_int(1 - options.get("level", 0.95)).loc["x"].tolist()
    formula = FORMULA + " | firm" * ("absorb" in options)
    estimates = [
        *study.compare([CONTROLS, formula], progress=False),
        *(study.audit(model).before for model in (CONTROLS, formula)),
    ]
    for estimate in estimates:
        assert estimate.ci == pytest.approx(expected)
    (row,) = study.curve(valid_only=True, progress=False).to_frame().itertuples()
    assert (row.ci_low, row.ci_high) == pytest.approx(expected)


@pytest.mark.parametrize("options", [{"treated": 0}, {"baseline": 1}], ids=str)
def test_named_level_reverses_sign_of_average_effect(options):
    default = create_panel_study(DATA).audit(f"{FORMULA} + x:z").before
    recoded = create_panel_study(DATA, **options).audit(f"{FORMULA} + x:z").before
    assert (recoded.coef, recoded.se) == pytest.approx((-default.coef, default.se))


def test_named_level_reverses_sign_of_reported_coefficient():
    fitted = smf.ols(FORMULA, DATA).fit()
    result = create_panel_study(DATA, treated=0).audit(fitted)
    assert result.valid is True
    assert (result.before.coef, result.before.se) == (-fitted.params["x"], fitted.bse["x"])
    assert result.before.effect.label == "x: 0 against 1"


def test_categorical_column_fitted_as_numeric_cannot_be_judged():
    study = create_panel_study(DATA, categorical="region")
    for create_model in (smf.ols, smf.glm):
        result = study.audit(create_model(FORMULA, DATA).fit())
        assert result.valid is None
        assert "Write C(region)" in result.reason
    assert study.audit(smf.ols(FORMULA.replace("region", "C(region)"), DATA).fit()).valid


def test_omitted_study_fixed_effects_and_weights_are_noted():
    result = create_panel_study(DATA, absorb="firm", weights="w").audit("reg y x z region b1 b2")
    assert "without the study's firm fixed effects and weights" in result.notes[0]


def test_categorical_option_absorbs_group_constant_nodes():
    data = DATA.assign(m=DATA.groupby("region").x.transform("mean"))
    assert create_panel_study(data).audit(FORMULA).valid is True
    assert create_panel_study(data, categorical="region").audit(FORMULA).valid is False
