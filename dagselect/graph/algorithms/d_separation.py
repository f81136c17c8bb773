"""d-separation by the Bayes ball algorithm (Shachter 1998), in time linear in the graph size.

The traversal passes through an unconditioned node in every direction except from parent to
parent. At a conditioned node it continues only from parent to parent.

The bit-parallel variant answers many queries in one traversal. Each node has a bitmask, in which
bit i belongs to query i. `full_mask` has the bit of every query set.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import batched
from typing import NamedTuple

from dagselect.graph.core.indexed_graph import EMPTY_SET, Digraph, NodeSet

type Bitmasks = Mapping[int, int]
"""For each node, the queries in which it belongs to some set."""

_QUERIES_PER_BATCH = 2048
_MAX_SOURCES_WITHOUT_SWEEP = 8


class Reachability(NamedTuple):
    """The nodes that a traversal entered from a child, from a parent, and from either."""

    from_child: set[int]
    from_parent: set[int]
    nodes: set[int]


def find_d_connected(
    graph: Digraph,
    sources: Iterable[int],
    blocking: Container[int],
    opening: Container[int],
    within: Container[int] | None = None,
) -> Reachability:
    """Traverse from `sources`, entering only nodes of `within` from their parents.

    `blocking` nodes block as non-colliders, and `opening` nodes pass as colliders. A conditioned
    node is in both sets. A node that may or may not be conditioned on is in `opening` only.
    """
    parents, children = graph.parents, graph.children
    from_child, from_parent = set(sources), set()
    upward_stack, downward_stack = list(from_child), list(from_child)
    while upward_stack or downward_stack:
        while upward_stack:
            for node in parents[upward_stack.pop()]:
                if node not in from_child:
                    from_child.add(node)
                    if node not in blocking:
                        upward_stack.append(node)
                        downward_stack.append(node)
        while downward_stack:
            for node in children[downward_stack.pop()]:
                if node not in from_parent and (within is None or node in within):
                    from_parent.add(node)
                    if node in opening:
                        upward_stack.append(node)
                    if node not in blocking and node not in from_child:
                        downward_stack.append(node)
    return Reachability(from_child, from_parent, from_child | from_parent)


def is_d_separated(
    graph: Digraph, sources: NodeSet, targets: NodeSet, conditioning_set: Iterable[int]
) -> bool:
    conditioned = dict.fromkeys(conditioning_set, 1)
    return not compute_connected_mask(graph, sources, targets, conditioned, 1)


def propagate_bitmasks(graph: Digraph, sources: Bitmasks, conditioned: Bitmasks) -> list[int]:
    """Return, for each node, the queries in which it is d-connected to `sources`."""
    from_child, from_parent = _traverse_in_parallel(graph, sources, conditioned, EMPTY_SET)
    return list(map(int.__or__, from_child, from_parent, strict=True))


def compute_connected_mask(
    graph: Digraph, sources: NodeSet, targets: NodeSet, conditioned: Bitmasks, full_mask: int
) -> int:
    """Return the queries of `full_mask` in which `sources` are d-connected to `targets`."""
    source_masks = dict.fromkeys(sources, full_mask)
    from_child, from_parent = _traverse_in_parallel(graph, source_masks, conditioned, targets)
    connected_mask = 0
    for node in targets:
        connected_mask |= from_child[node] | from_parent[node]
    return connected_mask


def _traverse_in_parallel(
    graph: Digraph, sources: Bitmasks, conditioned: Bitmasks, targets: NodeSet
) -> tuple[list[int], list[int]]:
    """Return the masks entering each node from a child and from a parent.

    The traversal does not pass through `targets`, and stops once every query has reached one.
    """
    parents, children = graph.parents, graph.children
    from_child = [0] * len(parents)
    from_parent, sent_up, sent_down = from_child.copy(), from_child.copy(), from_child.copy()
    pending_mask = 0
    for node, mask in sources.items():
        from_child[node] = mask
        pending_mask |= mask
    if len(sources) > _MAX_SOURCES_WITHOUT_SWEEP:
        # An upward and a downward sweep merge the queries, which would otherwise move separately.
        queue = [*reversed(graph.topological_order), *graph.topological_order]
    else:
        queue = list(sources)
    for node in queue:
        child_mask, parent_mask = from_child[node], from_parent[node]
        if node in targets:
            pending_mask ^= pending_mask & (child_mask | parent_mask)
            if not pending_mask:
                break
            continue
        up_mask, down_mask = child_mask, child_mask | parent_mask
        if conditioned_mask := conditioned.get(node):
            # `a ^ (a & b)` equals `a & ~b`, and is faster on long integers.
            up_mask ^= (child_mask ^ parent_mask) & conditioned_mask
            down_mask ^= down_mask & conditioned_mask
        if up_mask != sent_up[node]:
            sent_up[node] = up_mask
            for parent in parents[node]:
                if (mask := from_child[parent] | up_mask) != from_child[parent]:
                    from_child[parent] = mask
                    queue.append(parent)
        if down_mask != sent_down[node]:
            sent_down[node] = down_mask
            for child in children[node]:
                if (mask := from_parent[child] | down_mask) != from_parent[child]:
                    from_parent[child] = mask
                    queue.append(child)
    return from_child, from_parent


def create_full_mask(query_count: int) -> int:
    return (1 << query_count) - 1


def unpack_mask(mask: int, query_count: int) -> list[bool]:
    """Return one boolean per query, least significant bit first."""
    return [digit == "1" for digit in bin(mask | 1 << query_count)[:2:-1]]


def pack_sets(node_sets: Sequence[Iterable[int]]) -> dict[int, int]:
    """Encode one query per set."""
    masks: dict[int, int] = {}
    for index, nodes in enumerate(node_sets):
        bit = 1 << index
        for node in nodes:
            masks[node] = masks.get(node, 0) | bit
    return masks


def pack_singletons(nodes: Iterable[int]) -> dict[int, int]:
    """Encode one query per node."""
    return {node: 1 << index for index, node in enumerate(nodes)}


def pack_all_subsets(nodes: Sequence[int]) -> dict[int, int]:
    """Encode one query per subset: query i contains `nodes[j]` if bit j of i is set."""
    masks: dict[int, int] = {}
    for index, new_node in enumerate(nodes):
        width = 1 << index
        masks = {node: mask | mask << width for node, mask in masks.items()}
        masks[new_node] = create_full_mask(width) << width
    return masks


def pack_ancestors(graph: Digraph, nodes: Sequence[int], excluded: NodeSet) -> dict[int, int]:
    """Encode one query per node: it and its ancestors, except the ancestral set `excluded`."""
    masks = {node: 1 << index for index, node in enumerate(nodes) if node not in excluded}
    for node in filter(masks.__contains__, reversed(graph.topological_order)):
        for parent in graph.parents[node]:
            if parent not in excluded:
                masks[parent] = masks.get(parent, 0) | masks[node]
    return masks


def iter_batches[T](queries: Iterable[T]) -> Iterator[Sequence[T]]:
    """Split `queries` into batches small enough to keep memory linear in the graph size."""
    return batched(queries, _QUERIES_PER_BATCH, strict=False)
