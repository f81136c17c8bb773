"""The graph and the coefficients of each example must support the claims in its story."""

import pickle

import causaldata
import pandas as pd
import pytest

from dagselect import examples
from dagselect.graph.dag import DAG
from dagselect.study.simulation import LinearModel


@pytest.mark.parametrize("name", examples.catalogue())
def test_example_round_trips_and_displays_its_story(name):
    example = getattr(examples, name)()
    assert example == DAG(example.to_dagitty()) and example.treatments and example.outcomes
    assert example.story[:30] in repr(example) and "<img" in example._repr_html_()
    assert pickle.loads(pickle.dumps(example)).story == example.story
    assert type(example.add_node("new")) is DAG


def test_catalogue_lists_every_graph():
    assert set(examples.__all__) - set(examples.catalogue()) >= {"attendance"}
    graphs = {name for name in examples.__all__ if name.islower()} - {"attendance", "catalogue"}
    assert graphs == set(examples.catalogue())


@pytest.mark.parametrize(
    ("name", "controls", "sign"),
    [
        ("fork", [], 1),
        ("fork", ["ability"], 0),
        ("chain", ["occupation"], -1),
        ("collider", ["fame"], -1),
        ("m_bias", [], 0),
        ("m_bias", ["seat_belt"], -1),
        ("butterfly", ["fitness"], -1),
        ("butterfly", ["fitness", "genes"], 0),
        ("training", ["score_before"], 0),
        ("training", ["score_before", "score_after"], -1),
        ("enlistment", [], -1),
    ],
)
def test_bias_has_the_stated_sign(name, controls, sign):
    bias = LinearModel(getattr(examples, name)()).regression(controls).bias
    assert (bias > 0) - (bias < 0) == sign


def test_obesity_paradox_reverses_the_sign():
    bias = LinearModel(examples.obesity_paradox()).regression()
    assert bias.coef < 0 < bias.effect


def test_equivalent_graphs_imply_the_same_covariance():
    confounder = LinearModel(examples.school_quality_confounder())
    mediator = LinearModel(examples.school_quality_mediator())
    pd.testing.assert_frame_equal(confounder.covariance(), mediator.covariance(), check_like=True)
    assert (confounder.effect(), mediator.effect()) == pytest.approx((0.3, 0.7))


def test_nhefs_graph_matches_the_published_columns():
    dag, data = examples.nhefs_dag(), causaldata.nhefs_complete.load_pandas().data
    assert set(dag.nodes) <= set(data)
    assert list(dag.query().minimal_sets()) == [set(dag.parents("qsmk"))]


def test_attendance_study_loads_its_data():
    assert len(examples.attendance().frame()) == 680
