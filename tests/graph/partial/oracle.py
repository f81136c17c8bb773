"""Brute-force answers for classes of graphs, from the definitions and from networkx alone."""

import functools
from itertools import combinations, product

import networkx as nx

OPERATORS = {"->": "->", "<-": ">-", "<->": ">>", "@->": "@>", "<-@": ">@", "@-@": "@@"}


def iter_subsets(items):
    for size in range(len(items) + 1):
        yield from map(frozenset, combinations(items, size))


def format_graph(header, nodes, edges):
    body = "; ".join([*nodes, *map(" ".join, edges)])
    return f"{header} {{ {body} }}" if header else body


def build_digraph(nodes, edges):
    """Return the DAG in which each bidirected edge is a common parent."""
    graph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    for first, operator, second in edges:
        if operator == "<->":
            graph.add_edges_from([((first, second), first), ((first, second), second)])
        else:
            graph.add_edge(*((first, second) if operator == "->" else (second, first)))
    return graph


def find_valid_sets(nodes, edges, treatments, outcomes):
    """Apply the adjustment criterion to every subset of the covariates."""
    graph = build_digraph(nodes, edges)
    paths = [
        path
        for treatment, outcome in product(treatments, outcomes)
        for path in nx.all_simple_paths(graph, treatment, outcome)
        if set(treatments).isdisjoint(path[1:])
    ]
    mediators = {node for path in paths for node in path[1:]}
    forbidden = mediators.union(*(nx.descendants(graph, node) for node in mediators))
    graph.remove_edges_from({tuple(path[:2]) for path in paths})
    allowed = sorted(set(nodes) - forbidden - {*treatments, *outcomes})
    return {
        controls
        for controls in iter_subsets(allowed)
        if nx.is_d_separator(graph, set(treatments), set(outcomes), controls)
    }


def iter_acyclic_orientations(nodes, edges):
    options = [
        [(a, "->", b), (a, "<-", b)] if operator == "--" else [(a, operator, b)]
        for a, operator, b in edges
    ]
    for member in product(*options):
        if nx.is_directed_acyclic_graph(build_digraph(nodes, member)):
            yield member


def find_unshielded_colliders(edges):
    adjacent = {frozenset(edge[::2]) for edge in edges}
    heads = [(a, b) for a, operator, b in edges if operator.endswith(">")]
    heads += [(b, a) for a, operator, b in edges if operator.startswith("<")]
    return {
        (frozenset((first, second)), node)
        for (first, node), (second, other) in combinations(heads, 2)
        if node == other and frozenset((first, second)) not in adjacent
    }


def project_to_mag(nodes, edges):
    """Return the MAG of a graph with hidden common causes, by the definition."""
    graph = build_digraph(nodes, edges)
    ancestors = {node: nx.ancestors(graph, node) & set(nodes) for node in nodes}
    return tuple(
        (a, "->" if a in ancestors[b] else "<-" if b in ancestors[a] else "<->", b)
        for a, b in combinations(nodes, 2)
        if not nx.is_d_separator(graph, a, b, (ancestors[a] | ancestors[b]) - {a, b})
    )


def list_equivalent_mags(nodes, mag):
    """Return every MAG on the skeleton of `mag` that has the same m-separations."""
    adjacent = {edge[::2] for edge in mag}
    statements = [
        (a, b, given)
        for a, b in combinations(nodes, 2)
        if (a, b) not in adjacent
        for given in iter_subsets([node for node in nodes if node not in (a, b)])
    ]
    reference = build_digraph(nodes, mag)
    expected = [nx.is_d_separator(reference, *statement) for statement in statements]
    colliders = find_unshielded_colliders(mag)
    members = []
    for operators in product(("->", "<-", "<->"), repeat=len(mag)):
        member = tuple((a, op, b) for (a, _, b), op in zip(mag, operators, strict=True))
        if find_unshielded_colliders(member) != colliders:
            continue
        graph = build_digraph(nodes, member)
        if not nx.is_directed_acyclic_graph(graph) or project_to_mag(nodes, member) != member:
            continue
        pairs = zip(statements, expected, strict=True)
        if all(nx.is_d_separator(graph, *statement) == value for statement, value in pairs):
            members.append(member)
    return members


def find_common_marks(members):
    """Return the PAG whose marks are those on which all `members` agree."""
    operators_by_marks = {marks: operator for operator, marks in OPERATORS.items()}
    edges = []
    for variants in zip(*members, strict=True):
        ends = zip(*(OPERATORS[operator] for _, operator, _ in variants), strict=True)
        marks = "".join(end[0] if len(set(end)) == 1 else "@" for end in ends)
        edges.append((variants[0][0], operators_by_marks[marks], variants[0][2]))
    return edges


@functools.cache
def list_mag_variants(nodes, mag):
    """Return the MAG, and each graph with one confounded directed edge that has the same MAG."""
    variants = [(*mag, (a, "<->", b)) for a, operator, b in mag if operator != "<->"]
    return [mag, *(edges for edges in variants if project_to_mag(nodes, edges) == mag)]


def find_common_sets(nodes, members, treatments, outcomes):
    common = find_valid_sets(nodes, members[0], treatments, outcomes)
    for member in members[1:]:
        if common:
            common &= find_valid_sets(nodes, member, treatments, outcomes)
    return common


def draw_edges(random, nodes, edge_count, operators):
    """Draw edges that follow a random order, each with one of `operators`."""
    order = random.sample(nodes, len(nodes))
    pairs = random.sample(list(combinations(order, 2)), edge_count)
    return [(a, random.choice(operators), b) for a, b in pairs]
