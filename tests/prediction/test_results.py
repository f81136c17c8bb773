import io
import pickle

import pytest

from dagselect import prediction as pr

MARKUP_NAME = "<b>$x^$"
MODEL = dict(outcome="y", predictors=[MARKUP_NAME, "region"])
RESULTS = {
    "best_subset": lambda data: pr.best_subset(data, criterion="cv", **MODEL),
    "stepwise": lambda data: pr.stepwise(data, criterion="pvalue", **MODEL),
    "lasso": lambda data: pr.lasso(data, **MODEL),
    "compare_models": lambda data: pr.compare_models(data, {MARKUP_NAME: "y ~ b", "mean": "y ~ 1"}),
    "complexity_curve": lambda data: pr.complexity_curve(data, outcome=MARKUP_NAME, predictors="b"),
    "piecewise": lambda data: pr.piecewise(data, outcome="y", variable=MARKUP_NAME),
    "sup_wald_test": lambda data: pr.sup_wald_test(data, outcome="y", order=MARKUP_NAME),
    "breakpoints": lambda data: pr.breakpoints(data, outcome=MARKUP_NAME, breaks=2),
    "break_posterior": lambda data: pr.break_posterior(data, outcome="y", order=MARKUP_NAME),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_result_escapes_names_and_survives_pickling(name, mixed_data):
    original = RESULTS[name](mixed_data.rename(columns={"a": MARKUP_NAME}))
    result = pickle.loads(pickle.dumps(original))
    assert MARKUP_NAME in repr(result) and MARKUP_NAME not in result._repr_html_()
    assert len(result.to_frame()) and result.n == len(mixed_data)
    # The plot of breakpoints shows the rows, which a pickle excludes.
    (original if name == "breakpoints" else result).plot().savefig(io.BytesIO(), format="svg")
