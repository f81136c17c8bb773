"""Searches for the latent nodes whose measurement would identify an effect."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

from dagselect.graph.algorithms.adjustment import AdjustmentCriterion
from dagselect.graph.algorithms.d_separation import (
    create_full_mask,
    iter_batches,
    pack_singletons,
    unpack_mask,
)
from dagselect.graph.algorithms.separators import SeparationProblem, iter_minimal_separators
from dagselect.graph.core.indexed_graph import EMPTY_SET, NodeSet


def iter_sufficient_latent_sets(criterion: AdjustmentCriterion) -> Iterator[NodeSet]:
    """Yield the minimal sets of named latent nodes whose measurement identifies the effect."""
    if not criterion.forbidden_selected:
        latent = criterion.indexed_graph.latent - criterion.forbidden
        yield from iter_minimal_separators(_create_measurement_problem(criterion, latent))


def find_sufficient_unobserved_set(criterion: AdjustmentCriterion) -> NodeSet | None:
    """Find one sufficient set of latent or anonymous nodes, or None."""
    problem, observed = criterion.problem, criterion.indexed_graph.observed
    unobserved = problem.ancestors - criterion.forbidden - observed - problem.given
    extended = _create_measurement_problem(criterion, unobserved)
    return extended.nearest_separator if extended.is_solvable else None


def find_sufficient_latent_nodes(criterion: AdjustmentCriterion) -> NodeSet:
    """Find the latent nodes each of which identifies the effect if it alone is measured."""
    if criterion.forbidden_selected:
        return EMPTY_SET
    problem = criterion.problem
    candidates = (criterion.indexed_graph.latent - criterion.forbidden) & problem.ancestors
    sufficient: set[int] = set()
    for batch in iter_batches(sorted(candidates)):
        full_mask = create_full_mask(len(batch))
        conditioned = pack_singletons(batch) | dict.fromkeys(problem.canonical, full_mask)
        separated_mask = problem.compute_separated_mask(conditioned, full_mask)
        sufficient.update(compress(batch, unpack_mask(separated_mask, len(batch))))
    return sufficient


def find_reweighting_set(criterion: AdjustmentCriterion) -> NodeSet | None:
    """Find the controls over which to average to recover the population effect, or None.

    The set is empty if the sample effect equals the population effect. Otherwise it separates the
    outcomes from both the treatments and the selected nodes (Correa, Tian and Bareinboim 2018).
    """
    problem = criterion.problem
    joint = replace(problem, sources=problem.sources | problem.given, given=EMPTY_SET)
    if criterion.is_direct or replace(joint, sources=problem.given).is_separator(()):
        return EMPTY_SET
    return joint.nearest_separator if joint.is_solvable else None


def _create_measurement_problem(
    criterion: AdjustmentCriterion, measurable: NodeSet
) -> SeparationProblem:
    problem = criterion.problem
    return replace(problem, given=problem.given | problem.canonical, allowed=measurable)
