import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import dagselect as ds
from dagselect.prediction import KFold, split_rows

GRAPH = "z -> {d y}; i -> d; {p q place} -> y; d -> m -> y; {d y} -> c"


@pytest.fixture
def data():
    """The confounder z barely moves y, q does not move it, and the collider c predicts it best."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(300, 8)), columns=[*"zipqdmyc"])
    frame["place"], frame["firm"] = rng.choice(list("abc"), 300), np.arange(300) // 5
    frame["d"] += frame.z + frame.i
    frame["m"] += frame.d
    frame["y"] += frame.m + frame.p + 0.01 * frame.z + 2 * (frame.place == "b")
    frame["c"] += frame.d + frame.y
    return frame


def create_study(data, graph=GRAPH, **options):
    return ds.Study(graph, data, treatment="d", outcome="y", **options)


def normalize_text(result):
    return " ".join(repr(result).split())


@pytest.mark.parametrize("search", ["exhaustive", "forward", "backward", "both"])
@pytest.mark.parametrize("criterion", ["aic", "bic", "cp", "adj_r2", "cv", "loo"])
def test_guarded_selection_is_valid_and_unguarded_is_not(criterion, search, data):
    study = create_study(data)
    selection = study.select(criterion=criterion, search=search)
    assert {"z", "p", "place"} <= set(selection.selected) <= {"z", "p", "q", "place"}
    expected = ds.ols(data, outcome="y", treatment="d", controls=selection.selected)
    assert (selection.coef, selection.se) == pytest.approx((expected.coef, expected.se))
    assert "c" in selection.unguarded.selected and not selection.unguarded.valid
    assert "ignore the search" in normalize_text(selection) and "not valid" in normalize_text(
        selection
    )


def test_selection_with_fixed_effects_and_weights_matches_brute_force(data):
    data["w"] = 1 + data.firm % 3
    selection = create_study(data).select(criterion="aic", absorb="firm", weights="w")
    subsets = (s for k in range(4) for s in itertools.combinations(["p", "q", "place"], k))
    fits = {
        s: smf.wls(" + ".join(["y ~ d + z + C(firm)", *s]), data, weights=data.w).fit()
        for s in subsets
    }
    best = min(fits, key=lambda subset: fits[subset].aic)
    assert set(selection.selected) == {"z", *best}
    assert selection.coef == pytest.approx(fits[best].params["d"])


def test_multi_column_node_is_selected_as_a_group(data):
    study = create_study(data, "z -> {d y}; both -> y; d -> y", columns={"both": ["p", "q"]})
    selection = study.select(criterion="pvalue", search="both")
    assert set(selection.selected) == {"z", "both"} and set(selection.controls) == {"z", "p", "q"}


def test_missing_values_in_a_bad_control_drop_no_guarded_rows(data):
    selection = create_study(data.assign(c=data.c.where(data.index >= 40))).select()
    assert selection.to_frame().n.tolist() == [300, 260]


def test_unguarded_search_that_fails_does_not_stop_the_guarded_one(data):
    selection = create_study(data.assign(c=data.y * 2)).select()
    assert selection.unguarded is None and "perfectly collinear" in normalize_text(selection)
    assert selection.coef == create_study(data).select().coef


def test_folds_follow_the_clusters_or_a_column_outside_the_model(data):
    clustered = create_study(data, cluster="firm").select(criterion="cv")
    grouped = create_study(data).select(criterion="cv", folds=KFold(group="firm"))
    assert clustered.search.score == pytest.approx(grouped.search.score)


def test_explore_selects_and_estimates_on_disjoint_rows(data):
    selection, split = create_study(data).select(explore=0.4), split_rows(data, share=0.4)
    assert selection.selected == create_study(split.explore).select().selected
    expected = ds.ols(
        data.drop(split.explore.index), outcome="y", treatment="d", controls=selection.selected
    )
    assert (selection.n, selection.coef) == (180, pytest.approx(expected.coef))
    assert "ignore the search" not in normalize_text(selection)
    assert create_study(data).select(explore=0.4, confirm="all").n == 300


def test_unidentified_effect_and_forbidden_keep_raise(data):
    with pytest.raises(ds.NotIdentifiedError):
        create_study(data, "z [latent]; z -> {d y}; d -> y").select()
    with pytest.raises(ds.DagselectError, match="m"):
        create_study(data).select(keep="m")


def test_explore_supports_missing_values_and_fold_labels(data):
    data.loc[::9, "p"] = np.nan
    study = create_study(data)
    selection = study.select("cv", explore=0.5, folds=np.arange(300) % 3)
    held_out = split_rows(data).get_rows("held_out")
    fit = smf.ols(f"y ~ d + {' + '.join(selection.selected)}", held_out).fit()
    assert (selection.n, selection.coef) == (fit.nobs, pytest.approx(fit.params["d"]))
    assert study.source is data


@pytest.mark.parametrize("splitter", ["kfold", "holdout", "bootstrap"])
def test_named_splitter_groups_by_cluster(splitter, data):
    selection = create_study(data, cluster="firm").select(
        "cv", search="forward", folds=splitter, keep="p"
    )
    assert selection.search.validation.endswith("grouped by firm")


def test_absorbed_effects_give_the_criteria_of_dummies(data):
    selection = create_study(data, absorb="firm").select()
    fit = smf.ols(f"y ~ d + C(firm) + {' + '.join(selection.selected)}", data).fit()
    row = selection.search.models.iloc[selection.search.selected_index]
    assert [row.r2, row.adj_r2, row.bic] == pytest.approx([fit.rsquared, fit.rsquared_adj, fit.bic])
