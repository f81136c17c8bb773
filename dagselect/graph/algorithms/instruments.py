"""Instrumental variables, including conditional ones.

z is an instrument given W if, conditional on W, it is d-connected to the treatment and d-separated
from the outcome in the proper back-door graph. Neither z nor a member of W may be forbidden.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

from dagselect.graph.algorithms.adjustment import AdjustmentCriterion
from dagselect.graph.algorithms.d_separation import (
    Bitmasks,
    create_full_mask,
    iter_batches,
    pack_all_subsets,
    pack_ancestors,
    pack_singletons,
    propagate_bitmasks,
    unpack_mask,
)
from dagselect.graph.core.indexed_graph import EMPTY_SET, NodeSet

_MAX_NODES_FOR_EXHAUSTIVE_SEARCH = 14


def are_instruments(criterion: AdjustmentCriterion, nodes: NodeSet, given: NodeSet) -> bool:
    """Return whether `nodes` is not empty and each is an instrument conditional on `given`."""
    full_mask = create_full_mask(len(nodes))
    conditioned = dict.fromkeys(given - criterion.indexed_graph.selected, full_mask)
    mask = _compute_instrument_mask(criterion, pack_singletons(nodes), conditioned, full_mask)
    return bool(nodes) and mask == full_mask


def iter_instruments(criterion: AdjustmentCriterion) -> Iterator[tuple[int, NodeSet]]:
    """Yield each instrument with a conditioning set.

    Ancestors of the treatment come first; within each group, unconditional instruments do.
    """
    problem = criterion.problem
    ancestors = problem.allowed & problem.graph.find_ancestors(problem.sources)
    for group in (ancestors, problem.allowed - ancestors):
        for batch in iter_batches(sorted(group)):
            full_mask = create_full_mask(len(batch))
            mask = _compute_instrument_mask(criterion, pack_singletons(batch), {}, full_mask)
            remaining = []
            for node, is_instrument in zip(batch, unpack_mask(mask, len(batch)), strict=True):
                if is_instrument:
                    yield node, EMPTY_SET
                else:
                    remaining.append(node)
            yield from _iter_conditional_instruments(criterion, remaining)


def _compute_instrument_mask(
    criterion: AdjustmentCriterion, candidates: Bitmasks, conditioned: Bitmasks, full_mask: int
) -> int:
    """Return the queries of `full_mask` whose candidate is an instrument given `conditioned`."""
    if criterion.forbidden_selected:
        return 0
    problem, result = criterion.problem, full_mask
    for masks in (candidates, conditioned):
        for node in masks.keys() - problem.allowed:
            result &= ~masks[node]
    for node in candidates.keys() & conditioned.keys():
        result &= ~(candidates[node] & conditioned[node])
    conditioned = {**conditioned, **dict.fromkeys(problem.given, result)}
    connected = propagate_bitmasks(problem.graph, candidates, conditioned)
    for node in problem.sources:
        result &= connected[node]
    for node in problem.targets:
        result &= ~connected[node]
    return result


def _iter_conditional_instruments(
    criterion: AdjustmentCriterion, nodes: Sequence[int]
) -> Iterator[tuple[int, NodeSet]]:
    candidates, full_mask = pack_singletons(nodes), create_full_mask(len(nodes))
    separators = _find_nearest_separators(criterion, nodes, candidates)
    instrument_mask = _compute_instrument_mask(criterion, candidates, separators, full_mask)
    is_small = len(criterion.problem.allowed) <= _MAX_NODES_FOR_EXHAUSTIVE_SEARCH
    for node, bit in candidates.items():
        if instrument_mask & bit:
            yield node, {member for member, mask in separators.items() if mask & bit}
        elif is_small and (given := _find_conditioning_set_exhaustively(criterion, node)):
            yield node, given


def _find_nearest_separators(
    criterion: AdjustmentCriterion, nodes: Sequence[int], candidates: Bitmasks
) -> Bitmasks:
    """Find, for each of `nodes`, its separator from the outcome that is nearest the outcome.

    If any set of ancestors makes the node an instrument, this one does (van der Zander, Textor
    and Liskiewicz 2015).
    """
    problem = replace(criterion.problem, sources=EMPTY_SET)
    full_mask = create_full_mask(len(nodes))
    ancestors = pack_ancestors(problem.graph, nodes, problem.ancestors)
    ancestors.update(dict.fromkeys(problem.ancestors, full_mask))
    separators = {
        node: mask & ~candidates.get(node, 0)
        for node, mask in ancestors.items()
        if node in problem.allowed
    }
    for start in (dict.fromkeys(problem.targets, full_mask), candidates):
        conditioned = separators | dict.fromkeys(problem.given, full_mask)
        connected = propagate_bitmasks(problem.graph, start, conditioned)
        separators = {
            node: reduced_mask
            for node, mask in separators.items()
            if (reduced_mask := mask & connected[node])
        }
    return separators


def _find_conditioning_set_exhaustively(criterion: AdjustmentCriterion, node: int) -> NodeSet:
    """Find the smallest set that makes `node` an instrument by opening a collider, if any."""
    others = sorted(criterion.problem.allowed - {node})
    subset_count = 1 << len(others)
    full_mask = create_full_mask(subset_count)
    subsets = pack_all_subsets(others)
    mask = _compute_instrument_mask(criterion, {node: full_mask}, subsets, full_mask)
    if not mask:
        return EMPTY_SET
    solutions = compress(range(subset_count), unpack_mask(mask, subset_count))
    return set(compress(others, unpack_mask(min(solutions, key=int.bit_count), len(others))))
