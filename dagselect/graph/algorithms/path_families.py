"""The nodes at which a family of treatment-outcome paths can be blocked or opened."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from dagselect.graph.algorithms.d_separation import Reachability, find_d_connected
from dagselect.graph.algorithms.paths import (
    NodePath,
    OpenPathSearch,
    find_nodes_between,
    find_non_colliders,
)
from dagselect.graph.algorithms.separators import SeparationProblem
from dagselect.graph.core.indexed_graph import EMPTY_SET, NodeSet

# Finding a simple open path through a given node is hard in general, so attempts are bounded.
# The bound is lower for large graphs, which have more nodes to test.
_MAX_SMALL_GRAPH_NODES = 25
_MAX_ATTEMPTS_IF_SMALL = 40
_MAX_ATTEMPTS_IF_LARGE = 2


@dataclass(frozen=True, eq=False)
class PathFamily:
    """The paths from the sources to the targets of `problem` whose colliders are in `opening`.

    A node splits such a path in two. The half toward the sources has no non-collider in
    `source_blocking`, and the other half has none in `target_blocking`. If `predicate` is given,
    it filters (path, node) pairs, and both halves must be open under some valid set.

    The `find_candidate_*` methods take linear time and may return false positives. `find_path`
    tests one node by search.
    """

    problem: SeparationProblem
    source_blocking: NodeSet
    target_blocking: NodeSet
    opening: NodeSet
    predicate: Callable[[NodePath, int], bool] | None = None
    _path_cache: dict[tuple[int, bool], NodePath | None] = field(default_factory=dict)

    def find_candidate_non_colliders(self, nodes: NodeSet) -> set[int]:
        """Return the `nodes` that may be non-colliders on a path of the family."""
        if not nodes:
            return set()
        (forward, backward), children = self._reachabilities, self.problem.graph.children
        reached = forward.from_child & backward.nodes | backward.from_child & forward.nodes
        between = self._nodes_between
        return {
            node
            for node in (reached & nodes) - self._endpoints - self.problem.given
            if node in between and not between.isdisjoint(children[node])
        }

    def find_candidate_colliders(self, nodes: NodeSet) -> set[int]:
        """Return the `nodes` that may be colliders on a path of the family."""
        if not nodes:
            return set()
        (forward, backward), parents = self._reachabilities, self.problem.graph.parents
        source_tails, target_tails = (tails & self._nodes_between for tails in self._edge_tails)
        all_tails = source_tails | target_tails
        reached = nodes & forward.from_parent & backward.from_parent
        return {
            node
            for node in reached & self._nodes_between - self._endpoints
            if len(all_tails.intersection(parents[node])) > 1
            and not source_tails.isdisjoint(parents[node])
            and not target_tails.isdisjoint(parents[node])
        }

    def find_path(self, node: int, *, as_collider: bool = False) -> NodePath | None:
        """Return a short path through `node`; () if none exists; None if the search is cut off."""
        if (node, as_collider) not in self._path_cache:
            self._path_cache[node, as_collider] = self._search_path(node, as_collider)
        return self._path_cache[node, as_collider]

    def _search_path(self, node: int, as_collider: bool) -> NodePath | None:
        graph = self.problem.graph
        parents, children = set(graph.parents[node]), set(graph.children[node])
        excluded = self._nodes_outside
        if as_collider:
            orientations = [(parents, parents)]
            if self.predicate:
                # Any set that opens a descendant collider opens this one too.
                excluded = excluded | graph.find_descendants(children)
        else:
            orientations = [(children, parents | children), (parents, children)]
        is_small = len(graph.parents) <= _MAX_SMALL_GRAPH_NODES
        max_attempts = _MAX_ATTEMPTS_IF_SMALL if is_small else _MAX_ATTEMPTS_IF_LARGE
        paths, is_cut_off = [], False
        for predecessors, successors in orientations:
            attempts = self._iter_attempts(node, predecessors - excluded, successors, excluded)
            for attempt_count, path in enumerate(attempts):
                if path and (self.predicate is None or self.predicate(path, node)):
                    paths.append(path)
                    break
                if attempt_count == max_attempts:
                    is_cut_off = True
                    break
        return min(paths, key=len, default=None if is_cut_off else ())

    def _iter_attempts(
        self, node: int, predecessors: NodeSet, successors: NodeSet, excluded: NodeSet
    ) -> Iterator[NodePath]:
        """Yield paths through `node` between the given neighbors, and () on each backtrack."""
        if not predecessors:
            return
        graph, sources, targets = self.problem.graph, self.problem.sources, self.problem.targets
        opening = self.opening
        for prefix in OpenPathSearch(
            graph, sources, {node}, self.source_blocking, opening, excluded | targets, predecessors
        ):
            used = excluded | sources | set(prefix[:-1])
            if unused_successors := successors - used:
                blocking = self.target_blocking | self._find_prefix_boundary(prefix)
                for suffix in OpenPathSearch(
                    graph, targets, {node}, blocking, opening, used, unused_successors
                ):
                    yield prefix + suffix[-2::-1]
            yield ()

    def _find_prefix_boundary(self, prefix: NodePath) -> NodeSet:
        """Find what a valid set must contain or separate from the targets if `prefix` is open."""
        if self.predicate is None:
            return EMPTY_SET
        problem = self.problem
        non_colliders = problem.ancestors & find_non_colliders(problem.graph, prefix) - {prefix[-1]}
        return problem.canonical & problem.find_connected_ancestors(
            problem.sources | non_colliders, problem.canonical - non_colliders
        )

    @cached_property
    def _endpoints(self) -> NodeSet:
        return self.problem.sources | self.problem.targets

    @cached_property
    def _reachabilities(self) -> tuple[Reachability, Reachability]:
        """The traversals from the sources and from the targets."""
        problem, endpoints = self.problem, self._endpoints
        opening, within = self.opening - endpoints, problem.ancestors | self.opening

        def traverse_from(start: NodeSet, blocking: NodeSet) -> Reachability:
            return find_d_connected(problem.graph, start, blocking | endpoints, opening, within)

        return (
            traverse_from(problem.sources, self.source_blocking),
            traverse_from(problem.targets, self.target_blocking),
        )

    @cached_property
    def _edge_tails(self) -> tuple[set[int], set[int]]:
        """The nodes from which each of the two traversals continues to children."""
        (forward, backward), problem = self._reachabilities, self.problem
        return (
            forward.nodes - self.source_blocking - problem.targets | problem.sources,
            backward.nodes - self.target_blocking - problem.sources | problem.targets,
        )

    @cached_property
    def _nodes_between(self) -> set[int]:
        (forward, backward), problem = self._reachabilities, self.problem
        reached, children = forward.nodes | backward.nodes, problem.graph.children
        tails = self._edge_tails[0] | self._edge_tails[1]
        tails |= (forward.nodes & backward.nodes) - problem.given
        edges = [(tail, head) for tail in tails for head in children[tail] if head in reached]
        return find_nodes_between(edges, problem.sources, problem.targets)

    @cached_property
    def _nodes_outside(self) -> set[int]:
        return set(range(len(self.problem.graph.parents))) - self._nodes_between
