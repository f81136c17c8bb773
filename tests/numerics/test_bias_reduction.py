"""CR2 and its degrees of freedom against the definition, on dense matrices."""

import numpy as np
import pandas as pd
import pytest

import dagselect as ds
from dagselect.numerics import bias_reduction, chunks


def compute_dense_cr2(frame, regressors, absorb, cluster, weights):
    """Return the se and df of the first regressor, by eigendecomposition of each block."""
    dummies = [pd.get_dummies(frame[name]).to_numpy(float) for name in absorb]
    root_weights = np.sqrt(frame[weights].to_numpy()) if weights else np.ones(len(frame))
    design = np.column_stack([frame[regressors], np.ones(len(frame)), *dummies])
    design *= root_weights[:, None]
    inverse = np.linalg.pinv(design, rcond=1e-10)
    annihilator = np.eye(len(frame)) - design @ inverse
    residuals = annihilator @ (frame["y"].to_numpy() * root_weights)
    labels = frame[cluster].to_numpy() if cluster else np.arange(len(frame))
    scores, columns = [], []
    for label in np.unique(labels):
        mask = labels == label
        values, vectors = np.linalg.eigh(annihilator[np.ix_(mask, mask)])
        roots = np.sqrt(np.where(values > 1e-9, values, np.inf))
        adjusted = (vectors / roots) @ vectors.T @ inverse[0, mask]
        scores.append(adjusted @ residuals[mask])
        columns.append(annihilator[:, mask] @ adjusted)
    gram = np.array(columns) @ np.array(columns).T
    return np.linalg.norm(scores), np.trace(gram) ** 2 / np.square(gram).sum()


def simulate_panel(seed, row_count=240, control_count=3):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, control_count))).add_prefix("x")
    frame["firm"] = rng.integers(40, size=row_count)
    frame["state"] = (frame["firm"] ** 0.7).astype(int)
    frame["year"] = rng.integers(6, size=row_count)
    frame["state_period"] = 2 * frame["state"] + frame["year"] // 3
    frame["w"] = rng.lognormal(size=row_count)
    frame["d"] = rng.normal(size=row_count) * (1 + 5 * (frame["state"] == 5)) + frame["x0"]
    frame["y"] = frame["d"] + frame["year"] + rng.normal(size=row_count)
    return frame


def assert_matches_definition(frame, absorb=(), cluster=None, weights=None):
    controls = [name for name in frame if name.startswith("x")]
    options = {"absorb": absorb, "cluster": cluster, "weights": weights}
    fit = ds.ols(frame, outcome="y", treatment="d", controls=controls, cov="CR2", **options)
    expected = compute_dense_cr2(frame, ["d", *controls], **options)
    assert (fit.se, fit.effect.df) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cluster", [None, "state", "year", "firm"])
@pytest.mark.parametrize(
    "absorb", [(), ("firm",), ("firm", "year"), ("year", "state_period", "firm")], ids="+".join
)
def test_cr2_matches_definition_with_nested_and_crossed_effects(absorb, cluster, weights):
    assert_matches_definition(simulate_panel(0), absorb, cluster, weights)


@pytest.mark.parametrize("cluster", [None, "state", "firm"])
def test_cr2_matches_definition_with_many_controls(cluster):
    assert_matches_definition(simulate_panel(1, control_count=150), cluster=cluster)


@pytest.mark.parametrize("cluster", [None, "year"])
def test_cr2_is_independent_of_chunk_size(monkeypatch, cluster):
    monkeypatch.setattr(chunks, "CELLS_PER_CHUNK", 1)
    monkeypatch.setattr(chunks, "MIN_ROWS_PER_CHUNK", 17)
    assert_matches_definition(simulate_panel(2), ("firm", "year"), cluster, "w")


def test_cr2_uses_pseudoinverse_for_control_confined_to_one_cluster():
    frame = simulate_panel(3)
    frame["x1"] *= frame["state"] == 7
    assert_matches_definition(frame, cluster="state")


@pytest.mark.parametrize("absorb", [(), ("firm",)])
def test_cr2_df_is_accurate_when_cluster_leverage_is_near_one(absorb):
    frame = simulate_panel(4)
    frame["d"] *= np.where(frame["year"] == 2, 300, 1)
    assert_matches_definition(frame, absorb, cluster="year")


@pytest.mark.parametrize("cluster", [None, "state"])
def test_each_treatment_has_its_own_df(cluster):
    frame = simulate_panel(5)
    fit = ds.ols(
        frame, outcome="y", treatment=["d", "x0"], controls="x1", cluster=cluster, cov="CR2"
    )
    for first, second in [("d", "x0"), ("x0", "d")]:
        expected = compute_dense_cr2(frame, [first, second, "x1"], (), cluster, None)
        assert (fit[first].se, fit[first].effect.df) == pytest.approx(expected, rel=1e-6)


def test_past_level_limit_default_is_cr1_and_named_cr2_is_refused(monkeypatch):
    monkeypatch.setattr(bias_reduction, "MAX_LEVEL_CELLS", 10)
    options = {"outcome": "y", "treatment": "d", "absorb": ["firm", "year"], "cluster": "state"}
    frame = simulate_panel(6)
    default, conventional = ds.ols(frame, **options), ds.ols(frame, cov="HC1", **options)
    assert default.se == conventional.se
    assert "CR1" in default.errors
    assert default.effect.df < conventional.effect.df
    with pytest.raises(ds.LimitError, match="cov='HC1'"):
        ds.ols(frame, cov="CR2", **options)
