"""Searches for open paths, directed paths, and the nodes that lie on simple paths."""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from dagselect.graph.core.indexed_graph import (
    EMPTY_SET,
    AdjacencyLists,
    Digraph,
    IndexedEdge,
    NodeSet,
)

type NodePath = tuple[int, ...]
type _State = int
"""2 * node, plus 1 if the path entered the node from a parent."""


@dataclass(eq=False)
class OpenPathSearch:
    """An iterable of the open paths from `sources` to `targets`, shortest first.

    A path is open if all its colliders are in the ancestral set `opening` and none of its other
    inner nodes is in `blocking`. It never enters `excluded`. If `penultimate` is given, its last
    edge starts in that set. The delay between paths is polynomial.
    """

    graph: Digraph
    sources: NodeSet
    targets: NodeSet
    blocking: Container[int]
    opening: Container[int]
    excluded: NodeSet = EMPTY_SET
    penultimate: NodeSet | None = None

    def __iter__(self) -> Iterator[NodePath]:
        # Lawler's method: a heap entry represents all paths that share its first `prefix_length`
        # states, and is completed only when its lower bound is the smallest.
        self._distances = self._compute_distances()
        self._successors: dict[_State, list[_State]] = {}
        heap: list[tuple[int, int, tuple[_State, ...], int]] = []
        for source in sorted(self.sources):
            self._push_extensions(heap, (2 * source,), None)
        while heap:
            _, _, states, prefix_length = heapq.heappop(heap)
            if states[-1] >> 1 in self.targets:
                yield tuple([state >> 1 for state in states])
                for length in range(prefix_length, len(states)):
                    self._push_extensions(heap, states[:length], states[length])
            elif completed := self._complete_prefix(states):
                heapq.heappush(heap, (len(completed), -len(completed), completed, prefix_length))

    def _push_extensions(
        self, heap: list, prefix: tuple[_State, ...], skipped: _State | None
    ) -> None:
        length = len(prefix) + 1
        for state in self._get_successors(prefix[-1]):
            if state != skipped and state not in prefix and state ^ 1 not in prefix:
                entry = (length + self._distances[state], -length, (*prefix, state), length)
                heapq.heappush(heap, entry)

    def _complete_prefix(self, prefix: tuple[_State, ...]) -> tuple[_State, ...] | None:
        """Find the shortest completion by A*. A shortest open walk never repeats a node."""
        distances, prefix_nodes = self._distances, {state >> 1 for state in prefix}
        predecessors: dict[_State, _State] = {}
        frontier = [(0, 0, prefix[-1], prefix[-1])]
        while frontier:
            _, negative_depth, state, predecessor = heapq.heappop(frontier)
            if state in predecessors:
                continue
            predecessors[state] = predecessor
            if state >> 1 in self.targets:
                suffix = []
                while state != prefix[-1]:
                    suffix.append(state)
                    state = predecessors[state]
                return (*prefix, *reversed(suffix))
            for successor in self._get_successors(state):
                if successor >> 1 not in prefix_nodes:
                    estimate = distances[successor] - negative_depth + 1
                    heapq.heappush(frontier, (estimate, negative_depth - 1, successor, state))
        return None

    def _get_successors(self, state: _State) -> list[_State]:
        """Return the states that can follow `state` and can reach a target."""
        if state not in self._successors:
            node, distances = state >> 1, self._distances
            is_unblocked = node not in self.blocking or node in self.sources
            can_ascend = node in self.opening if state & 1 else is_unblocked
            # Only the targets have distance 0.
            min_distance = 0 if self.penultimate is None or node in self.penultimate else 1
            successors = self._successors[state] = []
            for parent in self.graph.parents[node] if can_ascend else ():
                if distances[2 * parent] >= min_distance:
                    successors.append(2 * parent)
            for child in self.graph.children[node] if is_unblocked else ():
                if distances[2 * child + 1] >= min_distance:
                    successors.append(2 * child + 1)
        return self._successors[state]

    def _compute_distances(self) -> list[int]:
        """Compute each state's distance to a target by backward search; -1 if unreachable."""
        parents, children = self.graph.parents, self.graph.children
        blocking, opening, excluded = self.blocking, self.opening, self.sources | self.excluded
        distances = [-1] * (2 * len(parents))
        queue = [2 * node + from_parent for node in self.targets for from_parent in (0, 1)]
        for state in queue:
            distances[state] = 0
        for state in queue:
            distance, from_parent = distances[state] + 1, state & 1
            neighbors = (parents if from_parent else children)[state >> 1]
            if distance == 1 and self.penultimate:
                neighbors = [node for node in neighbors if node in self.penultimate]
            for node in neighbors:
                if node in excluded:
                    continue
                previous, is_unblocked = 2 * node, node not in blocking
                if is_unblocked and distances[previous] < 0:
                    distances[previous] = distance
                    queue.append(previous)
                if distances[previous + 1] < 0 and (
                    is_unblocked if from_parent else node in opening
                ):
                    distances[previous + 1] = distance
                    queue.append(previous + 1)
        return distances


def find_shortest_path(
    adjacency: AdjacencyLists,
    sources: Iterable[int],
    targets: Container[int],
    within: Container[int] | None = None,
) -> NodePath:
    """Return the shortest path along `adjacency` from `sources` to `targets`, or ()."""
    predecessors: dict[int, int | None] = dict.fromkeys(sorted(sources))
    queue = list(predecessors)
    for node in queue:
        if node in targets:
            path = [node]
            while (predecessor := predecessors[path[-1]]) is not None:
                path.append(predecessor)
            return tuple(reversed(path))
        for neighbor in adjacency[node]:
            if neighbor not in predecessors and (within is None or neighbor in within):
                predecessors[neighbor] = node
                queue.append(neighbor)
    return ()


def find_colliders(graph: Digraph, path: NodePath) -> list[int]:
    return [
        node
        for before, node, after in zip(path, path[1:], path[2:], strict=False)
        if before in graph.parents[node] and after in graph.parents[node]
    ]


def find_non_colliders(graph: Digraph, path: NodePath) -> set[int]:
    """Return the endpoints of `path` and the nodes at which conditioning blocks it."""
    return set(path).difference(find_colliders(graph, path))


def find_nodes_between(
    edges: Iterable[IndexedEdge], sources: NodeSet, targets: NodeSet
) -> set[int]:
    """Return the nodes on undirected simple paths from `sources` to `targets`, inclusive.

    They are the biconnected component of a virtual edge between the two sets, each contracted to
    one node. Every edge that joins two of them is on such a path.
    """
    adjacency = defaultdict(list)
    for tail, head in edges:
        adjacency[tail].append(head)
        adjacency[head].append(tail)
    # Iterative depth-first search (Hopcroft and Tarjan 1973), starting after the virtual edge.
    # A stack frame has the unvisited neighbors, the lowpoint and the component size on entry.
    depths = dict.fromkeys(sources, 0) | dict.fromkeys(targets, 1)
    component: list[int] = []
    stack: list[tuple[Iterator[int], int, int]] = []
    neighbors: Iterator[int] = chain.from_iterable([adjacency[node] for node in targets])
    lowpoint = 0
    while True:
        for neighbor in neighbors:
            depth = depths.get(neighbor)
            if depth is None:
                stack.append((neighbors, lowpoint, len(component)))
                component.append(neighbor)
                neighbors = iter(adjacency[neighbor])
                lowpoint = depths[neighbor] = len(stack) + 1
                break
            if depth < lowpoint:
                lowpoint = depth
        else:
            if not stack:
                return {*component, *sources, *targets}
            if lowpoint >= len(stack):
                del component[stack[-1][2] :]
            neighbors, parent_lowpoint, _ = stack.pop()
            lowpoint = min(lowpoint, parent_lowpoint)
