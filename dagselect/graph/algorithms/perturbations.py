"""Searches for the single-edge changes to a graph that invalidate an adjustment set."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import chain, combinations_with_replacement, product

from dagselect.graph.algorithms.adjustment import AdjustmentCriterion
from dagselect.graph.algorithms.d_separation import (
    create_full_mask,
    find_d_connected,
    pack_sets,
    propagate_bitmasks,
    unpack_mask,
)
from dagselect.graph.core.indexed_graph import Digraph, IndexedEdge, NodeSet

type Dependence = tuple[int, int, NodeSet]
"""Two nodes that the graph d-separates and the data does not, and the conditioning set."""


def add_common_cause(criterion: AdjustmentCriterion, a: int, b: int) -> AdjustmentCriterion:
    """Return the criterion for the graph with `a <-> b` added."""
    parent = len(criterion.graph.parents)
    heads = {a, b, *_get_hubs(criterion, a), *_get_hubs(criterion, b)}
    graph = criterion.graph.with_edge_changes(added=[(parent, head) for head in sorted(heads)])
    return _replace_graph(criterion, graph)


def reverse_edge(criterion: AdjustmentCriterion, a: int, b: int) -> AdjustmentCriterion:
    """Return the criterion for the graph with `a -> b` reversed."""
    graph = criterion.graph.with_edge_changes(removed=[(a, b)], added=[(b, a)])
    return _replace_graph(criterion, graph)


def add_edge(criterion: AdjustmentCriterion, a: int, b: int) -> AdjustmentCriterion:
    """Return the criterion for the graph with `a -> b` added."""
    hubs = _get_hubs(criterion, b)
    heads = [b, *(hubs and hubs - criterion.graph.find_ancestors([a]))]
    graph = criterion.graph.with_edge_changes(added=[(a, head) for head in heads])
    return _replace_graph(criterion, graph)


def iter_invalidating_common_causes(
    criterion: AdjustmentCriterion, controls: NodeSet
) -> Iterator[IndexedEdge]:
    groups = _group_equivalent_nodes(criterion, controls)
    for first_group, second_group in combinations_with_replacement(groups, 2):
        first, second = first_group[0], second_group[-1]
        if first != second and not add_common_cause(criterion, first, second).is_valid(controls):
            pairs = product(first_group, second_group)
            yield from {(min(a, b), max(a, b)) for a, b in pairs if a != b}


def iter_invalidating_reversals(
    criterion: AdjustmentCriterion, controls: NodeSet
) -> Iterator[IndexedEdge]:
    graph, indexed_graph = criterion.graph, criterion.indexed_graph
    for tail in range(len(indexed_graph.names)):
        children = graph.children[tail]
        # Reversing an edge that is parallel to a longer directed path would create a cycle.
        indirect = graph.find_descendants(
            grandchild for child in children for grandchild in graph.children[child]
        )
        for head in children:
            is_drawn = head in indexed_graph.digraph.children[tail] if indexed_graph.hubs else True
            if head in indirect or indexed_graph.is_anonymous(head) or not is_drawn:
                continue
            if not reverse_edge(criterion, tail, head).is_valid(controls):
                yield tail, head


def iter_invalidating_additions(
    criterion: AdjustmentCriterion, controls: NodeSet
) -> Iterator[IndexedEdge]:
    graph, groups = criterion.graph, _group_equivalent_nodes(criterion, controls)
    for tail in range(len(criterion.indexed_graph.names)):
        excluded = graph.find_ancestors([tail]).union(graph.children[tail])
        if (hub := criterion.indexed_graph.hubs.get(tail)) is not None:
            excluded |= criterion.indexed_graph.members[hub]
        for group in groups:
            heads = [head for head in group if head not in excluded]
            if heads and not add_edge(criterion, tail, heads[0]).is_valid(controls):
                yield from ((tail, head) for head in heads)


def flag_threatening_dependences(
    criterion: AdjustmentCriterion,
    controls: NodeSet,
    dependences: Sequence[Dependence],
    nonadjacent: Container[NodeSet],
) -> list[bool]:
    """Return whether each dependence could be due to missing edges that invalidate `controls`.

    One edge anywhere in the graph may do so alone. Failing that, edges between the dependent pairs
    may do so together, as in `x <- a <-> c <-> b -> y` given c. No edge joins a pair that
    is in `nonadjacent`.
    """
    if not dependences:
        return []
    flags = _flag_by_single_edges(criterion, controls, dependences, nonadjacent)
    pairs = {(a, b) for (a, b, _), flag in zip(dependences, flags, strict=True) if not flag}
    pairs = {pair for pair in pairs if frozenset(pair) not in nonadjacent}
    involved = _find_jointly_biasing_nodes(criterion, controls, pairs)
    return [flag or {a, b} <= involved for (a, b, _), flag in zip(dependences, flags, strict=True)]


def _flag_by_single_edges(
    criterion: AdjustmentCriterion,
    controls: NodeSet,
    dependences: Sequence[Dependence],
    nonadjacent: Container[NodeSet],
) -> list[bool]:
    selected = criterion.indexed_graph.selected
    sources = pack_sets([[a] for a, _, _ in dependences])
    targets = pack_sets([[b] for _, b, _ in dependences])
    conditioned = pack_sets([given | selected for _, _, given in dependences])
    # A new edge can connect a pair only if its arrowheads are at these nodes.
    ancestors = criterion.graph.find_ancestors([*sources, *targets, *conditioned])
    additions, common_causes = (
        [pair for pair in search(criterion, controls) if frozenset(pair) not in nonadjacent]
        for search in (iter_invalidating_additions, iter_invalidating_common_causes)
    )
    flagged_mask, full_mask = 0, create_full_mask(len(dependences))
    for changed in chain(
        (add_common_cause(criterion, a, b) for a, b in common_causes if {a, b} <= ancestors),
        (add_edge(criterion, a, b) for a, b in additions if b in ancestors),
    ):
        connected = propagate_bitmasks(changed.graph, sources, conditioned)
        for node, mask in targets.items():
            flagged_mask |= connected[node] & mask
        if flagged_mask == full_mask:
            break
    return unpack_mask(flagged_mask, len(dependences))


def _find_jointly_biasing_nodes(
    criterion: AdjustmentCriterion, controls: NodeSet, pairs: set[IndexedEdge]
) -> NodeSet:
    """Join each pair by every possible edge, and return the nodes on the violations that result."""
    graph, added = criterion.graph, []
    descendants = {node: graph.find_descendants([node]) for node in set(chain(*pairs))}
    for parent, (a, b) in enumerate(sorted(pairs), start=len(graph.parents)):
        for tail, head in ((a, b), (b, a)):
            heads = [head, *_get_hubs(criterion, head)]
            added += [(parent, node) for node in heads]
            added += [(tail, node) for node in heads if tail not in descendants[head]]
    # The union has cycles, which reachability tolerates: it has the open paths of each orientation.
    changed = _replace_graph(criterion, graph.with_edge_changes(added=added))
    problem, nodes = changed.problem, set[int]()
    conditioned = controls | problem.given
    if not changed.forbidden.isdisjoint(conditioned):
        nodes |= changed.treatment_descendants | changed.treatments
    treatment_side, outcome_side = (
        find_d_connected(problem.graph, start, conditioned, conditioned).nodes
        for start in (problem.sources, problem.targets)
    )
    if not treatment_side.isdisjoint(problem.targets):
        nodes |= treatment_side & outcome_side
    return nodes


def _get_hubs(criterion: AdjustmentCriterion, node: int) -> NodeSet:
    """Return the hub, if any, that a new cause of `node` reaches as well."""
    hub = criterion.indexed_graph.hubs.get(node)
    return set() if hub is None or node in criterion.treatments else {hub}


def _replace_graph(criterion: AdjustmentCriterion, graph: Digraph) -> AdjustmentCriterion:
    return AdjustmentCriterion(
        criterion.indexed_graph,
        criterion.treatments,
        criterion.outcomes,
        criterion.is_direct,
        graph,
    )


def _group_equivalent_nodes(criterion: AdjustmentCriterion, controls: NodeSet) -> list[list[int]]:
    """Group the variables for which a new incoming edge has the same effect on validity.

    Testing one member per group saves a factor of n over testing every pair.
    """
    graph, problem = criterion.graph, criterion.problem
    conditioned = controls | problem.given
    node_sets: list[NodeSet] = [
        conditioned,
        graph.find_ancestors(conditioned),
        criterion.outcome_ancestors,
        criterion.causal_nodes,
    ]
    for endpoints in (problem.sources, problem.targets):
        reachability = find_d_connected(problem.graph, endpoints, conditioned, conditioned)
        node_sets += [endpoints, reachability.from_child, reachability.from_parent]
    for endpoint in sorted(problem.sources | problem.targets):
        node_sets.append(graph.find_ancestors([endpoint]))
    groups = defaultdict(list)
    for node in range(len(criterion.indexed_graph.names)):
        hub = criterion.indexed_graph.hubs.get(node)
        groups[hub, *(node in nodes for nodes in node_sets)].append(node)
    return list(groups.values())
