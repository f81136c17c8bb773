"""The valid adjustment set with the smallest asymptotic variance.

Without latent nodes it is the O-set: the parents of the nodes on causal paths (Henckel, Perkovic
and Maathuis 2022). With latent nodes it also contains the safe colliders on bidirected paths from
those nodes, and their parents (Runge 2021).
"""

from itertools import compress, islice

from dagselect.graph.algorithms.adjustment import AdjustmentCriterion
from dagselect.graph.algorithms.d_separation import find_d_connected
from dagselect.graph.algorithms.paths import OpenPathSearch
from dagselect.graph.algorithms.separators import SeparationProblem
from dagselect.graph.core.indexed_graph import NodeSet

_MAX_COLLIDER_PATHS = 100


def find_optimal_set(criterion: AdjustmentCriterion) -> NodeSet:
    problem = criterion.problem

    def find_connected(start: NodeSet, conditioned: NodeSet) -> NodeSet:
        within = criterion.relevant_nodes
        return find_d_connected(problem.graph, start, conditioned, conditioned, within).nodes

    conditioned = problem.canonical | problem.given
    connected_to_treatments = find_connected(problem.sources, conditioned)
    conditioned |= problem.allowed - connected_to_treatments - criterion.outcome_descendants
    return problem.allowed & conditioned & find_connected(problem.targets, conditioned)


def is_provably_optimal(criterion: AdjustmentCriterion, controls: NodeSet) -> bool:
    """Check the graphical optimality conditions of Runge's Theorem 3."""
    problem = criterion.problem
    graph, sources, targets = problem.graph, problem.sources, problem.targets
    if _is_only_separator(problem, controls):
        return True
    if targets - criterion.causal_nodes:
        return False
    conditioned = controls | problem.given
    treatment_side = find_d_connected(graph, sources, conditioned, conditioned).nodes
    outcome_side = find_d_connected(graph, targets, conditioned, conditioned & problem.ancestors)
    if not controls & treatment_side <= outcome_side.nodes:
        return False
    adjacent = find_d_connected(graph, targets, problem.allowed | problem.given, conditioned).nodes
    candidates = sorted((problem.allowed - controls) & adjacent)
    return not any(
        _may_extend_set(problem, node, conditioned)
        for node in compress(candidates, problem.are_in_some_separator(candidates))
    )


def _is_only_separator(problem: SeparationProblem, controls: NodeSet) -> bool:
    return controls == problem.required == problem.canonical and not any(
        problem.are_in_some_separator(sorted(problem.allowed - controls))
    )


def _may_extend_set(problem: SeparationProblem, node: int, conditioned: NodeSet) -> bool:
    """Return whether a valid set may contain `node` and a collider path from it to an outcome."""
    opening = problem.graph.find_ancestors(conditioned)
    blocking = problem.allowed | problem.given
    search = OpenPathSearch(problem.graph, {node}, problem.targets, blocking, opening)
    paths = list(islice(search, _MAX_COLLIDER_PATHS))
    return len(paths) == _MAX_COLLIDER_PATHS or any(
        problem.with_constraints(include=problem.allowed & set(path)).is_solvable for path in paths
    )
