"""Brute-force reference results for small graphs. They share no code with dagselect."""

import random
from functools import cached_property
from itertools import combinations, pairwise

import networkx as nx
import numpy as np

from dagselect import DAG


def list_subsets(names):
    names = sorted(names)
    return [
        frozenset(members)
        for size in range(len(names) + 1)
        for members in combinations(names, size)
    ]


def filter_minimal(sets):
    return {nodes for nodes in sets if not any(other < nodes for other in sets)}


class BruteForceQuery:
    """A query that enumerates every path and applies the definitions directly."""

    def __init__(self, nodes, edges, bidirected, latent, selected, treatments, outcomes, effect):
        self.arguments = dict(
            nodes=nodes, edges=edges, bidirected=bidirected, latent=latent, selected=selected
        )
        self.nodes, self.edges, self.bidirected, self.effect = nodes, edges, bidirected, effect
        self.latent, self.selected, self.treatments, self.outcomes = map(
            set, (latent, selected, treatments, outcomes)
        )
        self.covariates = set(nodes) - self.latent - self.selected - self.treatments - self.outcomes
        self.graph = nx.DiGraph(edges)
        self.graph.add_nodes_from(nodes)
        self.graph.add_edges_from((f"{a}+{b}", end) for a, b in bidirected for end in (a, b))

    def replace(self, **changes):
        return BruteForceQuery(
            **{
                **self.arguments,
                "treatments": self.treatments,
                "outcomes": self.outcomes,
                "effect": self.effect,
                **changes,
            }
        )

    @cached_property
    def text(self):
        lines = [*self.nodes, *(f"{a} -> {b}" for a, b in self.edges)]
        lines += [f"{a} <-> {b}" for a, b in self.bidirected]
        lines += [f"{name} [latent]" for name in sorted(self.latent)]
        return "; ".join(lines + [f"{name} [selected]" for name in sorted(self.selected)])

    def __repr__(self):
        return (
            f"DAG({self.text!r}).query({self.treatments}, {self.outcomes}, effect={self.effect!r})"
        )

    @cached_property
    def query(self):
        return DAG(self.text).query(self.treatments, self.outcomes, effect=self.effect)

    @cached_property
    def descendants(self):
        return {node: nx.descendants(self.graph, node) | {node} for node in self.graph}

    def find_paths(self, treatments, outcomes):
        skeleton = self.graph.to_undirected()
        return [
            path
            for x in sorted(treatments)
            for y in sorted(outcomes)
            for path in nx.all_simple_paths(
                skeleton.subgraph(set(skeleton) - set(treatments) | {x}), x, y
            )
        ]

    def find_colliders(self, path):
        has_edge = self.graph.has_edge
        triples = zip(path, path[1:], path[2:], strict=False)
        return {
            node for left, node, right in triples if has_edge(left, node) and has_edge(right, node)
        }

    def is_directed(self, path):
        return all(self.graph.has_edge(a, b) for a, b in pairwise(path))

    def is_open(self, path, conditioned):
        find_colliders = self.find_colliders(path)
        non_colliders = set(path[1:-1]) - find_colliders
        return not non_colliders & conditioned and all(
            self.descendants[node] & conditioned for node in find_colliders
        )

    @cached_property
    def paths(self):
        return self.find_paths(self.treatments, self.outcomes)

    @cached_property
    def causal_paths(self):
        return [path for path in self.paths if self.is_directed(path)]

    @cached_property
    def biasing_paths(self):
        if self.effect == "total":
            return [path for path in self.paths if not self.is_directed(path)]
        return [
            path
            for path in self.paths
            if not self.is_directed(path[:2]) or path[1] not in self.outcomes
        ]

    @cached_property
    def forbidden(self):
        effect_nodes = {node for path in self.causal_paths for node in path[1:]}
        if self.effect == "direct":
            effect_nodes = {
                y for y in self.outcomes if any(y in self.descendants[x] for x in self.treatments)
            }
        return {member for node in effect_nodes for member in self.descendants[node]}

    def is_valid(self, controls):
        conditioned = set(controls) | self.selected
        return not conditioned & self.forbidden and not any(
            self.is_open(p, conditioned) for p in self.biasing_paths
        )

    @cached_property
    def valid_sets(self):
        return {controls for controls in list_subsets(self.covariates) if self.is_valid(controls)}

    def generate_linear_model(self, seed):
        """Return the node indices, random direct effects, and the implied covariance."""
        rng, order = np.random.default_rng(seed), sorted(self.graph)
        indices = {name: index for index, name in enumerate(order)}
        direct = np.zeros((len(order), len(order)))
        for a, b in sorted(self.graph.edges):
            direct[indices[b], indices[a]] = rng.uniform(0.3, 1.5) * rng.choice([-1, 1])
        total = np.linalg.inv(np.eye(len(order)) - direct)
        return indices, direct, total @ np.diag(rng.uniform(0.2, 3, len(order))) @ total.T

    def compute_bias_and_variance(self, controls, seed=0):
        """Return the bias and variance of OLS, conditional on the selected nodes."""
        indices, direct, covariance = self.generate_linear_model(seed)
        treatments, (y,) = (
            [indices[x] for x in sorted(self.treatments)],
            [indices[y] for y in self.outcomes],
        )
        columns = treatments + [indices[name] for name in sorted(set(controls) | self.selected)]
        precision = np.linalg.inv(covariance[np.ix_(columns, columns)])
        slopes = precision @ covariance[columns, y]
        residual_variance = covariance[y, y] - slopes @ covariance[columns, y]
        direct[treatments] = 0
        effects = (
            direct if self.effect == "direct" else np.linalg.inv(np.eye(len(indices)) - direct)
        )
        return np.abs(
            slopes[: len(treatments)] - effects[y, treatments]
        ).max(), residual_variance * precision[0, 0]


def generate_case(seed, *, max_nodes=8, multiple_endpoints=True, selection=True, effect=None):
    rng = random.Random(seed)
    nodes = rng.sample("abcdefghijklmnop", rng.randint(5, max_nodes))
    density = rng.uniform(1.8, 3.2) / len(nodes)
    edges = [pair for pair in combinations(nodes, 2) if rng.random() < density]
    bidirected = rng.sample(list(combinations(nodes, 2)), rng.choice([0, 0, 1, 2, 3]))
    x, y, *remaining = rng.sample(nodes, len(nodes))
    if rng.random() < 0.9:
        x, y = sorted((x, y), key=nodes.index)
        if (x, y) not in edges and rng.random() < 0.6:
            edges.append((x, y))

    def maybe_take_node(probability):
        return [remaining.pop()] if remaining and rng.random() < probability else []

    treatments, outcomes = (
        [x, *maybe_take_node(0.15 * multiple_endpoints)],
        [y, *maybe_take_node(0.15 * multiple_endpoints)],
    )
    effect = effect or rng.choice(["total", "total", "total", "direct"])
    return BruteForceQuery(
        nodes,
        edges,
        bidirected,
        maybe_take_node(0.4) + maybe_take_node(0.15),
        maybe_take_node(0.25 * selection),
        treatments,
        outcomes,
        effect,
    )
