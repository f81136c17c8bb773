"""The node sets from which verdicts are derived, computed in a few graph traversals."""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import compress

from dagselect.graph.algorithms.adjustment import AdjustmentCriterion
from dagselect.graph.algorithms.d_separation import (
    Reachability,
    create_full_mask,
    find_d_connected,
    pack_all_subsets,
)
from dagselect.graph.algorithms.optimal import find_optimal_set
from dagselect.graph.algorithms.path_families import PathFamily
from dagselect.graph.algorithms.paths import (
    NodePath,
    find_colliders,
    find_non_colliders,
    find_shortest_path,
)
from dagselect.graph.core.indexed_graph import EMPTY_SET, NodeSet

MAX_NODES_FOR_PATH_SEARCH = 80
"""Up to this size, each classification is confirmed by a path, which the reason quotes."""

_MAX_COLLIDER_ATTEMPTS = 8
_MAX_NODES_FOR_EXHAUSTIVE_SEARCH = 18


class NodeClassification(ABC):
    """The node sets that are defined whether or not the effect is identifiable."""

    induced_paths: PathFamily
    """The paths that a node may have to block because other controls open them."""
    openable_paths: PathFamily
    """The paths that a control can open."""
    baseline: NodeSet
    """The controls relative to which precision is compared."""
    bad: NodeSet
    risky: NodeSet
    required: NodeSet = EMPTY_SET
    optimal: NodeSet = EMPTY_SET

    def __init__(self, criterion: AdjustmentCriterion) -> None:
        self.criterion = criterion
        self.problem = problem = criterion.problem
        self.graph = problem.graph
        self.searches_paths = len(criterion.indexed_graph.names) <= MAX_NODES_FOR_PATH_SEARCH
        given = problem.given
        # The paths that are open with no controls.
        self.open_paths = PathFamily(problem, given, given, self.graph.find_ancestors(given))
        self.on_open_path = self._find_non_colliders(self.open_paths, problem.ancestors)

    @cached_property
    def good(self) -> NodeSet:
        """The allowed nodes that block a biasing path."""
        allowed = self.problem.allowed
        remaining = allowed - self.on_open_path - self.required
        on_induced_path = self._find_non_colliders(self.induced_paths, remaining)
        return self.on_open_path & allowed | on_induced_path | self.required

    @cached_property
    def colliders(self) -> NodeSet:
        """The colliders at which a control can open a path."""
        family = self.openable_paths
        return self._find_colliders(family, family.opening - self._get_baseline_ancestors())

    @cached_property
    def collider_descendants(self) -> NodeSet:
        """`colliders` and their descendants, up to the forbidden nodes."""
        return self.graph.find_descendants(self.colliders, excluded=self.criterion.forbidden)

    @cached_property
    def treatment_side(self) -> Reachability:
        """The nodes d-connected to the treatments given `baseline`."""
        return self._find_connected(self.problem.sources, self.problem.targets)

    @cached_property
    def outcome_side(self) -> Reachability:
        """The nodes d-connected to the outcomes given `baseline`."""
        return self._find_connected(self.problem.targets, self.problem.sources)

    @cached_property
    def redundant_instruments(self) -> NodeSet:
        """The declared instruments that block no path that `baseline` leaves open."""
        declared = self.criterion.indexed_graph.declared_instruments
        return declared and declared & self.treatment_side.nodes - self.outcome_side.nodes

    def find_blocked_path(self, node: int) -> NodePath:
        """Find a path that `node` blocks, or return ()."""
        family = self.open_paths if node in self.on_open_path else self.induced_paths
        return family.find_path(node) or ()

    def find_opened_path(self, node: int) -> tuple[NodePath, int]:
        """Find a path that `node` opens and the collider at which it does, or return ((), node)."""
        return self._find_ancestral_collider_path(node, self.openable_paths, self.colliders)

    @abstractmethod
    def _get_baseline_ancestors(self) -> NodeSet:
        """Return the nodes that are not counted as colliders that a further control opens."""

    def _find_non_colliders(self, family: PathFamily, nodes: NodeSet) -> NodeSet:
        candidates = family.find_candidate_non_colliders(nodes)
        if not self.searches_paths:
            return candidates
        return {node for node in candidates if family.find_path(node) != ()}

    def _find_colliders(self, family: PathFamily, nodes: NodeSet) -> NodeSet:
        candidates = family.find_candidate_colliders(nodes)
        if not self.searches_paths:
            return candidates
        return {node for node in candidates if family.find_path(node, as_collider=True) != ()}

    def _find_connected(self, start: NodeSet, terminals: NodeSet) -> Reachability:
        conditioned = self.baseline | self.problem.given
        within = self.criterion.relevant_nodes
        return find_d_connected(self.graph, start, conditioned | terminals, conditioned, within)

    def _find_ancestral_collider_path(
        self, node: int, family: PathFamily, colliders: NodeSet
    ) -> tuple[NodePath, int]:
        candidates = self.graph.find_ancestors([node], excluded=family.problem.given) & colliders
        for _ in range(_MAX_COLLIDER_ATTEMPTS):
            if not (upward_path := find_shortest_path(self.graph.parents, [node], candidates)):
                break
            collider = upward_path[-1]
            if path := family.find_path(collider, as_collider=True):
                return path, collider
            candidates.remove(collider)
        return (), node


class IdentifiedClassification(NodeClassification):
    """The classification if a valid set exists. `baseline` is the set nearest the outcome."""

    def __init__(self, criterion: AdjustmentCriterion) -> None:
        super().__init__(criterion)
        problem, given = self.problem, self.problem.given
        self.baseline, self.required = problem.nearest_separator, problem.required
        self.optimal = find_optimal_set(criterion)
        # No valid set leaves one side d-connected to the boundary of the other.
        blocking = (problem.target_boundary | given, problem.source_boundary | given)
        openable = self.graph.find_ancestors(problem.allowed | given)
        self.induced_paths = PathFamily(
            problem, *blocking, problem.ancestors & openable, self._is_needed_by_some_set
        )
        self.openable_paths = PathFamily(
            problem, *blocking, problem.ancestors | openable, self._is_openable_from_some_set
        )
        candidates = sorted(self.collider_descendants & problem.allowed)
        usable = set(compress(candidates, problem.are_in_some_separator(candidates)))
        self.bad = set(candidates) - usable
        harmless = self._find_harmless_nodes(usable)
        self.risky = usable - harmless - self.optimal
        self.colliders = self.colliders - harmless
        self.collider_descendants = self.collider_descendants - harmless

    def _get_baseline_ancestors(self) -> NodeSet:
        return self.problem.ancestors

    def _find_harmless_nodes(self, candidates: NodeSet) -> NodeSet:
        """Find the `candidates` that invalidate no valid set, if a path search was cut off."""
        free_nodes = sorted(self.problem.allowed - self.bad - self.required)
        if not self.searches_paths or len(free_nodes) > _MAX_NODES_FOR_EXHAUSTIVE_SEARCH:
            return EMPTY_SET
        if all(self.openable_paths.find_path(node, as_collider=True) for node in self.colliders):
            return EMPTY_SET
        masks, full_mask = pack_all_subsets(free_nodes), create_full_mask(1 << len(free_nodes))
        controls = masks | dict.fromkeys(self.required, full_mask)
        valid_mask = self.criterion.compute_valid_mask(controls, full_mask)
        # Adding `free_nodes[index]` to a subset increases its query number by 2 ** index.
        return candidates & {
            node
            for index, node in enumerate(free_nodes)
            if not valid_mask & ~masks[node] & ~(valid_mask >> (1 << index))
        }

    def _is_needed_by_some_set(self, path: NodePath, node: int) -> bool:
        """Return whether some valid set relies on `node` to block `path`."""
        others = self.problem.canonical - find_non_colliders(self.graph, path)
        return self.problem.is_separator(others | {node}) and not self.problem.is_separator(others)

    def _is_openable_from_some_set(self, path: NodePath, collider: int) -> bool:
        """Return whether some valid set leaves `path` blocked only at `collider`."""
        colliders = set(find_colliders(self.graph, path))
        ancestors = self.graph.find_ancestors(colliders - {collider}) | self.problem.ancestors
        controls = self.problem.allowed & ancestors - (set(path) - colliders)
        return collider not in ancestors and self.problem.is_separator(controls)


class UnidentifiedClassification(NodeClassification):
    """The classification if no set is valid. `baseline` has the nodes that block an open path."""

    def __init__(self, criterion: AdjustmentCriterion) -> None:
        super().__init__(criterion)
        problem, given, graph = self.problem, self.problem.given, self.graph
        blockers = self.on_open_path & problem.allowed
        self.induced_paths = PathFamily(
            problem, given, given, graph.find_ancestors(blockers | given)
        )
        # `_find_amplifiers` reads `baseline`. An instrument on a path that other nodes block
        # would only amplify the remaining bias, so it is then removed.
        self.baseline = self.good
        self.baseline = self.good - self._find_amplifiers()
        conditioned, conditionable = self.baseline | given, problem.allowed | given
        opening = graph.find_ancestors(conditioned)
        self.openable_paths = PathFamily(
            problem, conditioned, conditioned, graph.find_ancestors(conditionable)
        )
        self.unblockable_paths = PathFamily(problem, conditionable, conditionable, opening)
        self.unblockable_colliders = self._find_colliders(
            self.unblockable_paths, opening - self.open_paths.opening
        )
        self.risky = self.good & graph.find_descendants(self.unblockable_colliders)
        bias_inducing = self.collider_descendants | self._find_amplifiers()
        self.bad = bias_inducing & problem.allowed - conditioned

    def find_opened_path(self, node: int) -> tuple[NodePath, int]:
        if node in self.risky:
            return self._find_ancestral_collider_path(
                node, self.unblockable_paths, self.unblockable_colliders
            )
        return super().find_opened_path(node)

    @cached_property
    def best_available(self) -> NodeSet:
        """The harmless nodes that remain d-connected to the outcome given `baseline`."""
        criterion, outcome_side = self.criterion, self.outcome_side.nodes
        descendants = criterion.outcome_descendants | criterion.treatment_descendants
        proxies = outcome_side & self.treatment_side.nodes - descendants
        useful = self.good | criterion.outcome_ancestors | proxies
        return self.problem.allowed & outcome_side & useful - self.bad

    def _get_baseline_ancestors(self) -> NodeSet:
        return self.unblockable_paths.opening

    def _find_amplifiers(self) -> NodeSet:
        """Find the nodes that predict only the treatment, if a back-door path remains open."""
        problem, conditioned = self.problem, self.baseline | self.problem.given
        if problem.sources.isdisjoint(self.outcome_side.from_parent):
            return EMPTY_SET
        graph = self.graph.without_outgoing_edges(problem.sources)
        blocking = conditioned | problem.targets
        connected = find_d_connected(graph, problem.sources, blocking, conditioned).nodes
        return connected - self.outcome_side.nodes


def classify_nodes(criterion: AdjustmentCriterion) -> NodeClassification:
    if criterion.is_identifiable:
        return IdentifiedClassification(criterion)
    return UnidentifiedClassification(criterion)
