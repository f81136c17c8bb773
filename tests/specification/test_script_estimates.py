"""The estimates of audited R and Python scripts, against those of R and of the Python packages."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dagselect as ds
from dagselect.specification.scripts import read_models

ANSWERS = Path(__file__).parent / "answers"
STORES = pd.read_csv(Path(__file__).parents[1] / "answers" / "stores.csv")
GRAPH = """price [exposure]; sales [outcome]; {income area} -> {price sales}
cost -> price -> {sales visits}; {visits store year age region rent size1 size2 size3} -> sales"""
R_CASES = dict(re.findall(r"## (\w+)\n([^#]*)", (ANSWERS / "r_cases.R").read_text()))
R_RESULTS = pd.read_csv(ANSWERS / "r_scripts.csv", index_col="case")
PYTHON_CASES = dict(re.findall(r"## (\w+)\n([^#]*)", (ANSWERS / "python_cases.txt").read_text()))


def estimate_last_model(path, text):
    path.write_text(text)
    model = read_models(path, columns=list(STORES))[-1]
    assert model.unresolved == ()
    return ds.Study(GRAPH, STORES).audit(model).before


@pytest.mark.parametrize("case", R_CASES)
def test_r_estimate_matches_r(case, tmp_path):
    estimate = estimate_last_model(tmp_path / "analysis.R", R_CASES[case])
    expected = R_RESULTS.loc[case]
    assert (estimate.n, estimate.coef) == (expected.n, pytest.approx(expected.coef, rel=1e-7))
    # The errors of a survey model are cluster-robust, with another small-sample factor.
    assert estimate.se == pytest.approx(expected.se, rel=0.01 if case == "survey" else 1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", PYTHON_CASES)
def test_python_estimate_matches_the_executed_script(case, tmp_path):
    text = "import statsmodels.formula.api as smf\n" + PYTHON_CASES[case]
    namespace = {"stores": STORES.copy(), "np": np}
    exec(text, namespace)
    fit = namespace["fit"]
    coefficients = fit.coef() if case == "pyfixest" else fit.params
    errors = fit.se() if case == "pyfixest" else fit.std_errors if case == "panel" else fit.bse
    estimate = estimate_last_model(tmp_path / "analysis.py", text)
    assert (estimate.coef, estimate.se) == pytest.approx((coefficients["price"], errors["price"]))
