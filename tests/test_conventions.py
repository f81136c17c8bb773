"""Conventions shared by every method that takes data."""

import pickle
from dataclasses import FrozenInstanceError
from functools import partial

import numpy as np
import pandas as pd
import pytest

import dagselect as ds

ROW_COUNT = 120
DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(ROW_COUNT, 5)))
DATA = DATA.set_axis(["age", "size", "rain", "d", "y"], axis=1).eval("d = d + age\ny = y + d + age")
STUDY = ds.Study("age -> {d y}; size -> y; rain -> d -> y", DATA, treatment="d", outcome="y")
EFFECT = dict(outcome="y", treatment="d", controls=["age", "size"])
MODEL = dict(outcome="y", predictors=["age", "size", "d"])


def bind_functions(names, **roles):
    return {name: partial(getattr(ds, name), DATA, **roles) for name in names.split()}


SEEDED = {
    **bind_functions("double_selection partial_out dml", **EFFECT),
    **bind_functions("lasso ridge elastic_net adaptive_lasso scad best_subset stepwise", **MODEL),
    **bind_functions("score_model compare_forms complexity_curve spike_slab", **MODEL),
    **bind_functions("compare_models", models=["y ~ d", "y ~ d + age"]),
    **{name: getattr(STUDY, name) for name in ("estimate", "compare", "curve", "select")},
    "sparsity": partial(STUDY.sparsity, repeats=4),
}
METHODS = {
    **SEEDED,
    **bind_functions("ols", **EFFECT),
    **bind_functions("omitted_variable_bias", outcome="y", treatment="d", omitted="age"),
    **bind_functions("reset_test breakpoints break_posterior sup_wald_test", **MODEL),
    **bind_functions("nested_f_test", **MODEL, extra="rain"),
    **bind_functions("chow_test", **MODEL, after=60),
    **bind_functions("piecewise", outcome="y", variable="d"),
    **bind_functions("irrepresentable sparsity_ratio", **MODEL, selected="d"),
    "test_dag": STUDY.test_dag,
}


@pytest.mark.parametrize("name", METHODS)
def test_results_are_frozen_renderable_and_picklable(name):
    original = DATA.copy()
    result = METHODS[name]()
    assert result.n == ROW_COUNT
    assert len(result.to_frame())
    assert result._repr_html_().count("<p") or "<table" in result._repr_html_()
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result) == repr(METHODS[name]())
    with pytest.raises(FrozenInstanceError):
        result.rows = None
    assert DATA.equals(original)


@pytest.mark.parametrize("name", METHODS)
def test_an_unknown_categorical_name_is_rejected(name):
    with pytest.raises(ds.UnknownNameError, match=r"No column 'agee' .* Did you mean 'age'"):
        METHODS[name](categorical="agee")


@pytest.mark.parametrize("name", SEEDED)
@pytest.mark.parametrize("seed", [None, -1, 1.5])
def test_seed_must_be_a_non_negative_integer(name, seed):
    with pytest.raises(ds.OptionError, match=f"seed={seed} cannot be used"):
        SEEDED[name](seed=seed)


@pytest.mark.parametrize("name", ["dml", "compare_models", "spike_slab", "sparsity"])
def test_zero_n_jobs_is_rejected(name):
    with pytest.raises(ds.OptionError, match="n_jobs=0 cannot be used"):
        METHODS[name](n_jobs=0)
