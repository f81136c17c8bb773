from functools import partial

import numpy as np
import pandas as pd
import pytest

from dagselect.data.sampling_design import SamplingDesign
from dagselect.design.cross_validation import (
    compute_split_moments,
    compute_within_split_moments,
    cross_validate,
    cross_validate_subsets,
    fit_least_squares,
)
from dagselect.design.design_matrix import OUTCOME, DesignMatrix
from dagselect.design.folds import (
    create_cross_fitting_folds,
    create_given_folds,
    create_random_folds,
    splits_clusters,
)
from dagselect.design.splitters import create_rng, create_splitter
from dagselect.design.terms import load_dataset

SPLITTERS = ["kfold", "holdout", "loo", "bootstrap", "blocked", "rolling_origin", "rolling_window"]


def build_design(data, cluster=(), fixed_effects=()):
    dataset = load_dataset(
        data,
        ["y", "x", "z"],
        fixed_effects=fixed_effects,
        sampling_design=SamplingDesign("w", cluster),
    )
    return DesignMatrix.from_dataset(dataset, "y", ["x", "z"], fixed_effects=fixed_effects)


def compute_mse_by_refitting(data, predictors, folds):
    outcome, weights = data["y"].to_numpy(), data["w"].to_numpy()
    squared_error = total_weight = 0.0
    for train, test in folds:
        scale = np.sqrt(weights[train])
        coefficients, *_ = np.linalg.lstsq(
            predictors[train] * scale[:, None], outcome[train] * scale
        )
        squared_error += weights[test] @ (outcome[test] - predictors[test] @ coefficients) ** 2
        total_weight += weights[test].sum()
    return squared_error / total_weight


@pytest.mark.parametrize("name", SPLITTERS)
def test_loss_from_moments_matches_refitting(data, name):
    design = build_design(data)
    folds = create_splitter(name).split(design.dataset, create_rng(0))
    predictors = np.column_stack([np.ones(len(data)), data[["x", "z"]]])
    expected = [compute_mse_by_refitting(data, predictors[:, :size], folds) for size in (2, 3)]
    loss = cross_validate_subsets(design.chunks, folds, OUTCOME, [[1], [1, 2]])
    assert loss.mse == pytest.approx(expected)


@pytest.mark.parametrize("threaded", [False, True])
def test_fixed_effects_are_estimated_from_training_rows(data, threaded):
    design = build_design(data, fixed_effects="year")
    folds = create_random_folds(design.dataset, 5, seed=0)
    predictors = np.column_stack([data[["x", "z"]], pd.get_dummies(data["year"], dtype=float)])
    fit = partial(fit_least_squares, OUTCOME, [[1, 2]])
    pairs = compute_within_split_moments(design, folds)
    loss = cross_validate(pairs, OUTCOME, fit, threaded=threaded)
    assert loss.mse == pytest.approx([compute_mse_by_refitting(data, predictors, folds)])


def test_random_folds_keep_the_resampling_unit_intact(data):
    folds = create_random_folds(build_design(data, ("firm", "year")).dataset, None, seed=0)
    assert folds.count == 8
    assert (pd.Series(folds.labels).groupby(data["year"]).nunique() == 1).all()


def test_two_way_cross_fitting_shares_no_cluster_between_training_and_test(data):
    design = build_design(data, ("firm", "year"))
    (folds,) = create_cross_fitting_folds(design, 3, repeats=1, seed=0)
    training_counts = folds.sum_training(np.bincount(folds.labels).tolist())
    _, pairs = compute_split_moments(design.chunks, folds)
    assert folds.count == 9
    assert [train.row_count for train, _ in pairs] == training_counts
    for train, test in folds:
        for name in ("firm", "year"):
            assert set(data[name][train]).isdisjoint(data[name][test])


def test_given_folds_that_split_a_cluster_are_detected(data):
    dataset = build_design(data, ("firm",)).dataset
    by_firm, by_year = create_given_folds(dataset, [data["firm"] % 2, data["year"] % 2], 2)
    assert not splits_clusters(dataset, by_firm)
    assert splits_clusters(dataset, by_year)
