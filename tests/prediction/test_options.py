import numpy as np
import pytest
import statsmodels.formula.api as smf

import dagselect as ds
from dagselect import prediction

MODEL = dict(outcome="y", predictors=["a", "b", "z"])


def test_criteria_do_not_depend_on_the_units_of_weights(mixed_data):
    unweighted = prediction.best_subset(mixed_data, **MODEL)
    weighted = prediction.best_subset(mixed_data.assign(w=1000.0), **MODEL, weights="w")
    assert weighted.score == pytest.approx(unweighted.score)


def test_confirmation_inherits_the_weights_of_the_search(mixed_data):
    split = prediction.split_rows(mixed_data.assign(w=np.arange(len(mixed_data)) % 7 + 1))
    frozen = split.freeze(prediction.stepwise(split.explore, **MODEL, keep="a", weights="w"))
    held_out = split.get_rows("held_out")
    for options, weights in [({}, held_out.w), ({"weights": None}, 1)]:
        fit = smf.wls(str(frozen.formula), held_out, weights=weights).fit()
        assert frozen.confirm(**options).slopes.coef["a"] == pytest.approx(fit.params["a"])


def test_missing_values_are_counted_under_the_source_column(mixed_data):
    incomplete = mixed_data.assign(a=mixed_data.a.mask(np.arange(len(mixed_data)) < 3))
    assert prediction.compare_forms(incomplete, **MODEL, folds=2).rows.missing == {"a": 3}
    assert prediction.stepwise(incomplete, outcome="y", predictors="poly(a, 3)").rows.missing == {
        "a": 3
    }


@pytest.mark.parametrize("seed", [None, -1, 0.5])
def test_seed_must_be_a_non_negative_integer(seed, mixed_data):
    with pytest.raises(ds.DagselectError, match="seed="):
        prediction.lasso(mixed_data, **MODEL, seed=seed)


def test_numpy_integers_are_accepted_as_integers(mixed_data):
    by_numpy, by_python = (
        prediction.sup_wald_test(mixed_data, **MODEL, trim=rows) for rows in (np.int64(20), 20)
    )
    assert by_numpy.statistic == by_python.statistic
    classes = mixed_data.assign(y=mixed_data.y > mixed_data.y.median())
    assert "stratified" in prediction.compare_models(classes, "y ~ a", folds=np.int64(2)).validation


def test_csv_with_a_title_line_matches_its_data_frame(mixed_data, tmp_path):
    path = tmp_path / "titled.csv"
    path.write_text("Survey of 2020\n\n" + mixed_data.to_csv(index=False))
    by_path, by_frame = (
        prediction.nested_f_test(d, **MODEL, extra="region") for d in (path, mixed_data)
    )
    assert by_path.statistic == pytest.approx(by_frame.statistic)
    assert prediction.stepwise(path, **MODEL).rss == pytest.approx(
        prediction.stepwise(mixed_data, **MODEL).rss
    )
    with pytest.raises(ds.DagselectError, match="Did you mean 'region'"):
        prediction.stepwise(path, outcome="y", predictors=["a", "regoin"])


@pytest.mark.parametrize(
    "method",
    [
        "stepwise",
        "lasso",
        "score_model",
        "reset_test",
        "breakpoints",
        "compare_forms",
        "spike_slab",
    ],
)
def test_unknown_name_in_categorical_is_rejected(method, mixed_data):
    method = getattr(prediction, method, ds.spike_slab)
    data = mixed_data.assign(code=np.arange(len(mixed_data)) % 4)
    with pytest.raises(ds.UnknownNameError, match="Did you mean 'code'"):
        method(data, outcome="y", predictors=["a", "code"], categorical="cod")
