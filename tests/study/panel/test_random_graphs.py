"""Verdicts on seeded random panel graphs, against the exact covariances of linear models."""

from itertools import chain, combinations

import numpy as np
import pytest

import dagselect as ds
from dagselect.study.conditioning import build_conditioning
from dagselect.study.identification import identify_pool
from dagselect.study.panel.planning import build_method_conditioning

BURN_IN, PERIOD_COUNT = 40, 4
VARIABLES = ("u", "x", "z", "d", "y")


class LinearPanel:
    """A stationary linear model. `a` is a latent unit constant, and `u` is latent too."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        order = [str(name) for name in rng.permutation(VARIABLES)]
        first, second = sorted([order.index("d"), order.index("y")])
        order[first], order[second] = "d", "y"
        edges = {(a, 0, b) for a, b in combinations(order, 2) if rng.random() < 0.25}
        edges |= {("d", 0, "y"), (str(rng.choice(order)), 1, str(rng.choice(order)))}
        for lag, probability in ((1, 0.06), (2, 0.015)):
            edges |= {(a, lag, b) for a in order for b in order if rng.random() < probability}
        edges |= {("a", 0, b) for b in order if rng.random() < 0.4}
        self.order = order
        self.coefs = {edge: rng.uniform(0.2, 0.4) * rng.choice([-1, 1]) for edge in sorted(edges)}
        arrows = [f"{self.name(a, lag)} -> {b}" for a, lag, b in self.coefs]
        self.graph = "; ".join(["a [latent]; u [latent]; x; z", *arrows])
        self.loadings = self.solve()

    @staticmethod
    def name(variable, lag):
        return ["", "L.", "L2."][lag] + variable

    def solve(self, is_treatment_active=True):
        """Express each variable in each period as a combination of independent shocks."""
        total = BURN_IN + PERIOD_COUNT
        shocks = iter(np.eye(total * len(VARIABLES) + 1))
        constant, loadings = next(shocks), {}
        means = self.compute_stationary_means(is_treatment_active)
        for period in range(total):
            loadings["a", period] = constant
            for variable in self.order:
                value = next(shocks).copy()
                for (cause, lag, effect), coef in self.coefs.items():
                    if (
                        effect == variable
                        and period >= lag
                        and (is_treatment_active or cause != "d")
                    ):
                        value += coef * loadings[cause, period - lag]
                value[0] = means[VARIABLES.index(variable)]
                loadings[variable, period] = value
        return loadings

    def compute_stationary_means(self, is_treatment_active):
        """Return the long-run effect of the unit constant on each variable."""
        names, system = [*VARIABLES, "a"], np.eye(len(VARIABLES) + 1)
        for (cause, _, effect), coef in self.coefs.items():
            if is_treatment_active or cause != "d":
                system[names.index(effect), names.index(cause)] -= coef
        return np.linalg.inv(system)[:, -1]

    def stack(self, node, loadings=None):
        lag = {"L": 1, "L2": 2}.get(node.partition(".")[0], 0)
        periods = range(BURN_IN - lag, BURN_IN + PERIOD_COUNT - lag)
        return np.array([(loadings or self.loadings)[node[-1], period] for period in periods])

    @property
    def effect(self):
        """The response of y to the shock of d in the same period."""
        shock = 1 + BURN_IN * len(VARIABLES) + self.order.index("d")
        return self.loadings["y", BURN_IN][shock]

    def regress(self, outcome, regressors, demean):
        columns = [
            (values - demean * values.mean(axis=0)).ravel() for values in (outcome, *regressors)
        ]
        return np.linalg.lstsq(np.column_stack(columns[1:]), columns[0])[0]

    def compute_bias(self, controls, demean):
        regressors = [self.stack(node) for node in ("d", *controls)]
        return self.regress(self.stack("y"), regressors, demean)[0] - self.effect

    def compute_trend_violation(self, controls):
        """Return the largest covariance of a treatment with a change in the untreated residual."""
        untreated = self.solve(is_treatment_active=False)
        observed = [self.stack(node) for node in controls]
        residuals = self.stack("y", untreated)
        if controls:
            slopes = self.regress(residuals, observed, demean=True)
            residuals = residuals - np.tensordot(slopes, observed, 1)
        moved = [np.abs(self.stack(node) - self.stack(node, untreated)).max() for node in controls]
        return max([np.abs(np.diff(residuals, axis=0) @ self.stack("d").T).max(), *moved])

    def create_study(self, **options):
        return ds.Study(
            self.graph,
            treatment="d",
            outcome="y",
            unit="id",
            time="t",
            constant_within={"a": "id"},
            **options,
        )


def list_subsets(study):
    nodes = study.covariates
    return list(chain.from_iterable(combinations(nodes, size) for size in range(len(nodes) + 1)))


def check_graph(seed):
    """Assert that valid sets are unbiased. Count the valid sets, and those found to be biased."""
    model, counts = LinearPanel(seed), np.zeros((3, 2), int)
    for row, absorb in enumerate((["id", "t"], ["t"])):
        study = model.create_study(absorb=absorb)
        conditioning, subsets = build_conditioning(study), list_subsets(study)
        for controls, is_valid in zip(subsets, conditioning.are_valid(subsets), strict=True):
            is_biased = abs(model.compute_bias(controls, demean="id" in absorb)) > 1e-7
            assert not (is_valid and is_biased), (model.graph, absorb, controls)
            counts[row] += is_valid, is_biased
    study = model.create_study()
    conditioning = build_method_conditioning(study, "did")
    valid_sets = [nodes for nodes in list_subsets(study) if conditioning.check(nodes).valid]
    for controls in valid_sets:
        assert model.compute_trend_violation(controls) < 1e-7, (model.graph, controls)
    counts[2] = len(valid_sets), not valid_sets
    return counts


@pytest.mark.slow
def test_valid_sets_have_no_bias_with_or_without_unit_effects():
    assert sum(map(check_graph, range(60))).min() >= 10


@pytest.mark.slow
def test_pool_exists_exactly_if_some_set_is_valid_and_every_selection_from_it_is_unbiased():
    for seed in range(100, 160):
        model = LinearPanel(seed)
        study = model.create_study(absorb=["id", "t"])
        conditioning = build_conditioning(study)
        if not conditioning.are_valid(list_subsets(study)).any():
            with pytest.raises(ds.NotIdentifiedError):
                identify_pool(conditioning)
            continue
        pool = identify_pool(conditioning)
        for size in range(len(pool.optional) + 1):
            for subset in combinations(pool.optional, size):
                assert abs(model.compute_bias([*pool.core, *subset], demean=True)) < 1e-7
