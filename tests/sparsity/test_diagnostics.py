"""Stability, the sparsity ratio and the irrepresentable condition."""

import numpy as np
import pandas as pd
import pytest

import dagselect as ds
from dagselect.sparsity import irrepresentable, sparsity_ratio, stability

NAMES = list("abcdef")
ROLES = dict(outcome="y", predictors=NAMES)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 8)), columns=[*NAMES, "y", "t"])
    frame["y"] += frame["a"] - frame["b"]
    return frame.assign(
        row=range(200), school=np.arange(200) // 10, kind=rng.choice(list("pqr"), 200)
    )


@pytest.mark.parametrize("resample", ["subsample", "bootstrap"])
@pytest.mark.parametrize("selector", ["stepwise", "best_subset", "lasso"])
@pytest.mark.slow
def test_searches_select_true_predictors_on_every_resample(data, selector, resample):
    result = stability(
        getattr(ds.prediction, selector), data, **ROLES, resample=resample, repeats=8
    )
    assert list(result.frequency[["a", "b"]]) == [1, 1]
    assert result.frequency[NAMES[2:]].mean() < 0.9


@pytest.mark.slow
def test_stability_accepts_double_selection_and_spike_slab(data):
    roles = dict(outcome="y", treatment="t", controls=NAMES)
    assert {"a", "b"} <= set(stability(ds.double_selection, data, **roles, repeats=5).stable)
    assert stability(ds.spike_slab, data, **ROLES, tolerance=0.1, repeats=5).stable == ("a", "b")


@pytest.mark.parametrize(
    ("resample", "expected_fraction"), [("subsample", 0.5), ("bootstrap", 1 - np.exp(-1))]
)
def test_resamples_contain_expected_fraction_of_rows(data, resample, expected_fraction):
    result = stability(lambda rows: set(map(str, rows["row"])), data, resample=resample, repeats=50)
    assert result.frequency.mean() == pytest.approx(expected_fraction, abs=0.01)
    assert result.agreement == pytest.approx(expected_fraction, abs=0.01)


def test_clusters_are_resampled_as_units(data):
    def get_group_sizes(rows, cluster):
        return set(map(str, rows.groupby(cluster).size() % 10))

    for resample in ("subsample", "bootstrap"):
        assert stability(get_group_sizes, data, cluster="school", resample=resample).predictors == (
            "0",
        )


@pytest.mark.slow
def test_stability_is_invariant_to_n_jobs_and_omits_kept_terms(data):
    first, second = (
        stability(ds.stepwise, data, **ROLES, keep="f", repeats=6, n_jobs=k) for k in (1, 2)
    )
    assert first.selections == second.selections
    assert "f" not in first.to_frame().index
    assert first.plot()._repr_png_()[0].startswith(b"\x89PNG")


def test_failed_resamples_are_counted_and_a_majority_raises(data):
    def select_if_present(rows, required_rows):
        if not set(required_rows) <= set(rows["row"]):
            raise ds.DataError("A row is missing.")
        return ["a"]

    result = stability(select_if_present, data, required_rows=[0], fraction=0.8)
    assert len(result.failures) + len(result.selections) == 100
    assert "could not be fitted" in repr(result)
    with pytest.raises(ds.DataError, match="A row is missing"):
        stability(select_if_present, data, required_rows=range(20))


@pytest.mark.parametrize("options", [dict(fraction=1), dict(repeats=1), dict(resample="jackknife")])
def test_invalid_stability_options_raise(data, options):
    with pytest.raises(ds.OptionError, match=next(iter(options))):
        stability(ds.stepwise, data, **ROLES, **options)


def test_sparsity_ratio_counts_columns(data):
    result = sparsity_ratio(data, outcome="y", predictors=[*NAMES, "kind"], selected=["a", "kind"])
    assert (result.size, result.width, result.n) == (3, 8, 200)
    assert result.ratio == pytest.approx(3 * np.log(8) / np.sqrt(200))
    assert result.prediction_ratio == pytest.approx(3 * np.log(8) / 200)


def test_irrepresentable_values_match_closed_form(data):
    r = data[NAMES].corr().to_numpy()
    expected = np.abs(r[2:, :2] @ np.linalg.inv(r[:2, :2]) @ [1, -1])
    result = irrepresentable(data.assign(a=data["a"] * 1e6), **ROLES, selected=["a", "b"])
    assert result.values[NAMES[2:]].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize(("sign", "holds"), [(1, False), (-1, True)])
@pytest.mark.slow
def test_irrepresentable_predicts_support_recovery_on_lasso_path(sign, holds):
    from sklearn.linear_model import lars_path

    rng = np.random.default_rng(0)
    a, b, rest, error = rng.normal(size=(4, 5000))
    data = pd.DataFrame(
        dict(a=a, b=b, c=(2 * a + 2 * b + rest) / 3, y=3 * b + 2 * sign * a + error / 100)
    )
    scaled = ((data - data.mean()) / data.std()).to_numpy()
    path = lars_path(scaled[:, :3], scaled[:, 3], method="lasso", alpha_min=0.01)[2].T
    result = irrepresentable(data, outcome="y", predictors=list("abc"), selected=list("ab"))
    assert result.holds == holds == any(list(step != 0) == [True, True, False] for step in path)


def test_irrepresentable_is_invariant_to_reference_level(data):
    frames = (data, data.assign(kind=data["kind"].replace("r", "a")))
    roles = dict(outcome="y", predictors=[*NAMES, "kind"])
    for selected in (["a", "kind"], ["a", "b"]):
        first, second = (
            irrepresentable(frame, **roles, selected=selected).values for frame in frames
        )
        pd.testing.assert_series_equal(first, second)


def test_irrepresentable_handles_empty_full_and_collinear_selections(data):
    assert irrepresentable(data, **ROLES, selected=[]).statistic == 0
    assert "It holds" in repr(irrepresentable(data, **ROLES, selected=NAMES))
    duplicated = data.assign(c=data["a"])
    assert irrepresentable(duplicated, **ROLES, selected="a").violators == ("c",)
    with pytest.raises(ds.DataError, match="not determined"):
        irrepresentable(duplicated, **ROLES, selected=["a", "c"])
    with pytest.raises(ds.UnknownNameError, match="'t'"):
        irrepresentable(data, **ROLES, selected="t")


def test_stability_counts_the_terms_that_a_formula_expands_to():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=[*"aby"])
    data["y"] += 3 * data.a * data.b
    result = ds.stability(ds.stepwise, data, outcome="y", predictors="a*b", repeats=3)
    assert result.frequency.to_dict() == {"a": 1, "b": 1, "a:b": 1}


def test_group_option_resamples_groups_without_passing_cluster():
    def get_group_sizes(rows):
        return [str(size) for size in rows.firm.value_counts()]

    result = ds.stability(get_group_sizes, {"firm": np.arange(40) // 4}, group="firm", repeats=3)
    assert result.frequency.to_dict() == {"4": 1}


def test_selected_terms_match_in_any_spelling(data):
    roles = dict(outcome="y", predictors=["a*b", "exp(c)"])
    assert irrepresentable(data, **roles, selected=["b:a", "np.exp(c)"]).selected == (
        "a:b",
        "exp(c)",
    )
    with pytest.raises(ds.UnknownNameError, match="'a:c'"):
        sparsity_ratio(data, outcome="y", predictors=["a", "c"], selected="a:c")
