"""DoubleML's answers on the 401(k) data."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import dagselect as ds
from tests.reference import approx_reference, list_cases, load_case_data

pytestmark = pytest.mark.slow

CASES = list_cases("dml_plr", "dml_irm", "dml_pliv", "dml_late")
FOLD_DIVISORS = {
    "row_index % 5": 1,
    "(row_index // 2) % 5": 2,
    "(row_index // 3) % 5": 3,
    "(row_index // 4) % 5": 4,
}


def fit_case(case, learner):
    spec, data = case["spec"], load_case_data(case)
    return ds.dml(
        data,
        outcome=spec["outcome"],
        treatment=spec["treatment"],
        controls=spec["controls"],
        model=spec.get("target", case["kind"].removeprefix("dml_")),
        instrument=spec.get("instrument"),
        folds=[np.arange(len(data)) // FOLD_DIVISORS[rule] % 5 for rule in spec["folds"]],
        clip=spec.get("clip", 0.01),
        learner=learner,
    )


def assert_matches_case(fit, case):
    actual = {
        "n": fit.n,
        "coef": fit.coef,
        "se": fit.se,
        "ci95": list(fit.ci),
        "p_value": fit.pvalue,
        "coef_by_repeat": list(fit.splits["coef"]),
        "se_by_repeat": list(fit.splits["se"]),
        "se_chernozhukov_2018_rule": fit.se_with_spread,
        "rows_clipped": fit.clipped,
    }
    if fit.overlap:
        actual["propensity_range_before_clipping"] = [fit.overlap.lowest, fit.overlap.highest]
    for name, expected in case["expected"].items():
        assert actual[name] == approx_reference(expected, case), name


@pytest.mark.parametrize("case", CASES)
def test_scikit_learn_estimators_match_doubleml(case):
    logit = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12)
    learner = {
        role: LinearRegression() if text.startswith("OLS") else logit
        for role, text in case["spec"]["learners"].items()
    }
    assert_matches_case(fit_case(case, learner), case)


@pytest.mark.parametrize(
    "case", [c for c in CASES if c.id not in ("dml_plr_pension_logit", "dml_late_pension")]
)
def test_linear_learner_matches_doubleml(case):
    assert_matches_case(fit_case(case, "linear"), case)


@pytest.mark.parametrize("case", [c for c in CASES if c.id == "dml_irm_ate_pension"])
def test_default_logistic_regression_converges_on_unscaled_features(case):
    learner = {"outcome": LinearRegression(), "treatment": LogisticRegression(alpha=0)}
    assert fit_case(case, learner).coef == pytest.approx(case["expected"]["coef"], rel=1e-5)
