"""Audits of treat x post, event-study and two-way models."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

import dagselect as ds
from tests.panels import simulate_adoption

INTERACTION = "reghdfe y i.treat##i.post, absorb(unit year)"


@pytest.fixture
def data():
    panel = simulate_adoption(starts=(6, np.inf), cohort_sizes=(15, 15), missing_fraction=0.1)
    return panel.assign(post=(panel.year >= 2006).astype(int))


def create_study(data, treatment):
    graph = f"unit -> {treatment}; {{unit year x {treatment}}} -> y"
    return ds.Study(graph, data, treatment=treatment, outcome="y")


@pytest.mark.parametrize("treatment", ["treat", "d"])
@pytest.mark.parametrize("model", [INTERACTION, "y ~ treat:post | unit + year"])
def test_interaction_is_the_effect(data, model, treatment):
    audit = create_study(data, treatment).audit(model)
    expected = smf.ols("y ~ d + C(unit) + C(year)", data).fit().params["d"]
    assert audit.valid
    assert audit.before.coef == pytest.approx(expected)
    assert "post" in audit.model
    assert any("parallel trends" in note for note in audit.notes)


def test_interaction_is_named_without_data():
    audit = create_study(None, "treat").audit(INTERACTION)
    assert audit.valid
    assert "C(treat):C(post)" in audit.notes[0]


def test_two_by_two_model_is_repaired_as_written(data):
    data["m"] = data.y + data.x
    study = ds.Study("treat -> y -> m", data, treatment="treat", outcome="y")
    audit = study.audit("y ~ treat * post + m")
    assert audit.repaired == "y ~ treat + post + treat:post"
    assert audit.after.coef == pytest.approx(
        smf.ols("y ~ treat * post", data).fit().params.iloc[-1]
    )


def test_interaction_with_a_covariate_is_not_taken_for_a_period(data):
    study = ds.Study("{treat z} -> y", data.assign(z=data.unit % 2), treatment="treat", outcome="y")
    assert study.audit("y ~ treat * z").before.estimand == "average marginal effect"


@pytest.mark.parametrize(
    ("treatment", "model"),
    [
        ("d", "y ~ C(event_time, Treatment(-1)) + x | unit + year"),
        ("d", "reghdfe y i.treat##ib2005.year x, absorb(unit)"),
        ("treat", "reghdfe y i.treat##ib2005.year x, absorb(unit)"),
    ],
)
def test_event_study_effect_is_the_mean_coefficient_of_the_treated_rows(data, treatment, model):
    audit = create_study(data, treatment).audit(model)
    fit = smf.ols("y ~ C(event_time, Treatment(-1)) + x + C(unit) + C(year)", data).fit()
    treated = data[data.d == 1]
    expected = (fit.predict(treated) - fit.predict(treated.assign(event_time=-1))).mean()
    assert audit.valid
    assert audit.before.coef == pytest.approx(expected)


@pytest.mark.parametrize("model", ["y ~ d + x | unit + year", "y ~ d + x + C(unit) + C(year)"])
def test_imputation_is_shown_beside_negative_weights(model):
    data = simulate_adoption(starts=(1, 4, np.inf), cohort_sizes=(20, 20, 3))
    study = create_study(data, "d")
    audit = study.audit(model)
    assert audit.imputation.coef == pytest.approx(study.estimate(absorb=["unit", "year"]).coef)
    assert "negative weight" in audit.warnings[0]
    assert audit.to_dict()["imputation"]["method"] == "difference in differences"


def test_no_imputation_is_shown_without_negative_weights(data):
    assert create_study(data, "d").audit("y ~ d | unit + year").imputation is None


@pytest.mark.parametrize(
    ("edge", "statement"), [("L.y -> d", "graph refutes"), ("L.d -> y", "graph does not refute")]
)
def test_audit_says_whether_the_graph_refutes_parallel_trends(data, edge, statement):
    study = ds.Study(f"d -> y; {edge}", data, treatment="d", outcome="y", unit="unit", time="year")
    audit = study.audit("y ~ d | unit + year")
    assert audit.valid is False
    assert any(statement in note for note in audit.notes)
