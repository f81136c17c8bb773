"""Textbook cases, error messages and very large graphs."""

import json
import os
import pickle
import subprocess
import sys
from itertools import islice, pairwise

import pytest

from dagselect import (
    DAG,
    GraphError,
    LimitError,
    NotIdentifiedError,
    OptionError,
    UnknownNameError,
    examples,
    rivals,
)

ATTENDANCE = examples.attendance_dag().to_dagitty()
M_BIAS = "x -> y; x <- a -> m <- b -> y"


def create_query(text, **options):
    return DAG(text).query("x", "y", **options)


def create_layered_query(layer_count):
    """Create a query with 2 ** layer_count back-door paths."""
    levels = [["x"], *([f"a{i}", f"b{i}"] for i in range(layer_count))]
    edges = [
        (parent, child) for below, above in pairwise(levels) for parent in above for child in below
    ]
    return DAG([*edges, ("x", "y"), *((top, "y") for top in levels[-1])]).query("x", "y")


def test_attendance_example_verdicts_and_repair():
    query = DAG(ATTENDANCE).query("atndrte", "stndfnl")
    frame = query.classify().to_frame()
    assert list(frame.columns) == ["role", "verdict", "required", "reason"]
    assert {name: tuple(row[:3]) for name, *row in frame.itertuples()} == {
        "ACT": ("confounder", "good", True),
        "priGPA": ("confounder", "good", True),
        "hwrte": ("mediator", "bad", False),
        "termGPA": ("collider", "bad", False),
        "ability": ("confounder", "unobserved", False),
    }
    assert query.check(["ACT", "termGPA"]).advice == "To repair it, drop termGPA; add priGPA."


def test_classify_assigns_every_role():
    query = create_query(M_BIAS + "; x -> {k t}; k -> {y d}; y -> o; c -> {x y p}; w")
    assert {name: row.role for name, row in query.classify().items()} == {
        "a": "instrument",
        "b": "cause of the outcome",
        "c": "confounder",
        "d": "descendant of a mediator",
        "k": "mediator",
        "m": "collider",
        "o": "descendant of the outcome",
        "p": "proxy",
        "t": "descendant of the treatment",
        "w": "unrelated",
    }


def test_risky_reason_names_conditions_for_validity():
    assert create_query(M_BIAS).classify()["m"].reason.endswith("safe only with a or b.")
    assert (
        create_query("x -> y; x <-> v <-> w <-> y")
        .classify()["v"]
        .reason.endswith("only without w.")
    )


def test_post_treatment_collider_reason_quotes_opened_path():
    dag = DAG("training -> {score wage}; ability -> {score wage}; ability [latent]")
    (path,) = dag.query("training", "wage").check("score").paths
    assert path.words == "Controlling for score opens training -> score <- ability -> wage."


def test_mediator_that_is_a_collider_reports_both_violations():
    paths = create_query("x -> m -> y; m <-> y").check("m").paths
    assert [(path.kind, path.arrows) for path in paths] == [
        ("blocked", "x -> m -> y"),
        ("biasing", "x -> m <-> y"),
    ]
    assert [step.edge for step in paths[1].steps] == [("x", "m"), ("m", "y")]


def test_empty_set_is_distinguished_from_no_valid_set():
    unconfounded, unidentified = create_query("x -> y"), create_query("x -> y; x <-> y")
    assert (
        unconfounded.canonical_set()
        == unconfounded.optimal_set()
        == unconfounded.smallest_set()
        == frozenset()
    )
    assert (
        unidentified.canonical_set()
        is unidentified.optimal_set()
        is unidentified.smallest_set()
        is None
    )
    assert "no adjustment is needed" in repr(unconfounded.minimal_sets())
    assert "No set of controls is valid" in repr(unidentified.minimal_sets())


def test_not_identified_error_names_path_and_alternatives():
    query = create_query("u [latent]; u -> {x y}; z -> x -> m -> y")
    for method in (query.require_identified, query.pool):
        with pytest.raises(NotIdentifiedError, match=r"x <- u -> y.*measure u.*: z\..*through m"):
            method()


def test_confounding_collider_message_names_both_paths():
    message = create_query("x -> y; x <-> z <-> y; z -> y").identification().message
    assert "opens x <-> z <-> y" in message and "without z, x <-> z -> y is open" in message


def test_best_available_includes_proxies_and_excludes_bias_amplifiers():
    query = create_query("u [latent]; u -> {x y p}; i -> {x c}; c -> {x y}; x -> y; x <-> k <-> y")
    assert query.best_available() == {"c", "p"}


@pytest.mark.parametrize(
    ("selection", "identified", "population"),
    [
        ("y -> s", False, "unknown"),
        ("x -> s", True, "same"),
        ("s <- a -> y", True, "reweight"),
        ("s <-> y", True, "unknown"),
        ("x -> s <-> y", False, "unknown"),
    ],
)
def test_selection_determines_identification_and_population(selection, identified, population):
    result = create_query(f"x -> y; s [selected]; {selection}").identification()
    assert (result.identified, result.population) == (identified, population)


def test_selected_variables_are_always_conditioned_on():
    dag = DAG("a -> s <- b; s [selected]")
    assert not dag.d_separated("a", "b") and not dag.independencies()


def test_direct_effect_requires_mediator_and_states_its_definition():
    query = create_query("i -> x -> m -> y; x -> y; p -> m", effect="direct")
    assert query.classify()["m"].label == "good, required"
    assert query.pool().variables == ("m", "p")
    assert "path coefficient" in repr(query)


def test_instrument_is_not_conditioned_on_descendant_of_mediator():
    query = create_query("x -> m -> y; m -> d -> z; x -> z")
    assert not query.is_instrument("z", "d") and query.instruments() == []


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"include": "k"}, "contains k, which is in `include`.*blocks the causal path"),
        ({"include": "u"}, "contains u, which is in `include`.*unobserved"),
        (
            {"include": "m", "exclude": ["a", "b"]},
            "contains m, which is in `include`, without a or b",
        ),
        ({"exclude": ["c", "a"]}, "omits c, which is in `exclude`.*x <- c -> y"),
    ],
)
def test_infeasible_constraint_is_named_in_error(constraints, message):
    query = create_query(M_BIAS + "; x -> k -> y; c -> {x y}; u [latent]")
    with pytest.raises(NotIdentifiedError, match=message):
        query.minimal_sets(**constraints)


def test_a_fixed_control_is_never_dropped():
    assert create_query(M_BIAS).check("m").drop == {"m"}
    assert create_query(M_BIAS).check(fixed="m").add == {"b"}
    assert (
        create_query("x -> m -> y").check(fixed="m").advice == "No repair exists while m must stay."
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: DAG("x -> y").query(), GraphError, "no treatment"),
        (lambda: DAG("x -> y").query("x", "x"), GraphError, "both a treatment and an outcome"),
        (lambda: create_query("x -> y; y [latent]"), GraphError, r"y is marked \[latent\]"),
        (lambda: create_query("x -> y; x [selected]"), GraphError, r"x is marked \[selected\]"),
        (lambda: create_query("x -> y", effect="indirect"), OptionError, "'total', 'direct'"),
        (
            lambda: create_query("educ -> x -> y").is_valid("edu"),
            UnknownNameError,
            "Did you mean 'educ'",
        ),
        (lambda: create_query(M_BIAS).classify()["x"], KeyError, "No verdict for 'x'"),
        (lambda: create_query(M_BIAS).cheapest_set({"a": -1}), OptionError, "cost of a"),
        (lambda: create_query(M_BIAS).cheapest_set({"a": float("nan")}), OptionError, "cost of a"),
        (lambda: create_query(M_BIAS).pool(include="a", exclude="a"), OptionError, "a is in both"),
        (lambda: create_query(M_BIAS).fragility("m"), GraphError, "must be a valid set.*drop m"),
        (lambda: DAG(M_BIAS).query(["x", "a"], "y").instruments(), GraphError, "one treatment"),
        (lambda: DAG(M_BIAS).d_separated("x", "y", "x"), GraphError, "Pass x only once"),
        (
            lambda: create_layered_query(12).valid_subsets(create_layered_query(12).dag.nodes),
            LimitError,
            "are_valid",
        ),
        (lambda: create_layered_query(300).fragility(["a0", "b0"]), LimitError, "at most 500"),
        (lambda: rivals(DAG(M_BIAS)), GraphError, "two or more"),
        (lambda: rivals("x -> y", "x", treatment="x", outcome="y"), UnknownNameError, "graph 2"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_rival_graphs_name_the_variable_in_dispute():
    graphs = {"confounder": DAG("q -> {x y}; x -> y"), "mediator": DAG("x -> {q y}; q -> y")}
    result = rivals(graphs, treatment="x", outcome="y")
    assert result.disputed == ("q",) and not result.is_valid("q") and not result.is_valid([])
    assert result.to_frame().loc["q"].tolist() == ["good, required", "bad"]
    assert "x <- q -> y" in result.reasons[0] and "x -> q -> y" in result.reasons[0]


def test_variable_absent_from_one_rival_is_invalid():
    result = rivals(DAG("q -> {x y}; x -> y"), DAG("x -> y"), treatment="x", outcome="y")
    assert not result.agree and not result.is_valid("q") and "q is absent" in result.reasons[0]


def test_long_listings_are_lazy_and_report_truncation(monkeypatch):
    monkeypatch.setattr("dagselect.graph.explanations.listings.MAX_COUNTED_ITEMS", 50)
    check = create_layered_query(60).check([])
    assert len({path.arrows for path in check.paths[:30]}) == 30
    assert "there are more" in repr(check)
    with pytest.raises(LimitError, match="Take a slice"):
        len(check.paths)


def test_repr_does_not_advance_minimal_sets_iterator():
    sets = create_query(
        "x -> y; " + "; ".join(f"x <- a{i} <- b{i} -> y" for i in range(40))
    ).minimal_sets()
    assert "there are more" in repr(sets)
    assert next(sets) == {f"b{i}" for i in range(40)}
    assert len(set(islice(sets, 200))) == 200


@pytest.mark.slow
def test_queries_scale_to_chain_of_ten_thousand_confounders():
    names = [f"v{i}" for i in range(10_000)]
    query = DAG([*pairwise([*names, "x", "y"]), ("v0", "y")]).query("x", "y")
    assert len(query.classify().having("good")) == 10_000
    assert next(query.minimal_sets()) == query.check([]).add == query.optimal_set() == {"v0"}
    assert len(query.check([]).paths[0].nodes) == 10_002 and len(query.check([]).reason) < 300


def test_svg_depends_on_controls():
    query = create_query("x -> y; x <-> m <-> y")
    assert len({query.to_svg(), query.to_svg("m")}) == 2


def test_conditional_instruments_are_found_in_one_batch():
    names = [f"z{i}" for i in range(30)]
    query = DAG([*pairwise(["w", *names, "x", "y"]), ("w", "y")]).query("x", "y")
    assert dict(query.instruments()) == {name: {"w"} for name in names}


def test_results_are_picklable():
    query = create_query(M_BIAS)
    for result in (query, query.check("m"), query.classify(), query.pool(), query.optimal_set()):
        expected = repr(result)
        assert repr(pickle.loads(pickle.dumps(result))) == expected


@pytest.mark.slow
def test_results_ignore_hash_seed_and_import_no_numerical_library():
    code = (
        f"import sys, dagselect; q = dagselect.DAG({ATTENDANCE!r}).query('atndrte', 'stndfnl');"
        "print(q.classify(), q.check({'termGPA', 'hwrte'}), q.fragility({'ACT', 'priGPA'}));"
        "assert not {'numpy', 'pandas', 'scipy'} & set(sys.modules)"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in ("1", "2")
    }
    assert len(outputs) == 1


def test_selection_on_a_mediator_names_the_path_that_it_opens():
    message = examples.obesity_paradox().query().identification().message
    assert "obesity -> heart_failure <- other_illness -> mortality" in message


def test_to_dict_is_json_serializable():
    record = json.loads(json.dumps(create_query("z -> {x y}; x -> y").to_dict()))
    assert record["minimal_sets"] == [record["optimal_set"]] == [["z"]]
    assert record["identified"] and not record["more_minimal_sets"]
    assert list(record["variables"]["z"]) == ["role", "verdict", "required", "reason"]


def test_find_separator_returns_none_if_only_latent_nodes_separate():
    assert DAG("x <- u -> y").find_separator("x", "y") == {"u"}
    assert DAG("x <- u -> y", latent="u").find_separator("x", "y") is None
