import pickle
from itertools import combinations, islice
from xml.etree import ElementTree

import pytest

from dagselect import DAG
from dagselect.errors import DagselectError, LimitError
from dagselect.graph import GraphSyntaxError, build_graph_style

BASELINE = [f"c{index:02}" for index in range(25)]
TRIAL = DAG.from_tiers(
    {"baseline": BASELINE, "start": "x", "follow-up": ["m1", "m2", "m3"], "end": "y"},
    treatment="x",
    outcome="y",
)


def test_every_tier_causes_every_later_tier():
    query = TRIAL.query()
    assert list(query.minimal_sets()) == [set(BASELINE)]
    assert query.classify().having("good") == tuple(BASELINE)
    assert query.classify().having("bad") == ("m1", "m2", "m3")
    assert query.forbidden == {"m1", "m2", "m3"}
    assert not TRIAL.independencies()
    assert pickle.loads(pickle.dumps(TRIAL)).tiers == TRIAL.tiers


def test_text_form_equals_from_tiers():
    text = """
        group demographics: age, "birth year"   # tier: a comment
        tier early life: demographics u [latent],
            z lab_*
        tier: x [treatment]; tier: follow-up; tier: y [outcome]
        {u lab_1} -/> x
        z [instrument]
        demographics -> y [citation="tier: 1"]
    """
    expected = DAG.from_tiers(
        {"early life": ["demographics", "u", "z", "lab_*"], "": "x", "3": "follow-up", "4": "y"},
        groups={"demographics": ["age", "birth year"]},
        treatment="x",
        outcome="y",
        latent="u",
        instruments="z",
        forbidden_edges=[(["u", "lab_1"], "x")],
        extra_edges='demographics -> y [citation="tier: 1"]',
    )
    for name in ("follow-up", "y"):
        expected = expected.update_node(name, tier_name=None)
    assert DAG(text) == expected
    assert set(expected.forbidden_edges) == {("u", "x"), ("lab_1", "x")}
    assert expected.justifications == (("demographics -> y", "", "tier: 1"),)


def test_numbered_tiers_are_sorted():
    assert DAG("tier 10: y\ntier 2: x").edges == (("x", "y"),)


def test_variable_in_the_treatments_tier_prevents_identification():
    query = DAG.from_tiers([["a"], ["x", "w"], ["y"]]).query("x", "y")
    assert not query.identifiable
    assert "give x a tier of its own" in query.identification().message
    assert "may be affected by x" in query.classify()["w"].reason


def test_variable_in_the_outcomes_tier_is_a_bad_control():
    query = DAG.from_tiers([["a"], ["x"], ["y", "w"]]).query("x", "y")
    assert list(query.minimal_sets()) == [{"a"}]
    assert query.classify()["w"].verdict == "bad"
    assert "may be affected by y" in query.check(["a", "w"]).reason


def test_arrow_into_the_treatment_settles_the_order_within_its_tier():
    assert DAG("tier: w x; tier: y; w -> x").query("x", "y").is_valid("w")


def test_instrument_is_valid_given_the_observed_variables_of_its_tier():
    options = {"treatment": "x", "outcome": "y", "instruments": "z"}
    query = DAG.from_tiers([["a", "u", "z"], ["x"], ["y"]], latent="u", **options).query()
    assert not query.identifiable
    assert list(query.instruments()) == [("z", {"a"})]
    row = DAG.from_tiers([["a", "z"], ["x"], ["y"]], **options).query().classify()["z"]
    assert (row.role, row.verdict) == ("instrument", "costs precision")
    assert DAG.from_tiers([["a"], ["x"], ["y"]], **options).query().is_instrument("z")


def test_named_columns_and_narrow_patterns_take_precedence():
    dag = DAG("tier: *; tier: x; tier: re*; tier: re78; u [latent]; u -> x; re74 -/> re78")
    dag = dag.match_columns(["age", "sex", "x", "re74", "re75", "re78"])
    assert [set(tier.members) for tier in dag.tiers] == [
        {"age", "sex"},
        {"x"},
        {"re74", "re75"},
        {"re78"},
    ]
    assert dag.forbidden_edges == (("re74", "re78"),)
    assert dag.patterns == ()


def test_variable_that_matches_a_pattern_joins_its_tier():
    dag = DAG("tier: c*; tier: x; tier: y; c1 -> w").add_edge("c2", "w")
    assert dag.match_columns(["c1", "c2", "c3"]).query("x", "y").smallest_set() == {
        "c1",
        "c2",
        "c3",
    }


def test_pattern_in_a_group_keeps_the_group():
    dag = DAG("group labs: lab_?; labs -> y").match_columns(["lab_1", "lab_2", "lab_10"])
    assert dag.groups == {"labs": ("lab_1", "lab_2")}


def test_quoted_name_is_not_a_pattern():
    assert DAG('tier: "a*b"; tier: y').patterns == ()


def test_graphviz_group_attribute_is_not_a_group():
    assert DAG("digraph { a [group=g]; b [group=g] }").d_separated("a", "b")


def test_with_tiers_keeps_exceptions_and_removes_backward_edges():
    dag = DAG("tier: a b; tier: x; tier: y; a -/> y").with_tiers([["a"], ["x"], ["b"], ["y"]])
    assert set(dag.edges) == set(combinations("axby", 2)) - {("a", "y")}
    assert dag.with_tiers([]).tiers == ()


def test_edits_keep_membership():
    dag = DAG("group g: a b c; g -> y").rename_node("a", "age").remove_node("c")
    assert dag.groups == {"g": ("age", "b")}
    assert dag.with_group("g", ()).d_separated("age", "b")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tier: a; tier: a", "a is in tiers 1 and 2"),
        ("tier:\ntier: a", "Line 1, column 6: Expected the variables"),
        ("tier: a -> b", "Expected the end of the line"),
        ("tier: a [latnet]", "Line 1, column 9: .*latent"),
        ("tier: a b\nx -> (", "Line 2, column 6"),
        ("tier 1: a; tier 1: b", "same number"),
        ("group: a b", "needs a name"),
        ("group g: a; group h: a", "groups 'g' and 'h'"),
        ("group a: a b", "name of a group"),
        ("group g: a b; tier: a; tier: b", "not all in the same tier"),
        ("group g: a b; tier: x; tier: y", "'g' is in no tier"),
        ("group g: a b; a -> m -> b", "cycle between tiers or groups"),
        ("tier: a b; tier: y; a -/> b", "same tier"),
        ("tier: age; tier: y; agee -/> y", "Did you mean 'age'"),
        ("tier: z; tier: y; z [instrument]", "needs a treatment"),
        ("tier: x [treatment]; tier: z [instrument]", "must precede x"),
    ],
)
def test_inconsistent_declarations_are_rejected(text, message):
    with pytest.raises(DagselectError, match=message):
        DAG(text)


def test_invalid_arguments_are_rejected():
    with pytest.raises(DagselectError, match="ordered list"):
        DAG.from_tiers("a b")
    with pytest.raises(DagselectError, match="No variable 'uu'"):
        DAG.from_tiers([["u"], ["y"]], latent="uu")
    with pytest.raises(DagselectError, match="not a pair"):
        DAG.from_tiers([["a"], ["y"]], forbidden_edges=("a", "y"))
    with pytest.raises(DagselectError, match="matches no column"):
        DAG.from_tiers([["lab_*"], ["y"]], columns=["age", "y"])
    with pytest.raises(DagselectError, match="ab matches the patterns"):
        DAG.from_tiers([["a*"], ["*b"]], columns=["ab"])
    with pytest.raises(LimitError, match="edges"):
        DAG.from_tiers([range(600), range(600, 1200)])
    with pytest.raises(GraphSyntaxError, match="Line 2"):
        DAG("tier: a\na -/> ")


def test_each_tier_is_drawn_as_one_box():
    layout = TRIAL.layout()
    assert list(layout.boxes) == ["baseline", "x", "follow-up", "y"]
    assert len(layout.links) == 6
    assert " ".join(layout.boxes["baseline"].lines) == "baseline " + ", ".join(BASELINE)
    assert len(TRIAL.layout(collapse=False).boxes) == 30
    assert r"\textbf{baseline}" in TRIAL.to_tikz()


def test_box_states_exceptions_and_roles():
    dag = DAG('group "<g>": a b u; "<g>" -> {x y}; a -> w; b -/> y; u [latent]')
    lines = ("<g>", "a, b, u (latent)", "(not b -> y)", "(only a -> w)")
    assert dag.layout().boxes["<g>"].lines == lines
    assert "<g>" in "".join(ElementTree.fromstring(dag.to_svg()).itertext())


def test_box_has_the_severity_that_its_members_share():
    tones = {"m1": "bad", "m2": "bad", "m3": "bad", "c00": "good"}
    style = build_graph_style(TRIAL, tones, [("c00", "m1")])
    assert style.node_severities["follow-up"] == "bad"
    assert "baseline" not in style.node_severities
    assert style.edge_severities["baseline", "->", "follow-up"] == "bad"


def test_justifications_merge_edges_with_the_same_text():
    dag = DAG('{a b} -> {x y} [justification="Both precede x."]; x -> y; a -> b')
    dag = dag.add_bidirected("x", "y", citation="Hill 1965")
    assert dag.justifications == (
        ("{a b} -> {x y}", "Both precede x.", ""),
        ("x <-> y", "", "Hill 1965"),
    )


def test_list_of_minimal_sets_is_capped_but_iteration_is_not(monkeypatch):
    monkeypatch.setattr("dagselect.graph.explanations.listings.MAX_COUNTED_ITEMS", 100)
    text = "; ".join(f"x <- a{index} <- b{index} -> y" for index in range(40))
    query = DAG(text).query("x", "y")
    with pytest.raises(LimitError, match="more than 100"):
        list(query.minimal_sets())
    assert len(list(islice(query.minimal_sets(), 150))) == 150
