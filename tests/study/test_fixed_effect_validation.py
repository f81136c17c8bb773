"""Validation with fixed effects, against refitting dummies by brute force."""

import numpy as np
import pandas as pd
import pytest

import dagselect as ds
from dagselect.design.folds import assign_folds
from dagselect.prediction import LeaveOneOut

GRAPH = "z -> {x y}; x -> y; p -> y"


def simulate_panel(firms=12, years=20):
    rng = np.random.default_rng(4)
    firm, year = np.divmod(np.arange(firms * years), years)
    z, p, x, y = rng.normal(size=(4, len(firm)))
    x += z + np.sin(firm)
    y += x + z + p + 3 * np.cos(firm) + year % 3
    w = rng.uniform(1, 4, len(firm))
    return pd.DataFrame(dict(firm=firm, year=year % 4, z=z, p=p, x=x, y=y, w=w, one=1.0))


def create_study(data, graph=GRAPH, **options):
    return ds.Study(graph, data, treatment="x", outcome="y", **options)


def compute_residuals(data, train, absorb, weights="one"):
    """Return the residual of every row from a fit to the training rows."""
    x = np.hstack([data[["x", "z", "p"]], *(pd.get_dummies(data[f]) for f in absorb)], dtype=float)
    sqrt_weights = np.sqrt(data[weights].to_numpy())[train]
    return (
        data.y
        - x @ np.linalg.lstsq(x[train] * sqrt_weights[:, None], data.y[train] * sqrt_weights)[0]
    )


def compute_cv_error(data, labels, absorb, weights="one"):
    held_out = [
        compute_residuals(data, labels != k, absorb, weights)[labels == k]
        for k in np.unique(labels)
    ]
    return np.average(pd.concat(held_out).sort_index() ** 2, weights=data[weights])


@pytest.mark.parametrize("absorb", [["firm"], ["firm", "year"]])
@pytest.mark.parametrize("weights", ["one", "w"])
def test_each_fold_reestimates_the_fixed_effects(absorb, weights):
    data = simulate_panel()
    labels = assign_folds(len(data), 4, np.random.default_rng(5))
    study, expected = (
        create_study(data, absorb=absorb, weights=weights),
        compute_cv_error(data, labels, absorb, weights),
    )
    result = study.select("cv", folds=labels)
    assert "p" in result.selected and result.search.score == pytest.approx(expected, rel=1e-6)
    for row in study.compare([["z", "p"], "y ~ x + z + p"], folds=4, seed=5):
        assert row.cv_mse == pytest.approx(expected, rel=1e-6)


def test_absorbed_high_cardinality_control_has_the_cv_error_of_dummies():
    data = simulate_panel(firms=60).astype({"firm": "category"})
    labels = assign_folds(len(data), 4, np.random.default_rng(5))
    study, expected = (
        create_study(data, f"{GRAPH}; firm -> {{x y}}"),
        compute_cv_error(data, labels, ["firm"]),
    )
    assert study.select("cv", folds=labels).search.score == pytest.approx(expected, rel=1e-6)
    for row in study.compare([["z", "p", "firm"], "y ~ x + z + p | firm"], folds=4, seed=5):
        assert row.cv_mse == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("absorb", [["firm"], ["firm", "year"]])
def test_held_out_cluster_effect_is_estimated_leave_one_out(absorb):
    data = simulate_panel()
    labels = assign_folds(len(data), 4, np.random.default_rng(5), groups=data.firm.to_numpy())
    held_out = pd.concat(
        compute_residuals(data, labels != k, absorb)[labels == k] for k in range(4)
    )
    others = (held_out.groupby(data.firm).transform("sum") - held_out) / 19
    study, expected = (
        create_study(data, absorb=absorb, cluster="firm"),
        ((held_out - others) ** 2).mean(),
    )
    assert study.select("cv", folds=labels).search.score == pytest.approx(expected, rel=1e-6)
    row = study.compare([["z", "p"]], folds=4, seed=5)["model 1"]
    assert row.cv_mse == pytest.approx(expected, rel=1e-6)


def test_model_specific_effects_predict_the_mean_for_unseen_clusters():
    data = simulate_panel(firms=60)
    labels = assign_folds(len(data), 4, np.random.default_rng(5), groups=data.firm.to_numpy())
    x = data[["x", "z", "p"]].to_numpy()
    held_out = []
    for k in range(4):
        train = data[labels != k]
        within = train - train.groupby("firm").transform("mean")
        residuals = data.y - x @ np.linalg.lstsq(within[["x", "z", "p"]], within.y)[0]
        held_out.append(residuals[labels == k] - residuals[labels != k].mean())
    row = create_study(data, cluster="firm").compare(["y ~ x + z + p | firm"], folds=4, seed=5)[
        "model 1"
    ]
    assert row.cv_mse == pytest.approx((pd.concat(held_out) ** 2).mean(), rel=1e-6)


def test_error_of_an_unseen_level_does_not_depend_on_the_names_of_the_levels():
    data = simulate_panel()
    result = [
        create_study(sample, cluster="part")
        .compare(["y ~ x + z | firm"], folds=4)["model 1"]
        .cv_mse
        for sample in (data.assign(part=data.firm), data.assign(part=data.firm, firm=-data.firm))
    ]
    assert result[0] == pytest.approx(result[1])


@pytest.mark.parametrize(
    "options", [dict(criterion="loo"), dict(criterion="cv", folds=LeaveOneOut())]
)
def test_singleton_rows_are_excluded_from_leave_one_out_error(options):
    data = simulate_panel(firms=8, years=5)
    singletons = simulate_panel(firms=10, years=1).assign(firm=lambda d: d.firm + 100)
    result = create_study(pd.concat([data, singletons], ignore_index=True), absorb="firm").select(
        **options
    )
    assert result.search.score == pytest.approx(compute_cv_error(data, np.arange(40), ["firm"]))


def test_bootstrap_weights_each_row_by_its_draws():
    data = simulate_panel().astype({"firm": "category"})
    absorbed = create_study(data, absorb="firm").select("cv", folds="bootstrap")
    dummies = create_study(data, f"{GRAPH}; firm -> {{x y}}").select("cv", folds="bootstrap")
    assert absorbed.search.score == pytest.approx(dummies.search.score, rel=1e-6)
