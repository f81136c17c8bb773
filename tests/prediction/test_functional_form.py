import numpy as np
import pytest
import statsmodels.formula.api as smf

import dagselect as ds
from dagselect.prediction import nested_f_test, reset_test
from tests.reference import approx_reference, list_cases, load_case_data


@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("case", list_cases("reset", "nested_f"))
def test_f_tests_match_lmtest(case, cov):
    spec, expected = dict(case["spec"]), case["expected"]
    function = reset_test if case["kind"] == "reset" else nested_f_test
    test = function(load_case_data(case), predictors=spec.pop("regressors"), cov=cov, **spec)
    expected_values = [expected[name + "_HC1" * (cov == "HC1")] for name in ("F", "p_value")]
    assert [test.statistic, test.pvalue] == approx_reference(expected_values, case)
    assert (list(test.df), test.n) == (expected["df"], expected["n"])


def test_clustered_and_weighted_tests_match_statsmodels(mixed_data):
    mixed_data = mixed_data.assign(firm=np.arange(160) // 4, w=1 + mixed_data.z**2)
    test = nested_f_test(
        mixed_data, outcome="y", predictors="a", extra="region", cluster="firm", weights="w"
    )
    model = smf.wls("y ~ region + a", mixed_data, weights=mixed_data.w)
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": mixed_data.firm}, use_t=True)
    expected = fit.f_test(np.eye(5)[1:4])
    assert (test.statistic, test.pvalue) == pytest.approx((expected.fvalue, expected.pvalue))


def test_reset_with_a_skipped_power_uses_the_raw_fitted_values(mixed_data):
    mixed_data["y"] += 3
    small = smf.ols("y ~ a + b", mixed_data).fit()
    large = smf.ols("y ~ a + b + cube", mixed_data.assign(cube=small.fittedvalues**3)).fit()
    test = reset_test(mixed_data, outcome="y", predictors=["a", "b"], powers=[3])
    assert test.statistic == pytest.approx(large.compare_f_test(small)[0])


def test_reset_is_invariant_to_units_and_reference_levels(mixed_data, recoded_data):
    options = dict(outcome="y", predictors=["a", "other", "region"], cov="HC3")
    assert reset_test(recoded_data, **options).pvalue == pytest.approx(
        reset_test(mixed_data, **options).pvalue
    )


def test_degenerate_f_tests_raise_data_error(mixed_data):
    with pytest.raises(ds.DataError, match="nothing to test"):
        reset_test(mixed_data, outcome="y", predictors="region")
    with pytest.raises(ds.DataError, match="exactly"):
        reset_test(mixed_data.assign(y=mixed_data.a), outcome="y", predictors="a")
    with pytest.raises(ds.DataError, match="too few clusters"):
        nested_f_test(mixed_data, outcome="y", predictors="a", extra="region", cluster="sex")


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"cluster": "region"}])
def test_dask_f_test_matches_pandas(options, mixed_data):
    import dask.dataframe as dd

    model = dict(outcome="y", predictors=["a", "b", "sex"], **options)
    distributed, in_memory = (
        reset_test(dd.from_pandas(mixed_data, 3), **model),
        reset_test(mixed_data, **model),
    )
    assert (distributed.statistic, distributed.df) == (
        pytest.approx(in_memory.statistic, rel=1e-8),
        in_memory.df,
    )
