import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import dagselect as ds
from dagselect import prediction as pr
from dagselect.data.dataset import Dataset
from tests.reference import approx_reference, list_cases


@pytest.mark.parametrize("case", list_cases("criteria"))
def test_criteria_match_r_and_statsmodels(case, hitters):
    spec, expected = case["spec"], case["expected"]
    result = pr.score_model(
        hitters,
        outcome="Salary",
        predictors=spec["regressors"],
        full=spec["full_model"],
        folds=np.arange(263) % 5,
    )
    reference_names = dict(
        cp="cp_leaps",
        aic="aic_statsmodels",
        bic="bic_statsmodels",
        loo="loocv_mse",
        cv="cv5_mse_pooled",
    )
    for name, value in result.to_frame().drop(columns="k").iloc[0].items():
        assert value == approx_reference(expected[reference_names.get(name, name)], case)
    assert np.mean(result.cv_by_fold) == approx_reference(expected["cv5_mse_mean_of_folds"], case)


def test_rank_models_rejects_different_rows_or_outcomes(mixed_data):
    mixed_data["y"] = np.exp(mixed_data.y)
    small = pr.score_model(mixed_data, outcome="y", predictors="a")
    large = smf.ols("y ~ a + b", mixed_data[::-1]).fit()
    ranked = pr.rank_models({"small": small, "large": large}, criterion="aic").to_frame()
    assert ranked.aic.to_dict() == pytest.approx({"small": small.aic, "large": large.aic})
    assert ranked.aic.is_monotonic_increasing
    with pytest.raises(ds.DataError, match="different rows"):
        pr.rank_models(
            [smf.ols("y ~ a", mixed_data[1:]).fit(), smf.ols("y ~ a", mixed_data[:-1]).fit()]
        )
    with pytest.raises(ds.DataError, match=r"model of y with one of np.log\(y\)"):
        pr.rank_models([small, smf.ols("np.log(y) ~ a", mixed_data).fit()])


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"firm": np.arange(240) % 12, "year": 2000 + np.arange(240) // 12})
    data = data.assign(big=data.firm < 4, x=rng.normal(size=240), y=rng.normal(size=240))
    return data.sample(frac=1, random_state=0).reset_index(drop=True)


def split_frame(splitter, data):
    dataset = Dataset.from_data(data, "y", grouping_columns=splitter.columns)
    splits = splitter.split(dataset, np.random.default_rng(0))
    return [(data.iloc[train], data.iloc[test]) for train, test in splits]


@pytest.mark.parametrize(
    "splitter",
    [
        pr.KFold(7),
        pr.Holdout(),
        pr.LeaveOneOut(),
        pr.Bootstrap(9),
        pr.Blocked(3, gap=5),
        pr.RollingOrigin(order="year"),
        pr.RollingWindow(window=30, horizon=1),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_validation_error_of_each_splitter_matches_explicit_refits(splitter, panel):
    errors = []
    for train, test in split_frame(splitter, panel):
        assert not set(train.index) & set(test.index)
        errors += list(test.y - np.polyval(np.polyfit(train.x, train.y, 1), test.x))
    expected = pytest.approx(np.mean(np.square(errors)))
    assert pr.score_model(panel, outcome="y", predictors="x", folds=splitter).cv == expected
    assert pr.compare_models(panel, ["y ~ x"], folds=splitter).to_frame().mse.item() == expected


def test_leave_one_out_refits_a_row_with_leverage_one(mixed_data):
    options = dict(outcome="y", predictors=["a", "other"])
    scores = pr.score_model(mixed_data, folds=pr.Blocked(160), **options)
    assert scores.loo == pytest.approx(scores.cv)


@pytest.mark.parametrize(
    "splitter",
    [
        pr.KFold(4, group="firm", stratify="big"),
        pr.Holdout(group="firm", stratify="big"),
        pr.Bootstrap(5, group="firm"),
    ],
)
def test_splitters_keep_groups_intact_and_strata_balanced(splitter, panel):
    for train, test in split_frame(splitter, panel):
        assert not set(train.firm) & set(test.firm)
        assert isinstance(splitter, pr.Bootstrap) or test.big.mean() == pytest.approx(1 / 3)


def test_time_splitters_respect_the_gap(panel):
    for train, test in split_frame(
        pr.RollingWindow(4, window=6, gap=1, horizon=2, order="year"), panel
    ):
        assert sorted(set(train.year)) == list(range(test.year.min() - 7, test.year.min() - 1))
        assert len(test) == 24 and train.year.is_monotonic_increasing
    for train, test in split_frame(pr.Blocked(4, gap=2, order="year"), panel):
        assert not train.year.between(test.year.min() - 2, test.year.max() + 2).any()
    with pytest.raises(ds.OptionError, match="too few"):
        split_frame(pr.RollingOrigin(10, horizon=2, order="year"), panel)


def test_frozen_model_is_estimated_on_the_held_out_rows(mixed_data):
    mixed_data["code"] = mixed_data.region.map({"N": 1, "E": 2, "S": 3, "W": 4})
    split = pr.split_rows(mixed_data, stratify="region")
    options = dict(outcome="y", predictors=["a", "code", "noise"], categorical="code")
    frozen = split.freeze(pr.best_subset(split.explore, **options))
    for on, rows in (("held_out", mixed_data.drop(split.explore.index)), ("all", mixed_data)):
        fit = smf.ols("y ~ C(code) + a", rows).fit(cov_type="HC3", use_t=True)
        table = frozen.confirm(on).to_frame().loc[["code[2]", "code[3]", "code[4]", "a"]]
        expected = np.column_stack([fit.params, fit.bse, fit.conf_int(), fit.pvalues])[1:]
        assert table.to_numpy() == pytest.approx(expected)
    assert "ignore the search" in " ".join(repr(frozen.confirm("all")).split())
    with pytest.raises(ds.DataError, match="cannot confirm"):
        split.freeze(pr.best_subset(mixed_data, **options))
    with_singleton = split.freeze("y ~ a + other").confirm("all").to_frame()
    assert with_singleton.se.isna().tolist() == [False, False, False, True]
