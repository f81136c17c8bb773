import numpy as np
import pandas as pd
import pyfixest as pf
import pytest
import statsmodels.formula.api as smf
from statsmodels.formula import options as formula_options

from dagselect.errors import OptionError
from dagselect.specification.readers.fitted import read_fitted_model

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.uniform(1, 2, (120, 5)), columns=["y", "x", "z", "v", "w"]).assign(
    firm=np.arange(120) % 10, year=np.arange(120) % 3
)


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("y ~ x + z", {}, "y ~ x + z"),
        ("y ~ x + z", {"drop_intercept": True}, "y ~ x + z - 1"),
        ("y ~ x*z | firm + year", {}, "y ~ x + z + x:z | firm + year"),
        ("y ~ x + i(year) | firm", {}, "y ~ x + C(year) | firm"),
        ("y ~ x | firm:year", {"weights": "w"}, "y ~ x | firm^year, weighted by w"),
        ("y ~ z | firm | x ~ v", {}, "y ~ z + x | firm, instrumented by v"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_pyfixest_formula_is_recovered(formula, options, expected):
    specification = read_fitted_model(pf.feols(formula, DATA, **options), None)
    assert (str(specification), specification.unresolved) == (expected, ())


def test_pyfixest_inference_is_recovered():
    model = pf.feols("y ~ x | year", DATA, vcov={"CRV1": "firm"})
    specification = read_fitted_model(model, None)
    assert specification.options == {"cov": "HC1", "cluster": ["firm"]}
    summary = specification.fit_summary
    assert (summary.row_count, summary.df) == (120, 9)
    assert summary.standard_errors == model.se().to_dict()


def test_pyfixest_multiple_estimation_raises():
    with pytest.raises(OptionError, match="not one fitted model"):
        read_fitted_model(pf.feols("y ~ x + sw(z, v)", DATA), None)


@pytest.mark.parametrize("engine", ["patsy", "formulaic"])
def test_statsmodels_terms_without_columns_are_removed(engine, monkeypatch):
    monkeypatch.setattr(formula_options, "formula_engine", engine)
    result = smf.ols("y ~ x + z + I(v * w) + C(year)", DATA, drop_cols=["z"]).fit()
    specification = read_fitted_model(result, None)
    assert set(map(str, specification.formula.terms)) == {"x", "I(v * w)", "C(year)"}
    assert specification.unresolved == ()


def test_penalized_statsmodels_refit_is_unresolved():
    result = smf.ols("y ~ x + z", DATA).fit_regularized(alpha=0.01, refit=True)
    assert "penal" in read_fitted_model(result, None).unresolved[0]
